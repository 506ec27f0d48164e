"""Patchmill's folders in the QGIS profile, and QGIS's temporary folder."""

import sys
import sysconfig
from pathlib import Path

from qgis.core import QgsApplication, QgsProcessingUtils

TEMPORARY_WARNING = (
    "{} is in a temporary folder, and will be deleted when QGIS closes. Copy it to keep it."
)


def is_temporary(path: Path) -> bool:
    return path.is_relative_to(QgsProcessingUtils.tempFolder())


def profile_folder() -> Path:
    return Path(QgsApplication.qgisSettingsDirPath()) / "patchmill"


def packages_folder() -> Path:
    """Return the folder for the packages that Patchmill installs.

    There is one per Python version: a profile outlives QGIS upgrades, but compiled packages do not.
    """
    python = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    return profile_folder() / "packages" / python

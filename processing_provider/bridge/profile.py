"""Patchmill's folders in the QGIS profile."""

import sys
import sysconfig
from pathlib import Path

from qgis.core import QgsApplication


def profile_folder() -> Path:
    return Path(QgsApplication.qgisSettingsDirPath()) / "patchmill"


def packages_folder() -> Path:
    """Return the folder for the packages that Patchmill installs.

    There is one per Python version: a profile outlives QGIS upgrades, but compiled packages do not.
    """
    python = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    return profile_folder() / "packages" / python

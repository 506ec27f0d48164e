"""Where a QGIS profile keeps the packages that Patchmill installed."""

import sys
import sysconfig
from pathlib import Path

from qgis.core import QgsApplication


def profile_folder() -> Path:
    return Path(QgsApplication.qgisSettingsDirPath()) / "patchmill"


def packages_folder() -> Path:
    """A profile outlives upgrades of QGIS, and compiled packages suit one Python only."""
    return (
        profile_folder() / "packages" / f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    )

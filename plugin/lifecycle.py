"""Registers the Processing provider and, on the desktop, the dock and its menu."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from qgis.core import QgsApplication

from ..core.install import private_packages
from ..processing_provider.bridge.profile import packages_folder
from ..processing_provider.provider import Provider

if TYPE_CHECKING:
    from qgis.core import QgsProcessingRegistry
    from qgis.gui import QgisInterface

    from .desktop import DesktopIntegration


class PatchmillPlugin:
    def __init__(self, iface: QgisInterface) -> None:
        self._iface = iface  # None under qgis_process
        self._provider: Provider | None = None
        self.desktop: DesktopIntegration | None = None

    def initProcessing(self) -> None:
        if self._provider is None:
            private_packages.activate(packages_folder())
            self._provider = Provider()
            _registry().addProvider(self._provider)

    def initGui(self) -> None:
        from .desktop import DesktopIntegration

        self.initProcessing()
        self.desktop = DesktopIntegration(self._iface, cast("Provider", self._provider))

    def unload(self) -> None:
        if self.desktop is not None:
            self.desktop.remove()
        if self._provider is not None:
            _registry().removeProvider(self._provider)
        self.desktop = self._provider = None


def _registry() -> QgsProcessingRegistry:
    return cast("QgsProcessingRegistry", QgsApplication.processingRegistry())

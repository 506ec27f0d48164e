"""The panel that replaces the tabs while packages are missing, with a button to install them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.PyQt.QtWidgets import QProgressBar, QWidget

from ..core.errors import PatchmillError, join_names
from ..core.install import private_packages
from ..core.install.doctor import missing_message, missing_packages
from ..processing_provider.bridge.network import network_settings
from ..processing_provider.bridge.profile import packages_folder
from .context import PluginContext
from .widgets.basic import WARNING, MessageLabel, PlainLabel, button, set_column_layout, tr


class MissingPackagesPanel(QWidget):
    def __init__(self, plugin: PluginContext, on_installed: Callable[[], Any]) -> None:
        super().__init__()
        self._worker = plugin.create_worker()
        self._on_installed = on_installed
        self.steps = MessageLabel()
        self.error_label = MessageLabel()
        self._bar = QProgressBar()
        self.steps.set_message(missing_message(missing_packages()), WARNING)
        self._requirements = private_packages.requirements()
        offer = PlainLabel(
            tr(
                "Or let Patchmill download {} with pip. They go into your QGIS profile, which "
                "needs no administrator, and replace nothing that QGIS has."
            ).format(join_names(self._requirements))
        )
        self.install_button = button(tr("Download and install"), self._install, "downloading_svg")
        set_column_layout(
            self, self.steps, offer, self.install_button, self._bar, self.error_label, None
        )
        self._bar.setRange(0, 0)
        self._bar.hide()
        offer.setVisible(bool(self._requirements))
        self.install_button.setVisible(bool(self._requirements))

    def _install(self) -> None:
        try:
            network = network_settings()
        except PatchmillError as error:
            self._show_error(error)
            return
        self._set_busy(True)
        self.error_label.set_message()
        work = partial(private_packages.install, self._requirements, packages_folder(), network)
        self._worker.submit(work, lambda _: self._on_installed(), self._show_error)

    def _show_error(self, error: PatchmillError) -> None:
        self._set_busy(False)
        self.error_label.set_message(str(error))

    def _set_busy(self, is_busy: bool) -> None:
        self._bar.setVisible(is_busy)
        self.install_button.setEnabled(not is_busy)

"""Offers to install packages into the QGIS profile: those that the dock needs, and extras."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from qgis.PyQt.QtWidgets import QProgressBar, QWidget

from ..core.baseline.settings import BASELINE
from ..core.errors import PatchmillError, join_names
from ..core.install import private_packages
from ..core.install.doctor import missing_message, missing_packages
from ..processing_provider.bridge.network import network_settings
from ..processing_provider.bridge.profile import packages_folder
from .context import PluginContext
from .widgets.basic import WARNING, MessageLabel, PlainLabel, button, set_column_layout, tr


class InstallPanel(QWidget):
    """Says what is missing, with a button to install it."""

    def __init__(self, plugin: PluginContext, on_installed: Callable[[], Any], margin: int) -> None:
        super().__init__()
        self._worker = plugin.create_worker()
        self._on_installed = on_installed
        self._requirements: Sequence[str] = ()
        self.instructions, self.error_label = MessageLabel(), MessageLabel()
        self._offer, self._progress_bar = PlainLabel(), QProgressBar()
        self.install_button = button(tr("Download and install"), self._install, "downloading_svg")
        parts = self.instructions, self._offer, self.install_button, self._progress_bar
        self._layout = set_column_layout(self, *parts, self.error_label, margin=margin)
        self._progress_bar.setRange(0, 0)
        self._progress_bar.hide()

    def offer(self, instructions: str, requirements: Sequence[str]) -> None:
        self._requirements = requirements
        self.instructions.set_message(instructions, WARNING)
        text = tr(
            "Patchmill can install {} with pip, into your QGIS profile. This needs no "
            "administrator rights, and does not change QGIS's own packages."
        )
        self._offer.setText(text.format(join_names(requirements)))
        self._offer.setVisible(bool(requirements))
        self.install_button.setVisible(bool(requirements))

    def _install(self) -> None:
        try:
            network = network_settings()
        except PatchmillError as error:
            self._show_error(error)
            return
        self._set_busy(True)
        self.error_label.set_message()
        folder, host = packages_folder(), self._worker.new_host()
        work = partial(private_packages.install, self._requirements, folder, network, host)
        self._worker.submit(work, self._on_done, self._show_error)

    def _on_done(self, _: None) -> None:
        self._set_busy(False)
        self._on_installed()

    def _show_error(self, error: PatchmillError) -> None:
        self._set_busy(False)
        self.error_label.set_message(error)

    def _set_busy(self, is_busy: bool) -> None:
        self._progress_bar.setVisible(is_busy)
        self.install_button.setEnabled(not is_busy)


class MissingPackagesPanel(InstallPanel):
    """Replaces the tabs while packages that they need are missing."""

    def __init__(self, plugin: PluginContext, on_installed: Callable[[], Any]) -> None:
        super().__init__(plugin, on_installed, margin=6)
        self._layout.addStretch(1)
        self.offer(missing_message(missing_packages()), private_packages.requirements())


class ExtraOffer(InstallPanel):
    """Offers one of `private_packages.EXTRAS`. It is hidden unless that is needed and missing."""

    def __init__(
        self, plugin: PluginContext, extra: str, reason: str, on_installed: Callable[[], Any]
    ) -> None:
        super().__init__(plugin, on_installed, margin=0)
        self._extra, self._reason = extra, reason
        self.hide()

    def check(self, *, is_needed: bool = True) -> bool:
        """Show or hide the offer, and return whether nothing is missing."""
        missing = private_packages.extra_requirements(self._extra) if is_needed else []
        self.offer(self._reason, missing)
        self.setVisible(bool(missing))
        return not missing


class BaselineOffer(ExtraOffer):
    def __init__(self, plugin: PluginContext, on_installed: Callable[[], Any]) -> None:
        super().__init__(plugin, BASELINE, tr("The baseline needs scikit-learn."), on_installed)

    def require(self) -> None:
        if not self.check():
            raise PatchmillError(tr("Install scikit-learn first, with the button above."))

    def _on_done(self, _: None) -> None:
        self.check()
        super()._on_done(None)

"""The Scenes tab's button that tries each online service, and says what is wrong."""

from collections.abc import Callable

from qgis.PyQt.QtWidgets import QPushButton

from ...core.errors import PatchmillError
from ...core.inspect.services import ServiceStatus, check_services
from ..context import PluginContext
from ..widgets.basic import ERROR, HINT, MessageLabel, tr

MAX_REASONS = 2  # without a network all services fail, and their reasons would fill the panel


class NetworkCheckButton(QPushButton):
    """Tries the services on a worker thread. A second click cancels."""

    def __init__(
        self, plugin: PluginContext, message: MessageLabel, catalogue: Callable[[], str | None]
    ) -> None:
        """If `catalogue` returns an address, only that catalogue is tried."""
        super().__init__()
        self._worker, self._message, self._catalogue = plugin.create_worker(), message, catalogue
        self.setToolTip(tr("Try each online service with QGIS's proxy and certificates."))
        self.clicked.connect(self._start_or_cancel)
        self.setText(tr("Check Network"))

    def _start_or_cancel(self) -> None:
        if self._worker.is_busy:
            self._worker.cancel()
            self._show("", HINT)
            return
        host, url = self._worker.new_host(), (self._catalogue() or "").strip()
        host.capture_network(None)
        self._worker.submit(
            lambda: check_services(host, [url] if url else []),
            self._show_statuses,
            lambda error: self._show(error, ERROR),
        )
        self._show(tr("Trying the services…"), HINT)

    def _show_statuses(self, statuses: list[ServiceStatus]) -> None:
        failed = [status for status in statuses if status.problem]
        lines = list(map(str, failed[:MAX_REASONS]))
        if others := [status.name for status in failed[MAX_REASONS:]]:
            lines.append(tr("Also failed: {}.").format(", ".join(others)))
        if working := [status.name for status in statuses if not status.problem]:
            lines.append(tr("Answered: {}.").format(", ".join(working)))
        self._show("\n".join(lines), ERROR if failed else HINT)

    def _show(self, text: str | PatchmillError, level: str) -> None:
        self.setText(tr("Stop Checking") if self._worker.is_busy else tr("Check Network"))
        self._message.set_message(text, level)

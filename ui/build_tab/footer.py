"""The footer of the Build tab: messages, the folder, the job's estimate and the Run button."""

from __future__ import annotations

from math import isclose
from statistics import fmean
from typing import Any

from qgis.PyQt.QtWidgets import QMenu, QPushButton, QToolButton, QWidget

from ...core.files import format_size
from ..context import PluginContext
from ..jobs import JobRunner
from ..widgets.basic import (
    PlainLabel,
    icon,
    patches_text,
    row,
    set_column_layout,
    tool_button,
    tr,
)
from ..widgets.messages import Banner, MessageList
from .preview import JobEstimate


class Footer(QWidget):
    def __init__(self, plugin: PluginContext, folder_row: QWidget) -> None:
        super().__init__()
        self.summary = PlainLabel()
        self.summary.setMinimumHeight(2 * self.fontMetrics().lineSpacing())
        self.messages, self.message = MessageList(), Banner()
        self.messages.add(self.message)
        self.run_button = QPushButton(icon("mActionStart"), tr("Run"))
        self.menu = QMenu(self)
        menu_button = tool_button("mActionFileSaveAs", tr("Recipes and commands"), None)
        menu_button.setMenu(self.menu)
        menu_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        idle_row: Any = row(self.summary, menu_button, self.run_button)
        idle_row.layout().setStretch(0, 1)
        self.runner = JobRunner(plugin, replaces=idle_row)
        set_column_layout(self, self.messages, folder_row, idle_row, self.runner)

    def show_summary(self, estimate: JobEstimate | None, *, is_aggregated: bool) -> None:
        """Show an estimate. `is_aggregated` means that the map shows groups of patches."""
        if estimate is None:
            self.summary.setText("")
            return
        is_square = isclose(*estimate.patch_metres, rel_tol=0.02)
        sides = [fmean(estimate.patch_metres)] * 2 if is_square else estimate.patch_metres
        width, height = map(_length_text, sides)
        lines = [tr("Each patch covers {} × {}").format(width, height)]  # noqa: RUF001
        if estimate.largest_side > 1.02 * max(sides):  # the sites differ in pixel size
            lines = [
                tr("A patch is {} to {} wide").format(width, _length_text(estimate.largest_side))
            ]
        if estimate.patch_count is not None:
            position_count = sum(len(layout.positions) for layout in estimate.layouts)
            count = patches_text(position_count)
            if estimate.patch_count < position_count:
                text = tr("{} of {}") if estimate.is_exact else tr("About {} of {}")
                count = text.format(f"{estimate.patch_count:,}", count)
            lines.insert(0, f"{count}, ≈\u00a0{format_size(estimate.disk_bytes or 0)}")
        if estimate.has_sites:
            lines.insert(0, _sites_text(estimate))
        lines += estimate.tile_notes
        if is_aggregated:
            lines.append(tr("Zoom in to see each patch"))
        self.summary.setText("\n".join(lines))


def _sites_text(estimate: JobEstimate) -> str:
    count, crs_count = len(estimate.layouts), len({item.grid.crs for item in estimate.layouts})
    sites = tr("1 site") if count == 1 else tr("{} sites").format(f"{count:,}")
    return tr("{} in {} CRSs").format(sites, crs_count) if crs_count > 1 else sites


def _length_text(metres: float) -> str:
    """Format a length in m or km, to three significant digits."""
    amount, unit = (metres, "m") if metres < 999.5 else (metres / 1000, "km")
    return f"{float(f'{amount:.3g}'):,g}\u00a0{unit}"

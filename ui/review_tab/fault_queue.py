"""The queue of suspected label faults, and the keys that mend, dismiss or skip each."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, cast

from qgis.PyQt.QtCore import QEvent, QObject, Qt
from qgis.PyQt.QtGui import QColor, QIcon, QKeySequence
from qgis.PyQt.QtWidgets import QAbstractButton, QListWidget, QWidget

from ...core.audit.dismissals import dismiss
from ...core.audit.findings import FindingKind
from ...core.audit.label_fault import LabelFault
from ...core.errors import InputError, PatchmillError
from ...core.host import Host
from ...core.review.stamps import dataset_stamp
from ...core.review.table import PatchTable
from ...processing_provider.bridge.features import crs_from_string, to_qgs_geometry
from ...processing_provider.versions import POLYGON
from ..build_tab.tab import BuildTab
from ..context import PluginContext
from ..label_editing.dataset_labels import DatasetLabels
from ..label_editing.mends import Mender
from ..widgets.basic import (
    HINT,
    MessageLabel,
    PlainLabel,
    button,
    icon,
    plain_tooltip,
    row,
    set_column_layout,
    tool_button,
    tr,
)
from ..widgets.layer_box import LayerWatcher

MENDED, DISMISSED = "mended", "dismissed"
STATE_ICONS = {MENDED: "mIconSuccess", DISMISSED: "mActionRemove"}
CHECK_DELAY_MS = 100  # after the last edit of a label layer
VIEW_FACTOR, MIN_VIEW_PIXELS = 3, 128  # the view's size, by the fault's and in imagery pixels


class _Edit(NamedTuple):
    """A mend in a layer's edit buffer."""

    mender: Mender
    layer_id: str
    undo_index: int  # of the layer's undo stack, just after the mend


class FaultQueue(QWidget):
    def __init__(self, plugin: PluginContext, build: BuildTab, message: MessageLabel) -> None:
        super().__init__()
        self._plugin, self._build, self._message = plugin, build, message
        self._worker = plugin.create_worker()
        self.table: PatchTable | None = None
        self.faults: list[LabelFault] = []
        self.states: dict[int, str] = {}  # MENDED or DISMISSED, by position in the queue
        self._edits: dict[int, _Edit] = {}  # by position
        # A dark line under a bright one shows on any imagery.
        self.outlines = [
            plugin.rubber_band(QColor(0, 0, 0, 160), width=4),
            plugin.rubber_band(QColor(0, 255, 255), width=2),
        ]
        self._create_widgets()
        self._check_timer = plugin.timer(self, CHECK_DELAY_MS, self._follow_edits)
        self._watcher = LayerWatcher(plugin, self._check_timer.start)
        plugin.connect(plugin.canvas.destinationCrsChanged, self._outline)
        plugin.connect(plugin.project.cleared, lambda: self.set_faults([]))
        for widget in (self.list, plugin.canvas):
            widget.installEventFilter(self)
        plugin.on_close(lambda: plugin.canvas.removeEventFilter(self))
        plugin.on_close(self.finish_saving)
        self.set_faults([])

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    def finish_saving(self) -> None:
        if self._worker.is_busy:
            self._worker.wait()

    def set_faults(self, faults: Sequence[LabelFault]) -> None:
        self.list.clear()
        self.faults, self.states, self._edits = list(faults), {}, {}
        self.list.addItems([f"{fault.score:.2f}  {_title(fault)}" for fault in faults])
        self.list.setCurrentRow(0)
        self._show_state()
        if faults:
            self.list.setFocus()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._outline()

    def hideEvent(self, event: Any) -> None:
        super().hideEvent(event)
        self._outline()

    def eventFilter(self, watched: QObject | None, event: Any) -> bool:
        """Handle the queue's keys before QGIS's own shortcuts see them."""
        is_key = event.type() in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress)
        if not (is_key and self.isVisible() and self.faults):
            return False
        chosen = None if event.modifiers() else self._keys.get(event.key())
        if watched is self.list:
            chosen = self.undo_button if event.matches(QKeySequence.StandardKey.Undo) else chosen
        elif (tool := self._plugin.canvas.mapTool()) and tool.flags() & tool.Flag.EditTool:
            return False  # QGIS's digitizing tools have uses for these keys
        if chosen is None:
            return False
        event.accept()
        decides = chosen in (self.accept_button, self.dismiss_button)
        if event.type() == QEvent.Type.KeyPress and not (decides and event.isAutoRepeat()):
            chosen.click()
        return True

    def _create_widgets(self) -> None:
        self.list = cast("Any", QListWidget())
        self.list.setAccessibleName(tr("Suspected faults"))
        self.list.setUniformItemSizes(True)
        self.list.setMinimumHeight(2 * self.fontMetrics().height())
        self.list.currentRowChanged.connect(lambda _: self._go_to_current())
        self.list.itemClicked.connect(lambda _: self._go_to_current())
        self.progress = PlainLabel()
        self.accept_button = button("", self._accept)
        self.dismiss_button = button(tr("Dismiss (D)"), self._dismiss)
        self.dismiss_button.setToolTip(tr("The labels are right here. Never flag this again"))
        self.next_button = tool_button("mActionArrowDown", tr("Next (N)"), partial(self._step, 1))
        title = tr("Previous (P)")
        self.previous_button = tool_button("mActionArrowUp", title, partial(self._step, -1))
        self.undo_button = tool_button("mActionUndo", tr("Undo (Ctrl+Z)"), self._undo)
        self._keys: dict[int, QAbstractButton] = {
            Qt.Key.Key_A: self.accept_button,
            Qt.Key.Key_D: self.dismiss_button,
            Qt.Key.Key_N: self.next_button,
            Qt.Key.Key_P: self.previous_button,
        }
        steps = self.next_button, self.previous_button, self.undo_button
        buttons = row(self.accept_button, self.dismiss_button, None, *steps)
        set_column_layout(self, self.list, self.progress, buttons, margin=0)

    @property
    def _current(self) -> LabelFault | None:
        position = self.list.currentRow()
        return self.faults[position] if 0 <= position < len(self.faults) else None

    def _step(self, direction: int) -> None:
        """Go to the next or previous fault that is still open, round the ends of the queue."""
        start, count = self.list.currentRow(), len(self.faults)
        positions = ((start + direction * n) % count for n in range(1, count + 1))
        self.list.setCurrentRow(next((n for n in positions if n not in self.states), start))

    def _go_to_current(self) -> None:
        self._show_state()
        self._outline()
        if fault := self._current:
            self._message.set_message()
            shape, crs = to_qgs_geometry(fault.shape), crs_from_string(fault.crs)
            self._plugin.zoom_to(shape, crs, VIEW_FACTOR, self._least_view())

    def _least_view(self) -> float:
        """Return the width of MIN_VIEW_PIXELS, in the units of the faults' CRS."""
        if (table := self.table) is None or not table.is_located.any():
            return 0
        ring = table.rings[table.is_located.argmax()]
        patch_width = float((ring.max(axis=0) - ring.min(axis=0)).max())
        return patch_width * MIN_VIEW_PIXELS / (table.manifest.patch_size or MIN_VIEW_PIXELS)

    def _outline(self) -> None:
        for band in self.outlines:
            band.reset(POLYGON)
            if self.isVisible() and (fault := self._current):
                band.setToGeometry(to_qgs_geometry(fault.shape), crs_from_string(fault.crs))

    def _show_state(self) -> None:
        fault, states = self._current, list(self.states.values())
        is_open = fault is not None and self.list.currentRow() not in self.states
        self.accept_button.setText(_action(fault))
        self.accept_button.setToolTip(plain_tooltip(fault.message if fault else ""))
        for widget in (self.accept_button, self.dismiss_button):
            widget.setEnabled(is_open)
        self.next_button.setEnabled(bool(self.faults))
        self.previous_button.setEnabled(bool(self.faults))
        self.undo_button.setEnabled(bool(self.states))
        counts = len(self.faults) - len(states), states.count(MENDED), states.count(DISMISSED)
        text = tr("{} to look at, {} mended, {} dismissed").format(*(f"{n:,}" for n in counts))
        self.progress.setText(text if self.faults else "")

    def _set_state(self, position: int, state: str | None) -> None:
        """Set a fault's state. The last one set is the first that Undo reverts."""
        self.states.pop(position, None)
        self.states |= {position: state} if state else {}
        item = self.list.item(position)
        item.setIcon(icon(STATE_ICONS[state]) if state else QIcon())
        font = item.font()
        font.setStrikeOut(state == DISMISSED)
        item.setFont(font)
        self._show_state()

    def _mender(self, fault: LabelFault) -> Mender:
        if (table := self.table) is None:
            raise InputError(tr("The dataset is being opened. Try again in a moment."))
        dataset = DatasetLabels.read(table.folder, table.sites, table.classes)
        return Mender.for_fault(fault, dataset, self._build)

    def _accept(self) -> None:
        position = self.list.currentRow()
        try:
            mender = self._mender(self.faults[position])
            mender.mend(self.faults[position])
        except PatchmillError as error:
            self._message.set_message(error)
            return
        layer, project = mender.layer, self._plugin.project
        self._edits[position] = _Edit(mender, layer.id(), layer.undoStack().index())
        self._watcher.watch([project.mapLayer(edit.layer_id) for edit in self._edits.values()])
        self._set_state(position, MENDED)
        self._step(1)
        if self.table is not None and not self._build.job_for(self.table.folder):
            text = tr("Save {} before you update: this dataset's recipe reads its file.")
            self._message.set_message(text.format(layer.name()), HINT)

    def _dismiss(self) -> None:
        self._save_dismissal(self.list.currentRow(), undo=False)
        self._step(1)

    def _save_dismissal(self, position: int, *, undo: bool) -> None:
        faults = self.faults

        def on_error(error: PatchmillError) -> None:
            self._message.set_message(error)
            if faults is self.faults:
                self._set_state(position, DISMISSED if undo else None)

        if self.table is not None:
            self._set_state(position, None if undo else DISMISSED)
            work = partial(_save_dismissal, self.table, faults[position], undo=undo)
            self._worker.submit(work, lambda _: None, on_error)

    def _undo(self) -> None:
        position, state = list(self.states.items())[-1]
        self.list.setCurrentRow(position)
        if state == DISMISSED:
            self._save_dismissal(position, undo=True)
            return
        edit = self._edits.get(position)
        layer = edit and self._plugin.project.mapLayer(edit.layer_id)
        if edit and layer is not None and layer.undoStack().index() == edit.undo_index:
            layer.undoStack().undo()
            layer.triggerRepaint()
            self._set_state(position, None)
        else:
            text = tr("The layer was saved or edited since. Change it with QGIS's tools.")
            self._message.set_message(text, HINT)

    def _follow_edits(self) -> None:
        """Reopen the faults whose mends QGIS has undone or rolled back, and close redone ones."""
        for position, edit in list(self._edits.items()):
            layer, state = self._plugin.project.mapLayer(edit.layer_id), self.states.get(position)
            if layer is None or state == DISMISSED:
                continue
            if state is None or layer.undoStack().index() < edit.undo_index:
                with suppress(PatchmillError):
                    is_mended = not edit.mender.is_needed(self.faults[position])
                    if is_mended != (state == MENDED):
                        self._set_state(position, MENDED if is_mended else None)
            if not layer.undoStack().count():  # saved or rolled back, so this is final
                del self._edits[position]


def _save_dismissal(table: PatchTable, fault: LabelFault, *, undo: bool) -> None:
    """Store a dismissal. It changes no patch, so Review need not open the dataset again."""
    was_current = dataset_stamp(table.folder) == table.stamp
    dismiss(table.folder, [fault], Host(), undo=undo)
    if was_current:
        table.stamp = dataset_stamp(table.folder)


def _title(fault: LabelFault) -> str:
    present, suggested = fault.present_class, fault.suggested_class
    titles = {
        FindingKind.MISSING_LABEL: tr("Missing: {}").format(suggested),
        FindingKind.SPURIOUS_LABEL: tr("Spurious: {}").format(present),
        FindingKind.WRONG_CLASS: tr("Wrong class: {} → {}").format(present, suggested),
    }
    return titles[fault.kind] + (f" ({fault.site})" if fault.site else "")


def _action(fault: LabelFault | None) -> str:
    titles = {
        FindingKind.MISSING_LABEL: tr("Add It (A)"),
        FindingKind.SPURIOUS_LABEL: tr("Delete It (A)"),
        FindingKind.WRONG_CLASS: tr("Reclass It (A)"),
    }
    return titles[fault.kind] if fault else tr("Accept (A)")

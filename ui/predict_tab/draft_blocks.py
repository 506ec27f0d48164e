"""The list of drafted blocks, with the buttons that accept or discard one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from qgis.core import QgsVectorLayer
from qgis.PyQt.QtWidgets import QListWidget, QWidget

from ...core.errors import InputError, PatchmillError
from ...processing_provider.bridge.features import to_qgs_geometry
from ..build_tab.completeness import IN_ANNOTATED_AREA
from ..build_tab.tab import BuildTab
from ..context import PluginContext
from ..label_editing.draft_layer import Block, DraftLayer
from ..label_editing.draft_outlines import DraftOutlines
from ..widgets.basic import HINT, MessageLabel, button, row, set_column_layout, tr
from ..widgets.layer_box import LayerWatcher

REFRESH_DELAY_MS = 100  # after the last edit
VISIBLE_ROWS = 5


class DraftBlocks(QWidget):
    """Follows the Build tab's label layer, and marks its drafts on the map whatever tab is open."""

    def __init__(self, plugin: PluginContext, build: BuildTab, message: MessageLabel) -> None:
        super().__init__()
        self._plugin, self._build, self._message = plugin, build, message
        self.outlines, self.list = DraftOutlines(plugin), QListWidget()
        self.list.setAccessibleName(tr("Drafted blocks"))
        self.list.setMaximumHeight((VISIBLE_ROWS + 1) * self.fontMetrics().height())
        self.list.itemClicked.connect(lambda _: self._on_chosen(self._zoom))
        self.accept_button = button("", lambda: self._on_chosen(self._accept), "mIconSuccess")
        self.discard_button = button(
            tr("Discard"), lambda: self._on_chosen(self._discard), "mActionDeleteSelected"
        )
        for widget in (self.accept_button, self.discard_button):
            self.list.currentRowChanged.connect(lambda n, own=widget: own.setEnabled(n >= 0))
        buttons = row(self.accept_button, self.discard_button, None)
        set_column_layout(self, self.list, buttons, margin=0)
        self.hide()
        timer = plugin.timer(self, REFRESH_DELAY_MS, self._refresh)
        self._watcher = LayerWatcher(plugin, timer.start)
        plugin.connect(build.labels.box.changed, timer.start)
        plugin.connect(plugin.canvas.layersChanged, timer.start)
        plugin.connect(plugin.canvas.destinationCrsChanged, timer.start)
        plugin.connect(build.form.changed, self._name_accept_button)
        self._name_accept_button()

    def choose_newest(self) -> None:
        blocks = self._refresh()
        self.list.setCurrentRow(sum(block.frame_id is not None for block in blocks) - 1)

    @property
    def _saves_on_accept(self) -> bool:
        """Whether a block joins the annotated area, which is saved at once.

        Without its labels saved too, it could be learned as background.
        """
        return bool(self._build.form["complete"] == IN_ANNOTATED_AREA)

    def _name_accept_button(self) -> None:
        title, tip = tr("Accept Block"), tr("Every object in the block is now labelled correctly.")
        if self._saves_on_accept:
            title = tr("Accept and Save")
            tip += " " + tr("This saves all edits of the label layer, and ends their Undo.")
        self.accept_button.setText(title)
        self.accept_button.setToolTip(tip)

    def _labels(self) -> DraftLayer | None:
        layer = self._build.labels.box.layer
        return DraftLayer(self._plugin, layer) if isinstance(layer, QgsVectorLayer) else None

    def _refresh(self) -> list[Block]:
        layer, blocks, chosen = self._build.labels.box.layer, [], self.list.currentRow()
        self._watcher.watch([layer])
        with suppress(InputError):  # Build says what is wrong with the layer
            blocks = labels.blocks() if (labels := self._labels()) else []
        self.outlines.show(blocks if layer in self._plugin.canvas.layers() else [], layer)
        if len(blocks) != self.list.count():
            # Once a block is gone, a second click must not accept another, which is not in view.
            chosen = -1 if len(blocks) < self.list.count() else max(chosen, 0)
        self.list.clear()
        for number, block in enumerate(blocks, 1):
            is_block = block.frame_id is not None
            title = tr("Block {}").format(number) if is_block else tr("Outside any block")
            count = len(block.drafts)
            drafts = tr("1 draft") if count == 1 else tr("{} drafts").format(f"{count:,}")
            self.list.addItem(f"{title}: {drafts}")
        self.list.setCurrentRow(chosen)
        self.setVisible(bool(blocks))
        return blocks

    def _on_chosen(self, action: Callable[[DraftLayer, Block], None]) -> None:
        """Act on the chosen block, as the layer has it now."""
        count, blocks = self.list.count(), self._refresh()
        chosen = self.list.currentRow()
        try:
            if chosen >= 0 and len(blocks) == count and (labels := self._labels()):
                action(labels, blocks[chosen])
        except PatchmillError as error:
            self._message.set_message(error)

    def _zoom(self, labels: DraftLayer, block: Block) -> None:
        self._plugin.zoom_to(to_qgs_geometry(block.outline), labels.layer.crs())

    def _accept(self, labels: DraftLayer, block: Block) -> None:
        layer, text = labels.layer, tr("The drafts are labels now. Run or Update uses them.")
        labels.accept(block)
        if block.frame_id is not None and self._saves_on_accept:
            if not layer.commitChanges(False):
                errors = " ".join(layer.commitErrors())
                layer.undoStack().undo()
                raise InputError(tr("{} cannot be saved. {}").format(layer.name(), errors))
            outline = to_qgs_geometry(block.outline)
            on_map = self._plugin.transformed(outline, layer.crs(), self._plugin.crs)
            if self._build.completeness.add_block(on_map):
                text += " " + tr("The layer {} is saved, and the block counts as complete.")
        self._message.set_message(text.format(layer.name()), HINT)

    def _discard(self, labels: DraftLayer, block: Block) -> None:
        labels.discard(block)
        self._message.set_message(tr("Discarded. QGIS's Undo brings the drafts back."), HINT)

"""The two dates of a change task: putting the earlier one first, and flickering between them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from qgis.core import QgsGeometry, QgsRasterLayer
from qgis.PyQt.QtCore import QDate, QObject, Qt

from ...core.tasks.registry import TASKS
from ..context import PluginContext
from ..widgets.basic import WARNING, button, row, tr
from ..widgets.form import Form
from ..widgets.layer_box import LayerBox
from ..widgets.map_keys import Action, MapKeys
from ..widgets.messages import Banner
from .imagery import ImageryGroup
from .several_images import is_file, is_like

# A year, perhaps with a month and a day. In a product's name, the first is the acquisition's.
DATE_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)(?:[-_.]?(0[1-9]|1[0-2])(?:[-_.]?(0[1-9]|[12]\d|3[01]))?)?(?!\d)"
)
# The controls of the earlier date. Those of the later one end in _after.
SWAPPED_WITH = {"imagery": (), "date": (), "labels": ("field", "shift")}

Date = tuple[int, ...]  # the year, month and day, as far as they are known


class DatePair(QObject):
    def __init__(self, plugin: PluginContext, form: Form, imagery: ImageryGroup) -> None:
        super().__init__(imagery)
        self._plugin, self._form, self._imagery = plugin, form, imagery
        self._is_active = False
        self._to_order: set[str] = set()  # keys of SWAPPED_WITH
        self.flicker_button = button(tr("Flicker (B)"), self._flicker, "mActionShowAllLayers")
        self.flicker_button.setToolTip(tr("Show the other date. On the map, press B."))
        self.swap_button = button(
            tr("Swap"), lambda: self._swap(self._image_key), "mActionReverseLine"
        )
        self.swap_button.setToolTip(tr("Exchange the images before and after"))
        self._row = imagery.rows.add("", row(self.flicker_button, self.swap_button))
        self.message = Banner()
        self._timer = plugin.timer(self, 0, self._put_in_order)
        MapKeys(plugin, self, self._action_for)

    def set_active(self, is_active: bool) -> None:
        self._is_active = is_active

    def refresh(self, changed: str) -> None:
        """Order the dates once the later one is chosen. Before that, the user is not done."""
        for widget in self._row:
            widget.setVisible(self._is_pair)
        if changed == "task":
            self._to_order = set(SWAPPED_WITH)
        elif changed.endswith("_after"):
            self._to_order |= {changed.removesuffix("_after")} & SWAPPED_WITH.keys()
        self._timer.start()

    @property
    def _is_pair(self) -> bool:
        return TASKS[self._form["task"]].detects_change

    @property
    def _image_key(self) -> str:
        return "date" if self._imagery.archive else "imagery"

    def _put_in_order(self) -> None:
        self._suggest_after()
        to_order, self._to_order = self._to_order, set()
        for key in filter(self._is_reversed, to_order):
            self._swap(key)
            self._plugin.notify(tr("Before and after are swapped, so that the earlier is first."))
        is_reversed = any(map(self._is_reversed, SWAPPED_WITH))
        text = tr("By their dates, Before is later than After.") if is_reversed else ""
        self.message.set_message(text, WARNING)

    def _suggest_after(self) -> None:
        """Choose the topmost image of the same place on another date, if none is chosen."""
        box, first = self._imagery.after_box, self._imagery.layer
        is_chosen = box.is_users_choice or box.layer is not None or box.folder
        if is_chosen or not (self._is_pair and self._form.is_shown("imagery_after")):
            return
        for layer in box.candidates() if is_file(first) else ():
            is_other_date = is_file(layer) and _compare(_layer_date(first), _layer_date(layer))
            if is_other_date and is_like(layer, first) and self._overlap(layer, first):
                box.set_layer(layer)
                return

    def _overlap(self, layer: Any, other: Any) -> bool:
        extent = QgsGeometry.fromRect(layer.extent())
        return self._plugin.transformed(extent, layer.crs(), other.crs()).intersects(other.extent())

    def _is_reversed(self, key: str) -> bool:
        if not (self._is_pair and self._form.is_shown(f"{key}_after")):
            return False
        return _compare(self._date(key), self._date(f"{key}_after")) > 0

    def _date(self, name: str) -> Date:
        box = self._form.widget(name)
        if not isinstance(box, LayerBox):
            return date_in_name(self._form[name] or "")
        if box.layer is None:
            return date_in_name(Path(box.folder or "").name)
        return _layer_date(box.layer)

    def _swap(self, key: str) -> None:
        form, names = self._form, (key, *SWAPPED_WITH[key])
        values = {name: (form[name], form[f"{name}_after"]) for name in names}
        with form.batch():
            for name, (before, after) in values.items():
                form[name], form[f"{name}_after"] = after, before

    def _action_for(self, key: int) -> Action | None:
        return self._flicker if key == Qt.Key.Key_B and self._is_active and self._is_pair else None

    def _layers_by_date(self) -> tuple[list[Any], list[Any], list[Any]]:
        """Return the layers of the earlier date, of the later one, and of an archive's others."""
        imagery, layers = self._imagery, self._plugin.input_layers()
        if archive := imagery.archive:
            dates = {layer: archive.dates.get(Path(layer.source())) for layer in layers}
            pair = self._form["date"], self._form["date_after"]
            before, after = ([i for i in layers if dates[i] == date] for date in pair)
            return before, after, [i for i in layers if dates[i] not in (None, *pair)]
        before, after = (
            [i for i in layers if i is box.layer] for box in (imagery.box, imagery.after_box)
        )
        return before, after, []

    def _flicker(self) -> None:
        """Show the date that is not in view, by ticking layers in the Layers panel."""
        before, after, others = self._layers_by_date()
        if not (before and after):
            self._plugin.warn(tr("To flicker, both dates must be layers on the map."))
            return
        root = self._plugin.project.layerTreeRoot()
        nodes = {i: root.findLayer(i) for i in root.layerOrder() if i in (*before, *after, *others)}
        top = next((layer for layer, node in nodes.items() if node.isVisible()), None)
        shown, title = (after, tr("After: {}")) if top in before else (before, tr("Before: {}"))
        layers = list(nodes)
        for layer in layers[: max(map(layers.index, shown)) + 1]:  # those below can stay ticked
            if layer in shown:
                nodes[layer].setItemVisibilityCheckedParentRecursive(True)
            else:
                nodes[layer].setItemVisibilityChecked(False)
        self._plugin.show_status(title.format(shown[0].name()))


def date_in_name(name: str) -> Date:
    """Return the first date in a name that is not in the future, or ()."""
    dates = (tuple(map(int, filter(None, m.groups()))) for m in DATE_IN_NAME.finditer(name))
    return next((date for date in dates if date[0] <= QDate.currentDate().year()), ())


def _layer_date(layer: Any) -> Date:
    """Return the date in a raster's temporal properties, or else in a layer's or file's name."""
    if isinstance(layer, QgsRasterLayer):
        properties: Any = layer.temporalProperties()
        if (day := properties.fixedTemporalRange().begin().date()).isValid():
            return day.year(), day.month(), day.day()
    file_name = Path(layer.source()).name if layer.providerType() in ("gdal", "ogr") else ""
    return date_in_name(layer.name()) or date_in_name(file_name)


def _compare(first: Date, second: Date) -> int:
    """Return a positive number if `first` is later, a negative one if earlier, and else 0."""
    return next((a - b for a, b in zip(first, second, strict=False) if a != b), 0)

"""The labels: their layer and field, the classes found in them, and sizes for lines and points."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingFeatureSourceDefinition, QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import Qt

from ...core.dataset.manifest import Manifest
from ...core.errors import InputError, PatchmillError, concerning
from ...core.host import Host
from ...core.labels.census import Census, raster_census
from ...core.labels.classes import (
    BACKGROUND_NAME,
    MOST_CLASSES,
    UNNAMED_CLASS,
    feature_class_names,
    normalise,
)
from ...core.review.colours import Colour
from ...core.vectors import require_fields
from ...processing_provider.features import Snapshot
from ...processing_provider.layers import raster_of
from ...processing_provider.value_maps import value_names
from .. import controls
from ..area import AreaBox
from ..desk import Desk
from ..field_box import FieldBox
from ..form import Form, Group
from ..layer_box import LayerBox, checked_id
from ..running import Job, NextStepError
from ..versions import FEATURE_LAYERS, LINE, POINT, RASTER_LAYERS
from ..widgets import Text, tool_button, tr
from .class_table import ClassTable
from .defaults import legend_colours, likely_field, likely_labels
from .new_layers import NewLabelsDialog
from .osm_labels import OsmFetcher


class LabelsGroup(Group):
    def __init__(self, desk: Desk, form: Form, area: AreaBox, imagery: Callable[[], Any]) -> None:
        super().__init__(tr("Labels"))
        self._desk, self._form, self._imagery, self._lane = desk, form, imagery, desk.lane()
        self._algorithm: Any = None
        self._about: Any = None  # the layer and field that the table is about
        self._tables: dict[Any, Any] = {}  # the edits of those before
        self._colours: dict[str, Colour] = {}
        self.box = LayerBox(desk, FEATURE_LAYERS | RASTER_LAYERS, tr("None"))
        self.after_box = LayerBox(desk, FEATURE_LAYERS | RASTER_LAYERS, tr("None"))
        self.table = ClassTable()
        self.new_button = tool_button(
            "mActionNewGeoPackageLayer", tr("New label layer…"), self._make_layer
        )
        self.osm = OsmFetcher(desk, area, imagery)
        self.osm.fetched.connect(self.box.set_layer)
        self.box.changed.connect(self.osm.forget)
        boxes = self.box, self.after_box, self.box
        field, field_after, width_field = (FieldBox(box).control for box in boxes)
        add = partial(form.add, self.rows)
        add("labels", tr("Layer"), self.box.control, self.new_button, self.osm.button)
        self.rows.add(None, self.osm)
        add("field", tr("Class field"), field)
        self.rows.add(None, remark := Text())
        self._remark = remark
        tip = tr("Compared with the first layer. Without it, the first outlines the changes.")
        add("labels_after", tr("Labels after"), self.after_box.control, tip=tip)
        add("field_after", tr("Class field after"), field_after)
        size = partial(controls.number, 0.01, 1e5, None, decimals=2, unset=tr("Not set"))
        add("line_width", tr("Line width"), size(unit="m"))
        add("point_diameter", tr("Point diameter"), size(unit="m"))
        add("point_box", tr("Box around points"), size(unit="px"))
        add(
            "width_field",
            tr("Or widths from"),
            width_field,
            tip=tr("A field with each feature's width in metres."),
        )
        add("classes", None, self.table.control)
        add("from_classes", tr("Changes from"), controls.several({}, tr("Any class")))
        add("to_classes", tr("Changes to"), controls.several({}, tr("Any class")))
        self.message = self.rows.note()

    @property
    def layers(self) -> list[Any]:
        after = self.after_box.layer if self._form.is_shown("labels_after") else None
        return (
            [layer for layer in (self.box.layer, after) if layer is not None]
            if self.box.layer
            else []
        )

    @property
    def kind(self) -> str | None:
        """The `type` of the recipe's label block."""
        if isinstance(self.box.layer, QgsRasterLayer):
            return "raster" if self._takes("CLASSES") else "continuous"
        return None if self.box.layer is None else "vector"

    @property
    def is_busy(self) -> bool:
        return self._lane.is_busy

    def colours_by_name(self) -> dict[str, Colour]:
        return self.table.colours_by_name() if self._form.is_shown("classes") else {}

    def suggest(self, in_use: Sequence[Any]) -> None:
        """A layer that is `in_use` for something else holds no labels."""
        if not self.box.is_users_choice and (self.box.layer is None or self.box.layer in in_use):
            layers = [layer for layer in self.box.candidates() if layer not in in_use]
            rasters = self._algorithm is None or self._takes("LABEL_RASTER")
            self.box.set_layer(likely_labels(layers, self._imagery(), rasters=rasters))

    def adapt(self, algorithm: Any, changed: str) -> None:
        form, took_classes = self._form, self._algorithm is None or self._takes("CLASSES")
        self._algorithm, layer = algorithm, self.box.layer
        has_classes, is_pair = self._takes("CLASSES"), self._takes("LABELS_AFTER")
        form.show("labels_after", is_pair and layer is not None)
        is_new_use = changed == "task" and has_classes != took_classes
        for name, box, source in (
            ("field", self.box, "labels"),
            ("field_after", self.after_box, "labels_after"),
        ):
            is_vector = isinstance(box.layer, QgsVectorLayer) and form.is_shown(source)
            form.show(name, is_vector)
            if is_vector and (changed == source or is_new_use):
                form[name] = likely_field(box.layer, numbers=not has_classes)
        form.show("labels", True, tr("Labels before") if len(self.layers) > 1 else tr("Layer"))
        form.show(
            "field", self.kind == "vector", tr("Class field") if has_classes else tr("Value field")
        )
        about = form["labels"], form.shown("field")
        if changed in ("labels", "field"):
            self._tables[self._about] = form["classes"]
            form["classes"] = self._tables.get(about)
        self._about = about

        shapes = self._geometry_types()
        has_more = bool(self._takes("MORE_LABELS") and form["more_labels"])
        form.show("line_width", LINE in shapes or has_more or form["line_width"])
        form.show("point_box", POINT in shapes and self._takes("POINT_BOX_SIZE"))
        form.show(
            "point_diameter", (POINT in shapes or has_more) and not form.is_shown("point_box")
        )
        form.show("width_field", LINE in shapes or form.is_shown("point_diameter"))
        form.show("classes", has_classes and (self.kind == "raster" or form.shown("field")))
        self._remark.setText(remark := self._remark_text(algorithm.name()))
        self._remark.setVisible(bool(remark))
        self.table.set_ordered(self._takes("PRIORITY") and self.kind == "vector")
        self._offer_transitions()

    def count(self) -> None:
        """Find the values for the class table, in the background."""
        output = self._desk.home / Path(self._form.widget("output").filePath()).expanduser()
        self._lane.cancel()
        fields = [self._form.shown("field"), self._form.shown("field_after")]
        pairs = list(zip(self.layers, fields, strict=False))
        self._colours = {k: v for pair in reversed(pairs) for k, v in legend_colours(*pair).items()}
        if self._form.is_shown("classes"):
            try:
                counters = [self._counter(*pair) for pair in pairs]
            except PatchmillError:
                return  # the preview says why
            census = partial(_joined, counters)
            if self.kind == "vector":
                census = partial(_with_class_names, census, output)
            self._lane.submit(census, self._take_census, lambda _: None)

    def fill(self, job: Job) -> None:
        form = self._form
        with concerning("labels"):
            if (
                not self.layers
                and job.name != "segmentation"
                and not {"labels", job.name} & {*job.settings}
            ):
                raise NextStepError(
                    tr("Choose the labels, or make a new layer with the button above.")
                )
            for layer, suffix in zip(self.layers, ("", "_AFTER"), strict=False):
                self._fill_layer(job, layer, suffix)
            if not self.layers:
                return
            self._require_sizes()
            classes = self.table.choices() if form.is_shown("classes") else None
            if classes == {}:
                raise InputError(tr("Tick at least one class."))
        job.give(CLASS_FIELD=form.shown("field"), CLASS_FIELD_AFTER=form.shown("field_after"))
        job.give(LINE_WIDTH=form.shown("line_width"), POINT_DIAMETER=form.shown("point_diameter"))
        job.give(POINT_BOX_SIZE=form.shown("point_box"), WIDTH_FIELD=form.shown("width_field"))
        if classes:
            job.set("labels.classes", classes)
            if self.kind == "raster":
                job.set("labels.unmapped", form["raster.unmapped"])
        if (
            form.is_shown("classes")
            and self._takes("PRIORITY")
            and (order := self.table.priority())
        ):
            job.set("labels.priority", order)
        if transition := {
            end: its for end in ("from", "to") if (its := form.shown(f"{end}_classes"))
        }:
            job.set("change.transitions", [transition])

    def _remark_text(self, task: str) -> str:
        if self.kind is None:
            return tr("Without labels, only images are cut.") if task == "segmentation" else ""
        if task == "change" and len(self.layers) == 1:
            return (
                tr("Every ticked class counts as a change.")
                if self._form.is_shown("classes")
                else ""
            )
        is_one = self.kind == "vector" and self._takes("CLASSES") and not self._form["field"]
        return tr("Without a field, all features are one class.") if is_one else ""

    def _takes(self, parameter: str) -> bool:
        return self._algorithm.parameterDefinition(parameter) is not None

    def _geometry_types(self) -> set[Any]:
        return {x.geometryType() for x in self.layers if isinstance(x, QgsVectorLayer)}

    def _fill_layer(self, job: Job, layer: Any, suffix: str) -> None:
        chosen: Any = checked_id(layer)
        if isinstance(layer, QgsVectorLayer):
            if layer.isEditable() and not layer.featureCount():
                how = tr("Draw the labels on the map: click the corners, then right-click.")
                raise NextStepError(how)
            if self._form["only_selected"]:
                chosen = QgsProcessingFeatureSourceDefinition(chosen, True)
            job.parameters[f"LABELS{suffix}"] = chosen
        elif self._takes("LABEL_RASTER"):
            job.parameters[f"LABEL_RASTER{suffix}"] = chosen
        else:
            raise InputError(
                tr("This task needs features, and {} is a raster.").format(layer.name())
            )

    def _require_sizes(self) -> None:
        form, shapes = self._form, self._geometry_types()
        if self.kind == "vector" and not (self._takes("CLASSES") or form["field"]):
            raise NextStepError(tr("Choose the field that holds the values."))
        if form.shown("width_field"):
            return
        if LINE in shapes and not form["line_width"]:
            raise InputError(tr("Lines cover no pixels until you give them a width."))
        if POINT in shapes and not (form.shown("point_diameter") or form.shown("point_box")):
            raise InputError(tr("Points cover no pixels until you give them a size."))

    def _counter(self, layer: Any, field: str | None) -> Callable[[Host], Census]:
        if isinstance(layer, QgsVectorLayer):
            require_fields(layer.name(), [field] if field else [], layer.fields().names())
            snapshot = Snapshot(layer, selected=self._form["only_selected"])
            return partial(_feature_census, snapshot, field, value_names(layer, field))
        raster = raster_of(layer)
        return partial(
            _named_census, raster.keys["path"], self._form["raster.band"], raster.class_names
        )

    def _take_census(self, census: Census) -> None:
        if len(census.counts) > MOST_CLASSES + 1:
            census = Census(Counter(), {})
        if self.table.show_census(census, self._colours, is_raster=self.kind == "raster"):
            self.table.edited.emit()
        self._offer_transitions()

    def _offer_transitions(self) -> None:
        is_compared = len(self.layers) > 1
        names = self.table.class_names if self._form.is_shown("classes") else [UNNAMED_CLASS]
        for name in ("from_classes", "to_classes"):
            self._form.show(name, is_compared)
            if is_compared and names:
                controls.offer_several(
                    self._form.widget(name), {n: n for n in (BACKGROUND_NAME, *names)}
                )

    def _make_layer(self) -> None:
        imagery = self._imagery()
        crs = imagery.crs() if imagery is not None and imagery.crs().isValid() else self._desk.crs
        dialog = NewLabelsDialog(self._desk, crs, self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.accepted.connect(lambda: self.box.set_layer(dialog.layer))
        dialog.open()


def _feature_census(
    snapshot: Snapshot, field: str | None, names: dict[str, str], host: Host
) -> Census:
    counts: Counter[str | None] = Counter()
    for value in snapshot.values(field, host) if field else ():
        counts[normalise(value)] += 1
        if len(counts) > MOST_CLASSES + 1:
            break
    return Census(counts, names)


def _with_class_names(count: Callable[[Host], Census], output: Path, host: Host) -> Census:
    """Name each value's class as a run into `output` would."""
    census = count(host)
    counts = {value: n for value, n in census.counts.items() if value is not None}
    names = feature_class_names(counts, census.names)
    if any(name != census.names.get(value, value) for value, name in names.items()):
        with suppress(PatchmillError):  # there is no dataset yet
            bases = Manifest.load(output).ours.get("basis", {}).get("labels", {})
            existing = {name for basis in bases.values() for name in basis["class_map"]}
            names = feature_class_names(counts, census.names, existing)
    return census._replace(names=names)


def _named_census(path: str, band: int, legend: dict[str, str], host: Host) -> Census:
    census = raster_census(path, band, host)
    return census._replace(names=census.names | legend)


def _joined(counters: Sequence[Callable[[Host], Census]], host: Host) -> Census:
    parts = [count(host) for count in counters]
    names = {value: name for part in parts for value, name in part.names.items()}
    return Census(
        sum((part.counts for part in parts), Counter()), names, any(p.is_sample for p in parts)
    )

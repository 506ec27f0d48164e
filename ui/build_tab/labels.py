"""The Labels group: the layer and field, the class table, and sizes for lines and points."""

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
from ...core.errors import InputError, PatchmillError, error_subject
from ...core.host import Host
from ...core.labels.classes import (
    BACKGROUND_NAME,
    MAX_CLASSES,
    UNNAMED_CLASS,
    feature_class_names,
    normalise,
)
from ...core.labels.value_counts import ValueCounts, count_raster_values
from ...core.review.colours import Colour
from ...core.vector.files import require_fields
from ...processing_provider.bridge.features import FeatureSource
from ...processing_provider.bridge.value_maps import value_map_names
from ...processing_provider.parameters.layers import raster_input
from ...processing_provider.versions import FEATURE_LAYERS, LINE, POINT, RASTER_LAYERS
from ..area import AreaBox
from ..context import PluginContext
from ..jobs import AlgorithmJob, IncompleteFormError
from ..widgets import controls
from ..widgets.basic import PlainLabel, tool_button, tr
from ..widgets.form import Form, Group
from ..widgets.layer_box import FieldBox, LayerBox, valid_layer_id
from .class_table import ClassTable
from .layer_defaults import guess_label_field, guess_label_layer, legend_colours
from .new_layers import NewLabelsDialog
from .osm_labels import OsmFetcher


class LabelsGroup(Group):
    def __init__(
        self, plugin: PluginContext, form: Form, area: AreaBox, imagery: Callable[[], Any]
    ) -> None:
        super().__init__(tr("Labels"))
        self._plugin, self._form, self._imagery, self._worker = (
            plugin,
            form,
            imagery,
            plugin.create_worker(),
        )
        self._algorithm: Any = None
        self._table_key: Any = None  # the layer and field that the class table shows
        self._table_edits: dict[Any, Any] = {}  # saved edits, by earlier table key
        self._colours: dict[str, Colour] = {}
        self.box = LayerBox(plugin, FEATURE_LAYERS | RASTER_LAYERS, tr("None"))
        self.after_box = LayerBox(plugin, FEATURE_LAYERS | RASTER_LAYERS, tr("None"))
        self.table = ClassTable()
        self.new_button = tool_button(
            "mActionNewGeoPackageLayer", tr("New label layer…"), self._open_new_layer_dialog
        )
        self.osm = OsmFetcher(plugin, area, imagery)
        self.osm.fetched.connect(self.box.set_layer)
        self.box.changed.connect(self.osm.clear_message)
        boxes = self.box, self.after_box, self.box
        field, field_after, width_field = (FieldBox(box).control for box in boxes)
        add = partial(form.add, self.rows)
        add("labels", tr("Layer"), self.box.control, self.new_button, self.osm.button)
        self.rows.add(None, self.osm)
        add("field", tr("Class field"), field)
        self.rows.add(None, hint := PlainLabel())
        self._hint = hint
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
        add("from_classes", tr("Changes from"), controls.multi_choice({}, tr("Any class")))
        add("to_classes", tr("Changes to"), controls.multi_choice({}, tr("Any class")))
        self.message = self.rows.add_message()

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
            return "raster" if self._has_parameter("CLASSES") else "continuous"
        return None if self.box.layer is None else "vector"

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy

    def colours_by_name(self) -> dict[str, Colour]:
        return self.table.colours_by_name() if self._form.is_shown("classes") else {}

    def suggest(self, in_use: Sequence[Any]) -> None:
        """Pick a label layer that is not `in_use`, unless the user has chosen one."""
        if not self.box.is_users_choice and (self.box.layer is None or self.box.layer in in_use):
            layers = [layer for layer in self.box.candidates() if layer not in in_use]
            rasters = self._algorithm is None or self._has_parameter("LABEL_RASTER")
            self.box.set_layer(guess_label_layer(layers, self._imagery(), rasters=rasters))

    def refresh(self, algorithm: Any, changed: str) -> None:
        form, had_classes = self._form, self._algorithm is None or self._has_parameter("CLASSES")
        self._algorithm, layer = algorithm, self.box.layer
        has_classes, is_pair = self._has_parameter("CLASSES"), self._has_parameter("LABELS_AFTER")
        form.show("labels_after", is_pair and layer is not None)
        field_type_changed = changed == "task" and has_classes != had_classes
        for name, box, source in (
            ("field", self.box, "labels"),
            ("field_after", self.after_box, "labels_after"),
        ):
            is_vector = isinstance(box.layer, QgsVectorLayer) and form.is_shown(source)
            form.show(name, is_vector)
            if is_vector and (changed == source or field_type_changed):
                form[name] = guess_label_field(box.layer, numbers=not has_classes)
        form.show("labels", True, tr("Labels before") if len(self.layers) > 1 else tr("Layer"))
        form.show(
            "field", self.kind == "vector", tr("Class field") if has_classes else tr("Value field")
        )
        table_key = form["labels"], form.value_if_shown("field")
        if changed in ("labels", "field"):
            self._table_edits[self._table_key] = form["classes"]
            form["classes"] = self._table_edits.get(table_key)
        self._table_key = table_key

        geometry_types = self._geometry_types()
        has_more = bool(self._has_parameter("MORE_LABELS") and form["more_labels"])
        form.show("line_width", LINE in geometry_types or has_more or form["line_width"])
        form.show("point_box", POINT in geometry_types and self._has_parameter("POINT_BOX_SIZE"))
        form.show(
            "point_diameter",
            (POINT in geometry_types or has_more) and not form.is_shown("point_box"),
        )
        form.show("width_field", LINE in geometry_types or form.is_shown("point_diameter"))
        form.show(
            "classes", has_classes and (self.kind == "raster" or form.value_if_shown("field"))
        )
        self._hint.setText(hint := self._hint_text(algorithm.name()))
        self._hint.setVisible(bool(hint))
        self.table.set_orderable(self._has_parameter("PRIORITY") and self.kind == "vector")
        self._list_transitions()

    def count_values(self) -> None:
        """Count the label values for the class table, in the background."""
        output = self._plugin.home / Path(self._form.widget("output").filePath()).expanduser()
        self._worker.cancel()
        fields = [self._form.value_if_shown("field"), self._form.value_if_shown("field_after")]
        pairs = list(zip(self.layers, fields, strict=False))
        self._colours = {k: v for pair in reversed(pairs) for k, v in legend_colours(*pair).items()}
        if self._form.is_shown("classes"):
            try:
                counters = [self._counter(*pair) for pair in pairs]
            except PatchmillError:
                return  # the preview says why
            census = partial(_count_all, counters)
            if self.kind == "vector":
                census = partial(_with_class_names, census, output)
            self._worker.submit(census, self._show_value_counts, lambda _: None)

    def fill_job(self, job: AlgorithmJob) -> None:
        form = self._form
        with error_subject("labels"):
            if (
                not self.layers
                and job.name != "segmentation"
                and not {"labels", job.name} & {*job.settings}
            ):
                raise IncompleteFormError(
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
        job.set_parameters(
            CLASS_FIELD=form.value_if_shown("field"),
            CLASS_FIELD_AFTER=form.value_if_shown("field_after"),
        )
        job.set_parameters(
            LINE_WIDTH=form.value_if_shown("line_width"),
            POINT_DIAMETER=form.value_if_shown("point_diameter"),
        )
        job.set_parameters(
            POINT_BOX_SIZE=form.value_if_shown("point_box"),
            WIDTH_FIELD=form.value_if_shown("width_field"),
        )
        if classes:
            job.set("labels.classes", classes)
            if self.kind == "raster":
                job.set("labels.unmapped", form["raster.unmapped"])
        if (
            form.is_shown("classes")
            and self._has_parameter("PRIORITY")
            and (order := self.table.priority())
        ):
            job.set("labels.priority", order)
        if transition := {
            end: names for end in ("from", "to") if (names := form.value_if_shown(f"{end}_classes"))
        }:
            job.set("change.transitions", [transition])

    def _hint_text(self, task: str) -> str:
        if self.kind is None:
            return tr("Without labels, only images are cut.") if task == "segmentation" else ""
        if task == "change" and len(self.layers) == 1:
            return (
                tr("Every ticked class counts as a change.")
                if self._form.is_shown("classes")
                else ""
            )
        is_single_class = (
            self.kind == "vector" and self._has_parameter("CLASSES") and not self._form["field"]
        )
        return tr("Without a field, all features are one class.") if is_single_class else ""

    def _has_parameter(self, parameter: str) -> bool:
        return self._algorithm.parameterDefinition(parameter) is not None

    def _geometry_types(self) -> set[Any]:
        return {x.geometryType() for x in self.layers if isinstance(x, QgsVectorLayer)}

    def _fill_layer(self, job: AlgorithmJob, layer: Any, suffix: str) -> None:
        chosen: Any = valid_layer_id(layer)
        if isinstance(layer, QgsVectorLayer):
            if layer.isEditable() and not layer.featureCount():
                message = tr("Draw the labels on the map: click the corners, then right-click.")
                raise IncompleteFormError(message)
            if self._form["only_selected"]:
                chosen = QgsProcessingFeatureSourceDefinition(chosen, True)
            job.parameters[f"LABELS{suffix}"] = chosen
        elif self._has_parameter("LABEL_RASTER"):
            job.parameters[f"LABEL_RASTER{suffix}"] = chosen
        else:
            raise InputError(
                tr("This task needs features, and {} is a raster.").format(layer.name())
            )

    def _require_sizes(self) -> None:
        form, geometry_types = self._form, self._geometry_types()
        if self.kind == "vector" and not (self._has_parameter("CLASSES") or form["field"]):
            raise IncompleteFormError(tr("Choose the field that holds the values."))
        if form.value_if_shown("width_field"):
            return
        if LINE in geometry_types and not form["line_width"]:
            raise InputError(tr("Lines cover no pixels until you give them a width."))
        if POINT in geometry_types and not (
            form.value_if_shown("point_diameter") or form.value_if_shown("point_box")
        ):
            raise InputError(tr("Points cover no pixels until you give them a size."))

    def _counter(self, layer: Any, field: str | None) -> Callable[[Host], ValueCounts]:
        if isinstance(layer, QgsVectorLayer):
            require_fields(layer.name(), [field] if field else [], layer.fields().names())
            snapshot = FeatureSource(layer, selected=self._form["only_selected"])
            return partial(_count_features, snapshot, field, value_map_names(layer, field))
        raster = raster_input(layer)
        return partial(
            _count_pixels, raster.keys["path"], self._form["raster.band"], raster.class_names
        )

    def _show_value_counts(self, census: ValueCounts) -> None:
        if len(census.counts) > MAX_CLASSES + 1:
            census = ValueCounts(Counter(), {})
        if self.table.set_value_counts(census, self._colours, is_raster=self.kind == "raster"):
            self.table.edited.emit()
        self._list_transitions()

    def _list_transitions(self) -> None:
        has_two_layers = len(self.layers) > 1
        names = self.table.class_names if self._form.is_shown("classes") else [UNNAMED_CLASS]
        for name in ("from_classes", "to_classes"):
            self._form.show(name, has_two_layers)
            if has_two_layers and names:
                controls.set_checkable_items(
                    self._form.widget(name), {n: n for n in (BACKGROUND_NAME, *names)}
                )

    def _open_new_layer_dialog(self) -> None:
        imagery = self._imagery()
        crs = imagery.crs() if imagery is not None and imagery.crs().isValid() else self._plugin.crs
        dialog = NewLabelsDialog(self._plugin, crs, self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.accepted.connect(lambda: self.box.set_layer(dialog.layer))
        dialog.open()


def _count_features(
    snapshot: FeatureSource, field: str | None, names: dict[str, str], host: Host
) -> ValueCounts:
    counts: Counter[str | None] = Counter()
    for value in snapshot.values(field, host) if field else ():
        counts[normalise(value)] += 1
        if len(counts) > MAX_CLASSES + 1:
            break
    return ValueCounts(counts, names)


def _with_class_names(
    count: Callable[[Host], ValueCounts], output: Path, host: Host
) -> ValueCounts:
    """Name each value's class as a run into `output` would."""
    census = count(host)
    counts = {value: n for value, n in census.counts.items() if value is not None}
    names = feature_class_names(counts, census.names)
    if any(name != census.names.get(value, value) for value, name in names.items()):
        with suppress(PatchmillError):  # there is no dataset yet
            bases = Manifest.load(output).extension.fingerprints.labels
            existing = {name for basis in bases.values() for name in basis.class_map}
            names = feature_class_names(counts, census.names, existing)
    return census._replace(names=names)


def _count_pixels(path: str, band: int, legend: dict[str, str], host: Host) -> ValueCounts:
    census = count_raster_values(path, band, host)
    return census._replace(names=census.names | legend)


def _count_all(counters: Sequence[Callable[[Host], ValueCounts]], host: Host) -> ValueCounts:
    parts = [count(host) for count in counters]
    names = {value: name for part in parts for value, name in part.names.items()}
    return ValueCounts(
        sum((part.counts for part in parts), Counter()), names, any(p.is_sample for p in parts)
    )

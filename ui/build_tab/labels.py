"""The Labels group: the layer and field, the class table, and sizes for lines and points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingFeatureSourceDefinition, QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtCore import Qt

from ...core.catalog.layers.registry import label_layers
from ...core.errors import InputError, PatchmillError, error_subject
from ...core.labels.classes import BACKGROUND_NAME, UNNAMED_CLASS
from ...core.labels.value_counts import ValueCounts
from ...core.review.colours import Colour, parse_colours
from ...core.tasks.registry import TASKS
from ...processing_provider.versions import FEATURE_LAYERS, LINE, POINT, RASTER_LAYERS
from ..area import AreaBox
from ..context import PluginContext
from ..jobs import AlgorithmJob, IncompleteFormError
from ..widgets import controls
from ..widgets.basic import WARNING, PlainLabel, dock_text, tool_button, tr
from ..widgets.form import Form, Group
from ..widgets.layer_box import FieldBox, LayerBox, valid_layer_id
from ..widgets.messages import Banner
from .class_table import ClassTable
from .drawing import DrawingRow
from .imagery import ImageryGroup
from .label_collection import CollectionRows
from .label_counter import count_all, count_function, sum_counts
from .layer_defaults import guess_label_field, guess_label_layer, legend_colours
from .new_class import ClassAdder
from .new_layers import NewLabelsDialog
from .osm_labels import OsmFetcher
from .preview import JobEstimate


class LabelsGroup(Group):
    def __init__(
        self, plugin: PluginContext, form: Form, area: AreaBox, imagery: ImageryGroup
    ) -> None:
        super().__init__(tr("Labels"))
        self._plugin, self._form, self._imagery = plugin, form, imagery
        self._count_worker = plugin.create_worker()
        self._algorithm: Any = None
        self._table_key: Any = None  # the layer and field that the class table shows
        self._table_edits: dict[Any, Any] = {}  # saved edits, by earlier table key
        self._colours: dict[str, Colour] = {}
        self.box = LayerBox(plugin, FEATURE_LAYERS | RASTER_LAYERS, tr("None"))
        self.after_box = LayerBox(plugin, FEATURE_LAYERS | RASTER_LAYERS, tr("None"))
        self.table = ClassTable()
        title = tr("New label layer…")
        self.new_button = tool_button("mActionNewGeoPackageLayer", title, self._new_layer)
        self.osm = OsmFetcher(plugin, area, imagery)
        self.osm.fetched.connect(self.box.set_layer)
        self.box.changed.connect(self.osm.clear_message)
        boxes = self.box, self.after_box, self.box
        field, field_after, width_field = (FieldBox(box).control for box in boxes)
        add = partial(form.add, self.rows)
        add("labels", tr("Layer"), self.box.control, self.new_button, self.osm.button)
        self.rows.add(None, self.osm)
        self.collection = CollectionRows(form, self.rows, self.box, area)
        self.class_adder = ClassAdder(plugin, form, self.table, self)
        self.drawing = DrawingRow(plugin, self.table, self)
        self.class_adder.added.connect(self.drawing.start)
        add("field", tr("Class field"), field, self.class_adder.button, self.drawing.start_button)
        self._hint = PlainLabel()
        self.rows.add(None, self._hint)
        tip = tr("The labels at the later date. If unset, the first layer must mark the changes.")
        add("labels_after", tr("Labels after"), self.after_box.control, tip=tip)
        add("field_after", tr("Class field after"), field_after)
        size_control = partial(controls.number, 0.01, 1e5, None, decimals=2, unset=tr("Not set"))
        add("line_width", tr("Line width"), size_control(unit="m"))
        add("point_diameter", tr("Point diameter"), size_control(unit="m"))
        add("point_box", tr("Box around points"), size_control(unit="px"))
        tip = tr("A field with each feature's width in metres.")
        add("width_field", tr("Or widths from"), width_field, tip=tip)
        self.drawing.add_to(self.rows)
        self.class_group = Group(tr("Classes"))  # it is tall, so it comes after the questions
        add = partial(form.add, self.class_group.rows)
        tip = tr("The name of the layer's one class.")
        add("class_name", tr("Class name"), controls.text(tr("Not named")), tip=tip)
        add("classes", None, self.table.control)
        add("from_classes", tr("Changes from"), controls.multi_choice({}, tr("Any class")))
        add("to_classes", tr("Changes to"), controls.multi_choice({}, tr("Any class")))
        self.message, self.count_error = Banner(), Banner()

    @property
    def layers(self) -> list[Any]:
        """The label layer, followed by the "after" layer if there is one."""
        if self.box.layer is None:
            return []
        after = self.after_box.layer if self._form.is_shown("labels_after") else None
        return [self.box.layer] if after is None else [self.box.layer, after]

    @property
    def kind(self) -> str | None:
        """The label type: "vector", "raster" or "continuous". None if there are no labels."""
        if self.box.collection or isinstance(self.box.layer, QgsRasterLayer):
            return "raster" if self._has_parameter("CLASSES") else "continuous"
        return None if self.box.layer is None else "vector"

    @property
    def _layer_fields(self) -> list[tuple[Any, str | None]]:
        fields = map(self._form.value_if_shown, ("field", "field_after"))
        return list(zip(self.layers, fields, strict=False))

    def colours_by_name(self) -> dict[str, Colour]:
        return self.table.classes.colours_by_name() if self._form.is_shown("classes") else {}

    def suggest(self, in_use: Sequence[Any]) -> None:
        """Pick a label layer that is not `in_use`, unless the user has chosen one."""
        is_chosen = self.box.is_users_choice or self.box.collection
        if not is_chosen and (self.box.layer is None or self.box.layer in in_use):
            layers = [layer for layer in self.box.candidates() if layer not in in_use]
            allow_rasters = self._algorithm is None or self._has_parameter("LABEL_RASTER")
            guess = guess_label_layer(layers, self._imagery.only_layer, allow_rasters=allow_rasters)
            self.box.set_layer(guess)

    def refresh(self, algorithm: Any, changed: str) -> None:
        """Show the rows that the algorithm and layers need. `changed` names the edited control."""
        form = self._form
        had_classes = self._algorithm is None or self._has_parameter("CLASSES")
        self._algorithm = algorithm
        has_classes = self._has_parameter("CLASSES")
        self.box.set_collections(label_layers(*TASKS[algorithm.name()].label_types))
        self.collection.refresh(algorithm.name())
        form.show("labels_after", self._has_parameter("LABELS_AFTER") and self.layers)
        form.show("labels", True, tr("Labels before") if len(self.layers) > 1 else tr("Layer"))
        field_type_changed = changed == "task" and has_classes != had_classes
        self._refresh_fields(changed, guess_again=field_type_changed)
        self._refresh_class_table(changed)
        self._refresh_sizes()
        self._hint.setText(hint := self._hint_text(algorithm.name()))
        self._hint.setVisible(bool(hint))
        self._populate_transitions()
        class_rows = ("class_name", "classes", "from_classes")
        self.class_group.setVisible(any(map(form.is_shown, class_rows)))
        can_add = form.is_shown("classes") or form.is_shown("class_name")
        self.class_adder.button.setVisible(can_add)
        self.drawing.refresh(self._layer_fields, form["class_name"], has_classes=has_classes)

    def count_values(self) -> None:
        """Count the label values for the class table, in the background."""
        form = self._form
        self._count_worker.cancel()
        self.count_error.set_message()
        if self.box.collection:
            return  # the preview finds its year, and then calls `show_estimate`
        layer_fields, self._colours = self._layer_fields, {}
        for layer, field in reversed(layer_fields):  # so that the first layer's colours win
            self._colours |= legend_colours(layer, field)
        if not form.is_shown("classes"):
            return
        band, only_selected = form["raster.band"], form["only_selected"]
        try:
            functions = [
                count_function(layer, field, band, only_selected=only_selected)
                for layer, field in layer_fields
            ]
        except PatchmillError:
            return  # a missing field or an unusable raster, which the preview reports
        host = self._count_worker.new_host()
        host.capture_network(None)  # a remote raster needs QGIS's proxy and certificates
        output = self._plugin.home / Path(form.widget("output").filePath()).expanduser()
        work = partial(count_all, functions, output, host, is_vector=self.kind == "vector")
        self._count_worker.submit(work, self._show_value_counts, self._show_count_error)

    def show_estimate(self, estimate: JobEstimate | None) -> None:
        """Show the counts in the area and the IDs, and the classes of a STAC collection."""
        if estimate and estimate.value_counts and self.box.collection:
            self._colours = parse_colours(estimate.value_counts[0].colours)
            self._show_value_counts(sum_counts(estimate.value_counts))
        counts, ids = (estimate.area_counts, estimate.class_ids) if estimate else (None, {})
        self.table.show_preview(counts, ids)

    def fill_job(self, job: AlgorithmJob) -> None:
        form = self._form
        with error_subject("labels"):
            if self.box.collection:
                self.collection.fill_job(job)
            elif not self.layers:
                has_yaml_labels = "labels" in job.settings or job.name in job.settings
                if TASKS[job.name].needs_labels and not has_yaml_labels:
                    message = tr(
                        "Choose the labels, or make a new layer with the button beside Layer."
                    )
                    raise IncompleteFormError(message)
                return
            for layer, suffix in zip(self.layers, ("", "_AFTER"), strict=False):
                self._set_layer_parameter(job, layer, suffix)
            self._check_field_and_sizes()
            classes = self.table.classes.choices() if form.is_shown("classes") else None
            if classes == {}:
                raise InputError(tr("Tick at least one class."))
        job.set_parameters(
            CLASS_FIELD=form.value_if_shown("field"),
            CLASS_FIELD_AFTER=form.value_if_shown("field_after"),
            POINT_BOX_SIZE=form.value_if_shown("point_box"),
            **form.parameters("line_width", "point_diameter", "width_field"),
        )
        if classes:
            job.set("labels.classes", classes)
            if self.kind == "raster":
                job.set("labels.unmapped", form["raster.unmapped"])
        self._set_class_details(job)

    def _set_class_details(self, job: AlgorithmJob) -> None:
        """Set the only class's name, the chosen IDs, the priority and the changes to mark."""
        form = self._form
        if class_name := form.value_if_shown("class_name"):
            job.set("labels.class_name", class_name)
        if form.is_shown("classes") and self._has_ids and (new_ids := self.table.classes.new_ids()):
            job.set("labels.renumber", new_ids)
        can_order = form.is_shown("classes") and self._has_parameter("PRIORITY")
        if can_order and (order := self.table.classes.priority()):
            job.set("labels.priority", order)
        class_lists = {key: form.value_if_shown(f"{key}_classes") for key in ("from", "to")}
        if transition := {key: names for key, names in class_lists.items() if names}:
            job.set(f"{job.name}.transitions", [transition])

    def _refresh_fields(self, changed: str, *, guess_again: bool) -> None:
        form, has_classes = self._form, self._has_parameter("CLASSES")
        for name, box, box_name in (
            ("field", self.box, "labels"),
            ("field_after", self.after_box, "labels_after"),
        ):
            is_vector = isinstance(box.layer, QgsVectorLayer) and form.is_shown(box_name)
            form.show(name, is_vector)
            if is_vector and (changed == box_name or guess_again):
                form[name] = guess_label_field(box.layer, numeric=not has_classes)
        title = tr("Class field") if has_classes else tr("Value field")
        form.show("field", self.kind == "vector", title)

    def _refresh_class_table(self, changed: str) -> None:
        """On a change of layer or field, save the table's edits and restore any earlier ones."""
        form, field = self._form, self._form.value_if_shown("field")
        table_key = self.box.collection or form["labels"], field
        if changed in ("labels", "field"):
            self._table_edits[self._table_key] = form["classes"]
            form["classes"] = self._table_edits.get(table_key)
        if changed == "labels":
            form["class_name"] = None
        self._table_key = table_key
        has_more_layers = self._has_parameter("MORE_LABELS") and form["more_labels"]
        is_one_class = self.kind == "vector" and not (field or has_more_layers)
        form.show("class_name", is_one_class and self._has_ids)
        self.table.set_numbered(self._has_ids)
        form.show("classes", self._has_parameter("CLASSES") and (self.kind == "raster" or field))
        self.table.set_orderable(self._has_parameter("PRIORITY") and self.kind == "vector")

    def _refresh_sizes(self) -> None:
        form, geometry_types = self._form, self._geometry_types()
        has_lines = LINE in geometry_types
        has_points = POINT in geometry_types
        has_more_layers = bool(self._has_parameter("MORE_LABELS") and form["more_labels"])
        needs_box = has_points and self._has_parameter("POINT_BOX_SIZE")
        needs_diameter = (has_points or has_more_layers) and not needs_box
        form.show("line_width", has_lines or has_more_layers or form["line_width"])
        form.show("point_box", needs_box)
        form.show("point_diameter", needs_diameter)
        form.show("width_field", has_lines or needs_diameter)

    def _hint_text(self, task: str) -> str:
        if self.kind is None:
            return "" if TASKS[task].needs_labels else tr("Without labels, only images are cut.")
        if TASKS[task].detects_change and len(self.layers) == 1:
            has_table = self._form.is_shown("classes")
            return tr("Every ticked class counts as a change.") if has_table else ""
        lacks_field = self.kind == "vector" and not self._form["field"]
        is_single_class = lacks_field and self._has_parameter("CLASSES")
        return tr("Without a field, all features are one class.") if is_single_class else ""

    @property
    def _has_ids(self) -> bool:
        """Whether the targets hold the labels' class IDs. A change mask does not."""
        return self._has_parameter("CLASSES") and not TASKS[self._algorithm.name()].detects_change

    def _has_parameter(self, parameter: str) -> bool:
        return self._algorithm.parameterDefinition(parameter) is not None

    def _geometry_types(self) -> set[Any]:
        return {layer.geometryType() for layer in self.layers if isinstance(layer, QgsVectorLayer)}

    def _set_layer_parameter(self, job: AlgorithmJob, layer: Any, suffix: str) -> None:
        source: Any = valid_layer_id(layer)
        if isinstance(layer, QgsVectorLayer):
            if layer.isEditable() and not layer.featureCount():
                message = tr("Draw the labels on the map: click the corners, then right-click.")
                job.ask_to_draw(message, "labels")
            if self._form["only_selected"]:
                source = QgsProcessingFeatureSourceDefinition(source, True)
            job.parameters[f"LABELS{suffix}"] = source
        elif self._has_parameter("LABEL_RASTER"):
            job.parameters[f"LABEL_RASTER{suffix}"] = source
        else:
            message = tr("This task needs features, and {} is a raster.")
            raise InputError(message.format(layer.name()))

    def _check_field_and_sizes(self) -> None:
        form, geometry_types = self._form, self._geometry_types()
        if self.kind == "vector" and not (self._has_parameter("CLASSES") or form["field"]):
            raise IncompleteFormError(tr("Choose the field that holds the values."))
        if form.value_if_shown("width_field"):
            return
        if LINE in geometry_types and not form["line_width"]:
            raise InputError(tr("Lines cover no pixels until you give them a 'Line width'."))
        point_size = form.value_if_shown("point_diameter") or form.value_if_shown("point_box")
        if POINT in geometry_types and not point_size:
            title = "Box around points" if form.is_shown("point_box") else "Point diameter"
            message = tr("Points cover no pixels until you give them a size: set '{}'.")
            raise InputError(message.format(tr(title)))

    def _show_value_counts(self, counts: ValueCounts) -> None:
        if self.table.set_value_counts(counts, self._colours, is_raster=self.kind == "raster"):
            self.table.edited.emit()
        self._populate_transitions()

    def _show_count_error(self, error: PatchmillError) -> None:
        text = tr("The classes cannot be listed. {}").format(dock_text(error))
        self.count_error.set_message(text, WARNING)

    def _populate_transitions(self) -> None:
        """Fill the "Changes from" and "Changes to" lists with the class names."""
        has_two_layers = len(self.layers) > 1 or self._form.is_shown("label_year_after")
        names = (
            self.table.classes.class_names if self._form.is_shown("classes") else [UNNAMED_CLASS]
        )
        titles = {name: name for name in (BACKGROUND_NAME, *names)}
        for name in ("from_classes", "to_classes"):
            self._form.show(name, has_two_layers)
            if has_two_layers and names:
                controls.set_items(self._form.widget(name), titles)

    def _new_layer(self) -> None:
        imagery = self._imagery.only_layer
        crs = imagery.crs() if imagery is not None and imagery.crs().isValid() else self._plugin.crs
        dialog = NewLabelsDialog(self._plugin, crs, self)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.accepted.connect(lambda: self._start_drawing(dialog.layer, dialog.class_names))
        dialog.open()

    def _start_drawing(self, layer: Any, class_names: list[str]) -> None:
        self.box.set_layer(layer)
        self.table.add_classes({name: name for name in class_names})
        self.drawing.start()

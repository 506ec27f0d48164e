"""The custom controls in the collapsed groups: extra layers, the manual split, and extra YAML."""

from __future__ import annotations

from functools import partial
from typing import Any

from qgis.core import QgsRasterLayer, QgsVectorLayer

from ...core.catalog.layers.registry import STAC_LAYERS
from ...core.dataset.split_lists import SPLITS
from ...core.errors import error_subject
from ...processing_provider.parameters.task_inputs import NO_SPLIT
from ...processing_provider.versions import POLYGON_LAYERS
from ..context import PluginContext
from ..jobs import AlgorithmJob, IncompleteFormError
from ..widgets import controls
from ..widgets.basic import tr
from ..widgets.form import Form, Rows
from ..widgets.layer_box import FieldBox, LayerBox, valid_layer_id

YAML_EXAMPLE = "change:\n  transitions: [{from: forest}, {to: water}]"
MAX_VALUES_CHECKED = 10


class AdvancedInputs:
    """The rows for more imagery, more label layers, and Other settings."""

    def __init__(
        self, plugin: PluginContext, form: Form, imagery: Rows, labels: Rows, other: Rows
    ) -> None:
        self._plugin, self._form = plugin, form
        layer_list = partial(controls.multi_choice, {}, tr("None"))
        tip = tr("Resampled to the grid of the first image.")
        form.add(imagery, "more_imagery", tr("More imagery"), layer_list(), tip=tip)
        titles = {name: layer.title for name, layer in STAC_LAYERS.items()}
        collections = controls.multi_choice(titles, tr("None"))
        tip = tr("Fetched over the first image, and of its year if they have years.")
        form.add(imagery, "more_collections", tr("More, online"), collections, tip=tip)
        self._modes = {
            "mosaic": tr("One mosaic"),
            "separate": tr("A file for each"),
            "stacked": tr("All bands in one file"),
        }
        form.add(imagery, "combine", tr("Combined as"), controls.choice(self._modes))
        tip = tr("Drawn over the labels. A layer that lacks the class field becomes one class.")
        form.add(labels, "more_labels", tr("More layers"), layer_list(), tip=tip)
        only_selected = controls.checkbox(tr("Use only the selected features"))
        form.add(labels, "only_selected", None, only_selected)
        tip = tr("Further recipe settings, as YAML. They override the form.")
        editor = form.add(other, "yaml", None, controls.multiline_text(YAML_EXAMPLE), tip=tip)
        editor.setAccessibleName(tip)

    @property
    def layers(self) -> list[Any]:
        names = "more_imagery", "more_labels"
        id_lists = [self._form.value_if_shown(name) or () for name in names]
        return [self._plugin.project.mapLayer(layer_id) for ids in id_lists for layer_id in ids]

    def refresh(self, algorithm: Any, imagery: Any, labels: Any) -> None:
        """Offer the layers other than the main `imagery` and `labels` layers."""
        form, layers = self._form, self._plugin.input_layers()
        has_vector_labels = isinstance(labels, QgsVectorLayer)
        for name, kind, main_layer in (
            ("more_imagery", QgsRasterLayer, imagery),
            ("more_labels", QgsVectorLayer, labels),
        ):
            others = [item for item in layers if isinstance(item, kind) and item is not main_layer]
            controls.set_items(form.widget(name), {layer.id(): layer.name() for layer in others})
            is_supported = algorithm.parameterDefinition(name.upper()) is not None
            form.show(name, is_supported and (has_vector_labels or kind is QgsRasterLayer))
        form.show("more_collections", algorithm.parameterDefinition("MORE_COLLECTIONS") is not None)
        has_collections = form.value_if_shown("more_collections")
        modes = ("stacked", "separate") if has_collections else self._modes
        controls.set_items(form.widget("combine"), {mode: self._modes[mode] for mode in modes})
        form.show("combine", form.value_if_shown("more_imagery") or has_collections)
        form.show("only_selected", has_vector_labels)

    def fill_job(self, job: AlgorithmJob) -> None:
        job.set_parameters(**self._form.parameters("more_imagery", "combine", "more_labels"))
        collections = self._form.value_if_shown("more_collections") or ()
        job.set_parameters(MORE_COLLECTIONS=",".join(collections))


class ManualSplitRows:
    """The rows for a polygon layer that assigns the splits by hand."""

    def __init__(self, plugin: PluginContext, form: Form, rows: Rows) -> None:
        self._form = form
        self.box = LayerBox(plugin, POLYGON_LAYERS, tr("None"))
        field = FieldBox(self.box)
        tip = tr("Polygons marked train, val or test. Patches outside them go to the other splits.")
        form.add(rows, "split_layer", tr("By hand, from"), self.box.control, tip=tip)
        form.add(rows, "split_field", tr("Its field"), field.control)

    @property
    def layer(self) -> Any:
        return self.box.layer if self._form.is_shown("split_layer") else None

    def refresh(self, changed: str) -> None:
        self._form.show("split_layer", self._form["split.strategy"] != NO_SPLIT)
        self._form.show("split_field", self.layer is not None)
        if changed == "split_layer" and self.layer is not None:
            self._form["split_field"] = _guess_split_field(self.layer)

    def fill_job(self, job: AlgorithmJob) -> None:
        if self.layer is None:
            return
        with error_subject("split"):
            if not (field := self._form["split_field"]):
                message = tr("Under Splitting, choose the field that names the splits.")
                raise IncompleteFormError(message)
            job.set_parameters(SPLIT_POLYGONS=valid_layer_id(self.layer), SPLIT_FIELD=field)


def _guess_split_field(layer: Any) -> str | None:
    """Return the first field that holds train, val or test."""
    for index, name in enumerate(layer.fields().names()):
        values = layer.uniqueValues(index, MAX_VALUES_CHECKED)
        if any(str(value).lower() in SPLITS for value in values):
            return str(name)
    return None

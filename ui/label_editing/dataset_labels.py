"""What a dataset records about the layers that its labels came from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import QgsVectorLayer

from ...core.collection.sites import Site
from ...core.cut.recorded_transform import read_transform
from ...core.errors import RecipeError
from ...core.host import VectorRef
from ...core.labels.settings import VectorLabels
from ...core.prediction.training import saved_recipe
from ...processing_provider.bridge.features import backing_file
from ...processing_provider.bridge.web_layers import safe_name
from ..build_tab.tab import BuildTab
from .class_values import LabelValues


class DatasetLabels(NamedTuple):
    folder: Path
    classes: Mapping[int, str]
    values: LabelValues
    fields: list[str]  # the class fields
    files: list[VectorRef]
    has_several_layers: bool
    shift: Sequence[float]  # `labels.shift`; empty for none
    project_crs: str | None  # the CRS that the labels were projected through

    @classmethod
    def read(cls, folder: Path, sites: Sequence[Site], classes: Mapping[int, str]) -> DatasetLabels:
        values, fields, shift = defaultdict(list), [], list[float]()
        for site in sites:
            block = site.manifest.target.labels
            fields += [item.get("label_field") for item in (block, *block.get("files", ()))]
            if labels := site.manifest.extension.fingerprints.labels.get("labels"):
                shift = labels.shift
                for value, class_id in labels.ids.items() if labels.class_map else ():
                    if name := class_id and classes.get(site.class_id(class_id)):
                        values[name].append(value)
        transform = read_transform(sites[0].manifest)
        return cls(
            folder,
            classes,
            {name: list(dict.fromkeys(own)) for name, own in values.items()},
            list(filter(None, dict.fromkeys(fields))),
            _label_files(folder) or _label_files(sites[0].manifest.folder),
            "files" in sites[0].manifest.target.labels,
            shift,
            transform.project_crs if transform else None,
        )

    def is_built_by(self, build: BuildTab) -> bool:
        return build.output.folder.resolve() == self.folder.resolve()

    def layers(self, build: BuildTab, name: str | None = None) -> list[Any]:
        """Return the label layers on the map; of several, those with a `name` from the snapshot.

        They are the Build tab's if it made the dataset, or else those that read the recipe's files.
        """
        on_map = [item for item in build.plugin.input_layers() if isinstance(item, QgsVectorLayer)]
        in_form = [*build.labels.layers, *build.advanced.layers] if self.is_built_by(build) else []
        layers = [layer for layer in on_map if layer in in_form]
        layers = layers or [layer for layer in on_map if any(_reads(layer, f) for f in self.files)]
        if name is None or (layers and not self.has_several_layers):
            return layers
        return [layer for layer in layers or on_map if name in _snapshot_names(layer)]

    def field_of(self, layer: Any) -> str | None:
        """Return a layer's class field. Of several layers, one may be a class of its own."""
        own = (field for field in self.fields if field in layer.fields().names())
        return next(own, self.fields[0] if self.fields and not self.has_several_layers else None)


def _label_files(folder: Path) -> list[VectorRef]:
    with suppress(RecipeError):
        recipe = saved_recipe(folder)
        if recipe and isinstance(recipe.labels, VectorLabels) and not recipe.labels.osm:
            return [layer.ref for layer in recipe.labels.layers]
    return []


def _reads(layer: Any, ref: VectorRef) -> bool:
    own = backing_file(layer)
    if own is None or own.path.resolve() != ref.path.resolve():
        return False
    return not (own.layer and ref.layer) or own.layer == ref.layer


def _snapshot_names(layer: Any) -> set[str]:
    """Return the names that a dataset may have recorded for a layer."""
    file = backing_file(layer)
    return {safe_name(layer), *((str(file), file.path.name) if file else ())}

"""A collection's recipe.yaml, and its copies of the layers that no file holds as they were used."""

from __future__ import annotations

import shutil
from dataclasses import replace
from itertools import count
from typing import Any

from .. import files
from ..cut.backup import BACKUP_FOLDER
from ..cut.folder import RECIPE_NAME
from ..dataset.manifest import SNAPSHOT_FOLDER
from ..formats.geopackage import Column, Geometries, read_geopackage, write_geopackage
from ..host import Features, VectorRef
from ..labels.classes import normalise
from ..labels.settings import LabelLayer, VectorLabels
from ..vector import geometry
from ..vector.drafts import mark_fields
from ..vector.settings import Transform
from ..vector.site_settings import FeatureSites
from .layers import label_dates
from .plan import CollectionPlan

ID_COLUMN = "source_id"


def save_recipe(plan: CollectionPlan, transform: Transform) -> None:
    """Write a recipe that makes the collection again."""
    recipe, copier = plan.recipe, _LayerCopier(plan)
    region, sites, split = recipe.region, recipe.sites, recipe.split
    if region and region.polygons:
        region = copier.copy(region, region.polygons, "area", "name_field")
    if isinstance(sites, FeatureSites):
        sites = copier.copy(sites, sites.ref, "sites", "name_field")
    if split and split.path:
        split = copier.copy(split, split.path, "split", "field")
    blocks = {key: copier.copy_labels(key, block) for key, block in recipe.label_blocks.items()}
    saved = replace(
        recipe.with_label_blocks(blocks),
        region=region,
        sites=sites,
        split=split,
        transform=transform,
        writer=replace(recipe.writer, staging_dir=recipe.folder),
    )
    text = saved.to_yaml(recipe.folder, include_defaults=True)
    files.write_atomic(recipe.folder / RECIPE_NAME, text)


def joint_transform(plan: CollectionPlan) -> Transform:
    """Return the coordinate operations of all sites."""
    transforms = [site.recipe.transform or Transform() for site in plan.site_plans]
    operations = dict.fromkeys(item for transform in transforms for item in transform.operations)
    return Transform(project_crs=transforms[0].project_crs, operations=tuple(operations))


class _LayerCopier:
    """Saves scratch layers, selections and unsaved edits in `snapshot/`."""

    def __init__(self, plan: CollectionPlan) -> None:
        self._folder, self._cache, self._report = plan.recipe.folder, plan.layers, plan.report
        self._site_recipe = next(site.recipe for site in plan.sites if not site.error)

    def copy(self, block: Any, ref: VectorRef, name: str, field_key: str) -> Any:
        """Return a block whose `path` and one field refer to the copy, if it needs one."""
        field = getattr(block, field_key)
        features = self._cache.read_features(ref, [field] if field else [])
        if features.from_file:
            return block
        layer = {"layer": None} if hasattr(block, "layer") else {}
        path = self._save(features, name, {"name": field})
        return replace(block, path=path, **{field_key: field and "name"}, **layer)

    def copy_labels(self, key: str, block: Any) -> Any:
        if isinstance(area := block.annotated_area, VectorRef):
            features = self._cache.read_features(area, [])
            if not features.from_file:
                path = self._save_labels(area, features, f"{key}_annotated", {})
                block = replace(block, annotated_area=path)
        if not isinstance(block, VectorLabels) or block.osm:
            return block
        if block.files:
            numbered = enumerate(block.files, 1)
            layers = (replace(i, **self._copy_layer(i, f"{key}_{n}")) for n, i in numbered)
            return replace(block, files=tuple(layers))
        return replace(block, **self._copy_layer(block.layers[0], key))

    def _copy_layer(self, layer: LabelLayer, name: str) -> dict[str, Any]:
        """Return the settings that differ when a label layer is read from its copy."""
        features, buffer = self._cache.read_features(layer.ref, layer.fields), layer.buffer
        if features.from_file:
            return {}
        if layer.id_field:
            features = replace(features, ids=features.columns[layer.id_field])
        width = buffer.field if buffer else None
        fields = {"value": layer.label_field, "width": width}
        return {
            "path": self._save_labels(layer.ref, features, name, fields),
            "layer": None,
            "encoding": None,
            "label_field": layer.label_field and "value",
            "id_field": ID_COLUMN,
            "buffer": replace(buffer, field="width") if buffer and width else buffer,
        }

    def _save_labels(
        self, ref: VectorRef, features: Features, name: str, fields: dict[str, str | None]
    ) -> VectorRef:
        """Write features as `_save` does, and with the fields that date them or mark drafts."""
        if dates := label_dates(self._site_recipe, features):
            columns = self._cache.read_features(ref, dates.fields).columns
            features = replace(features, columns=features.columns | columns)
            fields = fields | {field: field for field in dates.fields}
        marks = {field: field for field in mark_fields(features.columns)}
        return self._save(features, name, fields | marks)

    def _save(self, features: Features, name: str, fields: dict[str, str | None]) -> VectorRef:
        """Write features, with the fields that `fields` gives by their name in the copy."""
        path = self._folder / SNAPSHOT_FOLDER / f"{name}.gpkg"
        shapes = geometry.parse_wkb(geometry.object_array(features.wkb))
        rows = [row for row, shape in enumerate(shapes) if shape is not None]
        columns: dict[str, Column] = {ID_COLUMN: ("INTEGER", [features.ids[row] for row in rows])}
        for column, field in fields.items():
            if field:
                columns[column] = "TEXT", [normalise(features.columns[field][row]) for row in rows]
        geometries = Geometries.from_shapes(shapes[rows])
        earlier = set(read_geopackage(path)[0])
        if 2 * len(earlier - set(geometries.wkb)) > len(earlier):
            self._back_up(path.name)
        write_geopackage(path, geometries, features.crs or "EPSG:4326", columns)
        return VectorRef(path)

    def _back_up(self, name: str) -> None:
        folders = (self._folder / BACKUP_FOLDER / str(number) for number in count(1))
        folder = next(folder for folder in folders if not folder.exists())
        with files.atomic_path(folder / SNAPSHOT_FOLDER / name) as temporary:
            shutil.copyfile(self._folder / SNAPSHOT_FOLDER / name, temporary)
        self._report.warn(f"{name} may be the only copy of a layer, so it is kept in {folder}.")

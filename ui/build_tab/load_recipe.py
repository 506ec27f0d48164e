"""Loading a recipe file into the form. Keys without a control go into the "Other settings" box.

A recipe is a job's YAML file, and a block is one parsed section of it, such as `labels`. The form's
"blocks" control is unrelated: it holds the annotated area, in which the labels are complete.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from qgis.core import QgsDataSourceUri, QgsGeometry, QgsRasterLayer, QgsRectangle, QgsVectorLayer

from ...core.catalog.downloaded.find import is_product_file
from ...core.errors import InputError
from ...core.host import VectorRef
from ...core.labels.settings import RasterLabels, VectorLabels
from ...core.net.urls import VARIABLE, is_url
from ...core.recipe import Recipe, read_recipe
from ...core.settings.yaml_text import parse_yaml, to_yaml
from ...core.sources.archive.settings import ArchiveImagery
from ...core.sources.base import Imagery
from ...core.sources.geotiff.settings import RasterImagery
from ...core.sources.rendered.settings import RenderedImagery
from ...core.sources.settings import TargetGrid
from ...core.sources.xyz.settings import DEFAULT_TILE_SIZE, XyzImagery
from ...core.vector.site_settings import FILE_SITES, FeatureSites
from ...processing_provider.bridge.features import crs_from_string, equivalent_file, layer_uri
from ...processing_provider.bridge.project import read_project_transforms
from ...processing_provider.bridge.web_layers import WMS, XYZ
from ...processing_provider.parameters.layers import raster_input
from ...processing_provider.parameters.task_inputs import AS_MOSAIC, AS_SITES, NO_SPLIT
from ...processing_provider.rendering.layers import layer_groups
from ...processing_provider.versions import POINT, POLYGON
from ..area import LAYER, WHOLE
from ..context import PluginContext
from ..widgets.basic import tr
from ..widgets.form import Form
from ..widgets.layer_box import COLLECTION, GROUP
from .completeness import EVERYWHERE, IN_ANNOTATED_AREA, SAMPLES
from .imagery import ALL, LISTED, PERCENTILES, UNSTRETCHED
from .job_form import JobForm
from .several_images import similar_layers


def load_recipe(tab: JobForm, path: Path) -> None:
    """Load a recipe. If it or one of its layers cannot be read, leave the form unchanged."""
    recipe = read_recipe(path)
    form_state, area_state = tab.state(), tab.area.form.state()
    try:
        with tab.form.batch():
            _RecipeLoader(tab, recipe).run()
    except InputError:
        tab.restore(form_state)
        tab.area.form.restore(area_state)
        raise


class _RecipeLoader:
    """Sets the form's controls from a recipe, and adds the layers that it names to the map."""

    def __init__(self, tab: JobForm, recipe: Recipe) -> None:
        self._tab, self._form, self._recipe = tab, tab.form, recipe
        self._settings_blocks: list[Any] = [recipe, recipe.grid, recipe.sampler, recipe.writer]
        self._settings_blocks += [recipe.split, recipe.options, recipe.region]
        # Relative paths in Other settings start from the working folder, which may change.
        self._recipe_yaml = _with_absolute_paths(parse_yaml(recipe.to_yaml(Path.cwd()), ""))
        self._other_settings: dict[str, Any] = {}  # the keys that have no control

    def run(self) -> None:
        form, recipe = self._form, self._recipe
        form.restore({"task": recipe.task, "imagery": "", "labels": ""})
        self._tab.settings.set_algorithm(self._tab.algorithm)
        self._load_imagery()
        self._load_labels()
        self._load_area()
        self._load_sites()
        self._tab.settings.load_blocks(self._settings_blocks)
        form["split.strategy"] = recipe.split.strategy if recipe.split else NO_SPLIT
        if recipe.split and recipe.split.path:
            form["split_layer"] = self._vector_layer(recipe.split.path).id()
            form["split_field"] = recipe.split.field
        form["format"] = recipe.writer.image_format or "auto"
        self._tab.output.choose(recipe.folder)
        if recipe.writer.stack_sources:
            self._other_settings["writer"] = {"stack_sources": True}
        self._load_transform()
        form["yaml"] = to_yaml(self._other_settings) if self._other_settings else ""

    def _load_imagery(self) -> None:
        first = self._recipe.imagery[0]
        if isinstance(first, RasterImagery | ArchiveImagery):
            is_loaded = self._load_local_imagery(first)
        else:
            grid, plugin = self._recipe.grid, self._tab.plugin
            is_loaded = not first.name and _load_web_imagery(first, grid, self._form, plugin)
        if is_loaded:
            self._settings_blocks += [first, first.stretch, getattr(first, "quality", None)]
        else:  # this YAML has variables in place of secrets, so the project can safely save it
            self._other_settings["imagery"] = self._recipe_yaml["imagery"]

    def _load_local_imagery(self, first: RasterImagery | ArchiveImagery) -> bool:
        """Show a file, folder or archive in the form. Return False if the form cannot."""
        form, after = self._form, self._matching_after_source(first)
        if first.name and after is None:
            return False
        if isinstance(first, ArchiveImagery):
            form["imagery"] = {"folder": str(first.path)}
            form["date"] = first.date_
            form["date_after"] = after and after.date_
        else:
            form["similar_images"] = after is None and self._are_similar_layers(first.path)
            own_paths = first.path[:1] if form["similar_images"] else first.path
            paths = [*own_paths, *(after.path[:1] if after else ())]
            is_one_each = len(own_paths) == 1 and len(after.path if after else own_paths) == 1
            if not (is_one_each and all(Path(path).exists() for path in paths)):
                return False
            for name, path in zip(("imagery", "imagery_after"), paths, strict=False):
                is_layer = not (Path(path).is_dir() or is_product_file(Path(path).name))
                form[name] = self._raster_layer(path).id() if is_layer else {"folder": path}
        form["bands"] = LISTED if first.bands else ALL
        form["band_list"] = ", ".join(map(str, first.bands or ()))
        form["stretch"] = PERCENTILES if first.stretch else UNSTRETCHED
        return True

    def _are_similar_layers(self, paths: Sequence[str]) -> bool:
        """Return whether the files are a layer of the map, and the images that are like it."""
        layer = self._find_raster_layer(paths[0])
        others = [] if layer is None else similar_layers(layer, self._tab.plugin)
        return bool(others) and {Path(item.source()) for item in others} == {*map(Path, paths[1:])}

    def _matching_after_source(self, first: RasterImagery | ArchiveImagery) -> Any:
        """Return the "after" source of a pair, if it differs from `first` only in file or date."""
        sources = self._recipe.imagery
        is_pair = [source.name for source in sources] == ["before", "after"]
        if not (is_pair and self._recipe.task_class.detects_change):
            return None
        key = "date_" if isinstance(first, ArchiveImagery) else "path"
        return sources[1] if _equal_except(first, sources[1], ("name", key)) else None

    def _load_labels(self) -> None:
        form, recipe = self._form, self._recipe
        blocks: list[Any] = list(recipe.label_blocks.values())
        transitions = getattr(recipe.options, "transitions", None) or ()
        if not blocks:
            return
        first = blocks[0]
        have_same_settings = _equal_except(
            first, blocks[-1], ("path", "layer", "label_field", "year", "shift")
        )
        is_remote = any(is_url(str(block.path)) for block in blocks)
        has_local_files = first.path is not None and not is_remote
        collection = getattr(first, "collection", None)
        has_listed_years = collection and all(b.year in (None, *b.stac_layer.years) for b in blocks)
        is_listed = has_local_files or has_listed_years
        fits_form = have_same_settings and is_listed and len(transitions) <= 1
        if not fits_form:
            keys = [key for key in ("labels", recipe.task) if key in self._recipe_yaml]
            self._other_settings |= {key: self._recipe_yaml[key] for key in keys}
            return
        for block, suffix in zip(blocks, ("", "_after"), strict=False):
            if collection:
                form["labels"], form[f"label_year{suffix}"] = {COLLECTION: collection}, block.year
            elif isinstance(block, VectorLabels):
                form[f"labels{suffix}"] = self._vector_layer(block.layers[0].ref).id()
                form[f"shift{suffix}"] = block.shift
            else:
                form[f"labels{suffix}"] = self._raster_layer(block.path).id()
            form[f"field{suffix}"] = getattr(block, "label_field", None)
        self._load_label_details(first)
        for transition in transitions:
            form["from_classes"], form["to_classes"] = transition.from_, transition.to

    def _load_label_details(self, block: Any) -> None:
        form, is_raster = self._form, isinstance(block, RasterLabels)
        if buffer := getattr(block, "buffer", None):
            form["line_width"], form["point_diameter"] = buffer.line, buffer.point
            form["width_field"] = buffer.field
        form["point_box"] = getattr(self._recipe.options, "point_box_size", None)
        classes, priority = getattr(block, "classes", None) or {}, getattr(block, "priority", ())
        self._tab.labels.table.load_classes(classes, priority, is_raster=is_raster)
        self._tab.labels.table.load_ids(getattr(block, "renumber", None) or {})
        form["class_name"] = getattr(block, "class_name", None)
        unsupported = {key: getattr(block, key, None) for key in ("names", "class_ids")}
        if (
            is_raster
            and block.path
            and block.names == raster_input(self._tab.labels.box.layer).class_names
        ):
            del unsupported["names"]
        if unsupported := {key: value for key, value in unsupported.items() if value}:
            self._other_settings["labels"] = unsupported
        if isinstance(block.annotated_area, VectorRef):
            form["complete"] = IN_ANNOTATED_AREA
            form["blocks"] = self._vector_layer(block.annotated_area).id()
        else:
            form["complete"] = SAMPLES if block.annotated_area else EVERYWHERE
        self._settings_blocks.append(block)

    def _load_transform(self) -> None:
        """Copy the recipe's `transform` to Other settings, unless it matches the project's."""
        transform = self._recipe.transform
        in_project = read_project_transforms(self._tab.plugin.processing_context())
        if transform is None:
            return
        project_operations = {*in_project.user_operations, *in_project.default_operations}
        has_same_crs = transform.project_crs == in_project.crs and not transform.labels_placed
        has_same_operations = set(map(astuple, transform.operations)) <= project_operations
        if not (has_same_crs and has_same_operations):
            self._other_settings["transform"] = self._recipe_yaml["transform"]

    def _load_area(self) -> None:
        area, region = self._tab.area, self._recipe.region
        if region is None:
            area.form["kind"] = WHOLE
        elif region.polygons:
            area.form.restore({"kind": LAYER, "layer": self._vector_layer(region.polygons).id()})
            if region.crs:
                self._other_settings["region"] = {"crs": region.crs}
        else:
            box = QgsGeometry.fromRect(QgsRectangle(*region.box))
            area.set_shape(box, crs_from_string(region.crs or "EPSG:4326"))

    def _load_sites(self) -> None:
        form, sites = self._form, self._recipe.sites
        form["files_as"] = AS_SITES if sites == FILE_SITES else AS_MOSAIC
        has_choice = form["similar_images"] or self._tab.imagery.is_folder_of_files
        if sites == FILE_SITES and not has_choice:
            self._other_settings["sites"] = sites
        if isinstance(sites, FeatureSites):
            layer = self._vector_layer(sites.ref)
            if layer.geometryType() not in (POINT, POLYGON):  # a file that mixes them
                self._other_settings["sites"] = self._recipe_yaml["sites"]
                return
            details = {"site_name_field": sites.name_field, "site_size": sites.size}
            area = {"kind": LAYER, "layer": layer.id(), "as_sites": True}
            self._tab.area.form.restore(area | details)
            if sites.crs:
                self._other_settings["sites"] = {"crs": sites.crs}

    def _find_raster_layer(self, path: str) -> Any:
        rasters = (x for x in self._tab.plugin.input_layers() if isinstance(x, QgsRasterLayer))
        return next((layer for layer in rasters if Path(layer.source()) == Path(path)), None)

    def _raster_layer(self, path: str) -> Any:
        """Return the map's layer for a raster file, adding one if there is none."""
        if (layer := self._find_raster_layer(path)) is not None:
            return layer
        return self._add_layer(QgsRasterLayer(path, Path(path).stem))

    def _vector_layer(self, ref: VectorRef) -> Any:
        """Return the map's layer for a vector file, adding one if there is none."""
        file_ref = VectorRef(ref.path, ref.layer)
        for layer in self._tab.plugin.input_layers():
            if isinstance(layer, QgsVectorLayer) and equivalent_file(layer) == file_ref:
                return layer
        return self._add_layer(QgsVectorLayer(layer_uri(ref), ref.layer or ref.path.stem))

    def _add_layer(self, layer: Any) -> Any:
        if not layer.isValid():
            message = tr("The recipe names {}, which cannot be opened.")
            raise InputError(message.format(layer.source()))
        self._tab.plugin.add_on_top(layer)
        return layer


def _load_web_imagery(
    block: Imagery, grid: TargetGrid | None, form: Form, plugin: PluginContext
) -> bool:
    """Show tiles or a rendered layer in the form. Return False if the form cannot."""
    if isinstance(block, XyzImagery) and _fits_xyz_layer(block):
        form["imagery"] = _tile_layer(block, plugin).id()
        form["zoom"] = block.zoom
        form["pixel_size"] = block.resolution or form["pixel_size"]
        return True
    if not isinstance(block, RenderedImagery):
        return False
    layers = plugin.project.mapLayersByName(block.layer) or [plugin.project.mapLayer(block.layer)]
    if block.layer in layer_groups(plugin.project):
        form["imagery"] = {GROUP: block.layer}
    elif len(layers) == 1 and isinstance(layers[0], QgsRasterLayer):
        form["imagery"], form["as_shown"] = layers[0].id(), True
    else:
        return False
    form["pixel_size"] = (grid and grid.resolution) or form["pixel_size"]
    return True


def _fits_xyz_layer(block: XyzImagery) -> bool:
    """Return whether a QGIS XYZ layer can express all of the block's settings."""
    if not block.url_template or VARIABLE.search(block.url_template):
        return False
    return block.cache and block.black_is_missing and not (block.headers or block.stretch)


def _tile_layer(block: XyzImagery, plugin: PluginContext) -> Any:
    """Return the map's XYZ layer for the block, adding one if there is none."""
    uri, template = QgsDataSourceUri(), block.url_template or ""
    ratio = (block.tile_size or 0) / DEFAULT_TILE_SIZE
    keys = {"type": XYZ, "url": template, "zmax": block.max_zoom, "tilePixelRatio": f"{ratio:g}"}
    for key, value in keys.items():
        uri.setParam(key, str(value))
    uri.setAuthConfigId(block.auth_id or "")
    source = bytes(uri.encodedUri()).decode()
    for layer in plugin.input_layers():
        if layer.source() == source:
            return layer
    layer = QgsRasterLayer(source, urlsplit(template).hostname or XYZ, WMS)
    plugin.add_on_top(layer)
    return layer


def _equal_except(block: Any, other: Any, keys: tuple[str, ...]) -> bool:
    """Return whether two blocks of settings are equal apart from `keys`."""
    copied = {key: getattr(block, key) for key in keys if hasattr(block, key)}
    return type(other) is type(block) and block == replace(other, **copied)


def _with_absolute_paths(value: Any, key: str = "") -> Any:
    """Return a copy of parsed YAML in which relative file paths are made absolute."""
    if isinstance(value, dict):
        return {name: _with_absolute_paths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_absolute_paths(item, key) for item in value]
    is_path = key in ("path", "annotated_area") and isinstance(value, str) and value != SAMPLES
    return os.path.normpath(Path.cwd() / value) if is_path and ":" not in value else value

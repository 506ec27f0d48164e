"""The algorithm that makes a label layer from OpenStreetMap."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingParameterEnum, QgsProcessingParameterNumber

from ...core.errors import EmptyError, RecipeError, join_names
from ...core.grid import Bounds
from ...core.host import VectorRef
from ...core.labels.osm.presets import PRESETS, parse_classes, preset_classes
from ...core.labels.osm.settings import CLASS_FIELD, CREDIT, ID_FIELD, OsmSettings
from ...core.remedies import join_messages
from ...core.report import Report, count_left_out
from ...core.review.colours import class_colour
from ...core.settings.blocks import Block
from ...core.settings.kinds import POSITIVE, Choice, KeyPath, ListOf, Number
from ...core.sources.geotiff.settings import RasterImagery
from ...core.vector.site_settings import FeatureSites
from ..host import QgisHost
from ..parameters import define
from ..parameters.base import Inputs, ParameterValues, block_parameters
from ..parameters.layers import extent_parameter, vector_ref
from ..parameters.sites import site_inputs, site_keys
from ..styling.footprints import categorized
from .base import Algorithm, PolygonLayer, Results, Work, number_outputs

Area = VectorRef | FeatureSites | RasterImagery

TAGS_HELP = (
    "Classes and their tags, as in 'pool: leisure=swimming_pool; court: leisure=pitch & "
    "sport=tennis,padel'. A * stands for any value."
)
# The title, default and help of each length.
LENGTH_PARAMETERS = {
    "ROAD_WIDTH": ("Road width (m)", None, "If empty, each road's tags set its width."),
    "LINE_WIDTH": ("Line width (m)", 3, "Used for lines that match TAGS and have no width tag."),
    "POINT_DIAMETER": ("Point diameter (m)", 5, "Used for points that match TAGS."),
    "MARGIN": ("Margin (m)", 250, "Extends the area, since patches can cross its edge."),
}


class OsmLabels(Algorithm):
    key, title, toolbox_group = "osmlabels", "Labels from OpenStreetMap", ("labels", "Get labels")
    help_text = (
        "Fetches an area's buildings, roads, water, land use or other features as polygons.\n"
        "Roads and streams get a width. The map may be incomplete, or older or newer than the "
        f"imagery, so check the layer. The data is {CREDIT}; datasets record this attribution."
    )
    example = "AOI=town.gpkg KINDS=buildings OUTPUT=osm.gpkg"
    outputs = number_outputs(FEATURE_COUNT="Features", SKIPPED_FEATURES="Skipped features")

    def inputs(self) -> Inputs:
        kinds = QgsProcessingParameterEnum(
            "KINDS", "Kinds", [*PRESETS], allowMultiple=True, optional=True, usesStaticStrings=True
        )
        area_help = "Polygons in any CRS. The box around them is used, or one for each place."
        return [
            define.polygons("AOI", "Area", area_help),
            define.extent(),
            *site_inputs(),
            define.text("IMAGERY_PATH", "Or a folder or glob of images", "Their extents are used."),
            define.with_help(kinds, "Land use has six classes, and the others one each."),
            define.text("TAGS", "Other tags", TAGS_HELP),
            *map(_length_parameter, LENGTH_PARAMETERS),
            *block_parameters(OsmSettings),
            define.output_polygons("OpenStreetMap labels"),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        tag_classes = parse_classes(params.text("TAGS") or "")
        if not (classes := [*tag_classes, *preset_classes(_kinds_value(params))]):
            raise RecipeError(f"Choose KINDS ({join_names(PRESETS)}), or give TAGS.")
        keys = params.recipe_keys(OsmSettings)
        keys["classes"] = [Block(type(item)).dump(item, Path()) for item in classes]
        settings = Block(OsmSettings).parse(keys, KeyPath("", Path()))
        *buffer_sizes, margin = (_length_value(params, name) for name in LENGTH_PARAMETERS)
        host.capture_network(None)
        area = _area(params, host)

        def work() -> Results:
            from ...core.labels.osm.features import fetch_features
            from ...core.labels.osm.overpass import pad_bounds
            from ...core.labels.osm.polygons import BufferSizes, as_polygons

            report, sizes = Report(), BufferSizes(*buffer_sizes)
            boxes = [pad_bounds(box, margin) for box in _boxes(area, host, report)]
            features = fetch_features(settings, boxes, host, report)
            labels = as_polygons(features, {item.name for item in tag_classes}, sizes, host, report)
            if not labels:
                problem = f"OpenStreetMap has no {' or '.join(settings.names)} in the area."
                raise EmptyError(join_messages("\n  ", [problem, *report.lines()]))
            counts = Counter(label.class_name for label in labels)
            names = [name for name in settings.names if counts[name]]
            counts_text = join_names(f"{name} {counts[name]:,}" for name in names)
            host.show([f"Features: {counts_text}", *report.lines(), CREDIT], report.warnings)
            skipped = {reason.key: count for reason, count in report.counts.items()}
            colours = {name: class_colour(number) for number, name in enumerate(names)}
            renderer = partial(categorized, CLASS_FIELD, colours, 70)
            fields = [f"{CLASS_FIELD}:string", f"{ID_FIELD}:string"]
            rows = (([label.class_name, label.name], label.shape) for label in labels)
            return {
                "OUTPUT": PolygonLayer(fields, "EPSG:4326", rows, renderer),
                "FEATURE_COUNT": len(labels),
                "SKIPPED_FEATURES": count_left_out(skipped, "features"),
                "CLASSES": names,
            }

        return work


def _length_parameter(name: str) -> define.Parameter:
    label, default, hint = LENGTH_PARAMETERS[name]
    decimal = QgsProcessingParameterNumber.Type.Double
    parameter = QgsProcessingParameterNumber(name, label, decimal, default, True, 0)
    parameter.setHelp(hint)
    return parameter if default is None else define.advanced(parameter)


def _length_value(params: ParameterValues, name: str) -> Any:
    if not params.has(name):
        _label, default, _hint = LENGTH_PARAMETERS[name]
        return default
    kind = Number(0) if name == "MARGIN" else POSITIVE
    return kind.parse(params.read("Double", name), KeyPath(name, Path()))


def _kinds_value(params: ParameterValues) -> tuple[str, ...]:
    value = params.raw.get("KINDS") if params.has("KINDS") else []
    names = value.split(",") if isinstance(value, str) else value
    return ListOf(Choice(*PRESETS), True, unique=False).parse(names, KeyPath("KINDS", Path()))


def _area(params: ParameterValues, host: QgisHost) -> Area:
    if params.at_most_one("AOI", "EXTENT", "SITES", "IMAGERY_PATH") == "IMAGERY_PATH":
        path = {"path": params.text("IMAGERY_PATH")}
        images: RasterImagery = Block(RasterImagery).parse(path, KeyPath("imagery", Path.cwd()))
        return images
    if keys := site_keys(params, host):
        sites: FeatureSites = Block(FeatureSites).parse(keys, KeyPath("sites", Path.cwd()))
        return sites
    name = params.at_most_one("AOI", "EXTENT")
    if name is None:
        raise RecipeError("Choose the area: AOI, EXTENT, SITES or IMAGERY_PATH.")
    if name == "AOI":
        return vector_ref(params, name, host)
    edges, crs = extent_parameter(params, name)
    _, south, _, north = edges
    if crs is None and max(-south, north) > 90:
        raise RecipeError("EXTENT is not in degrees. Add its CRS after it, as in [EPSG:32633].")
    return VectorRef(Path(host.register_extent(edges, crs or "EPSG:4326")))


def _boxes(area: Area, host: QgisHost, report: Report) -> list[Bounds]:
    from ...core.crs import WGS84
    from ...core.labels.osm.area import area_boxes, boxes_around
    from ...core.sites.file_index import FileIndex, images_of
    from ...core.vector.geometry import object_array

    if not isinstance(area, RasterImagery):
        return area_boxes(area, host, report)
    no_output = Path(os.devnull)  # there is no dataset folder whose files must be skipped
    outlines = FileIndex(area, images_of(area, no_output), no_output, host, report).outlines
    return boxes_around(object_array([*filter(None, outlines.values())]), WGS84, area.path[0])

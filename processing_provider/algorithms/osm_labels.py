"""The algorithm that makes a label layer from OpenStreetMap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsProcessingContext,
    QgsProcessingOutputDefinition,
    QgsProcessingOutputNumber,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
)

from ...core.errors import EmptyError, InputError, RecipeError, join_names
from ...core.labels.osm.presets import PRESETS, parse_classes, preset_classes
from ...core.labels.osm.settings import CLASS_FIELD, CREDIT, ID_FIELD, OsmSettings
from ...core.report import Report, count_left_out
from ...core.review.colours import class_colour
from ...core.settings.blocks import Block
from ...core.settings.kinds import POSITIVE, Choice, KeyPath, ListOf, Number, VectorPath
from ..host import QgisHost
from ..parameters.base import (
    Parameter,
    ParameterValues,
    SettingParameter,
    block_parameters,
    with_help,
)
from ..parameters.layers import extent_parameter, vector_path
from ..parameters.task_inputs import features
from ..styling.footprints import fill_category
from ..versions import POLYGONS
from .base import Algorithm, Results, Work

if TYPE_CHECKING:
    from ...core.grid import Bounds
    from ...core.host import VectorRef
    from ...core.labels.osm.polygons import BufferSizes

TAGS_HELP = (
    "Such as: pool: leisure=swimming_pool; court: leisure=pitch & sport=tennis,padel. "
    "A * stands for any value."
)
# The title, default and help of each length.
LENGTH_PARAMETERS = {
    "ROAD_WIDTH": ("Road width (m)", None, "Default: by each road's width, lanes or type."),
    "LINE_WIDTH": ("Line width (m)", 3, "For lines of TAGS whose own tags give no width."),
    "POINT_DIAMETER": ("Point diameter (m)", 5, "For points of TAGS."),
    "MARGIN": ("Margin (m)", 250, "Fetched around the area, since patches reach past it."),
}


class OsmLabels(Algorithm):
    key, title, toolbox_group = "osmlabels", "Labels from OpenStreetMap", ("labels", "Get labels")
    help_text = (
        "Fetches an area's buildings, roads, water, land use or other features as polygons.\n"
        "Roads and streams get a width. The map may be incomplete, or older or newer than the "
        f"imagery, so look the layer over. The data is {CREDIT}; datasets cut from it say so."
    )

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        extent = QgsProcessingParameterExtent("EXTENT", "Or an extent", optional=True)
        kinds = QgsProcessingParameterEnum(
            "KINDS", "Kinds", [*PRESETS], allowMultiple=True, optional=True, usesStaticStrings=True
        )
        tags = QgsProcessingParameterString("TAGS", "Other tags", optional=True)
        return [
            features("AOI", "Area", "Polygons in any CRS. The box around them counts.", POLYGONS),
            with_help(extent, "Without a CRS of its own it is in degrees."),
            with_help(kinds, "Land use has six classes, and the others one each."),
            with_help(tags, TAGS_HELP),
            *map(_length_parameter, LENGTH_PARAMETERS),
            *block_parameters(OsmSettings),
            QgsProcessingParameterFeatureSink("OUTPUT", "OpenStreetMap labels", POLYGONS),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [
            QgsProcessingOutputNumber("FEATURE_COUNT", "Features"),
            QgsProcessingOutputNumber("SKIPPED_FEATURES", "Skipped features"),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        from ...core.labels.osm.polygons import BufferSizes

        custom = parse_classes(params.text("TAGS") or "")
        if not (classes := [*custom, *preset_classes(_kinds_value(params))]):
            raise RecipeError(f"Choose KINDS ({join_names(PRESETS)}), or give TAGS.")
        keys = params.recipe_keys(OsmSettings)
        keys["classes"] = [Block(type(item)).dump(item, Path()) for item in classes]
        settings = Block(OsmSettings).parse(keys, KeyPath("", Path()))
        road, line, point, margin = (_length_value(params, name) for name in LENGTH_PARAMETERS)
        host.capture_network(None)
        names, sizes = {item.name for item in custom}, BufferSizes(road, line, point)
        return partial(self._fetch, settings, _area(params, host), margin, names, sizes, host)

    def _fetch(
        self,
        osm: OsmSettings,
        area: VectorRef,
        margin: float,
        custom: set[str],
        sizes: BufferSizes,
        host: QgisHost,
    ) -> Results:
        from ...core.labels.osm.features import fetch_features
        from ...core.labels.osm.overpass import pad_bounds
        from ...core.labels.osm.polygons import as_polygons

        report = Report()
        bounds = pad_bounds(_wgs84_bounds(area, host, report), margin)
        osm_features = fetch_features(osm, bounds, host, report)
        self._labels = as_polygons(osm_features, custom, sizes, host, report)
        if not self._labels:
            problem = f"OpenStreetMap has no {' or '.join(osm.names)} in the area."
            raise EmptyError("\n  ".join([problem, *report.lines()]))
        counts = Counter(label.class_name for label in self._labels)
        self._names = [name for name in osm.names if counts[name]]
        counts_text = join_names(f"{name} {counts[name]:,}" for name in self._names)
        host.show([f"Features: {counts_text}", *report.lines(), CREDIT], report.warnings)
        skipped = count_left_out({reason.key: n for reason, n in report.counts.items()}, "features")
        return {"FEATURE_COUNT": len(self._labels), "SKIPPED_FEATURES": skipped}

    def write_outputs(
        self, results: Results, parameters: Any, context: QgsProcessingContext
    ) -> Results:
        categories = [
            fill_category(name, class_colour(number), 70, name)
            for number, name in enumerate(self._names)
        ]
        output = self.write_polygons(
            parameters,
            context,
            fields=[f"{CLASS_FIELD}:string", f"{ID_FIELD}:string"],
            crs="EPSG:4326",
            rows=(([label.class_name, label.name], label.shape) for label in self._labels),
            renderer=QgsCategorizedSymbolRenderer(CLASS_FIELD, categories),
        )
        return results | output | {"CLASSES": self._names}


def _length_parameter(name: str) -> Parameter:
    label, default, text = LENGTH_PARAMETERS[name]
    decimal = QgsProcessingParameterNumber.Type.Double
    parameter = QgsProcessingParameterNumber(name, label, decimal, default, True, 0)
    return with_help(parameter, text, advanced=default is not None)


def _length_value(params: ParameterValues, name: str) -> Any:
    if not params.has(name):
        return LENGTH_PARAMETERS[name][1]
    kind = Number(0) if name == "MARGIN" else POSITIVE
    return kind.parse(params.read("Double", name), KeyPath(name, Path()))


def _kinds_value(params: ParameterValues) -> tuple[str, ...]:
    value = params.raw.get("KINDS") if params.has("KINDS") else []
    names = value.split(",") if isinstance(value, str) else value
    return ListOf(Choice(*PRESETS), True, unique=False).parse(names, KeyPath("KINDS", Path()))


def _area(params: ParameterValues, host: QgisHost) -> VectorRef:
    chosen = params.at_most_one("AOI", "EXTENT")
    if chosen is None:
        raise RecipeError("Choose the area: AOI or EXTENT.")
    if chosen == "AOI":
        path = vector_path(params, chosen, host)
    else:
        edges, crs = extent_parameter(params, chosen)
        if crs is None and max(-edges[1], edges[3]) > 90:
            raise RecipeError("EXTENT is not in degrees. Add its CRS after it, as in [EPSG:32633].")
        path = host.register_extent(edges, crs or "EPSG:4326")
    return VectorPath().parse(path, KeyPath(chosen, Path.cwd()))


def _wgs84_bounds(area: VectorRef, host: QgisHost, report: Report) -> Bounds:
    import shapely

    from ...core import crs
    from ...core.vector.polygons import read_polygons

    polygons = read_polygons(area, host, report, key=None)
    bounds = tuple(shapely.total_bounds(polygons.shapes).tolist()) if len(polygons.shapes) else None
    if box := bounds and crs.project_bounds(bounds, polygons.crs, crs.WGS84):
        return box
    raise InputError(f"The area {polygons.name} holds no polygon that has a place on Earth.")

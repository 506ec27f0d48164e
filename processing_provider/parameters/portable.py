"""Makes a job's parameters independent of the project, for a saved recipe or a command line.

Layers become files, and the project's coordinate operations become a `transform` block.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsApplication,
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFields,
    QgsVectorFileWriter,
    QgsWkbTypes,
)

from ...core import crs
from ...core.cut.recorded_transform import dump_transform, read_transform
from ...core.dataset.manifest import MANIFEST_NAME, Manifest
from ...core.errors import InputError, has_password
from ...core.formats.command_lines import join_command
from ...core.labels.osm.settings import ID_FIELD
from ...core.recipe import OVERWRITE
from ...core.settings.kinds import LAYER_SEPARATOR
from ...core.vector.drafts import with_mark_fields
from ...core.vector.operations import OperationStep, default_operation
from ...core.vector.settings import Operation, Transform, refers_to_path
from ..bridge.features import (
    FeatureSource,
    crs_to_string,
    drawing_order,
    equivalent_file,
    layer_uri,
)
from ..bridge.project import DIRECT, FOLLOW_PROJECT, read_project_transforms
from ..bridge.web_layers import is_online, safe_name
from .base import ParameterValues, as_list, deep_merge
from .label_keys import class_names
from .layers import (
    extent_parameter,
    keeping_drafts,
    needs_rendering,
    raster_input,
    vector_parameter,
)


def portable_parameters(params: ParameterValues, folder: Path) -> dict[str, Any]:
    """Return the parameters with layers replaced by paths. Unsaved features go to `folder`.

    A raster stays a layer ID if it has settings in QGIS, such as a legend, that its file lacks.
    """
    values = dict(params.raw)
    for name, kind in _parameter_types(params).items():
        if kind == "source":
            layer, subset = vector_parameter(params, name)
            values[name] = _portable_features(layer, subset, folder / name.lower(), params)
        elif kind == "raster":
            values[name] = _portable_raster(params.read("RasterLayer", name), params)
        elif kind == "multilayer":
            values[name] = [
                _portable_features(
                    layer, keeping_drafts(layer, {}), folder / f"{name.lower()}_{number}", params
                )
                if hasattr(layer, "fields")
                else _portable_raster(layer, params)
                for number, layer in enumerate(params.layers(name), 1)
            ]
    if params.has("CLASS_FIELD") and (names := class_names(params)):  # a file has no value map
        settings = deep_merge({"labels": {"names": names}}, params.overrides())
        values["SETTINGS"] = json.dumps(settings, ensure_ascii=False)
    return values


def needs_project(values: dict[str, Any], project: Any) -> bool:
    items = (item for value in values.values() for item in as_list(value))
    return any(isinstance(item, str) and project.mapLayer(item) for item in items)


def stays_in_project(layer: Any, params: ParameterValues) -> bool:
    """Return whether a layer needs the project file, for its style or the API key in its URL."""
    return params.flag("AS_SHOWN") or needs_rendering(layer) or is_online(layer)


def command_line(algorithm_id: str, values: dict[str, Any], project_file: str = "") -> str:
    pairs = [
        f"{name}={str(item).lower() if isinstance(item, bool) else item}"
        for name, value in values.items()
        for item in as_list(value)
    ]
    options = [f"--PROJECT_PATH={project_file}"] if project_file else []
    return join_command([_qgis_process(), "run", algorithm_id, *options, "--", *pairs])


def write_features(
    path: Path,
    table: str,
    fields: QgsFields,
    wkb_type: Any,
    crs: Any,
    features: Iterable[QgsFeature],
) -> None:
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName = "GPKG", table
    if fields.lookupField("fid") >= 0:
        options.layerOptions = ["FID=row_id"]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    context = QgsCoordinateTransformContext()
    writer: Any = QgsVectorFileWriter.create(str(path), fields, wkb_type, crs, context, options)
    if writer.hasError() or not writer.addFeatures(list(features)):
        raise InputError(f"Cannot write {path}: {writer.errorMessage()}")
    del writer  # closes the file


def _parameter_types(params: ParameterValues) -> dict[str, str]:
    """Return the type of each parameter that has a value."""
    definitions = params.algorithm.parameterDefinitions()
    return {item.name(): item.type() for item in definitions if params.has(item.name())}


def _qgis_process() -> str:
    """Return the program. QGIS for Windows starts it from a batch file, which is not on PATH."""
    prefix = Path(QgsApplication.prefixPath())  # such as C:/OSGeo4W/apps/qgis-ltr
    batch_file = prefix.parent.parent / "bin" / f"qgis_process-{prefix.name}.bat"
    return str(batch_file) if batch_file.is_file() else "qgis_process"


def _portable_raster(layer: Any, params: ParameterValues) -> str:
    if stays_in_project(layer, params):
        return str(layer.id())
    raster = raster_input(layer)
    is_plain = list(raster.keys) == ["path"] and not raster.class_names
    is_plain &= not has_password(raster.keys["path"])
    return str(raster.keys["path"] if is_plain else layer.id())


def _portable_features(
    layer: Any, subset: dict[str, Any], stem: Path, params: ParameterValues
) -> str:
    """Return the layer's own file or, if that differs from the layer, a copy named after `stem`."""
    parameter_values, settings = (ID_FIELD, *params.raw.values()), str(params.text("SETTINGS"))
    used_fields = [n for n in layer.fields().names() if n in parameter_values or n in settings]
    used_fields = with_mark_fields(used_fields, layer.fields().names())
    ref = None if subset else equivalent_file(layer)
    # With MORE_LABELS, a layer without the class field is a class named after the layer.
    is_renamed = ref and params.has("MORE_LABELS") and layer.name() != (ref.layer or ref.path.stem)
    if ref and not is_renamed and set(used_fields) <= set(layer.dataProvider().fields().names()):
        return layer_uri(ref)
    fields = QgsFields()
    for name in used_fields:
        fields.append(layer.fields().field(name))
    features, copies = FeatureSource(layer, **subset).features(used_fields), []
    for feature in sorted(features, key=lambda feature: drawing_order(feature.id())):
        copies.append(copy := QgsFeature(fields))
        copy.setGeometry(feature.geometry())
        copy.setAttributes([feature[name] for name in used_fields])
    # The name has a hash of the content, so a later copy never replaces one that a command uses.
    content = [(c.geometry().asWkt(), list(map(str, c.attributes()))) for c in copies]
    identity = content, used_fields, layer.name(), layer.crs().toWkt()
    digest = hashlib.sha256(repr(identity).encode())
    path = stem.with_name(f"{stem.name}_{digest.hexdigest()[:8]}.gpkg")
    # A single-part layer can hold multipart features.
    is_multi = any(copy.geometry().isMultipart() for copy in copies)
    wkb_type = QgsWkbTypes.multiType(layer.wkbType()) if is_multi else layer.wkbType()
    write_features(path, safe_name(layer), fields, wkb_type, layer.crs(), copies)
    return f"{path}{LAYER_SEPARATOR}{safe_name(layer)}"


def transform_keys(params: ParameterValues) -> dict[str, Any] | None:
    """Return the `transform` block that replaces the project, or None if none is needed."""
    folder = Path(params.text("OUTPUT") or "")
    keeps_dataset = (folder / MANIFEST_NAME).is_file() and params.text("IF_EXISTS") != OVERWRITE
    if keeps_dataset and (saved_transform := read_transform(Manifest.load(folder))):
        return dump_transform(saved_transform)
    mode = params.text("TRANSFORM") or FOLLOW_PROJECT
    project = read_project_transforms(params.context, mode)
    used_crs = _crs_names(params) | ({project.crs} if project.crs else set())
    has_preference = project.crs or project.user_operations or mode == DIRECT
    if len(used_crs) < 2 or not has_preference:
        return None

    def is_used(name: str) -> bool:
        return not refers_to_path(name) and any(crs.is_same(name, other) for other in used_crs)

    ambiguous_operations = (
        (source, target, pipeline)
        for source, target, pipeline in project.default_operations
        if not _is_unambiguous(source, target, pipeline)
    )
    operations = tuple(
        Operation(source=source, target=target, pipeline=pipeline)
        for source, target, pipeline in (*project.user_operations, *ambiguous_operations)
        if is_used(source) and is_used(target)
    )
    return dump_transform(Transform(project_crs=project.crs, operations=operations))


def _crs_names(params: ParameterValues) -> set[str]:
    """Return the CRSs of a job's layers and extent."""
    layers, names = [], set[str | None]()
    for name, kind in _parameter_types(params).items():
        if kind == "source":
            layers.append(vector_parameter(params, name)[0])
        elif kind == "raster":
            layers.append(params.read("RasterLayer", name))
        elif kind == "multilayer":
            layers += params.layers(name)
        elif kind == "extent":
            names.add(extent_parameter(params, name)[1])
    names |= {crs_to_string(layer.crs()) for layer in layers if layer}
    return {name for name in names if name}


def _is_unambiguous(source: str, target: str, pipeline: str) -> bool:
    """Return whether an operation stays within one datum, so that any PROJ finds the same one."""
    pipelines = pipeline, default_operation(source, target)
    return all(OperationStep(source, target, text).keeps_datum for text in pipelines)

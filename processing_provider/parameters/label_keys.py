"""Builds a recipe's label block from the label parameters."""

from ...core.catalog.layers.registry import STAC_LAYERS
from ...core.errors import RecipeError
from ...core.labels.settings import UNDER_FEATURES, Buffer, VectorLabels
from ...core.raster.remote.downloads import Downloads
from ...core.tasks.registry import TASKS
from ..bridge.value_maps import merge_value_maps
from ..host import QgisHost
from .base import Keys, ParameterValues
from .layers import (
    keeping_drafts,
    layer_path,
    layer_title,
    raster_parameter,
    vector_parameter,
    vector_path,
)
from .paths import is_unloaded_path
from .task_inputs import NO_COLLECTION

WIDTH_PARAMETERS = ("LINE_WIDTH", "POINT_DIAMETER", "WIDTH_FIELD")
VECTOR_ONLY_PARAMETERS = ("CLASS_FIELD", "MORE_LABELS", "PRIORITY", "SHIFT", *WIDTH_PARAMETERS)


def label_block(params: ParameterValues, host: QgisHost, task: str, suffix: str) -> Keys | None:
    """Return one label block. `suffix` is "" for LABELS, or "_AFTER" for LABELS_AFTER."""
    input_name = params.at_most_one(f"LABELS{suffix}", f"LABEL_RASTER{suffix}")
    if params.text("LABEL_COLLECTION") not in (None, NO_COLLECTION):
        if input_name:
            raise RecipeError(f"Give either LABEL_COLLECTION or {input_name}, not both.")
        return _collection_labels(params, host, task, suffix)
    if params.has(f"LABEL_YEAR{suffix}"):
        raise RecipeError(f"LABEL_YEAR{suffix} is given, but LABEL_COLLECTION is not.")
    if input_name is None:
        needing_labels = ("CLASS_FIELD", "MORE_LABELS", "ANNOTATED_AREA")
        if not suffix and (conflicting := next(filter(params.has, needing_labels), None)):
            raise RecipeError(f"{conflicting} is given, but LABELS is not.")
        return None
    if input_name.startswith("LABELS"):
        keys = _common_keys(params, host, class_names(params))
        return keys | _vector_labels(params, host, input_name, suffix)
    return _raster_labels(params, host, input_name, task, _common_keys(params, host, {}))


def _are_samples(params: ParameterValues) -> bool:
    is_answer = params.has("LABELS_COMPLETE") and params.choice("LABELS_COMPLETE") == UNDER_FEATURES
    return is_answer or params.flag("ONLY_UNDER_FEATURES")


def _common_keys(params: ParameterValues, host: QgisHost, names: dict[str, str]) -> Keys:
    keys: Keys = {"classes": _class_table(params, names)} if params.has("CLASSES") else {}
    if names and not keys.get("classes"):
        keys["names"] = names
    if params.has("ANNOTATED_AREA"):
        keys["annotated_area"] = vector_path(params, "ANNOTATED_AREA", host)
    return keys


def _collection_labels(
    params: ParameterValues, host: QgisHost, task: str, suffix: str
) -> Keys | None:
    """Return the block of LABEL_COLLECTION. In change detection it gives both before and after."""
    if suffix and not TASKS[task].detects_change:
        return None
    _check_no_vector_parameters(params)
    collection, keys = params.choice("LABEL_COLLECTION"), _common_keys(params, host, {})
    keys |= {"type": STAC_LAYERS[collection].label_type, "collection": collection}
    if keys.get("classes"):
        keys["unmapped"] = params.recipe_keys(VectorLabels).get("unmapped", "background")
        keys["classes"] = {  # a value without a name keeps that of the catalogue
            value: int(value) if choice == {"name": value} and value.isdecimal() else choice
            for value, choice in keys["classes"].items()
        }
    return keys | {"year": params.text(f"LABEL_YEAR{suffix}")}


def _check_no_vector_parameters(params: ParameterValues) -> None:
    conflicting = [name for name in VECTOR_ONLY_PARAMETERS if params.has(name)]
    conflicting += [name for name in ("ONLY_UNDER_FEATURES", "ALL_TOUCHED") if params.flag(name)]
    conflicting += ["LABELS_COMPLETE=features"] if _are_samples(params) else []
    has_vector_labels = params.has("LABELS") or params.has("LABELS_AFTER")
    if conflicting and not has_vector_labels:
        raise RecipeError(f"{conflicting[0]} is for features, but the labels are a raster.")


def class_names(params: ParameterValues) -> dict[str, str]:
    """Return class names by code, from the value maps of the label layers."""
    if not params.algorithm.parameterDefinition("CLASSES"):
        return {}
    field, layer_fields = params.text("CLASS_FIELD"), []
    for suffix in ("", "_AFTER"):
        name = f"LABELS{suffix}"
        if params.has(name) and not is_unloaded_path(params.raw[name], params.context):
            layer, _ = vector_parameter(params, name)
            layer_fields.append((layer, params.text(f"CLASS_FIELD{suffix}") or field))
    layer_fields += [
        (layer, field) for layer in params.layers("MORE_LABELS") if hasattr(layer, "fields")
    ]
    return merge_value_maps(layer_fields)


def _raster_labels(
    params: ParameterValues, host: QgisHost, input_name: str, task: str, keys: Keys
) -> Keys:
    _check_no_vector_parameters(params)
    raster = raster_parameter(params, input_name)
    if "continuous" in TASKS[task].label_types:
        if "ignore_values" in raster.keys:
            raise RecipeError(
                f"{raster.name} has several NoData values. Keep one, or set valid_min."
            )
        return {"type": "continuous", **raster.keys, **keys}
    if not keys.get("classes"):
        return {"type": "raster", **raster.keys, "names": raster.class_names or None, **keys}
    with Downloads(host).open_storage(raster.keys["path"]).open() as dataset:
        if raster.keys.get("nodata", dataset.nodata) != 0:
            keys["classes"] = {"0": 0} | keys["classes"]  # keep 0 as background, not skipped
    unmapped = params.recipe_keys(VectorLabels).get("unmapped", "background")
    return {"type": "raster", **raster.keys, "unmapped": unmapped, **keys}


def _vector_labels(params: ParameterValues, host: QgisHost, name: str, suffix: str) -> Keys:
    keys = params.recipe_keys(VectorLabels)
    if suffix and params.has("SHIFT_AFTER"):
        keys["shift"] = params.items("SHIFT_AFTER")
    if _are_samples(params):
        if params.has("ANNOTATED_AREA"):
            raise RecipeError("Give either ANNOTATED_AREA or ONLY_UNDER_FEATURES, not both.")
        keys["annotated_area"] = UNDER_FEATURES
    field = params.text(f"CLASS_FIELD{suffix}") or params.text("CLASS_FIELD")
    widths, width_field = params.recipe_keys(Buffer), params.text("WIDTH_FIELD")
    buffer = widths | {"field": width_field} if width_field else widths
    path = vector_path(params, name, host)
    main_file = {"path": path, "label_field": field, "buffer": buffer or None}
    if not params.has("MORE_LABELS"):
        return keys | main_file
    title = layer_title(vector_parameter(params, name)[0])
    files = [main_file if field else main_file | {"class": title}]
    for layer in params.layers("MORE_LABELS"):
        path = layer_path(params, layer, host, **keeping_drafts(layer, {}))
        fields = layer.fields().names()
        file = {"path": path, "buffer": (buffer if width_field in fields else widths) or None}
        file |= {"label_field": field} if field in fields else {"class": layer_title(layer)}
        files.append(file)
    return keys | {"files": files}


def _class_table(params: ParameterValues, names: dict[str, str]) -> Keys | None:
    """Convert the CLASSES matrix, a flat list of value and class pairs, to a `classes` block."""
    entries = [str(entry).strip() for entry in params.read("Matrix", "CLASSES")]
    entries = ["" if entry in ("None", "NULL") else entry for entry in entries]
    if len(entries) % 2 and any(entries):
        raise RecipeError(
            "CLASSES takes pairs of a value and its class: house,building,shed,building."
        )
    pairs = zip(entries[::2], entries[1::2], strict=False)
    table = {value: name or {"name": names.get(value, value)} for value, name in pairs if value}
    return table or None

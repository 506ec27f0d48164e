"""From the parameters about labels to a recipe's label block."""

from __future__ import annotations

from ...core.errors import RecipeError
from ...core.labels.settings import UNDER_FEATURES, Buffer, VectorLabels
from ...core.raster.remote.downloads import Downloads
from ...core.tasks.registry import TASKS
from ..bridge.value_maps import merge_value_maps
from ..host import QgisHost
from .base import ParameterValues
from .layers import (
    Keys,
    is_unloaded_path,
    layer_path,
    layer_title,
    raster_parameter,
    vector_parameter,
    vector_path,
)

VECTOR_ONLY_PARAMETERS = (
    "CLASS_FIELD",
    "MORE_LABELS",
    "PRIORITY",
    "LINE_WIDTH",
    "POINT_DIAMETER",
    "WIDTH_FIELD",
)


def label_keys(given: ParameterValues, host: QgisHost, task: str, suffix: str) -> Keys | None:
    """Return one label block; `suffix` is that of its parameters' names."""
    chosen = given.at_most_one(f"LABELS{suffix}", f"LABEL_RASTER{suffix}")
    if chosen is None:
        needing = ("CLASS_FIELD", "MORE_LABELS", "ANNOTATED_AREA")
        if not suffix and (stray := next(filter(given.has, needing), None)):
            raise RecipeError(f"{stray} is given, but LABELS is not.")
        return None
    names = class_names(given) if chosen.startswith("LABELS") else {}
    keys: Keys = {"classes": _class_table(given, names)} if given.has("CLASSES") else {}
    if names and not keys.get("classes"):
        keys["names"] = names
    if given.has("ANNOTATED_AREA"):
        keys["annotated_area"] = vector_path(given, "ANNOTATED_AREA", host)
    if chosen.startswith("LABELS"):
        return keys | _vector_labels(given, host, chosen, suffix)
    return _raster_labels(given, host, chosen, task, keys)


def class_names(given: ParameterValues) -> dict[str, str]:
    """Return the names that the value maps of the label layers give their codes."""
    if not given.algorithm.parameterDefinition("CLASSES"):
        return {}
    field = given.text("CLASS_FIELD")
    fields = [
        (vector_parameter(given, f"LABELS{suffix}")[0], given.text(f"CLASS_FIELD{suffix}") or field)
        for suffix in ("", "_AFTER")
        if given.has(f"LABELS{suffix}")
        and not is_unloaded_path(given.raw[f"LABELS{suffix}"], given.context)
    ]
    more = given.read("LayerList", "MORE_LABELS") if given.has("MORE_LABELS") else []
    return merge_value_maps([*fields, *((x, field) for x in more if hasattr(x, "fields"))])


def _raster_labels(
    given: ParameterValues, host: QgisHost, chosen: str, task: str, keys: Keys
) -> Keys:
    stray = [name for name in VECTOR_ONLY_PARAMETERS if given.has(name)]
    stray += [name for name in ("ONLY_UNDER_FEATURES", "ALL_TOUCHED") if given.flag(name)]
    if stray and not (given.has("LABELS") or given.has("LABELS_AFTER")):
        raise RecipeError(f"{stray[0]} is for features, but the labels are a raster.")
    raster = raster_parameter(given, chosen)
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
            keys["classes"] = {"0": 0} | keys["classes"]  # or it would count as a skipped class
    return {
        "type": "raster",
        **raster.keys,
        "unmapped": given.recipe_keys(VectorLabels).get("unmapped", "background"),
        **keys,
    }


def _vector_labels(given: ParameterValues, host: QgisHost, name: str, suffix: str) -> Keys:
    keys = given.recipe_keys(VectorLabels)
    if given.flag("ONLY_UNDER_FEATURES"):
        if given.has("ANNOTATED_AREA"):
            raise RecipeError("Give either ANNOTATED_AREA or ONLY_UNDER_FEATURES, not both.")
        keys["annotated_area"] = UNDER_FEATURES
    field = given.text(f"CLASS_FIELD{suffix}") or given.text("CLASS_FIELD")
    widths, width_field = given.recipe_keys(Buffer), given.text("WIDTH_FIELD")
    buffer = widths | {"field": width_field} if width_field else widths
    first = {"path": vector_path(given, name, host), "label_field": field, "buffer": buffer or None}
    if not given.has("MORE_LABELS"):
        return keys | first
    title = layer_title(vector_parameter(given, name)[0])
    files = [first if field else first | {"class": title}]
    for layer in given.read("LayerList", "MORE_LABELS"):
        own = layer.fields().names()
        files.append(
            {
                "path": layer_path(given, layer, host),
                "buffer": (buffer if width_field in own else widths) or None,
            }
            | ({"label_field": field} if field in own else {"class": layer_title(layer)})
        )
    return keys | {"files": files}


def _class_table(given: ParameterValues, names: dict[str, str]) -> Keys | None:
    cells = [str(cell).strip() for cell in given.read("Matrix", "CLASSES")]
    cells = ["" if cell in ("None", "NULL") else cell for cell in cells]
    if len(cells) % 2 and any(cells):
        raise RecipeError(
            "CLASSES takes pairs of a value and its class: house,building,shed,building."
        )
    pairs = zip(cells[::2], cells[1::2], strict=False)
    return {
        value: name or {"name": names.get(value, value)} for value, name in pairs if value
    } or None

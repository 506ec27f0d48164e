"""Builds a recipe's `imagery` blocks from the parameters of a task algorithm.

A "source" is one such block, as a dict of recipe keys. An "archive" is a folder of fetched
satellite scenes, with a manifest that lists them.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.archive.store import MANIFEST_NAME, is_archive
from ...core.catalog.layers.registry import STAC_LAYERS
from ...core.catalog.layers.settings import collection_kind
from ...core.errors import InputError, RecipeError
from ...core.formats.encoders import PICTURE_FORMATS
from ...core.net.urls import REMOTE
from ...core.settings.blocks import settings_of
from ...core.settings.kinds import KeyPath
from ...core.sources.archive.settings import ArchiveImagery
from ...core.sources.base import Imagery, MaskedImagery, Probe
from ...core.sources.registry import IMAGERY, probe_source
from ...core.sources.settings import TargetGrid
from ...core.sources.xyz.settings import XyzImagery
from ...core.tasks.registry import TASKS
from ..bridge.features import equivalent_file
from ..bridge.web_layers import XYZ
from ..host import QgisHost
from ..rendering.layers import checked_layers, layer_groups
from .base import AUTO, Keys, ParameterValues, as_list
from .layers import (
    RENDERED,
    RasterInput,
    raster_list_parameter,
    raster_parameter,
    vector_parameter,
)

MAX_NAME_LENGTH = 24
VECTOR_PARAMETERS = ("LABELS", "LABELS_AFTER", "ANNOTATED_AREA", "AOI", "SITES", "SPLIT_POLYGONS")
RASTER_PARAMETERS = ("LABEL_RASTER", "LABEL_RASTER_AFTER")
TILE_PLACEHOLDER = re.compile(r"\{(z|q)\}")


def imagery_keys(params: ParameterValues, task: str) -> list[Keys]:
    input_name = params.at_most_one("IMAGERY", "IMAGERY_PATH", "IMAGERY_LAYERS", "IMAGERY_GROUP")
    if params.text("IMAGERY_TYPE") not in (None, AUTO):
        rasters = [_imagery_of_type(params, input_name)]
    elif input_name:
        rasters = [_first_imagery(params, input_name)]
    else:
        return []
    _check_date_parameters(params, rasters[0].keys)
    if names := TASKS[task].source_names:  # change detection has a before and an after
        rasters.append(_imagery_after(params, rasters[0]))
    rasters = [_with_masking(raster, params) for raster in rasters]
    rasters += raster_list_parameter(params, "MORE_IMAGERY", is_imagery=True)
    sources = [raster.keys for raster in rasters]
    if bands := params.items("BANDS"):
        sources = _with_bands(sources, bands)
    if len(sources) == 1:
        return sources
    if not names and params.text("COMBINE") in (None, "mosaic"):
        if not all(_block_class(source).can_be_mosaic for source in sources):
            raise RecipeError(
                "Only raster files can be a mosaic. Choose another COMBINE, or a group of layers."
            )
        return [sources[0] | {"path": _joint_paths(rasters)}]
    names = names or _source_names([raster.name for raster in rasters])
    return [{"name": name, **source} for name, source in zip(names, sources, strict=True)]


def _joint_paths(rasters: Sequence[RasterInput]) -> list[str]:
    """Return the paths of rasters that become one source, which has the first one's settings."""
    first = rasters[0]
    for raster in rasters[1:]:
        # The first layer's CRS would replace that of every file.
        wanted = raster.crs if "crs" in first.keys else raster.keys.get("crs")
        differences = ["CRS"] if wanted != first.keys.get("crs") else []
        for key in raster.keys.keys() & {"nodata", "ignore_values"}:
            differences += ["NoData value"] if raster.keys[key] != first.keys.get(key) else []
        if differences:
            raise RecipeError(
                f"{first.name} and {raster.name} differ in the {differences[0]} that is set in "
                "QGIS. Set the same for all, or store it in the files."
            )
    return [path for raster in rasters for path in as_list(raster.keys["path"])]


def with_collections(sources: list[Keys], params: ParameterValues) -> list[Keys]:
    """Add a source for each of MORE_COLLECTIONS, named after it."""
    if not sources:
        raise RecipeError("MORE_COLLECTIONS needs IMAGERY, IMAGERY_PATH or IMAGERY_TYPE.")
    kind, key_path = collection_kind(STAC_LAYERS), KeyPath("MORE_COLLECTIONS", Path())
    names = [kind.parse(name, key_path) for name in params.items("MORE_COLLECTIONS")]
    layers = [{"name": name, "type": "stac_layer", "collection": name} for name in names]
    return [{"name": "image", **source} for source in sources] + layers


def choose_zooms(sources: list[Keys], grid: Keys, params: ParameterValues) -> None:
    """Give each XYZ source a zoom or a resolution.

    RESOLUTION alone selects the zoom. With ZOOM or TARGET_CRS, it is the warp's pixel size.
    """
    zoom_keys = params.recipe_keys(XyzImagery) or params.recipe_keys(TargetGrid)
    xyz_sources = [source for source in sources if _accepts(source, "zoom")]
    if params.has("ZOOM") and not xyz_sources:
        raise RecipeError("ZOOM is only for XYZ tiles. For other imagery, use RESOLUTION.")
    for source in xyz_sources:
        if not source.keys() & {"zoom", "resolution"}:
            if not zoom_keys:
                raise RecipeError("For XYZ tiles, choose a ZOOM or a pixel size (RESOLUTION).")
            source.update(zoom_keys)
            if source is sources[0] and grid == zoom_keys:
                grid.clear()  # RESOLUTION has selected the zoom, so nothing is warped


def _block_class(source: Keys) -> type[Imagery]:
    return IMAGERY.block_class(source, KeyPath("imagery", Path.cwd()))


def _accepts(source: Keys, key: str) -> bool:
    """Return whether the source's type has a setting named `key`."""
    return key in settings_of(_block_class(source))


def _check_date_parameters(params: ParameterValues, source: Keys) -> None:
    for name, key in (("DATE", "date"), ("DATE_AFTER", "date"), ("TIME_STEP", "step")):
        if params.text(name) not in (None, AUTO) and not _accepts(source, key):
            raise RecipeError(f"{name} needs a scene archive, as IMAGERY_PATH.")


def _with_masking(raster: RasterInput, params: ParameterValues) -> RasterInput:
    """Add the settings for cloud and snow that differ from their defaults."""
    keys = MaskedImagery(**params.recipe_keys(MaskedImagery)).masking_notes()
    if refused := [key.upper() for key in keys if not _accepts(raster.keys, key)]:
        raise RecipeError(f"{refused[0]} needs imagery with a quality band, such as an archive.")
    return replace(raster, keys=raster.keys | keys)


def _with_bands(sources: list[Keys], bands: list[Any]) -> list[Keys]:
    """Set BANDS on the sources of the same type as the first. Band names vary by type."""
    if not _accepts(sources[0], "bands"):
        raise RecipeError(
            "This imagery has fixed bands (red, green and blue for tiles and rendered layers), "
            "so leave BANDS empty."
        )
    first_class = _block_class(sources[0])
    return [s | {"bands": bands} if _block_class(s) is first_class else s for s in sources]


def _imagery_of_type(params: ParameterValues, other_input: str | None) -> RasterInput:
    """Return the imagery of IMAGERY_TYPE. SETTINGS supplies the keys that have no parameter."""
    if other_input not in (None, "IMAGERY_PATH"):
        raise RecipeError(f"Give either IMAGERY_TYPE or {other_input}, not both.")
    keys = {"type": params.text("IMAGERY_TYPE")}
    candidate_keys = {"path": params.text("IMAGERY_PATH")} | params.recipe_keys(ArchiveImagery)
    keys |= {key: value for key, value in candidate_keys.items() if value and _accepts(keys, key)}
    if other_input and "path" not in keys:
        raise RecipeError(f"The type {keys['type']} takes no path, so leave IMAGERY_PATH empty.")
    return RasterInput("image", keys)


def _first_imagery(params: ParameterValues, name: str) -> RasterInput:
    if name == "IMAGERY_GROUP":
        _check_no_labels_in_group(params)
        return RasterInput("image", {"type": RENDERED, "layer": params.text(name)})
    if name != "IMAGERY" and params.flag("AS_SHOWN"):
        raise RecipeError("AS_SHOWN needs a layer, as IMAGERY.")
    if name == "IMAGERY_LAYERS":
        rasters = raster_list_parameter(params, name)
        return replace(
            rasters[0], name="image", keys=rasters[0].keys | {"path": _joint_paths(rasters)}
        )
    if name == "IMAGERY_PATH":
        return RasterInput("image", _path_keys(params))
    return raster_parameter(params, name, is_imagery=True)


def _check_no_labels_in_group(params: ParameterValues) -> None:
    group = layer_groups(params.context.project()).get(params.text("IMAGERY_GROUP") or "")
    input_layers = [
        vector_parameter(params, name)[0] for name in VECTOR_PARAMETERS if params.has(name)
    ]
    input_layers += [
        params.read("RasterLayer", name) for name in RASTER_PARAMETERS if params.has(name)
    ]
    input_layers += params.layers("MORE_LABELS")
    input_sources = {_data_source(layer) for layer in input_layers if layer is not None}
    for layer in () if group is None else checked_layers(group):
        if _data_source(layer) in input_sources:
            raise RecipeError(
                f"{layer.name()} is in the group, so it would be painted into the images that it "
                "describes. Untick it, or move it out of the group."
            )


def _data_source(layer: Any) -> Any:
    """Return a value that is equal for two layers that read the same data."""
    return (hasattr(layer, "fields") and equivalent_file(layer)) or layer.source()


def _imagery_after(params: ParameterValues, before: RasterInput) -> RasterInput:
    name = params.at_most_one("IMAGERY_AFTER", "DATE_AFTER")
    if name is None:
        raise RecipeError("Choose the imagery after: IMAGERY_AFTER, or DATE_AFTER in an archive.")
    if name == "IMAGERY_AFTER":
        return raster_parameter(params, name, is_imagery=True)
    if not params.has("DATE"):
        raise RecipeError("DATE_AFTER needs the date before, as DATE.")
    return RasterInput("after", before.keys | {"date": params.text(name)})


def _path_keys(params: ParameterValues) -> Keys:
    text = params.text("IMAGERY_PATH") or ""
    if TILE_PLACEHOLDER.search(text):
        return {"type": XYZ, "url_template": text, "tile_size": None}
    path = Path(text.strip()).expanduser()
    folder = path.parent if path.name == MANIFEST_NAME else path
    if REMOTE.search(text) or not is_archive(folder):
        return {"path": text}
    return {"type": "archive", "path": str(folder)} | params.recipe_keys(ArchiveImagery)


def _source_names(titles: Sequence[str]) -> tuple[str, ...]:
    """Turn layer names into unique folder names that avoid the dataset's reserved names."""
    names: list[str] = []
    for number, title in enumerate(titles, 1):
        name = "_".join(re.findall("[a-z0-9]+", title.lower()))[:MAX_NAME_LENGTH] or "image"
        is_taken = name in (*names, "mask") or name.endswith("_world")
        names.append(f"{name}-{number}" if is_taken else name)
    return tuple(names)


def adapt_to_source(
    source: Keys, folder: Path, image_format: Any, host: QgisHost, *, is_secondary: bool
) -> str | None:
    """Add a stretch to a source's keys if the image format needs one. Return the source's CRS."""
    block = IMAGERY.parse_one(source, KeyPath("imagery", Path.cwd()))
    probe = _probe_first_readable(block, host, folder)
    if is_secondary and not probe.has_bands:
        del source["bands"]  # this source, such as a DEM, lacks the bands named in BANDS
    if probe.needs_stretch and image_format in PICTURE_FORMATS and "stretch" not in source:
        source["stretch"] = {}
        host.show(["The imagery is stretched to 8 bits, from its 2nd to its 98th percentile."])
    return probe.crs


def _probe_first_readable(block: Imagery, host: QgisHost, folder: Path) -> Probe:
    """Probe a source, passing over damaged files. The run decides whether they are fatal."""
    from ...core.sites.file_index import images_of, with_paths

    try:
        return probe_source(block, host, folder)
    except InputError:
        for image in images_of(block, folder)[1:] if block.can_be_mosaic else ():
            with suppress(InputError):
                return probe_source(with_paths(block, [image.path]), host, folder)
        raise

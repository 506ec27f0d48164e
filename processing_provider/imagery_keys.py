"""From the parameters of a task algorithm to the blocks of a recipe's `imagery`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.encode.formats import PICTURE_FORMATS
from ..core.errors import RecipeError
from ..core.imagery.remote.downloads import Downloads
from ..core.report import Report
from ..core.scenes.store import MANIFEST_NAME, is_archive
from ..core.settings.addresses import REMOTE
from ..core.settings.blocks import Block
from ..core.settings.kinds import Place
from ..core.sources.archive_selection import Selection
from ..core.sources.archive_settings import ArchiveImagery
from ..core.sources.local import raster_paths
from ..core.sources.settings import RasterImagery, TargetGrid
from ..core.sources.tiles.settings import TileImagery
from ..core.tasks.registry import TASKS
from .features import file_of
from .host import QgisHost
from .layers import RENDERED, Keys, Raster, chosen_features, chosen_raster, imagery_of
from .parameters import AUTO, Given
from .shown import groups_of, ticked_layers
from .web_layers import XYZ

LONGEST_NAME = 24
FEATURES_USED = ("LABELS", "LABELS_AFTER", "ANNOTATED_AREA", "AOI", "SPLIT_POLYGONS")
RASTERS_USED = ("LABEL_RASTER", "LABEL_RASTER_AFTER")
TILE_PLACE = re.compile(r"\{(z|q)\}")


def imagery_keys(given: Given, task: str) -> list[Keys]:
    first = given.at_most_one("IMAGERY", "IMAGERY_PATH", "IMAGERY_GROUP")
    if first is None:
        return []
    rasters = [_first(given, first)]
    from_archive = rasters[0].keys.get("type") == "archive"
    for name in ("DATE", "DATE_AFTER", "TIME_STEP"):
        if given.text(name) not in (None, AUTO) and not from_archive:
            raise RecipeError(f"{name} needs a scene archive, as IMAGERY_PATH.")
    if names := TASKS[task].source_names:
        rasters.append(_after(given, rasters[0]))
    if given.has("MORE_IMAGERY"):
        rasters += (imagery_of(layer, given) for layer in given.read("LayerList", "MORE_IMAGERY"))
    sources = [raster.keys for raster in rasters]
    if bands := given.parts("BANDS"):
        sources = _with_bands(sources, bands)
    if len(sources) == 1:
        return sources
    if not names and given.text("COMBINE") in (None, "mosaic"):
        if any("type" in source for source in sources):
            raise RecipeError(
                "Only raster files can be a mosaic. Choose another COMBINE, or a group of layers."
            )
        return [sources[0] | {"path": [source["path"] for source in sources]}]
    names = names or _source_names([raster.name for raster in rasters])
    return [{"name": name, **source} for name, source in zip(names, sources, strict=True)]


def choose_zooms(sources: list[Keys], grid: Keys, given: Given) -> None:
    """For tiles, a pixel size picks the zoom. It warps them only beside a zoom or a CRS."""
    chosen = given.keys(TileImagery) or given.keys(TargetGrid)
    tiled = [source for source in sources if source.get("type") == XYZ]
    if given.has("ZOOM") and not tiled:
        raise RecipeError("ZOOM is only for XYZ tiles. For other imagery, use RESOLUTION.")
    for source in tiled:
        if not source.keys() & {"zoom", "resolution"}:
            if not chosen:
                raise RecipeError("For XYZ tiles, choose a ZOOM or a pixel size (RESOLUTION).")
            source.update(chosen)
            if source is sources[0] and grid == chosen:
                grid.clear()


def _with_bands(sources: list[Keys], bands: list[Any]) -> list[Keys]:
    """An archive's bands are names, which no raster beside it has."""
    if (kind := sources[0].get("type")) in (XYZ, RENDERED):
        raise RecipeError("Tiles and drawn layers are red, green and blue, so leave BANDS empty.")
    return [s | {"bands": bands} if s.get("type") == kind else s for s in sources]


def _first(given: Given, name: str) -> Raster:
    if name == "IMAGERY_GROUP":
        _refuse_labels_in_group(given)
        return Raster("image", {"type": RENDERED, "layer": given.text(name)}, {})
    if name == "IMAGERY_PATH" and given.flag("AS_SHOWN"):
        raise RecipeError("AS_SHOWN needs a layer, as IMAGERY.")
    return chosen_raster(given, name, is_imagery=True) if name == "IMAGERY" else _from_path(given)


def _refuse_labels_in_group(given: Given) -> None:
    group = groups_of(given.context.project()).get(given.text("IMAGERY_GROUP") or "")
    used = [chosen_features(given, name)[0] for name in FEATURES_USED if given.has(name)]
    used += [given.read("RasterLayer", name) for name in RASTERS_USED if given.has(name)]
    used += given.read("LayerList", "MORE_LABELS") if given.has("MORE_LABELS") else []
    sources = {_place_of(layer) for layer in used if layer is not None}
    for layer in () if group is None else ticked_layers(group):
        if _place_of(layer) in sources:
            raise RecipeError(
                f"{layer.name()} is in the group, so it would be painted into the images that it "
                "describes. Untick it, or move it out of the group."
            )


def _place_of(layer: Any) -> Any:
    return (hasattr(layer, "fields") and file_of(layer)) or layer.source()


def _after(given: Given, before: Raster) -> Raster:
    chosen = given.at_most_one("IMAGERY_AFTER", "DATE_AFTER")
    if chosen is None:
        raise RecipeError("Choose the imagery after: IMAGERY_AFTER, or DATE_AFTER in an archive.")
    if chosen == "IMAGERY_AFTER":
        return chosen_raster(given, chosen, is_imagery=True)
    if not given.has("DATE"):
        raise RecipeError("DATE_AFTER needs the date before, as DATE.")
    return Raster("after", before.keys | {"date": given.text(chosen)}, {})


def _from_path(given: Given) -> Raster:
    text = given.text("IMAGERY_PATH") or ""
    if TILE_PLACE.search(text):
        return Raster("image", {"type": XYZ, "url_template": text, "tile_size": None}, {})
    path = Path(text.strip()).expanduser()
    folder = path.parent if path.name == MANIFEST_NAME else path
    if REMOTE.search(text) or not is_archive(folder):
        return Raster("image", {"path": text}, {})
    return Raster(
        "image", {"type": "archive", "path": str(folder)} | given.keys(ArchiveImagery), {}
    )


def _source_names(titles: Sequence[str]) -> tuple[str, ...]:
    """Turn layer names into folder names."""
    names: list[str] = []
    for number, title in enumerate(titles, 1):
        name = "_".join(re.findall("[a-z0-9]+", title.lower()))[:LONGEST_NAME] or "image"
        is_taken = name in (*names, "mask") or name.endswith("_world")
        names.append(f"{name}-{number}" if is_taken else name)
    return tuple(names)


def fit_to_file(
    source: Keys, folder: Path, image_format: Any, host: QgisHost, *, is_further: bool
) -> str | None:
    """Stretch what a picture cannot hold. Return the source's CRS."""
    plain = {key: value for key, value in source.items() if key != "type"}
    if source.get("type") == "archive":
        archive = Block(ArchiveImagery).parse(plain, Place("imagery", Path.cwd()))
        _stretch_for(image_format, source, host)
        return Selection(archive, Report()).profile.grid.crs
    if source.get("type") == RENDERED:
        return host.drawing(str(source["layer"]).strip()).sight.grid.crs
    if source.get("type", "geotiff") != "geotiff":
        return None  # such as tiles, whose areas people give in degrees
    settings = Block(RasterImagery).parse(plain, Place("imagery", Path.cwd()))
    with Downloads(host).storage_of(raster_paths(settings.path, folder)[0]).opened() as dataset:
        dtypes, stated = dataset.dtypes, dataset.crs or dataset.gcps[1]
        own_crs = stated and stated.to_wkt()
    if is_further and len(dtypes) < max(settings.bands or [0]):
        del source["bands"]  # such as heights beside chosen colours
    if set(dtypes) != {"uint8"}:
        _stretch_for(image_format, source, host)
    return str(settings.crs or own_crs or "") or None


def _stretch_for(image_format: Any, source: Keys, host: QgisHost) -> None:
    if image_format in PICTURE_FORMATS and "stretch" not in source:
        source["stretch"] = {}
        host.show(["The imagery is stretched to 8 bits, from its 2nd to its 98th percentile."])

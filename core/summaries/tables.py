"""The facts and tables that `info`, the card and the audit report show, as plain text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import crs
from ..collection.collection import Collection
from ..collection.compatibility import shared_properties
from ..collection.sites import Site, SitePatch
from ..dataset.footprints import can_have_footprints, feature_collection, footprint_features
from ..dataset.header import SourceRecord
from ..dataset.manifest import Manifest
from ..dataset.members import split_entries
from ..dataset.moments import STATISTICS
from ..dataset.split_lists import ALL_PATCHES, SPLITS, Split
from ..errors import InputError, join_names
from ..tasks.registry import task_class

Table = list[list[str]]  # the header first


def table_lines(table: Table) -> list[str]:
    """Format a table, with the first column aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in table
    ]


def band_table(stats: Mapping[str, Any]) -> Table:
    rows = [["band", *STATISTICS]]
    for name, source in stats["sources"].items():
        prefix = f"{name} " if len(stats["sources"]) > 1 else ""
        for index, band in enumerate(source["bands"]):
            rows.append(
                [prefix + band, *(_format_number(source[key][index]) for key in STATISTICS)]
            )
    if "targets" in stats:
        rows.append(["target", *(_format_number(stats["targets"][key]) for key in STATISTICS)])
    return rows


def class_table(balance: Mapping[str, Mapping[str, Any]]) -> Table:
    """Return one column per entry of `balance`. The first entry must name every class."""
    header = ["class", *(key.replace("_", " ") for key in balance)]
    names = next(iter(balance.values()))
    return [
        header,
        *([name, *(_format_number(t.get(name, 0)) for t in balance.values())] for name in names),
    ]


def balance_by_split(manifest: Manifest, split: Split | None) -> Table | None:
    """Return how much of each class the dataset and each of its splits hold."""
    if not manifest.target:
        return None
    task = task_class(manifest.task)
    overall = task.class_balance(manifest, split_entries(manifest, ALL_PATCHES))
    unit = next(iter(overall), None)
    if unit is None or not overall[unit]:
        return None
    columns = {f"{ALL_PATCHES} {unit}": overall[unit]}
    entries = dict(zip(manifest.names(), manifest.entries, strict=True))
    for split_name, names in split.lists.items() if split else ():
        listed = [entries[name] for name in names if name in entries]
        columns[split_name] = task.class_balance(manifest, listed)[unit]
    return class_table(columns)


def source_text(source: SourceRecord) -> str:
    bands: Sequence[str] = source.bands
    name = source.product_id or source.source_type or source.name
    return f"{name}: {source.dtype}, bands {', '.join(bands)}" if bands else str(name)


def grid_text(manifest: Manifest) -> str | None:
    grid = manifest.grid
    if grid is None:
        return None
    width, height = grid.pixel_size
    try:
        unit = crs.parse(grid.crs).axis_info[0].unit_name
        return f"{crs.display_name(grid.crs)}, pixels of {width:.6g} x {height:.6g} ({unit})"
    except InputError:
        return f"an unknown CRS, pixels of {width:.6g} x {height:.6g}"


def _format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def dataset_facts(manifest: Manifest) -> list[tuple[str, str]]:
    """Return the title and text of each main fact about a dataset."""
    size, count = manifest.patch_size, f"{len(manifest.entries):,}"
    patches = f"{count} of {size} x {size} pixels" if size else count
    classes = task_class(manifest.task).classes(manifest) if manifest.target else {}
    if manifest.ignore_index is not None and manifest.target.dtype:
        classes[manifest.ignore_index] = "(ignored)"
    rows = [
        ("Task", manifest.task if manifest.target else "images only"),
        ("Patches", patches if manifest.complete else f"{patches}, unfinished"),
        *(("Imagery", source_text(source)) for source in manifest.sources),
        *(("Stretch", text) for text in _stretches(manifest)),
        ("Grid", grid_text(manifest)),
        ("Classes", classes and join_names((f"{n} = {name}" for n, name in classes.items()), 256)),
        ("Made by", _made_by(manifest)),
    ]
    return [(name, text) for name, text in rows if text]


def _stretches(manifest: Manifest) -> Iterator[str]:
    for name, notes in manifest.extension.source_notes.items():
        if isinstance(limits := notes.get("stretch"), dict):
            yield f"{name} to 8 bits, with 0 at {limits.get('min')} and 255 at {limits.get('max')}"


def _made_by(manifest: Manifest) -> str:
    if manifest.extension:
        tool = f"Patchmill {manifest.extension.version}"
    else:
        tool = f"mapcv {manifest.mapcv_version or ''}"
    return f"{tool.strip()}, manifest version {manifest.stored_version}"


def collection_facts(collection: Collection, patches: Sequence[SitePatch]) -> list[tuple[str, str]]:
    """Return the title and text of each main fact about a collection."""
    first, counts = collection.manifests[0], Counter(patch.split for patch in patches)
    shared, size = shared_properties(first), first.patch_size
    names = {**collection.classes}
    if collection.ignore_index is not None and first.target.dtype:
        names[collection.ignore_index] = "(ignored)"
    method = "dealt by whole site" if collection.sites[0].site_split else "as in each site"
    splits = [f"{name or 'in none'} {counts[name]:,}" for name in (*SPLITS, None) if counts[name]]
    rejected = sum(len(site.decisions.rejected) for site in collection.sites)
    rows = [
        ("Task", shared["task"]),
        ("Sites", f"{len(collection.sites):,}"),
        ("Patches", f"{len(patches):,}" + f" of {size} x {size} pixels" * bool(size)),
        ("Imagery", f"{shared['data type']}, {shared['number of bands']} bands"),
        ("Classes", join_names((f"{n} = {name}" for n, name in names.items()), 256) * bool(names)),
        ("Splits", f"{join_names(splits)}; {method}" if collection.is_split else "none"),
        ("Review", f"{rejected:,} rejected, and not counted" * bool(rejected)),
    ]
    return [(name, text) for name, text in rows if text]


def site_table(collection: Collection, patches: Sequence[SitePatch]) -> Table:
    counts = Counter(
        (m.site.name, split_name) for m in patches for split_name in (m.split, ALL_PATCHES)
    )
    splits = (ALL_PATCHES, *SPLITS) if collection.is_split else (ALL_PATCHES,)
    rows = [["site", "patches", *splits[1:], "CRS"]]
    for site in collection.sites:
        grid = site.manifest.grid
        crs_name = (
            crs.display_name(grid.crs) if grid and can_have_footprints(site.manifest) else "-"
        )
        rows.append(
            [site.name, *(f"{counts[site.name, split_name]:,}" for split_name in splits), crs_name]
        )
    return rows


def classes_by_split(collection: Collection, patches: Sequence[SitePatch]) -> Table | None:
    """Return how much of each class a collection and each of its splits hold."""
    overall = collection.class_balance(patches)
    unit = next(iter(overall), None)
    if unit is None or not overall[unit]:
        return None
    columns = {f"{ALL_PATCHES} {unit}": overall[unit]}
    for split_name in SPLITS if collection.is_split else ():
        columns[split_name] = collection.class_balance(
            [m for m in patches if m.split == split_name]
        )[unit]
    return class_table(columns)


def collection_footprints(collection: Collection) -> str:
    """Return the footprints of all sites' patches as GeoJSON."""
    return feature_collection(f for site in collection.sites for f in _footprints(site))


def _footprints(site: Site) -> Iterator[dict[str, Any]]:
    if can_have_footprints(site.manifest):
        for feature in footprint_features(site.renumbered, site.splits, site.decisions.rejected):
            properties = feature["properties"]
            properties.update(filename=site.patch_name(properties["filename"]), site=site.name)
            yield feature

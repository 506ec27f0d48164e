"""The facts and tables that `info`, the card and the audit report show, as plain text.

The card is a dataset's README.md. A site is one of the datasets that a collection joins.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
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
        "  ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])]).rstrip()
        for name, *values in table
    ]


def summary_lines(facts: Iterable[tuple[str, str]], *tables: Table | None) -> list[str]:
    """Format titled facts, followed by tables."""
    lines = [f"{title:<9}{text}" for title, text in facts if text]
    for table in filter(None, tables):
        lines += ["", *table_lines(table)]
    return lines


def band_table(stats: Mapping[str, Any]) -> Table:
    """Return a row of statistics for each band in stats.json, pooled over a stack's steps."""
    rows = [["band", *STATISTICS]]
    for name, block in stats["sources"].items():
        source = block.get("pooled", block)
        prefix = f"{name} " if len(stats["sources"]) > 1 else ""
        for index, band in enumerate(source["bands"]):
            rows.append([prefix + band, *(_format_number(source[k][index]) for k in STATISTICS)])
    if "targets" in stats:
        rows.append(["target", *(_format_number(stats["targets"][key]) for key in STATISTICS)])
    return rows


def class_table(balance: Mapping[str, Mapping[str, Any]]) -> Table:
    """Return one column per entry of `balance`. The first entry must name every class."""
    header = ["class", *(key.replace("_", " ") for key in balance)]
    columns = list(balance.values())
    rows = ([name, *(_format_number(c.get(name, 0)) for c in columns)] for name in columns[0])
    return [header, *rows]


def dataset_balance(manifest: Manifest, split: Split | None) -> Table | None:
    """Return how much of each class a dataset and each of its splits hold."""
    if not manifest.target:
        return None
    entries = dict(zip(manifest.names(), manifest.entries, strict=True))
    lists = split.lists if split else {}
    by_split = {key: [entries[n] for n in names if n in entries] for key, names in lists.items()}
    count_classes = partial(task_class(manifest.task).class_balance, manifest)
    return _balance_table(count_classes, split_entries(manifest, ALL_PATCHES), by_split)


def collection_balance(collection: Collection, patches: Sequence[SitePatch]) -> Table | None:
    """Return how much of each class a collection and each of its splits hold."""
    splits = SPLITS if collection.is_split else ()
    by_split = {split: [patch for patch in patches if patch.split == split] for split in splits}
    return _balance_table(collection.class_balance, patches, by_split)


def _balance_table(
    count_classes: Callable[[Any], dict[str, Any]],
    patches: Sequence[Any],
    by_split: Mapping[str, Any],
) -> Table | None:
    """Return a class table with a column for all patches and one for each split."""
    totals = count_classes(patches)
    unit = next(iter(totals), None)
    if unit is None or not totals[unit]:
        return None
    columns = {split: count_classes(members)[unit] for split, members in by_split.items()}
    return class_table({f"{ALL_PATCHES} {unit}": totals[unit]} | columns)


def source_text(source: SourceRecord) -> str:
    name = source.product_id or source.source_type or source.name
    return f"{name}: {source.dtype}, bands {', '.join(source.bands)}" if source.bands else name


def _grid_text(manifest: Manifest) -> str | None:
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
    patches = _patches_text(len(manifest.entries), manifest.patch_size)
    classes = task_class(manifest.task).classes(manifest) if manifest.target else {}
    rows = [
        ("Task", manifest.task if manifest.target else "images only"),
        ("Patches", patches if manifest.complete else f"{patches}, unfinished"),
        *(("Imagery", source_text(source)) for source in manifest.sources),
        *(("Stretch", text) for text in _stretch_texts(manifest)),
        ("Grid", _grid_text(manifest)),
        ("Classes", _classes_text(classes, manifest.ignore_index, manifest)),
        ("Made by", _made_by(manifest)),
    ]
    return [(name, text) for name, text in rows if text]


def _patches_text(count: int, size: int | None) -> str:
    return f"{count:,} of {size} x {size} pixels" if size else f"{count:,}"


def _classes_text(classes: dict[int, str], ignore_index: int | None, manifest: Manifest) -> str:
    if ignore_index is not None and manifest.target.dtype:
        classes = classes | {ignore_index: "(ignored)"}
    return join_names((f"{n} = {name}" for n, name in classes.items()), 256) if classes else ""


def _stretch_texts(manifest: Manifest) -> Iterator[str]:
    for name, notes in manifest.extension.source_notes.items():
        if isinstance(limits := notes.get("stretch"), dict):
            yield f"{name} to 8 bits, with 0 at {limits.get('min')} and 255 at {limits.get('max')}"


def _made_by(manifest: Manifest) -> str:
    if manifest.extension:
        tool = f"Patchmill {manifest.extension.version}"
    else:
        tool = f"mapcv {manifest.mapcv_version or ''}"
    return f"{tool.strip()}, manifest version {manifest.stored_version}"


def content_facts(collection: Collection, patch_count: int) -> list[tuple[str, str]]:
    """Return the title and text of the facts that no split or review decision changes."""
    first = collection.manifests[0]
    if collection.is_single:
        return dataset_facts(first)
    properties, failed_count = shared_properties(first), len(collection.listing.failed)
    failed_text = f", and {failed_count:,} without patches" if failed_count else ""
    rows = [
        ("Task", properties["task"]),
        ("Sites", f"{len(collection.sites):,}{failed_text}"),
        ("Patches", _patches_text(patch_count, first.patch_size)),
        ("Imagery", f"{properties['data type']}, {properties['number of bands']} bands"),
        ("Classes", _classes_text(collection.classes, collection.ignore_index, first)),
    ]
    return [(name, text) for name, text in rows if text]


def collection_facts(collection: Collection, patches: Sequence[SitePatch]) -> list[tuple[str, str]]:
    """Return the title and text of each main fact about a collection."""
    counts, is_whole = Counter(patch.split for patch in patches), collection.sites[0].site_split
    method = "each site is in one split" if is_whole else "each site is divided between them"
    splits = [f"{name or 'in none'} {counts[name]:,}" for name in (*SPLITS, None) if counts[name]]
    rejected = sum(len(site.decisions.rejected) for site in collection.sites)
    return [
        *content_facts(collection, len(patches)),
        ("Splits", f"{join_names(splits)}; {method}" if collection.is_split else "none"),
        *([("Review", f"{rejected:,} rejected, and not counted")] if rejected else []),
    ]


def site_table(collection: Collection, patches: Sequence[SitePatch]) -> Table:
    """Return a row for each site, with its patch counts and its CRS."""
    counts = Counter((p.site, split) for p in patches for split in (p.split, ALL_PATCHES))
    splits = SPLITS if collection.is_split else ()
    rows = [["site", "patches", *splits, "CRS"]]
    for site in collection.sites:
        grid = site.manifest.grid if can_have_footprints(site.manifest) else None
        count_texts = [f"{counts[site, split]:,}" for split in (ALL_PATCHES, *splits)]
        rows.append([site.name, *count_texts, crs.display_name(grid.crs) if grid else "-"])
    return rows


def collection_footprints(collection: Collection) -> str:
    """Return the footprints of all sites' patches as GeoJSON."""
    return feature_collection(f for site in collection.sites for f in _footprints(site))


def _footprints(site: Site) -> Iterator[dict[str, Any]]:
    if can_have_footprints(site.manifest):
        for feature in footprint_features(site.renumbered, site.splits, site.decisions.rejected):
            properties = feature["properties"]
            properties.update(filename=site.patch_name(properties["filename"]), site=site.name)
            yield feature

"""A collection described: its facts, its sites and classes as tables, and its footprints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from .. import crs
from ..dataset.footprints import can_have_footprints, feature_collection, footprint_features
from ..dataset.split_lists import EVERY_PATCH, SPLITS
from ..errors import listing
from .collection import Collection, Member, Site
from .fitting import traits
from .tables import Table, class_table


def collection_facts(collection: Collection, members: Sequence[Member]) -> list[tuple[str, str]]:
    first, counts = collection.manifests[0], Counter(member.split for member in members)
    shared, size = traits(first), first.patch_size
    names = {**collection.classes}
    if collection.ignore_index is not None and first.target.get("dtype"):
        names[collection.ignore_index] = "(ignored)"
    how = "dealt by whole site" if collection.sites[0].whole_split else "as in each site"
    splits = [f"{part or 'in none'} {counts[part]:,}" for part in (*SPLITS, None) if counts[part]]
    rejected = sum(len(site.decisions.rejected) for site in collection.sites)
    rows = [
        ("Task", shared["task"]),
        ("Sites", f"{len(collection.sites):,}"),
        ("Patches", f"{len(members):,}" + f" of {size} x {size} pixels" * bool(size)),
        ("Imagery", f"{shared['data type']}, {shared['number of bands']} bands"),
        ("Classes", listing((f"{n} = {name}" for n, name in names.items()), 256) * bool(names)),
        ("Splits", f"{listing(splits)}; {how}" if collection.is_split else "none"),
        ("Review", f"{rejected:,} rejected, and not counted" * bool(rejected)),
    ]
    return [(name, text) for name, text in rows if text]


def site_table(collection: Collection, members: Sequence[Member]) -> Table:
    counts = Counter((m.site.name, part) for m in members for part in (m.split, EVERY_PATCH))
    parts = (EVERY_PATCH, *SPLITS) if collection.is_split else (EVERY_PATCH,)
    rows = [["site", "patches", *parts[1:], "CRS"]]
    for site in collection.sites:
        grid = site.manifest.grid
        place = crs.title(grid.crs) if grid and can_have_footprints(site.manifest) else "-"
        rows.append([site.name, *(f"{counts[site.name, part]:,}" for part in parts), place])
    return rows


def classes_by_split(collection: Collection, members: Sequence[Member]) -> Table | None:
    whole = collection.balance(members)
    unit = next(iter(whole), None)
    if unit is None or not whole[unit]:
        return None
    columns = {f"{EVERY_PATCH} {unit}": whole[unit]}
    for part in SPLITS if collection.is_split else ():
        columns[part] = collection.balance([m for m in members if m.split == part])[unit]
    return class_table(columns)


def collection_footprints(collection: Collection) -> str:
    return feature_collection(f for site in collection.sites for f in _footprints(site))


def _footprints(site: Site) -> Iterator[dict[str, Any]]:
    if can_have_footprints(site.manifest):
        for feature in footprint_features(site.renumbered, site.splits, site.decisions.rejected):
            own = feature["properties"]
            own.update(filename=site.patch_name(own["filename"]), site=site.name)
            yield feature

"""Matching a request's sites to those of its archive, so that no download is lost or repeated.

A site that was moved leaves a former site: its old place, whose scenes stay but are not cut.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from .area import PRECISION, SceneArea
from .sites import FORMER_SITES_KEY, ArchiveSite, recorded_sites, site_of_grid
from .store import Row

SAME_PLACE_DEGREES, SAME_AREA_TOLERANCE = 5 * PRECISION, 0.01


def with_recorded_sites(area: SceneArea, manifest: dict[str, Any]) -> SceneArea:
    """Add an archive's other sites to an area, and find those that were renamed or moved."""
    former = recorded_sites(manifest, FORMER_SITES_KEY)
    unmatched = {name.casefold(): site for name, site in recorded_sites(manifest).items()}
    sites, new_sites = [], []
    for site in area.sites:
        if (old := unmatched.get(site.name.casefold())) and _is_same_place(old, site):
            del unmatched[site.name.casefold()]
            sites.append(replace(old, days=site.days, lacks_date=site.lacks_date))
        else:
            sites.append(site)
            new_sites.append(site)
    renamed = _new_names(new_sites, list(unmatched.values()), list(former.values()))
    former_sites = [site for name, site in former.items() if name not in renamed]
    others, taken = [], {site.name.casefold() for site in new_sites}
    for old in [site for site in unmatched.values() if site.name not in renamed]:
        if old.name.casefold() in taken:
            renamed[old.name] = f"{old.name}_{old.short_digest}"
            former_sites.append(replace(old, name=renamed[old.name]))
        else:
            others.append(old)
    return replace(
        area,
        sites=tuple(sites),
        other_sites=tuple(others),
        former_sites=tuple(former_sites),
        renamed=renamed,
    )


def _new_names(
    sites: Sequence[ArchiveSite], unmatched: Sequence[ArchiveSite], former: Sequence[ArchiveSite]
) -> dict[str, str]:
    """Return, by old name, the new site that has taken the place of an archive's site.

    One place with other dates is another survey, and so another site.
    """
    by_place = defaultdict(list)
    for old in (*unmatched, *(replace(site, days=None) for site in former)):
        by_place[old.digest, old.days].append(old.name)
    return {
        names.pop(0): site.name
        for site in sites
        if (names := by_place[site.digest, site.days] or by_place[site.digest, None])
    }


def _is_same_place(first: ArchiveSite, second: ArchiveSite) -> bool:
    """Compare loosely, so that saving the layer in another CRS or format moves no site."""
    shapes = first.shape, second.shape
    if np.ptp(shapely.bounds(shapes), axis=0).max() > SAME_PLACE_DEGREES:
        return False
    return bool(shapely.symmetric_difference(*shapes).area <= SAME_AREA_TOLERANCE * shapes[0].area)


def with_renamed_grids(manifest: dict[str, Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    grids = {
        sensor: {_grid_name(name, renamed): record for name, record in records.items()}
        for sensor, records in manifest.get("grids", {}).items()
    }
    return manifest | {"grids": grids}


def renamed_rows(rows: dict[str, Row], renamed: Mapping[str, str]) -> dict[str, Row]:
    """Return an archive's rows under their sites' new names. Their files stay where they are."""

    def rename(row: Row) -> Row:
        if site_of_grid(old := row.get("grid") or "") not in renamed:
            return row
        new = _grid_name(old, renamed)
        return row | {"grid": new, "key": row["key"].replace(f"/{old}/", f"/{new}/", 1)}

    return {row["key"]: row for row in map(rename, rows.values())}


def _grid_name(name: str, renamed: Mapping[str, str]) -> str:
    site = site_of_grid(name)
    return renamed.get(site, site) + name.removeprefix(site)

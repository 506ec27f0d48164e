"""The sites of an archive: places that each have their own grid and their own dates.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from shapely import Geometry

from .. import crs
from ..catalog import lonlat
from ..catalog.stac import PARSE_ERRORS
from ..dataset.site_names import is_safe_name
from ..errors import DatasetError, join_names, pluralize
from ..vector.geometry import object_array
from ..vector.sites import KEY_LENGTH, FeatureSite
from .store import EXTENSION_KEY, FIRST_DAY_FIELD, LAST_DAY_FIELD, NAME_FIELD, Row
from .time_windows import Days

FORMER_SITES_KEY, DATE_FIELDS_KEY = "formerSites", "siteDateFields"  # of the manifest
DECIMALS = 10  # of a degree
MAX_NAMED = 20
FIGURES = re.compile(r" is [\d.]+%,")


@dataclass(frozen=True, eq=False)
class ArchiveSite:
    """A polygon, or a point with the size of its square."""

    name: str  # also that of its grid
    key: str  # identifies its feature in the request's layer
    shape: Geometry  # in longitude and latitude
    size: float | None = None  # the square's side in metres
    days: Days | None = None  # its own dates, if the request takes them from a field
    lacks_date: bool = False  # whether that field is empty

    @property
    def feature(self) -> FeatureSite:
        feature = FeatureSite(self.name, self.key, self.shape, crs.WGS84, self.size, {})
        west, _, east, _ = self.shape.bounds
        if east - west <= 180:
            return feature
        zone = feature.metric_crs  # in degrees, the antimeridian cuts it in two
        return replace(feature, shape=lonlat.to_crs(self.shape, zone), crs=zone)

    @cached_property
    def outline(self) -> Geometry:
        """The polygon or the square, in longitude and latitude."""
        if not self.size:
            return self.shape
        return lonlat.from_polygons(object_array([self.feature.outline(crs.WGS84)]))

    @cached_property
    def digest(self) -> str:
        """A hash of the shape, for detecting that the site has moved."""
        units = np.rint(shapely.get_coordinates(self._rounded) * 10**DECIMALS)
        return hashlib.sha256(units.astype("<i8").tobytes()).hexdigest()[:KEY_LENGTH]

    @property
    def short_digest(self) -> str:
        return self.digest[:8]

    @property
    def _rounded(self) -> Geometry:
        return shapely.transform(self.shape, lambda xy: xy.round(DECIMALS))

    def record(self) -> dict[str, Any]:
        days = self.days and list(map(str, self.days))
        optional = {"size": self.size, "days": days, "lacksDate": self.lacks_date}
        wkt = shapely.to_wkt(self._rounded, rounding_precision=DECIMALS)
        return {"key": self.key, "shape": wkt} | {k: v for k, v in optional.items() if v}

    @classmethod
    def from_record(cls, name: str, record: dict[str, Any]) -> ArchiveSite:
        size, days = record.get("size"), record.get("days")
        shape = shapely.from_wkt(record["shape"])
        if shape.is_empty or not is_safe_name(name):  # it becomes the name of a folder
            raise ValueError(name)
        days = Days(*map(date.fromisoformat, days)) if days else None
        size = float(size) if size else None
        return cls(name, str(record["key"]), shape, size, days, bool(record.get("lacksDate")))


def recorded_sites(manifest: Mapping[str, Any], key: str = "sites") -> dict[str, ArchiveSite]:
    """Return an archive's sites by name. An archive of one area has none."""
    try:
        records = (manifest.get(EXTENSION_KEY) or {}).get(key) or {}
        return {name: ArchiveSite.from_record(name, record) for name, record in records.items()}
    except PARSE_ERRORS:
        raise DatasetError("The archive's manifest is damaged: a site is malformed.") from None


def site_of_grid(grid_name: str | None) -> str:
    """Return the name of a grid's site. One that spans zones has grids like plot_7.32633."""
    return (grid_name or "").partition(".")[0]


def rows_by_site(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[site_of_grid(row.get("grid"))].append(row)
    return dict(groups)


def sites_geojson(sites: Iterable[ArchiveSite]) -> str:
    """Return the sites as a layer that a request or a recipe can name."""
    features = []
    for site in sites:
        properties = {NAME_FIELD: site.name}
        if site.days:
            first, last = map(str, site.days)
            properties |= {FIRST_DAY_FIELD: first, LAST_DAY_FIELD: last}
        geometry = site.shape.__geo_interface__
        features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    return json.dumps({"type": "FeatureCollection", "features": features})


def empty_sites(sites: Iterable[ArchiveSite], rows: Iterable[Row]) -> dict[str, str]:
    """Return, by name, why each site without imagery has none."""
    groups = rows_by_site(rows)
    reasons = ((site.name, empty_reason(site, groups.get(site.name, ()))) for site in sites)
    return {name: reason for name, reason in reasons if reason}


def empty_reason(site: ArchiveSite, rows: Sequence[Row]) -> str | None:
    """Return why a site with these rows has no imagery, or None if it has some."""
    if site.lacks_date:
        return "its date is empty"
    by_status = defaultdict(list)
    for row in rows:
        if is_in_days(row, site.days):
            by_status[row["status"]].append(row)
    if any(row.get("validFraction") != 0 for row in by_status["acquired"]):
        return None
    if failed := by_status["failed"]:
        return f"its download failed ({failed[0].get('error')})"
    if by_status["pending"]:
        return "it has not been fetched yet"
    if by_status["acquired"]:
        return "its scenes are all cloud or NoData there"
    if reasons := sorted({FIGURES.sub(" is", str(r.get("reason"))) for r in by_status["filtered"]}):
        return f"all its scenes are left out ({'; '.join(reasons)})"
    return "no scene covers it in its dates"


def is_in_days(row: Row, days: Days | None) -> bool:
    """Return whether a row's scene or composite overlaps a site's own dates, if it has any."""
    first, last = (row.get("date") or row.get(key) or "" for key in ("windowStart", "windowEnd"))
    return days is None or (first <= str(days.last) and str(days.first) <= last)


def empty_site_lines(reasons: Mapping[str, str]) -> list[str]:
    """Return a heading, and a line for each reason with the names of its sites."""
    groups = defaultdict(list)
    for name, reason in reasons.items():
        groups[reason].append(name)
    lines = [f"  {join_names(names, MAX_NAMED)}: {reason}." for reason, names in groups.items()]
    if len(lines) > MAX_NAMED:
        rest = sum(map(len, list(groups.values())[MAX_NAMED:]))
        lines[MAX_NAMED:] = [f"  and {pluralize(rest, 'more site')}"]
    return [f"{pluralize(len(reasons), 'site')} without imagery:", *lines] if reasons else []

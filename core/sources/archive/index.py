"""An archive's index and sites, read once for all the sites of a job.

An archive is a folder of downloaded satellite scenes. A row is one line of its index, items.jsonl,
and describes one scene or one composite.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import shapely
from shapely import Geometry

from ...archive import store
from ...archive.reader import Archive
from ...archive.site_dates import LabelDates
from ...archive.sites import DATE_FIELDS_KEY, empty_reason, is_in_days, recorded_sites, rows_by_site
from ...archive.store import Row
from ...catalog import lonlat
from ...errors import InputError, did_you_mean
from ...formats.json_schema import TEXT, list_of
from ...vector.geometry import object_array

MIN_SHARE = 0.02  # of a place; a site that covers less only borders on it
WHOLE_SHARE = 0.9  # a square differs by about a pixel between grids


class ArchiveIndex:
    """The rows of an archive, by date. They are shared between jobs, so never change them."""

    def __init__(self, folder: Path) -> None:
        self.archive = Archive(folder)
        self.sites = recorded_sites(self.archive.manifest)
        self._rows = list(self.archive.items(None))
        self._by_site = rows_by_site(self._rows) if self.sites else {}
        self._names = list(self.sites)
        self.acquired = [row for row in self._rows if row["status"] == "acquired"]
        self.last_day = max(map(store.row_date, self.acquired), default="")

    def rows(self, sites: Sequence[str] | None) -> list[Row]:
        """Return the rows of any status: all, or those of some sites within their own dates."""
        if not sites:
            return self._rows
        name = self.archive.folder.name
        for site in sites:
            if site not in self.sites:
                raise InputError(f"{name} has no site {site}.{did_you_mean(site, self.sites)}")
        reasons = [empty_reason(self.sites[site], self._by_site.get(site, ())) for site in sites]
        if all(reasons):
            raise InputError(f"{name} has no imagery of the site, because {reasons[0]}.")
        rows = ((row, self.sites[site]) for site in sites for row in self._by_site.get(site, ()))
        return [row for row, site in rows if is_in_days(row, site.days)]

    def label_dates(self, site: str) -> LabelDates | None:
        fields = self.archive.manifest[store.EXTENSION_KEY].get(DATE_FIELDS_KEY)
        days = self.sites[site].days
        return LabelDates(tuple(fields), days) if days and list_of(TEXT)(fields) else None

    @property
    def site_pixels(self) -> int | None:
        """The side of a patch that three in four sites can fill, if the archive has sites."""
        by_sensor = self.archive.manifest.get("grids", {}).values() if self.sites else ()
        sides = sorted(min(g["width"], g["height"]) for grids in by_sensor for g in grids.values())
        return sides[len(sides) // 4] if sides else None

    @cached_property
    def orbit_coverage(self) -> dict[tuple[str, str], float]:
        """How much imagery there is, by sensor and orbit direction."""
        coverage: dict[tuple[str, str], float] = defaultdict(float)
        for row in self.acquired:
            coverage[row.get("sensor", ""), store.row_orbit(row)] += store.valid_fraction(row)
        return dict(coverage)

    def sites_at(self, outline: Geometry | None, name: str) -> tuple[str, ...]:
        """Return the one site that holds a lon/lat outline, or else all that overlap it.

        Sites with different dates can share a place, so the one named `name` comes first.
        """
        if outline is None:
            raise InputError("Its place on the Earth is unknown.")
        place = lonlat.from_polygons(object_array([outline]))
        indexes = sorted(self._tree.query(place, "intersects"))
        overlaps = shapely.area(shapely.intersection(self._tree.geometries[indexes], place))
        shares = {self._names[n]: a / place.area for n, a in zip(indexes, overlaps, strict=True)}
        if shares.get(name, 0) > MIN_SHARE:
            return (name,)
        whole = [site for site, share in shares.items() if share > WHOLE_SHARE]
        if whole:
            return (max(whole, key=shares.__getitem__),)
        sizes = {site: self.sites[site].outline.area / place.area for site in shares}
        found = tuple(s for s, share in shares.items() if share > MIN_SHARE * min(sizes[s], 1))
        if not found:
            raise InputError(f"No site of {self.archive.folder.name} lies there.")
        return found

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree([site.outline for site in self.sites.values()])


def read_index(folder: Path) -> ArchiveIndex:
    """Return an archive's index. It is read again only if one of its files has changed."""
    paths = (folder / name for name in (store.MANIFEST_NAME, store.ITEMS_NAME, store.JOURNAL_PATH))
    stats = (path.stat() for path in paths if path.is_file())
    return _read_index(folder, tuple((s.st_size, s.st_mtime_ns, s.st_ino) for s in stats))


@lru_cache(maxsize=4)
def _read_index(folder: Path, _stats: object) -> ArchiveIndex:
    return ArchiveIndex(folder)

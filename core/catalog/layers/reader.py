"""Read one year of a STAC layer on any grid, from as many items as that needs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import shapely
from shapely import Geometry

from ... import crs
from ...errors import InputError, RecipeError, join_names
from ...formats.tiff import Band
from ...grid import Bounds, Grid
from ...host import Host
from ...net.location import RemoteAddress
from ...parallel.threads import parallel_map
from ...raster.longitudes import wrap_longitudes
from ...raster.raster_file import READ_OPTION_KEYS, RasterFile
from ...raster.remote.downloads import CONNECTIONS, Downloads
from ...raster.source import Source
from ...raster.warp import KERNEL_RADIUS, footprint
from ...report import Report
from .. import lonlat
from ..signing import signing_provider
from .search import LayerClass, LayerItem, LayerSearch
from .settings import LayerSettings
from .tiles import InverseFor, elevation_surface, group_by_lattice, join, mosaic_on
from .years import COVERAGE_TOLERANCE, YearChooser, YearRequest, main_year

MAX_TILES = 2000
MARGIN_METRES = 200  # around a grid, for interpolating coarse pixels and for datum shifts


class LayerReader:
    """Opens the tiles of a layer. Call `select` first."""

    def __init__(
        self, settings: LayerSettings, host: Host, report: Report, bands: Sequence[str] = ()
    ) -> None:
        """`bands` names the bands to read; by default, all."""
        self._settings, self._host, self._report = settings, host, report
        self.layer, self.bands = settings.stac_layer, bands or settings.stac_layer.bands
        self._downloads = Downloads(host)
        self._search = LayerSearch(settings, self._downloads.client)
        self._provider = signing_provider(self._search.catalog, self._downloads.client, host)
        self._recorded_ids = settings.recorded.items if settings.recorded else ()
        self._files: dict[str, RasterFile] = {}  # by item ID
        self._imagery_year: int | None = None
        self.year: int | None = None
        self.classes: dict[int, LayerClass] = {}  # by raster value, without the unknown ones

    @property
    def title(self) -> str:
        return f"{self.layer.title} {self.year or ''}".strip()

    def select(self, area: Geometry, request: YearRequest) -> None:
        """Choose the year for a lon/lat area."""
        if area.is_empty:
            raise InputError("The area does not lie on the Earth. Check its CRS.")
        items = self._search.items_in(area)
        if not items:
            raise InputError(
                f"{self._search.catalog} has no item of {self.layer.title} in the area. Check "
                "that the collection covers this part of the world."
            )
        if self.layer.years:
            years = {item.year for item in items if item.year}
            coverage = {y: _covered_share(area, [i for i in items if i.year == y]) for y in years}
            self.year = YearChooser(self._settings, request, coverage).choose(self._report)
            self._imagery_year = main_year(request.imagery_years)
            if self._settings.recorded and not request.imagery_years:  # its files are missing
                self._imagery_year = self._settings.recorded.imagery_year
        items = self._items_in(area)
        unknown = (self.layer.nodata, *self.layer.unknown_values)
        self.classes = {v: c for item in items for v, c in item.classes.items() if v not in unknown}
        self._warn_of_gaps(area, items)

    def native_grid(self, area: Geometry) -> Grid:
        """Return the grid of a tile on the lattice that covers most of a lon/lat area."""
        items = self._items_in(area)
        item_of: dict[Source, LayerItem] = dict(zip(self._open(items), items, strict=True))
        largest = max(
            group_by_lattice(list(item_of)),
            key=lambda group: round(_covered_share(area, [item_of[f] for f in group]), 2),
        )
        return largest[0].profile.grid

    def tiles(self, grid: Grid) -> list[Source]:
        """Return the tiles in and around a grid, topmost first, each on its own grid."""
        box = _lonlat_box(grid)
        files = self._open(self._items_in(lonlat.from_bounds(box, crs.WGS84)))
        if not files:
            raise InputError(f"{self.title} misses the imagery. Check the area and its CRS.")
        tiles = [wrap_longitudes(file, box, crs.WGS84) for file in files]

        def rank(tile: Source) -> int:
            if tile.profile.product_id in self._recorded_ids:
                return 0
            # Where UTM zones overlap, the tile that needs no warping wins.
            return 1 if crs.is_same(tile.profile.grid.crs, grid.crs) else 2

        return sorted(tiles, key=rank)

    def on_grid(self, grid: Grid, resampling: str, inverse_for: InverseFor | None = None) -> Source:
        """Return the mosaic on `grid`. Classes are never interpolated."""
        tiles, layer = self.tiles(grid), self.layer
        self._warn_of_mixed_resolutions(tiles, grid)
        joined = [join(group) for group in group_by_lattice(tiles)]
        if layer.is_elevation:
            joined = [
                elevation_surface(joined, grid, _lonlat_box(grid), layer.withheld, resampling)
            ]
        source = mosaic_on(
            grid, joined, "nearest" if layer.has_classes else resampling, inverse_for
        )
        source.profile = replace(
            source.profile,
            source_type="stac_layer",
            product_id=self.title,
            fingerprint=self._fingerprint(tiles),
            credit=layer.credit.format(year=self.year),
            years=(self.year,) if self.year else (),
        )
        return source

    def _items_in(self, area: Geometry) -> list[LayerItem]:
        """Return the year's items. Recorded ones come first, and others only if they add ground."""
        items = {item.id: item for item in self._search.items_in(area) if item.year == self.year}
        recorded = [items.pop(name) for name in self._recorded_ids if name in items]
        rest = area.difference(shapely.union_all([item.footprint for item in recorded]))
        return recorded + [item for item in items.values() if item.footprint.intersects(rest)]

    def _open(self, items: Sequence[LayerItem]) -> list[RasterFile]:
        if len(items) > MAX_TILES:
            raise InputError(
                f"The area needs {len(items):,} tiles of {self.title}, and at most {MAX_TILES:,} "
                "are read. Use a smaller area."
            )
        new = [item for item in items if item.id not in self._files]
        opened = parallel_map(lambda item, _: self._open_item(item), new, self._host, CONNECTIONS)
        self._files |= dict(zip((item.id for item in new), opened, strict=True))
        return [self._files[item.id] for item in items]

    def _open_item(self, item: LayerItem) -> RasterFile:
        layer, client = self.layer, self._downloads.client
        signer = partial(self._provider.sign, item.asset) if self._provider else None
        try:
            address = RemoteAddress(item.asset.href, client, from_user=False, signer=signer)
        except RecipeError as error:
            raise InputError(f"The asset '{layer.asset}' of {item.id}: " + str(error)) from None
        file = RasterFile(
            self._downloads.open_remote(address),
            self._report,
            key=layer.title,
            bands=[layer.bands.index(name) + 1 for name in self.bands],
            nodata=layer.nodata,
            ignore_values=layer.unknown_values,
            masks_by_alpha=False,  # NAIP's near infrared can be tagged as alpha
        )
        file.profile = replace(
            file.profile,
            product_id=item.id,
            bands=tuple(map(Band, self.bands)),
            categorical=frozenset([0] if layer.has_classes else []),
            nodata=math.nan if layer.nodata is None else layer.nodata,
        )
        return file

    def _fingerprint(self, tiles: Sequence[Source]) -> dict[str, Any]:
        record = {
            "catalog": self._search.catalog,
            "collection": self._settings.collection,
            "year": self.year,
            "imagery_year": self._imagery_year,
            "items": [tile.profile.product_id for tile in tiles],
        }
        files = [
            {k: v for k, v in tile.profile.fingerprint.items() if k not in READ_OPTION_KEYS}
            for tile in tiles
        ]
        return {"stac": record, "files": files, "bands": list(self.bands)}

    def _warn_of_gaps(self, area: Geometry, items: Sequence[LayerItem]) -> None:
        if (share := _covered_share(area, items)) < 1 - COVERAGE_TOLERANCE:
            withheld = self.layer.withheld
            is_sea = self.layer.is_elevation and not (withheld and shapely.box(*withheld) & area)
            rest = "taken to be sea, at 0 m" if is_sea else "missing"
            self._report.warn(f"{self.title} covers {share:.0%} of the area. The rest is {rest}.")

    def _warn_of_mixed_resolutions(self, tiles: Sequence[Source], grid: Grid) -> None:
        grids = [tile.profile.grid for tile in tiles if footprint(tile.profile.grid, grid).area]
        sizes = sorted({round(g.pixel_size[1], 2) for g in grids if not crs.is_in_degrees(g.crs)})
        if len(sizes) > 1:
            self._report.warn(
                f"{self.title} has pixels of {join_names(f'{size:g}' for size in sizes)} m in this "
                "area. All are resampled to one grid, so some patches are sharper than others."
            )


def _covered_share(area: Geometry, items: Sequence[LayerItem]) -> float:
    covered = shapely.union_all([item.footprint for item in items])
    return float(area.intersection(covered).area / area.area)


def _lonlat_box(grid: Grid) -> Bounds:
    """Return the box around a grid, with a margin. At the antimeridian, east exceeds 180."""
    metres = min(crs.pixel_metres(grid, (grid.width / 2, grid.height / 2)))
    padded = grid.crop(grid.window.padded(KERNEL_RADIUS + math.ceil(MARGIN_METRES / metres)))
    west, south, east, north = crs.project_bounds(padded.bounds, grid.crs, crs.WGS84) or (0,) * 4
    return west, south, east + 360 if east < west else east, north

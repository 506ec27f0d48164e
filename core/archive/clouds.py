"""Measuring the cloud over the area, from the quality band alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import rasterio
import shapely

from ..catalog import lonlat
from ..grid import Bools, Window
from ..raster.features import geometry_mask
from ..raster.sampling import may_miss_pixels
from ..vector.geometry import window_polygon
from .discovery import MatchedScene
from .grids import ArchiveGrid
from .remote_bands import FetchContext, open_bands

EQUAL_AREA = "EPSG:6933"


class CloudCover(NamedTuple):
    """A scene's coverage and cloud within the area."""

    observed_km2: float
    cloud_percent: float  # of the observed part, including cloud shadow

    @property
    def clear_km2(self) -> float:
        return self.observed_km2 * (1 - self.cloud_percent / 100)


def measure(match: MatchedScene, context: FetchContext) -> dict[str, float]:
    """Measure a scene's cloud from its quality band, and return the CloudCover as a dict."""
    quality, grid = match.scene.sensor.quality, match.grid
    if quality is None:
        raise ValueError(f"{match.scene.sensor.name} has no quality band")
    observed = cloudy = 0
    bands = open_bands(match, [quality.name], context)
    for tiles in grid.strips(bands[quality.name].extent):
        context.provider.client.stop_if_cancelled()
        window = Window.union(tiles)
        inside = _area_mask(grid, window)
        if inside.any():
            masks = quality.masks(bands[quality.name].read(window))
            inside &= ~masks.missing
            observed += int(np.count_nonzero(inside))
            cloudy += int(np.count_nonzero(inside & masks.cloud))
    pixel_km2 = (grid.record["resolutionM"] / 1000) ** 2
    return CloudCover(observed * pixel_km2, 100 * cloudy / max(observed, 1))._asdict()


def estimate(match: MatchedScene) -> CloudCover:
    """Estimate the cover from the catalogue alone, without reading a file."""
    cloud = match.scene.cloud
    if cloud is None:  # such a scene ranks last, unless the sensor knows no cloud
        cloud = 100 if match.scene.sensor.quality else 0
    return CloudCover(_covered_km2([match]), cloud)


def beyond_clearest_dates(
    matches: Iterable[MatchedScene], covers: Mapping[str, CloudCover], count: int
) -> list[MatchedScene]:
    """Return all scenes but those of the clearest dates, by site, sensor, orbit and period."""
    dates_by_window: dict[object, dict[date, list[MatchedScene]]] = defaultdict(dict)
    for match in matches:
        key = match.grid.part, match.scene.sensor.name, match.orbit, match.window.label
        dates_by_window[key].setdefault(match.scene.date, []).append(match)

    def clear_km2(same_day: Sequence[MatchedScene]) -> float:
        observed = sum(covers[match.key].observed_km2 for match in same_day)
        clear = sum(covers[match.key].clear_km2 for match in same_day)
        if len(same_day) == 1 and same_day[0].grid.part.site:
            return clear
        unique_km2 = min(observed, _covered_km2(same_day))  # neighbouring scenes overlap
        return unique_km2 * clear / observed if observed else 0

    def rank(same_day: Sequence[MatchedScene]) -> tuple[float, int]:
        site, day = same_day[0].grid.part.site, same_day[0].scene.date
        distance = site.days.distance_from_middle(day) if site and site.days else 0
        return -clear_km2(same_day), distance

    rankings = (sorted(d.values(), key=rank) for d in dates_by_window.values())
    return [match for ranking in rankings for day in ranking[count:] for match in day]


def _covered_km2(matches: Sequence[MatchedScene]) -> float:
    area = matches[0].grid.part
    covered = shapely.union_all([match.scene.footprint or area.shape for match in matches])
    return float(lonlat.to_crs(covered.intersection(area.shape), EQUAL_AREA).area / 1e6)


def _area_mask(grid: ArchiveGrid, window: Window) -> Bools:
    """Return which pixels of a window lie inside the area."""
    part = grid.area.intersection(window_polygon(grid.grid, window))
    if not part.area:
        return np.zeros(window.shape, bool)
    transform = rasterio.Affine(*grid.grid.crop(window).transform)
    is_narrow = may_miss_pixels(grid.area, min(grid.grid.pixel_size))
    return geometry_mask([part], window.shape, transform, all_touched=is_narrow, invert=True)

"""Mask a product by its quality band, and choose the product that is clearest over the area."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from ...catalog.quality import Quality
from ...errors import InputError, OutageError, ServiceError
from ...grid import Array, Bools, Window
from ...raster.sampling import sample_windows_in_area
from ...raster.source import Source
from ..area import Area
from ..base import OpenContext
from ..quality_filter import QualityFilter
from .search import SearchResult
from .settings import MAX_SCL_CLASS, ProductImagery

MAX_COMPARED_ITEMS, MAX_SAMPLE_WINDOWS = 12, 16
CLEAR_ENOUGH = 0.99  # with this share of the area clear, no further item is read

T = TypeVar("T")


class SceneMask:
    """A product's quality band, and the pixels that the settings keep."""

    def __init__(self, band: Source, quality: Quality, settings: ProductImagery) -> None:
        self._band, self._quality, self._settings = band, quality, settings
        self._filter = QualityFilter(quality, settings, band.profile.grid)

    @property
    def fingerprint(self) -> dict[str, Any]:
        return {"scl_mask": list(self._quality.cloud)} if self._settings.scl_mask else {}

    @property
    def notes(self) -> dict[str, Any]:
        settings = self._settings
        is_default_rule = settings.mask_clouds and not settings.scl_mask
        rule = {"cloud_mask": self._quality.cloud_record()} if is_default_rule else {}
        return rule | settings.masking_notes()

    def clear(self, window: Window) -> Bools:
        return self._filter.kept(window, self._read)

    def clear_share(self, area: Area) -> float:
        """Return the share of an area that is kept. A large area is sampled."""
        profile, clear, total = self._band.profile, 0, 0
        samples = sample_windows_in_area(area.window(profile), area.in_pixels(profile.grid))
        for sample, inside in islice(samples, MAX_SAMPLE_WINDOWS):
            clear += int(np.count_nonzero(inside & self.clear(sample)))
            total += int(np.count_nonzero(inside))
        return clear / max(total, 1)

    def _read(self, window: Window) -> Array:
        (values, *_), valid = self._band.read(window)
        is_known = np.ones(window.shape, bool) if valid is None else valid
        if self._quality.encoding == "classes":
            is_known = is_known & (values <= MAX_SCL_CLASS)
        return np.where(is_known, values, self._quality.fill)


def compared_count(results: Sequence[SearchResult], settings: ProductImagery) -> int:
    """Return how many results to compare over the area. With 1, the search's order decides.

    It does if the item is prescribed, if cloud is kept, or if `scl_mask` is stated as for mapcv.
    """
    is_preferred = settings.search and settings.search.prefer == results[0].item.id
    if is_preferred or settings.scl_mask is not None or not settings.mask_clouds:
        return 1
    return min(len(results), MAX_COMPARED_ITEMS)


def clearest(
    products: Iterable[T],
    count: int,
    open_mask: Callable[[T], SceneMask | None],
    context: OpenContext,
) -> T:
    """Return which of the first `count` products shows most of the area; of equals, the first.

    A catalogue's cloud value is that of the whole product, and says little about a small area.
    """
    candidates = islice(products, count)
    best = next(candidates)
    if count == 1 or context.area is None or not (mask := open_mask(best)):
        return best
    best_share = mask.clear_share(context.area)
    while best_share < CLEAR_ENOUGH and (product := next(candidates, None)):
        context.host.stop_if_cancelled()
        try:
            share = mask.clear_share(context.area) if (mask := open_mask(product)) else 0
        except OutageError:
            raise
        except (ServiceError, InputError) as error:
            context.report.warn("An item whose cloud cannot be measured is left out. " + str(error))
            continue
        if share > best_share:
            best, best_share = product, share
    return best

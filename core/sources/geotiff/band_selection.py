"""Select the bands to read from each raster file."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from rasterio.enums import ColorInterp

from ...errors import InputError, join_names
from ...raster.band_contents import alpha_is_mask
from ...raster.raster_file import alpha_band_index
from ...raster.storage import Storage
from .settings import RasterImagery

COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


class BandSelection(NamedTuple):
    bands: list[int]  # 1-based
    masks_by_alpha: bool
    notes: dict[str, Any]  # for the dataset's manifest


class _FileBands(NamedTuple):
    """A file's selected bands, and the names of all its bands by index, in lower case."""

    file_name: str
    bands: list[int]
    descriptions: dict[int, str]
    colours: dict[int, str]


class BandSelector:
    """Selects bands for each file of a source in turn. The first file sets the band order."""

    def __init__(self, storages: Sequence[Storage], settings: RasterImagery) -> None:
        self._storages, self._settings = storages, settings
        self._first: _FileBands | None = None

    def select(self, storage: Storage) -> BandSelection:
        settings = self._settings
        with storage.open() as dataset:
            all_bands, alpha = list(dataset.indexes), alpha_band_index(dataset)
            names = [(text or "").strip().casefold() for text in dataset.descriptions]
            colours = {n: c.name for n, c in enumerate(dataset.colorinterp, 1) if c in COLOURS}
        selects_alpha = alpha in (settings.bands or ())
        may_be_mask = bool(alpha) and (settings.keep_alpha or not selects_alpha)
        is_mask = may_be_mask and self._alpha_is_mask
        without_alpha = [band for band in all_bands if band != alpha]
        default_bands = without_alpha if is_mask and not settings.keep_alpha else all_bands
        bands = list(settings.bands or default_bands)
        descriptions = {band: text for band, text in enumerate(names, 1) if text}
        file = _FileBands(storage.name, bands, descriptions, colours)
        if self._first is None:
            self._first = file
        elif settings.match_bands == "name":
            bands = _match_by_name(file, self._first)
        notes = {}  # tells a later update of the dataset that these bands are not the default ones
        if is_mask and alpha in bands:
            notes = {"alpha": "channel"}
        elif alpha and not is_mask and bands == without_alpha:
            notes = {"alpha": "left out"}
        return BandSelection(bands, is_mask, notes)

    @cached_property
    def _alpha_is_mask(self) -> bool:
        """Whether alpha is a mask. The first file with conclusive samples decides for all."""
        results = (alpha_is_mask(storage) for storage in self._storages)
        return next((result for result in results if result is not None), True)


def _match_by_name(file: _FileBands, first: _FileBands) -> list[int]:
    """Return the bands named like the first file's. Without usable names, match by position."""
    has_descriptions = bool(file.descriptions or first.descriptions)
    expected, actual = (f.descriptions if has_descriptions else f.colours for f in (first, file))
    band_by_name = {text: band for band, text in actual.items()}
    has_duplicates = len(band_by_name) < len(actual) or len(set(expected.values())) < len(expected)
    shares_a_name = bool(band_by_name.keys() & set(expected.values()))
    if len(file.bands) != len(first.bands) or has_duplicates or not shares_a_name:
        return file.bands
    # An unnamed band keeps its position. 0 means that no band matches.
    matches = [
        band_by_name.get(expected.get(band, ""), position if position not in actual else 0)
        for band, position in zip(first.bands, file.bands, strict=True)
    ]
    if 0 not in matches and len(set(matches)) == len(matches):
        return matches
    all_are_named = set(first.bands) <= set(expected) and set(file.bands) <= set(actual)
    if not (has_descriptions and all_are_named):
        return file.bands
    raise InputError(
        f"{first.file_name} has the bands {join_names(expected.values(), 12)}, but "
        f"{file.file_name} has {join_names(actual.values(), 12)}. Choose bands that both have or, "
        "if they are the same under other names, set imagery.match_bands to position."
    )

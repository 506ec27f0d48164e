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
    notes: dict[str, Any]


class _BandNames(NamedTuple):
    """A file's band descriptions and colour interpretations, by band index, in lower case."""

    descriptions: dict[int, str]
    colours: dict[int, str]


class BandSelector:
    """Selects bands for each file of a source in turn. The first file sets the band order."""

    def __init__(self, storages: Sequence[Storage], settings: RasterImagery) -> None:
        self._storages, self._settings = storages, settings
        self._first: tuple[_BandNames, list[int]] | None = None

    def select(self, storage: Storage) -> BandSelection:
        settings = self._settings
        with storage.open() as dataset:
            all_bands, alpha = list(dataset.indexes), alpha_band_index(dataset)
            names = _band_names(dataset)
        is_listed = alpha in (settings.bands or ())
        is_mask = bool(alpha) and (settings.keep_alpha or not is_listed) and self._alpha_is_mask
        without_alpha = [band for band in all_bands if band != alpha]
        default_bands = without_alpha if is_mask and not settings.keep_alpha else all_bands
        bands = list(settings.bands or default_bands)
        if self._first is None:
            self._first = names, bands
        elif settings.match_bands == "name":
            bands = self._match_by_name(names, bands, storage.name, *self._first)
        notes = {}  # tells an update that these bands are not the default ones
        if is_mask and alpha in bands:
            notes = {"alpha": "channel"}
        elif alpha and not is_mask and bands == without_alpha:
            notes = {"alpha": "left out"}
        return BandSelection(bands, is_mask, notes)

    @cached_property
    def _alpha_is_mask(self) -> bool:
        """Whether alpha is a mask in all files. The first file with a clear answer decides."""
        verdicts = (alpha_is_mask(storage) for storage in self._storages)
        return next((verdict for verdict in verdicts if verdict is not None), True)

    def _match_by_name(
        self,
        names: _BandNames,
        bands: list[int],
        file_name: str,
        first_names: _BandNames,
        first_bands: list[int],
    ) -> list[int]:
        """Return the bands named like the first file's. Without usable names, go by position."""
        is_described = bool(names.descriptions or first_names.descriptions)
        expected, actual = (
            n.descriptions if is_described else n.colours for n in (first_names, names)
        )
        by_name = {text: band for band, text in actual.items()}
        has_duplicates = len(by_name) < len(actual) or len(set(expected.values())) < len(expected)
        shares_a_name = bool(by_name.keys() & set(expected.values()))
        if len(bands) != len(first_bands) or has_duplicates or not shares_a_name:
            return bands
        # An unnamed band keeps its position. 0 means that no band matches.
        matched = [
            by_name.get(expected.get(band, ""), position if position not in actual else 0)
            for band, position in zip(first_bands, bands, strict=True)
        ]
        if 0 not in matched and len(set(matched)) == len(matched):
            return matched
        are_all_named = set(first_bands) <= set(expected) and set(bands) <= set(actual)
        if not (is_described and are_all_named):
            return bands
        raise InputError(
            f"{self._storages[0].name} has the bands {join_names(expected.values(), 12)}, but "
            f"{file_name} has {join_names(actual.values(), 12)}. Choose bands that both have or, "
            "if they are the same under other names, set imagery.match_bands to position."
        )


def _band_names(dataset: Any) -> _BandNames:
    texts = ((text or "").strip().casefold() for text in dataset.descriptions)
    return _BandNames(
        {band: text for band, text in enumerate(texts, 1) if text},
        {
            band: colour.name
            for band, colour in enumerate(dataset.colorinterp, 1)
            if colour in COLOURS
        },
    )

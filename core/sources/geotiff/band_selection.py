"""Which bands of each raster file become the dataset's."""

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
    bands: list[int]  # from 1
    masks_by_alpha: bool
    notes: dict[str, Any]


class _BandNames(NamedTuple):
    """What a file calls its bands, by band and in lower case."""

    descriptions: dict[int, str]
    colours: dict[int, str]


class BandSelector:
    """Chooses for the files of one source in turn. The first sets the order of the bands."""

    def __init__(self, storages: Sequence[Storage], settings: RasterImagery) -> None:
        self._storages, self._settings = storages, settings
        self._first: tuple[_BandNames, list[int]] | None = None

    def select(self, storage: Storage) -> BandSelection:
        settings = self._settings
        with storage.open() as dataset:
            every, alpha, names = (
                list(dataset.indexes),
                alpha_band_index(dataset),
                _band_names(dataset),
            )
        is_listed = alpha in (settings.bands or ())
        is_mask = bool(alpha) and (settings.keep_alpha or not is_listed) and self._alpha_is_mask
        others = [band for band in every if band != alpha]
        bands = list(settings.bands or (others if is_mask and not settings.keep_alpha else every))
        if self._first is None:
            self._first = names, bands
        elif settings.match_bands == "name":
            bands = self._matched(names, bands, storage.name, *self._first)
        notes = {}  # from which an update knows that these bands are not the default
        if is_mask and alpha in bands:
            notes = {"alpha": "channel"}
        elif alpha and not is_mask and bands == others:
            notes = {"alpha": "left out"}
        return BandSelection(bands, is_mask, notes)

    @cached_property
    def _alpha_is_mask(self) -> bool:
        """The first file that can tell decides for all, which must have the same bands."""
        verdicts = (alpha_is_mask(storage) for storage in self._storages)
        return next((verdict for verdict in verdicts if verdict is not None), True)

    def _matched(
        self, own: _BandNames, bands: list[int], name: str, first: _BandNames, chosen: list[int]
    ) -> list[int]:
        """Return the bands with the names of the first file's. Without names, positions count."""
        is_described = bool(own.descriptions or first.descriptions)
        theirs, ours = (n.descriptions if is_described else n.colours for n in (first, own))
        by_name = {text: band for band, text in ours.items()}
        has_twins = len(by_name) < len(ours) or len(set(theirs.values())) < len(theirs)
        if len(bands) != len(chosen) or has_twins or not by_name.keys() & set(theirs.values()):
            return bands
        found = [
            by_name.get(theirs.get(band, ""), position if position not in ours else 0)
            for band, position in zip(chosen, bands, strict=True)
        ]
        if 0 not in found and len(set(found)) == len(found):
            return found
        if not is_described or not (set(chosen) <= set(theirs) and set(bands) <= set(ours)):
            return bands
        raise InputError(
            f"{self._storages[0].name} has the bands {join_names(theirs.values(), 12)}, but {name} "
            f"has {join_names(ours.values(), 12)}. Choose bands that both have or, if they are the "
            "same under other names, set imagery.match_bands to position."
        )


def _band_names(dataset: Any) -> _BandNames:
    texts = ((text or "").strip().casefold() for text in dataset.descriptions)
    return _BandNames(
        {band: text for band, text in enumerate(texts, 1) if text},
        {band: its.name for band, its in enumerate(dataset.colorinterp, 1) if its in COLOURS},
    )

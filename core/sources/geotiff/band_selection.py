"""Select the bands to read from each raster file."""

from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

from rasterio.enums import ColorInterp

from ...catalog.indices import INDEX_BANDS, input_bands
from ...errors import InputError, RecipeError, join_names
from ...raster.band_contents import alpha_is_mask
from ...raster.raster_file import alpha_band_index, band_names, require_single_raster
from ...raster.source import UNNAMED_BAND, Profile
from ...raster.storage import Storage
from .settings import RasterImagery, band_key

COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


class BandSelection(NamedTuple):
    bands: list[int]  # 1-based
    masks_by_alpha: bool
    notes: dict[str, Any]  # for the dataset's manifest
    quality_band: int | None  # the band that is the quality mask
    # What the recipe says of each of `bands`. A list is empty if it says nothing.
    names: list[str]
    scales: list[float]
    offsets: list[float]
    outputs: list[str]  # the names of the bands and indices to write, if there are indices
    colours: tuple[str, ...] = ()  # see `Profile.colours`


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
        self._first: tuple[_FileBands, BandSelection] | None = None

    def select(self, storage: Storage, dataset: Any) -> BandSelection:
        """Select the bands of the next file, which is open as `dataset`."""
        settings = self._settings
        require_single_raster(dataset, storage.name, "imagery")
        all_bands, alpha = list(dataset.indexes), alpha_band_index(dataset)
        names = [(text or "").strip().casefold() for text in dataset.descriptions]
        colours = {n: c.name for n, c in enumerate(dataset.colorinterp, 1) if c in COLOURS}
        titles = band_names(dataset)
        selects_alpha = alpha in (settings.bands or ())
        may_be_mask = bool(alpha) and (settings.keep_alpha or not selects_alpha)
        is_mask = may_be_mask and self._alpha_is_mask
        without_alpha = [band for band in all_bands if band != alpha]
        default_bands = without_alpha if is_mask and not settings.keep_alpha else all_bands
        choice = _BandChoice(settings, storage.name, titles, default_bands)
        # Names are looked up in the first file, and the others are matched to that one.
        is_by_name = any(isinstance(band, str) for band in settings.bands or ())
        bands = self._first[0].bands if self._first and is_by_name else choice.bands()
        descriptions = {band: text for band, text in enumerate(names, 1) if text}
        file = _FileBands(storage.name, bands, descriptions, colours)
        if self._first is None:
            self._first = file, choice.selection()
        elif settings.match_bands == "name":
            bands = _match_by_name(file, self._first[0])
        notes = {}  # tells a later update of the dataset that these bands are not the default ones
        if is_mask and alpha in bands:
            notes = {"alpha": "channel"}
        elif alpha and not is_mask and bands == without_alpha:
            notes = {"alpha": "left out"}
        return self._first[1]._replace(
            bands=bands,
            masks_by_alpha=is_mask,
            notes=notes,
            quality_band=choice.quality_band,
            colours=tuple(colours.get(band, "") for band in bands),
        )

    @cached_property
    def _alpha_is_mask(self) -> bool:
        """Whether alpha is a mask. The first file with conclusive samples decides for all."""
        results = (alpha_is_mask(storage) for storage in self._storages)
        return next((result for result in results if result is not None), True)


class _BandChoice:
    """Looks up in one file the bands that a recipe numbers or names."""

    def __init__(
        self, settings: RasterImagery, file_name: str, titles: list[str], default_bands: list[int]
    ) -> None:
        self._settings, self._file_name, self._count = settings, file_name, len(titles)
        self._default_bands = default_bands
        self._stated_names = self._by_band("band_names", settings.band_names)
        self._names = dict(enumerate(titles, 1)) | self._stated_names
        mask = settings.quality
        self.quality_band = (
            self._number(mask.band) if mask and mask.band and not mask.path else None
        )
        self._default_bands = [band for band in default_bands if band != self.quality_band]

    def bands(self) -> list[int]:
        """Return the bands to read, including those that an index needs."""
        wanted = self._settings.bands or self._default_bands
        if not wanted:
            raise InputError(f"{self._file_name} has no band besides its quality mask.")
        keys = (key for band in wanted for key in self._index_inputs(band) or [band])
        return list(dict.fromkeys(map(self._number, keys)))

    def selection(self) -> BandSelection:
        settings, bands = self._settings, self.bands()
        has_index = any(map(self._index_inputs, settings.bands or ()))
        names, outputs = [], []
        if has_index:  # an index finds its inputs by their common names
            names = [band_key(self._names.get(band, "")) for band in bands]
            names = [n if names.count(n) == 1 else f"b{bands[i]}" for i, n in enumerate(names)]
            for key in settings.bands or ():
                is_index = self._index_inputs(key)
                name = band_key(str(key)) if is_index else names[bands.index(self._number(key))]
                outputs.append(name)
        elif self._stated_names:
            names = [self._stated_names.get(band, f"b{band}") for band in bands]
        scales, offsets = (
            [values.get(band, default) for band in bands] if values else []
            for values, default in (
                (self._by_band("scale", settings.scale), 1.0),
                (self._by_band("offset", settings.offset), 0.0),
            )
        )
        return BandSelection(bands, False, {}, self.quality_band, names, scales, offsets, outputs)

    def _index_inputs(self, band: int | str) -> tuple[str, ...]:
        """Return the bands that an index is computed from, or nothing if `band` is stored."""
        key = band_key(str(band))
        is_computed = key in INDEX_BANDS and key not in map(band_key, self._names.values())
        return input_bands([key]) if is_computed else ()

    def _number(self, band: int | str) -> int:
        if isinstance(band, int):
            return band
        numbers = [n for n, name in self._names.items() if band_key(name) == band_key(band)]
        if len(numbers) != 1:
            raise InputError(
                f"{self._file_name} has {'several bands' if numbers else 'no band'} named {band}. "
                f"Its bands are {join_names(self._names.values(), 15)}. Give band numbers, or name "
                "the bands in imagery.band_names."
            )
        return numbers[0]

    def _by_band(self, key: str, values: Sequence[Any] | None) -> dict[int, Any]:
        """Return a per-band setting by band number. One scale or offset is for all bands."""
        every_band, chosen = range(1, self._count + 1), self._settings.bands or ()
        if not values:
            return {}
        if len(values) == 1 and not isinstance(values[0], str):
            return dict.fromkeys(every_band, values[0])
        # Until the bands have their names, only a list of numbers says which ones are meant.
        can_resolve = key != "band_names" or all(isinstance(band, int) for band in chosen)
        if len(values) == len(chosen) and can_resolve and not set(chosen) & set(INDEX_BANDS):
            numbers = [band if isinstance(band, int) else self._number(band) for band in chosen]
            return dict(zip(numbers, values, strict=True))
        for bands in (every_band, self._default_bands):
            if len(bands) == len(values):
                return dict(zip(bands, values, strict=True))
        raise RecipeError(
            f"imagery.{key} has {len(values)} entries, but {self._file_name} has {self._count} "
            "bands. Give one for each band of the file, or for each number in imagery.bands."
        )


def colours_of(profile: Profile) -> list[str]:
    """Return each band's name or, if it has none, the colour that it is tagged as."""
    names = [band.name for band in profile.bands]
    return [
        colour if colour and UNNAMED_BAND.fullmatch(name) else band_key(name)
        for name, colour in zip_longest(names, profile.colours[: len(names)])
    ]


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

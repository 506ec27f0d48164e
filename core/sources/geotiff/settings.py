"""The `imagery` block with `type: geotiff`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...catalog.indices import INDEX_BANDS, input_bands
from ...catalog.quality import QUALITY_BANDS
from ...catalog.sensors import BAND_ALIASES
from ...errors import InputError, RecipeError
from ...grid import Grid
from ...host import Host
from ...settings.blocks import Block, Redo, required, setting
from ...settings.kinds import (
    Boolean,
    Choice,
    KeyPath,
    ListOf,
    Number,
    OneOrMore,
    RasterPath,
    Text,
    integer,
)
from ...settings.secrets import url_without_secrets
from ..base import MaskedImagery, Probe
from .paths import expand_path

if TYPE_CHECKING:
    from ...raster.source import Profile
    from ...raster.storage import Storage

SCALED, STORED, NONZERO = "scaled", "stored", "nonzero"
# The products whose band files declare no scale.
PRODUCT_RASTER = re.compile(
    r"MTD_MSIL\w\w\.xml:|T\d\d[A-Z]{3}_\d{8}T\d{6}_B|L[CETO]0\d_.*_B\d|SR_B\d"
)


class BandKey(Text):
    """A band's number, from 1, or its name."""

    def parse(self, value: Any, key_path: KeyPath) -> Any:
        text = super().parse(value, key_path).strip()
        if "," in text:
            raise key_path.error(f"put a list in brackets: [{text[:200]}].")
        is_number = not isinstance(value, str) or re.fullmatch(r"[-+.\d]+", text)
        return integer(1).parse(value, key_path) if is_number else text

    def describe(self) -> str:
        return "a band's number or name"


def band_key(name: str) -> str:
    """Return the form in which band names are compared."""
    return BAND_ALIASES.get(name.casefold(), name.casefold())


@dataclass(frozen=True, kw_only=True)
class QualityMask:
    """A band that marks cloud or other bad pixels, which become missing."""

    band: int | str | None = setting(
        BandKey(),
        "The band of the imagery that is the mask, or its number in the file `path`.",
        title="Quality mask: band",
    )
    path: str | None = setting(
        RasterPath(), "The mask's file, if it has its own.", title="Quality mask: file"
    )
    type: str | None = setting(
        Choice(
            *QUALITY_BANDS,
            NONZERO,
            titles={
                "scl": "Sentinel-2 SCL",
                "qa_pixel": "Landsat QA_PIXEL",
                "fmask": "HLS Fmask",
                NONZERO: "All but 0 is masked",
            },
        ),
        "What its values mean. With `nonzero`, all but 0 are masked. Default: what its name says.",
        title="Quality mask: type",
    )
    bits: tuple[int, ...] | None = setting(
        ListOf(integer(0, 31)),
        "Instead of a type: mask pixels with one of these bits, counted from 0.",
        title="Or mask these bits",
    )
    classes: tuple[int, ...] | None = setting(
        ListOf(integer(0)),
        "Instead of a type: mask pixels with one of these values.",
        title="Or mask these values",
    )

    def __post_init__(self) -> None:
        if not (self.band or self.path):
            raise RecipeError("give the mask's band, or its path.")
        if self.path and isinstance(self.band, str):
            raise RecipeError("with a path, band takes a number.")
        if sum(map(bool, (self.type, self.bits, self.classes))) > 1:
            raise RecipeError("give only one of type, bits and classes.")


@dataclass(frozen=True, kw_only=True, repr=False)  # a URL can hold an API key
class RasterImagery(MaskedImagery):
    """Any raster that GDAL opens, or a downloaded Sentinel-2, Landsat or HLS product."""

    can_be_mosaic = True

    path: tuple[str, ...] = required(
        OneOrMore(RasterPath()),
        "A raster, local or remote, or a product's folder, zip or tar. A folder, a glob or a list "
        "is one mosaic. A folder or glob with one file per band is a stack.",
    )
    bands: tuple[int | str, ...] | None = setting(
        ListOf(BandKey()),
        "The bands in output order: numbers from 1, names, or indices such as ndvi. Default: all "
        "but a mask, or a product's six main bands.",
    )
    band_names: tuple[str, ...] | None = setting(
        ListOf(Text()),
        "Names for the bands that `bands` numbers, or else for those of the file.",
        patchmill_only=True,
        title="Band names",
    )
    scale: tuple[float, ...] | None = setting(
        OneOrMore(Number(0, exclusive_minimum=True), unique=False),
        "Multiplies the stored values: one number, or one per band. It replaces a declared scale.",
        patchmill_only=True,
        title="Scale",
    )
    offset: tuple[float, ...] | None = setting(
        OneOrMore(Number(), unique=False),
        "Is added after the scale: one number, or one per band. It replaces a declared offset.",
        patchmill_only=True,
        title="Offset",
    )
    values: str | None = setting(
        Choice(SCALED, STORED, titles={SCALED: "Scaled as declared", STORED: "As stored"}),
        "`stored` ignores the scale that a file or product declares. Default: `scaled`, except in "
        "an existing dataset of stored values.",
        patchmill_only=True,
        title="Pixel values",
        redo=Redo.NOTHING,  # an update sees its effect in the bands, and may have pinned it
    )
    quality: QualityMask | None = setting(
        Block(QualityMask), "Masks cloud or other bad pixels.", patchmill_only=True
    )
    overview: int = setting(
        integer(0), "Read this overview; 0 is full resolution.", 0, title="Overview"
    )
    nodata: float | None = setting(
        Number(nan=True),
        "Replaces the file's NoData value. Any value, even `nan`, turns off collar detection.",
        title="NoData",
    )
    ignore_values: tuple[float, ...] = setting(
        ListOf(Number(), allow_empty=True),
        "A pixel is also missing when all its bands hold one of these.",
        (),
        patchmill_only=True,
        title="Also missing",
    )
    crs: str | None = setting(
        Text(), "Replaces the file's CRS, without warping.", patchmill_only=True, title="Assume CRS"
    )
    expand_palette: bool = setting(
        Boolean(),
        "Write a paletted band as RGB, not as indices.",
        True,
        patchmill_only=True,
        title="Write a palette as RGB",
    )
    keep_alpha: bool = setting(
        Boolean(),
        "Also write a transparency mask as a band.",
        False,
        patchmill_only=True,
        title="Keep transparency as a band",
    )
    missing_if: str = setting(
        Choice("any_band", "all_bands", titles={"any_band": "Any band", "all_bands": "All bands"}),
        "Whether a pixel is missing if any selected band is NoData, or only if all are. 8-bit "
        "images of up to four bands, and integers with a NoData of 0, always use all_bands.",
        "any_band",
        patchmill_only=True,
        title="A pixel is missing if it lacks",
    )
    categorical: bool | None = setting(
        Boolean(),
        "The bands hold classes, so they are never interpolated. Default: detected from the file.",
        patchmill_only=True,
    )
    match_bands: str = setting(
        Choice("name", "position", titles={"name": "Name", "position": "Position"}),
        "How the bands of a mosaic's files are matched to those of its first file.",
        "name",
        patchmill_only=True,
        title="Match a mosaic's bands by",
    )
    mosaic_grid: str = setting(
        Choice(
            "commonest",
            "first",
            titles={"commonest": "The one that covers most", "first": "The first file's"},
        ),
        "Which pixel size a mosaic uses: the one that covers most area, or its first file's.",
        "commonest",
        patchmill_only=True,
        title="A mosaic's pixel size",
    )
    mosaic_transform: tuple[float, ...] | None = setting(
        ListOf(Number(), unique=False),
        "The affine transform of a mosaic's grid. It is ignored unless the files have nearly that "
        "pixel size. Updating a dataset sets it automatically.",
        patchmill_only=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mosaic_transform and len(self.mosaic_transform) != 6:
            raise RecipeError("mosaic_transform takes six numbers.")
        if any("," in name for name in self.band_names or ()):
            raise RecipeError("put band_names in brackets, as in [red, nir].")

    def has_bands(self, count: int, names: Iterable[str]) -> bool:
        """Return whether a raster with `count` bands of these names has all that `bands` lists."""
        known = set(map(band_key, self.band_names or names))
        return all(
            band <= count
            if isinstance(band, int)
            else band_key(band) in known or known.issuperset(input_bands([band_key(band)]))
            for band in self.bands or ()
        )

    def with_mask_of(self, storage: Storage) -> RasterImagery:
        """Make a quality band among band files their mask, unless the recipe says otherwise."""
        if self.quality or self.values == STORED or not storage.quality_band:
            return self
        return replace(self, quality=QualityMask(band=storage.quality_band))

    def probe(self, host: Host, output: Path) -> Probe | None:
        """Read the header of the first raster only, since a mosaic can have thousands."""
        from ...raster.raster_file import band_names
        from ...raster.remote.downloads import Downloads
        from .images import find_product_images, find_rasters

        if self.values != STORED and find_product_images(self.path[0], output):
            return None
        storage = find_rasters(self.path[0], output, Downloads(host))[0]
        with storage.open() as dataset:
            file_crs = dataset.crs or dataset.gcps[1]
            declares_scale = (set(dataset.scales), set(dataset.offsets)) != ({1}, {0})
            is_scaled = self.scale or self.offset or (declares_scale and self.values != STORED)
            has_index = any(band in INDEX_BANDS for band in self.bands or ())
            is_converted = is_scaled or self.with_mask_of(storage).quality or has_index
            return Probe(
                self.crs or (file_crs.to_wkt() if file_crs else None),
                needs_stretch=bool(is_converted or set(dataset.dtypes) != {"uint8"}),
                has_bands=self.has_bands(dataset.count, band_names(dataset)),
            )

    def local_files(self, output: Path) -> Iterator[str]:
        from .images import find_product_images

        for pattern in self.local_paths():
            with suppress(InputError):  # opening the source will report it
                images = [] if self.values == STORED else find_product_images(pattern, output)
                files = (str(file.container) for image in images for file in image.product.files)
                yield from files if images else expand_path(pattern, output)

    def check_pair(self, before: Profile, after: Profile) -> None:
        from .pairs import require_same_scaling

        if self.values != STORED:
            require_same_scaling(before, after)

    def with_recorded_values(
        self, product_id: str, notes: dict[str, Any], *, is_legacy: bool
    ) -> RasterImagery:
        """Keep the stored values of a dataset that has them, so that new patches match it."""
        recorded, limits = notes.get("stretch", {}), self.stretch and self.stretch.max
        has_scale = "scales" in notes or "scales" in recorded or (is_legacy and recorded)
        is_converted = "unit" in notes or notes.get("nodata") == "nan"
        is_plain_product = PRODUCT_RASTER.search(product_id) and not is_converted
        # With other limits, every image is made again anyway.
        has_new_limits = limits and set(limits) != set(recorded.get("max", ()))
        if self.values or has_new_limits or not (has_scale or is_plain_product):
            return self
        return replace(self, values=STORED)

    def with_recorded_bands(
        self, fingerprint: dict[str, Any], notes: dict[str, Any], *, is_legacy: bool
    ) -> RasterImagery:
        """Keep the dataset's treatment of alpha, and the file that gave a mosaic its pixel size.

        `fingerprint` and `notes` come from its manifest. A legacy dataset, made by Patchmill 0.1,
        records neither choice, and had different defaults.
        """
        block, bands = self, fingerprint.get("bands")
        is_band_list = isinstance(bands, list) and all(type(n) is int and n > 0 for n in bands)
        had_alpha = "alpha" in notes or (is_legacy and notes.get("missing_from") == "alpha")
        if had_alpha and is_band_list and bands and self.bands is None:
            was_band = notes["alpha"] == "channel" if "alpha" in notes else len(bands) not in (1, 3)
            block = replace(block, bands=tuple(bands), keep_alpha=self.keep_alpha or was_band)
        if "mosaic_grid" in notes or (is_legacy and fingerprint.get("kind") == "mosaic"):
            block = replace(block, mosaic_grid="first")
        return block

    def with_recorded_grid(self, fingerprint: dict[str, Any], grid: Grid) -> RasterImagery:
        is_mosaic = fingerprint.get("kind") == "mosaic"
        return replace(self, mosaic_transform=grid.transform) if is_mosaic else self

    def without_secrets(self) -> RasterImagery:
        numbers = [None] if len(self.path) == 1 else map(str, range(1, len(self.path) + 1))
        numbered = zip(self.path, numbers, strict=True)
        paths = (url_without_secrets(path, self.name or "imagery", n) for path, n in numbered)
        quality = self.quality
        if quality and quality.path:
            name = f"{self.name or 'imagery'}_quality"
            quality = replace(quality, path=url_without_secrets(quality.path, name, None))
        return replace(self, path=tuple(paths), quality=quality)

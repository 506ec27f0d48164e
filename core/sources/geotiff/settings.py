"""The `imagery` block with `type: geotiff`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import InputError, RecipeError
from ...grid import Grid
from ...host import Host
from ...settings.blocks import required, setting
from ...settings.kinds import Boolean, Choice, ListOf, Number, OneOrMore, RasterPath, Text, integer
from ...settings.secrets import url_without_secrets
from ..base import Imagery, Probe
from .paths import expand_path


@dataclass(frozen=True, kw_only=True, repr=False)  # a URL can hold an API key
class RasterImagery(Imagery):
    """Any raster that GDAL opens. A list of such blocks puts several sources on one grid."""

    can_be_mosaic = True

    path: tuple[str, ...] = required(
        OneOrMore(RasterPath()),
        "A raster, local or remote. A folder, a glob or a list is one mosaic.",
    )
    bands: tuple[int, ...] | None = setting(
        ListOf(integer(1)),
        "The band numbers, counted from 1, in output order. Default: all but a transparency mask.",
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

    def probe(self, host: Host, output: Path) -> Probe:
        """Read the header of the first file only, since a mosaic can have thousands."""
        from ...raster.remote.downloads import Downloads

        paths = [path for pattern in self.path for path in expand_path(pattern, output)]
        with Downloads(host).open_storage(paths[0]).open() as dataset:
            file_crs = dataset.crs or dataset.gcps[1]
            return Probe(
                self.crs or (file_crs.to_wkt() if file_crs else None),
                needs_stretch=set(dataset.dtypes) != {"uint8"},
                has_bands=dataset.count >= max(self.bands or [0]),
            )

    def local_files(self, output: Path) -> Iterator[str]:
        for pattern in self.local_paths():
            with suppress(InputError):  # opening the source will report it
                yield from expand_path(pattern, output)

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
        return replace(self, path=tuple(paths))

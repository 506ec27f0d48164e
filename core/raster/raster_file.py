"""A source that reads any raster that GDAL can open."""

import hashlib
import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from .. import crs
from ..errors import InputError, join_names
from ..formats.tiff import Band
from ..grid import Array, Bools, Grid, Window
from ..parallel.threads import worker_count
from ..remedies import crs_remedy
from ..report import Report
from .control_points import ControlPoints
from .nodata import has_data, snap_to_nodata
from .source import Pixels, Profile, Source, combine_masks, none_if_all_valid
from .storage import GDAL_ERRORS, ReadRequest, Storage, UngeoreferencedReader, open_raster
from .truncation import require_not_truncated

QUALITY_BAND_NAME = re.compile(r"(?<![a-z])(scl|b?qa|fmask)(?![a-z])", re.IGNORECASE)
READ_OPTION_KEYS = ("overview", "bands", "nodata")  # a fingerprint's other keys identify the file
MAX_PHOTO_BANDS = 4  # RGB, plus alpha or near infrared
LOSSY_DRIVERS = ("JPEG", "JP2", "ECW", "MrSID", "WEBP")
TIME_DIMENSION = re.compile(r"NETCDF_DIM_(\w*time|t|day|month|year)", re.IGNORECASE)
# Without these GDAL silently fills in the rest of a truncated JPEG or PNG.
STRICT_READ_OPTIONS = {"GDAL_ERROR_ON_LIBJPEG_WARNING": True, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}


class RasterFile(Source):
    """One raster file, local or remote."""

    def __init__(
        self,
        path: str | Storage,
        report: Report,
        *,
        dataset: Any = None,
        key: str = "imagery",
        title: str = "",
        bands: Sequence[int] | None = None,
        overview: int = 0,
        nodata: float | None = None,
        ignore_values: Sequence[float] = (),
        crs_override: str | None = None,
        masks_by_alpha: bool | None = None,
        needs_every_band: bool = False,
        georeferenced: bool = True,
    ) -> None:
        """Read the metadata of `path`, from `dataset` if the caller has it open.

        `key` is the recipe block that error messages name. `title` is the source's name, which can
        mark it as a quality band. By default an alpha band is a mask, unless `bands` lists it. With
        `needs_every_band`, a pixel is invalid if any band is NoData, and not only if all are.
        """
        self.storage = storage = Storage(path) if isinstance(path, str) else path
        self.name, self._overview = storage.name, overview
        if storage.warning:
            report.warn(storage.warning)
        with ExitStack() as stack:
            dataset = dataset or stack.enter_context(storage.open())
            require_single_raster(dataset, self.name, key)
            if overview and overview > (count := len(dataset.overviews(1))):
                raise InputError(
                    f"{key}.overview is {overview}, but {self.name} has {count} overviews."
                )
            require_not_truncated(dataset, storage)
            attribution = dataset.tags().get("TIFFTAG_COPYRIGHT") if storage.is_remote else None
            (gcps, gcp_crs), full_shape = dataset.gcps, dataset.shape
            if overview:
                dataset = stack.enter_context(storage.open(overview))
            self._bands = list(bands or dataset.indexes)
            if (highest := max(self._bands)) > dataset.count:
                raise InputError(
                    f"{key} asks for band {highest}, but {self.name} has only {dataset.count}."
                )
            self._dtypes = [dataset.dtypes[band - 1] for band in self._bands]
            dtype = self._common_dtype()
            self.is_8_bit_image = dtype == "uint8" and dataset.count <= MAX_PHOTO_BANDS
            self.is_lossy = is_lossy(dataset)
            self.palette = _palette(dataset, self._bands)
            self._is_geotiff = dataset.driver == "GTiff"
            self._read_options = _fast_read_options(dataset)

            nodata_values = [
                dataset.nodatavals[band - 1] if nodata is None else nodata for band in self._bands
            ]
            self._nodata = [
                self._cast_nodata(value, file_dtype if file_dtype == "float32" else dtype, report)
                for value, file_dtype in zip(nodata_values, self._dtypes, strict=True)
            ]
            self._ignore_values = [self._cast_nodata(v, dtype, report) for v in ignore_values]
            alpha = alpha_band_index(dataset)
            if masks_by_alpha is None:
                masks_by_alpha = alpha not in (bands or ())
            self._alpha = alpha if masks_by_alpha else None
            self._masked_bands = _masked_bands(dataset, self._bands)
            is_time_stack = any(map(TIME_DIMENSION.fullmatch, dataset.tags(1)))
            any_band_suffices = self.is_8_bit_image or len(self._bands) == 1 or is_time_stack
            self._needs_every_band = needs_every_band and not any_band_suffices
            has_nodata = set(nodata_values) != {None} or self._ignore_values
            self.has_nodata_or_mask = bool(has_nodata or self._alpha or self._masked_bands)

            self.control_points: ControlPoints | None = None
            if gcps and dataset.transform.is_identity and georeferenced:
                overview_scale = dataset.width / full_shape[1], dataset.height / full_shape[0]
                self.control_points = ControlPoints(gcps, self.name, overview_scale)
            if georeferenced:
                grid = self._read_grid(dataset, crs_override, gcp_crs, key)
            else:
                grid = Grid("", (1, 0, 0, 0, 1, 0), *dataset.shape)

            band_info = _describe_bands(dataset, self._bands)
            paths = storage.local_files(dataset, with_overviews=overview > 0)
            fingerprint = storage.fingerprint(dataset) | {
                "overview": overview,
                "bands": self._bands,
                "nodata": _json_nodata(nodata_values[0]),
            }
            has_one_nodata = len(set(map(repr, self._nodata))) == 1  # repr, since NaN != NaN
            self.profile = Profile(
                grid=grid,
                bands=band_info,
                dtype=dtype,
                nodata=self._nodata[0] if has_one_nodata else None,
                product_id=self.name,
                fingerprint=fingerprint,
                block_shape=dataset.block_shapes[0],
                categorical=self._categorical_bands(dataset, band_info, title),
                notes=self._notes(paths[1:]),
                parts=((fingerprint, grid),),
                part_files=(paths,),
                credit=attribution,
                is_remote=storage.is_remote,
            )

    @property
    def may_have_empty_band(self) -> bool:
        """Whether one band can be all NoData while the others have data."""
        has_nodata = np.dtype(self.profile.dtype).kind == "f" or set(self._nodata) != {None}
        return self._needs_every_band and has_nodata

    def ignore_nodata(self) -> None:
        """Treat the NoData value as data from now on."""
        self._nodata = [None] * len(self._bands)

    def bands_with_data(self, window: Window) -> Bools:
        """Return, for each band, whether it has anything but NoData in a window."""
        masks = map(has_data, self.read(window).values, self._nodata)
        return np.array([mask.any() for mask in masks])

    def read(self, window: Window) -> Pixels:
        # Closing the file after each read frees its blocks in GDAL's cache. That cache is shared
        # with QGIS, so we must not shrink it.
        ranges = ((window.row, window.bottom), (window.col, window.right))
        values = self.profile.new_array(window.shape)
        bands = [*self._bands, self._alpha] if self._alpha else self._bands
        # GDAL can derive a mask from all bands, so a masked read requests them all.
        shape = self.profile.grid.window.shape
        request = ReadRequest(shape, window, () if self._masked_bands else bands)
        try:
            with (
                self.storage.gdal_path(request) as name,
                rasterio.Env(**STRICT_READ_OPTIONS, **self._read_options),
                self._open_for_pixels(name) as dataset,
            ):
                if len(set(dataset.dtypes)) == 1:
                    dataset.read(self._bands, window=ranges, out=values)
                else:
                    for band, out in zip(self._bands, values, strict=True):
                        dataset.read([band], window=ranges, out=out[None])
                for out, nodata, dtype in zip(values, self._nodata, self._dtypes, strict=True):
                    snap_to_nodata(out, nodata, dtype)
                valid = self._read_validity(dataset, ranges, values)
        except GDAL_ERRORS as error:
            raise InputError(
                f"{self.storage.path} cannot be read in rows {window.row} to {window.bottom}: it "
                "is truncated, damaged or refers to a missing file. Copy or download it again. "
                f"GDAL says: {error.__cause__ or error}"
            ) from error
        return Pixels(values, none_if_all_valid(valid))

    def _open_for_pixels(self, name: str) -> Any:
        """Open the file. Most of that time goes into its CRS, which a GeoTIFF can skip."""
        if self._is_geotiff and not (self._overview or self._masked_bands):
            return UngeoreferencedReader(name, driver="GTiff", GEOREF_SOURCES="NONE")
        return open_raster(name, self._overview)

    def _read_validity(self, dataset: Any, ranges: Any, values: Array) -> Bools | None:
        """Combine NoData, the ignored values, alpha and the mask bands."""
        valid = self._valid_by_nodata(values)
        for value in self._ignore_values:
            valid = combine_masks(valid, (values != value).any(axis=0))
        if self._alpha:
            valid = combine_masks(valid, dataset.read([self._alpha], window=ranges)[0] != 0)
        if self._masked_bands:
            masks = dataset.read_masks(self._masked_bands, window=ranges)
            valid = combine_masks(valid, masks.all(0) if self._needs_every_band else masks.any(0))
        return valid

    def _required_bands(self) -> list[int]:
        """Return the 0-based indexes of the bands whose NoData alone makes a pixel invalid.

        In integer data, a NoData of 0 can also be a dark pixel, so it counts only in all bands.
        """
        return [
            index
            for index, (nodata, dtype) in enumerate(zip(self._nodata, self._dtypes, strict=True))
            if self._needs_every_band and (nodata or np.dtype(dtype).kind == "f")
        ]

    def _valid_by_nodata(self, values: Array) -> Bools | None:
        if required := self._required_bands():
            masks = (has_data(values[n], self._nodata[n]) for n in required)
            return reduce(combine_masks, masks, None)
        if values.dtype.kind != "f" and None in self._nodata:
            return None
        valid = np.zeros(values.shape[1:], bool)
        for band, nodata in zip(values, self._nodata, strict=True):
            valid |= has_data(band, nodata)
            if valid.all():
                return None
        return valid

    def _categorical_bands(self, dataset: Any, bands: Sequence[Band], title: str) -> frozenset[int]:
        """Return the 0-based bands that have a palette or are named like a quality band."""
        file_names = f"{Path(self.name).stem} {title}" if dataset.count == 1 else ""
        return frozenset(
            index
            for index, band in enumerate(bands)
            if self.palette is not None or QUALITY_BAND_NAME.search(f"{band.name} {file_names}")
        )

    def _common_dtype(self) -> str:
        if any("complex" in dtype for dtype in self._dtypes):
            raise InputError(
                f"{self.name} holds complex numbers. Convert it to amplitude or intensity first."
            )
        common = np.result_type(*set(self._dtypes)).name
        return "float32" if common == "float16" else common

    def _read_grid(self, dataset: Any, crs_override: str | None, gcp_crs: Any, key: str) -> Grid:
        gcps, transform = self.control_points, dataset.transform
        if not gcps and (transform.is_identity or transform.is_degenerate):
            remedy = "Orthorectify it" if dataset.rpcs else "Georeference it"
            raise InputError(f"{self.name} has no position on the map. {remedy} first.")
        file_crs = (gcps and gcp_crs) or dataset.crs
        crs_text = crs_override or (file_crs.to_wkt() if file_crs else None)
        if not crs_text:
            raise InputError(f"{self.name} has no CRS. " + crs_remedy(key))
        a, b, c, d, e, f = (value + 0.0 for value in tuple(transform)[:6])  # no -0.0
        coefficients = gcps.transform if gcps else (a, b, c, d, e, f)
        return Grid(crs.canonical(crs_text), coefficients, dataset.height, dataset.width)

    def _cast_nodata(self, nodata: float | None, dtype: str, report: Report) -> float | None:
        """Return `nodata` as the data type stores it, or None if no pixel can have that value."""
        if nodata is None or (math.isnan(nodata) and np.dtype(dtype).kind != "f"):
            return None
        if np.dtype(dtype).kind == "f":
            with np.errstate(over="ignore"):
                stored = float(np.array(nodata).astype(dtype))
            if math.isfinite(stored) == math.isfinite(nodata):
                return stored
        elif float(nodata).is_integer() and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max:
            return int(nodata)
        report.warn(f"{self.name} is {dtype}, so no pixel can have the NoData value {nodata:g}.")
        return None

    def _notes(self, sidecars: Sequence[Path]) -> dict[str, Any]:
        """Return what else determines the pixels, for the dataset's manifest."""
        notes: dict[str, Any] = {}
        if self._ignore_values:
            notes["ignore_values"] = self._ignore_values
        if self._alpha or self._masked_bands:
            notes["missing_from"] = "alpha" if self._alpha else "mask"
        if self._required_bands():
            notes["missing_if"] = "any_band"
        if self.control_points:
            pairs = self.control_points.pairs.astype("<f8").tobytes()
            notes["control_points_sha256"] = hashlib.sha256(pairs).hexdigest()
        if sidecars:  # the tiles of a VRT, a world file, an external mask
            sizes = sorted((path.name, path.stat().st_size) for path in sidecars)
            notes["parts_sha256"] = hashlib.sha256(repr(sizes).encode()).hexdigest()
        return notes


def require_single_raster(dataset: Any, name: str, key: str) -> None:
    """Raise an InputError if the file is a container of subdatasets."""
    if not dataset.count:
        names = (text for tag, text in dataset.tags(ns="SUBDATASETS").items() if "NAME" in tag)
        raise InputError(
            f"{name} holds several rasters. Give one as {key}.path: {join_names(names, 10)}"
        )


def alpha_band_index(dataset: Any) -> int | None:
    """Return the 1-based index of the band tagged as alpha. That band may still hold data."""
    if dataset.count > 1 and ColorInterp.alpha in dataset.colorinterp:
        return int(dataset.colorinterp.index(ColorInterp.alpha)) + 1
    return None


def band_names(dataset: Any) -> list[str]:
    """Return the name by which each band can be chosen: its description, or else its colour."""
    pairs = zip(dataset.descriptions, dataset.colorinterp, strict=True)
    return [(description or "").strip() or colour.name for description, colour in pairs]


def is_lossy(dataset: Any) -> bool:
    """Return whether the file's compression changes values, as JPEG does."""
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    compression = structure.get("COMPRESSION", "")
    has_lossy_codec = any(codec in compression for codec in ("JPEG", "WEBP", "JXL"))
    is_lossless_mode = "LOSSLESS" in structure.get("COMPRESSION_REVERSIBILITY", "")
    return (has_lossy_codec or dataset.driver.startswith(LOSSY_DRIVERS)) and not is_lossless_mode


def _fast_read_options(dataset: Any) -> dict[str, Any]:
    """Return the options with which GDAL decodes straight into our array, bypassing its cache."""
    compression = dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION")
    if dataset.driver != "GTiff" or compression not in ("DEFLATE", "LZW", "ZSTD"):
        return {}
    if not rasterio.env.GDALVersion.runtime().at_least("3.10"):
        return {}  # with these, GDAL 3.6 reads a truncated file without an error
    return {"GDAL_NUM_THREADS": str(worker_count()), "GTIFF_DIRECT_IO": True}


def _masked_bands(dataset: Any, bands: list[int]) -> list[int]:
    """Return the bands that have a mask of their own, beyond NoData and alpha."""
    flags = [set(dataset.mask_flag_enums[band - 1]) for band in bands]
    if MaskFlags.per_dataset in flags[0] and MaskFlags.alpha not in flags[0]:
        return bands[:1]
    return [band for band, band_flags in zip(bands, flags, strict=True) if not band_flags]


def _palette(dataset: Any, bands: list[int]) -> Array | None:
    """Return the RGBA colour of each value, for a single paletted band."""
    if len(bands) > 1 or dataset.colorinterp[bands[0] - 1] != ColorInterp.palette:
        return None
    try:
        colours = dataset.colormap(bands[0])
    except ValueError:  # tagged as paletted, but has no colour table
        return None
    return np.array([colours[value] for value in range(len(colours))], np.uint8)


def _describe_bands(dataset: Any, bands: list[int]) -> tuple[Band, ...]:
    names = [(dataset.descriptions[band - 1] or "").strip() or f"b{band}" for band in bands]
    if len(set(names)) < len(names):
        names = [f"b{band}" for band in bands]
    return tuple(
        Band(name, dataset.scales[band - 1], dataset.offsets[band - 1])
        for name, band in zip(names, bands, strict=True)
    )


def _json_nodata(nodata: float | None) -> float | str | None:
    return nodata if nodata is None or math.isfinite(nodata) else str(nodata)

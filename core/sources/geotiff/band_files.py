"""Recognise a folder with one file per band, and read its files as one raster."""

import re
import xml.etree.ElementTree as ET  # nosec B405
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rasterio.dtypes import dtype_rev, typename_fwd

from ... import files
from ...catalog.indices import INDEX_BANDS
from ...catalog.quality import QUALITY_BANDS
from ...catalog.sensors import BAND_ALIASES, BANDS
from ...errors import join_names
from ...grid import Bools, Grid
from ...raster.storage import ReadRequest, Storage
from ...raster.truncation import require_not_truncated
from .paths import dates_in_name

KNOWN_NAMES = (*BANDS, *BAND_ALIASES, *INDEX_BANDS, *QUALITY_BANDS)  # in band order
BAND_NAME = re.compile(
    rf"(?<![a-z\d])((sr_|st_|toa_)?b(and)?_?\d{{1,3}}a?|{'|'.join(KNOWN_NAMES)})(?![a-z\d])",
    re.IGNORECASE,
)
MAX_UNNAMED_BANDS = 64  # more files are tiles, unless they are named like bands
MIN_SHARED_FRACTION = 0.9  # of their data; files that share less complete each other as tiles
SAMPLE_SHAPE = (64, 64)


class _BandFile(NamedTuple):
    path: str
    grid: Grid
    dtype: str
    nodata: float | None
    scale: float
    offset: float


class StackedFiles(Storage):
    """Files of one band each, as one raster on the finest of their grids."""

    def __init__(self, bands: dict[str, _BandFile]) -> None:
        self._paths = [band.path for band in bands.values()]
        super().__init__(str(Path(self._paths[0]).parent))
        self._vrt = _vrt(bands)
        self.quality_band = next((name for name in bands if name.lower() in QUALITY_BANDS), None)
        self.nodata_values = [band.nodata for band in bands.values()]
        self.warning = f"The files in {self.name} are read as the bands {join_names(bands, 15)}."

    @property
    def pattern(self) -> str:
        """A glob for its files, from what their names share."""
        start, _, end = _split_shared(self._paths)
        return f"{start}*{end}"

    @contextmanager
    def gdal_path(self, request: ReadRequest | None = None) -> Iterator[str]:
        yield self._vrt

    def fingerprint(self, dataset: Any) -> dict[str, Any]:
        paths = map(Path, self._paths)
        return {"kind": "bands", "files": [{"name": p.name} | files.fingerprint(p) for p in paths]}


def stack_band_files(paths: Sequence[str]) -> list[StackedFiles]:
    """Return a stack for each place that the files show, or nothing if they are not bands.

    They are bands if each has one, if several cover each place, and if their names hold no
    different dates. Beside files that are named like bands, a colour preview is left out.
    """
    are_named = len({_band_name(path) for path in paths} - {None}) > 1
    if len(paths) < 2 or (len(paths) > MAX_UNNAMED_BANDS and not are_named):
        return []
    places: list[list[_BandFile]] = []
    for band in map(_read_header, paths):
        if band is None and not are_named:
            return []
        if band and (same := [place for place in places if _same_place(place[0].grid, band.grid)]):
            same[0].append(band)
        elif band:
            places.append([band])
    stacks = [_by_name(place) for place in places]
    if not all(stacks) or not (are_named or all(map(_share_their_data, places))):
        return []
    return [StackedFiles(bands) for bands in stacks]


def _band_name(path: str) -> str | None:
    names = [match[0] for match in BAND_NAME.finditer(Path(path).stem)]
    return names[-1] if names else None


def _read_header(path: str) -> _BandFile | None:
    """Return a file's header, or None unless it has one band on a north-up grid."""
    storage = Storage(path)
    if Path(path).suffix.lower() in (".jpg", ".jpeg", ".png") and not _band_name(path):
        return None  # a preview; opening one without a position would make rasterio warn
    with storage.open() as dataset:
        a, b, c, d, e, f = tuple(dataset.transform)[:6]
        if dataset.count != 1 or b or d or a <= 0 or e >= 0:
            return None
        require_not_truncated(dataset, storage)
        grid = Grid(dataset.crs.to_wkt() if dataset.crs else "", (a, b, c, d, e, f), *dataset.shape)
        scaling = dataset.scales[0], dataset.offsets[0]
        return _BandFile(path, grid, dataset.dtypes[0], dataset.nodata, *scaling)


def _same_place(first: Grid, second: Grid) -> bool:
    """Return whether two grids have one extent, to within a pixel of the coarser."""
    tolerance = max(*first.pixel_size, *second.pixel_size)
    edges = zip(first.bounds, second.bounds, strict=True)
    return all(abs(a - b) <= tolerance for a, b in edges) and first.crs == second.crs


def _by_name(place: list[_BandFile]) -> dict[str, _BandFile]:
    """Return the files of one place by band name, in order, or nothing if they may be dates."""
    dates = {dates_in_name(Path(band.path).name) for band in place} - {()}
    _, differences, _ = _split_shared([Path(band.path).stem for band in place])
    names = [_band_name(band.path) or text for band, text in zip(place, differences, strict=True)]
    if len(set(names)) < len(names):  # such as red_mean and red_max
        names = differences
    are_distinct = len(set(names)) == len(names) > 1 and all(names)
    if len(dates) > 1 or not are_distinct or all(map(str.isdecimal, names)):
        return {}
    return dict(sorted(zip(names, place, strict=True), key=lambda pair: _band_order(pair[0])))


def _split_shared(names: Sequence[str]) -> tuple[str, list[str], str]:
    """Return the words that all names start with, the rest of each, and those they end with."""
    words = [re.split(r"([_./\\ -])", name) for name in names]

    def shared_count(lists: list[list[str]]) -> int:
        columns = zip(*lists, strict=False)
        return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))

    start, end = shared_count(words), shared_count([w[::-1] for w in words])
    rests = ["".join(w[start : len(w) - end]) for w in words]
    return "".join(words[0][:start]), rests, "".join(words[0][len(words[0]) - end :])


def _band_order(name: str) -> tuple[int, list[Any]]:
    """Return a key that puts B2 before B10, and common names in the order of their wavelengths."""
    name = BAND_ALIASES.get(name.lower(), name.lower())
    parts = [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
    is_numbered = name not in KNOWN_NAMES and BAND_NAME.fullmatch(name)
    return -1 if is_numbered else (*KNOWN_NAMES, name).index(name), parts


def _share_their_data(place: list[_BandFile]) -> bool:
    first, second = (_sample_data(band.path) for band in place[:2])
    return bool((first & second).sum() >= MIN_SHARED_FRACTION * min(first.sum(), second.sum()))


def _sample_data(path: str) -> Bools:
    """Return where a coarse view of a file has data. Black may be an undeclared collar."""
    with Storage(path).open() as dataset:
        values = dataset.read([1], out_shape=(1, *SAMPLE_SHAPE), masked=True).filled(0)
    return np.asarray(np.isfinite(values) & (values != 0))


def _vrt(bands: dict[str, _BandFile]) -> str:
    """Return the XML of a VRT over the extent that all bands have. Coarser pixels are repeated."""
    finest = min((band.grid for band in bands.values()), key=lambda grid: grid.pixel_area)
    boxes = np.array([_pixel_box(band.grid, finest) for band in bands.values()])
    left, top = np.ceil(boxes[:, :2].max(axis=0)).astype(int).tolist()
    right, bottom = np.floor(boxes[:, 2:].min(axis=0)).astype(int).tolist()
    width, _, x, _, height, y = finest.transform
    root = _element(None, "VRTDataset", rasterXSize=right - left, rasterYSize=bottom - top)
    _element(root, "SRS", finest.crs)
    corner_x, corner_y = x + left * width, y + top * height
    _element(root, "GeoTransform", f"{corner_x}, {width}, 0, {corner_y}, 0, {height}")
    for (name, band), (x0, y0, x1, y1) in zip(bands.items(), boxes.tolist(), strict=True):
        element = _element(root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[band.dtype]])
        items = {"NoDataValue": band.nodata, "Scale": band.scale, "Offset": band.offset}
        for tag, value in ({"Description": name} | items).items():
            if value is not None:
                _element(element, tag, value)
        source = _element(element, "SimpleSource")
        _element(source, "SourceFilename", band.path)
        _element(source, "SrcRect", xOff=0, yOff=0, xSize=band.grid.width, ySize=band.grid.height)
        _element(source, "DstRect", xOff=x0 - left, yOff=y0 - top, xSize=x1 - x0, ySize=y1 - y0)
    return ET.tostring(root, "unicode")


def _pixel_box(grid: Grid, reference: Grid) -> list[float]:
    """Return a grid's left, top, right and bottom edge in the pixels of another."""
    left, bottom, right, top = grid.bounds
    corners = reference.to_pixels(np.array([(left, top), (right, bottom)]))
    return list(corners.round(4).ravel().tolist())


def _element(
    parent: ET.Element | None, tag: str, text: object = "", **attributes: object
) -> ET.Element:
    element = ET.Element(tag, {key: str(value) for key, value in attributes.items()})
    element.text = str(text)
    if parent is not None:
        parent.append(element)
    return element

"""Labels from rasters: classes, or measurements. Each pixel takes the value at its centre."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .. import crs
from ..errors import InputError
from ..grid import Array, Bools, Window
from ..imagery import lattice
from ..imagery.identity import file_identity
from ..imagery.raster_file import READING_KEYS, RasterFile
from ..imagery.remote.downloads import Downloads
from ..imagery.source import Source
from ..imagery.warp import Warped, footprint
from ..settings.blocks import mapcv_values, our_values
from . import classes
from .category_names import category_names
from .label_set import OFF_IMAGERY, LabelSet, Reading
from .painters import Painter
from .settings import ContinuousLabels, RasterLabels

SCAN_CELL = 2048


@dataclass(frozen=True)
class _RasterPainter(Painter):
    source: Source
    unknown: float

    def paint(self, windows: Sequence[Window]) -> list[Array]:
        whole = Window.around(windows)
        inside = whole.intersection(self.source.profile.grid.window)
        values, valid = self.source.read(inside)
        labels = self._convert(values[0], np.ones(inside.shape, bool) if valid is None else valid)
        canvas = np.full(whole.shape, self.unknown, labels.dtype)
        canvas[inside.slices_in(whole)] = labels
        return [canvas[window.slices_in(whole)] for window in windows]

    @abstractmethod
    def _convert(self, values: Array, valid: Bools) -> Array: ...


@dataclass(frozen=True)
class _ClassPainter(_RasterPainter):
    ids: dict[int, float]  # by raster value
    unmapped: float

    def _convert(self, values: Array, valid: Bools) -> Array:
        keys = np.array(sorted(self.ids))
        ids = np.array([self.ids[key] for key in keys], np.uint8)
        index = np.searchsorted(keys, values).clip(max=len(keys) - 1)
        labels = np.where(keys[index] == values, ids[index], np.uint8(self.unmapped))
        labels[~valid] = self.unknown
        return labels


@dataclass(frozen=True)
class _NumberPainter(_RasterPainter):
    settings: ContinuousLabels

    def _convert(self, values: Array, valid: Bools) -> Array:
        settings, numbers = self.settings, values.astype(np.float64)
        if settings.valid_min is not None:
            valid = valid & (numbers >= settings.valid_min)
        if settings.valid_max is not None:
            valid = valid & (numbers <= settings.valid_max)
        with np.errstate(over="ignore", invalid="ignore"):
            targets = (numbers * settings.scale + settings.offset).astype(np.float32)
        targets[~(valid & np.isfinite(targets))] = np.nan
        return targets


class _LabelRaster:
    """One band of a file, on the imagery's grid."""

    def __init__(
        self, settings: RasterLabels | ContinuousLabels, nodata: float | None, reading: Reading
    ) -> None:
        self._grid = reading.grid
        self.file = RasterFile(
            Downloads(reading.host).storage_of(settings.path),
            reading.report,
            key="labels",
            bands=[settings.band or 1],
            nodata=nodata,
            crs_override=settings.crs,
        )
        fit = lattice.fit(self.file.profile.grid, self._grid)
        self.on_grid: Source = (
            lattice.Repeated(self.file, self._grid, fit)
            if fit
            else Warped(self.file, self._grid, "nearest")
        )
        self.fingerprint = {
            k: v for k, v in self.file.profile.fingerprint.items() if k not in READING_KEYS
        }

    def why_empty(self) -> str | None:
        own = self.file.profile.grid
        if footprint(own, self._grid).area:
            return None
        extents = crs.extents_text(self.file.name, own.bounds, own.crs, self._grid)
        return f"{OFF_IMAGERY}\n{extents}"

    def content(self, settings: RasterLabels | ContinuousLabels) -> dict[str, Any]:
        values = mapcv_values(settings) | {"crs": our_values(settings).get("crs")}
        return values | {"path": self._identity, "classes": None, **self.file.profile.notes}

    @cached_property
    def _identity(self) -> Any:
        return file_identity(self.fingerprint, self.file.profile.part_files[0])


class ClassRaster(LabelSet[RasterLabels]):
    def __init__(self, key: str, settings: RasterLabels, reading: Reading) -> None:
        super().__init__(key, settings, reading)
        self._raster = _LabelRaster(settings, settings.nodata, reading)
        file = self._raster.file
        if settings.classes is None:
            self.values = self._values_under_imagery()
            with file.storage.located() as name:
                self.names = category_names(name, settings.band or 1) | (settings.names or {})
        elif classes.normalise(file.profile.nodata) in settings.classes:
            reading.report.warn(
                f"{file.name} declares {file.profile.nodata} as NoData, but labels.classes maps "
                "that value, so it counts as a class."
            )
            file.forget_nodata()

    def classify(self, peers: Sequence[LabelSet[Any]]) -> None:
        if self.settings.classes:
            self.table = classes.chosen(self.settings.classes, is_raster=True)
        else:
            values = {value for peer in peers for value in peer.values}
            names = {value: name for peer in peers for value, name in peer.names.items()}
            self.table = classes.numbered_raster(values, names, self.ignore_index)
        self.keep_ids(
            self.settings.class_ids, classes.stated_ids(self.table, self.settings.classes)
        )
        classes.check_not_ignored(self.table, self.ignore_index)

    def why_empty(self) -> str | None:
        is_blank = not self.settings.classes and not self.table.class_map
        blank = f"{self._raster.file.name} holds only 0 and NoData under the imagery."
        return self._raster.why_empty() or (blank if is_blank else None)

    def _values_under_imagery(self) -> set[str]:
        file = self._raster.file
        window = footprint(self.reading.grid, file.profile.grid)
        found: set[float] = set()
        for cell in window.cells(SCAN_CELL) if window.area else ():
            self.reading.host.stop_if_cancelled()
            values, valid = file.read(cell.intersection(window))
            found.update(np.unique(values[0] if valid is None else values[0][valid]).tolist())
            found.difference_update(self.settings.ignore_values)
            if len(found) > classes.MOST_CLASSES or any(value % 1 for value in found):
                raise InputError(
                    f"{file.name} holds fractions or more than {classes.MOST_CLASSES} different "
                    "values, so it is no class raster. For measurements use the regression task; "
                    "to pick some values, list them in labels.classes."
                )
        return {str(int(value)) for value in found}

    def _painter(self) -> Painter:
        ids: dict[int, float] = {int(value): number for value, number in self.table.ids.items()}
        ids |= dict.fromkeys(self.settings.ignore_values, self.unknown)
        unmapped = self.unknown if self.settings.unmapped == "ignore" else 0
        return _ClassPainter(self._raster.on_grid, self.unknown, ids, unmapped)

    def _content(self) -> dict[str, Any]:
        return self._raster.content(self.settings) | {"classes": self._classes_block()}

    def _classes_block(self) -> dict[str, Any]:
        names = self.table.names
        return {value: {"id": n, "name": names.get(n)} for value, n in self.table.ids.items()}

    def _manifest_block(self) -> dict[str, Any]:
        block = {"type": "raster", **mapcv_values(self.settings), "classes": self._classes_block()}
        del block["path"], block["ignore_index"]
        return block | {"fingerprint": self._raster.fingerprint}


class ContinuousRaster(LabelSet[ContinuousLabels]):
    def __init__(self, key: str, settings: ContinuousLabels, reading: Reading) -> None:
        super().__init__(key, settings, reading)
        self._raster = _LabelRaster(settings, settings.nodata, reading)
        self._scaled = replace(settings, scale=settings.scale or 1.0, offset=settings.offset or 0.0)
        _, scale, offset = self._raster.file.profile.bands[0]
        if (scale, offset) != (1, 0) and (settings.scale, settings.offset) == (1, 0):
            reading.report.warn(
                f"{self._raster.file.name} states a scale of {scale:g} and an offset of "
                f"{offset:g}. The targets are the stored values; labels.scale and labels.offset "
                "convert them."
            )

    def classify(self, peers: Sequence[LabelSet[Any]]) -> None:
        """Measurements have no classes."""

    def why_empty(self) -> str | None:
        return self._raster.why_empty()

    def _painter(self) -> Painter:
        return _NumberPainter(self._raster.on_grid, self.unknown, self._scaled)

    def _content(self) -> dict[str, Any]:
        return self._raster.content(self.settings) | {"nodata": repr(self.settings.nodata)}

    def _manifest_block(self) -> dict[str, Any]:
        block = {"type": "continuous", **mapcv_values(self.settings)}
        del block["path"]
        if self.settings.nodata is not None and np.isnan(self.settings.nodata):
            block["nodata"] = "nan"
        return block | {"fingerprint": self._raster.fingerprint}

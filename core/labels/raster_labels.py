"""Labels from rasters of classes or of continuous values.

Manifests use the format of mapcv, another dataset tool. `mapcv_values` returns the settings that
this format has, and `patchmill_values` those that Patchmill adds.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from .. import crs
from ..errors import InputError
from ..grid import Grid, Window
from ..raster.band_contents import alpha_is_mask
from ..raster.identity import file_identity
from ..raster.lattice import Regridded, alignment
from ..raster.longitudes import wrap_longitudes
from ..raster.raster_file import READ_OPTION_KEYS, RasterFile
from ..raster.remote.downloads import Downloads
from ..raster.sampling import SAMPLE_SIZE, sample_windows
from ..raster.source import Pixels, Source
from ..raster.storage import Storage
from ..raster.warp import Warped, footprint, rectify, transform_margin
from ..remedies import CLASSES_SETTING, setting_name
from ..settings.blocks import mapcv_values, patchmill_values
from . import classes, colours
from .category_names import category_names
from .colours import PackedColourSource, SnappedColourSource, main_colours
from .label_set import OFF_IMAGERY, LabelContext, LabelSet
from .rasterize import Rasterizer
from .samplers import ClassSampler, ScaledSource, ValueSampler
from .settings import ContinuousLabels, RasterLabels

SCAN_SIZE = 2048  # the side, in pixels, of each read when scanning a raster for its values
SAMPLED_WINDOWS = 32
FINER_THRESHOLD = 1.2  # above this many label pixels per imagery pixel, a raster is finer
UNMAPPED_SETTING = setting_name(
    "labels.unmapped", parameter="UNMAPPED", dock="'Skipped classes count as'"
)
BAND_SETTING = setting_name("labels.band", dock="'Band'")


class _LabelRaster:
    """One band of a label file, or its RGB colours packed into one band."""

    def __init__(
        self,
        storage: Storage,
        bands: Sequence[int],
        settings: RasterLabels | ContinuousLabels,
        context: LabelContext,
    ) -> None:
        self._grid = grid = context.grid
        self.file = file = RasterFile(
            storage,
            context.report,
            key="labels",
            bands=bands,
            nodata=settings.nodata,
            crs_override=settings.crs,
            masks_by_alpha=False if alpha_is_mask(storage) is False else None,
        )
        source = rectify(file, PackedColourSource(file) if len(bands) > 1 else file)
        self.source = wrap_longitudes(source, grid.bounds, grid.crs)
        profile = file.profile
        self._transformer = context.transforms.transformer(profile.grid.crs, grid, is_raster=True)
        self._to_label_crs = None if self._transformer.is_direct else self._transformer.backward
        self.fingerprint = {
            k: v for k, v in profile.fingerprint.items() if k not in READ_OPTION_KEYS
        }

    def on_grid(self, source: Source, resampling: str = "nearest") -> Source:
        """Resample `source`, which has this raster's grid, to the imagery's grid."""
        aligned = None if self._to_label_crs else alignment(source.profile.grid, self._grid)
        if aligned:  # the grids share pixel corners, so no warp is needed
            return Regridded(source, self._grid, aligned)
        return Warped(source, self._grid, resampling, self._to_label_crs)

    @cached_property
    def imagery_window(self) -> Window:
        """The window of this raster that lies under the imagery."""
        label_grid = self.source.profile.grid
        margin = transform_margin(label_grid, self._grid, self._to_label_crs)
        window = footprint(self._grid, label_grid.crop(label_grid.window.padded(margin)))
        if not window.area:
            return window
        return window.shifted(-margin, -margin).padded(margin).intersection(label_grid.window)

    def explain_empty(self) -> str | None:
        label_grid = self.source.profile.grid
        margin = transform_margin(label_grid, self._grid, self._to_label_crs)
        if footprint(label_grid.crop(label_grid.window.padded(margin)), self._grid).area:
            return None
        extents = crs.compare_extents(self.file.name, label_grid.bounds, label_grid.crs, self._grid)
        return f"{OFF_IMAGERY}\n{extents}"

    def content(self, settings: RasterLabels | ContinuousLabels) -> dict[str, Any]:
        """Return the settings and file identity that determine the label pixels."""
        values = mapcv_values(settings) | {"crs": patchmill_values(settings).get("crs")}
        steps = [(s.source, s.target, s.pipeline, s.is_inverse) for s in self._transformer.steps]
        if self._to_label_crs:
            values["route"] = steps  # stored key for the coordinate operations
        return values | {"path": self._identity, "classes": None, **self.file.profile.notes}

    @cached_property
    def _identity(self) -> Any:
        return file_identity(self.fingerprint, self.file.profile.part_files[0])


class RasterClasses(LabelSet[RasterLabels]):
    """The base of the label sets whose classes are the values of a raster."""

    @abstractmethod
    def values_on_grid(self) -> Source:
        """Return the raster's own values, resampled to the imagery's grid."""

    def assign_classes(self, peers: Sequence[LabelSet[Any]]) -> None:
        choices = self.settings.classes
        if choices:
            table = classes.table_from_choices(self._named(choices), is_raster=True)
        else:
            values = {value for peer in peers for value in peer.values}
            names = {value: name for peer in peers for value, name in peer.names.items()}
            table = classes.table_from_raster(values, names, self.ignore_index)
        keys = {str(colours.parse_key(key)): key for key in choices or ()}
        ids = {keys.get(value) or self.class_key(int(value)): n for value, n in table.ids.items()}
        self.table = classes.ClassTable(ids, table.class_map)
        self.keep_ids(self.settings)
        classes.check_not_ignored(self.table, self.ignore_index)

    def _named(self, choices: dict[str, classes.ClassChoice]) -> dict[str, classes.ClassChoice]:
        """Return the recipe's `classes` by raster value, with the names that the raster gives."""
        return _by_packed_value(choices)

    def class_key(self, value: int) -> str:
        """Return a raster value as a key of `classes`."""
        return str(value)

    def _sampler(self, source: Source, *, zero_is_background: bool = False) -> Rasterizer:
        """Return the rasterizer for a source that is on the imagery's grid."""
        ids: dict[int, float] = {0: 0} if zero_is_background else {}
        ids |= {colours.parse_key(key): number for key, number in self.table.ids.items()}
        ids |= dict.fromkeys(self.settings.ignore_values, self.unknown_value)
        unmapped = self.unknown_value if self.settings.unmapped == "ignore" else 0
        return ClassSampler(source, self.unknown_value, ids, unmapped)

    def _classes_block(self) -> dict[str, Any]:
        names = self.table.names
        return {value: {"id": n, "name": names.get(n)} for value, n in self.table.ids.items()}

    def _raster_block(self, band: int, fingerprint: dict[str, Any]) -> dict[str, Any]:
        block = {"type": "raster", **mapcv_values(self.settings), "classes": self._classes_block()}
        del block["path"], block["ignore_index"]
        return block | {"band": band, "fingerprint": fingerprint}


class ClassRaster(RasterClasses):
    """Labels from a raster of class values, or from an RGB mask.

    `values` holds the distinct pixel values as decimal strings, with each RGB colour packed into
    one integer. The class table and the settings write a colour as #rrggbb instead.
    """

    def __init__(self, key: str, settings: RasterLabels, context: LabelContext) -> None:
        super().__init__(key, settings, context)
        storage = Downloads(context.host).open_storage(settings.path or "")
        self._band, self._zero_is_background = settings.band or 1, False
        self._is_rgb_mask = _may_be_rgb_mask(storage, settings)
        bands = [1, 2, 3] if self._is_rgb_mask else [self._band]
        self._raster = _LabelRaster(storage, bands, settings, context)
        self._main_colours = self._snap_soft_edges()
        values = set() if settings.classes else self._values_under_imagery()
        has_colours = settings.classes or self._main_colours or colours.has_real_colour(values)
        if self._is_rgb_mask and not has_colours:
            self._is_rgb_mask, values = False, {colours.red_of(value) for value in values}
            self._raster = _LabelRaster(storage, [1], settings, context)
        file = self._raster.file
        self.local_files = file.profile.part_files[0]
        if settings.classes is None:
            self.values = set(map(str, values))
            self.names = self._read_class_names(storage, values)
        elif classes.normalise(file.profile.nodata) in settings.classes:
            problem = (
                f"{file.name} declares {file.profile.nodata} as NoData, but " + CLASSES_SETTING
            )
            context.report.warn(problem + " maps that value, so it counts as a class.")
            file.ignore_nodata()
            return
        if self._is_binary_with_nodata_zero(values):
            self._zero_is_background = True
            file.ignore_nodata()

    def explain_empty(self) -> str | None:
        is_blank = not self.settings.classes and not self.table.class_map
        blank_message = f"{self._raster.file.name} holds only 0 and NoData under the imagery."
        return self._raster.explain_empty() or (blank_message if is_blank else None)

    def _snap_soft_edges(self) -> list[int] | None:
        """Snap blended pixels to the main colours. Return those colours, or None if not needed."""
        raster, settings = self._raster, self.settings
        file, window = raster.file, raster.imagery_window
        is_grey = file.profile.dtype == "uint8" and file.palette is None and not settings.classes
        is_local_grey = is_grey and not file.storage.is_remote
        if not (self._is_rgb_mask or is_local_grey):
            return None

        def samples() -> Iterator[Pixels]:
            # A single band rarely has soft edges, so check only a sample of it.
            side, limit = (
                (SCAN_SIZE, None) if self._is_rgb_mask else (2 * SAMPLE_SIZE, SAMPLED_WINDOWS)
            )
            for sample in islice(sample_windows(window, side), limit):
                self.context.host.stop_if_cancelled()
                yield raster.source.read(sample)

        listed_colours = [*dict.fromkeys(map(colours.parse_key, settings.classes or ()))]
        if main := main_colours(samples(), is_lossy=file.is_lossy, listed=listed_colours):
            raster.source = SnappedColourSource(raster.source, main)
            self.context.report.warn(
                f"{file.name} has soft edges or JPEG artefacts. Pixels near one of its {len(main)} "
                "main colours get that colour, and those between two are ignored."
            )
        return main

    def class_key(self, value: int) -> str:
        """Return a raster value as a key of `classes`: a number, or #rrggbb for a colour."""
        return colours.to_hex(value) if self._is_rgb_mask and value > 255 else str(value)

    def _read_class_names(self, storage: Storage, values: set[int]) -> dict[str, str]:
        if self._is_rgb_mask:
            names = {str(value): colours.to_hex(value) for value in values if value}
        else:
            with storage.gdal_path() as name:
                names = category_names(name, self._band)
        explicit = self.settings.names or {}
        return names | {str(colours.parse_key(key)): name for key, name in explicit.items()}

    def _is_binary_with_nodata_zero(self, values: set[int]) -> bool:
        """Return whether the file has NoData 0 and at most one value, as QGIS's Rasterize writes.

        0 is then treated as background, since masks with a single value would teach nothing.
        """
        file, settings = self._raster.file, self.settings
        foreground = {choice for choice in (settings.classes or {}).values() if choice.id != 0}
        if file.profile.nodata != 0 or settings.nodata is not None or len(foreground) > 1:
            return False
        values, source = set(values), self._raster.source
        side = SAMPLE_SIZE if file.storage.is_remote else SCAN_SIZE
        for sample in islice(sample_windows(source.profile.grid.window, side), SAMPLED_WINDOWS):
            if len(values) > 1:
                return False
            values |= self._values_in(sample)
        return len(values) <= 1

    def _values_in(self, window: Window) -> set[Any]:
        self.context.host.stop_if_cancelled()
        values, valid = self._raster.source.read(window)
        unique = np.unique(values[0] if valid is None else values[0][valid]).tolist()
        return set(unique) - set(self.settings.ignore_values)

    def _values_under_imagery(self) -> set[int]:
        """Return the distinct values under the imagery. Raise if they cannot be classes."""
        name, window = self._raster.file.name, self._raster.imagery_window
        values: set[float] = set()
        for block in window.blocks(SCAN_SIZE) if window.area else ():
            values |= self._values_in(block.intersection(window))
            if self._is_rgb_mask and not colours.has_real_colour(values):
                continue
            if self._is_rgb_mask and len(values) > classes.MAX_CLASSES:
                raise InputError(
                    f"{name} holds more than {classes.MAX_CLASSES} colours, as a photograph does. "
                    "List the colours of the classes in " + CLASSES_SETTING + " and ignore the "
                    "rest, with "
                    + UNMAPPED_SETTING
                    + ", or choose one band with "
                    + BAND_SETTING
                    + "."
                )
            if len(values) > classes.MAX_CLASSES or any(value % 1 for value in values):
                raise InputError(
                    f"{name} holds fractions or more than {classes.MAX_CLASSES} different "
                    "values, so it is not a class raster. For measurements use the regression "
                    "task; to pick some values, list them in " + CLASSES_SETTING + "."
                )
        return set(map(int, values))

    def values_on_grid(self) -> Source:
        return self._raster.on_grid(self._raster.source)

    def _rasterizer(self) -> Rasterizer:
        return self._sampler(self.values_on_grid(), zero_is_background=self._zero_is_background)

    def _content(self) -> dict[str, Any]:
        options = {"band": "colours" if self._is_rgb_mask else self._band}
        options |= {"colours": str(sorted(self._main_colours))} if self._main_colours else {}
        options |= {"nodata": "background"} if self._zero_is_background else {}
        return self._raster.content(self.settings) | options | {"classes": self._classes_block()}

    def _manifest_block(self) -> dict[str, Any]:
        return self._raster_block(self._band, self._raster.fingerprint)


def _may_be_rgb_mask(storage: Storage, settings: RasterLabels) -> bool:
    """Return whether to read the file as colours. Numeric class keys always mean band values."""
    has_colours = any(key.startswith("#") for key in settings.classes or ())
    with storage.open() as dataset:
        is_rgb = settings.band is None and colours.is_rgb(dataset)
    if has_colours and not is_rgb:
        raise InputError(
            f"labels.classes lists colours, but {storage.name} is not read as an 8-bit RGB "
            "image. List the classes by their numbers, or remove labels.band."
        )
    return is_rgb and (has_colours or not settings.classes)


def _by_packed_value(choices: dict[str, classes.ClassChoice]) -> dict[str, classes.ClassChoice]:
    """Key the choices by packed value. An unnamed class is named after its first colour."""
    names: dict[int | None, str] = {}
    names |= {c.id: key for key, c in reversed(choices.items()) if key.startswith("#") and c.id}
    names |= {choice.id: choice.name for choice in choices.values() if choice.name}
    return {
        str(colours.parse_key(key)): choice._replace(name=choice.name or names.get(choice.id))
        for key, choice in choices.items()
    }


class ContinuousRaster(LabelSet[ContinuousLabels]):
    """Regression targets from one band of a raster."""

    def __init__(self, key: str, settings: ContinuousLabels, context: LabelContext) -> None:
        super().__init__(key, settings, context)
        storage = Downloads(context.host).open_storage(settings.path or "")
        self._raster = _LabelRaster(storage, [settings.band], settings, context)
        self.local_files = self._raster.file.profile.part_files[0]
        _, scale, offset = self._raster.file.profile.bands[0]
        if (settings.scale, settings.offset) != (None, None):
            scale, offset = settings.scale or 1.0, settings.offset or 0.0
        label_grid = self._raster.source.profile.grid
        is_averaged = settings.resampling == "average" and is_finer(label_grid, context.grid)
        method = "average" if is_averaged else "nearest"
        self._effective_settings = replace(
            settings, scale=scale or 1.0, offset=offset, resampling=method
        )

    def assign_classes(self, peers: Sequence[LabelSet[Any]]) -> None:
        """Do nothing: continuous values have no classes."""

    def explain_empty(self) -> str | None:
        return self._raster.explain_empty()

    def _rasterizer(self) -> Rasterizer:
        targets = ScaledSource(self._raster.source, self._effective_settings)
        source = self._raster.on_grid(targets, self._effective_settings.resampling)
        return ValueSampler(source, self.unknown_value)

    def _content(self) -> dict[str, Any]:
        options = {
            "nodata": repr(self.settings.nodata),
            "resampling": self._effective_settings.resampling,
        }
        return self._raster.content(self._effective_settings) | options

    def _manifest_block(self) -> dict[str, Any]:
        return continuous_block(self._effective_settings, self._raster.fingerprint)


def is_finer(label_grid: Grid, grid: Grid) -> bool:
    """Return whether a pixel of `grid` covers clearly more than one of `label_grid`."""
    middle = np.array([(0, 0), (1, 0), (0, 1)]) + np.array([grid.width, grid.height]) / 2
    with np.errstate(invalid="ignore"):
        points = crs.project(grid.to_world(middle), grid.crs, label_grid.crs)
        if crs.is_in_degrees(label_grid.crs):  # the pixel can lie across the antimeridian
            points[:, 0] = np.unwrap(points[:, 0], period=360)
        corner, *ends = label_grid.to_pixels(points)
        return bool(abs(np.linalg.det(np.array(ends) - corner)) > FINER_THRESHOLD)


def continuous_block(settings: ContinuousLabels, fingerprint: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest's `target.labels` block for a raster of measurements."""
    block = {"type": "continuous", **mapcv_values(settings)}
    del block["path"]
    if settings.nodata is not None and np.isnan(settings.nodata):
        block["nodata"] = "nan"
    return block | {"fingerprint": fingerprint}

"""The base class for one `labels` block, read and projected to the imagery's grid.

The snapshot is the dataset's GeoPackage copy of the vectors that were used. An update compares it
with the current labels, and redoes only the patches that differ.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
import shapely

from .. import crs
from ..dataset.header import LabelFingerprint
from ..errors import EmptyError, join_names
from ..formats.geopackage import read_geopackage, to_wkb
from ..grid import Array, Grid
from ..host import Host, VectorRef
from ..raster.source import Source
from ..report import Report
from ..vector import geometry
from ..vector.polygons import PolygonLayer, read_polygons
from ..vector.transform_context import TransformContext
from .classes import ClassTable, explicit_ids, renumbered
from .rasterize import AnnotatedAreaRasterizer, LabelShapes, Rasterizer, ShapeRasterizer
from .settings import ContinuousLabels, LabelRequirements, RasterLabels, VectorLabels
from .snapshot import LabelDifference, match_rows

if TYPE_CHECKING:
    from .value_counts import ValueCounts

Settings = TypeVar("Settings", VectorLabels, RasterLabels, ContinuousLabels)
OFF_IMAGERY = "The labels miss the imagery or the area. If they are far apart, check both CRSs."


@dataclass(frozen=True)
class LabelContext:
    """Everything that reading labels needs besides their settings."""

    grid: Grid
    requirements: LabelRequirements
    host: Host
    report: Report
    area: Array | None = None  # polygons in the grid's CRS; labels are unknown outside them
    transforms: TransformContext = field(default_factory=TransformContext)
    imagery: Sequence[Source] = ()
    is_centred: bool = False  # whether the one patch is the square around a site's point


class PreviousSnapshot(NamedTuple):
    """The copy of the labels that the last run saved in the dataset, which an update replaces."""

    folder: Path
    fingerprints: dict[str, LabelFingerprint]  # by label set key


class LabelSet(ABC, Generic[Settings]):
    """The labels of one recipe block.

    A set is built in two steps, the constructor and then `assign_classes`, so that the before and
    after labels of a change task can share one class table.
    """

    settings: Settings
    values: set[str]  # the class values found, before numbering
    names: dict[str, str]  # class names from the file, by value
    table = ClassTable({}, {})
    shapes: LabelShapes | None = None  # the features that have a class; None for a raster
    attribution: str | None = None  # the text that the provider requires
    stac_record: dict[str, Any] | None = None  # the year and the items of a STAC layer
    value_counts: ValueCounts | None = None  # for the dock, which cannot count a STAC layer itself

    def __init__(self, key: str, settings: Settings, context: LabelContext) -> None:
        self.key, self.settings, self.context = key, settings, context
        self.values, self.names = set(), {}
        self.annotated_area: PolygonLayer | None = None
        if isinstance(settings.annotated_area, VectorRef):
            self.annotated_area = read_polygons(
                settings.annotated_area, context.host, context.report, key=None
            ).with_transforms(context.transforms)

    @abstractmethod
    def assign_classes(self, peers: Sequence[LabelSet[Any]]) -> None:
        """Build the class table from the values of all `peers`, which include this set."""

    @abstractmethod
    def explain_empty(self) -> str | None:
        """Return why there are no labels on the imagery, or None if there are some."""

    @abstractmethod
    def _rasterizer(self) -> Rasterizer:
        """Return a rasterizer that does not yet apply the known areas."""

    @abstractmethod
    def _content(self) -> dict[str, Any]:
        """Return the subclass's part of `content`."""

    @abstractmethod
    def _manifest_block(self) -> dict[str, Any]:
        """Return the subclass's part of `manifest_block`."""

    @property
    def ignore_index(self) -> int | None:
        if self.context.requirements.is_continuous or isinstance(self.settings, ContinuousLabels):
            return None
        return self.settings.ignore_index

    @property
    def unknown_value(self) -> float:
        """The value of a pixel that has no label."""
        return math.nan if self.context.requirements.is_continuous else self.ignore_index or 0

    def keep_ids(self, settings: VectorLabels | RasterLabels) -> None:
        """Apply `class_ids` and `renumber`. Warn if the former changes an ID that was asked for."""
        new_ids, explicit = settings.renumber or {}, explicit_ids(self.table, settings.classes)
        before = {name: n for name, n in self.table.class_map.items() if name not in new_ids}
        fixed = renumbered(settings.class_ids or {}, new_ids)
        in_order = self.context.requirements.needs_objects
        self.table = self.table.with_previous_ids(fixed, self.ignore_index, in_order=in_order)
        after = self.table.class_map
        changed = [name for name, n in before.items() if n in explicit and n != after[name]]
        if changed:
            changes = join_names(f"'{key}' is {after[key]}, not {before[key]}" for key in changed)
            self.context.report.warn(f"The dataset's existing class IDs are kept, so {changes}.")

    def rasterizer(self, *, beyond_area: bool = False) -> Rasterizer:
        """Return the rasterizer for these labels. It writes `unknown_value` outside known areas."""
        rasterizer, grid = self._rasterizer(), self.context.grid
        for polygons in self.known_areas(beyond_area=beyond_area):
            inside = LabelShapes.on_grid(grid, polygons, np.ones(len(polygons), np.uint8))
            area = ShapeRasterizer(inside, 0)
            rasterizer = AnnotatedAreaRasterizer(rasterizer, area, self.unknown_value)
        return rasterizer

    def known_areas(self, *, beyond_area: bool = False) -> list[Array]:
        """Return polygon arrays in the grid's CRS. Labels are complete in their intersection.

        These are the annotated area and, unless `beyond_area` is set, the area to cut.
        """
        annotated = self.annotated_area
        areas: list[Array] = [annotated.to_grid(self.context.grid)] if annotated else []
        return areas if beyond_area or self._area is None else [*areas, self._area]

    @property
    def marks_unknown(self) -> bool:
        """Whether a pixel without a label can be distinguished from background."""
        return self.unknown_value != 0

    @property
    def _area(self) -> Array | None:
        """The area to cut, if pixels outside it can be marked as unknown."""
        return self.context.area if self.marks_unknown else None

    @cached_property
    def area_digest(self) -> str | None:
        return None if self._area is None else geometry.digest(to_wkb(self._area))

    def check_annotated_area(self) -> None:
        """Raise if there is an annotated area, but it is empty or misses the imagery."""
        area, grid = self.annotated_area, self.context.grid
        if area is None:
            return
        if not len(area.shapes):
            raise EmptyError(f"The annotated area {area.name} holds no polygon.")
        polygons = area.to_grid(grid)
        shapes = LabelShapes.on_grid(grid, polygons, np.ones(len(polygons)))
        if not shapes.touching(grid.window).any():
            bounds = tuple(shapely.total_bounds(area.shapes).tolist())
            raise EmptyError(
                "The annotated area misses the imagery. Check both CRSs.\n"
                + crs.compare_extents(area.name, bounds, area.crs, grid)
            )

    def content(self) -> dict[str, Any]:
        """Return everything that determines the pixels. A run resumes only if this is unchanged."""
        return self._content() | {"annotated": self.annotated_area and self.annotated_area.digest}

    def fixed_content(self) -> Any:
        """Return the part of `content` whose change makes an update redo every patch's target.

        A change to the rest, such as an edited feature, affects only the patches that it touches.
        """
        return self._content(), [self.annotated_area is None, self.area_digest]

    def fingerprint(self) -> LabelFingerprint:
        """Return what the manifest records about these labels for a later update."""
        area, fingerprint = self.annotated_area, LabelFingerprint()
        fingerprint.ids, fingerprint.class_map = self.table.ids, self.table.class_map
        fingerprint.annotated = [area.digest, area.crs] if area else None
        if self.stac_record:
            fingerprint.stac = self.stac_record
        return fingerprint

    def difference(self, previous: PreviousSnapshot) -> LabelDifference | None:
        """Compare with a previous snapshot. Return None if it is missing or has been changed."""
        area = self.annotated_area
        fingerprint = previous.fingerprints.get(self.key, LabelFingerprint())
        digest, previous_crs = fingerprint.annotated or (None, None)
        if area is None or area.digest == digest:
            return LabelDifference(np.zeros(0, object))
        wkb, _ = read_geopackage(self._annotated_path(previous.folder))
        if previous_crs != area.crs or geometry.digest(wkb) != digest:
            return None
        old, new = geometry.object_array(wkb), geometry.object_array(to_wkb(area.shapes))
        _, removed, added = match_rows([old], [new])
        shapes = np.append(geometry.from_wkb(wkb)[removed], area.shapes[added])
        return LabelDifference(replace(area, shapes=shapes).to_grid(self.context.grid))

    def is_saved_in(self, folder: Path) -> bool:
        """Return whether the snapshot in `folder` holds exactly what `save` would write."""
        area = self.annotated_area
        return area is None or area.is_saved_as(self._annotated_path(folder))

    def manifest_block(self) -> dict[str, Any]:
        """Return the manifest's `target.labels` block, in the format of the mapcv package."""
        area = {"annotated_area_sha256": self.annotated_area.sha256} if self.annotated_area else {}
        return self._manifest_block() | area

    def save(self, folder: Path) -> None:
        """Write a snapshot of the vectors that were used."""
        if self.annotated_area:
            self.annotated_area.save(self._annotated_path(folder))

    def needs_snapshot(self, folder: Path) -> bool:
        """Return whether the source files alone could not reproduce these labels."""
        return False

    def reproducible_settings(self, folder: Path, *, from_snapshot: bool) -> Settings:
        """Return settings that reproduce these labels, from the snapshot in `folder` if needed."""
        if self.annotated_area is None or self.annotated_area.has_file_outside(folder):
            return self.settings
        return replace(self.settings, annotated_area=VectorRef(self._annotated_path(folder)))

    def _annotated_path(self, folder: Path) -> Path:
        return folder / f"{self.key}_annotated.gpkg"

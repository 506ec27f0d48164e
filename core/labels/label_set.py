"""One `labels` block, read and placed on the imagery's grid."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import shapely

from .. import crs
from ..errors import EmptyError, join_names
from ..formats.geopackage import read_geopackage, to_wkb
from ..grid import Array, Grid
from ..host import Host, VectorRef
from ..raster.source import Source
from ..report import Report
from ..vector import geometry
from ..vector.polygons import PolygonLayer, read_polygons
from ..vector.transform_context import TransformContext
from .classes import ClassTable
from .rasterize import AnnotatedAreaRasterizer, LabelShapes, Rasterizer, ShapeRasterizer
from .settings import ContinuousLabels, RasterLabels, VectorLabels
from .snapshot import LabelDifference, match_rows

Settings = TypeVar("Settings", VectorLabels, RasterLabels, ContinuousLabels)
OFF_IMAGERY = "The labels miss the imagery or the area. If far apart, check both CRSs."


@dataclass(frozen=True)
class LabelRequirements:
    """What a task needs of its labels."""

    needs_objects: bool = False  # separate valid shapes rather than a mask
    has_boxes: bool = False  # whether a point could be given a box
    is_continuous: bool = False  # measurements rather than classes
    point_box: float | None = None  # the side, in pixels, of the square that a point becomes
    background: float = 0  # the value between features
    merges_classes: bool = False  # all classes give the same target


@dataclass(frozen=True)
class LabelContext:
    """What reading labels depends on and reports to."""

    grid: Grid
    requirements: LabelRequirements
    host: Host
    report: Report
    area: Array | None = None  # polygons in the grid's CRS, outside which the ground is unknown
    transforms: TransformContext = field(default_factory=TransformContext)
    imagery: Sequence[Source] = ()


class PreviousSnapshot(NamedTuple):
    """The snapshot that an update replaces."""

    folder: Path
    fingerprints: dict[str, dict[str, Any]]  # by the key of each set


class LabelSet(ABC, Generic[Settings]):
    """Built in two steps, so that a before and an after set can share one class table."""

    settings: Settings
    values: set[str]  # the class values found, before numbering
    names: dict[str, str]  # the names that the file gives them
    table = ClassTable({}, {})
    shapes: LabelShapes | None = None  # the features that have a class; None for a raster
    credit: str | None = None  # what their provider asks to have said

    def __init__(self, key: str, settings: Settings, reading: LabelContext) -> None:
        self.key, self.settings, self.context = key, settings, reading
        self.values, self.names = set(), {}
        self.annotated_area: PolygonLayer | None = None
        if isinstance(settings.annotated_area, VectorRef):
            self.annotated_area = read_polygons(
                settings.annotated_area, reading.host, reading.report, key=None
            ).with_transforms(reading.transforms)

    @abstractmethod
    def assign_classes(self, peers: Sequence[LabelSet[Any]]) -> None:
        """Settle the class table, from the values of all `peers`, this set among them."""

    @abstractmethod
    def explain_empty(self) -> str | None:
        """Explain why no label meets the imagery, if none does."""

    @abstractmethod
    def _rasterizer(self) -> Rasterizer: ...

    @abstractmethod
    def _content(self) -> dict[str, Any]: ...

    @abstractmethod
    def _manifest_block(self) -> dict[str, Any]: ...

    @property
    def ignore_index(self) -> int | None:
        if self.context.requirements.is_continuous or isinstance(self.settings, ContinuousLabels):
            return None
        return self.settings.ignore_index

    @property
    def unknown_value(self) -> float:
        """The value of a pixel that has no label."""
        return math.nan if self.context.requirements.is_continuous else self.ignore_index or 0

    def keep_ids(self, earlier: dict[str, int] | None, stated: Collection[int | None]) -> None:
        """`stated` has the IDs that the recipe or the values themselves ask for."""
        own = self.table.class_map
        self.table = self.table.with_previous_ids(
            earlier, self.ignore_index, in_order=self.context.requirements.needs_objects
        )
        now = self.table.class_map
        if moved := [
            f"'{k}' is {now[k]}, not {n}" for k, n in own.items() if n in stated and n != now[k]
        ]:
            self.context.report.warn(
                f"So that no class ID changes its meaning, {join_names(moved)}."
            )

    def rasterizer(self, *, beyond_area: bool = False) -> Rasterizer:
        """Return what paints the labels, with `unknown` where they are not complete."""
        painter, grid = self._rasterizer(), self.context.grid
        for polygons in self.known_areas(beyond_area=beyond_area):
            inside = LabelShapes.on_grid(grid, polygons, np.ones(len(polygons), np.uint8))
            painter = AnnotatedAreaRasterizer(
                painter, ShapeRasterizer(inside, 0), self.unknown_value
            )
        return painter

    def known_areas(self, *, beyond_area: bool = False) -> list[Array]:
        """Return sets of polygons in the grid's CRS. The labels are complete inside all of them."""
        found: list[Array] = (
            [self.annotated_area.to_grid(self.context.grid)] if self.annotated_area else []
        )
        return found if beyond_area or self._area is None else [*found, self._area]

    @property
    def marks_unknown(self) -> bool:
        """Whether a pixel without a label can be told from background."""
        return self.unknown_value != 0

    @property
    def _area(self) -> Array | None:
        return self.context.area if self.marks_unknown else None

    @cached_property
    def area_digest(self) -> str | None:
        return None if self._area is None else geometry.digest(to_wkb(self._area))

    def check_annotated_area(self) -> None:
        area, grid = self.annotated_area, self.context.grid
        if area is None:
            return
        if not len(area.shapes):
            raise EmptyError(f"The annotated area {area.name} holds no polygon.")
        polygons = area.to_grid(grid)
        if (
            not LabelShapes.on_grid(grid, polygons, np.ones(len(polygons)))
            .touching(grid.window)
            .any()
        ):
            bounds = tuple(shapely.total_bounds(area.shapes).tolist())
            raise EmptyError(
                "The annotated area misses the imagery. Check both CRSs.\n"
                + crs.compare_extents(area.name, bounds, area.crs, grid)
            )

    def content(self) -> dict[str, Any]:
        """Return all that decides the pixels. A run resumes only while this stays the same."""
        return self._content() | {"annotated": self.annotated_area and self.annotated_area.digest}

    def rules(self) -> Any:
        """Return the part of the content that `difference` does not look into."""
        return self._content(), [self.annotated_area is None, self.area_digest]

    def fingerprint(self) -> dict[str, Any]:
        """Return what an update needs to know of these labels, beside their snapshot."""
        annotated = self.annotated_area and [self.annotated_area.digest, self.annotated_area.crs]
        return {"ids": self.table.ids, "class_map": self.table.class_map, "annotated": annotated}

    def difference(self, earlier: PreviousSnapshot) -> LabelDifference | None:
        """Compare with a snapshot. Return None if that cannot tell what differs."""
        area, basis = self.annotated_area, earlier.fingerprints.get(self.key, {})
        digest, own_crs = basis.get("annotated") or (None, None)
        if area is None or area.digest == digest:
            return LabelDifference(np.zeros(0, object))
        wkb, _ = read_geopackage(self._annotated_path(earlier.folder))
        if own_crs != area.crs or geometry.digest(wkb) != digest:
            return None
        _, gone, come = match_rows(
            [geometry.object_array(wkb)], [geometry.object_array(to_wkb(area.shapes))]
        )
        shapes = np.append(geometry.from_wkb(wkb)[gone], area.shapes[come])
        return LabelDifference(replace(area, shapes=shapes).to_grid(self.context.grid))

    def is_saved_in(self, folder: Path) -> bool:
        """Say whether a snapshot holds just what `save` would put there."""
        return self.annotated_area is None or self.annotated_area.is_saved_as(
            self._annotated_path(folder)
        )

    def manifest_block(self) -> dict[str, Any]:
        area = {"annotated_area_sha256": self.annotated_area.sha256} if self.annotated_area else {}
        return self._manifest_block() | area

    def save(self, folder: Path, earlier: PreviousSnapshot | None = None) -> None:
        """Keep a copy of the vectors as used."""
        if self.annotated_area:
            self.annotated_area.save(self._annotated_path(folder))

    def needs_snapshot(self, folder: Path) -> bool:
        """Say whether the files named in the settings would not give these labels again."""
        return False

    def reproducible_settings(self, folder: Path, *, from_snapshot: bool) -> Settings:
        if self.annotated_area is None or self.annotated_area.has_file_outside(folder):
            return self.settings
        return replace(self.settings, annotated_area=VectorRef(self._annotated_path(folder)))

    def _annotated_path(self, folder: Path) -> Path:
        return folder / f"{self.key}_annotated.gpkg"

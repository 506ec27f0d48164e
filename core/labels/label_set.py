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
from ..encode.geopackage import plain_wkb, read_geopackage
from ..errors import EmptyError, listing
from ..grid import Array, Grid
from ..host import Host
from ..imagery.source import Source
from ..report import Report
from ..vectors import VectorRef
from . import shapes as geometry
from .burn import Shapes
from .changes import Difference, matched
from .classes import ClassTable
from .painters import AnnotatedPainter, Painter, ShapePainter
from .polygons import Polygons, read_polygons
from .routes import Routes
from .settings import ContinuousLabels, RasterLabels, VectorLabels

Settings = TypeVar("Settings", VectorLabels, RasterLabels, ContinuousLabels)
OFF_IMAGERY = "The labels miss the imagery or the area. If far apart, check both CRSs."


@dataclass(frozen=True)
class LabelUse:
    """What a task needs of its labels."""

    objects: bool = False  # separate valid shapes rather than a mask
    has_boxes: bool = False  # whether a point could be given a box
    numbers: bool = False  # measurements rather than classes
    point_box: float | None = None  # the side, in pixels, of the square that a point becomes
    background: float = 0  # the value between features
    merges_classes: bool = False  # all classes give the same target


@dataclass(frozen=True)
class Reading:
    """What reading labels depends on and reports to."""

    grid: Grid
    use: LabelUse
    host: Host
    report: Report
    area: Array | None = None  # polygons in the grid's CRS, outside which the ground is unknown
    routes: Routes = field(default_factory=Routes)
    imagery: Sequence[Source] = ()


class Earlier(NamedTuple):
    """The snapshot that an update replaces."""

    folder: Path
    bases: dict[str, dict[str, Any]]  # by the key of each set


class LabelSet(ABC, Generic[Settings]):
    """Built in two steps, so that a before and an after set can share one class table."""

    settings: Settings
    values: set[str]  # the class values found, before numbering
    names: dict[str, str]  # the names that the file gives them
    table = ClassTable({}, {})
    shapes: Shapes | None = None  # the features that have a class; None for a raster
    credit: str | None = None  # what their provider asks to have said

    def __init__(self, key: str, settings: Settings, reading: Reading) -> None:
        self.key, self.settings, self.reading = key, settings, reading
        self.values, self.names = set(), {}
        self.annotated: Polygons | None = None
        if isinstance(settings.annotated_area, VectorRef):
            self.annotated = read_polygons(
                settings.annotated_area, reading.host, reading.report, key=None
            ).along(reading.routes)

    @abstractmethod
    def classify(self, peers: Sequence[LabelSet[Any]]) -> None:
        """Settle the class table, from the values of all `peers`, this set among them."""

    @abstractmethod
    def why_empty(self) -> str | None:
        """Explain why no label meets the imagery, if none does."""

    @abstractmethod
    def _painter(self) -> Painter: ...

    @abstractmethod
    def _content(self) -> dict[str, Any]: ...

    @abstractmethod
    def _manifest_block(self) -> dict[str, Any]: ...

    @property
    def ignore_index(self) -> int | None:
        if self.reading.use.numbers or isinstance(self.settings, ContinuousLabels):
            return None
        return self.settings.ignore_index

    @property
    def unknown(self) -> float:
        """The value of a pixel that has no label."""
        return math.nan if self.reading.use.numbers else self.ignore_index or 0

    def keep_ids(self, earlier: dict[str, int] | None, stated: Collection[int | None]) -> None:
        """`stated` has the IDs that the recipe or the values themselves ask for."""
        own = self.table.class_map
        self.table = self.table.keeping(
            earlier, self.ignore_index, in_order=self.reading.use.objects
        )
        now = self.table.class_map
        if moved := [
            f"'{k}' is {now[k]}, not {n}" for k, n in own.items() if n in stated and n != now[k]
        ]:
            self.reading.report.warn(f"So that no class ID changes its meaning, {listing(moved)}.")

    def painter(self, *, beyond_area: bool = False) -> Painter:
        """Return what paints the labels, with `unknown` where they are not complete."""
        painter, grid = self._painter(), self.reading.grid
        for polygons in self.known_ground(beyond_area=beyond_area):
            inside = Shapes.of(grid, polygons, np.ones(len(polygons), np.uint8))
            painter = AnnotatedPainter(painter, ShapePainter(inside, 0), self.unknown)
        return painter

    def known_ground(self, *, beyond_area: bool = False) -> list[Array]:
        """Return sets of polygons in the grid's CRS. The labels are complete inside all of them."""
        found: list[Array] = [self.annotated.on(self.reading.grid)] if self.annotated else []
        return found if beyond_area or self._area is None else [*found, self._area]

    @property
    def marks_unknown(self) -> bool:
        """Whether a pixel without a label can be told from background."""
        return self.unknown != 0

    @property
    def _area(self) -> Array | None:
        return self.reading.area if self.marks_unknown else None

    @cached_property
    def area_digest(self) -> str | None:
        return None if self._area is None else geometry.digest(plain_wkb(self._area))

    def check_annotated_area(self) -> None:
        area, grid = self.annotated, self.reading.grid
        if area is None:
            return
        if not len(area.shapes):
            raise EmptyError(f"The annotated area {area.name} holds no polygon.")
        polygons = area.on(grid)
        if not Shapes.of(grid, polygons, np.ones(len(polygons))).touching(grid.window).any():
            bounds = tuple(shapely.total_bounds(area.shapes).tolist())
            raise EmptyError(
                "The annotated area misses the imagery. Check both CRSs.\n"
                + crs.extents_text(area.name, bounds, area.crs, grid)
            )

    def content(self) -> dict[str, Any]:
        """Return all that decides the pixels. A run resumes only while this stays the same."""
        return self._content() | {"annotated": self.annotated and self.annotated.digest}

    def rules(self) -> Any:
        """Return the part of the content that `difference` does not look into."""
        return self._content(), [self.annotated is None, self.area_digest]

    def basis(self) -> dict[str, Any]:
        """Return what an update needs to know of these labels, beside their snapshot."""
        annotated = self.annotated and [self.annotated.digest, self.annotated.crs]
        return {"ids": self.table.ids, "class_map": self.table.class_map, "annotated": annotated}

    def difference(self, earlier: Earlier) -> Difference | None:
        """Compare with a snapshot. Return None if that cannot tell what differs."""
        area, basis = self.annotated, earlier.bases.get(self.key, {})
        digest, own_crs = basis.get("annotated") or (None, None)
        if area is None or area.digest == digest:
            return Difference(np.zeros(0, object))
        wkb, _ = read_geopackage(self._annotated_path(earlier.folder))
        if own_crs != area.crs or geometry.digest(wkb) != digest:
            return None
        _, gone, come = matched([geometry.objects(wkb)], [geometry.objects(plain_wkb(area.shapes))])
        shapes = np.append(geometry.from_wkb(wkb)[gone], area.shapes[come])
        return Difference(replace(area, shapes=shapes).on(self.reading.grid))

    def is_saved_in(self, folder: Path) -> bool:
        """Say whether a snapshot holds just what `save` would put there."""
        return self.annotated is None or self.annotated.is_saved_as(self._annotated_path(folder))

    def manifest_block(self) -> dict[str, Any]:
        area = {"annotated_area_sha256": self.annotated.sha256} if self.annotated else {}
        return self._manifest_block() | area

    def save(self, folder: Path, earlier: Earlier | None = None) -> None:
        """Keep a copy of the vectors as used."""
        if self.annotated:
            self.annotated.save(self._annotated_path(folder))

    def needs_snapshot(self, folder: Path) -> bool:
        """Say whether the files named in the settings would not give these labels again."""
        return False

    def repeatable_settings(self, folder: Path, *, from_snapshot: bool) -> Settings:
        if self.annotated is None or self.annotated.is_in_a_file_outside(folder):
            return self.settings
        return replace(self.settings, annotated_area=VectorRef(self._annotated_path(folder)))

    def _annotated_path(self, folder: Path) -> Path:
        return folder / f"{self.key}_annotated.gpkg"

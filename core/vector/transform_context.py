"""Choosing the coordinate operations of a job, and recording them in its recipe.

The host is the program that runs the job, such as QGIS. "The map" is the QGIS project's CRS,
through which the canvas projects layers. A direct transformation skips it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import crs
from ..errors import InputError
from ..grid import Floats, Grid
from ..host import Host
from ..remedies import remedy
from ..settings.blocks import Block
from ..settings.kinds import KeyPath
from .operations import OperationStep, default_operation
from .settings import Operation, Transform, refers_to_path
from .transformer import GridTransformer

TOLERANCE_PIXELS = 0.1
SAMPLE_POSITIONS = np.array([(0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)])  # fractions of a grid


class TransformMismatchError(InputError):
    """Projecting through the QGIS project's CRS gives other positions than projecting directly."""

    subject = "transform"

    def __init__(self, source: str, pixels: float, metres: float) -> None:
        self.crs_title = crs.display_name(source)
        self.distance = f"{metres:,.{1 if metres >= 1 else 2}f} m ({pixels:,.1f} pixels)"
        super().__init__(
            f"For layers in {self.crs_title}, the map and the direct transformation are "
            f"{self.distance} apart. "
            + remedy(cli="", algorithm="Set TRANSFORM to project or direct.", dock="Choose one.")
        )


class TransformContext:
    """Chooses a transformer for each CRS, like QGIS's QgsCoordinateTransformContext.

    Operations come from the recipe, or else from the host's project. A transformer goes to the
    imagery's own CRS first, and from there to the grid in the same way as the imagery is warped.
    """

    def __init__(self, settings: Transform | None = None, host: Host | None = None) -> None:
        self._project = (host or Host()).project_transforms()
        self._settings = settings or Transform(project_crs=self._project.crs)
        # A dataset made with the direct transformation keeps it, whatever project is open.
        follows_project = not settings or settings.project_crs
        operations = (*self._project.user_operations, *self._project.default_operations)
        self._project_operations = operations if follows_project else ()
        self._stops_on_mismatch = self._project.ask_on_conflict and not settings
        self._host, self._has_settings = host, settings is not None
        self._imagery_crs = self._settings.imagery_crs
        self._source_crss: dict[tuple[str, bool], None] = {}  # an ordered set of (CRS, is_raster)
        self._used_pipelines: dict[tuple[str, str], str] = {}  # pipelines by source and target

    @property
    def labels_placed(self) -> bool:
        """Whether the vector labels are a dataset's snapshot."""
        return self._settings.labels_placed

    def set_imagery_crs(self, imagery_crs: str) -> None:
        """Set the imagery's own CRS, which is known only after it is opened."""
        self._imagery_crs = imagery_crs

    def register(self, source: str) -> None:
        """Register a vector CRS, so that `to_settings` records its operations even if unused."""
        self._source_crss[source, False] = None

    def label_transformer(self, source: str, grid: Grid) -> GridTransformer:
        """Return the transformer for vector labels. A dataset's saved copy is already projected."""
        if self._settings.labels_placed and crs.is_same(source, grid.crs):
            return GridTransformer.direct(source, grid)
        return self.transformer(source, grid)

    def transformer(self, source: str, grid: Grid, *, is_raster: bool = False) -> GridTransformer:
        """Return the transformer from `source` to a grid, and remember the operations it uses."""
        self._source_crss[source, is_raster] = None
        imagery_crs, map_crs = self._imagery_crs or grid.crs, self._settings.project_crs
        warp = GridTransformer.direct(imagery_crs, grid).steps
        if (
            map_crs
            and self._is_map_crs_usable(map_crs, imagery_crs, grid)
            and crs.is_on_earth(source)
        ):
            # QGIS picks a vector's operation from layer to map, but a raster's from map to layer.
            if is_raster:
                to_map = tuple(step.inverse for step in self._steps_between(map_crs, source))
            else:
                to_map = self._steps_between(source, map_crs)
            from_map = (*self._steps_between(map_crs, imagery_crs), *warp)
        else:
            to_map, from_map = (
                (),
                (*self._steps_between(source, imagery_crs, use_default=False), *warp),
            )
        steps = _simplify([*to_map, *from_map])
        transformer = GridTransformer(source, grid, steps, to_map, _simplify(from_map))
        direct = GridTransformer.direct(source, grid)
        if crs.is_same(source, imagery_crs) or _are_equivalent(transformer, direct):
            return replace(transformer, steps=direct.steps)
        return transformer

    def imagery_transformer(self, source: str, grid: Grid) -> GridTransformer | None:
        """Return the transformer for additional imagery, or None if a direct warp is equivalent."""
        transformer = self.transformer(source, grid, is_raster=True)
        offset = _largest_offset(transformer, GridTransformer.direct(source, grid))
        return transformer if offset > TOLERANCE_PIXELS else None

    def to_settings(self, grid: Grid) -> Transform:
        """Return settings that reproduce these transformers, with or without a project."""
        if self._stops_on_mismatch:
            self._check_no_mismatch(grid)
        self._used_pipelines.clear()
        for source, is_raster in list(self._source_crss):
            self.transformer(source, grid, is_raster=is_raster)
        pipelines = {(o.source, o.target): o.pipeline for o in self._settings.operations}
        operations = _as_settings(
            (*pair, p) for pair, p in sorted((pipelines | self._used_pipelines).items())
        )
        imagery = self._imagery_crs
        if not imagery or crs.is_same(imagery, grid.crs) or refers_to_path(imagery):
            imagery = None
        settings = replace(self._settings, operations=operations, imagery_crs=imagery)
        block = Block(Transform)  # validate, so that the recorded recipe can be read again
        validated: Transform = block.parse(
            block.dump(settings, Path()), KeyPath("transform", Path())
        )
        return validated

    def pixel_offsets_from(self, other: TransformContext, grid: Grid) -> dict[str, float]:
        """Return, by CRS in use, how many pixels apart this context and `other` put a point."""
        if self._imagery_crs:
            other.set_imagery_crs(self._imagery_crs)
        largest: dict[str, float] = {}
        for source, is_raster in list(self._source_crss):
            pair = (each.transformer(source, grid, is_raster=is_raster) for each in (self, other))
            largest[source] = max(largest.get(source, 0.0), _largest_offset(*pair))
        return largest

    def warnings(self, grid: Grid) -> Iterator[str]:
        """Yield a warning if the recipe's operations put labels elsewhere than the project does."""
        project = self._project
        if not (self._has_settings and (project.crs or project.is_direct)):
            return
        offsets = self.pixel_offsets_from(TransformContext(None, self._host), grid)
        if (pixels := max(offsets.values(), default=0)) > 1:
            reference = "the direct transformation puts" if project.is_direct else "the map shows"
            yield (
                "The labels keep the transformation that this job or its dataset records, and "
                f"lie {pixels:,.1f} pixels from where {reference} them now. To change "
                "that, create the dataset again."
            )

    def _check_no_mismatch(self, grid: Grid) -> None:
        """Raise if the map's transformation and the direct one differ by more than a pixel."""
        operations = _as_settings(self._project.user_operations)
        direct = TransformContext(Transform(operations=operations), self._host)
        offsets = self.pixel_offsets_from(direct, grid)
        worst_crs = max(offsets, key=offsets.__getitem__, default=None)
        if worst_crs and (pixels := offsets[worst_crs]) > 1:
            pixel_metres = np.mean(crs.pixel_metres(grid, (grid.width / 2, grid.height / 2)))
            raise TransformMismatchError(worst_crs, pixels, pixels * float(pixel_metres))

    def _is_map_crs_usable(self, map_crs: str, imagery_crs: str, grid: Grid) -> bool:
        """Return whether the project's CRS is valid where the imagery lies."""
        if not (crs.is_on_earth(map_crs) and crs.is_on_earth(imagery_crs)):
            return False
        centre = _sample_points(grid)[:1]
        on_map = crs.project(centre, grid.crs, map_crs)
        return bool(_pixel_distances(grid, crs.project(on_map, map_crs, grid.crs), centre)[0] < 1)

    def _steps_between(
        self, source: str, target: str, *, use_default: bool = True
    ) -> tuple[OperationStep, ...]:
        """Return the step between two CRSs, or an empty tuple if they are the same."""
        if crs.is_same(source, target):
            return ()
        if refers_to_path(source) or refers_to_path(target):  # this CRS has its own operation
            return (OperationStep(source, target),)
        explicit = [(o.source, o.target, o.pipeline) for o in self._settings.operations]
        operation = _find_operation(explicit, source, target)
        operation = operation or _find_operation(self._project_operations, source, target)
        if not operation and use_default and (pipeline := default_operation(source, target)):
            operation = source, target, pipeline
        if not operation:
            return (OperationStep(source, target),)
        pipeline_source, pipeline_target, pipeline = operation
        self._used_pipelines[pipeline_source, pipeline_target] = pipeline
        is_inverse = not crs.is_same(pipeline_source, source)
        return (OperationStep(source, target, pipeline, is_inverse, self._project.grid_folders),)


def _as_settings(operations: Iterable[tuple[str, str, str]]) -> tuple[Operation, ...]:
    return tuple(Operation(source=s, target=t, pipeline=p) for s, t, p in operations)


def _find_operation(
    operations: Sequence[tuple[str, str, str]], source: str, target: str
) -> tuple[str, str, str] | None:
    """Return the (source, target, pipeline) between two CRSs, preferring the forward direction."""
    for first, second in ((source, target), (target, source)):
        for operation in operations:
            if crs.is_same(operation[0], first) and crs.is_same(operation[1], second):
                return operation
    return None


def _are_equivalent(transformer: GridTransformer, direct: GridTransformer) -> bool:
    """Return whether the direct operation, which is faster, gives the same result."""
    if not all(step.keeps_datum for step in (*transformer.steps, *direct.steps)):
        return False
    return bool((_pixel_offsets(direct, transformer) < 0.01).all())


def _pixel_offsets(first: GridTransformer, second: GridTransformer) -> Floats:
    """Return how far apart two transformers put the grid's centre and corners, in pixels."""
    points = _sample_points(first.grid)
    return _pixel_distances(first.grid, second.forward(first.backward(points)), points)


def _largest_offset(first: GridTransformer, second: GridTransformer) -> float:
    offsets = _pixel_offsets(first, second)
    return float(offsets[np.isfinite(offsets)].max(initial=0))


def _simplify(steps: Iterable[OperationStep]) -> tuple[OperationStep, ...]:
    """Remove consecutive steps that undo each other."""
    result: list[OperationStep] = []
    for step in steps:
        if result and result[-1] == step.inverse:
            result.pop()
        else:
            result.append(step)
    return tuple(result)


def _sample_points(grid: Grid) -> Floats:
    return grid.to_world(SAMPLE_POSITIONS * (grid.width, grid.height))


def _pixel_distances(grid: Grid, first: Floats, second: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        offsets = first - second
        if crs.is_in_degrees(grid.crs):
            offsets[:, 0] = (offsets[:, 0] + 180) % 360 - 180
        return np.asarray(np.hypot(*(offsets / grid.pixel_size).T))

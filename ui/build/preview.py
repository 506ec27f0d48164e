"""What a job will give, kept up to date while the form changes.

Where the patches lie is known at once. Reading the labels and trying some patches comes second.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...core.cut.estimate import patch_metres, room_warnings, tiles_text, yield_of
from ...core.cut.folder import require_usable
from ...core.cut.plan import make_plan
from ...core.cut.sketch import Ground, sketch_anchors, survey
from ...core.dataset.manifest import MANIFEST_NAME
from ...core.errors import PatchmillError, concerning
from ...core.grid import Array, Grid
from ...core.host import Host
from ...core.labels.transform_settings import Transform
from ...core.recipe import Recipe
from ...processing_provider.host import DockFeedback, QgisHost
from ..desk import Desk
from ..running import Job
from ..widgets import delayed

TRIAL_PAUSE = 350  # milliseconds without a change
FIRST_GUESS = 0.8  # bytes on disk for each byte of imagery


@dataclass(frozen=True)
class Outlook:
    grid: Grid
    size: int
    metres: tuple[float, float]
    anchors: Array | None  # None until the labels are read, if they hang on those
    patches: int | None
    disk_bytes: float | None
    zoom: int | None = None
    tiles: list[str] = field(default_factory=list)
    image_format: str | None = None  # known after the trial, like all below
    label_notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Preview(QObject):
    changed = pyqtSignal()

    def __init__(self, desk: Desk, parent: QObject) -> None:
        super().__init__(parent)
        self.outlook: Outlook | None = None
        self.problem: PatchmillError | None = None
        self._quick, self._slow = desk.lane(), desk.lane()
        self._pause = delayed(self, TRIAL_PAUSE, self._try)
        self._feedback = DockFeedback()
        self._next: tuple[Recipe, Host] | None = None
        self._ground: tuple[Any, Ground] | None = None
        self._tried: tuple[Any, float] = None, 0  # a kind of job, and its bytes per pixel
        desk.on_close(self.stop)

    @property
    def is_busy(self) -> bool:
        return self._quick.is_busy or self._slow.is_busy or self._pause.isActive()

    def stop(self) -> None:
        self._feedback.cancel()
        self._pause.stop()
        self._quick.cancel()
        self._slow.cancel()

    def look_at(self, make_job: Callable[[], Job], revision: Any) -> None:
        """`revision` changes when the area or the imagery does so in a way that a recipe hides."""
        self.stop()
        self._feedback = DockFeedback()
        host = QgisHost(self._feedback)
        try:
            job = make_job()
            read = job.algorithm.recipe(job.algorithm.given(job.values(), job.context), host)
        except PatchmillError as error:
            self._fail(error, keep_outlook=False)
            return
        work = partial(self._sketch, read, host, revision)
        self._quick.submit(work, self._take_sketch, partial(self._fail, keep_outlook=False))

    def _sketch(self, read: Callable[[], Recipe], host: Host, revision: Any, _: Host) -> Any:
        recipe = read()
        key: Any = revision, recipe.imagery, recipe.grid, recipe.region
        key = key, recipe.transform, host.project()
        key = key, recipe.sampler.origin and recipe.sampler
        if self._ground is None or self._ground[0] != key:
            self._ground = key, survey(recipe, host)
        ground, size = self._ground[1], recipe.sampler.patch_size
        anchors = sketch_anchors(ground, recipe.sampler, host)
        kind, measured = self._tried
        per_pixel = measured if kind == _kind_of(recipe) else ground.pixel_bytes * FIRST_GUESS
        count, disk = (
            (None, None) if anchors is None else (len(anchors), len(anchors) * size**2 * per_pixel)
        )
        zoom, metres = ground.tiles[0][0] if ground.tiles else None, patch_metres(ground.grid, size)
        tiles = tiles_text(ground.tiles, ground.grid, recipe.sampler, anchors)
        return recipe, host, Outlook(ground.grid, size, metres, anchors, count, disk, zoom, tiles)

    def _take_sketch(self, sketched: tuple[Recipe, Host, Outlook]) -> None:
        recipe, host, self.outlook = sketched
        self._next, self.problem = (recipe, host), None
        self._pause.start()
        self.changed.emit()

    def _try(self) -> None:
        if self._next and self.outlook:
            work = partial(self._trial, *self._next, self.outlook)
            self._slow.submit(work, self._take_trial, partial(self._fail, keep_outlook=True))

    def _trial(self, recipe: Recipe, host: Host, outlook: Outlook, _: Host) -> Outlook:
        with concerning("writer"):
            require_usable(recipe.folder)
        if recipe.transform is None and (recipe.folder / MANIFEST_NAME).exists():
            # Nothing is asked about a dataset that keeps its operations.
            recipe = replace(recipe, transform=Transform(project_crs=host.project().crs))
        plan = make_plan(recipe, host)
        kept, disk = yield_of(plan, host)
        if kept:
            self._tried = _kind_of(recipe), disk / kept / outlook.size**2
        return replace(
            outlook,
            anchors=plan.anchors,
            patches=kept,
            disk_bytes=disk,
            image_format=plan.writer.image_format,
            label_notes=plan.report.lines("features", examples=False),
            warnings=[*plan.report.warnings, *room_warnings(recipe.folder, disk)],
        )

    def _take_trial(self, outlook: Outlook) -> None:
        self.outlook = outlook
        self.changed.emit()

    def _fail(self, error: PatchmillError, *, keep_outlook: bool) -> None:
        self.problem, self.outlook = error, self.outlook if keep_outlook else None
        self.changed.emit()


def _kind_of(recipe: Recipe) -> Any:
    return recipe.task, recipe.imagery, recipe.writer.image_format

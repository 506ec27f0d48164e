"""Noticing that a job's local files change while it runs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..dataset.manifest import SNAPSHOT_FOLDER
from ..errors import InputError, PatchmillError, join_names
from ..files import SHAPEFILE_PARTS
from ..host import Host, VectorRef
from ..labels.settings import VectorLabels
from ..net.urls import is_url
from ..recipe import Recipe
from ..remedies import RUN_UPDATE
from ..sources.base import Imagery
from .plan import DatasetPlan, make_plan

Stamps = dict[str, tuple[int, int, int] | None]  # by path: size, time and inode; None if absent


class InputChangedError(InputError):
    """A raster changed during the run, so what the run cut mixes two states of it."""


@dataclass(frozen=True)
class InputFiles:
    """The files as they were before the plan read them.

    A new time alone is no change: a second plan decides whether the content differs.
    """

    imagery: Stamps = field(default_factory=dict)
    label_rasters: Stamps = field(default_factory=dict)
    vectors: Stamps = field(default_factory=dict)

    @classmethod
    def of(cls, recipe: Recipe) -> InputFiles:
        imagery = (path for block in recipe.imagery for path in block.local_files(recipe.folder))
        vectors = (path for ref in _vectors(recipe) for path in _with_side_files(ref.path))
        return cls(_stamps(imagery), _stamps(_label_rasters(recipe)), _stamps(vectors))

    def with_files_of(self, plan: DatasetPlan) -> InputFiles:
        """Add the files that only opening a raster shows, such as the parts of a VRT."""
        parts = (paths for item in plan.imagery for paths in item.source.profile.part_files)
        imagery = {str(path) for paths in parts for path in paths} - self.imagery.keys()
        rasters = (getattr(labels, "local_files", ()) for labels in plan.labels.values())
        labels = _stamps(str(path) for paths in rasters for path in paths) | self.label_rasters
        return InputFiles(self.imagery | _stamps(imagery), labels, self.vectors)

    def require_same_rasters(self, plan: DatasetPlan, host: Host) -> None:
        """Call this after the last pixel is read, and before the patches count as finished."""
        imagery, labels = _touched(self.imagery), _touched(self.label_rasters)
        parts = ["imagery"] * bool(imagery) + ["labels"] * bool(labels)
        if parts and _differs(plan, host, parts, reopen=bool(imagery)):
            raise InputChangedError(
                f"{_names(imagery + labels)} changed during the run, so what it cut is discarded. "
                "Run the job again once its inputs stay as they are."
            )

    def require_same_vectors(self, plan: DatasetPlan, host: Host) -> None:
        """Vectors are read at the start, so the dataset is sound, but it is not current."""
        touched = _touched(self.vectors)
        if touched and _differs(plan, host, plan.inputs.keys() - {"imagery"}, reopen=False):
            raise InputError(
                f"{_names(touched)} changed during the run. {plan.recipe.folder} follows what was "
                "there at the start. To update it, " + RUN_UPDATE
            )


def is_absent(block: Imagery, recipe: Recipe) -> bool:
    """Say whether none of a source's files is on this machine."""
    return not any(_stamps(block.local_files(recipe.folder)).values())


def names_lost_files(recipe: Recipe) -> bool:
    """Say whether a recipe names a local file or folder that does not exist."""
    rasters = [
        *_label_rasters(recipe),
        *(p for block in recipe.imagery for p in block.local_paths()),
    ]
    paths = [*map(Path, rasters), *(ref.path for ref in _vectors(recipe))]
    return any(path.is_absolute() and not path.exists() for path in paths)


def _differs(plan: DatasetPlan, host: Host, parts: Iterable[str], *, reopen: bool) -> bool:
    try:
        now = make_plan(plan.recipe, host, None if reopen else plan.imagery).inputs
    except PatchmillError:  # half-written or gone
        return True
    return any(now[part] != plan.inputs[part] for part in parts)


def _label_rasters(recipe: Recipe) -> list[str]:
    blocks = recipe.label_blocks.values()
    return [b.path for b in blocks if not isinstance(b, VectorLabels) and not is_url(b.path)]


def _vectors(recipe: Recipe) -> list[VectorRef]:
    """The dataset's own copies are left out, since the run itself writes them."""
    refs: list[object] = [recipe.region and recipe.region.path, recipe.split and recipe.split.path]
    for block in recipe.label_blocks.values():
        refs += [block.annotated_area, *(layer.path for layer in getattr(block, "layers", ()))]
    own = recipe.folder / SNAPSHOT_FOLDER
    return [ref for ref in refs if isinstance(ref, VectorRef) and ref.path.parent != own]


def _with_side_files(path: Path) -> list[str]:
    parts = SHAPEFILE_PARTS if path.suffix.lower() == ".shp" else ()
    return [str(path), f"{path}-wal", *(str(path.with_suffix(part)) for part in parts)]


def _stamps(paths: Iterable[str]) -> Stamps:
    stamps: Stamps = dict.fromkeys(paths)
    for path in stamps:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 (there may be very many)
            stamps[path] = status.st_size, status.st_mtime_ns, status.st_ino
    return stamps


def _touched(before: Stamps) -> list[str]:
    return [path for path, now in _stamps(before).items() if now != before[path]]


def _names(paths: list[str]) -> str:
    return join_names(dict.fromkeys(Path(path).name.removesuffix("-wal") for path in paths), 5)

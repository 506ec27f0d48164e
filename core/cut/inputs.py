"""A job's input files: detecting changes during a run, and saving a copy in the dataset.

The copy consists of recipe.yaml and the vector layers in `snapshot/`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import files
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..errors import InputError, PatchmillError, RecipeError, join_names
from ..host import Host, VectorRef
from ..labels.label_set import PreviousSnapshot
from ..labels.settings import VectorLabels
from ..net.urls import is_url
from ..recipe import Recipe, read_recipe
from ..remedies import RUN_UPDATE
from ..sources.base import Imagery
from .folder import RECIPE_NAME
from .plan import DatasetPlan, make_plan

FileStats = dict[str, tuple[int, int, int] | None]  # by path: (size, mtime, inode) or None


class InputChangedError(InputError):
    """A raster changed during the run, so the patches may mix its old and new pixels."""


@dataclass(frozen=True)
class InputFiles:
    """The size and modification time of each input file, from before the plan read it.

    If those change, the inputs are read again and their digests are compared.
    """

    imagery: FileStats = field(default_factory=dict)
    label_rasters: FileStats = field(default_factory=dict)
    vectors: FileStats = field(default_factory=dict)

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> InputFiles:
        imagery = (path for block in recipe.imagery for path in block.local_files(recipe.folder))
        vectors = (path for ref in _vector_refs(recipe) for path in _with_sidecars(ref.path))
        return cls(_stat_files(imagery), _stat_files(_label_rasters(recipe)), _stat_files(vectors))

    def with_files_of(self, plan: DatasetPlan) -> InputFiles:
        """Add the files that are known only once a raster is open, such as the parts of a VRT."""
        parts = (paths for item in plan.imagery for paths in item.source.profile.part_files)
        imagery = {str(path) for paths in parts for path in paths} - self.imagery.keys()
        rasters = (getattr(labels, "local_files", ()) for labels in plan.labels.values())
        labels = _stat_files(str(path) for paths in rasters for path in paths) | self.label_rasters
        return InputFiles(self.imagery | _stat_files(imagery), labels, self.vectors)

    def require_same_rasters(self, plan: DatasetPlan, host: Host) -> None:
        """Raise if a raster has changed. Call it after the last read, before committing."""
        imagery, labels = _modified_paths(self.imagery), _modified_paths(self.label_rasters)
        inputs = [key for key, paths in (("imagery", imagery), ("labels", labels)) if paths]
        if inputs and _content_differs(plan, host, inputs, reopen=bool(imagery)):
            raise InputChangedError(
                f"{_file_names(imagery + labels)} changed during the run, so its patches are "
                "discarded. Run the job again once its inputs have stopped changing."
            )

    def require_same_vectors(self, plan: DatasetPlan, host: Host) -> None:
        """Raise if a vector file has changed. The dataset is then consistent, but outdated."""
        paths = _modified_paths(self.vectors)
        inputs = plan.input_digests.keys() - {"imagery"}
        if paths and _content_differs(plan, host, inputs, reopen=False):
            raise InputError(
                f"{_file_names(paths)} changed during the run. {plan.recipe.folder} was made "
                "from the earlier version. To update it, " + RUN_UPDATE
            )


def is_imagery_missing(block: Imagery, recipe: Recipe) -> bool:
    """Return whether none of a source's files exists."""
    return not any(_stat_files(block.local_files(recipe.folder)).values())


def _has_missing_files(recipe: Recipe) -> bool:
    """Return whether a recipe names a local file or folder that does not exist."""
    rasters = [path for block in recipe.imagery for path in block.local_paths()]
    rasters += _label_rasters(recipe)
    paths = [*map(Path, rasters), *(ref.path for ref in _vector_refs(recipe))]
    return any(path.is_absolute() and not path.exists() for path in paths)


def _content_differs(plan: DatasetPlan, host: Host, inputs: Iterable[str], *, reopen: bool) -> bool:
    """Plan again, and return whether the digest of one of `inputs` has changed."""
    try:
        now = make_plan(plan.recipe, host, None if reopen else plan.imagery).input_digests
    except PatchmillError:  # a file is partly written or was deleted
        return True
    return any(now[key] != plan.input_digests[key] for key in inputs)


def _label_rasters(recipe: Recipe) -> list[str]:
    paths = (b.path for b in recipe.label_blocks.values() if not isinstance(b, VectorLabels))
    return [path for path in paths if path and not is_url(path)]


def _vector_refs(recipe: Recipe) -> list[VectorRef]:
    """Return the vector inputs, except those in the dataset's snapshot, which the run writes."""
    if recipe.site:  # the job reads them once for all sites, and watches them itself
        return []
    refs: list[object] = [recipe.region and recipe.region.path, recipe.split and recipe.split.path]
    for block in recipe.label_blocks.values():
        refs += [block.annotated_area, *(layer.path for layer in getattr(block, "layers", ()))]
    snapshot = recipe.folder / SNAPSHOT_FOLDER
    return [ref for ref in refs if isinstance(ref, VectorRef) and ref.path.parent != snapshot]


def stat_vector_file(path: Path) -> FileStats:
    return _stat_files(_with_sidecars(path))


def _with_sidecars(path: Path) -> list[str]:
    """Return a vector file's path, with those of its SQLite log and shapefile parts."""
    parts = files.SHAPEFILE_PARTS if path.suffix.lower() == ".shp" else ()
    return [str(path), f"{path}-wal", *(str(path.with_suffix(part)) for part in parts)]


def _stat_files(paths: Iterable[str]) -> FileStats:
    stats: FileStats = dict.fromkeys(paths)
    for path in stats:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 (there may be very many)
            stats[path] = status.st_size, status.st_mtime_ns, status.st_ino
    return stats


def _modified_paths(before: FileStats) -> list[str]:
    return [path for path, now in _stat_files(before).items() if now != before[path]]


def _file_names(paths: list[str]) -> str:
    return join_names(dict.fromkeys(Path(path).name.removesuffix("-wal") for path in paths), 5)


def previous_snapshot(manifest: Manifest) -> PreviousSnapshot:
    return PreviousSnapshot(manifest.path(SNAPSHOT_FOLDER), manifest.extension.fingerprints.labels)


def is_snapshot_current(plan: DatasetPlan, manifest: Manifest) -> bool:
    vectors = (plan.area, *plan.labels.values())
    return all(item.is_saved_in(manifest.path(SNAPSHOT_FOLDER)) for item in vectors if item)


def snapshot_label_keys(recipe: Recipe, manifest: Manifest) -> list[str]:
    """Return the keys of the label blocks that read the dataset's own snapshot."""
    snapshot = manifest.folder / SNAPSHOT_FOLDER
    return [
        key
        for key, block in recipe.label_blocks.items()
        if any(layer.path.path.parent == snapshot for layer in getattr(block, "layers", ()))
    ]


def has_moved_inputs(plan: DatasetPlan, manifest: Manifest) -> bool:
    """Return whether the dataset's recipe names missing files, and the plan's does not."""
    if plan.recipe.site or _has_missing_files(plan.recipe):
        return False
    with suppress(RecipeError):  # the recipe may need environment variables, or be lost itself
        return _has_missing_files(read_recipe(manifest.path(RECIPE_NAME)))
    return False


def has_saved_inputs(plan: DatasetPlan, manifest: Manifest) -> bool:
    """Return whether `save_inputs` has finished. It writes the recipe last, if it writes one."""
    if plan.recipe.site:
        return manifest.complete and manifest.path(SNAPSHOT_FOLDER).exists()
    return manifest.path(RECIPE_NAME).exists()


def save_inputs(plan: DatasetPlan, manifest: Manifest, *, rewrite_recipe: bool) -> None:
    """Save the vectors as they were used, and a recipe that makes the dataset again.

    A site gets no recipe, since its collection has one for all sites.
    """
    if not has_saved_inputs(plan, manifest):
        for vectors in filter(None, (plan.area, *plan.labels.values())):
            vectors.save(manifest.path(SNAPSHOT_FOLDER))
    elif not rewrite_recipe:
        return
    if plan.recipe.site:
        return
    # The manifest's folder may be a staging folder. The recipe refers to the final one.
    recipe, snapshot = plan.recipe, plan.recipe.folder / SNAPSHOT_FOLDER
    split, polygons = recipe.split, plan.split_polygons
    if split and polygons and not polygons.has_file_outside(snapshot):
        polygons.save(manifest.path(f"{SNAPSHOT_FOLDER}/split.gpkg"), polygons.values)
        split = replace(split, path=VectorRef(snapshot / "split.gpkg"), field="name")
    from_snapshot = any(labels.needs_snapshot(snapshot) for labels in plan.labels.values())
    blocks = {
        key: labels.reproducible_settings(snapshot, from_snapshot=from_snapshot)
        for key, labels in plan.labels.items()
    }
    saved_recipe = replace(
        recipe.with_label_blocks(blocks),
        region=plan.area.reproducible_settings(snapshot) if plan.area else None,
        split=split,
        transform=recipe.transform and replace(recipe.transform, labels_placed=from_snapshot),
        writer=replace(plan.writer, staging_dir=recipe.folder),
    )
    text = saved_recipe.to_yaml(recipe.folder, include_defaults=True)
    files.write_atomic(manifest.path(RECIPE_NAME), text)

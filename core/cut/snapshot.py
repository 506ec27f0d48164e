"""A dataset's copy of its inputs: the vectors in `snapshot/`, and recipe.yaml."""

from contextlib import suppress
from dataclasses import replace

from .. import files
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..errors import RecipeError
from ..host import VectorRef
from ..labels.label_set import PreviousSnapshot
from ..recipe import Recipe, read_recipe
from .folder import RECIPE_NAME
from .input_files import has_missing_files
from .plan import DatasetPlan


def previous_snapshot(manifest: Manifest) -> PreviousSnapshot:
    return PreviousSnapshot(manifest.path(SNAPSHOT_FOLDER), manifest.extension.fingerprints.labels)


def is_snapshot_current(plan: DatasetPlan, manifest: Manifest) -> bool:
    vectors = (plan.area, *plan.labels.values())
    return all(item.is_saved_in(manifest.path(SNAPSHOT_FOLDER)) for item in vectors if item)


def labels_from_snapshot(recipe: Recipe, manifest: Manifest) -> list[str]:
    """Return the keys of the label blocks that read the dataset's own snapshot."""
    snapshot = manifest.folder / SNAPSHOT_FOLDER
    return [
        key
        for key, block in recipe.label_blocks.items()
        if any(layer.path.path.parent == snapshot for layer in getattr(block, "layers", ()))
    ]


def has_moved_inputs(plan: DatasetPlan, manifest: Manifest) -> bool:
    """Return whether the dataset's recipe names missing files, and the plan's does not."""
    if has_missing_files(plan.recipe):
        return False
    with suppress(RecipeError):  # the recipe may need environment variables, or be lost itself
        return has_missing_files(read_recipe(manifest.path(RECIPE_NAME)))
    return False


def save_inputs(plan: DatasetPlan, manifest: Manifest, *, rewrite_recipe: bool) -> None:
    """Save the vectors as they were used, and a recipe that makes the dataset again."""
    recipe_path = manifest.path(RECIPE_NAME)
    if not recipe_path.exists():  # it is written last, so where it exists the snapshot is complete
        for vectors in filter(None, (plan.area, *plan.labels.values())):
            vectors.save(manifest.path(SNAPSHOT_FOLDER))
    elif not rewrite_recipe:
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
    reproducible = replace(
        recipe.with_label_blocks(blocks),
        region=plan.area.reproducible_settings(snapshot) if plan.area else None,
        split=split,
        transform=recipe.transform and replace(recipe.transform, labels_placed=from_snapshot),
        writer=replace(plan.writer, staging_dir=recipe.folder),
    )
    files.write_atomic(recipe_path, reproducible.to_yaml(recipe.folder, include_defaults=True))

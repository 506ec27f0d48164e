"""What a dataset keeps of its inputs."""

from contextlib import suppress
from dataclasses import replace

from .. import files
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..errors import RecipeError
from ..host import VectorRef
from ..labels.label_set import PreviousSnapshot
from ..recipe import read_recipe
from .folder import RECIPE_NAME
from .input_files import names_lost_files
from .plan import DatasetPlan


def snapshot_of(manifest: Manifest) -> PreviousSnapshot:
    return PreviousSnapshot(manifest.path(SNAPSHOT_FOLDER), manifest.extension["basis"]["labels"])


def are_inputs_saved(plan: DatasetPlan, manifest: Manifest) -> bool:
    vectors = (plan.area, *plan.labels.values())
    return all(item.is_saved_in(manifest.path(SNAPSHOT_FOLDER)) for item in vectors if item)


def has_moved_inputs(plan: DatasetPlan, manifest: Manifest) -> bool:
    """Say whether the dataset's recipe names files that the plan found elsewhere."""
    if names_lost_files(plan.recipe):
        return False
    with suppress(RecipeError):  # it may need variables, or be lost itself
        return names_lost_files(read_recipe(manifest.path(RECIPE_NAME)))
    return False


def save_inputs(plan: DatasetPlan, manifest: Manifest, *, renew_recipe: bool) -> None:
    """Keep the vectors as used, and a recipe that makes the dataset again."""
    recipe, home = plan.recipe, plan.recipe.folder / SNAPSHOT_FOLDER
    recipe_path = manifest.path(RECIPE_NAME)
    if not recipe_path.exists():  # written last, so with it the snapshot is whole
        if plan.area:
            plan.area.save(manifest.path(SNAPSHOT_FOLDER))
        for labels in plan.labels.values():
            labels.save(manifest.path(SNAPSHOT_FOLDER))
    elif not renew_recipe:
        return
    split, drawn = recipe.split, plan.split_polygons
    if split and drawn and not drawn.has_file_outside(home):
        drawn.save(manifest.path(f"{SNAPSHOT_FOLDER}/split.gpkg"), drawn.values)
        split = replace(split, path=VectorRef(home / "split.gpkg"), field="name")
    from_snapshot = any(labels.needs_snapshot(home) for labels in plan.labels.values())
    blocks = {
        key: labels.reproducible_settings(home, from_snapshot=from_snapshot)
        for key, labels in plan.labels.items()
    }
    repeatable = replace(
        recipe.with_label_blocks(blocks),
        region=plan.area.reproducible_settings(home) if plan.area else None,
        split=split,
        transform=recipe.transform and replace(recipe.transform, labels_placed=from_snapshot),
        writer=replace(plan.writer, staging_dir=recipe.folder),
    )
    files.write_atomic(recipe_path, repeatable.to_yaml(recipe.folder, include_defaults=True))

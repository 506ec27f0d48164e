"""The recipe: all settings of one job, and the checks that they are consistent.

A block is a section of its YAML file. The format is that of mapcv, a command-line tool that cuts
datasets; `patchmill_only` marks the keys that Patchmill adds.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .dataset.settings import Sampler, Writer
from .errors import RecipeError, did_you_mean
from .labels.settings import LABELS, LabelSettings, VectorLabels
from .remedies import remedy
from .settings.blocks import Block, required, setting, settings_of, with_defaults
from .settings.kinds import Boolean, Choice, KeyPath
from .settings.secrets import url_without_secrets
from .settings.yaml_text import parse_yaml, read_settings_file, to_yaml
from .sources.base import Imagery
from .sources.registry import IMAGERY
from .sources.settings import Region, TargetGrid
from .splits.settings import SplitSettings
from .tasks.base import RecipeBlocks, Task, TaskOptions
from .tasks.registry import TASKS
from .vector.settings import Transform
from .vector.site_settings import SITES, FeatureSites

if TYPE_CHECKING:  # importing it would load shapely and pyproj
    from .vector.sites import FeatureSite

TASK = Choice(*TASKS)
DEFAULT_TASK = next(iter(TASKS))
RESUME, UPDATE, OVERWRITE = "resume", "update", "overwrite"
FORCED_UPDATE = "update_overwrite"  # an update that may remove most patches
IF_EXISTS = RESUME, UPDATE, OVERWRITE, FORCED_UPDATE  # what to do with an existing dataset
UPDATES = UPDATE, FORCED_UPDATE  # the IF_EXISTS values that update a dataset


class CurrentSite(NamedTuple):
    """The one site that a recipe cuts, on behalf of a recipe with `sites`."""

    name: str
    feature: FeatureSite | None  # None if the site is a file
    nodata: tuple[tuple[str, float | None], ...] = ()  # by source: the job's value, if not its own


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of one job. Create it with `load_recipe`; its fields are not public API."""

    task: str = setting(
        TASK, "The kind of dataset. Its options go in a block of that name.", DEFAULT_TASK
    )
    region: Region | None = setting(Block(Region), "The area to cut. Default: the whole image.")
    sites: FeatureSites | str | None = setting(
        SITES,
        "Makes a collection with a dataset for each site. With `files`, each file of the imagery "
        "is a site. With a block, each feature of a layer is one. Default: the sites of an archive "
        "that was fetched for some.",
        patchmill_only=True,
    )
    imagery: tuple[Imagery, ...] = required(IMAGERY, "The imagery to cut.")
    grid: TargetGrid | None = setting(
        Block(TargetGrid), "The CRS or resolution to resample the imagery to.", patchmill_only=True
    )
    labels: LabelSettings | None = setting(LABELS, "The labels. Without them, only images are cut.")
    transform: Transform | None = setting(
        Block(Transform),
        "How labels and areas are transformed to the imagery's CRS. By default, the operations "
        "that the dataset records are used, or else those of the QGIS project.",
        patchmill_only=True,
    )
    sampler: Sampler = required(Block(Sampler), "Where patches are cut. patch_size is required.")
    writer: Writer = required(Block(Writer), "How the files are written. staging_dir is required.")
    split: SplitSettings | None = setting(
        Block(SplitSettings), "How the patches are divided into train, val and test."
    )
    allow_empty: bool = setting(
        Boolean(),
        "Accept labels that lie outside the imagery, and a run that makes no patches.",
        False,
        patchmill_only=True,
        title="Accept an empty result",
    )
    options: TaskOptions  # from the block named after the task
    site: CurrentSite | None = None  # not a setting

    def __post_init__(self) -> None:
        labels = list(self.label_blocks.values())
        blocks = RecipeBlocks(self.options, labels, len(self.imagery), self.sampler, self.writer)
        self.task_class.check(blocks)
        has_features = labels and all(isinstance(block, VectorLabels) for block in labels)
        if self.sampler.mode == "features" and not has_features:
            raise RecipeError("sampler.mode: features needs vector labels.")
        if self.region and isinstance(self.sites, FeatureSites):
            raise RecipeError("the features of sites.path are the areas to cut. Remove region.")
        has_polygons = self.region and self.region.path
        if self.split and self.split.strategy == "region" and not (has_polygons or self.has_sites):
            raise RecipeError("split.strategy: region needs area polygons, as region.path.")
        if self.sampler.background_ratio < 1 and not labels:
            raise RecipeError("sampler.background_ratio needs labels.")
        if self.writer.stack_sources and len(self.imagery) < 2:
            raise RecipeError("writer.stack_sources needs a list of two or more sources.")
        if self.writer.stack_sources and self.writer.image_format in ("png", "jpg"):
            raise RecipeError(
                "writer.stack_sources needs an image_format of npy or tif. For a png from one file "
                "per band, join them first (gdalbuildvrt -separate)."
            )

    @cached_property
    def folder(self) -> Path:
        # A site's recipe is copied many times, and its job has already resolved the path.
        return self.writer.staging_dir if self.site else self.writer.staging_dir.resolve()

    @property
    def has_sites(self) -> bool:
        """Whether it makes a collection: it has `sites`, or imagery with sites of its own."""
        return bool(self.sites) or any(block.has_sites for block in self.imagery)

    @property
    def task_class(self) -> type[Task]:
        return TASKS[self.task]

    @property
    def label_blocks(self) -> dict[str, LabelSettings]:
        """The label settings by recipe key: `labels`, or those in the task's own block."""
        return self.task_class.label_blocks(self.options, self.labels)

    def with_label_blocks(self, blocks: Mapping[str, LabelSettings]) -> Recipe:
        in_options = {k: block for k, block in blocks.items() if k in settings_of(self.options)}
        options = replace(self.options, **in_options)
        return replace(self, labels=blocks.get("labels"), options=options)

    def to_yaml(self, folder: Path, *, include_defaults: bool = False) -> str:
        """Return the recipe as YAML for a file in `folder`, without secrets.

        With `include_defaults`, the file gives the same result even if the defaults change.
        """
        labels = self.label_blocks
        for key, block in labels.items():
            if not isinstance(block, VectorLabels) and block.path:
                labels[key] = replace(block, path=url_without_secrets(block.path, key))
        imagery = tuple(block.without_secrets() for block in self.imagery)
        recipe = replace(self.with_label_blocks(labels), imagery=imagery)
        keys = {"task": self.task} | Block(Recipe).dump(recipe, folder)
        options = Block(type(self.options)).dump(recipe.options, folder)
        if include_defaults:
            recipe = replace(recipe, sampler=self.task_class.with_sampler_defaults(self.sampler))
            keys = with_defaults(keys, recipe, folder)
            options = with_defaults(options, recipe.options, folder)
        return to_yaml(keys | ({self.task: options} if options else {}))


def if_exists_from(*, overwrite: bool, update: bool) -> str:
    """Return the IF_EXISTS value for the overwrite and update flags."""
    if update:
        return FORCED_UPDATE if overwrite else UPDATE
    return OVERWRITE if overwrite else RESUME


def read_recipe(path: Path) -> Recipe:
    file = path.absolute()
    keys = parse_yaml(read_settings_file(file, "recipe"), file.name)
    try:
        return parse_recipe(keys, file.parent.resolve())
    except RecipeError as error:
        raise RecipeError(f"{file.name}: " + str(error)) from None


def parse_recipe(keys: Any, folder: Path) -> Recipe:
    """Turn parsed YAML into a recipe. Relative paths start from `folder`."""
    if not isinstance(keys, dict):
        advice = remedy(
            cli="`patchmill init` writes an example.",
            algorithm="Each dataset holds one, as recipe.yaml.",
        )
        raise RecipeError("this is not a recipe. " + advice)
    root = KeyPath("", folder)
    task = TASK.parse(keys.get("task", DEFAULT_TASK), root.child("task"))
    for key in keys:
        if key in TASKS and key != task and keys[key] is not None:
            raise RecipeError(f"there is a {key} block, but the task is {task}. Set task: {key}.")
        hint = did_you_mean(str(key), TASKS)
        if hint and key not in TASKS and not did_you_mean(str(key), settings_of(Recipe)):
            raise RecipeError(f"unknown key '{key}'.{hint}")
    block = {} if keys.get(task) is None else keys[task]
    options = Block(TASKS[task].options_class).parse(block, root.child(task))
    common_keys = {key: value for key, value in keys.items() if key not in TASKS}
    recipe: Recipe = Block(Recipe).parse(common_keys, root, options=options)
    return recipe

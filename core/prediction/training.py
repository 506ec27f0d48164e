"""What a model was trained on: a dataset, a collection, or an export of either."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..collection.bands import source_nodata
from ..collection.collection import Collection
from ..cut.folder import RECIPE_NAME
from ..cut.inputs import InputFiles
from ..dataset.manifest import EXPORT_MARKER_NAME, SNAPSHOT_FOLDER, Manifest
from ..errors import DatasetError, RecipeError
from ..export.source import Channels, ExportSource
from ..host import Host
from ..labels.classes import BACKGROUND
from ..recipe import Recipe, read_recipe
from ..review.colours import Colour, class_colour, parse_colours
from ..tasks.base import Task
from ..tasks.registry import task_class

BACKGROUND_COLOUR = (0, 0, 0)


@dataclass(frozen=True)
class Training:
    """The patches that a model has seen, and the classes that it knows."""

    folder: Path
    manifests: list[Manifest]  # of each site. Those of an export list no patches.
    classes: dict[int, str]  # names by ID, in the order of a model's channels
    collection: Collection | None  # None for an export that has been parted from its dataset
    export: ExportSource | None = None

    @classmethod
    def open(cls, folder: Path, host: Host) -> Training:
        folder = folder.absolute()
        if (folder / EXPORT_MARKER_NAME).exists():
            return cls._from_export(folder, host)
        collection = Collection.open(folder, host)
        training = cls.from_collection(collection)
        training.require_labels()
        return training

    @classmethod
    def from_collection(cls, collection: Collection) -> Training:
        classes = dict(sorted(collection.model_classes.items()))
        return cls(collection.folder, collection.manifests, classes, collection)

    @classmethod
    def _from_export(cls, folder: Path, host: Host) -> Training:
        export, collection = ExportSource.load(folder), None
        with suppress(DatasetError):
            collection = Collection.open(export.dataset, host) if export.dataset else None
        training = cls(folder, export.manifests, export.classes, collection, export)
        training.require_labels()
        return training

    def require_labels(self) -> None:
        if not self.manifest.target:
            raise DatasetError(
                f"{self.folder} has no labels, so it does not say what a model predicts. Give the "
                "dataset that the model was trained on, and this one's imagery as the imagery."
            )

    @property
    def manifest(self) -> Manifest:
        """The first site's manifest. All sites have the same bands and values."""
        return self.manifests[0]

    @property
    def nodata(self) -> list[float | None]:
        """The value of each source's missing pixels, as the model saw them."""
        collection = None if self.export else self.collection
        manifest = collection.sites[0].with_shared_nodata if collection else self.manifest
        return [source_nodata(manifest, source) for source in manifest.sources]

    @property
    def has_shared_nodata(self) -> bool:
        """Whether the sites' missing pixels and padding were given one value."""
        return bool(self.collection and any(site.nodata for site in self.collection.sites))

    @property
    def task(self) -> type[Task]:
        return task_class(self.manifest.task)

    @property
    def is_multi_label(self) -> bool:
        return self.manifest.is_multi_label

    @property
    def patch_size(self) -> int:
        if not self.manifest.patch_size:
            raise DatasetError(f"{self.folder} does not record its patch size. Make it again.")
        return self.manifest.patch_size

    @property
    def channels(self) -> Channels:
        """The bands that the model sees, out of those of all sources in order."""
        if self.export:
            return self.export.channels
        return Channels.of_all_bands(self.manifest)

    def input_files(self) -> set[Path]:
        """Return the dataset's layers and patches, and the files that its labels came from."""
        paths: set[Path] = set()
        for manifest in self.collection.manifests if self.collection else ():
            paths.update(manifest.folder / name for name in manifest.patch_files())
        for folder in self._dataset_folders():
            paths.update(folder.glob(f"{SNAPSHOT_FOLDER}/*"))
            with suppress(RecipeError):
                if recipe := saved_recipe(folder):
                    inputs = InputFiles.from_recipe(recipe)
                    paths.update(map(Path, inputs.imagery | inputs.label_rasters | inputs.vectors))
        return paths

    def _dataset_folders(self) -> set[Path]:
        if self.collection is None:
            return set()
        return {self.collection.folder, *(m.folder for m in self.collection.manifests)}

    @cached_property
    def colours(self) -> dict[int, Colour]:
        """The colour of each class ID: that of its labels, or else the one that Review shows."""
        stored: dict[str, Colour] = {}
        for manifest in reversed(self.manifests):
            for labels in manifest.extension.fingerprints.labels.values():
                stored |= parse_colours(labels.colours)
        foreground = {n: name for n, name in self.classes.items() if n != BACKGROUND}
        colours = {
            number: stored.get(name) or class_colour(position)
            for position, (number, name) in enumerate(foreground.items())
        }
        return {number: colours.get(number, BACKGROUND_COLOUR) for number in self.classes}


def saved_recipe(folder: Path) -> Recipe | None:
    """Return the recipe in a dataset's or a collection's folder, or None if it has none."""
    if not (folder / RECIPE_NAME).is_file():
        return None
    try:
        recipe = read_recipe(folder / RECIPE_NAME)
    except RecipeError as error:
        raise RecipeError(f"The recipe in {folder} cannot be used. " + str(error)) from None
    return replace(recipe, writer=replace(recipe.writer, staging_dir=folder))

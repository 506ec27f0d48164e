"""The base class of all tasks, and the types of its arguments and results.

An `Entry` is a patch's record in manifest.json. To blank pixels is to erase them in the image, for
a task whose target cannot mark them as ignored.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import Objects, PatchObjects, read_objects
from ..dataset.patch_files import read_mask
from ..dataset.settings import Sampler, Writer
from ..dataset.split_lists import Split
from ..errors import RecipeError, join_names
from ..grid import Array, Bools, Window
from ..labels.classes import BACKGROUND, BACKGROUND_NAME, class_names
from ..labels.settings import LABELS, LabelRequirements, LabelSettings, VectorLabels
from ..report import Reason, Report
from ..settings.blocks import mapcv_values

if TYPE_CHECKING:
    from ..labels.reading import LabelSets

# A patch's count of each class ID (pixels, objects or patches), and its labelled fraction.
ClassCounts = tuple[dict[int, float], float]
Tables = dict[str, dict[str, Any]]  # by statistic, then by class name


class Patch(NamedTuple):
    """A patch's window on the grid, and which of its pixels have imagery."""

    window: Window
    inside: Window  # the part within the raster; the rest, at the bottom and right, is padding
    valid: Bools | None = None  # over `inside`; None when no pixel is missing

    @property
    def valid_count(self) -> int:
        return self.inside.area if self.valid is None else int(np.count_nonzero(self.valid))

    def crop(self, mask: Array) -> Array:
        """Crop an array from `window` to `inside`."""
        return mask[: self.inside.height, : self.inside.width]

    def pad(self, values: Array, fill: float, mode: str = "zero") -> Array:
        """Pad an array from `inside` to `window`."""
        if self.inside == self.window:
            return values
        rows, cols = self.window.height - self.inside.height, self.window.width - self.inside.width
        padding = [*[(0, 0)] * (values.ndim - 2), (0, rows), (0, cols)]
        if mode == "reflect" and min(self.inside.shape) > 1:
            return np.pad(values, padding, mode="reflect")
        return np.pad(values, padding, constant_values=fill)


@dataclass
class Target:
    """What a model should learn for one patch."""

    summary: dict[str, Any] = field(default_factory=dict)  # stored in the patch's manifest entry
    labelled_pixels: float = 0  # an upper bound until the valid pixels are known
    mask: Array | None = None
    objects: PatchObjects | None = None
    drop_reason: Reason | None = None
    drop_is_final: bool = True  # False if the patch might be kept once its valid pixels are known
    skipped: Report | None = None  # the objects that were left out


class Overlay(NamedTuple):
    """A stored target in a form that can be drawn."""

    mask: Array | None = None  # class IDs or continuous values
    shapes: Sequence[tuple[int, Any]] = ()  # (class ID, polygon in the patch's pixel coordinates)
    is_filled: bool = False  # True for the objects' own outlines, False for boxes

    @classmethod
    def from_boxes(cls, boxes: Iterable[Sequence[Any]]) -> Overlay:
        """Build an overlay from (class ID, left, top, right, bottom) rows."""
        import shapely

        return cls(shapes=[(class_id, shapely.box(*bounds)) for class_id, *bounds in boxes])


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """The recipe block that is named after the task.

    Each setting with a title also becomes a parameter of the algorithm and a row in the dock.
    """


class RecipeBlocks(NamedTuple):
    """The parts of a recipe that a task validates."""

    options: Any
    labels: Sequence[LabelSettings]
    source_count: int
    sampler: Sampler
    writer: Writer

    @property
    def vector_labels(self) -> list[VectorLabels]:
        return [block for block in self.labels if isinstance(block, VectorLabels)]


class Task(ABC):
    """A machine learning task, such as segmentation or detection.

    The class attributes say what the task accepts and produces. Other code reads those, and never
    tests the task's name. An instance holds the labels of one run and makes the targets. The class
    methods validate a recipe or read a stored dataset.
    """

    name: ClassVar[str]  # in recipes and manifests, and as the ID of the algorithm
    title: ClassVar[str]
    tagline: ClassVar[str]  # follows the title in the dock's list of tasks
    help_text: ClassVar[str]  # of the algorithm
    example: ClassVar[str]  # arguments for qgis_process, shown in the algorithm's help
    hub_category: ClassVar[str] = "image-segmentation"  # Hugging Face's name for the task

    # Accepted inputs
    options_class: ClassVar[type[TaskOptions]] = TaskOptions
    label_types: ClassVar[tuple[str, ...]] = ("vector", "raster")
    needs_labels: ClassVar[bool] = True
    accepts_all_touched: ClassVar[bool] = True
    source_names: ClassVar[tuple[str, ...]] = ()  # required imagery sources, e.g. before and after
    separate_sources: ClassVar[bool] = True  # False if several sources must be stacked
    max_empty_ratio: ClassVar[float] = 1.0  # the default of sampler.max_empty_ratio

    # Properties of the targets
    has_classes: ClassVar[bool] = True  # False for continuous values
    has_pixel_targets: ClassVar[bool] = True  # the target is a raster of the patch's size
    has_class_masks: ClassVar[bool] = False  # that raster holds class IDs
    has_patch_labels: ClassVar[bool] = False  # the target is one or more classes per patch
    has_objects: ClassVar[bool] = False  # the target is a list of objects
    has_object_masks: ClassVar[bool] = False  # each object has an RLE mask
    has_feature_shapes: ClassVar[bool] = False  # the target shows the label features' own shapes
    detects_change: ClassVar[bool] = False  # the target compares two dates
    can_ignore_pixels: ClassVar[bool] = True  # if not, unannotated pixels are blanked in the images

    # Output files
    layout: ClassVar[str] = "files"  # the manifest's name for the folder structure
    image_folder: ClassVar[str] = "Images"
    mask_folder: ClassVar[str] = "Masks"
    mask_formats: ClassVar[tuple[str, ...]] = ("png", "npy", "tif")  # the default is first
    mask_option: ClassVar[str | None] = None  # the option that turns masks on, if they are optional
    object_row_length: ClassVar[int] = 0  # the number of values stored per object
    derived_patterns: ClassVar[tuple[str, ...]] = ()  # globs for the paths of `derived_files`
    label_patterns: ClassVar[tuple[str, ...]] = ()  # and for those of `label_files`

    mask_dtype: str | None = "uint8"
    mask_nodata: float | None = None  # the mask value where imagery is missing

    # Validating a recipe

    @classmethod
    def label_blocks(cls, options: Any, labels: LabelSettings | None) -> dict[str, LabelSettings]:
        """Return the label blocks to read, by key, given the recipe's `labels`."""
        if labels is None and cls.needs_labels:
            raise RecipeError(f"{cls.name} needs labels.")
        return {"labels": labels} if labels else {}

    @classmethod
    def check(cls, recipe: RecipeBlocks) -> None:
        """Raise a RecipeError if the recipe asks for something that the task cannot do."""
        name, writer = cls.name, recipe.writer
        label_classes = tuple(LABELS.types[label_type] for label_type in cls.label_types)
        if not all(isinstance(block, label_classes) for block in recipe.labels):
            raise RecipeError(f"{name} needs labels of type {' or '.join(cls.label_types)}.")
        if recipe.source_count > 1 and not (cls.separate_sources or writer.stack_sources):
            raise RecipeError(
                f"{name} takes one image per patch. Set writer.stack_sources to put the sources "
                "in one file."
            )
        if writer.mask_format and not cls.writes_masks(recipe.options):
            raise RecipeError(f"writer.mask_format is set, but this {name} has no masks.")
        if writer.mask_format and writer.mask_format not in cls.mask_formats:
            raise RecipeError(f"{name} needs a mask_format of {join_names(cls.mask_formats)}.")
        is_mirrored = recipe.sampler.pad_mode == "reflect" and recipe.sampler.edge_strategy == "pad"
        if is_mirrored and not cls.has_pixel_targets:
            raise RecipeError(
                f"pad_mode: reflect would show mirrored objects that {name} leaves unlabelled. "
                "Use pad_mode: zero, or another edge_strategy."
            )
        if not cls.accepts_all_touched and any(b.all_touched for b in recipe.vector_labels):
            raise RecipeError(f"{name} has no use for labels.all_touched.")

    @classmethod
    def writes_masks(cls, options: Any) -> bool:
        return bool(getattr(options, cls.mask_option) if cls.mask_option else cls.mask_formats)

    @classmethod
    def with_sampler_defaults(cls, sampler: Sampler) -> Sampler:
        """Return the sampler with the task's defaults for the settings that it leaves out."""
        if sampler.max_empty_ratio is not None:
            return sampler
        return replace(sampler, max_empty_ratio=cls.max_empty_ratio)

    @classmethod
    def label_requirements(cls, options: Any) -> LabelRequirements:
        """Return what the task needs from the label reader."""
        return LabelRequirements()

    @classmethod
    def source_folders(cls, names: Sequence[str | None]) -> list[str]:
        """Return each source's image folder. A recipe's single, unnamed source is None."""
        return [f"{cls.image_folder}/{name}" if name else cls.image_folder for name in names]

    # Making targets

    def __init__(self, labels: LabelSets, options: Any, sampler: Sampler, report: Report) -> None:
        self.options, self.sampler = options, sampler
        self.rasterizers = [label_set.rasterizer() for label_set in labels.values()]
        self.class_map: dict[str, int] = {}
        self.ignore_index: int | None = None
        self.labels_block: dict[str, Any] = {}
        # The manifest's format comes from the tool mapcv, so this omits Patchmill-only options.
        self.options_block = mapcv_values(options)
        if "labels" in labels:
            label_set = labels["labels"]
            self.class_map, self.ignore_index = label_set.table.class_map, label_set.ignore_index
            self.labels_block = label_set.manifest_block()

    @abstractmethod
    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        """Return the target of each patch. The patches lie close together."""

    def rasterize(self, patches: Sequence[Patch], rasterizer: int = 0) -> list[Array]:
        """Return the rasterized labels over each patch's `inside`."""
        masks = self.rasterizers[rasterizer].rasterize([patch.window for patch in patches])
        return [patch.crop(mask) for patch, mask in zip(patches, masks, strict=True)]

    def pixels_to_blank(self, patches: Sequence[Patch]) -> list[Bools | None]:
        """Return the pixels to blank over each patch's `inside`, or None where there are none."""
        return [None] * len(patches)

    def restricted_to(self, window: Window) -> Task:
        """Return a shallow copy that holds only the labels near a window, to send with a job."""
        task = copy.copy(self)
        task.rasterizers = [rasterizer.near(window) for rasterizer in self.rasterizers]
        return task

    @property
    def is_uniform(self) -> bool:
        """Whether all unpadded patches have the same target, as where there are no labels."""
        return all(rasterizer.is_uniform for rasterizer in self.rasterizers)

    def manifest_block(self) -> dict[str, Any] | None:
        """Return the manifest's `target` block, or None for a dataset without labels."""
        if not self.rasterizers:
            return None
        return {
            "type": self.name,
            "class_map": self.class_map,
            "ignore_index": self.ignore_index,
            "dtype": self.mask_dtype,
            "labels": self.labels_block,
            "options": self.options_block,
        }

    # Reading a stored dataset

    @classmethod
    def derived_files(
        cls,
        manifest: Manifest,
        objects: Objects,
        split: Split | None,
        rejected: Set[str],
        report: Report,
    ) -> Iterator[tuple[str, str]]:
        """Yield the path and text of each file that is rebuilt from the manifest and the split."""
        return iter(())

    @classmethod
    def label_files(cls, manifest: Manifest, objects: Objects) -> Iterator[tuple[str, str]]:
        """Yield the path and text of each patch's own label file, which no split changes."""
        return iter(())

    @classmethod
    def parse_derived_file(cls, relative: str, text: str) -> Any:
        """Return a derived file's content in a form that ignores differences in formatting."""
        return text.splitlines()

    @classmethod
    def load_objects(cls, manifest: Manifest) -> dict[str, PatchObjects]:
        """Return the stored objects by patch name."""
        return read_objects(manifest, cls.object_row_length) if cls.has_objects else {}

    @classmethod
    def read_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Any:
        """Return a patch's target as arrays for training."""
        return read_mask(manifest, entry)

    @classmethod
    def overlay(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Overlay:
        """Return a patch's stored target in a form that can be drawn."""
        return Overlay(read_mask(manifest, entry) if "mask" in entry["files"] else None)

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        """Decode a stored target, and return how it differs from its summary, or None."""
        return None

    @classmethod
    def classes(cls, manifest: Manifest) -> dict[int, str]:
        """Return the name of each class ID that a target can hold, in order."""
        return {BACKGROUND: BACKGROUND_NAME} | (class_names(manifest.class_map) or {1: "class_1"})

    @classmethod
    @abstractmethod
    def class_counts(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> ClassCounts:
        """Measure a patch's classes in the unit of `class_balance`: pixels, objects or patches."""

    @classmethod
    def class_balance(cls, manifest: Manifest, entries: Sequence[Entry]) -> Tables:
        """Return tables of statistics by class name, computed from the entries' summaries.

        The first table holds the counts, and its key is their unit.
        """
        return {}


def count_values(mask: Array) -> dict[int, int]:
    """Count the pixels of each value in a uint8 mask."""
    flat = mask.ravel()
    if not len(flat):
        return {}
    # Counting runs is faster than counting pixels, because there are far fewer.
    run_ends = np.concatenate([[-1], (flat[1:] != flat[:-1]).nonzero()[0], [len(flat) - 1]])
    counts = np.bincount(flat[run_ends[1:]], run_ends[1:] - run_ends[:-1]).tolist()
    return {value: int(count) for value, count in enumerate(counts) if count}


def by_class_name(values: Mapping[int, Any], names: Mapping[int, str]) -> dict[str, Any]:
    """Replace the class IDs in a table with class names, in the order of the IDs."""
    return {names.get(number, f"class_{number}"): values[number] for number in sorted(values)}

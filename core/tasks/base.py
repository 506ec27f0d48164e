"""What every task offers to the cutter, to publishing and to the dataset tools."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects, read_objects
from ..dataset.patch_files import read_mask
from ..dataset.settings import Sampler
from ..dataset.split_lists import Split
from ..grid import Array, Bools, Window
from ..labels.classes import BACKGROUND, BACKGROUND_NAME, class_names
from ..labels.label_set import LabelRequirements
from ..labels.rasterize import Rasterizer
from ..labels.reading import LabelSets
from ..report import Reason, Report
from ..settings.blocks import mapcv_values


class Patch(NamedTuple):
    window: Window
    inside: Window  # the part on the raster; the rest, at the bottom and right, is padding
    valid: Bools | None = None  # over `inside`; None when no pixel is missing

    @property
    def valid_count(self) -> int:
        return self.inside.area if self.valid is None else int(np.count_nonzero(self.valid))

    def crop(self, mask: Array) -> Array:
        return mask[: self.inside.height, : self.inside.width]

    def pad(self, values: Array, fill: float, mode: str = "zero") -> Array:
        """Grow values over `inside` to the whole patch."""
        if self.inside == self.window:
            return values
        rows, cols = self.window.height - self.inside.height, self.window.width - self.inside.width
        widths = [*[(0, 0)] * (values.ndim - 2), (0, rows), (0, cols)]
        if mode == "reflect" and min(self.inside.shape) > 1:
            return np.pad(values, widths, mode="reflect")
        return np.pad(values, widths, constant_values=fill)


@dataclass
class Target:
    summary: dict[str, Any] = field(default_factory=dict)
    labelled_pixels: float = 0  # in pixels; missing imagery can only lower it
    mask: Array | None = None
    objects: PatchObjects | None = None
    drop_reason: Reason | None = None
    drop_is_final: bool = True  # False if missing imagery could undo it
    skipped: Report | None = None


class Overlay(NamedTuple):
    """A stored target, for people to look at."""

    mask: Array | None = None  # of class IDs or of values
    shapes: Sequence[tuple[int, Any]] = ()  # class IDs with polygons, in the patch's pixels
    is_filled: bool = False  # whether the shapes are the objects themselves, or frames around them


class Task(ABC):
    """Built once from the labels. Each job then takes the light copy that `near` gives."""

    layout: ClassVar[str] = "files"
    hub_category: ClassVar[str] = "image-segmentation"  # Hugging Face's name for the task
    image_folder: ClassVar[str] = "Images"
    mask_folder: ClassVar[str] = "Masks"
    has_class_masks: ClassVar[bool] = False  # whether the values of a mask are class IDs
    object_row_length: ClassVar[int] = 0  # of a row in the object store, if the task has one
    derived_patterns: ClassVar[tuple[str, ...]] = ()  # matches all that `derived_files` writes

    mask_dtype: str | None = "uint8"
    mask_nodata: float | None = None  # the mask value where imagery is missing

    def __init__(self, labels: LabelSets, options: Any, sampler: Sampler, report: Report) -> None:
        self.name: str = options.name
        self.sampler, self.can_ignore_pixels = sampler, options.can_ignore_pixels
        self.rasterizers: list[Rasterizer] = [
            label_set.rasterizer() for label_set in labels.values()
        ]
        self.class_map: dict[str, int] = {}
        self.ignore_index: int | None = None
        self.labels_block: dict[str, Any] = {}
        self.options_block = mapcv_values(options)
        if "labels" in labels:
            only = labels["labels"]
            self.class_map, self.ignore_index = only.table.class_map, only.ignore_index
            self.labels_block = only.manifest_block()

    @classmethod
    def label_use(cls, options: Any) -> LabelRequirements:
        return LabelRequirements()

    @classmethod
    def source_folders(cls, names: Sequence[str | None]) -> list[str]:
        """Return each source's folder. A name is None for a recipe's only, unlisted source."""
        return [f"{cls.image_folder}/{name}" if name else cls.image_folder for name in names]

    @abstractmethod
    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        """Return the targets of patches that lie close together."""

    def pixels_to_blank(self, patches: Sequence[Patch]) -> list[Bools | None]:
        """Return the pixels to blank over each patch's `inside`, or None where there are none."""
        return [None] * len(patches)

    def restricted_to(self, window: Window) -> Task:
        narrowed = copy.copy(self)
        narrowed.rasterizers = [painter.near(window) for painter in self.rasterizers]
        return narrowed

    @property
    def has_no_labels(self) -> bool:
        """Whether all whole patches are known to have one and the same target."""
        return all(painter.is_uniform for painter in self.rasterizers)

    def manifest_block(self) -> dict[str, Any] | None:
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

    @classmethod
    def derived_files(
        cls, manifest: Manifest, split: Split | None, rejected: Set[str], report: Report
    ) -> Iterator[tuple[str, str]]:
        """Yield the path and text of each file that is rebuilt from the manifest."""
        return iter(())

    @classmethod
    def parse_derived_file(cls, relative: str, text: str) -> Any:
        """Return what a derived file says, without what two writers may word differently."""
        return text.splitlines()

    @classmethod
    def load_objects(cls, manifest: Manifest) -> dict[str, PatchObjects]:
        return read_objects(manifest, cls.object_row_length) if cls.object_row_length else {}

    @classmethod
    def read_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Any:
        """Return a patch's target as arrays for training."""
        return read_mask(manifest, entry)

    @classmethod
    def overlay(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Overlay:
        return Overlay(read_mask(manifest, entry) if "mask" in entry["files"] else None)

    @classmethod
    @abstractmethod
    def class_amounts(
        cls, manifest: Manifest, entry: Entry, objects: PatchObjects, area: int
    ) -> tuple[dict[int, float], float]:
        """Return a patch's amount of each class, as `balance` counts, and its labelled share."""

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        """Decode a stored target, and say how it differs from its summary, if it does."""
        return None

    @classmethod
    def classes(cls, manifest: Manifest) -> dict[int, str]:
        """Return the name of each ID that a target can hold, in order."""
        return {BACKGROUND: BACKGROUND_NAME} | (class_names(manifest.class_map) or {1: "class_1"})

    @classmethod
    def class_balance(
        cls, manifest: Manifest, entries: Sequence[Entry]
    ) -> dict[str, dict[str, Any]]:
        """Return tables by class name, from the summaries alone. The first holds the counts."""
        return {}

    def rasterize(self, patches: Sequence[Patch], rasterizer: int = 0) -> list[Array]:
        """Return the labels over each patch's `inside`."""
        masks = self.rasterizers[rasterizer].rasterize([patch.window for patch in patches])
        return [patch.crop(mask) for patch, mask in zip(patches, masks, strict=True)]


def count_values(mask: Array) -> dict[int, int]:
    """Count the pixels of each value in a uint8 mask. Runs are far fewer than pixels."""
    flat = mask.ravel()
    if not len(flat):
        return {}
    edges = np.concatenate([[-1], (flat[1:] != flat[:-1]).nonzero()[0], [len(flat) - 1]])
    counts = np.bincount(flat[edges[1:]], edges[1:] - edges[:-1]).tolist()
    return {value: int(count) for value, count in enumerate(counts) if count}


def by_class_name(figures: Mapping[int, Any], names: Mapping[int, str]) -> dict[str, Any]:
    return {names.get(number, f"class_{number}"): figures[number] for number in sorted(figures)}

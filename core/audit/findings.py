"""The audit's findings, and the view of a dataset that its checks share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
import shapely

from ..collection.sites import Site
from ..cut.splitting import build_split_inputs
from ..dataset.split_lists import SPLITS, Split
from ..errors import DatasetError
from ..grid import Array
from ..review.label_snapshot import LabelSnapshot
from ..review.locations import patch_rings
from ..splits.inputs import NO_SPLIT, split_indices


class FindingKind(Enum):
    """A kind of finding. The value is its title, and the lower-case name its key in files."""

    SHARED_PIXELS = "Splits share pixels"
    DUPLICATE_IMAGE = "One image in two splits"
    ONE_VALUE = "All masks hold one value"
    SHARED_OBJECT = "Splits share a feature"
    INSIDE_GAP = "Splits nearer than their gap"
    EMPTY_SPLIT = "Empty split"
    UNKNOWN_PATCH = "Listed patch that does not exist"
    UNREADABLE_PATCH = "Unreadable patch"
    REPEATED_IMAGE = "One image in two sites"
    SHIFTED_LABELS = "Labels lie off the imagery"
    SHIFTED_DATES = "Dates lie off each other"
    BLANK_PATCH = "Blank or constant patch"
    MISSING_CLASS = "Class missing from a split"
    UNBALANCED_CLASS = "Class far from its share"
    SIMILAR_CLASSES = "Class names nearly equal"
    LOST_FEATURE = "Feature in no patch"
    UNLABELLED_OBJECT = "Object visible but unlabelled"
    DUPLICATE_FEATURE = "Duplicate features"
    CONFLICTING_FEATURES = "Conflicting features"
    REPAIRED_FEATURE = "Invalid feature"
    MISSING_LABEL = "Label that may be missing"
    SPURIOUS_LABEL = "Label that may be spurious"
    WRONG_CLASS = "Class that may be wrong"

    @property
    def key(self) -> str:
        return self.name.lower()

    @property
    def is_error(self) -> bool:
        kinds = FindingKind.SHARED_PIXELS, FindingKind.DUPLICATE_IMAGE, FindingKind.ONE_VALUE
        return self in kinds

    @property
    def is_about_class(self) -> bool:
        """Whether it concerns a class as a whole, and no place."""
        kinds = FindingKind.MISSING_CLASS, FindingKind.UNBALANCED_CLASS, FindingKind.SIMILAR_CLASSES
        return self in kinds

    @property
    def severity(self) -> str:
        return "error" if self.is_error else "warning"


@dataclass(frozen=True)
class Finding:
    """One problem that the audit found, with the indexes of the patches that it affects."""

    kind: FindingKind
    message: str
    patches: Sequence[int] = ()
    shape: shapely.Geometry | None = None  # where it is; by default, the patches' outlines
    cause: str = ""  # findings of one kind and cause are alike, and many are shown as one line


def name_with_split(name: str, split_code: int) -> str:
    return name if split_code == NO_SPLIT else f"{name} ({SPLITS[split_code]})"


def one_per_split_first(patches: Sequence[int], split_codes: Array) -> list[int]:
    """Move one patch of each split to the front, so that a shortened list names every split."""
    first_per_split = {split_codes[patch]: patch for patch in reversed(patches)}.values()
    return list(dict.fromkeys([*sorted(first_per_split), *patches]))


class AuditedDataset:
    """One site of the audit, with the collection's class IDs. A plain dataset is the only site."""

    def __init__(self, site: Site, split: Split | None) -> None:
        self.manifest, self.objects, self.task = site.renumbered, site.objects, site.task
        self.names, self.split = self.manifest.names(), split
        self.split_inputs = build_split_inputs(self.manifest, self.objects)
        self.split_codes = split_indices(self.names, split.by_name() if split else {})
        rejected, grid = site.decisions.rejected, self.manifest.grid
        is_kept = np.array([name not in rejected for name in self.names], bool)
        self.in_use: Array = is_kept | (self.split_codes != NO_SPLIT)
        self._rings = patch_rings([self.manifest], grid.crs if grid else None)
        self._snapshots: dict[str, LabelSnapshot] = {}

    def labels(self, key: str) -> LabelSnapshot:
        """Return the snapshot of one of the `vector_label_keys`. It is read only once."""
        if (grid := self.manifest.grid) is None:
            raise DatasetError("The dataset is not georeferenced, so it has no features.")
        if key not in self._snapshots:
            self._snapshots[key] = LabelSnapshot(self.manifest, grid, key)
        return self._snapshots[key]

    def describe(self, patch: int) -> str:
        return name_with_split(self.names[patch], self.split_codes[patch])

    def footprints(self, patches: Sequence[int] | Array) -> Array:
        """Return the outlines of patches, in the site's CRS."""
        return ring_polygons(self._rings[list(patches)])


def ring_polygons(rings: Array) -> Array:
    """Return a polygon for each ring that has a location."""
    return np.asarray(shapely.polygons(rings[np.isfinite(rings[:, 0, 0])]))

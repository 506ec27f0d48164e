"""The snapshot, a dataset's saved copy of its vector labels, and how current labels differ."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..dataset.manifest import Manifest
from ..formats.geopackage import Column, Geometries, read_geopackage, write_geopackage
from ..grid import Array, Bools, Floats, Grid
from ..vector import drafts, geometry
from ..vector.shift import GroundShift
from .classes import UNNAMED_CLASS

# The columns that say how far the features were moved, so that a rerun does not move them again.
SHIFT_COLUMNS = ("applied_shift_east", "applied_shift_north")


@dataclass(frozen=True)
class LabelSnapshot:
    """Label features as the rows of a GeoPackage, in drawing order."""

    shapes: Geometries
    crs: str
    values: Floats  # NaN for a feature without a class
    class_names: dict[int, str] | None  # None for continuous values
    layer_names: list[str]
    layers: Array  # each feature's index in `layer_names`
    ids: list[int | None]  # each feature's ID in its source layer
    was_invalid: Bools
    is_draft: Bools
    was_draft: Bools  # and has been accepted
    shift: tuple[float, float] | None = None  # `labels.shift`, which the shapes include

    @cached_property
    def digest(self) -> str:
        return geometry.digest(self.shapes.wkb, self.values)

    def save(self, path: Path) -> None:
        write_geopackage(path, self.shapes, self.crs, self._columns())

    def is_saved_as(self, path: Path, *, compare_layer_names: bool) -> bool:
        columns = self._columns()
        if not compare_layer_names:
            del columns["layer"]
        expected = self.shapes.wkb, [values for _, values in columns.values()]
        return read_geopackage(path, *columns) == expected

    def match_saved(self, path: Path, digest: str | None) -> tuple[Array, Array, Array] | None:
        """Match the rows of an earlier snapshot to these features.

        Return each old row's new position or -1, the removed geometries, and the index
        of the new rows that differ. Return None if the file does not have the expected digest.
        """
        wkb, (values,) = read_geopackage(path, "value" if self.class_names is None else "class_id")
        if geometry.digest(wkb, values) != digest:
            return None
        old = geometry.object_array(wkb), geometry.nan_to_inf(values)
        new = geometry.object_array(self.shapes.wkb), geometry.nan_to_inf(self.values)
        positions, removed, changed = match_rows(old, new)
        return positions, geometry.from_wkb([wkb[row] for row in removed]), changed

    def _columns(self) -> dict[str, Column]:
        values = np.where(np.isnan(self.values), np.array(None), self.values).tolist()
        columns: dict[str, Column] = {"value": ("REAL", values)}
        if self.class_names is not None:
            names = {v: self.class_names.get(v, UNNAMED_CLASS) for v in set(values) - {None}}
            columns = {
                "class": ("TEXT", [*map(names.get, values)]),
                "class_id": ("INTEGER", values),
            }
        if self.is_draft.any() or self.was_draft.any():
            marks = np.full(len(values), None, object)
            marks[self.is_draft], marks[self.was_draft] = drafts.DRAFT, drafts.ACCEPTED
            columns[drafts.FIELD] = "TEXT", marks.tolist()
        for name, metres in zip(SHIFT_COLUMNS, self.shift or (), strict=False):
            columns[name] = "REAL", [metres] * len(values)
        return columns | {
            "layer": ("TEXT", geometry.object_array(self.layer_names)[self.layers].tolist()),
            "source_id": ("INTEGER", self.ids),
            "invalid": ("BOOLEAN", self.was_invalid.astype(int).tolist()),
        }


class LabelDifference(NamedTuple):
    """How the labels differ from a dataset's snapshot."""

    shapes: Array  # the old and new geometry of each changed feature, in the imagery's CRS
    removed: int = 0
    added: int = 0
    new_rows: Array | None = None  # each snapshot row's new position, from 0; -1 if removed


def applied_shift(manifest: Manifest, grid: Grid, key: str = "labels") -> GroundShift:
    """Return the shift that took a label set from the user's layer to its place in a dataset."""
    fingerprint = manifest.extension.fingerprints.labels.get(key)
    return GroundShift(grid, *(fingerprint.shift if fingerprint else ()))


def match_rows(old: Sequence[Array], new: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Match the equal rows of two tables, each given as a list of columns.

    Return each old row's new position or -1, the index of the removed rows, and the
    index of the new rows that differ. Later features are drawn over earlier ones, so a row that
    moved in the order also counts as different.
    """
    # Rows that kept their position are matched as arrays, and only the rest through a dict.
    shared_length = min(len(old[0]), len(new[0]))
    is_equal = [a[:shared_length] == b[:shared_length] for a, b in zip(old, new, strict=True)]
    unmoved = np.flatnonzero(np.all(is_equal, axis=0))
    positions = np.arange(len(old[0]))
    old_unmatched, new_unmatched = (
        np.delete(positions, unmoved),
        np.delete(np.arange(len(new[0])), unmoved),
    )
    matches = _find_keys(_row_keys(old, old_unmatched), _row_keys(new, new_unmatched))
    positions[old_unmatched] = np.append(new_unmatched, -1)[matches]

    # A reordering can be seen as rows that moved up, or as rows that moved down. Mark the smaller
    # set as different, so that fewer patches are regenerated.
    matched = positions[positions >= 0]
    moved_up = matched < np.maximum.accumulate(matched)
    moved_down = matched > np.minimum.accumulate(matched[::-1])[::-1]
    differs = np.ones(len(new[0]), bool)
    is_moved = min(moved_up, moved_down, key=np.count_nonzero)
    differs[matched[~is_moved]] = False
    return positions, np.flatnonzero(positions < 0), np.flatnonzero(differs)


def _row_keys(columns: Sequence[Array], index: Array) -> list[Hashable]:
    return list(zip(*(column[index].tolist() for column in columns), strict=True))


def _find_keys(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[int]:
    """Return each old key's position in `new`, or -1. Duplicates are paired in order."""
    unique = dict(zip(new, range(len(new)), strict=True))
    if len(unique) == len(new):
        return [unique.pop(key, -1) for key in old]
    positions = defaultdict(list)
    for position in reversed(range(len(new))):
        positions[new[position]].append(position)
    return [unused.pop() if (unused := positions.get(key)) else -1 for key in old]

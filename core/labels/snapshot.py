"""What differs between labels and the snapshot that a dataset keeps of them.

Features as the rows of a dataset's snapshot.

The manifest lists a digest for each page of rows. An update reads only the pages that are gone, and
has SQLite copy those that stay.
"""

from __future__ import annotations

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..formats import geopackage
from ..formats.geopackage import Geometries, Layer, Rows
from ..grid import Array, Bools, Floats
from ..vector import geometry
from .classes import UNNAMED_CLASS


class LabelDifference(NamedTuple):
    shapes: Array  # in the imagery's CRS: each as it was and as it is
    removed: int = 0
    added: int = 0
    new_rows: Array | None = None  # of each feature of the snapshot, from 0; -1 if it is gone


def match_rows(
    old: Sequence[Array], new: Sequence[Array], likely: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return each old row's new position or -1, and the old and the new rows that differ.

    Both are given as columns. Later features are drawn over earlier ones, so one that has left its
    place in the order differs. `likely` has a position to try first for each old row.
    """
    rows = np.arange(len(old[0])) if likely is None else likely.copy()
    found = np.flatnonzero(rows < len(new[0]))
    found = found[np.all([a[found] == b[rows[found]] for a, b in zip(old, new, strict=True)], 0)]
    taken, first = np.unique(rows[found], return_index=True)
    before = np.delete(np.arange(len(rows)), found[first])
    after = np.delete(np.arange(len(new[0])), taken)
    rows[before] = np.append(after, -1)[
        _new_positions(_row_keys(old, before), _row_keys(new, after))
    ]
    kept = rows[rows >= 0]
    too_early = kept < np.maximum.accumulate(kept)
    too_late = kept > np.minimum.accumulate(kept[::-1])[::-1]
    differs = np.ones(len(new[0]), bool)
    differs[kept[~min(too_early, too_late, key=np.count_nonzero)]] = False
    return rows, np.flatnonzero(rows < 0), np.flatnonzero(differs)


def _row_keys(columns: Sequence[Array], index: Array) -> list[Hashable]:
    return list(zip(*(column[index].tolist() for column in columns), strict=True))


def _new_positions(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[int]:
    only = dict(zip(new, range(len(new)), strict=True))
    if len(only) == len(new):
        return [only.pop(key, -1) for key in old]
    positions = defaultdict(list)
    for position in reversed(range(len(new))):
        positions[new[position]].append(position)
    return [its.pop() if (its := positions.get(key)) else -1 for key in old]


MEAN_PAGE_ROWS = 127  # a prime, since the last bits of round coordinates are alike
VALUE_FIELDS, CLASS_FIELDS = {"value": "REAL"}, {"class": "TEXT", "class_id": "INTEGER"}
ORIGIN_FIELDS = {"layer": "TEXT", "source_id": "INTEGER", "invalid": "BOOLEAN"}

Pages = list[tuple[str, slice]]  # each one's digest and rows


class Run(NamedTuple):
    own: slice
    other: slice | None  # the same rows in the other version, if it has them

    def joined_with(self, later: Run) -> Run | None:
        own = slice(self.own.start, later.own.stop)
        if not (self.other or later.other):
            return Run(own, None)
        if self.other and later.other and self.other.stop == later.other.start:
            return Run(own, slice(self.other.start, later.other.stop))
        return None


class EarlierRows(NamedTuple):
    wkb: list[bytes]
    values: Floats  # comparable
    likely: Array  # where each probably is now


@dataclass(frozen=True)
class LabelSnapshot:
    shapes: Geometries
    crs: str
    values: Floats  # NaN for a feature without a class
    class_names: dict[int, str] | None  # None if the values are measurements
    layer_names: list[str]
    layers: Array  # each feature's index in `layer_names`
    ids: list[int | None]  # in its own layer
    was_invalid: Bools

    @cached_property
    def digest(self) -> str:
        return geometry.digest(self.shapes.wkb, self.values)

    @cached_property
    def page_list(self) -> str:
        return " ".join(f"{digest}:{rows.stop - rows.start}" for digest, rows in self._pages)

    def is_in(self, path: Path) -> bool:
        return geopackage.read_geopackage(path, *self._fields) == self._rows(geopackage.ALL_ROWS)

    def earlier(self, path: Path, basis: dict[str, Any]) -> EarlierRows | None:
        """Return a snapshot's rows, if it is the one that `basis` describes."""
        field = "value" if self.class_names is None else "class_id"
        wkb, values, likely = list[bytes](), [], []
        cells: Floats | list[Any]
        runs = _runs(self._reusable_pages(path, basis), self._pages)
        for there, here in runs or [Run(geopackage.ALL_ROWS, None)]:
            if here:
                shapes, cells = self.shapes.wkb[here], self.values[here]
            else:
                shapes, (cells,) = geopackage.read_geopackage(path, field, rows=there)
            wkb += shapes
            values.append(geometry.nan_to_inf(cells))
            likely.append((here or there).start + np.arange(len(shapes)))
        found = EarlierRows(wkb, np.concatenate(values), np.concatenate(likely))
        return found if geometry.digest(wkb, found.values) == basis.get("features") else None

    def save(self, path: Path) -> None:
        self._write(path, [self._rows(geopackage.ALL_ROWS)])

    def save_after(self, path: Path, earlier: Path, basis: dict[str, Any]) -> None:
        """Give the file that `save` gives, with what can be copied from an earlier one."""
        if pages := self._reusable_pages(earlier, basis):
            parts = (there or self._rows(here) for here, there in _runs(self._pages, pages))
            with suppress(OSError, sqlite3.DatabaseError):  # the earlier one may be damaged
                self._write(path, parts, earlier)
                return
        self.save(path)

    @cached_property
    def _pages(self) -> Pages:
        """A hash of its place decides if a feature starts a page, so a deletion moves no other."""
        left, bottom = self.shapes.bounds[:, :2].T
        place_hashes = (left + np.pi * bottom).view(np.uint64)
        starts = np.flatnonzero(place_hashes % MEAN_PAGE_ROWS == 0)
        shared = repr((self.crs, self.class_names, self.layer_names)).encode()
        numbers = np.column_stack([geometry.nan_to_inf(self.values), self.layers, self.was_invalid])

        def page(rows: slice) -> tuple[str, slice]:
            others = numbers[rows].tobytes(), repr(self.ids[rows]).encode(), shared
            return _short_digest(b"".join([*self.shapes.wkb[rows], *others])), rows

        return [page(slice(*ends)) for ends in pairwise(sorted({0, *starts.tolist(), len(left)}))]

    def _reusable_pages(self, path: Path, basis: dict[str, Any]) -> Pages:
        """Return the pages of a snapshot, if it is untouched.

        Without any edit to hurry for, return none, so that even a decayed file is made anew.
        """
        listed = basis.get("pages", "")
        if listed == self.page_list or not geopackage.is_as_written(path, _stamp(listed)):
            return []
        pages = [item.split(":") for item in listed.split()]
        ends = pairwise(accumulate((int(count) for _, count in pages), initial=0))
        return [(digest, slice(*its)) for (digest, _), its in zip(pages, ends, strict=True)]

    @property
    def _fields(self) -> dict[str, str]:
        return (VALUE_FIELDS if self.class_names is None else CLASS_FIELDS) | ORIGIN_FIELDS

    def _write(
        self, path: Path, parts: Iterable[Rows | slice], earlier: Path | None = None
    ) -> None:
        layer = Layer(path.stem, self.crs, self._fields, self.shapes.bounds, _stamp(self.page_list))
        geopackage.write_parts(path, layer, parts, earlier)

    def _rows(self, rows: slice) -> Rows:
        numbers = self.values[rows]
        values = np.where(np.isnan(numbers), np.array(None), numbers).tolist()
        layers = geometry.object_array(self.layer_names)[self.layers[rows]].tolist()
        columns = [values, layers, self.ids[rows], self.was_invalid[rows].astype(int).tolist()]
        if self.class_names is not None:
            names = {v: self.class_names.get(v, UNNAMED_CLASS) for v in set(values) - {None}}
            columns.insert(0, list(map(names.get, values)))
        return Rows(self.shapes.wkb[rows], columns)


def _runs(pages: Pages, others: Pages) -> list[Run]:
    """Join the pages that follow each other in `others` too, and those that it lacks."""
    runs, elsewhere = list[Run](), dict(others)
    for digest, own in pages:
        run = Run(own, elsewhere.get(digest))
        if runs and (joined := runs[-1].joined_with(run)):
            runs[-1] = joined
        else:
            runs.append(run)
    return runs


def _stamp(page_list: str) -> str:
    """The layer's description, which ties the file to the pages in its manifest."""
    return f"Patchmill labels {_short_digest(repr(page_list).encode())}"


def _short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

"""Features as the rows of a dataset's snapshot.

The manifest lists a digest for each page of rows. An update reads only the pages that are gone, and
has SQLite copy those that stay.
"""

import hashlib
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..encode import geopackage
from ..encode.geopackage import Column, Geometries, Rows
from ..grid import Array, Bools, Floats
from . import shapes as geometry
from .classes import UNNAMED_CLASS

MEAN_PAGE_ROWS = 127  # a prime, since the last bits of round coordinates are alike

Pages = list[tuple[str, slice]]  # each one's digest and rows


class EarlierRows(NamedTuple):
    wkb: list[bytes]
    values: Floats  # comparable
    likely: Array  # where each probably is now


@dataclass(frozen=True)
class StoredFeatures:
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
        wkb, (values, ids) = geopackage.read_geopackage(path, self._value_field, "source_id")
        return ids == self.ids and geometry.digest(wkb, values) == self.digest

    def earlier(self, path: Path, basis: dict[str, Any]) -> EarlierRows | None:
        """Return a snapshot's rows, if it is the one that `basis` describes."""
        wkb, values, likely = list[bytes](), [], []
        runs = _runs(self._trusted_pages(path, basis), self._pages)
        cells: Floats | list[Any]
        for is_ours, rows in runs or [(False, geopackage.ALL_ROWS)]:
            if is_ours:
                shapes, cells = self.shapes.wkb[rows], self.values[rows]
            else:
                shapes, (cells,) = geopackage.read_geopackage(path, self._value_field, rows=rows)
            wkb += shapes
            values.append(geometry.comparable(cells))
            likely.append(rows.start + np.arange(len(shapes)))
        found = EarlierRows(wkb, np.concatenate(values), np.concatenate(likely))
        return found if geometry.digest(wkb, found.values) == basis.get("features") else None

    def save(self, path: Path) -> None:
        self._write(path, [self._rows(slice(None))])

    def save_after(self, path: Path, earlier: Path, basis: dict[str, Any]) -> None:
        """Give the file that `save` gives, with what can be copied from an earlier one."""
        runs = _runs(self._pages, self._trusted_pages(earlier, basis))
        if any(is_kept for is_kept, _ in runs):
            with suppress(OSError, sqlite3.DatabaseError):  # the earlier one may be damaged
                self._write(path, [r if is_kept else self._rows(r) for is_kept, r in runs], earlier)
                return
        self.save(path)

    @property
    def _value_field(self) -> str:
        return "value" if self.class_names is None else "class_id"

    @cached_property
    def _pages(self) -> Pages:
        """A feature's place decides if it starts a page, so a deletion moves no other start."""
        left, bottom = self.shapes.bounds[:, :2].T
        starts = np.flatnonzero((left + np.pi * bottom).view(np.uint64) % MEAN_PAGE_ROWS == 0)
        shared = repr((self.crs, self.class_names, self.layer_names)).encode()
        numbers = np.column_stack([geometry.comparable(self.values), self.layers, self.was_invalid])

        def page(rows: slice) -> tuple[str, slice]:
            others = numbers[rows].tobytes(), repr(self.ids[rows]).encode(), shared
            return _short_digest(b"".join([*self.shapes.wkb[rows], *others])), rows

        return [page(slice(*ends)) for ends in pairwise(sorted({0, *starts.tolist(), len(left)}))]

    def _trusted_pages(self, path: Path, basis: dict[str, Any]) -> Pages:
        """If no page has changed there are none, so that a damaged file is found and made anew."""
        listed = basis.get("pages", "")
        if listed == self.page_list or not geopackage.is_as_written(path, _stamp(listed)):
            return []
        pages = [item.split(":") for item in listed.split()]
        ends = pairwise(accumulate((int(count) for _, count in pages), initial=0))
        return [(digest, slice(*its)) for (digest, _), its in zip(pages, ends, strict=True)]

    def _write(self, path: Path, parts: list[Rows | slice], earlier: Path | None = None) -> None:
        layer = geopackage.Layer(path.stem, self.crs, self.shapes.bounds, _stamp(self.page_list))
        geopackage.write_parts(path, layer, self._rows(slice(0)).columns, parts, earlier)

    def _rows(self, rows: slice) -> Rows:
        numbers = self.values[rows]
        values = np.where(np.isnan(numbers), np.array(None), numbers).tolist()
        columns: dict[str, Column] = {"value": ("REAL", values)}
        if self.class_names is not None:
            names = {v: self.class_names.get(v, UNNAMED_CLASS) for v in set(values) - {None}}
            text = list(map(names.get, values))
            columns = {"class": ("TEXT", text), "class_id": ("INTEGER", values)}
        columns["layer"] = ("TEXT", geometry.objects(self.layer_names)[self.layers[rows]].tolist())
        columns["source_id"] = ("INTEGER", self.ids[rows])
        columns["invalid"] = ("BOOLEAN", self.was_invalid[rows].astype(int).tolist())
        return Rows(self.shapes.wkb[rows], columns)


def _runs(pages: Pages, others: Pages) -> list[tuple[bool, slice]]:
    """Go through `pages`: whether `others` has them too, and their rows there or else their own."""
    runs, elsewhere = list[tuple[bool, slice]](), dict(others)
    for digest, own in pages:
        is_shared, rows = digest in elsewhere, elsewhere.get(digest, own)
        if runs and (runs[-1][0], runs[-1][1].stop) == (is_shared, rows.start):
            rows = slice(runs.pop()[1].start, rows.stop)
        runs.append((is_shared, rows))
    return runs


def _stamp(page_list: str) -> str:
    """The layer's description, which ties the file to the pages in its manifest."""
    return f"Patchmill labels {_short_digest(repr(page_list).encode())}"


def _short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

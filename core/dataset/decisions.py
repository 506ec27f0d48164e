"""review.json: the patches that a reviewer rejected or moved, and the findings they dismissed.

A decision is stored with its map coordinates, because a new run numbers the patches differently.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import files
from ..errors import DatasetError
from ..files import safe_path
from ..files_in_use import remove_file
from ..formats.json_schema import (
    INTEGER,
    NUMBER,
    TEXT,
    Rule,
    check_version,
    compact_json,
    list_of,
    malformed,
    map_of,
    object_with,
    optional,
    read_json,
)
from ..grid import Grid
from .manifest import Manifest
from .split_lists import SPLITS

REVIEW_NAME = "review.json"
REVIEW_FORMAT = 1
REJECTED = "rejected"
PIXEL_TOLERANCE = 0.01
NO_GRID = Grid("", (1, 0, 0, 0, 1, 0), 0, 0)
RECORD_RULES: dict[str, Rule] = {
    "decision": lambda value: value in (None, REJECTED, *SPLITS),
    "crs": TEXT,
    "corners": list_of(list_of(NUMBER, 2), 2),
    "dealt": map_of(INTEGER),  # the patch's line in each split list, before review
}
DISMISSAL_RULES: dict[str, Rule] = {
    "class": optional(TEXT),  # the label that is right as it is; null for ground without one
    "crs": TEXT,
    "outline": TEXT,  # as WKT
}

LineNumbers = dict[str, int]  # a patch's line number in each split list that names it


@dataclass
class Decisions:
    """The content of review.json, matched to a dataset's patches."""

    verdicts: dict[str, str] = field(default_factory=dict)  # by patch name: REJECTED or a split
    # Before review. It also has the patches that were left out for lying beside a moved one.
    original_lines: dict[str, LineNumbers] = field(default_factory=dict)
    unmatched: list[dict[str, Any]] = field(default_factory=list)  # records that match no patch
    dismissed: list[dict[str, Any]] = field(default_factory=list)  # see DISMISSAL_RULES
    is_pending: bool = False  # the split lists may not reflect the decisions yet

    @property
    def rejected(self) -> frozenset[str]:
        return frozenset(name for name, verdict in self.verdicts.items() if verdict == REJECTED)

    @property
    def moved(self) -> frozenset[str]:
        return frozenset(name for name, verdict in self.verdicts.items() if verdict != REJECTED)

    @classmethod
    def load(cls, manifest: Manifest, folder: Path | None = None) -> Decisions:
        """Read review.json from `folder`, by default the manifest's."""
        path = safe_path(folder or manifest.folder, REVIEW_NAME)
        if not path.exists():
            return cls()
        document = _check_document(read_json(path), path)
        decisions = cls(is_pending=document.get("pending") is True)
        decisions.dismissed = document.get("dismissed", [])
        by_corner = {(entry["col"], entry["row"]): entry for entry in manifest.entries}
        for record in document["patches"]:
            entry = by_corner.get(_column_and_row(record, manifest))
            if entry is None:
                if record["decision"]:
                    decisions.unmatched.append(record)
                continue
            decisions.original_lines[manifest.name(entry)] = record["dealt"]
            if record["decision"]:
                decisions.verdicts[manifest.name(entry)] = record["decision"]
        return decisions

    def save(self, manifest: Manifest) -> None:
        grid, size = manifest.grid or NO_GRID, manifest.patch_size or 0
        records = []
        for entry in manifest.entries if self.original_lines else ():
            if (name := manifest.name(entry)) in self.original_lines:
                corners = np.add([entry["col"], entry["row"]], [[0], [size]])
                record = {
                    "name": name,
                    "decision": self.verdicts.get(name),
                    "crs": grid.crs,
                    "corners": grid.to_world(corners).tolist(),
                    "dealt": self.original_lines[name],
                }
                records.append(record)
        path = manifest.path(REVIEW_NAME)
        if not (records or self.unmatched or self.dismissed):
            remove_file(path)
            return
        header = f'"format":{REVIEW_FORMAT},' + ('"pending":true,' if self.is_pending else "")
        body = f'"patches":{_one_per_line([*records, *self.unmatched])}'
        if self.dismissed:
            body += f',"dismissed":{_one_per_line(self.dismissed)}'
        files.write_atomic(path, f"{{{header}{body}}}\n", durable=True)


def _one_per_line(records: list[dict[str, Any]]) -> str:
    return "[\n" + ",\n".join(map(compact_json, records)) + "\n]"


def _check_document(document: Any, path: Path) -> dict[str, Any]:
    if not isinstance(document, dict) or not isinstance(document.get("patches"), list):
        raise DatasetError(f"{path} is damaged: it is not a list of review decisions.")
    check_version(path, document.get("format"), REVIEW_FORMAT)
    for index, record in enumerate(document["patches"]):
        for key, rule in RECORD_RULES.items():
            if not (isinstance(record, dict) and key in record and rule(record[key])):
                raise malformed(path, f"patches[{index}].{key}")
    if not list_of(object_with(DISMISSAL_RULES))(document.get("dismissed", [])):
        raise malformed(path, "dismissed")
    return document


def _column_and_row(record: dict[str, Any], manifest: Manifest) -> tuple[int, int]:
    """Return the column and row of the patch that a record describes, or else (-1, -1)."""
    grid = manifest.grid or NO_GRID
    pixels = grid.to_pixels(np.array(record["corners"], float)) - [[0], [manifest.patch_size or 0]]
    is_aligned = np.abs(pixels - np.rint(pixels[0])).max() < PIXEL_TOLERANCE
    if record["crs"] != grid.crs or not is_aligned:
        return -1, -1
    return round(pixels[0, 0]), round(pixels[0, 1])

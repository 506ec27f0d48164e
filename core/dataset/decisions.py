"""review.json: the patches that a person rejected, or moved to another split.

A decision belongs to a place on the ground, because a new run numbers its patches anew.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import files
from ..errors import DatasetError
from ..formats import json_schema
from ..grid import Grid
from .manifest import Manifest, check_version, compact_json, read_json, safe_path
from .split_lists import SPLITS

REVIEW_NAME = "review.json"
REVIEW_FORMAT = 1
REJECTED = "rejected"
PIXEL_TOLERANCE = 0.01
NO_GRID = Grid("", (1, 0, 0, 0, 1, 0), 0, 0)
RECORD: dict[str, json_schema.Rule] = {
    "decision": lambda value: value in (None, REJECTED, *SPLITS),
    "crs": json_schema.TEXT,
    "corners": json_schema.list_of(json_schema.list_of(json_schema.NUMBER, 2), 2),
    "dealt": json_schema.map_of(json_schema.INTEGER),
}

ListPositions = dict[str, int]  # a patch's position in each list that names it


@dataclass
class Decisions:
    verdicts: dict[str, str] = field(default_factory=dict)  # by patch name: REJECTED or a split
    original_positions: dict[str, ListPositions] = field(
        default_factory=dict
    )  # where each stood before review
    unmatched: list[dict[str, Any]] = field(default_factory=list)  # about places without a patch
    is_pending: bool = False  # the lists may not have followed yet

    @property
    def rejected(self) -> frozenset[str]:
        return frozenset(name for name, verdict in self.verdicts.items() if verdict == REJECTED)

    @classmethod
    def load(cls, manifest: Manifest, folder: Path | None = None) -> Decisions:
        """`folder` holds the file, if that is not the manifest's own."""
        path = safe_path(folder or manifest.folder, REVIEW_NAME)
        if not path.exists():
            return cls()
        document = _checked(read_json(path), path)
        decisions = cls(is_pending=document.get("pending") is True)
        by_anchor = {(entry["col"], entry["row"]): entry for entry in manifest.entries}
        for record in document["patches"]:
            entry = by_anchor.get(_anchor(record, manifest))
            if entry is None:
                decisions.unmatched += [record] if record["decision"] else []
                continue
            decisions.original_positions[manifest.name(entry)] = record["dealt"]
            if record["decision"]:
                decisions.verdicts[manifest.name(entry)] = record["decision"]
        return decisions

    def save(self, manifest: Manifest) -> None:
        grid, size = manifest.grid or NO_GRID, manifest.patch_size or 0
        records = []
        for entry in manifest.entries if self.original_positions else ():
            if (name := manifest.name(entry)) in self.original_positions:
                corners = np.add([entry["col"], entry["row"]], [[0], [size]])
                record = {"name": name, "decision": self.verdicts.get(name), "crs": grid.crs}
                place = {
                    "corners": grid.to_world(corners).tolist(),
                    "dealt": self.original_positions[name],
                }
                records.append(record | place)
        path = manifest.path(REVIEW_NAME)
        if not (records or self.unmatched):
            path.unlink(missing_ok=True)
            return
        lines = ",\n".join(map(compact_json, [*records, *self.unmatched]))
        head = f'"format":{REVIEW_FORMAT},' + '"pending":true,' * self.is_pending
        files.write_atomic(path, f'{{{head}"patches":[\n{lines}\n]}}\n', durable=True)


def _checked(document: Any, path: Path) -> dict[str, Any]:
    if not isinstance(document, dict) or not isinstance(document.get("patches"), list):
        raise DatasetError(f"{path} is damaged: it is not a list of review decisions.")
    check_version(path, document.get("format"), REVIEW_FORMAT)
    for index, record in enumerate(document["patches"]):
        for key, rule in RECORD.items():
            if not (isinstance(record, dict) and key in record and rule(record[key])):
                raise DatasetError(
                    f"{path} is damaged: patches[{index}].{key} is missing or malformed."
                )
    return document


def _anchor(record: dict[str, Any], manifest: Manifest) -> tuple[int, int]:
    """Return the column and row of the patch that a record is about; (-1, -1) if none can be."""
    grid = manifest.grid or NO_GRID
    pixels = grid.to_pixels(np.array(record["corners"], float)) - [[0], [manifest.patch_size or 0]]
    if record["crs"] != grid.crs or not np.abs(pixels - np.rint(pixels[0])).max() < PIXEL_TOLERANCE:
        return -1, -1
    return round(pixels[0, 0]), round(pixels[0, 1])

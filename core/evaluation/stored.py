"""The last evaluation, kept in the dataset's folder so that Review can show it.

The folder is hidden, since it is not part of the dataset and must stay out of its checksums.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import shapely

from .. import files
from ..dataset.manifest import Manifest
from ..dataset.split_lists import ALL_PATCHES, SPLITS
from ..errors import DatasetError, InputError
from ..files_in_use import remove_file
from ..formats.geopackage import Column, Geometries, write_geopackage
from ..formats.json_schema import compact_json, read_json
from ..grid import Grid
from ..importing.join import to_map
from ..review.locations import common_crs
from ..review.table import PatchTable
from ..settings.kinds import LAYER_SEPARATOR
from ..tasks.base import Overlay
from ..vector.geometry import keep_polygons, object_array
from .record import read_overlay
from .run import Evaluation, ScoresText
from .stamp import predictions_stamp

FOLDER = ".evaluation"
SCORES_NAME, OVERLAYS_NAME, MISTAKES_NAME = "scores.json", "predictions.zip", "mistakes.gpkg"
FORMAT = 1


def store(evaluation: Evaluation, stamp: str | None) -> None:
    """Replace the stored evaluation. If the folder cannot be written, add a warning."""
    ground, folder = evaluation.ground, files.safe_path(evaluation.folder, FOLDER)
    document = {
        "format": FORMAT,
        "path": str(evaluation.path.absolute()),
        "stamp": stamp,
        "dataset": _digest(ground.collection.manifests),
        "places": [_place(patch.grid) for patch in ground.patches],
        "error_title": evaluation.error_title,
        "text": evaluation.text(),
        "scores": evaluation.to_json(),
    }
    try:
        remove_file(folder / SCORES_NAME)  # so that it never describes other files
        files.write_atomic(folder / OVERLAYS_NAME, evaluation.overlays.getvalue())
        _write_mistakes(evaluation, folder / MISTAKES_NAME)
        files.write_atomic(folder / SCORES_NAME, compact_json(document))
    except OSError as error:
        problem = files.describe_disk_error(error, folder)
        evaluation.warnings.append(f"The scores are not kept for Review. {problem}")


def write_mistakes(evaluation: Evaluation, path: Path) -> None:
    """Write the misses, false alarms and wrong classes as a GeoPackage."""
    if path.resolve() == Path(str(evaluation.path).partition(LAYER_SEPARATOR)[0]).resolve():
        raise InputError(f"{path} holds the predictions. Choose another name for the mistakes.")
    try:
        _write_mistakes(evaluation, path)
    except OSError as error:
        raise DatasetError(files.describe_disk_error(error, path.parent)) from error


def _write_mistakes(evaluation: Evaluation, path: Path) -> None:
    ground, mistakes = evaluation.ground, evaluation.record.mistakes
    crs = common_crs(ground.collection.manifests) or ground.grid(0).crs
    shapes = object_array([to_map(item.shape, ground.grid(item.patch), crs) for item in mistakes])
    polygons = [shapely.multipolygons(shapely.get_parts(s)) for s in keep_polygons(shapes)]
    names: dict[int | None, str] = {
        number: name for number, name in ground.classes.items() if number
    }
    columns: dict[str, Column] = {
        "kind": ("TEXT", [item.kind for item in mistakes]),
        "label": ("TEXT", [names.get(item.label) for item in mistakes]),
        "predicted": ("TEXT", [names.get(item.predicted) for item in mistakes]),
        "score": ("REAL", [item.score for item in mistakes]),
        "patch": ("TEXT", [ground.patches[item.patch].name for item in mistakes]),
    }
    geometries = Geometries.from_shapes(object_array(polygons))
    write_geopackage(path, geometries, crs, columns, table="mistakes")


@dataclass(frozen=True)
class StoredEvaluation:
    """A stored evaluation, for the patches of a `PatchTable`, by their rows in it."""

    folder: Path
    path: Path  # of the predictions
    scores: dict[str, Any]  # as `evaluate --json` prints them
    text: ScoresText
    error_title: str
    errors: dict[int, float]  # only of the patches that were scored
    is_outdated: bool  # the dataset has been updated since
    time: datetime
    _stamp: str | None  # of the predictions, when they were scored
    _indices: dict[int, int]  # of the overlays

    @classmethod
    def load(cls, table: PatchTable) -> StoredEvaluation | None:
        """Return the last evaluation, or None if there is none or it is damaged."""
        folder, rows = table.folder / FOLDER, {name: row for row, name in enumerate(table.names)}
        try:
            document = read_json(folder / SCORES_NAME)
            if document["format"] != FORMAT:
                return None
            errors, indices = dict[int, float](), {}
            for index, (name, error) in enumerate(document["scores"]["patch_errors"].items()):
                # A new run numbers its patches anew, so the place must agree too.
                if name in rows and _table_place(table, rows[name]) == document["places"][index]:
                    indices[rows[name]] = index
                    errors |= {} if error is None else {rows[name]: float(error)}
            is_outdated = document["dataset"] != _digest([site.manifest for site in table.sites])
            texts = ScoresText(*document["text"]), str(document["error_title"])
            path, time = Path(document["path"]), evaluation_time(table.folder)
            if time is None:
                return None
            scores, stamp = document["scores"], document.get("stamp")
            return cls(folder, path, scores, *texts, errors, is_outdated, time, stamp, indices)
        except (DatasetError, OSError, LookupError, TypeError, ValueError, AttributeError):
            return None

    @property
    def mistakes(self) -> Path:
        """The GeoPackage that `write_mistakes` describes."""
        return self.folder / MISTAKES_NAME

    def has_other_predictions(self) -> bool:
        """Return whether the predictions have been replaced or edited. Moving them is no change."""
        return self._stamp is not None and predictions_stamp(self.path) not in (self._stamp, None)

    def has_other_patches(self, table: PatchTable) -> bool:
        """Return whether review or a new split has changed which patches would be scored."""
        split, scored = self.scores["split"], list(self._indices)
        if split not in (*SPLITS, ALL_PATCHES):  # a list that the table does not know
            return bool(table.is_rejected[scored].any())
        rows = np.flatnonzero(table.statuses == split if split in SPLITS else ~table.is_rejected)
        return len(rows) != self.scores["patches"] or {*rows.tolist()} != {*scored}

    def overlay(self, row: int) -> Overlay:
        """Return a patch's predictions, to draw with `Thumbnails`. Empty if it has none."""
        try:
            with ZipFile(self.folder / OVERLAYS_NAME) as overlays:
                return read_overlay(overlays, self._indices.get(row, -1))
        except (OSError, BadZipFile, ValueError, shapely.errors.GEOSException) as error:
            raise DatasetError(f"{self.folder} is damaged. Evaluate again.") from error


def evaluation_time(folder: Path) -> datetime | None:
    """Return when a dataset's stored evaluation was made, or None if it has none."""
    try:
        return datetime.fromtimestamp((folder / FOLDER / SCORES_NAME).stat().st_mtime).astimezone()
    except OSError:
        return None


def _table_place(table: PatchTable, row: int) -> str:
    site, entry = table.site_and_entry(row)
    grid = site.manifest.grid
    return _place(grid and grid.crop(site.manifest.window(entry)))


def _place(grid: Grid | None) -> str:
    return " ".join(f"{value:.11g}" for value in grid.bounds) if grid else ""


def _digest(manifests: Sequence[Manifest]) -> str:
    """Return a digest of the manifests' headers, which record the labels and the imagery."""
    return hashlib.sha256(
        compact_json([m.data for m in manifests]).encode(errors="replace")
    ).hexdigest()

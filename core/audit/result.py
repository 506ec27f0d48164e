"""The result of an audit, as text, JSON and a GeoPackage layer."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ..errors import DatasetError, pluralize
from ..files import describe_disk_error
from ..formats.geopackage import Column, Geometries, write_geopackage
from ..grid import Array
from ..review.table import PatchTable
from ..splits.features import MAX_PATCHES_ACROSS
from ..vector.geometry import keep_polygons
from .findings import AuditedDataset, Finding, FindingKind, ring_polygons

MAX_PER_KIND, MAX_EXAMPLES, MAX_PATCHES_NAMED = 1000, 3, 200
FIELDS = ("kind", "severity", "message", "patches")


class AuditResult:
    """The findings of an audit. All are counted, and the first MAX_PER_KIND of a kind are kept."""

    def __init__(self, table: PatchTable) -> None:
        self.table, self.folder, self.names, self.crs = table, table.folder, table.names, table.crs
        self.skipped_checks: list[str] = []
        self.distances: dict[int, float] = {}  # metres from each test patch to train
        self.features = self.exempt_features = 0  # counted only in datasets with a split

    def record(self, findings: Iterable[Finding]) -> None:
        """Count all findings in `counts`, and keep the first of each kind in `findings`."""
        counts, recorded = Counter[FindingKind](), []
        for finding in findings:
            counts[finding.kind] += 1
            if counts[finding.kind] <= MAX_PER_KIND:
                recorded.append(finding)
        self.counts = {kind: counts[kind] for kind in FindingKind if counts[kind]}
        self.findings = sorted(recorded, key=lambda finding: list(FindingKind).index(finding.kind))

    @property
    def errors(self) -> int:
        return sum(count for kind, count in self.counts.items() if kind.is_error)

    @property
    def warnings(self) -> int:
        return sum(self.counts.values()) - self.errors

    def summary(self) -> str:
        counts = {"error": self.errors, "warning": self.warnings}
        parts = [pluralize(n, word) for word, n in counts.items() if n]
        return f"{' and '.join(parts)}." if parts else "Nothing was found."

    def failure_message(self) -> str:
        """Return a sentence for each kind of error that was found."""
        errors = {kind for kind in self.counts if kind.is_error}
        sentences = []
        if errors - {FindingKind.ONE_VALUE}:
            sentences.append("The splits share pixels or images.")
        if FindingKind.ONE_VALUE in errors:
            sentences.append(f"{FindingKind.ONE_VALUE.value}.")
        return " ".join(sentences)

    def count_features(self, dataset: AuditedDataset) -> None:
        """Add a dataset's features to the totals that `exempt_text` reports."""
        if dataset.split and (features := dataset.split_inputs.objects.features):
            self.features += features.total
            self.exempt_features += features.too_wide

    def exempt_text(self) -> str | None:
        """Return a note on the features that are too large to keep within one split."""
        if not self.exempt_features:
            return None
        share = self.exempt_features / self.features
        return (
            f"Features over {MAX_PATCHES_ACROSS} patches across, which may lie in two splits: "
            f"{self.exempt_features:,} of {self.features:,} ({share * 100:.3g}%)."
        )

    def distance_text(self) -> str | None:
        """Return a note on how far the test patches are from the train patches."""
        if not (metres := sorted(self.distances.values())):
            return None
        return (
            f"{metres.count(0):,} of {len(metres):,} test patches touch a train patch. The least "
            f"distance to train is {metres[0]:,.1f} m, and the median "
            f"{statistics.median(metres):,.1f} m."
        )

    def lines(self) -> list[str]:
        """Return the result as text, with a few examples of each kind of finding."""
        lines = [f"{self.folder}: {self.summary()}"]
        for kind, count in self.counts.items():
            lines.append(f"{kind.severity.capitalize()}: {kind.value} ({count:,})")
            messages = [finding.message for finding in self.findings if finding.kind is kind]
            lines += [f"  {message}" for message in messages[:MAX_EXAMPLES]]
            if count > MAX_EXAMPLES:
                lines.append("  ...")
        _summary, *notes = self.notes()
        return [*lines, *notes]

    def notes(self) -> list[str]:
        """Return the summary, the statistics and the checks that were skipped."""
        texts = filter(None, [self.distance_text(), self.exempt_text()])
        return [self.summary(), *texts, *self.skipped_checks]

    def to_json(self) -> dict[str, Any]:
        names = self.names
        findings = (
            dict(zip(FIELDS, self.field_values(finding), strict=True))
            | {"bounds": None if shape.is_empty else list(shape.bounds)}
            for finding, shape in zip(self.findings, self.shapes(), strict=True)
        )
        return {
            "errors": self.errors,
            "warnings": self.warnings,
            "counts": {kind.key: count for kind, count in self.counts.items()},
            "crs": self.crs,
            "findings": list(findings),
            "metres_to_train": {names[patch]: round(m, 3) for patch, m in self.distances.items()},
            "exempt_features": self.exempt_features,
            "exempt_share": self.exempt_features / max(self.features, 1),
            "unchecked": self.skipped_checks,
        }

    def field_values(self, finding: Finding) -> tuple[str, str, str, list[str]]:
        """Return a finding's value for each of FIELDS."""
        patches = [self.names[patch] for patch in finding.patches[:MAX_PATCHES_NAMED]]
        return finding.kind.key, finding.kind.severity, finding.message, patches

    def shapes(self) -> Array:
        """Return a multipolygon for each finding; an empty one if the dataset has no grid."""
        geometries = [
            shapely.union_all(ring_polygons(self.table.rings[list(f.patches[:MAX_PATCHES_NAMED])]))
            if f.shape is None
            else f.shape
            for f in self.findings
        ]
        parts = (shapely.get_parts(shape) for shape in keep_polygons(np.array(geometries, object)))
        return np.array([shapely.MultiPolygon(list(polygons)) for polygons in parts], object)

    def write_layer(self, path: Path) -> None:
        if self.crs is None:
            raise DatasetError("The dataset is not georeferenced, so its findings have no layer.")
        rows = [(*head, " ".join(names)) for *head, names in map(self.field_values, self.findings)]
        columns: dict[str, Column] = {
            name: ("TEXT", [row[index] for row in rows]) for index, name in enumerate(FIELDS)
        }
        try:
            shapes = Geometries.from_shapes(self.shapes())
            write_geopackage(path, shapes, self.crs, columns, table="findings")
        except OSError as error:
            raise DatasetError(describe_disk_error(error, path.parent)) from error

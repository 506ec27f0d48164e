"""The result of an audit, as text, JSON and a GeoPackage layer."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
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
from .label_fault import FALSE_FLAGS, FAULT_FIELDS, FAULT_KINDS, LabelFault
from .shift.alignment import Alignment

MAX_PER_KIND, MAX_EXAMPLES, MAX_PATCHES_NAMED = 1000, 3, 200
FIELDS = ("kind", "severity", "message", "patches")
LAYER_FIELDS = dict.fromkeys(FIELDS, str) | FAULT_FIELDS
SQL_TYPES = {str: "TEXT", int: "INTEGER", float: "REAL"}


class AuditResult:
    """The findings of an audit. All are counted, and the first MAX_PER_KIND of a kind are kept."""

    def __init__(self, table: PatchTable) -> None:
        self.table, self.folder, self.names, self.crs = table, table.folder, table.names, table.crs
        self.alignment = Alignment(table.sites)
        self.skipped_checks: list[str] = []
        self.distances: dict[int, float] = {}  # metres from each test patch to train
        self.features = self.exempt_features = 0  # counted only in datasets with a split

    def record(self, findings: Iterable[Finding]) -> None:
        """Count all findings in `counts`, and keep the first of each kind in `findings`."""
        counts, recorded = Counter[FindingKind](), []
        self._like_counts = Counter[tuple[FindingKind, str]]()
        self._examples = defaultdict[tuple[FindingKind, str], list[str]](list)
        for finding in findings:
            self._like_counts[likeness := (finding.kind, finding.cause)] += 1
            if self._like_counts[likeness] <= MAX_EXAMPLES:
                self._examples[likeness].append(finding.message)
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

    def false_flags_text(self) -> str | None:
        return FALSE_FLAGS if self.counts.keys() & FAULT_KINDS else None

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
            lines += [f"  {line}" for line in self.kind_lines(kind)]
        _summary, *notes = self.notes()
        return [*lines, *notes]

    def kind_lines(self, kind: FindingKind, limit: int = MAX_EXAMPLES) -> list[str]:
        """Return the findings of a kind in a few lines. Many like ones are one line with a count.

        Those about classes and label faults all differ, so the first `limit` of them are listed.
        """
        if kind.is_about_class or kind in FAULT_KINDS:
            messages = [finding.message for finding in self.findings if finding.kind is kind]
            rest = self.counts[kind] - len(messages[:limit])
            return messages[:limit] + ([f"... and {rest:,} more."] if rest else [])
        lines = []
        for (like_kind, cause), count in self._like_counts.most_common():
            if like_kind is kind:
                first, *_ = messages = self._examples[kind, cause]
                is_few = count <= MAX_EXAMPLES
                lines += messages if is_few else [f"{count:,} like this: {first}"]
        return lines

    def notes(self) -> list[str]:
        """Return the summary, the statistics and the checks that were skipped."""
        texts = filter(None, [self.false_flags_text(), self.distance_text(), self.exempt_text()])
        return [self.summary(), *texts, *self.alignment.notes(), *self.skipped_checks]

    def to_json(self) -> dict[str, Any]:
        names = self.names
        findings = (
            dict(zip(FIELDS, self.field_values(finding), strict=True))
            | {"bounds": None if shape.is_empty else list(shape.bounds)}
            | (finding.record() if isinstance(finding, LabelFault) else {})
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
            "caution": self.false_flags_text(),
            **self.alignment.to_json(),
            "unchecked": self.skipped_checks,
        }

    def field_values(self, finding: Finding) -> tuple[str, str, str, list[str]]:
        """Return a finding's value for each of FIELDS."""
        patches = [self.names[patch] for patch in finding.patches[:MAX_PATCHES_NAMED]]
        return finding.kind.key, finding.kind.severity, finding.message, patches

    def layer_rows(self) -> Iterator[list[Any]]:
        """Yield each finding's value for each of LAYER_FIELDS."""
        for finding in self.findings:
            *head, patches = self.field_values(finding)
            record = finding.record() if isinstance(finding, LabelFault) else {}
            yield [*head, " ".join(patches), *map(record.get, FAULT_FIELDS)]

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
        rows = list(self.layer_rows())
        columns: dict[str, Column] = {
            name: (SQL_TYPES[kind], [row[index] for row in rows])
            for index, (name, kind) in enumerate(LAYER_FIELDS.items())
        }
        try:
            shapes = Geometries.from_shapes(self.shapes())
            write_geopackage(path, shapes, self.crs, columns, table="findings")
        except OSError as error:
            raise DatasetError(describe_disk_error(error, path.parent)) from error

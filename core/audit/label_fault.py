"""A suspected fault of the labels: a finding on which a model disagrees with them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import shapely

from .findings import Finding, FindingKind

FAULT_KINDS = FindingKind.MISSING_LABEL, FindingKind.SPURIOUS_LABEL, FindingKind.WRONG_CLASS
# The name and type of each field that a fault adds to JSON and to the layer of findings.
FAULT_FIELDS: dict[str, type] = {
    "score": float,
    "site": str,
    "layer": str,
    "feature_id": int,
    "class": str,
    "suggested_class": str,
}
FALSE_FLAGS = (
    "About half of the suspected label faults are false alarms, even with the best published "
    "methods. Look at each before you change a label."
)


@dataclass(frozen=True, kw_only=True)
class LabelFault(Finding):
    """A label that may be missing, spurious or of the wrong class.

    Its shape lies as the label layer does, before any shift, so a missing label is fit to add.
    """

    shape: shapely.Geometry
    crs: str
    score: float  # from 0 to 1. It ranks the faults, and is not a probability
    site: str = ""
    layer: str | None = None  # the feature's layer, or the one that a missing label belongs in
    feature_id: int | None = None  # None if no single feature of a layer is at fault
    present_class: str | None = None  # None for a missing label
    suggested_class: str | None = None  # None for a spurious label

    def record(self) -> dict[str, Any]:
        """Return the value of each of FAULT_FIELDS."""
        classes = self.present_class, self.suggested_class
        values = round(self.score, 4), self.site or None, self.layer, self.feature_id, *classes
        return dict(zip(FAULT_FIELDS, values, strict=True))

    @classmethod
    def from_record(
        cls, record: Mapping[str, Any], shape: shapely.Geometry, crs: str
    ) -> LabelFault:
        """Return the fault in a row of the findings, without its patches. NULL must be None."""
        return cls(
            FindingKind[record["kind"].upper()],
            record["message"],
            shape=shape,
            crs=crs,
            score=record["score"],
            site=record["site"] or "",
            layer=record["layer"],
            feature_id=record["feature_id"],
            present_class=record["class"],
            suggested_class=record["suggested_class"],
        )

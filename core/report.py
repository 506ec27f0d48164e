"""What a run skipped, repaired or dropped, counted by reason and with examples."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice
from typing import Any

from .remedies import LINE_WIDTH, POINT_BOX_SIZE, POINT_DIAMETER

MAX_EXAMPLES = 5


class Reason(Enum):
    """Why an item was skipped, repaired or dropped. The lower-case name is its stored key."""

    FEATURES_WITHOUT_GEOMETRY = "features skipped for having no geometry"
    FEATURES_WITHOUT_CLASS = "features without a class or value"
    FEATURES_OF_OTHER_CLASSES = "features of a class that is not in labels.classes"
    FEATURES_OF_OTHER_DATES = "features outside a site's dates, whose ground is unknown there"
    FEATURES_IN_DRAFT = "drafts and their blocks, whose ground is unknown until they are accepted"
    FEATURES_WITHOUT_WIDTH = "lines and points skipped for having no buffer or point_box_size"
    FEATURES_UNPROJECTABLE = "features skipped for coordinates that do not fit their CRS"
    FEATURES_OFF_IMAGERY = "features outside the imagery or area"
    FEATURES_SELF_CROSSING = "self-crossing or otherwise invalid polygons, filled as drawn"
    FEATURES_REPAIRED = "self-crossing or otherwise invalid polygons, repaired"
    FEATURES_UNDER_A_PIXEL = "features smaller than a pixel, which may not appear in the target"
    FEATURES_NOT_AREAS = "relations skipped for not being areas, such as routes"
    FEATURES_WITHOUT_RING = "multipolygons skipped for having no closed outer ring"
    FEATURES_WITH_OPEN_RINGS = "multipolygons of which only some rings are closed, and used"
    FEATURES_WITHOUT_OUTLINE = "features skipped for being mapped without an outline"
    AREAS_REPAIRED = "self-crossing area polygons, repaired"
    AREAS_NOT_POLYGONS = "area features skipped for not being polygons"
    SITES_WITHOUT_SHAPE = "sites skipped for being neither a polygon nor one point"
    OBJECTS_BARELY_VISIBLE = "objects left out of a patch by min_visible"
    OBJECTS_TOO_SMALL = "objects left out of a patch by min_box_pixels or min_area"
    PATCHES_OUTSIDE_AREA = "patches dropped for lying outside the area"
    PATCHES_WITHOUT_IMAGERY = "patches dropped for holding no imagery"
    PATCHES_TOO_EMPTY = "patches dropped for too little imagery (max_empty_ratio)"
    PATCHES_TOO_FEW_LABELS = "patches dropped by min_label_ratio"
    PATCHES_UNANNOTATED = "patches dropped for lying outside what is annotated"
    PATCHES_MOSTLY_OUTSIDE = "patches dropped for mostly showing another class, outside the area"
    PATCHES_OF_BACKGROUND = "patches without labels dropped by background_ratio"
    PATCHES_WITHOUT_CLASS = "patches dropped for having no class (see classification.empty)"

    @property
    def key(self) -> str:
        return self.name.lower()


# Features counted for these reasons stay in the dataset.
KEPT_IN_DATASET = (
    Reason.FEATURES_OF_OTHER_DATES,  # in the sites of their own dates
    Reason.FEATURES_SELF_CROSSING,
    Reason.FEATURES_REPAIRED,
    Reason.FEATURES_UNDER_A_PIXEL,
    Reason.FEATURES_WITH_OPEN_RINGS,
)


def count_left_out(counts: Mapping[str, int], subject: str) -> int:
    """Return how many items were left out. `subject` is 'features', 'objects' or 'patches'."""
    reasons = (r for r in Reason if r.key.startswith(subject) and r not in KEPT_IN_DATASET)
    return sum(counts.get(reason.key, 0) for reason in reasons)


@dataclass
class Report:
    """The counts and warnings of one run."""

    counts: dict[Reason, int] = field(default_factory=dict)
    examples: dict[Reason, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, reason: Reason, count: int, examples: Iterable[str] = ()) -> None:
        if count:
            self.counts[reason] = self.counts.get(reason, 0) + count
            names = self.examples.setdefault(reason, [])
            names.extend(islice(examples, MAX_EXAMPLES - len(names)))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def merge(self, other: Report) -> None:
        for reason, count in other.counts.items():
            self.add(reason, count, other.examples[reason])
        for message in other.warnings:
            self.warn(message)

    def total(self, subject: str) -> int:
        """Return the sum over the reasons about one subject, such as 'patches'."""
        return sum(n for reason, n in self.counts.items() if reason.key.startswith(subject))

    def lines(self, subject: str = "", *, examples: bool = True) -> list[str]:
        """Return one line per reason, optionally only those about one subject."""
        lines = []
        for reason in Reason:
            if reason in self.counts and reason.key.startswith(subject):
                count, names = self.counts[reason], self.examples[reason]
                more = "; ..." if count > len(names) else ""
                detail = f" ({'; '.join(names)}{more})" if names and examples else ""
                lines.append(f"{reason.value[0].upper()}{reason.value[1:]}: {count:,}{detail}")
        return lines

    def remedies(self) -> list[str]:
        """Return advice for a run that is empty because of what was skipped."""
        if Reason.FEATURES_WITHOUT_WIDTH not in self.counts:
            return []
        for_points = POINT_DIAMETER + " or, for boxes, " + POINT_BOX_SIZE
        for_lines = "Give lines a width with " + LINE_WIDTH
        return [for_lines + ", and points a size with " + for_points + "."]

    def to_json(self) -> dict[str, Any]:
        return {
            reason.key: {"count": self.counts[reason], "examples": self.examples[reason]}
            for reason in Reason
            if reason in self.counts
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Report:
        report = cls()
        for reason in Reason:
            if reason.key in stored:
                report.add(reason, stored[reason.key]["count"], stored[reason.key]["examples"])
        return report

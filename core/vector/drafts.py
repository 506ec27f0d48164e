"""How a label layer marks drafts: predicted features that the user has not yet accepted.

The marks are in the layer itself, so they reach every program that reads it. The block that was
drafted is a feature too: a thin frame, which neither hides the imagery nor hinders editing.
"""

import re
from collections.abc import Container, Iterable

from ..host import Features

FIELD = "pm_draft"  # with a digit, if the user has a field of that name. Short, for Shapefiles.
FIELD_NAME = re.compile(rf"{FIELD}\d?", re.IGNORECASE)
# Only these values are marks, so that a user's own field of that name means nothing.
DRAFT, BLOCK = "patchmill:draft", "patchmill:block"
MARKS = (DRAFT, BLOCK)
# An accepted draft is a label, but it resembles a model's output too much to test a model on.
ACCEPTED = "patchmill:accepted"


def mark_fields(names: Iterable[str]) -> list[str]:
    """Return those of a layer's fields that may hold marks."""
    return list(filter(FIELD_NAME.fullmatch, names))


def with_mark_fields(wanted: Iterable[str], available: Iterable[str]) -> list[str]:
    """Return the fields to read: the `wanted` ones, and any that may hold marks."""
    return list(dict.fromkeys([*wanted, *mark_fields(available)]))


def read_marks(features: Features, marks: Container[str] = MARKS) -> dict[int, str]:
    """Return the mark of each feature that has one of `marks`, by its index."""
    columns = (features.columns[name] for name in mark_fields(features.columns))
    cells = (cell for column in columns for cell in enumerate(column))
    return {index: value for index, value in cells if isinstance(value, str) and value in marks}

"""The recipe's `transform` block: how labels and areas are projected to the imagery's CRS."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from ..settings.blocks import Block, required, setting
from ..settings.kinds import Boolean, KeyPath, ListOf, Text

# One parameter of a PROJ string. It allows no slash, colon or quote, and so no path or URL.
PARAMETER = re.compile(r"\+?(?!init\b|model\b)\w+(=(?!.*\.\.)[\w.,@+-]+)?", re.ASCII)
CODE_OR_WKT = re.compile(r"\w+:[\w.+]+|[A-Z_]+\s*\[.*\]", re.DOTALL)
FILE_PARAMETER = re.compile(r"(grids|init|file|model)\s*=|PARAMETERFILE|PROJ4_GRIDS", re.IGNORECASE)
PATH_SEPARATOR = re.compile(r"\\|/\S|\S/")  # CRS names contain " / "


def refers_to_path(crs: str) -> bool:
    """Return whether a CRS definition refers to a file by path or URL."""
    return bool(FILE_PARAMETER.search(crs) and PATH_SEPARATOR.search(crs))


class Pipeline(Text):
    """A PROJ string that can only open datum grids in PROJ's own folders."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        words = super().parse(value, key_path).split()
        for word in words:
            if not PARAMETER.fullmatch(word):
                raise key_path.error(
                    f"'{word[:80]}' is not allowed in a coordinate operation. Name a datum grid "
                    "by its file name alone, and put the file in PROJ's data folder."
                )
        return " ".join(words)

    def describe(self) -> str:
        return "a PROJ string"


class CrsName(Text):
    """A CRS whose definition refers to no path or URL."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        text = super().parse(value, key_path).strip()
        if not CODE_OR_WKT.fullmatch(text):
            raise self.invalid(value, key_path)
        if refers_to_path(text):
            raise key_path.error(
                "this CRS refers to a file by its path. Name a datum grid by its file name alone, "
                "and put the file in PROJ's data folder."
            )
        return text

    def describe(self) -> str:
        return "a code such as EPSG:3857, or WKT"


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One coordinate operation. Its inverse is used for the opposite direction."""

    source: str = required(CrsName(), "The CRS that it converts from.")
    target: str = required(CrsName(), "The CRS that it converts to.")
    pipeline: str = required(Pipeline(), "The operation, with x (east) before y (north).")


@dataclass(frozen=True, kw_only=True)
class Transform:
    """How labels and areas are projected to the imagery's CRS. With `{}`, PROJ chooses."""

    project_crs: str | None = setting(
        CrsName(),
        "The QGIS project's CRS. Coordinates are projected through it, and long edges are "
        "straight in it.",
    )
    operations: tuple[Operation, ...] = setting(
        ListOf(Block(Operation), allow_empty=True), "The operations between pairs of CRSs.", ()
    )
    imagery_crs: str | None = setting(
        CrsName(), "The imagery's original CRS. A run records it if `grid.crs` differs."
    )
    labels_placed: bool = setting(
        Boolean(),
        "Whether the vector labels are already projected, as in a dataset's snapshot.",
        False,
    )

"""The `sites` block of a recipe or a request, which makes one job cover many places."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..host import VectorRef
from ..settings.blocks import Block, required, setting
from ..settings.kinds import POSITIVE, KeyPath, Text, VectorPath

FILE_SITES = "files"  # as `sites`: each file of the imagery is a site


@dataclass(frozen=True, kw_only=True)
class FeatureSites:
    """Makes each feature of a layer a site: a polygon, or a square around a point."""

    path: VectorRef = required(VectorPath(), "A file of polygons or points.")
    layer: str | None = setting(Text(), "The layer, in a file that has several.")
    name_field: str | None = setting(
        Text(),
        "The field that names the sites. Default: the feature's ID, as in site_7.",
        title="Field naming the sites",
        advanced=False,
    )
    size: float | None = setting(
        POSITIVE,
        "The side of the square around each point, in metres. Polygons keep their shape.",
        title="Size of a site (metres)",
        advanced=False,
    )
    crs: str | None = setting(Text(), "The CRS to assume if the file's own is wrong or missing.")

    @property
    def ref(self) -> VectorRef:
        return replace(self.path, layer=self.layer or self.path.layer)


class SitesKind(Block):
    """Parses a recipe's `sites`: a block of keys, or FILE_SITES."""

    def parse(self, value: Any, key_path: KeyPath, **arguments: Any) -> Any:
        return value if value == FILE_SITES else super().parse(value, key_path)

    def dump(self, value: Any, folder: Path) -> Any:
        return value if value == FILE_SITES else super().dump(value, folder)

    def describe(self) -> str:
        return f"the word {FILE_SITES}, or a block of keys"


SITES = SitesKind(FeatureSites)

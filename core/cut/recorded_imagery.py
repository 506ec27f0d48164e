"""Imagery as a manifest describes it, for an update of labels where the imagery is not at hand."""

from __future__ import annotations

from typing import Any

from ..dataset.manifest import Manifest
from ..errors import InputError
from ..formats.tiff import Band
from ..grid import Grid, Window
from ..raster.lattice import Alignment
from ..raster.source import Pixels, Profile, Source
from ..sources.aligned import AlignedSource


class RecordedSource(Source):
    """Has a profile and no pixels. `problem` says why the real source cannot be opened."""

    def __init__(self, profile: Profile, basis: dict[str, Any], problem: str) -> None:
        self.profile, self.basis, self._problem = profile, basis, problem

    def read(self, window: Window) -> Pixels:
        error = InputError(
            f"This update has patches to cut, so it needs the imagery. {self._problem}"
        )
        error.subject = "imagery"
        raise error


def recorded_imagery(old: Manifest, problem: str) -> list[AlignedSource]:
    """Return sources with which a plan describes the imagery just as the manifest does."""
    basis, found = old.extension["basis"], list[AlignedSource]()
    for block in old.sources:
        name, is_first = block["name"], not found
        own = Grid(block["crs"], tuple(block["transform"]), block["height"], block["width"])
        profile = Profile(
            own if is_first else found[0].native_grid,
            tuple(map(Band, block["bands"])),
            block["dtype"],
            None,
            block["product_id"],
            block.get("fingerprint", {}),
            notes=old.extension["sources"].get(name, {}),
            source_type=block["source_type"],
        )
        source = RecordedSource(profile, basis["imagery"][name], problem)
        fit = Alignment(block.get("factor", 1), *block.get("offset", (0, 0)))
        covered = Window.from_list(basis["covered"]) if is_first and basis.get("is_grown") else None
        found.append(AlignedSource(name, source, own, fit, covered))
    return found


def is_recorded(imagery: list[AlignedSource]) -> bool:
    return isinstance(imagery[0].source, RecordedSource)

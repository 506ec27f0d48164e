"""Imagery as a manifest describes it, for updating the labels while the imagery is offline."""

from __future__ import annotations

from ..dataset.header import ImageryFingerprint
from ..dataset.manifest import Manifest
from ..errors import DatasetError, InputError
from ..formats.tiff import Band
from ..grid import Window
from ..raster.lattice import Alignment
from ..raster.source import Pixels, Profile, Source
from ..sources.aligned import AlignedSource


class RecordedSource(Source):
    """A source with a profile but no pixels. `problem` says why the real one cannot be opened."""

    def __init__(self, profile: Profile, fingerprint: ImageryFingerprint, problem: str) -> None:
        self.profile, self.fingerprint, self._problem = profile, fingerprint, problem

    def read(self, window: Window) -> Pixels:
        error = InputError(
            "This update has patches to cut, so it needs the imagery. " + self._problem
        )
        error.subject = "imagery"
        raise error


def recorded_imagery(old: Manifest, problem: str) -> list[AlignedSource]:
    """Return stand-in sources, with which a plan describes the imagery as the manifest does."""
    fingerprints, imagery = old.extension.fingerprints, list[AlignedSource]()
    for record in old.sources:
        if not (old.grid and record.grid):
            raise DatasetError(f"The manifest in {old.folder} does not say where its patches lie.")
        profile = Profile(
            old.grid,
            tuple(map(Band, record.bands)),
            record.dtype,
            None,
            record.product_id,
            record.fingerprint,
            notes=old.source_notes(record.name),
            source_type=record.source_type,
        )
        source = RecordedSource(profile, fingerprints.imagery[record.name], problem)
        alignment = Alignment(record.factor, *record.offset)
        is_grown = fingerprints.is_grown and not imagery  # only the first source records it
        covered = Window.from_list(fingerprints.covered) if is_grown else None
        imagery.append(AlignedSource(record.name, source, record.grid, alignment, covered))
    return imagery


def is_offline(imagery: list[AlignedSource]) -> bool:
    return isinstance(imagery[0].source, RecordedSource)

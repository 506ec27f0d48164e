"""Patches as they are exported: without alpha bands, and optionally with unknown ground blanked."""

from __future__ import annotations

from collections.abc import Sequence, Set
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..collection.sites import Site, SitePatch
from ..dataset.header import Header, SourceRecord
from ..dataset.manifest import Manifest
from ..dataset.patch_files import read_images, valid_mask
from ..errors import DatasetError
from ..grid import Array, Bools
from ..summaries.patch_stats import source_nodata
from .known_ground import KnownGround

BLANKED = "Patches that are partly blank, where the ground is unknown or has no imagery"
SAMPLED_PATCHES = 64
MIN_OPAQUE_SHARE = 0.9  # of a patch's pixels, since an alpha band can fade out at an edge
OPAQUE = {"uint8": (255,), "uint16": (255, 65_535)}


class SiteView:
    """The changes that an export makes to the patches of one site."""

    def __init__(
        self, site: Site, size: int, alpha_sources: Set[str], *, blank_unknown: bool
    ) -> None:
        """`alpha_sources` names the sources whose last band is dropped."""
        self.site, self.size, self.alpha_sources = site, size, alpha_sources
        self.manifest = without_alpha(site.manifest, alpha_sources)
        with site.named_errors():
            self.known_ground = KnownGround(site) if blank_unknown else None
        self.blanks_unknown = (
            self.known_ground is not None and not self.known_ground.is_blanked_already
        )

    def patch(self, member: SitePatch) -> ExportPatch:
        return ExportPatch(member.name, member.split, member.site, member.entry, self)


@dataclass(frozen=True, eq=False)
class ExportPatch(SitePatch):
    """A patch of a collection, read through its site's view."""

    view: SiteView

    @property
    def manifest(self) -> Manifest:
        return self.view.manifest

    @property
    def is_altered(self) -> bool:
        """Whether the images may differ from the stored ones."""
        return bool(self.view.alpha_sources) or (
            self.view.blanks_unknown and not self.valid_mask().all()
        )

    def valid_mask(self) -> Bools:
        """Return the pixels that hold imagery in the export."""
        view = self.view
        if view.known_ground:
            return view.known_ground.mask(self, view.size)
        return valid_mask(self.manifest, self.entry, (view.size, view.size))

    def images(self) -> dict[str, Array]:
        with self.site.named_errors():
            images = read_images(self.site.manifest, self.entry)
        for name in self.view.alpha_sources:
            images[name] = images[name][:-1]
        if not self.view.blanks_unknown or (valid := self.valid_mask()).all():
            return images
        if any(values.shape[1:] != valid.shape for values in images.values()):
            raise DatasetError(f"An image of {self.name} is not {len(valid)} pixels a side.")
        for source in self.manifest.sources:
            values = images[source.name]
            blank = _blank_value(self.manifest, source, values.dtype)
            images[source.name] = np.where(valid | np.isnan(values), values, blank)
        return images


def sources_with_alpha(members: Sequence[SitePatch]) -> set[str]:
    """Return the names of the sources whose last band is alpha.

    The manifest does not record this, and near infrared is often tagged as alpha, so a sample of
    the pixel values decides.
    """
    sources = members[0].manifest.sources
    candidates = {
        source.name for source in sources if len(source.bands) in (2, 4) and source.dtype in OPAQUE
    }
    with_image_data = set()
    for member in members[:: -(-len(members) // SAMPLED_PATCHES)]:
        for name, values in member.images().items() if candidates else ():
            if name in candidates:
                valid = valid_mask(member.manifest, member.entry, values.shape[1:])
                is_opaque = np.isin(
                    values[:, valid & values.any(axis=0)], OPAQUE[values.dtype.name]
                )
                if is_opaque[-1].sum() < MIN_OPAQUE_SHARE * is_opaque.shape[1]:
                    candidates.discard(name)
                elif is_opaque[0].sum() < MIN_OPAQUE_SHARE * is_opaque.shape[1]:
                    with_image_data.add(name)
    candidates &= with_image_data
    is_npy_stack = members[0].manifest.writer.stack_sources and ".npy" in members[0].name
    return (
        set() if is_npy_stack and len(candidates) < len(sources) else candidates
    )  # one shape per stack


def without_alpha(manifest: Manifest, alpha_sources: Set[str]) -> Manifest:
    """Return a copy of a manifest without the last band of these sources."""
    if not alpha_sources:
        return manifest
    header = Header(deepcopy(manifest.header.data))
    for source in header.sources:
        if source.name in alpha_sources:
            source.bands = source.bands[:-1]
            if source.patch_shape:
                source.patch_shape = [len(source.bands), *source.patch_shape[1:]]
            if "scales" in (notes := header.extension.source_notes.get(source.name, {})):
                notes |= {key: notes[key][:-1] for key in ("scales", "offsets")}
    return replace(manifest, header=header)


def _blank_value(manifest: Manifest, source: SourceRecord, dtype: np.dtype[Any]) -> Any:
    """Return the fill value for missing imagery: NoData, or else 0."""
    nodata = source_nodata(manifest, source) or 0
    if dtype.kind != "f":
        is_storable = np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max
        return dtype.type(nodata if is_storable else 0)
    notes = manifest.source_notes(source.name)
    is_nan = "nan" in (notes.get("nodata"), source.fingerprint.get("nodata"))
    return dtype.type(np.nan if is_nan else nodata)

"""Patches as they are exported: without alpha bands, and optionally with unknown ground blanked."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from ..collection.sites import Site, SitePatch
from ..dataset.header import SourceRecord
from ..dataset.manifest import Manifest
from ..dataset.patch_files import read_images, valid_mask
from ..errors import DatasetError
from ..grid import Array, Bools
from ..summaries.patch_stats import source_nodata
from .known_ground import KnownGround

Item = TypeVar("Item")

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

    def wrap(self, patch: SitePatch) -> ExportPatch:
        return ExportPatch(patch.name, patch.split, patch.site, patch.entry, self)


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

    @property
    def may_be_all_unknown(self) -> bool:
        ground = self.view.known_ground
        return ground is not None and ground.may_be_all_unknown(self)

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


def even_sample(items: Sequence[Item], max_count: int) -> Sequence[Item]:
    """Return at most `max_count` evenly spaced items."""
    return items[:: math.ceil(len(items) / max_count)]


def sources_with_alpha(patches: Sequence[SitePatch]) -> set[str]:
    """Return the names of the sources whose last band is alpha.

    The manifest does not record this, and near infrared is often tagged as alpha, so a sample of
    the pixel values decides.
    """
    sources = patches[0].manifest.sources
    candidates = {
        source.name for source in sources if len(source.bands) in (2, 4) and source.dtype in OPAQUE
    }
    with_image_data = set()  # in an all-white image, any band would look like alpha
    for patch in even_sample(patches, SAMPLED_PATCHES):
        for name, values in patch.images().items() if candidates else ():
            if name in candidates:
                valid = valid_mask(patch.manifest, patch.entry, values.shape[1:])
                is_opaque = np.isin(
                    values[:, valid & values.any(axis=0)], OPAQUE[values.dtype.name]
                )
                if is_opaque[-1].sum() < MIN_OPAQUE_SHARE * is_opaque.shape[1]:
                    candidates.discard(name)
                elif is_opaque[0].sum() < MIN_OPAQUE_SHARE * is_opaque.shape[1]:
                    with_image_data.add(name)
    candidates &= with_image_data
    is_npy_stack = patches[0].manifest.writer.stack_sources and ".npy" in patches[0].name
    if is_npy_stack and len(candidates) < len(sources):
        return set()  # the sources of one array must keep the same number of bands
    return candidates


def without_alpha(manifest: Manifest, alpha_sources: Set[str]) -> Manifest:
    """Return a copy of a manifest without the last band of these sources."""
    if not alpha_sources:
        return manifest
    manifest = replace(manifest, data=deepcopy(manifest.data))
    for source in manifest.sources:
        if source.name in alpha_sources:
            source.bands = source.bands[:-1]
            if source.patch_shape:
                source.patch_shape = [len(source.bands), *source.patch_shape[1:]]
            if "scales" in (notes := manifest.source_notes(source.name)):
                notes |= {key: notes[key][:-1] for key in ("scales", "offsets")}
    return manifest


def _blank_value(manifest: Manifest, source: SourceRecord, dtype: np.dtype[Any]) -> Any:
    """Return the fill value for missing imagery: NoData, or else 0."""
    nodata = source_nodata(manifest, source) or 0
    if dtype.kind != "f":
        is_storable = np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max
        return dtype.type(nodata if is_storable else 0)
    notes = manifest.source_notes(source.name)
    is_nan = "nan" in (notes.get("nodata"), source.fingerprint.get("nodata"))
    return dtype.type(np.nan if is_nan else nodata)

"""Patches as they are exported: without alpha bands, and optionally with unknown ground blanked.

"Known ground" means the pixels that have imagery and complete labels. The rest is "blanked" by
setting it to NoData or 0 in the image. A "site" is one dataset of a merged collection, or a lone
dataset. `manifest.extension` is what Patchmill adds to the manifest format of the mapcv tool.
"""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import shapely
from rasterio import Affine

from ..collection.bands import joined_names, source_nodata
from ..collection.nodata import with_other_nodata
from ..collection.sites import Site, SitePatch
from ..cut.folder import RECIPE_NAME
from ..dataset.header import SourceRecord
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..dataset.patch_files import read_mask, read_undecoded, valid_mask
from ..dataset.split_lists import ALL_PATCHES
from ..errors import DatasetError, RecipeError
from ..files import safe_path
from ..formats.geopackage import read_geopackage
from ..grid import Array, Bools
from ..labels.classes import BACKGROUND
from ..labels.settings import UNDER_FEATURES
from ..raster import features
from ..raster.convert import common_nodata
from ..settings.yaml_text import parse_yaml, read_settings_file
from ..sources.area import AREA_FILE
from ..vector import geometry

Item = TypeVar("Item")

BLANKED = "Patches that are partly blank, where the ground is unknown or has no imagery"
SAMPLED_PATCHES = 64
MIN_OPAQUE_SHARE = 0.9  # of a patch's pixels, since an alpha band can fade out at an edge
OPAQUE_VALUES = {"uint8": (255,), "uint16": (255, 65_535)}


class SiteView:
    """The changes that an export makes to the patches of one site."""

    def __init__(
        self, site: Site, size: int, alpha_sources: Set[str], *, blank_unknown: bool
    ) -> None:
        """`alpha_sources` names the sources whose last band is dropped."""
        self.site, self.size, self.alpha_sources = site, size, alpha_sources
        self.manifest = without_alpha(site.with_shared_nodata, alpha_sources)
        self.known_ground = KnownGround(site) if blank_unknown else None
        self.blanks_unknown = bool(self.known_ground and not self.known_ground.is_blanked_already)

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
    def split_name(self) -> str:
        """The patch's split, or "all" in a dataset that has none."""
        return self.split or ALL_PATCHES

    @property
    def is_altered(self) -> bool:
        """Whether the images may differ from the stored ones."""
        view = self.view
        first_role = self.manifest.image_roles[0]
        if view.alpha_sources or self.site.nodata or self._must_unify_nodata(first_role):
            return True
        return view.blanks_unknown and not self.valid_mask().all()

    @property
    def may_be_all_unknown(self) -> bool:
        known_ground = self.view.known_ground
        return known_ground is not None and known_ground.may_be_all_unknown(self)

    def valid_mask(self) -> Bools:
        """Return the pixels that hold imagery in the export."""
        view = self.view
        if view.known_ground:
            return view.known_ground.known_pixels(self, view.size)
        return valid_mask(self.manifest, self.entry, (view.size, view.size))

    def images(self) -> dict[str, Array]:
        images = super().images()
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

    def sources(self, role: str | None) -> list[SourceRecord]:
        """Return the sources whose bands are in the file of a role, or all sources for None."""
        has_all_sources = role is None or self.manifest.writer.stack_sources
        return [
            source for source in self.manifest.sources if has_all_sources or source.name == role
        ]

    def nodata(self, role: str | None) -> float | None:
        """Return the one NoData value of all bands that `read_bands` gives."""
        sources = self.sources(role)
        values = [source_nodata(self.manifest, source) for source in sources]
        if len(set(values)) == 1:
            return values[0]
        return common_nodata(values, np.result_type(*(s.dtype for s in sources)).name)

    def read_bands(self, role: str | None = None) -> Array:
        """Return the (bands, height, width) values of one role, or of all sources for None."""
        images, sources = self.images(), self.sources(role)
        arrays = [images[source.name] for source in sources]
        if not self._must_unify_nodata(role):
            return np.concatenate(arrays)
        dtype, nodata = np.result_type(*arrays).name, self.nodata(role)
        unified = [
            with_other_nodata(values, self.manifest, self.entry, source, nodata, dtype)
            for values, source in zip(arrays, sources, strict=True)
        ]
        return np.concatenate(unified)

    def read_array(self, role: str | None) -> Array:
        """Return `read_bands` as an npy file holds it: a stack has an axis for its sources."""
        values = self.read_bands(role)
        return np.stack(np.split(values, len(self.sources(role)))) if self.is_npy_stack else values

    def _must_unify_nodata(self, role: str | None) -> bool:
        """Return whether the sources of an image, as stored, mark missing pixels differently."""
        manifest, sources = self.manifest, self.sources(role)
        if len(sources) < 2:
            return False
        values = {source_nodata(manifest, source) for source in sources}
        is_unified = manifest.writer.stack_sources and manifest.extension and not manifest.is_legacy
        return not is_unified and bool(len(values) > 1 or values.pop())

    def band_names(self, role: str | None) -> list[str]:
        return joined_names({source.name: source.bands for source in self.sources(role)})

    def stored_bytes(self, role: str) -> bytes:
        with self.site.named_errors():
            if role not in self.entry["files"]:
                raise DatasetError(f"The manifest lists no {role} for {self.name}.")
            return read_undecoded(self.manifest.path(self.entry["files"][role]))

    def require_mask(self) -> Array:
        if (mask := self.mask()) is None:
            raise DatasetError(f"The manifest lists no mask for {self.name}.")
        return mask

    def georeference(self) -> dict[str, Any]:
        grid = self.grid
        return {
            "row": self.entry["row"],
            "col": self.entry["col"],
            "crs": grid.crs if grid else None,
            "transform": [float(number) for number in grid.transform] if grid else None,
        }


def even_sample(items: Sequence[Item], max_count: int) -> Sequence[Item]:
    """Return at most `max_count` evenly spaced items."""
    return items[:: math.ceil(len(items) / max_count)]


def sources_with_alpha(patches: Sequence[SitePatch]) -> set[str]:
    """Return the names of the sources whose last band is alpha.

    The manifest does not record this, and near infrared is often tagged as alpha, so a sample of
    the pixel values decides.
    """
    sources = patches[0].manifest.sources
    candidates = {s.name for s in sources if len(s.bands) in (2, 4) and s.dtype in OPAQUE_VALUES}
    not_all_white = set()  # in an all-white image, any band would look like alpha
    for patch in even_sample(patches, SAMPLED_PATCHES):
        for name, values in patch.images().items() if candidates else ():
            if name in candidates:
                valid = valid_mask(patch.manifest, patch.entry, values.shape[1:])
                pixels = values[:, valid & values.any(axis=0)]
                is_opaque = np.isin(pixels, OPAQUE_VALUES[values.dtype.name])
                if is_opaque[-1].sum() < MIN_OPAQUE_SHARE * is_opaque.shape[1]:
                    candidates.discard(name)
                elif is_opaque[0].sum() < MIN_OPAQUE_SHARE * is_opaque.shape[1]:
                    not_all_white.add(name)
    candidates &= not_all_white
    if patches[0].is_npy_stack and len(candidates) < len(sources):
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
    is_storable = dtype.kind == "f" or np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max
    return dtype.type(nodata if is_storable else 0)


class KnownGround:
    """Finds which pixels of a site's patches have imagery and complete labels."""

    def __init__(self, site: Site) -> None:
        self._site, manifest = site, site.manifest
        self._has_masks = bool(manifest.target) and site.task.has_class_masks
        self._fingerprints = manifest.extension.fingerprints
        self._area = self._load_area()

    @property
    def is_blanked_already(self) -> bool:
        """Whether the stored images have unknown ground blanked. Patchmill 0.1's do not."""
        return not (self._has_masks or self._site.manifest.is_legacy)

    @property
    def is_only_under_features(self) -> bool:
        """Whether the labels are sparse: no unlabelled pixel is known to be background."""
        label_sets = self._fingerprints.labels.values()
        if label_sets and not any(labels.features for labels in label_sets):
            has_polygons = self._fingerprints.area_crs or any(s.annotated for s in label_sets)
            return not has_polygons and _has_sparse_labels(self._site.manifest)
        if not self._site.manifest.is_legacy:
            return any(labels.under_features for labels in label_sets)
        task = self._site.manifest.task
        key_paths = ("labels",), (task, "before"), (task, "after")
        return UNDER_FEATURES in [self.recipe_value(*keys, "annotated_area") for keys in key_paths]

    def recipe_value(self, *keys: str) -> Any:
        """Return a setting of the site's saved recipe, or None."""
        value: Any = self._recipe
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def known_pixels(self, patch: SitePatch, size: int) -> Bools:
        manifest, entry = self._site.manifest, patch.entry
        with self._site.named_errors():
            known = valid_mask(manifest, entry, (size, size))
            if self._has_masks and manifest.ignore_index is not None:
                mask = read_mask(manifest, entry)
                if mask.shape != known.shape:
                    raise DatasetError(f"The mask of {patch.name} is not {size} x {size} pixels.")
                known &= mask != manifest.ignore_index
        if self._area is not None:
            col, row = entry["col"], entry["row"]
            nearby = self._area.query(shapely.box(col, row, col + size, row + size), "intersects")
            polygons, transform = self._area.geometries[nearby], Affine.translation(col, row)
            known &= bool(len(nearby)) and features.geometry_mask(
                polygons, known.shape, transform, invert=True
            )
        return known

    def may_be_all_unknown(self, patch: SitePatch) -> bool:
        """Return whether a patch might have no known pixel, judging by the manifest alone."""
        ignore_key = str(self._site.manifest.ignore_index)
        counts = patch.entry["summary"].get("class_pixels") or {}
        has_known_pixels = any(count for value, count in counts.items() if value != ignore_key)
        return (self._has_masks and not has_known_pixels) or self._area is not None

    @cached_property
    def _recipe(self) -> Any:
        return saved_recipe(self._site.manifest.folder)

    def _load_area(self) -> shapely.STRtree | None:
        """Return the area's polygons in pixel coordinates.

        Return None if there are none, or if the patches already mark what lies outside them.
        """
        manifest, area_crs = self._site.manifest, self._fingerprints.area_crs
        lacks_ignore_index = self._has_masks and manifest.ignore_index is None
        is_outside_unmarked = manifest.is_legacy or lacks_ignore_index
        if not (area_crs and manifest.grid and is_outside_unmarked):
            return None
        if self.recipe_value("region", "clip") is False:
            return None
        name = f"{SNAPSHOT_FOLDER}/{AREA_FILE}"
        polygons: Array = np.zeros(0, object)
        with suppress(shapely.errors.GEOSException):
            polygons = geometry.from_wkb(read_geopackage(manifest.path(name))[0])
        if not len(polygons):
            raise DatasetError(
                f"{name} is missing or damaged, so the ground outside the area cannot be blanked. "
                "An update restores it."
            )
        polygons, _ = geometry.reproject(polygons, area_crs, manifest.grid.crs)
        return shapely.STRtree(shapely.transform(polygons, manifest.grid.to_pixels))


def _has_sparse_labels(manifest: Manifest) -> bool:
    """Return whether a label raster has no background, and NoData in every labelled patch."""
    size, ignore_key = manifest.patch_size or 0, str(manifest.ignore_index)
    for entry in manifest.entries:
        counts = entry["summary"].get("class_pixels", {})
        known_count = sum(count for value, count in counts.items() if value != ignore_key)
        if counts.get(str(BACKGROUND)):
            return False
        if known_count and known_count >= valid_mask(manifest, entry, (size, size)).sum():
            return False
    return True


def saved_recipe(folder: Path) -> Any:
    """Return a dataset's parsed recipe.yaml, or {} if it has none."""
    with suppress(RecipeError):  # mapcv saves no recipe
        return parse_yaml(read_settings_file(safe_path(folder, RECIPE_NAME), "recipe"), RECIPE_NAME)
    return {}

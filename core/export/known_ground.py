"""Known ground: the pixels that have imagery and on which every object is labelled."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from rasterio import Affine

from ..collection.sites import Site, SitePatch
from ..cut.folder import RECIPE_NAME
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..dataset.patch_files import read_mask, valid_mask
from ..errors import DatasetError, RecipeError
from ..formats.geopackage import read_geopackage
from ..grid import Array, Bools
from ..labels.classes import BACKGROUND
from ..labels.settings import UNDER_FEATURES
from ..raster import features
from ..settings.yaml_text import parse_yaml, read_settings_file
from ..sources.area import AREA_FILE
from ..vector import geometry


class KnownGround:
    """Works out the known pixels of one site's patches from the dataset's files."""

    def __init__(self, site: Site) -> None:
        self._site, manifest = site, site.manifest
        self._has_masks = bool(manifest.target) and site.task.has_class_masks
        self._fingerprints = manifest.extension.fingerprints
        self._area = self._load_area()

    @property
    def is_blanked_already(self) -> bool:
        """Whether unknown ground is already blanked in the stored images."""
        return not (self._has_masks or made_by_0_1(self._site.manifest))

    @property
    def is_only_under_features(self) -> bool:
        """Whether the labels are only samples, so that no pixel is known to be background."""
        label_sets = self._fingerprints.labels.values()
        if label_sets and not any(labels.features for labels in label_sets):
            has_polygons = self._fingerprints.area_crs or any(
                labels.annotated for labels in label_sets
            )
            return not has_polygons and _are_scattered_samples(self._site.manifest)
        if not made_by_0_1(self._site.manifest):
            return any(labels.under_features for labels in label_sets)
        task = self._site.manifest.task
        blocks = ("labels",), (task, "before"), (task, "after")
        return any(
            self.recipe_value(*block, "annotated_area") == UNDER_FEATURES for block in blocks
        )

    def recipe_value(self, *keys: str) -> Any:
        """Return a setting of the site's saved recipe, or None."""
        value: Any = self._recipe
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def mask(self, patch: SitePatch, size: int) -> Bools:
        """Return a boolean mask of a patch's known pixels."""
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
            polygons, corner = self._area.geometries[nearby], Affine.translation(col, row)
            known &= bool(len(nearby)) and features.geometry_mask(
                polygons, known.shape, corner, invert=True
            )
        return known

    def may_be_all_unknown(self, patch: SitePatch) -> bool:
        """Return whether a patch could have no known pixel, without reading a file."""
        ignored = str(self._site.manifest.ignore_index)
        counts = patch.entry["summary"].get("class_pixels") or {}
        has_known_pixels = any(count for value, count in counts.items() if value != ignored)
        is_ignored = self._has_masks and not has_known_pixels
        return is_ignored or self._area is not None

    @cached_property
    def _recipe(self) -> Any:
        return saved_recipe(self._site.manifest)

    def _load_area(self) -> shapely.STRtree | None:
        """Return the area's polygons in pixel coordinates.

        Return None if there are none, or if the patches already mark what lies outside them.
        """
        manifest, area_crs = self._site.manifest, self._fingerprints.area_crs
        lacks_ignore_index = self._has_masks and manifest.ignore_index is None
        if not (area_crs and manifest.grid and (made_by_0_1(manifest) or lacks_ignore_index)):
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


def _are_scattered_samples(manifest: Manifest) -> bool:
    """Return whether a label raster has no background, and NoData in every labelled patch."""
    size, ignored = manifest.patch_size or 0, str(manifest.ignore_index)
    for entry in manifest.entries:
        counts = entry["summary"].get("class_pixels", {})
        known = sum(count for value, count in counts.items() if value != ignored)
        if counts.get(str(BACKGROUND)):
            return False
        if known and known >= valid_mask(manifest, entry, (size, size)).sum():
            return False
    return True


def made_by_0_1(manifest: Manifest) -> bool:
    """Return whether Patchmill 0.1 made a dataset.

    That release did not blank unknown ground or separate the parts of a multipart feature.
    """
    return bool(manifest.extension) and manifest.extension.format == 1


def saved_recipe(manifest: Manifest) -> Any:
    """Return the keys of a dataset's recipe.yaml, or {} if it has none."""
    with suppress(RecipeError):  # mapcv saves no recipe
        return parse_yaml(read_settings_file(manifest.path(RECIPE_NAME), "recipe"), RECIPE_NAME)
    return {}

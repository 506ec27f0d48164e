"""A dataset's patches as NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..dataset.manifest import Manifest
from ..dataset.moments import Moments
from ..dataset.patch_files import valid_mask
from ..errors import DatasetError
from ..grid import Array, Bools
from ..raster.convert import with_nodata
from ..raster.nodata import has_data
from ..raster.source import Pixels
from ..raster.time_series import OBSERVED
from .bands import BandKey, SourceBands, joined_names, pooled_over_time, source_nodata
from .collection import Collection
from .sites import SitePatch
from .time_axis import TimeAxis


class Dataset:
    """The patches of one split. It is indexable and picklable, as PyTorch's DataLoader needs.

    An item is a dict. Keys that do not apply to the dataset are left out.

    - `image`: (bands, height, width), of the first source or of a stack; an npy stack has the
      sources as an extra first axis. With `time_axis`, (steps, bands, height, width) of all sources
    - `images`: the same by source name, when there are several
    - `valid`: (height, width), true where all sources have imagery of the area
    - `valid_steps`: with `time_axis`, (steps, height, width), true where no band is missing
    - `dates`: (steps, 3), the year, month and day on which each step starts
    - `target`: a mask; a class ID or a multi-hot vector; or `boxes`, `labels` and `masks`
    - `transform`: a, b, c, d, e, f, in rasterio's order
    - `crs`, `name`, and in a collection `site`
    """

    def __init__(
        self,
        collection: Collection,
        split: str,
        *,
        time_axis: bool = False,
        statistics: Mapping[BandKey, Moments] | None = None,
    ) -> None:
        """With `statistics`, the images are normalised by them."""
        self._collection, self._has_time_axis = collection, time_axis
        self._patches = collection.patches(split)
        # Load these once here, rather than in each of a DataLoader's worker processes.
        self._objects = [site.objects for site in collection.sites]
        self._axes = {site.name: TimeAxis(site.manifest) for site in collection.sites}
        self._first_axis = next(iter(self._axes.values()))
        # A DataLoader needs every item to have the same keys and shapes.
        date_counts = {len(axis.periods) for axis in self._axes.values()}
        self._has_dates = bool(self.dates) and len(date_counts) == 1
        self._mean: dict[str, Array] = {}
        self._std: dict[str, Array] = {}
        if time_axis or statistics:
            self._require_same_steps()
        if statistics:
            self._set_normalisation(pooled_over_time(collection.manifests[0], statistics))

    @property
    def task(self) -> str:
        return self._collection.task

    @property
    def classes(self) -> dict[int, str]:
        """The name of each class ID."""
        return dict(self._collection.classes)

    @property
    def ignore_index(self) -> int | None:
        """The mask value that a loss should skip."""
        return self._collection.ignore_index

    @property
    def bands(self) -> list[str]:
        """The names of the bands of `image`. In a collection, those of the first site."""
        if self._has_time_axis:
            return list(self._first_axis.bands)
        manifest = self._collection.manifests[0]
        sources = manifest.sources if manifest.writer.stack_sources else manifest.sources[:1]
        return joined_names({source.name: source.bands for source in sources})

    @property
    def dates(self) -> list[str]:
        """The name of each step, such as 2023-08. In a collection, those of the first site."""
        return self._first_axis.dates

    @property
    def sources(self) -> dict[str, SourceBands]:
        """Each source's own `bands`, of one date, and `dates`."""
        return dict(self._first_axis.sources)

    @property
    def mean(self) -> dict[str, Array]:
        """What normalising subtracts, by source: a value for each of its stored bands."""
        return dict(self._mean)

    @property
    def std(self) -> dict[str, Array]:
        """What normalising then divides by."""
        return dict(self._std)

    def __len__(self) -> int:
        return len(self._patches)

    def __getitem__(self, index: int) -> dict[str, Any]:
        patch = self._patches[index]
        item: dict[str, Any] = {"name": patch.name, **self._image_fields(patch)}
        if self._has_dates:
            periods = self._axes[patch.site.name].periods
            item["dates"] = np.array([period.first_day.timetuple()[:3] for period in periods])
        if self._collection.has_targets:
            item["target"] = patch.target()
        if grid := patch.grid:
            item["transform"], item["crs"] = np.array(grid.transform), grid.crs
        if patch.site.name:
            item["site"] = patch.site.name
        return item

    def _image_fields(self, patch: SitePatch) -> dict[str, Any]:
        images, axis = patch.images(), self._axes[patch.site.name]
        fields: dict[str, Any] = {"valid": valid_pixels(patch, images)}
        if self._has_time_axis or self._mean:
            images = as_floats(patch.manifest, images, fields["valid"])
        for name, mean in self._mean.items():
            images[name] -= mean[:, None, None]
            images[name] /= self._std[name][:, None, None]
        if self._has_time_axis:
            images = axis.split(images)
            image = axis.join(images)
            fields["valid_steps"] = ~np.isnan(image).any(axis=1)
        elif patch.manifest.writer.stack_sources:
            image = (np.stack if patch.is_npy_stack else np.concatenate)(list(images.values()))
        else:
            image = next(iter(images.values()))
        for values in (image, *images.values()) if self._mean else ():
            values[np.isnan(values)] = 0  # the mean
        return {"image": image} | ({"images": images} if len(images) > 1 else {}) | fields

    def _require_same_steps(self) -> None:
        counts = {
            site: (axis.step_count, len(axis.bands), [s.step_count for s in axis.sources.values()])
            for site, axis in self._axes.items()
        }
        first = next(iter(counts))
        if other := next((site for site in counts if counts[site] != counts[first]), None):
            raise DatasetError(
                f"The sites {first} and {other} divide their bands into different numbers of time "
                "steps. Make them again with the same bands and steps."
            )

    def _set_normalisation(self, pooled: Mapping[BandKey, Moments]) -> None:
        for name, source in self._first_axis.sources.items():
            bands = [moments.statistics() for key, moments in pooled.items() if key[0] == name]
            mean = self._mean[name] = np.array([band["mean"] or 0 for band in bands], np.float32)
            std = self._std[name] = np.array([band["std"] or 1 for band in bands], np.float32)
            if source.is_time_stack and source.bands[-1] == OBSERVED:  # stays 0 or 1
                marks = np.s_[len(source.bands) - 1 :: len(source.bands)]
                mean[marks], std[marks] = 0, 1


def valid_pixels(patch: SitePatch, images: Mapping[str, Array]) -> Bools:
    """Return where all sources have imagery of the area."""
    manifest, shapes = patch.manifest, {values.shape[1:] for values in images.values()}
    if len(shapes) > 1:
        raise DatasetError(f"The files of {patch.name} differ in size.")
    valid = valid_mask(manifest, patch.entry, shapes.pop())
    for source in () if manifest.extension.is_from_run else manifest.sources:  # mapcv records none
        nodata = 0 if source.source_type == "xyz" else source_nodata(manifest, source)
        valid &= has_data(images[source.name], nodata).any(axis=0)
    return valid


def as_floats(manifest: Manifest, images: Mapping[str, Array], valid: Bools) -> dict[str, Array]:
    """Return each source as float32, with NaN where a pixel is not valid or a band is NoData."""
    floats = {}
    for source in manifest.sources:
        pixels, notes = Pixels(images[source.name], valid), manifest.source_notes(source.name)
        nodata = source_nodata(manifest, source)
        floats[source.name] = with_nodata(pixels, nodata, np.nan, "float32", notes)
    return floats

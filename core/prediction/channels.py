"""Turning a scene's pixels into the channels that a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..collection.nodata import fills_differ
from ..collection.reader import Dataset
from ..collection.time_axis import TimeAxis
from ..dataset.split_lists import ALL_PATCHES
from ..errors import DatasetError, InputError, RecipeError
from ..export.source import Channels
from ..grid import Array, Window
from ..raster.convert import with_nodata
from ..raster.nodata import has_data
from ..raster.source import Pixels, Source, combine_masks
from ..raster.stretch import to_uint8
from ..remedies import remedy
from ..summaries.stats import training_totals
from .models import InputLayout, Model, Scaling
from .settings import FLOATS, NONE, STATS
from .training import Training

NORMALIZE = remedy(cli="--normalize", python="normalize", algorithm="NORMALIZE", dock="'Values'")


class UnknownScalingError(RecipeError):
    """Neither the model nor the user has said which values the model expects."""


@dataclass(frozen=True)
class ChannelReader:
    """Reads windows of a scene as (channels, height, width), in the values that a model expects."""

    channels: Channels
    band_counts: list[int]  # of each source, as the patches store it
    nodata: list[float | None]  # of each source
    has_shared_nodata: bool  # then padding is NoData too
    dtype: str  # of the channels, before they are normalised
    layout: InputLayout
    normalize: str
    mean: Array  # (channels, 1, 1), to subtract when normalising
    std: Array

    @classmethod
    def for_model(cls, training: Training, model: Model, normalize: str | None) -> ChannelReader:
        manifest, channels = training.manifest, training.channels
        counts = [len(source.bands) for source in manifest.sources]
        if not all(counts):
            raise DatasetError(f"{training.folder} does not record its bands. Make it again.")
        owners = np.repeat(np.arange(len(counts)), counts)[channels.indexes]
        source_types = (manifest.sources[owner].dtype for owner in set(owners.tolist()))
        dtype = "uint8" if channels.stretch else np.result_type(*source_types).name
        steps = 1 if channels.stretch else TimeAxis(manifest).step_count
        layout = InputLayout(np.bincount(owners).tolist(), steps)
        model.check_input(layout)
        scaling = _choose_scaling(model, normalize)
        mean, std = _mean_and_std(training, dtype, scaling, model)
        nodata, is_shared = training.nodata, training.has_shared_nodata
        return cls(channels, counts, nodata, is_shared, dtype, layout, scaling.normalize, mean, std)

    @property
    def pixel_bytes(self) -> int:
        """An upper bound of the memory that a pixel takes."""
        return sum(self.band_counts) * np.dtype(np.float32).itemsize

    def read(self, sources: Sequence[Source], window: Window) -> Pixels:
        pixels = [source.read(window) for source in sources]
        valid = reduce(combine_masks, (item.valid for item in pixels))
        bands = []
        for source, item, count, nodata in zip(
            sources, pixels, self.band_counts, self.nodata, strict=True
        ):
            stored, own, notes = item.values, source.profile.nodata, source.profile.notes
            # The model knows only the patches' NoData.
            if fills_differ([own, nodata]) or (nodata and self.has_shared_nodata):
                fill = nodata or (0 if stored.dtype.kind == "f" else None)
                stored = with_nodata(item, own, fill, stored.dtype.name, notes)
            if self.normalize in (STATS, FLOATS):
                stored = with_nodata(Pixels(stored, valid), nodata, np.nan, "float32", notes)
            # A picture stores one grey band as three.
            bands += [(stored[index % len(stored)], nodata) for index in range(count)]
        dtype = self.dtype if self.normalize == NONE else "float32"
        values = np.empty((len(self.channels.indexes), *window.shape), dtype)
        for channel, index in enumerate(self.channels.indexes):
            band, nodata = bands[index]
            if self.channels.stretch:
                is_data = has_data(band, nodata) & (True if valid is None else valid)
                band = to_uint8(band, is_data, *self.channels.stretch[channel])
            values[channel] = band
        if self.normalize not in (NONE, FLOATS):
            values -= self.mean
            values /= self.std
        if self.normalize == STATS:
            values[np.isnan(values)] = 0  # the mean
        return Pixels(values, valid)


def _choose_scaling(model: Model, normalize: str | None) -> Scaling:
    if model.scaling and normalize in (None, model.scaling.normalize):
        return model.scaling
    if normalize is None:
        raise UnknownScalingError(
            f"{model.name} does not say which values it was trained on, and a wrong guess would "
            "give a wrong map. Set " + NORMALIZE + " to none for the patches' own values, to unit "
            "for 0 to 1, or to stats for those of open_dataset with normalize."
        )
    return Scaling(normalize)


def _mean_and_std(
    training: Training, dtype: str, scaling: Scaling, model: Model
) -> tuple[Array, Array]:
    count = len(training.channels.indexes)
    if scaling.normalize == STATS:
        mean, std = _training_statistics(training)
    elif {len(scaling.mean), len(scaling.std)} <= {1, count} and all(scaling.std):
        top = np.iinfo(dtype).max if np.dtype(dtype).kind != "f" else 1
        mean, std = np.multiply(scaling.mean, top), np.multiply(scaling.std, top)
    else:
        raise InputError(f"The standardization in {model.name} does not fit {count} bands.")
    return mean.astype(np.float32)[:, None, None], std.astype(np.float32)[:, None, None]


def _training_statistics(training: Training) -> tuple[Array, Array]:
    """Return each channel's mean and standard deviation, as `open_dataset` normalises by them."""
    collection, channels = training.collection, training.channels
    if collection is None or channels.stretch:
        reason = "has its own stretch" if channels.stretch else "is not beside its dataset"
        raise RecipeError(
            f"The export {training.folder} {reason}, so it has no statistics. Put the "
            "normalisation into the model, and set " + NORMALIZE + " to none or unit."
        )
    dataset = Dataset(collection, ALL_PATCHES, statistics=training_totals(collection, ALL_PATCHES))
    mean, std = (np.concatenate(list(values.values())) for values in (dataset.mean, dataset.std))
    return mean[channels.indexes], std[channels.indexes]

"""Counting the values in label layers for the class table, on a worker thread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsVectorLayer

from ...core.dataset.manifest import Manifest
from ...core.errors import PatchmillError
from ...core.host import Host
from ...core.labels.classes import MAX_CLASSES, feature_class_names, normalise
from ...core.labels.value_counts import ValueCounts, count_raster_values
from ...core.vector.files import require_fields
from ...processing_provider.bridge.features import FeatureSource
from ...processing_provider.bridge.value_maps import value_map_names
from ...processing_provider.parameters.layers import raster_input

CountFunction = Callable[[Host], ValueCounts]


def count_function(
    layer: Any, field: str | None, band: int | None, *, only_selected: bool
) -> CountFunction:
    """On the main thread, prepare a function that counts a layer's values on any thread."""
    if not isinstance(layer, QgsVectorLayer):
        raster = raster_input(layer)
        return partial(_count_pixels, raster.keys["path"], band, raster.class_names)
    require_fields(layer.name(), [field] if field else [], layer.fields().names())
    source = FeatureSource(layer, selected=only_selected)
    return partial(_count_features, source, field, value_map_names(layer, field))


def count_all(
    functions: Sequence[CountFunction], dataset_folder: Path, host: Host, *, is_vector: bool
) -> ValueCounts:
    """Sum the layers' counts. The result is empty if there are too many values to be classes."""
    total = sum_counts([function(host) for function in functions])
    if len(total.counts) > MAX_CLASSES + 1:
        return ValueCounts(Counter(), {})
    return _with_class_names(total, dataset_folder) if is_vector else total


def sum_counts(layer_counts: Sequence[ValueCounts]) -> ValueCounts:
    counts = sum((item.counts for item in layer_counts), Counter[str | None]())
    names = {value: name for item in layer_counts for value, name in item.names.items()}
    return ValueCounts(counts, names, any(item.is_sample for item in layer_counts))


def _count_features(
    source: FeatureSource, field: str | None, names: dict[str, str], host: Host
) -> ValueCounts:
    counts: Counter[str | None] = Counter()
    for value in source.values(field, host) if field else ():
        counts[normalise(value)] += 1
        if len(counts) > MAX_CLASSES + 1:
            break
    return ValueCounts(counts, names)


def _count_pixels(path: str, band: int | None, legend: dict[str, str], host: Host) -> ValueCounts:
    result = count_raster_values(path, band, host)
    return result._replace(names=result.names | legend)


def _with_class_names(result: ValueCounts, dataset_folder: Path) -> ValueCounts:
    """Add the class name that each value would get in the dataset in `dataset_folder`."""
    counts = {value: n for value, n in result.counts.items() if value is not None}
    names = feature_class_names(counts, result.names)
    has_case_variants = any(name != result.names.get(value, value) for value, name in names.items())
    if has_case_variants:  # "Road" and "road" stay separate if the dataset already has both
        with suppress(PatchmillError):  # there is no dataset yet
            # `extension` is Patchmill's own part of the manifest. It records each label source.
            fingerprints = Manifest.load(dataset_folder).extension.fingerprints.labels
            existing = {name for labels in fingerprints.values() for name in labels.class_map}
            names = feature_class_names(counts, result.names, existing)
    return result._replace(names=names)

"""One value for missing pixels, where sources or sites each have their own."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from ..dataset.entries import Entry
from ..dataset.header import SourceRecord
from ..dataset.manifest import Manifest
from ..dataset.patch_files import valid_mask
from ..grid import Array
from ..raster.convert import common_nodata, with_nodata
from ..raster.nodata import has_data
from ..raster.source import Pixels
from .bands import source_nodata

NoDataBySource = Mapping[str, float | None]


def fills_differ(nodata_values: Iterable[float | None]) -> bool:
    """Return whether missing pixels hold different values. Without NoData, they hold 0."""
    return len({str(float(value or 0)) for value in nodata_values}) > 1  # as text, for NaN


def nodata_changes(manifests: Sequence[Manifest]) -> list[NoDataBySource]:
    """Return, for each site, the NoData that its sources must take to agree with the others."""
    changes: list[dict[str, float | None]] = [{} for _ in manifests]
    for sources in zip(*(manifest.sources for manifest in manifests), strict=True):
        own_values = list(map(source_nodata, manifests, sources))
        if fills_differ(own_values) and sources[0].dtype:
            shared = common_nodata(own_values, sources[0].dtype)
            for change, own, manifest in zip(changes, own_values, manifests, strict=True):
                # Even a site with that NoData pads integers with 0.
                if shared or fills_differ([own, shared]):
                    # Where no mask of missing pixels is recorded, only NoData marks them.
                    needs_nodata = shared is None and not manifest.extension.is_from_run
                    change[sources[0].name] = 0 if needs_nodata else shared
    return [*changes]


def declaring_nodata(manifest: Manifest, changes: NoDataBySource) -> Manifest:
    """Return a copy of a manifest in which some sources have another NoData."""
    manifest = replace(manifest, data=deepcopy(manifest.data))
    for source in (source for source in manifest.sources if source.name in changes):
        nodata = changes[source.name]
        record = {"nodata": "nan" if nodata and math.isnan(nodata) else nodata}
        if notes := manifest.source_notes(source.name):
            notes |= record
        else:
            source.fingerprint |= record
    return manifest


def with_other_nodata(
    values: Array,
    manifest: Manifest,
    entry: Entry,
    source: SourceRecord,
    nodata: float | None,
    dtype: str,
) -> Array:
    """Return a source's values in one patch as `dtype`, with `nodata` in place of its own."""
    old, notes = source_nodata(manifest, source), manifest.source_notes(source.name)
    # Beyond the area, 0 in every band is padding, and anything else is imagery.
    is_data = has_data(values, old).any(axis=0)
    valid = valid_mask(manifest, entry, values.shape[1:]) | (values.any(axis=0) & is_data)
    if not manifest.extension.is_from_run:  # mapcv records no mask of missing pixels
        valid &= is_data
    return with_nodata(Pixels(values, valid), old, nodata, dtype, notes)

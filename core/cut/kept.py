"""Finding which of a plan's patches pass the filters, without writing any.

A position is the row and column of a patch's top-left pixel.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..grid import Bools
from ..host import Host
from ..labels.settings import VectorLabels
from ..net.urls import is_url
from .background import run_filters, surplus_background
from .plan import DatasetPlan

# These keep a preview to about a second.
MAX_PATCHES = 5_000
MAX_LABEL_PIXELS, MAX_IMAGERY_BYTES = 1 << 28, 1 << 26


class KeptPatches(NamedTuple):
    is_kept: Bools  # for each position of the plan
    is_exact: bool  # if not, the imagery was not read, so its gaps may drop more patches


def find_kept(plans: list[DatasetPlan], host: Host) -> list[KeptPatches] | None:
    """Filter each plan's patches, or return None if that would be slow or need downloads."""
    if any(map(has_remote_labels, plans)) or not _are_few(plans, host):
        return None
    by_labels = [run_filters(plan, np.arange(len(plan.positions)), host, None) for plan in plans]
    pairs = list(zip(plans, by_labels, strict=True))
    size = sum(len(passing) * plan.patch_bytes for plan, passing in pairs)
    is_exact = size <= MAX_IMAGERY_BYTES and not any(plan.has_slow_imagery for plan in plans)
    return [_finish(plan, passing, host, is_exact=is_exact) for plan, passing in pairs]


def has_remote_labels(plan: DatasetPlan) -> bool:
    blocks = plan.recipe.label_blocks.values()
    rasters = (block for block in blocks if not isinstance(block, VectorLabels))
    return any(block.collection or is_url(block.path or "") for block in rasters)


def _are_few(plans: list[DatasetPlan], host: Host) -> bool:
    """Return whether few patches need rasterizing. Those far from labels may be dropped whole."""
    count = 0
    for plan in plans:
        limit = min(MAX_PATCHES, MAX_LABEL_PIXELS // plan.recipe.sampler.patch_size**2)
        for chunk in plan.chunks:
            host.stop_if_cancelled()
            for job in plan.jobs_for(chunk, None, {}):
                count += 1 if job.unlabelled_drop_reason else len(job.indices)
                if count > limit:
                    return False
    return True


def _finish(
    plan: DatasetPlan, passing: dict[int, bool], host: Host, *, is_exact: bool
) -> KeptPatches:
    """Apply the imagery's filters if `is_exact`, and then `background_ratio`."""
    if is_exact:
        passing = run_filters(plan, np.array(list(passing), int), host, {})
    is_kept = np.zeros(len(plan.positions), bool)
    is_kept[list(passing)] = True
    is_kept[surplus_background(plan, host, passing, {})] = False
    return KeptPatches(is_kept, is_exact)

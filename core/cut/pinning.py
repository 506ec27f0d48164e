"""Keeping patches through an update where their positions do not come from a fixed lattice."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np
import shapely

from ..dataset.manifest import Manifest
from ..dataset.settings import Sampler
from ..dataset.split_lists import Split
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array, Grid
from ..report import Report
from ..splits.classic import PER_PATCH_STRATEGIES
from ..splits.inputs import SplitInputs
from ..splits.spacing import Spacing
from .anchors import sample_anchors


def with_kept_positions(sampler: Sampler, grid: Grid, old: Manifest) -> Sampler:
    """Return a random sampler that keeps a dataset's positions on another grid or for more patches.

    Ground that is new gets the patches that a fresh draw puts there. Another seed draws all anew.
    """
    before, old_grid = old.sampler, old.grid
    is_random = sampler.mode == before.get("mode") == "random"
    if not (is_random and old_grid and old_grid.crs == grid.crs):
        return sampler
    recorded = tuple(map(tuple, before.get(EXTENSION_KEY, {}).get("positions", ()))) or None
    if sampler.positions not in (None, recorded):
        return sampler
    drawing = replace(sampler, positions=None)
    if sampler.random_seed != before["random_seed"]:
        return drawing
    earlier = replace(sampler, positions=recorded, random_count=before["random_count"])
    if (old_grid, earlier.random_count) == (grid, sampler.random_count):
        return earlier

    def anchors(its: Sampler, on: Grid) -> Array:
        return sample_anchors(on, its, [], Report())

    def corners(places: Array, on: Grid) -> tuple[tuple[float, ...], ...]:
        return tuple(map(tuple, on.to_world(places[:, ::-1].astype(float)).tolist()))

    had = corners(anchors(earlier, old_grid), old_grid)
    kept = anchors(replace(sampler, positions=had), grid) if had else np.zeros((0, 2), int)
    kept = kept[: sampler.random_count] if sampler.random_count < earlier.random_count else kept
    drawn = anchors(drawing, grid)
    centres = old_grid.to_pixels(grid.to_world(drawn[:, ::-1] + sampler.patch_size / 2))
    is_new = ((centres < 0) | (centres > (old_grid.width, old_grid.height))).any(axis=1)
    wanted = dict.fromkeys(corners(np.vstack([kept, drawn[is_new]]), grid))
    spare = [corner for corner in corners(drawn[~is_new], grid) if corner not in wanted]
    positions = (*wanted, *spare[: max(sampler.random_count - len(wanted), 0)])
    return replace(sampler, positions=positions or None)


def too_near(
    stock: SplitInputs, dealt: Split, moved: Set[str], verdicts: Mapping[str, str]
) -> set[str]:
    """Name the val and train patches that a move has brought too near a stronger split."""
    gap = dealt.record.get(EXTENSION_KEY, {}).get("gap", 0)
    if not moved or (dealt.record.get("strategy_used") in PER_PATCH_STRATEGIES and not gap):
        return set()
    names, spacing = stock.manifest.names(), Spacing(stock, gap, by_objects=False)
    part_of = dealt.by_name() | dict(verdicts)
    parts, has_moved = np.array([part_of.get(n, "") for n in names]), np.isin(names, [*moved])
    is_leaving, is_free = np.zeros(len(names), bool), ~np.isin(names, [*verdicts])
    for part, stronger in (("val", ["test"]), ("train", ["val", "test"])):
        own, others = (parts == part) & is_free, np.isin(parts, stronger) & ~is_leaving
        for some, near in ((own & has_moved, others), (own, others & has_moved)):
            is_leaving[some] |= spacing.within_gap(np.flatnonzero(some), np.flatnonzero(near))
    return {names[number] for number in np.flatnonzero(is_leaving)}


def nearest_pairs(gone: Array, come: Array, size: int) -> list[tuple[int, int]]:
    """Pair anchors that are gone with new ones less than half a patch away, the nearest first."""
    if not (len(gone) and len(come)):
        return []
    reach = (size - 1) / 2
    squares = shapely.box(*(gone - reach).T, *(gone + reach).T)
    old, new = shapely.STRtree(shapely.points(come)).query(squares)
    order = np.lexsort((new, old, np.square(gone[old] - come[new]).sum(axis=1)))
    pairs, taken = dict[int, int](), set[int]()
    for first, second in zip(old[order].tolist(), new[order].tolist(), strict=True):
        if first not in pairs and second not in taken:
            pairs[first] = second
            taken.add(second)
    return list(pairs.items())

"""The dock's preview places the same patches as a run."""

import numpy as np
import shapely
from hypothesis import example, given
from hypothesis import strategies as st

from patchmill.core.cut.estimate import PreviewGrid, preview_positions
from patchmill.core.cut.positions import assign_regions, sample_positions
from patchmill.core.dataset.settings import Sampler
from patchmill.core.grid import Grid
from patchmill.core.host import Host
from patchmill.core.report import Report


@given(
    seed=st.integers(0, 999),
    size=st.integers(4, 40),
    stride=st.integers(3, 50),
    edge=st.sampled_from(["pad", "drop", "shift"]),
)
@example(seed=144, size=4, stride=3, edge="pad")  # only the tip of a polygon is in one patch
def test_preview_matches_planned_patches(seed, size, stride, edge):
    rng, grid = np.random.default_rng(seed), Grid("EPSG:32631", (1, 0, 0, 0, -1, 0), 90, 120)
    rings = rng.integers(-10, 130, (3, 5, 2)) + rng.choice([0, 0.37])
    polygons = shapely.get_parts(shapely.buffer(shapely.make_valid(shapely.polygons(rings)), 0))
    sampler = Sampler(patch_size=size, stride=stride, edge_strategy=edge)
    positions = sample_positions(grid, sampler, [], Report())
    inside = assign_regions(positions, size, polygons, ["area"] * len(polygons), Host()).astype(
        bool
    )
    np.testing.assert_array_equal(
        preview_positions(PreviewGrid(grid, polygons, 3, ()), sampler, Host()), positions[inside]
    )

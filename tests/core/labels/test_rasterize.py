"""Masks equal GDAL's in every pixel."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine
from rasterio.features import rasterize

from patchmill.core.grid import Grid, Window
from patchmill.core.labels.rasterize import LabelShapes, rasterize_windows
from support.inputs import CRS, TRANSFORM, on_map

SIZE = 12
WINDOWS = [
    Window(row=row, col=col, height=SIZE, width=SIZE) for row in (0, 7, 12) for col in (0, 12)
]
TRANSFORMS = {
    "north up": TRANSFORM,
    "inexact pixels": Affine(0.3, 0, 443_210.1, 0, -0.3, 4_321_098.7),
    "degrees": Affine(2.7e-6, 0, -115.2, 0, -2.7e-6, 36.1),
    "south up": Affine(10, 0, 0, 0, 10, 0),
    "rotated": TRANSFORM * Affine.rotation(30),
}
# Halves are pixel centres and corners. Rings of random points also cross themselves.
snapped = st.integers(-6, 54).map(lambda halves: halves / 2)
free = st.integers(-30_000, 270_000).map(lambda steps: steps / 10_007)


def shapes_of(coordinate):
    ring = st.lists(st.tuples(coordinate, coordinate), min_size=3, max_size=7, unique=True)
    polygon = st.builds(shapely.Polygon, ring, st.lists(ring, max_size=2))
    several = st.builds(shapely.MultiPolygon, st.lists(polygon, min_size=2, max_size=3))
    return st.lists(polygon | several, min_size=1, max_size=4)


@pytest.mark.parametrize("name", TRANSFORMS)
@settings(max_examples=120)
@given(
    shapes=shapes_of(snapped) | shapes_of(free) | shapes_of(free | snapped),
    all_touched=st.sampled_from([False, False, False, True]),
)
def test_masks_equal_gdal_rasterize(name, shapes, all_touched):
    transform = TRANSFORMS[name]
    grid, on_grid = Grid(CRS, transform[:6], 24, 24), on_map(shapes, transform)
    values = np.arange(1, len(shapes) + 1, dtype=np.uint8)

    masks = rasterize_windows(
        LabelShapes.on_grid(grid, on_grid, values), WINDOWS, 0, all_touched=all_touched
    )

    for window, mask in zip(WINDOWS, masks, strict=True):
        window_transform = transform * Affine.translation(window.col, window.row)
        pairs = zip(on_grid, values.tolist(), strict=True)
        expected = rasterize(
            pairs, window.shape, transform=window_transform, all_touched=all_touched, dtype="uint8"
        )
        np.testing.assert_array_equal(mask, expected)

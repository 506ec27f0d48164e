"""Pixel coverage and Cryptomatte IDs."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from patchmill.core.formats.limbo import cryptomatte
from patchmill.core.formats.limbo.coverage import coverage
from patchmill.core.vector.geometry import keep_polygons
from support.limbo import pixel_areas

PLACES = st.integers(-2, 12) | st.floats(-2, 12).map(lambda number: round(number, 7))


@given(st.lists(st.tuples(PLACES, PLACES), min_size=3, max_size=12))
def test_coverage_is_the_area_within_each_pixel(points):
    drawn = keep_polygons(np.array([shapely.make_valid(shapely.Polygon(points))]))
    shape = keep_polygons(shapely.intersection(drawn, shapely.box(0, 0, 10, 8)))[0]
    found, (pixels, shares) = np.zeros(80), coverage(shape, 8, 10)
    found[pixels] = shares
    assert np.abs(found - pixel_areas(shape, 8, 10).ravel()).max() < 1e-8


def test_ids_follow_the_specification_and_never_clash():
    assert cryptomatte.matte_id("torus") == 4053562365
    assert cryptomatte.matte_id("building/113") == 0xFF5962CA  # its hash is a NaN
    names = cryptomatte.instance_names(["building"] * 158_634)
    assert names[-2:] == ["building/158632", "building/158634"]  # 158633 hashes as 92162 does

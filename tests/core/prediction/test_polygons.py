"""A class map as polygons, against GDAL's sieve and polygons of the whole map."""

import numpy as np
import pytest
import shapely
from PIL import Image
from rasterio import features

from patchmill import core
from support.inputs import CLASSES, TRANSFORM, write_raster
from support.models import read_features

SHAPE = 1100, 700  # several pieces in both directions


@pytest.fixture
def classes(folder):
    """Blobs of four classes, with speckle and a hole, written as band 1 of blobs.tif."""
    rng = np.random.default_rng(4)
    coarse = rng.random((4, 22, 14), "float32")
    smooth = [Image.fromarray(band).resize(SHAPE[::-1], Image.BICUBIC) for band in coarse]
    ids = np.argmax(smooth, axis=0).astype("uint8")
    specks = rng.random(SHAPE) < 0.001
    ids[specks] = rng.integers(0, 4, specks.sum())
    ids[500:530, 480:600] = 255
    write_raster(folder / "blobs.tif", np.stack([ids] * 3), nodata=255)
    return ids


def model(batch):
    """Give a pixel's class a probability of 0.6, 0.7, 0.8 or 0.9, by its ID."""
    is_class = batch[:, :1] == np.arange(4)[:, None, None]
    return np.where(is_class, 0.6 + batch[:, :1] / 10, 0.03)


def polygons(roofs, **options):
    result = core.predict(roofs, model, "m.gpkg", "blobs.tif", overlap=0, overwrite=True, **options)
    shapes, fields = read_features(result.path)
    assert result.features == len(shapes)
    return shapes, fields


@pytest.mark.parametrize("min_pixels", [0, 8])
def test_regions_are_whole_and_sieved(roofs, classes, min_pixels):
    shapes, fields = polygons(roofs, simplify=0, min_pixels=min_pixels)
    sieved = features.sieve(classes, min_pixels, mask=classes != 255) if min_pixels else classes
    traced = features.shapes(sieved, (sieved > 0) & (sieved < 255), transform=TRANSFORM)
    expected = [(value, shapely.geometry.shape(outline)) for outline, value in traced]

    def facts(pairs):
        return sorted((int(n), *shape.bounds, shape.area, shape.length) for n, shape in pairs)

    ours = facts(zip(fields["class_id"], shapes, strict=True))
    # Between two large regions, a speck joins the one that is larger nearby.
    np.testing.assert_allclose(ours, facts(expected), 0, min_pixels)
    assert list(fields["class"]) == [CLASSES[n - 1] for n in fields["class_id"]]
    is_pure = shapely.area(shapes) > (500 if min_pixels else 0)
    expected_scores = 0.6 + fields["class_id"][is_pure] / 10
    np.testing.assert_allclose(fields["score"][is_pure], expected_scores, atol=0.01)


def test_simplified_neighbours_neither_overlap_nor_part(roofs, classes):
    classes[classes == 0] = 3
    write_raster("blobs.tif", np.stack([classes] * 3), nodata=255)
    exact, _ = polygons(roofs, simplify=0)
    simple, _ = polygons(roofs)
    assert shapely.is_valid(simple).all()
    assert shapely.get_num_coordinates(simple).sum() < shapely.get_num_coordinates(exact).sum() / 4
    assert shapely.hausdorff_distance(simple, exact).max() <= 1.001
    covered = shapely.union_all(simple)
    assert shapely.area(simple).sum() - covered.area < 1
    assert covered.symmetric_difference(shapely.union_all(exact)).area < 1e-5 * covered.area


def test_a_larger_size_leaves_fewer_polygons_of_a_speckled_map(roofs):
    def count(size):
        out = f"{size}.gpkg"
        return core.predict(roofs, lambda batch: batch[:, 0] // 64, out, min_pixels=size).features

    assert count(200) < count(8) / 5


def test_a_region_with_hundreds_of_holes_keeps_them_across_pieces(roofs):
    coarse = np.random.default_rng(0).random((14, 140), "float32")
    ids = np.uint8(np.array(Image.fromarray(coarse).resize((700, 70), Image.BICUBIC)) > 0.3)
    write_raster("blobs.tif", np.stack([ids] * 3), nodata=255)
    exact, simple = (polygons(roofs, simplify=n, min_pixels=0)[0] for n in (0, 2))
    drawn = features.rasterize(exact, ids.shape, transform=TRANSFORM)
    assert np.array_equal(drawn, ids)
    assert shapely.get_num_interior_rings(shapely.get_parts(exact)).max() > 100
    assert shapely.is_valid([*exact, *simple]).all()
    assert (features.rasterize(simple, ids.shape, transform=TRANSFORM) == ids).mean() > 0.9

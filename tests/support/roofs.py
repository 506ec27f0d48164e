"""A synthetic town: dark and bright roofs on rough ground, with their true outlines."""

import numpy as np
import shapely
from rasterio.features import rasterize
from shapely import affinity

from support.inputs import CRS, TRANSFORM, on_map, write_raster, write_vectors

SIDE = 512


def outlines(seed, shape=(SIDE, SIDE)):
    """Return turned rectangles, in pixels."""
    rng, (height, width) = np.random.default_rng(seed), shape
    corners = rng.uniform(0, (width, height), (height * width // 2500, 2))
    boxes = shapely.box(*corners.T, *(corners + rng.uniform(10, 28, corners.shape)).T)
    return np.array([affinity.rotate(box, rng.uniform(0, 90)) for box in boxes])


def photo(shapes, seed=0, shape=(SIDE, SIDE)):
    """Return three bands that show the shapes, each darker or brighter than the ground."""
    rng = np.random.default_rng(seed)
    tones = rng.choice([-1, 1], len(shapes)) * rng.uniform(20, 60, len(shapes))
    roofs = rasterize(zip(shapes, tones, strict=True), shape, dtype="float32")
    return (125 + roofs + rng.normal(0, 12, (3, *shape))).clip(1, 255).astype("uint8")


def moved(shapes, cols, rows):
    return shapely.transform(shapes, lambda xy: xy + np.array([cols, rows]))


def write_town(folder, move=(0, 0), transform=TRANSFORM, crs=CRS):
    """Write town.tif, and roofs.gpkg with labels that are off by `move`, in columns and rows."""
    shapes = outlines(1)
    image = write_raster(folder / "town.tif", photo(shapes), transform, crs)
    labels = on_map(moved(shapes, *move), transform)
    return image, write_vectors(folder / "roofs.gpkg", labels, crs)

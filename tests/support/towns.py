"""Imagery that shows its labels, so that the baseline has something to learn."""

import numpy as np
import shapely
from rasterio.features import rasterize

from .inputs import TRANSFORM, on_map, write_raster, write_vectors
from .running import make

SHAPE = 200, 300
KINDS = "house", "pond"
COLOURS = np.array([(60, 130, 60), (200, 90, 70), (40, 70, 170)])  # of the class IDs


def plots(shape=SHAPE, seed=0):
    """Return rectangles in pixels that do not touch, and the class ID of each."""
    rng = np.random.default_rng(seed)
    cells = np.mgrid[0 : shape[1] - 24 : 25, 0 : shape[0] - 24 : 25].reshape(2, -1)
    corners = cells + rng.integers(1, 6, cells.shape)
    shapes = shapely.box(*corners, *corners + rng.integers(10, 18, cells.shape))
    return shapes, rng.integers(1, 3, len(shapes))


def truth(shape=SHAPE, seed=0):
    return rasterize(zip(*plots(shape, seed), strict=True), shape, dtype="uint8")


def picture(ids, seed=0):
    noise = np.random.default_rng(seed).integers(-25, 25, (3, *ids.shape))
    return (COLOURS[ids].transpose(2, 0, 1) + noise).astype("uint8")


def write_labels(path, shapes, ids, transform=TRANSFORM):
    write_vectors(path, on_map(shapes, transform), kind=[KINDS[number - 1] for number in ids])
    return {"path": path.name, "label_field": "kind"}


def town(here, name="town", transform=TRANSFORM, shape=SHAPE, **keys):
    """Make a dataset of `truth`. `keys` replace those of its recipe."""
    write_raster(here / f"{name}.tif", picture(truth(shape)), transform)
    labels = write_labels(here / f"{name}.gpkg", *plots(shape), transform)
    keys = {"imagery": f"{name}.tif", "labels": labels, "split": {}} | keys
    return make(here, name, **{key: v for key, v in keys.items() if v is not None}).folder

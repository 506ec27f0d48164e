"""Small images far apart, in two UTM zones, under one layer of labels."""

import numpy as np
import shapely
from rasterio import Affine

from patchmill import core

from .inputs import in_crs, noise, on_map, write_raster, write_vectors
from .running import read_json

SIDE = 64
RECIPE = {
    "sites": "files",
    "imagery": "images",
    "labels": {"path": "labels.gpkg", "label_field": "kind"},
    "split": {},
}


def place(number):
    """Return the transform and the CRS of an image."""
    return Affine(1, 0, 500_000 + 5_000 * number, 0, -1, 5_800_000), f"EPSG:{32631 + number % 2}"


def in_degrees(shape, number):
    transform, crs = place(number)
    return in_crs(on_map(shape, transform), "EPSG:4326", crs)


def write_image(folder, number, values=None, name=None, **options):
    values = noise(shape=(SIDE, SIDE), seed=number) if values is None else values
    path = folder / "images" / f"{name or f'p{number}'}.tif"
    return write_raster(path, values, *place(number), **options)


def write_labels(folder, kinds):
    """Write one square on each image. `kinds` has its class, by the image's number."""
    shapes = [in_degrees(shapely.box(8, 8, 20, 20), number) for number in kinds]
    (folder / "labels.gpkg").unlink(missing_ok=True)
    write_vectors(folder / "labels.gpkg", shapes, "EPSG:4326", kind=list(kinds.values()))


def write_places(folder, count=6):
    for number in range(count):
        write_image(folder, number)
    write_labels(folder, kinds := {n: "shed" if n % 3 else "tree" for n in range(count)})
    return kinds


def listing(folder):
    return read_json(folder / "collection.json")


def splits_by_site(folder):
    return {site["name"]: site["split"] for site in listing(folder)["sites"]}


def first_patches(folder):
    """Return the first patch of each site, as `open_dataset` gives it."""
    return {patch["site"]: patch for patch in reversed(list(core.open_dataset(folder)))}


def label_values(patch):
    return set(np.unique(patch["target"]).tolist())

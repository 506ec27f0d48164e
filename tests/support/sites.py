"""Small datasets of different places, to merge."""

import numpy as np
import shapely
from click.testing import CliRunner
from rasterio import Affine

from patchmill import core
from patchmill.core.cli.main import cli

from .inputs import CRS, NORTH, TRANSFORM, WEST, noise, on_map, write_raster, write_vectors
from .running import make, manifest, read_json

SIDE = 64  # so a site has four patches
FIRST, SECOND = ["house", "tree", "tree", "house"], ["tree", "barn", "pond", "house"]
SPLIT = {"strategy": "random", "test_ratio": 0.25, "val_ratio": 0.34}
PARTS = ("train", "val", "test")


def site_recipe(folder, kinds, number, *, crs=CRS, corner=None, bands=3, seed=None, **keys):
    """Write a site's inputs, in which patch n holds a square of the class `kinds[n]`."""
    west, north = corner or (WEST + 1000 * number, NORTH)
    transform, folder = Affine(1, 0, west, 0, -1, north), folder.with_name(f"{folder.name}.in")
    pixels = noise(bands, shape=(SIDE, SIDE), seed=number if seed is None else seed)
    raster = write_raster(folder / "image.tif", pixels, transform, crs)
    corners = [(4 + n % 2 * 32, 4 + n // 2 * 32) for n in range(len(kinds))]
    shapes = on_map(np.array([shapely.box(x, y, x + 10, y + 10) for x, y in corners]), transform)
    (folder / "labels.gpkg").unlink(missing_ok=True)
    labels = write_vectors(folder / "labels.gpkg", shapes, crs, kind=list(kinds))
    labels = {"path": labels, "label_field": "kind"} | keys.pop("labels", {})
    return {"imagery": raster, "labels": labels, **keys}


def make_site(folder, kinds, number, **keys):
    return make(folder.parent, folder.name, **site_recipe(folder, kinds, number, **keys)).folder


def merge_pair(tmp_path):
    """Merge the sites `a` and `b` into `all`. `tmp_path` must be the working directory."""
    make_site(tmp_path / "a", FIRST, 0, split=SPLIT)
    make_site(tmp_path / "b", SECOND, 1, split=SPLIT, crs="EPSG:32733")
    run_cli("merge", "all", "a", "b")
    return tmp_path / "all"


def run_cli(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False).output


def splits_of(folder="all"):
    return {i["name"]: part for part in PARTS for i in core.open_dataset(folder, part)}


def site_splits(folder):
    return {site["name"]: site["split"] for site in read_json(folder / "collection.json")["sites"]}


def write_images(folder, crs=CRS, **columns):
    """Write an image of 64 x 64 pixels for each name, that many pixels east of the corner."""
    folder.mkdir(exist_ok=True)
    for name, column in columns.items():
        transform = TRANSFORM * Affine.translation(column, 0)
        write_raster(folder / f"{name}.tif", noise(shape=(64, 64), seed=column), transform, crs)
    return [folder / f"{name}.tif" for name in columns]


def site_names(folder):
    return [site["name"] for site in read_json(folder / "collection.json")["sites"]]


def zones_of(folder):
    return {manifest(site)["sources"][0]["crs"] for site in (folder / "sites").iterdir()}


def boxes_by_site(folder):
    """Count the boxes in the COCO files of each site."""
    return {
        site.name: sum(len(read_json(p)["annotations"]) for p in site.glob("annotations/*.json"))
        for site in (folder / "sites").iterdir()
    }

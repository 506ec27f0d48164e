"""Write jobs.zip: a small reviewed dataset of every task, with its inputs, and a collection.

The `patchmill` on the PATH makes them. The argument is the release's folder in tests/released.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import shapely
from rasterio import Affine

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.inputs import TRANSFORM, box, noise, on_map, write_raster, write_vectors
from support.running import run, write_recipe

SHAPE = 64, 96
LABELS = {"path": "roofs.geojson", "label_field": "kind"}
BASE = {"imagery": "rgb.tif", "labels": LABELS, "sampler": {"patch_size": 16}, "split": {}}
JOBS = {
    "segmentation": {"region": {"path": "area.geojson"}},
    "detection": {"task": "detection"},
    "instance": {"task": "instance", "instance": {"id_mask": True}},
    "classification": {"task": "classification"},
    "change": {
        "task": "change",
        "imagery": [{"name": "before", "path": "rgb.tif"}, {"name": "after", "path": "later.tif"}],
        "labels": None,
        "change": {"before": LABELS | {"path": "earlier.geojson"}, "after": LABELS},
    },
    "regression": {"task": "regression", "labels": {"type": "continuous", "path": "height.tif"}},
    "lines": {"labels": {"path": "mixed.geojson", "buffer": {"line": 2}}},
    "alpha": {"imagery": "rgba.tif"},
    "mosaic": {"imagery": "tiles", "sampler": {"patch_size": 8}},
    "mercator": {"grid": {"crs": "EPSG:3857", "resolution": 2}},
}


def write_inputs(folder):
    def picture(seed):
        return noise(3, shape=(16, 24), seed=seed).repeat(4, 1).repeat(4, 2)

    write_raster(folder / "rgb.tif", rgb := picture(0))
    write_raster(folder / "later.tif", picture(1))
    alpha = np.full((1, *SHAPE), 255, "uint8")
    alpha[:, :6, :20] = 0
    write_raster(folder / "rgba.tif", np.vstack([rgb, alpha]), photometric="RGB", alpha="YES")
    write_raster(folder / "tiles/a.tif", rgb[:, ::2, :32:2], TRANSFORM * Affine.scale(2))
    write_raster(folder / "tiles/b.tif", rgb[:, :, 32:], TRANSFORM * Affine.translation(32, 0))
    heights = rgb[0].astype("int16") * 10
    write_raster(folder / "height.tif", heights, edit=lambda f: setattr(f, "scales", [0.01]))

    # Each roof reaches a little into the next patch, and the last one is in two parts.
    roofs = [box(x, y, x + 13, y + 8) for y in (4, 20, 36, 52) for x in range(6, 80, 16)]
    roofs.append(shapely.MultiPolygon([box(86, 2, 92, 8), box(86, 54, 92, 60)]))
    kinds = [("shed", "house", "barn")[number % 3] for number in range(len(roofs))]
    write_vectors(folder / "roofs.geojson", roofs, kind=kinds)
    write_vectors(folder / "earlier.geojson", roofs[::2], kind=kinds[::2])
    write_vectors(
        folder / "mixed.geojson", [*roofs, on_map(shapely.LineString([(1, 15), (90, 17)]))]
    )
    write_vectors(folder / "area.geojson", [box(0, 0, 90, 60) - box(70, 40, 90, 60)])


def main():
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        for job, keys in JOBS.items():
            run("patchmill", "generate", write_recipe(folder, BASE | keys, job))
            decisions = "--reject", "patch_0000001", "--move", "patch_0000002", "--to", "test"
            run("patchmill", "review", folder / job, *decisions)
        run("patchmill", "merge", folder / "collection", folder / "segmentation", folder / "alpha")
        shutil.make_archive(str(Path(sys.argv[1], "jobs").absolute()), "zip", folder)


if __name__ == "__main__":
    main()

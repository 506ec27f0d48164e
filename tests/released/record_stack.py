"""Write stack.zip: a monthly stack of the release's archive and heights, with its recipe.

The `patchmill` on the PATH makes it. The argument is the release's folder in tests/released.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from rasterio import Affine

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.inputs import write_raster, write_vectors
from support.running import run, write_recipe
from support.scenes import CRS, NORTH, WEST, pixels

RECIPE = {
    "imagery": [
        {"name": "s2", "type": "archive", "path": "archive", "step": "season"},
        {"name": "dem", "path": "dem.tif"},
    ],
    "labels": {"path": "field.geojson"},
    "sampler": {"patch_size": 16},
    "writer": {"stack_sources": True},
}


def main():
    release = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(release / "archive", (folder := Path(name)) / "archive")
        heights = np.arange(500, 1400, dtype="int16").reshape(30, 30)
        heights[:4, :4] = -32768
        grid = Affine(10, 0, WEST + 100, 0, -10, NORTH - 100)
        write_raster(folder / "dem.tif", heights, grid, CRS, nodata=-32768)
        write_vectors(folder / "field.geojson", [pixels(12, 12, 30, 30)], CRS)
        run("patchmill", "generate", write_recipe(folder, RECIPE, "stack"))
        shutil.make_archive(str(release / "stack"), "zip", folder)


if __name__ == "__main__":
    main()

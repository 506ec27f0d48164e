"""Sites in the dock, with each task and each kind of imagery."""

import numpy as np
import pytest
import shapely
from rasterio import Affine

from patchmill import core
from support.comparing import pixels
from support.inputs import TRANSFORM, box, write_raster, write_vectors
from support.map_services import xyz_layer
from support.sites import site_names, write_images
from support.tiles import TileServer, assert_in_place, write_tile_labels

COLUMNS = {"a": 0, "b": 1000, "c": 2000, "d": 3000}


def choose_plots(analyst, path, size):
    (plots,) = analyst.add(path)
    analyst.set(analyst.area.form, kind="layer", layer=plots, as_sites=True, site_size=size)


@pytest.mark.parametrize("task", ["instance", "classification", "regression", "change"])
def test_each_task_gives_every_site_its_own_pixels_and_labels(analyst, here, task):
    form, images = analyst.build.form, write_images(here / "images", **COLUMNS)
    huts = [box(x, 0, x + 40 + 4 * n, 64) for n, x in enumerate(COLUMNS.values())]
    write_vectors(here / "huts.gpkg", huts, kind=["house", "shed"] * 2, height=[1.5, 2.5, 3.5, 4.5])
    analyst.add(here / "huts.gpkg")
    analyst.build.imagery.box.choose_folder(str(here / "images"))
    analyst.set(form, task=task, sampler__patch_size=64)
    if task == "change":
        for name, path, x in zip("zyxw", images, COLUMNS.values(), strict=True):
            transform = TRANSFORM * Affine.translation(x, 0)
            write_raster(here / f"later/{name}.tif", 255 - pixels(path), transform)
        analyst.build.imagery.after_box.choose_folder(str(here / "later"))
    analyst.set(form, field="height" if task == "regression" else "kind")
    if task != "regression":
        analyst.answer("everywhere")
    analyst.run()

    assert analyst.review.message.message.startswith("4 patches from 4 sites.")
    for n, patch in enumerate(core.open_dataset(analyst.build.output.folder)):
        width, class_id, target = 40 + 4 * n, 1 + n % 2, patch["target"]
        np.testing.assert_array_equal(patch["image"], pixels(images[n]))
        if task == "instance":
            assert (target["labels"].tolist(), target["masks"].sum()) == ([class_id], 64 * width)
        elif task == "classification":
            assert target == class_id
        elif task == "regression":
            assert (target[:, :width] == 1.5 + n).all()
            assert np.isnan(target[:, width:]).all()
        else:
            np.testing.assert_array_equal(patch["images"]["after"], 255 - pixels(images[n]))
            assert np.count_nonzero(target) == 64 * width


def test_plots_on_tiles_fetch_only_their_own(analyst, here):
    centres = shapely.points([(128, 128), (256 * 40 + 128, 128), (128, 256 * 40 + 128)])
    write_tile_labels(here / "plots.gpkg", centres, plot=list("abc"))
    with TileServer() as tiles:
        analyst.canvas.freeze()  # so that the canvas requests no tiles
        analyst.project.addMapLayer(layer := xyz_layer(tiles, tilePixelRatio=1))
        analyst.set(analyst.build.form, sampler__patch_size=64)
        analyst.set(analyst.build.form, imagery=layer, zoom=18)
        choose_plots(analyst, here / "plots.gpkg", 23.3)
        analyst.set(analyst.build.form, labels=None)  # the plots were suggested as labels
        analyst.run()
        # Only the plots' columns count: one tile may be read where the map was before.
        assert len({r.path for r in tiles.log if r.path.startswith("/18/1346")}) == 3
    folder = analyst.build.output.folder
    assert analyst.review.message.message.startswith("3 patches from 3 sites.")
    for name in site_names(folder):
        assert_in_place(folder / "sites" / name)

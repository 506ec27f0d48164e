"""The live checks of radar, HLS and a mapped collection, against a loopback catalogue."""

import numpy as np
import pytest
import shapely
from rasterio import Affine

import live
from support.collections import other
from support.inputs import in_crs

UTM, SHAPE = "EPSG:32610", (100, 100)
LANDSAT = {"raster:bands": [{"scale": 2.75e-05, "offset": -0.2, "nodata": 0}]}
# By collection: the stored type, a forest's values by asset, and the quality band's.
FORESTS = {
    "hls2-s30": ("int16", {"B04": 200, "B8A": 2500}, {"Fmask": 64}),
    "hls2-l30": ("int16", {"B04": 200, "B05": 2500}, {"Fmask": 64}),
    "sentinel-1-rtc": ("float32", {"vv": 0.15, "vh": 0.04}, {}),
    "landsat-c2-l2": ("uint16", {"red": 8000, "nir08": 16000}, {"qa_pixel": 64}),
}
CHECKS = [check[:3] for check in live.CHECKS if check[1] in ("sentinel1", "hls", live.MAPPED)]


@pytest.mark.parametrize(("provider", "sensor", "options"), CHECKS)
def test_a_forest_passes_and_other_values_fail(stac, provider, sensor, options):
    collection = options.get("collection", "sentinel-1-rtc")
    dtype, bands, quality = FORESTS[collection]
    (corner,) = in_crs(np.array([shapely.Point(-122.265, 44.235)]), UTM, "EPSG:4326")
    grid = Affine(30, 0, corner.x // 30 * 30, 0, -30, corner.y // 30 * 30)

    def check(factor):
        arrays = {key: np.full(SHAPE, value * factor, dtype) for key, value in bands.items()}
        arrays |= {key: np.full(SHAPE, value, "uint8") for key, value in quality.items()}
        stac.items.clear()
        declared = dict.fromkeys(("red", "nir08"), LANDSAT)
        scene = other(stac, "2023-07-09", arrays, in_item=declared, grid=grid, crs=UTM)
        scene.item.update(id=f"HLS.{collection[-3:].upper()}.T10TEP.v2", collection=collection)
        (folder := stac.folder / str(factor)).mkdir()
        loopback = options | {"stac_url": stac.stub_catalogue}
        live.check(live.request(folder, provider, sensor, loopback))

    check(1)
    with pytest.raises(AssertionError, match="forest with"):
        check(4)

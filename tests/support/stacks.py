"""A recipe's imagery of three kinds: Sentinel-2 and Sentinel-1 by month, and heights."""

import numpy as np
from rasterio import Affine

from .collections import radar
from .inputs import write_raster, write_vectors
from .scenes import CRS, NORTH, WEST, pixels, sentinel

SIDE, NO_HEIGHT = 48, -32768
MONTHS = ["2023-05", "2023-06", "2023-07", "2023-08"]


def optical_radar_and_heights(stac):
    """Return the recipe's keys. Each source has holes, and the patches of 32 need padding.

    The top 8 rows are cloudy from May to July, which is too long a gap to fill.
    """
    for month in MONTHS:
        clouds = [np.s_[:8, :]] if month < "2023-08" else []
        sentinel(stac, f"{month}-10", side=SIDE, bands=["red", "nir"], clouds=clouds)
        for day in ("03", "24"):
            radar(stac, f"{month}-{day}", side=SIDE, empty=np.s_[:, 44:])
    heights = np.random.default_rng(0).integers(400, 900, (SIDE, SIDE), "int16")
    heights[20:24, 20:24] = NO_HEIGHT
    grid = Affine(10, 0, WEST, 0, -10, NORTH)
    dem = write_raster(stac.folder / "dem.tif", heights, grid, CRS, nodata=NO_HEIGHT)
    area = write_vectors(stac.folder / "area.gpkg", [pixels(0, 0, SIDE, SIDE)], CRS)
    keys = {"aoi": {"path": area}, "time": {"start_date": "2023-05-01", "end_date": "2023-08-31"}}
    options = {"stac_url": stac.stub_catalogue}  # the trainers' environment has no rustac
    optical = stac.fetch(provider_options=options, **keys).folder
    keys |= {"provider": "stac", "sensors": ["sentinel1"], "output": {"bands": ["vv", "vh"]}}
    keys["provider_options"] = options | {"collection": "sentinel-1-rtc"}
    monthly = {"type": "archive", "step": "month"}
    return {
        "imagery": [
            {"name": "s2", "path": optical, "bands": ["red", "ndvi"], **monthly},
            {
                "name": "s1",
                "path": stac.fetch("radar", **keys).folder,
                "backscatter": "db",
                **monthly,
            },
            {"name": "dem", "path": dem},
        ],
        "labels": {"path": area},
        "sampler": {"patch_size": 32},
    }

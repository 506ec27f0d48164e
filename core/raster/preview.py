"""A coarse copy of a whole raster's first band, for judging the raster without reading it all."""

from dataclasses import replace

import numpy as np

from ..grid import Array, Window
from ..report import Report
from .raster_file import RasterFile
from .source import Pixels, Profile, Source
from .storage import ReadRequest, Storage, open_raster

MAX_SIDE = 1024


class Preview(Source):
    """The smallest overview of a file, in memory, and thinned out if that is still large."""

    def __init__(self, storage: Storage) -> None:
        with storage.open() as dataset:
            overview = len(dataset.overviews(1))
        profile = RasterFile(storage, Report(), bands=[1], overview=overview).profile
        grid = profile.grid
        height, width = min(grid.height, MAX_SIDE), min(grid.width, MAX_SIDE)
        with (
            storage.gdal_path(ReadRequest(grid.window.shape, grid.window, [1])) as path,
            open_raster(path, overview) as dataset,
        ):
            self._values: Array = np.asarray(dataset.read([1], out_shape=(1, height, width)))
        a, b, c, d, e, f = grid.transform
        x, y = grid.width / width, grid.height / height
        transform = (a * x, b * y, c, d * x, e * y, f)
        grid = replace(grid, transform=transform, height=height, width=width)
        self.profile = Profile(grid, profile.bands, profile.dtype, None, profile.product_id, {})

    def read(self, window: Window) -> Pixels:
        return Pixels(self._values, None).crop(*window.slices_in(self.profile.grid.window))

"""One band of an Earth Engine image, as a source on its native grid."""

import io

import numpy as np

from ... import crs
from ...formats.tiff import Band
from ...grid import Array, Grid, Window
from ...net.client import HttpResponse
from ...net.earth_engine.session import EarthEngineSession
from ...net.retry import TransientError
from ...raster.source import Pixels, Profile, Source
from ..scene import Scene
from .gee_items import SCHEME

# The service allows 48 MiB and 32,768 pixels a side, and counts a byte of mask for each pixel.
MAX_BYTES, MAX_SIDE, PIXEL_BYTES = 24 << 20, 16_384, 3
AFFINE = ("scaleX", "shearX", "translateX", "shearY", "scaleY", "translateY")


class ComputedBand(Source):
    def __init__(self, session: EarthEngineSession, scene: Scene, band: str, fill: int) -> None:
        href = scene.assets[band].href
        asset = next(record for record in scene.record["assets"].values() if record["href"] == href)
        image_id, _, self._name = href.removeprefix(SCHEME).partition("#")
        self._session, self._crs_code = session, asset["proj:code"]
        # The value of a masked pixel is not documented, so they are all filled.
        self._image = session.ee.Image(image_id).select(self._name).unmask(fill, False).toUint16()
        a, b, c, d, e, f = map(float, asset["proj:transform"])
        grid = Grid(crs.canonical(self._crs_code), (a, b, c, d, e, f), *asset["proj:shape"])
        self.profile = Profile(grid, (Band(band),), "uint16", fill, scene.id, {})

    def read(self, window: Window) -> Pixels:
        values = self.profile.new_array(window.shape)
        width = min(window.width, MAX_SIDE)
        height = min(MAX_BYTES // (width * PIXEL_BYTES), MAX_SIDE)
        for row in range(window.row, window.bottom, height):
            for col in range(window.col, window.right, width):
                piece = Window(row=row, col=col, height=height, width=width).intersection(window)
                values[0][piece.slices_in(window)] = self._compute(piece)
        return Pixels(values, None)

    def _compute(self, piece: Window) -> Array:
        decoded: list[Array] = []

        def decode(response: HttpResponse) -> None:
            try:
                values = np.load(io.BytesIO(response.body))[self._name]
            except (ValueError, IndexError, EOFError):
                raise TransientError("the pixels that Earth Engine sent are damaged") from None
            if values.shape != piece.shape:
                raise TransientError("Earth Engine sent other pixels than those asked for")
            decoded.append(values)

        grid = {
            "crsCode": self._crs_code,
            "affineTransform": dict(
                zip(AFFINE, self.profile.grid.crop(piece).transform, strict=True)
            ),
            "dimensions": {"width": int(piece.width), "height": int(piece.height)},
        }
        self._session.post("image:computePixels", self._image, decode, fileFormat="NPY", grid=grid)
        return decoded[0]

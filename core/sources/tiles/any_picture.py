"""Decoding a tile of any format. A damaged file gives an OSError, SyntaxError or ValueError."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image

from ...errors import InputError
from ...network import PassingError
from ..cells import Picture

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF")
SIDE_STEP = 64  # a picture of another size is a server's way to say that it has none


def side_in(data: bytes) -> int | None:
    width, height = _opened(data).size
    return width if width == height and width % SIDE_STEP == 0 else None


def decoded(data: bytes, name: str, side: int) -> Picture:
    image = _opened(data)
    width, height = image.size
    if image.mode[0] in "IF":
        raise InputError(f"The {name} holds more than 8 bits. Only pictures can be tiles.")
    if width == height != side and width % SIDE_STEP == 0:
        raise InputError(
            f"The {name} has {width} pixels a side, not {side}. Set imagery.tile_size "
            f"to {width} (in QGIS: the Tile Resolution of the XYZ connection)."
        )
    if image.size != (side, side):
        raise PassingError(f"{name} is a stand-in of {width} x {height} pixels")
    _opened(data).verify()  # decoding alone does not look at a PNG's checksums
    if image.mode == "RGB" and "transparency" not in image.info:
        return Picture(np.asarray(image), None)
    return Picture.of_rgba(np.asarray(image.convert("RGBA")))


def _opened(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None

"""A tile server whose pixel values encode their own position."""

import io
import re

import numpy as np
import pytest
import shapely
from PIL import Image
from rasterio import Affine
from rasterio.warp import transform_bounds

from .inputs import in_crs, on_map, write_vectors
from .running import manifest
from .server import Response, Server

ZOOM, X, Y = 18, 134_640, 86_144  # the first tile, in Amsterdam
HALF_WORLD = 20_037_508.342789244
TILE_METRES = 2 * HALF_WORLD / 2**ZOOM
CORNER = X * TILE_METRES - HALF_WORLD, HALF_WORLD - Y * TILE_METRES
TILE_TRANSFORM = Affine(TILE_METRES / 256, 0, CORNER[0], 0, -TILE_METRES / 256, CORNER[1])


def positions(row, col, height, width):
    """Return RGB that is never black, and repeats only after 2,048 pixels."""
    rows, cols = np.ogrid[row : row + height, col : col + width]
    high = 128 + (rows // 256 % 8) * 8 + cols // 256 % 8
    return np.stack(np.broadcast_arrays(cols % 256, rows % 256, high), -1).astype("uint8")


def encoded(pixels, kind="png", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file := io.BytesIO(), kind, compress_level=1, **options)
    return file.getvalue()


class TileServer(Server):
    """Serves `/{z}/{x}/{y}.png` under any path, `side` pixels wide, with TMS rows if `is_tms`."""

    def __init__(self, *, side=256, is_tms=False, **options):
        super().__init__({"/": self._tile}, **options)
        self.side, self.is_tms = side, is_tms
        self.template = self.url + "/{z}/{x}/{y}.png"

    def imagery(self, **keys):
        return {"type": "xyz", "zoom": ZOOM, "url_template": self.template} | keys

    def _tile(self, request):
        zoom, x, y = map(int, re.search(r"(\d+)/(\d+)/(\d+)\.png", request.path).groups())
        y = 2**zoom - 1 - y if self.is_tms else y
        pixels = positions(y * self.side, x * self.side, self.side, self.side)
        return Response(200, encoded(pixels), {"Content-Type": "image/png"})


def tile_at(col, row):
    """Return a regex for a tile's URL. `col` and `row` count from the first tile."""
    return rf"/{X + col}/{Y + row}\.png"


def region(left, top, right, bottom):
    """Return a box in degrees, from pixel positions in the tiles."""
    bounds = on_map(shapely.box(left, top, right, bottom), TILE_TRANSFORM).bounds
    edges = transform_bounds("EPSG:3857", "EPSG:4326", *bounds)
    return dict(zip(("west", "south", "east", "north"), edges, strict=True))


def write_tile_labels(path, shapes, **columns):
    in_degrees = in_crs(on_map(shapes, TILE_TRANSFORM), "EPSG:4326", "EPSG:3857")
    return write_vectors(path, in_degrees, "EPSG:4326", **columns)


def assert_in_place(folder):
    """Assert that every image holds the pixels of the position that the manifest gives it."""
    document = manifest(folder)
    step, _, west, _, _, north = document["sources"][0]["transform"]
    top, left = (HALF_WORLD - north) / step, (west + HALF_WORLD) / step
    assert max(abs(top - round(top)), abs(left - round(left))) < 1e-6
    assert document["patches"]
    for entry in document["patches"]:
        with Image.open(folder / entry["files"]["image"]) as file:
            image = np.array(file)
        expected = positions(
            round(top) + entry["row"], round(left) + entry["col"], *image.shape[:2]
        )
        is_valid = image.any(axis=2)
        assert 1 - is_valid.mean() == pytest.approx(entry["summary"]["empty_ratio"])
        assert (image == expected)[is_valid].all()

"""Serve PNG tiles from memory, and write the recipes and labels that cut them.

It prints a line when it is ready, and ends with its standard input. It is as cheap as a server can
be, since it shares the processor with what is timed.
"""

import asyncio
import io
import json
import sys
from pathlib import Path

import numpy as np
import rasterio
import shapely
from make_workloads import CLASSES, RECTANGLE, write_raster
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.tiles import ZOOM, region, write_tile_labels

SIDES = {"xyz1k": 32, "xyz10k": 100, "xyz1k_instant": 32}  # in tiles
LATENCY = 0.03  # seconds, for each request of a workload that is not instant
DISTINCT, POLYGONS_PER_PATCH = 8, 3


def encode_png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def tile_responses(folder):
    write_raster(folder / "photo.tif", DISTINCT * 256, 3, "uint8", 0.5, seed=1)
    with rasterio.open(folder / "photo.tif") as file:
        blocks = file.read().reshape(3, DISTINCT, 256, DISTINCT, 256).transpose(1, 3, 2, 4, 0)
    head = b"HTTP/1.1 200 OK\r\nContent-Type: image/png\r\nContent-Length: %d\r\n\r\n"
    return [[head % len(png) + png for png in map(encode_png, row)] for row in blocks]


def write_inputs(folder, name, side, port):
    rng = np.random.default_rng(0)
    corners = np.repeat(np.indices((side, side)).reshape(2, -1).T * 256, POLYGONS_PER_PATCH, 0)
    centres = corners + rng.uniform(30, 226, corners.shape)
    shapes = shapely.polygons(
        centres[:, None] + RECTANGLE * rng.uniform(8, 28, (len(centres), 1, 2))
    )
    write_tile_labels(folder / f"{name}.geojson", shapes, kind=rng.choice(CLASSES, len(shapes)))
    template = f"http://127.0.0.1:{port}/{name}/{{z}}/{{x}}/{{y}}.png"
    recipe = {
        "region": region(1, 1, side * 256 - 1, side * 256 - 1),
        "imagery": {"type": "xyz", "zoom": ZOOM, "url_template": template},
        "labels": {"path": f"{name}.geojson", "label_field": "kind"},
        "sampler": {"patch_size": 256, "pad_mode": "zero"},
        "writer": {"staging_dir": f"out/{name}"},
        "split": {"strategy": "spatial"},
    }
    (folder / f"{name}.yaml").write_text(json.dumps(recipe))


async def main(folder, scale, *names):
    tiles, loop = tile_responses(Path(folder)), asyncio.get_running_loop()

    class Connection(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.request = transport, b""

        def data_received(self, data):
            self.request += data
            if self.request.endswith(b"\r\n\r\n"):
                x, y = map(int, self.request.partition(b".png")[0].split(b"/")[-2:])
                delay = 0 if b"_instant/" in self.request else LATENCY
                self.request = b""
                loop.call_later(delay, self.transport.write, tiles[y % DISTINCT][x % DISTINCT])

    server = await loop.create_server(Connection, "127.0.0.1", 0)
    for name in names:
        side, port = max(round(SIDES[name] * float(scale)), 2), server.sockets[0].getsockname()[1]
        write_inputs(Path(folder), name, side, port)
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

"""Limbo folders as another program would write them, and reference mattes from shapely."""

import json

import mmh3
import numpy as np
import OpenEXR
import shapely
from PIL import Image

HEIGHT, WIDTH = 12, 16
LABELS = {"path": "buildings.geojson", "label_field": "kind"}


def pixel_areas(shape, height, width):
    rows, cols = np.mgrid[:height, :width]
    return shapely.area(shapely.intersection(shape, shapely.box(cols, rows, cols + 1, rows + 1)))


def save_exr(path, channels, **header):
    header = {"type": OpenEXR.scanlineimage, "compression": OpenEXR.ZIPS_COMPRESSION} | header
    planes = {name: np.ascontiguousarray(values) for name, values in channels.items()}
    OpenEXR.File(header, planes).write(str(path))


def matte_channels(layer, mattes, slots="RGBA"):
    """Each of the two mattes has a rank of its own."""
    planes = []
    for name, matte in mattes.items():
        bits = np.uint32(mmh3.hash(name, signed=False)) * (matte > 0)
        planes += [bits.astype("uint32").view("float32"), matte.astype("float32")]
    return {f"{layer}00.{slot}": plane for slot, plane in zip(slots, planes, strict=True)}


def rendered_sample(folder, stem="0"):
    """Write a renderer's raw sample, without PNG or annotations. Return the expected values."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    colours = rng.uniform(0, 1, (3, HEIGHT, WIDTH)).astype("float16")
    depth = rng.uniform(1, 3000, (HEIGHT, WIDTH)).astype("float32")
    shapes = {"drum/0": shapely.box(2, 3, 7, 9), "pallet/wood/0": shapely.box(9.25, 1, 14, 5.75)}
    mattes = {name: pixel_areas(shape, HEIGHT, WIDTH) for name, shape in shapes.items()}
    image, matte = f"image_{stem}.exr", f"cryptomatte_{stem}.cryptomatte.exr"
    save_exr(folder / image, dict(zip("RGB", colours, strict=True)) | {"Z": depth})
    channels = matte_channels("CryptoMaterial", mattes)
    save_exr(folder / matte, channels, **{"cryptomatte/abc1234/name": "CryptoMaterial"})
    common = {"content-type": "image/x-exr", "res": [WIDTH, HEIGHT]}
    synthetic = {
        "image": common | {"filename": image},
        "cryptomatte": common | {"filename": matte, "manifest": list(mattes)},
        "parameters": {"/camera/focal": 50},
    }
    (folder / f"image_{stem}.json").write_text(json.dumps({"synthetic": synthetic}))
    return colours, depth, mattes


def photograph(folder, *annotations):
    folder.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (20, 10), (200, 0, 0)).save(folder / "shot.jpg")
    document = {"image": {"filename": "shot.jpg", "res": [20, 10]}, "annotations": annotations}
    (folder / "any name.json").write_text(json.dumps(document | {"provenance": {"license": "CC0"}}))

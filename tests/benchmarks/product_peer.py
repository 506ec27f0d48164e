"""The peer of `products.py`: read, scale and mask six bands with rasterio, and save patches.

Like a careful user's script, it reads each band whole and lets GDAL decode on all cores.
Usage: product_peer.py make|read|cut|check safe|landsat [SCALE]
"""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import rasterio

PATCH = 256
SAFE = "S2A_MSIL2A_20230705T100031_N0509_R122_T33TWN_20230705T140000.SAFE"
SENTINEL = SAFE + "/GRANULE/L2A/IMG_DATA/R{1}m/T33TWN_20230705T100031_{0}_{1}m.jp2"
LANDSAT = "LC08_L2SP_190027_20230705_20230711_02_T1_{}.TIF"
# Each file with its pixel size in metres. The quality band is last.
FILES = {
    "safe": [
        (SENTINEL.format(band, metres), metres)
        for bands, metres in (("B02 B03 B04 B08", 10), ("B11 B12 SCL", 20))
        for band in bands.split()
    ],
    "landsat": [
        (LANDSAT.format(band), 30) for band in (*(f"SR_B{n}" for n in range(2, 8)), "QA_PIXEL")
    ],
}
CONTAINERS = {"safe": "zip", "landsat": "tar"}
SCALINGS = {"safe": (1e-4, -0.1), "landsat": (2.75e-5, -0.2)}
FORMATS = {
    "safe": {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100},
    "landsat": {"driver": "GTiff", "tiled": True, "compress": "deflate", "predictor": 2},
}


def make(name, scale):
    """Write a product as it is downloaded, with cloud over a fifth of it, and its recipe."""
    rng, finest = np.random.default_rng(0), FILES[name][0][1]
    patches = max(round(20 * float(scale)), 2)
    for path, metres in FILES[name]:
        side = patches * PATCH * finest // metres
        fields = np.kron(rng.random((side // 32, side // 32)), np.ones((32, 32), "float32"))
        if (path, metres) == FILES[name][-1]:
            codes, dtype = ((9, 4), "uint8") if name == "safe" else ((22280, 21824), "uint16")
            values = np.where(fields < 0.2, *codes).astype(dtype)
        else:
            values = (8000 + 3000 * fields + rng.integers(0, 200, fields.shape)).astype("uint16")
        (file := Path("unpacked", path)).parent.mkdir(parents=True, exist_ok=True)
        grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(metres, 0, 5e5, 0, -metres, 5e6)}
        shape = {"width": side, "height": side, "count": 1, "dtype": values.dtype}
        with rasterio.open(file, "w", **shape, **grid, **FORMATS[name]) as dataset:
            dataset.write(values, 1)
    if name == "safe":
        with zipfile.ZipFile("safe.zip", "w") as packed:  # not compressed, like ESA's
            for path, _ in FILES[name]:
                packed.write(Path("unpacked", path), path)
    else:
        shutil.make_archive(name, "tar", "unpacked")
    shutil.rmtree("unpacked")
    recipe = {
        "imagery": {"path": f"{name}.{CONTAINERS[name]}"},
        "sampler": {"patch_size": PATCH},
        "writer": {"staging_dir": "patchmill", "image_format": "npy"},
    }
    Path(f"{name}.yaml").write_text(json.dumps(recipe))


def read(name):
    def stored(path, metres):
        with rasterio.open(f"/vsi{CONTAINERS[name]}/{name}.{CONTAINERS[name]}/{path}") as dataset:
            values, factor = dataset.read(1), metres // FILES[name][0][1]
        return values.repeat(factor, 0).repeat(factor, 1) if factor > 1 else values

    with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"):
        *bands, quality = (stored(*file) for file in FILES[name])
    masked = np.isin(quality, (0, 1, 3, 8, 9, 10)) if name == "safe" else quality & 31 > 0
    (scale, offset), values = SCALINGS[name], np.empty((len(bands), *quality.shape), "float32")
    for band, out in zip(bands, values, strict=True):
        masked |= (band == 0) | (band == 65535)
        np.multiply(band, np.float32(scale), out=out)
        np.add(out, np.float32(offset), out=out)
    np.copyto(values, np.nan, where=masked)
    return values


def cut(name):
    values = read(name)
    Path("rasterio").mkdir()
    for row in range(0, values.shape[1], PATCH):
        for col in range(0, values.shape[2], PATCH):
            patch = np.ascontiguousarray(values[:, row : row + PATCH, col : col + PATCH])
            np.save(f"rasterio/{row}_{col}.npy", patch)


def check(_name):
    entries = json.loads(Path("patchmill/manifest.json").read_text())["patches"]
    assert len(entries) == len(list(Path("rasterio").iterdir()))
    for entry in entries:
        ours = np.load(Path("patchmill", entry["files"]["image"]))
        np.testing.assert_allclose(
            ours, np.load("rasterio/{row}_{col}.npy".format(**entry)), 0, 1e-6
        )


if __name__ == "__main__":
    {"make": make, "read": read, "cut": cut, "check": check}[sys.argv[1]](*sys.argv[2:])

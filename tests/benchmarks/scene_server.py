"""Write the fetching workloads into FOLDER, and serve them until standard input closes.

usage: scene_server.py FOLDER SCALE WORKLOAD...
"""

import json
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import shapely
from rasterio import Affine

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.inputs import write_raster, write_vectors
from support.scenes import CRS, LANDSAT_CLEAR, LANDSAT_CLOUD, LANDSAT_KEYS, degrees
from support.stac_server import StacServer

LATENCY, SIDE, DISTINCT = 0.03, 5000, 2
WEST, NORTH = 400_005, 5_200_005
SCENES = {"small": 60, "tiles": 4, "composite": 20}


def write_files(folder, side, seed):
    """Smooth ground under noise, which deflates about as well as real reflectance."""
    rng, coarse = np.random.default_rng(seed), -(-side // 50)

    def patches(values):
        return values.repeat(50, 0).repeat(50, 1)[:side, :side]

    for key in (*LANDSAT_KEYS, "qa_pixel"):
        if key == "qa_pixel":
            values = patches(rng.choice([LANDSAT_CLEAR] * 4 + [LANDSAT_CLOUD], (coarse, coarse)))
        else:
            values = patches(rng.uniform(8000, 20000, (coarse, coarse))) + rng.normal(
                0, 150, (side, side)
            )
        options = {"driver": "COG", "blocksize": 256, "compress": "deflate", "predictor": 2}
        write_raster(
            folder / f"{key}.tif",
            values.astype("uint16"),
            Affine(30, 0, WEST, 0, -30, NORTH),
            CRS,
            **options,
        )


def item(stac, number, side):
    """Scenes share a few sets of files, but each has its own address, so no cache can help."""
    name, whole = (
        f"scene-{number:03}",
        shapely.box(WEST, NORTH - 30 * side, WEST + 30 * side, NORTH),
    )
    if not (stac.files / name).exists():
        (stac.files / name).symlink_to(stac.files / f"set-{number % DISTINCT}")
    properties = {
        "datetime": f"{date(2023, 1, 1) + timedelta(number)}T10:00:00Z",
        "platform": "landsat-8",
        "proj:epsg": int(CRS[5:]),
        "proj:shape": [side, side],
        "proj:transform": [30, 0, WEST, 0, -30, NORTH],
    }
    kind = {"type": "image/tiff; application=geotiff; profile=cloud-optimized", "roles": ["data"]}
    assets = {
        key: kind | {"href": f"{stac.url}/files/{name}/{key}.tif"}
        for key in (*LANDSAT_KEYS, "qa_pixel")
    }
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": ["https://stac-extensions.github.io/projection/v1.1.0/schema.json"],
        "id": name,
        "collection": "landsat-c2-l2",
        "geometry": degrees(whole).__geo_interface__,
        "bbox": list(degrees(whole).bounds),
        "properties": properties,
        "assets": assets,
        "links": [],
    }


def request(stac, name, side):
    left, top, size = (side * 0.42, side * 0.37, side * 0.06) if name == "small" else (0, 0, side)
    west, north, width = WEST + 30 * int(left), NORTH - 30 * int(top), 30 * int(size)
    area = stac.folder / f"{name}.gpkg"
    area.unlink(missing_ok=True)
    write_vectors(area, [shapely.box(west, north - width, west + width, north)], CRS)
    bands = ["blue", "green", "red", "nir", "swir1", "swir2"]
    is_composite = name == "composite"
    stored = {} if is_composite else {"encoding": "native", "qa_band": True}
    return {
        "version": 1,
        "provider": "stac",
        "sensors": ["landsat"],
        "aoi": {"path": area.name},
        "time": {
            "start_date": "2023-01-01",
            "end_date": str(date(2023, 1, 1) + timedelta(SCENES[name] - 1)),
        },
        "temporal_mode": "annual_composite" if is_composite else "scene",
        "filters": {"pixel_cloud_mask": is_composite},
        "output": {"dir": f"{name}/patchmill", "bands": bands, **stored},
        "provider_options": {"stac_url": stac.stub_catalogue, "collection": "landsat-c2-l2"},
    }


def main(folder, scale, *names):
    side = int(SIDE * float(scale))
    with StacServer(Path(folder), latency=LATENCY) as stac:
        stac.page_size = 100
        for seed in range(DISTINCT):
            if not (stac.files / f"set-{seed}/qa_pixel.tif").exists():
                write_files(stac.files / f"set-{seed}", side, seed)
        stac.items += [item(stac, number, side) for number in range(max(SCENES.values()))]
        for name in names:
            (stac.folder / f"{name}.json").write_text(json.dumps(request(stac, name, side)))
        print("ready", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Synthetic scenes of Sentinel-1, HLS and a collection that needs a band mapping."""

import numpy as np
import rasterio
import shapely

from patchmill import core

from .inputs import write_raster, write_vectors
from .running import make
from .scenes import COG, CRS, NORTH, WEST, SyntheticScene, _item, _publish, _seeded_rng, _transform
from .stac_server import paths

RADAR_NODATA, HLS_NODATA = -32768, -9999
# Fmask values, all with some aerosol bits.
HLS_CLEAR, HLS_WATER, HLS_CLOUD, HLS_SHADOW, HLS_FILL = 64, 96, 66, 136, 255
HLS_KEYS = {"S30": ("B04", "B05", "B08", "B8A", "B11"), "L30": ("B04", "B05", "B06", "B11")}


def serve(stac, item_id, key, values, grid, crs=CRS, *, scales=None, offsets=None, **options):
    """Write a COG where `stac` serves it, and return its asset. `grid` is its transform."""

    def declare(dataset):
        dataset.scales = scales or dataset.scales
        dataset.offsets = offsets or dataset.offsets

    path = stac.files / item_id / f"{key}.tif"
    write_raster(path, values, grid, crs, edit=declare, **COG | options)
    return {
        "href": f"{stac.url}/files/{item_id}/{key}.tif",
        "type": "image/tiff",
        "roles": ["data"],
    }


def radar(stac, day, direction="ascending", *, bands=("vv", "vh"), side=128, empty=None, mean=0.1):
    """Serve a Sentinel-1 RTC scene of speckled linear power. `empty` is a slice."""
    name = f"S1A_IW_GRDH_{day.replace('-', '')}_{direction}_rtc"
    rng, grid = _seeded_rng(name), _transform((WEST, NORTH), 10)
    arrays = {key: rng.gamma(4.4, mean / 4.4, (side, side)).astype("float32") for key in bands}
    properties = {
        "platform": "SENTINEL-1A",
        "proj:transform": list(grid),
        "sar:polarizations": [key.upper() for key in bands],
        "sat:orbit_state": direction,
        "sat:relative_orbit": 44 if direction == "ascending" else 51,
    }
    item = _item(name, "sentinel-1-rtc", day, properties)
    item["properties"]["datetime"] = f"{day}T{17 if direction == 'ascending' else 5:02}:00:00Z"
    for key, values in arrays.items():
        if empty:
            values[empty] = RADAR_NODATA
        item["assets"][key] = serve(stac, name, key, values, grid, nodata=RADAR_NODATA)
    return _publish(stac, SyntheticScene(item, arrays, CRS, grid), np.ones((side, side), bool))


def hls(stac, day, kind="S30", *, tile="33TWM", crs=CRS, corner=(WEST, NORTH), cloud=None, keys=()):
    """Serve an HLS granule with negative values, a cloud, its shadow, and no data in two rows."""
    name = f"HLS.{kind}.T{tile}.{day.replace('-', '')}T100000.v2.0"
    rng, grid, shape = _seeded_rng(name), _transform(corner, 30), (64, 64)
    arrays = {key: rng.integers(-200, 4000, shape, "int16") for key in keys or HLS_KEYS[kind]}
    arrays.pop("Fmask", None)
    fmask = rng.choice(np.array([HLS_CLEAR, HLS_WATER], "uint8"), shape)
    if cloud:
        fmask[cloud] = rng.choice([HLS_CLOUD, HLS_SHADOW], fmask[cloud].shape)
    fmask[20:22] = HLS_FILL
    properties = {"platform": "landsat-9" if kind == "L30" else "sentinel-2b", "eo:cloud_cover": 9}
    item = _item(name, f"hls2-{kind.lower()}", day, properties)
    for key, values in arrays.items():
        values[20:22] = HLS_NODATA
        item["assets"][key] = serve(
            stac, name, key, values, grid, crs, nodata=HLS_NODATA, scales=[0.0001]
        )
    item["assets"]["Fmask"] = serve(stac, name, "Fmask", fmask, grid, crs, nodata=HLS_FILL)
    scene = SyntheticScene(item, arrays | {"Fmask": fmask}, crs, grid)
    return _publish(stac, scene, np.ones(shape, bool))


def other(stac, day, arrays, *, in_item=None, in_file=None, grid=None, crs=CRS):
    """Serve an item of the collection `other`.

    `in_item` holds each asset's STAC fields, and `in_file` its file's nodata, scales and offsets.
    """
    name, grid = f"other-{day}", grid or _transform((WEST, NORTH), 10)
    item = _item(name, "other", day, {"proj:transform": list(grid)})
    for key, values in arrays.items():
        asset = serve(stac, name, key, values, grid, crs, **(in_file or {}).get(key, {}))
        item["assets"][key] = asset | (in_item or {}).get(key, {})
    observed = np.ones(values.shape[-2:], bool)
    return _publish(stac, SyntheticScene(item, arrays, crs, grid), observed)


def stored(path):
    with rasterio.open(path) as file:
        return file.read()


def cut_all(stac, fetched, *, pair=(), update=False, **settings):
    """Cut an archive's first grid into one labelled patch. Return the outcome and that patch.

    `settings` are keys of `imagery`. `pair` holds those of before and after, for a change task.
    """
    with rasterio.open(paths(fetched)[0]) as file:
        area, crs, side = shapely.box(*file.bounds), file.crs.to_wkt(), file.width
    labels = stac.folder / "all.gpkg"
    if not labels.exists():
        write_vectors(labels, [area], crs)
    imagery = {"type": "archive", "path": fetched.folder} | settings
    keys = {"imagery": imagery, "labels": {"path": labels}, "sampler": {"patch_size": side}}
    if pair:
        sides = zip(("before", "after"), pair, strict=True)
        keys |= {"task": "change", "imagery": [imagery | {"name": n} | s for n, s in sides]}
    outcome = make(stac.folder, overwrite=not update, update=update, **keys)
    return outcome, core.open_dataset(outcome.folder)[0]

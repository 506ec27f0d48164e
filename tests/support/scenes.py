"""Synthetic scenes: seeded COGs, with STAC items like those of the real catalogues."""

import hashlib
from typing import NamedTuple

import numpy as np
import rasterio
import shapely
from rasterio import Affine

from .inputs import in_crs, write_raster

CRS, WEST, NORTH, SIDE = "EPSG:32633", 499_980, 5_200_020, 600
CLEAR, BARE, CLOUD, SHADOW = 4, 5, 9, 3
UNCLEAR = {"earthsearch:boa_offset_applied": False}  # a record that leaves the offset open
LANDSAT_CLEAR, LANDSAT_CLOUD, LANDSAT_SHADOW = 21824, 22280, 23888
SENTINEL_SIZES = {"blue": 1, "green": 1, "red": 1, "nir": 1, "swir16": 2, "swir22": 2}
LANDSAT_KEYS = ("blue", "green", "red", "nir08", "swir16", "swir22")
COG = {
    "driver": "COG",
    "blocksize": 128,
    "compress": "deflate",
    "predictor": 2,
    "resampling": "nearest",
    "level": 1,
}
JPEG_2000 = {"driver": "JP2OpenJPEG", "codec": "JP2", "reversible": "yes", "quality": 100}
CONUS = "+proj=aea +lat_1=29.5 +lat_2=45.5 +lat_0=23 +lon_0=-96 +datum=WGS84"
H003V004 = (-2_115_585, 2_714_805)


class SyntheticScene(NamedTuple):
    item: dict
    arrays: dict  # by asset, on the finest asset's grid
    crs: str
    transform: Affine

    @property
    def id(self):
        return self.item["id"]

    def values_on(self, path, key):
        """Return an asset's values on the grid of a file, which lies within the scene."""
        with rasterio.open(path) as dataset:
            col, row = np.round(~self.transform * (dataset.transform * (0, 0)), 6)
            assert (col % 1, row % 1, dataset.res[0]) == (0, 0, self.transform.a)
            return self.arrays[key][int(row) :, int(col) :][: dataset.height, : dataset.width]


def pixels(left, top, right, bottom, size=10):
    """Return a rectangle in map units, from pixel positions in the default scene."""
    return shapely.box(
        WEST + size * left, NORTH - size * bottom, WEST + size * right, NORTH - size * top
    )


def degrees(shape, crs=CRS):
    return in_crs(np.array([shape.segmentize(shape.length / 40)]), "EPSG:4326", crs)[0]


def degree_box(*edges):
    """Return a recipe's region, from pixel positions in the default scene."""
    bounds = degrees(pixels(*edges)).bounds
    return dict(zip(("west", "south", "east", "north"), bounds, strict=True))


def corners(shape, crs=CRS):
    """Return a request's `aoi` around a shape."""
    west, south, east, north = degrees(shape, crs).bounds
    return {"upper_left": [west, north], "lower_right": [east, south]}


def sentinel(
    stac,
    day,
    *,
    tile="33TWM",
    name=None,
    crs=CRS,
    corner=(WEST, NORTH),
    side=SIDE,
    clouds=(),
    empty=None,
    lowest=200,
    empty_band=None,
    bands=("blue", "green", "red", "nir"),
    properties=(),
    **storage,
):
    """Serve a Sentinel-2 scene. `clouds` and `empty` are slices with even bounds."""
    name = name or f"S2A_{tile}_{day.replace('-', '')}_0_L2A"
    rng = _seeded_rng(name)
    scl = np.full((side, side), CLEAR, "uint8")
    for number, where in enumerate(clouds):
        scl[where] = (CLOUD, SHADOW)[number % 2]
    if empty:
        scl[empty] = 0
    arrays = {"scl": scl}
    for key in bands:
        size = SENTINEL_SIZES[key]
        stored = rng.integers(lowest, 4000, (side // size,) * 2, "uint16")
        arrays[key] = stored.repeat(size, 0).repeat(size, 1) * (scl > 0) * (key != empty_band)
    properties = {
        "platform": "sentinel-2a",
        "grid:code": f"MGRS-{tile}",
        "s2:processing_baseline": "05.09",
        "s2:datatake_id": f"GS2A_{day.replace('-', '')}T100031_042523_N05.09",
        "earthsearch:boa_offset_applied": True,
        "eo:cloud_cover": 100 * float(np.isin(scl, (CLOUD, SHADOW)).mean()),
    } | dict(properties)
    scene = SyntheticScene(
        _item(name, "sentinel-2-l2a", day, properties), arrays, crs, _transform(corner, 10)
    )
    declared = {"raster:bands": [{"scale": 0.0001, "offset": -0.1}]}
    for key in arrays:
        store(
            stac,
            scene,
            key,
            SENTINEL_SIZES.get(key, 2),
            declared if key != "scl" else {},
            **storage,
        )
    return _publish(stac, scene, scl > 0)


def uniform_sentinel(stac, day, properties=(), *, tile="33TWM", scl=CLEAR, **bands):
    """Serve a Sentinel-2 scene of 64 by 64 pixels. Each band is one stored value, or an array."""
    scene = sentinel(stac, day, tile=tile, side=64, bands=bands, properties=properties)
    for key, values in (bands | {"scl": scl}).items():
        scene.arrays[key][:] = values
        store(stac, scene, key, SENTINEL_SIZES.get(key, 2), scene.item["assets"][key])
    return scene


def landsat(
    stac,
    day,
    *,
    number=8,
    name=None,
    collection="landsat-c2-l2",
    crs=CRS,
    corner=(WEST - 15, NORTH + 15),
    side=200,
    clouds=(),
    properties=(),
    **storage,
):
    name = name or f"L{'TTTECC'[number - 4]}0{number}_L2SP_190028_{day.replace('-', '')}_02_T1"
    rng = _seeded_rng(name)
    arrays = {key: rng.integers(7500, 20000, (side, side), "uint16") for key in LANDSAT_KEYS}
    arrays["qa_pixel"] = np.full((side, side), LANDSAT_CLEAR, "uint16")
    for index, where in enumerate(clouds):
        arrays["qa_pixel"][where] = (LANDSAT_CLOUD, LANDSAT_SHADOW)[index % 2]
    properties = {"platform": f"landsat-{number}", "eo:cloud_cover": 5} | dict(properties)
    scene = SyntheticScene(
        _item(name, collection, day, properties), arrays, crs, _transform(corner, 30)
    )
    for key in arrays:
        store(stac, scene, key, 1, {}, **storage)
    return _publish(stac, scene, arrays["qa_pixel"] > 0)


def ard(
    stac,
    day,
    platform="LC08",
    *,
    made_on="20240101",
    h=3,
    v=4,
    region="CU",
    crs=CONUS,
    corner=H003V004,
):
    """Serve a Landsat ARD scene, whose files cover one corner of the tile."""
    properties = {
        "platform": f"LANDSAT_{platform[-1]}",
        "landsat:grid_region": region,
        "landsat:grid_horizontal": f"{h:02}",
        "landsat:grid_vertical": f"{v:02}",
        "landsat:fill": 99.8,
    }
    name = f"{platform}_{region}_{h:03}{v:03}_{day.replace('-', '')}_{made_on}_02_SR"
    return landsat(
        stac,
        day,
        name=name,
        collection="landsat-c2ard-sr",
        crs=crs,
        corner=corner,
        properties=properties,
        checksums=True,
        root=f"{stac.url}/tile",
    )


def store(stac, scene, key, size, declared, *, root=None, checksums=False, form=None):
    """Write an asset's file where `stac` serves it. `root` is the start of its link."""
    path, transform = stac.files / scene.id / f"{key}.tif", scene.transform * Affine.scale(size)
    values = scene.arrays[key][::size, ::size]
    options = COG if form is None else form
    if values.dtype == "uint8":
        options = {name: value for name, value in options.items() if name != "nbits"}
    write_raster(path, values, transform, scene.crs, **options)
    asset = {
        "href": f"{root or f'{stac.url}/files'}/{scene.id}/{key}.tif",
        "type": "image/tiff; application=geotiff; profile=cloud-optimized",
        "roles": ["data"],
        "proj:shape": list(values.shape),
        "proj:transform": list(transform)[:6],
    }
    if checksums:
        asset["file:checksum"] = f"1220{hashlib.sha256(path.read_bytes()).hexdigest()}"
    scene.item["assets"][key] = asset | declared


def _seeded_rng(name):
    return np.random.default_rng(list(name.encode()))


def _transform(corner, size):
    return Affine(size, 0, corner[0], 0, -size, corner[1])


def _item(name, collection, day, properties):
    known = {key: value for key, value in properties.items() if value is not None}
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": ["https://stac-extensions.github.io/projection/v1.1.0/schema.json"],
        "id": name,
        "collection": collection,
        "properties": {"datetime": f"{day}T10:07:54.167000Z"} | known,
        "links": [],
        "assets": {},
    }


def _publish(stac, scene, observed):
    rows, cols = (np.flatnonzero(observed.any(axis)) for axis in (1, 0))
    edges = (*scene.transform * (cols[0], rows[-1] + 1), *scene.transform * (cols[-1] + 1, rows[0]))
    outline = degrees(shapely.box(*edges), scene.crs)
    scene.item.update(geometry=outline.__geo_interface__, bbox=list(outline.bounds))
    has_epsg = scene.crs.startswith("EPSG:")
    scene.item["properties"]["proj:epsg"] = int(scene.crs[5:]) if has_epsg else None
    stac.items.append(scene.item)
    return scene

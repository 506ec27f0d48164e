"""Synthetic scenes: seeded COGs, with records in the form that the catalogues use."""

import hashlib
from typing import NamedTuple

import numpy as np
import rasterio
import shapely
from rasterio import Affine

from .inputs import in_crs, write_raster

CRS, WEST, NORTH, SIDE = "EPSG:32633", 499_980, 5_200_020, 600
CLEAR, CLOUD, SHADOW = 4, 9, 3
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


class Made(NamedTuple):
    item: dict
    numbers: dict  # by asset, on the grid of the finest
    crs: str
    transform: Affine

    @property
    def id(self):
        return self.item["id"]

    def under(self, path, key):
        """Return an asset's values on the grid of a file, which lies within the scene."""
        with rasterio.open(path) as dataset:
            col, row = np.round(~self.transform * (dataset.transform * (0, 0)), 6)
            assert (col % 1, row % 1, dataset.res[0]) == (0, 0, self.transform.a)
            return self.numbers[key][int(row) :, int(col) :][: dataset.height, : dataset.width]


def pixels(left, top, right, bottom, size=10):
    """A rectangle on the map, from pixel positions in the usual scene."""
    return shapely.box(
        WEST + size * left, NORTH - size * bottom, WEST + size * right, NORTH - size * top
    )


def degrees(shape, crs=CRS):
    return in_crs(np.array([shape.segmentize(shape.length / 40)]), "EPSG:4326", crs)[0]


def degree_box(*edges):
    """A recipe's region, from pixel positions in the usual scene."""
    bounds = degrees(pixels(*edges)).bounds
    return dict(zip(("west", "south", "east", "north"), bounds, strict=True))


def corners(shape, crs=CRS):
    west, south, east, north = degrees(shape, crs).bounds
    return {"upper_left": [west, north], "lower_right": [east, south]}


def sentinel(
    sky,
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
    """`clouds` and `empty` are slices, with even edges."""
    name = name or f"S2A_{tile}_{day.replace('-', '')}_0_L2A"
    rng = _seeded(name)
    scl = np.full((side, side), CLEAR, "uint8")
    for number, where in enumerate(clouds):
        scl[where] = (CLOUD, SHADOW)[number % 2]
    if empty:
        scl[empty] = 0
    numbers = {"scl": scl}
    for key in bands:
        size = SENTINEL_SIZES[key]
        own = rng.integers(lowest, 4000, (side // size,) * 2, "uint16")
        numbers[key] = own.repeat(size, 0).repeat(size, 1) * (scl > 0) * (key != empty_band)
    properties = {
        "platform": "sentinel-2a",
        "grid:code": f"MGRS-{tile}",
        "s2:processing_baseline": "05.09",
        "s2:datatake_id": f"GS2A_{day.replace('-', '')}T100031_042523_N05.09",
        "earthsearch:boa_offset_applied": True,
        "eo:cloud_cover": 100 * float(np.isin(scl, (CLOUD, SHADOW)).mean()),
    } | dict(properties)
    made = Made(_item(name, "sentinel-2-l2a", day, properties), numbers, crs, _at(corner, 10))
    declared = {"raster:bands": [{"scale": 0.0001, "offset": -0.1}]}
    for key in numbers:
        store(
            sky, made, key, SENTINEL_SIZES.get(key, 2), declared if key != "scl" else {}, **storage
        )
    return _published(sky, made, scl > 0)


def landsat(
    sky,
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
    rng = _seeded(name)
    numbers = {key: rng.integers(7500, 20000, (side, side), "uint16") for key in LANDSAT_KEYS}
    numbers["qa_pixel"] = np.full((side, side), LANDSAT_CLEAR, "uint16")
    for index, where in enumerate(clouds):
        numbers["qa_pixel"][where] = (LANDSAT_CLOUD, LANDSAT_SHADOW)[index % 2]
    properties = {"platform": f"landsat-{number}", "eo:cloud_cover": 5} | dict(properties)
    made = Made(_item(name, collection, day, properties), numbers, crs, _at(corner, 30))
    for key in numbers:
        store(sky, made, key, 1, {}, **storage)
    return _published(sky, made, numbers["qa_pixel"] > 0)


def ard(
    sky,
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
    """A synthetic record in the form of the USGS's. Its files cover one corner of the tile."""
    properties = {
        "platform": f"LANDSAT_{platform[-1]}",
        "landsat:grid_region": region,
        "landsat:grid_horizontal": f"{h:02}",
        "landsat:grid_vertical": f"{v:02}",
        "landsat:fill": 99.8,
    }
    name = f"{platform}_{region}_{h:03}{v:03}_{day.replace('-', '')}_{made_on}_02_SR"
    return landsat(
        sky,
        day,
        name=name,
        collection="landsat-c2ard-sr",
        crs=crs,
        corner=corner,
        properties=properties,
        checksums=True,
        root=f"{sky.url}/tile",
    )


def store(sky, made, key, size, declared, *, root=None, checksums=False, form=None):
    """Write an asset's file where `sky` serves it. `root` is the start of its link."""
    path, transform = sky.files / made.id / f"{key}.tif", made.transform * Affine.scale(size)
    values = made.numbers[key][::size, ::size]
    options = COG if form is None else form
    if values.dtype == "uint8":
        options = {name: value for name, value in options.items() if name != "nbits"}
    write_raster(path, values, transform, made.crs, **options)
    asset = {
        "href": f"{root or f'{sky.url}/files'}/{made.id}/{key}.tif",
        "type": "image/tiff; application=geotiff; profile=cloud-optimized",
        "roles": ["data"],
        "proj:shape": list(values.shape),
        "proj:transform": list(transform)[:6],
    }
    if checksums:
        asset["file:checksum"] = f"1220{hashlib.sha256(path.read_bytes()).hexdigest()}"
    made.item["assets"][key] = asset | declared


def _seeded(name):
    return np.random.default_rng(list(name.encode()))


def _at(corner, size):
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


def _published(sky, made, observed):
    rows, cols = (np.flatnonzero(observed.any(axis)) for axis in (1, 0))
    edges = (*made.transform * (cols[0], rows[-1] + 1), *made.transform * (cols[-1] + 1, rows[0]))
    outline = degrees(shapely.box(*edges), made.crs)
    made.item.update(geometry=outline.__geo_interface__, bbox=list(outline.bounds))
    is_coded = made.crs.startswith("EPSG:")
    made.item["properties"]["proj:epsg"] = int(made.crs[5:]) if is_coded else None
    sky.items.append(made.item)
    return made

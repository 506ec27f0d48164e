"""A stand-in for Planetary Computer's tiled collections: a search, tokens and signed files.

The items are synthetic. With real records at hand, `use_records` makes them copies of those.
"""

import copy
import json
import zlib
from datetime import datetime, timedelta, timezone

import numpy as np
import rasterio
import shapely
from rasterio import Affine
from rasterio.warp import Resampling, reproject

from patchmill.core.catalog.providers import planetary_computer
from patchmill.core.inspect.describe import write_card

from .scenes import CRS, NORTH, WEST, degrees
from .server import Response, file_response

WORLDCOVER, IO, CDL, DEM = "esa-worldcover", "io-lulc-annual-v02", "usda-cdl", "cop-dem-glo-30"
TOKEN = "se=2099&sig=s3cr3tS1gnature"
ASSETS = {WORLDCOVER: "map", IO: "data", CDL: "cropland", DEM: "data", "naip": "image"}
RECORDS = {
    WORLDCOVER: "stand-ins/stactools_esa-worldcover.json",
    IO: "pc_io-lulc-annual-v02.json",
    CDL: "stand-ins/stactools_usda-cdl.json",
    DEM: "pc_cop-dem-glo-30.json",
    "naip": "pc_naip.json",
}
CLASSES = {
    WORLDCOVER: {10: "Tree cover", 40: "Cropland", 50: "Built-up", 80: "Permanent water bodies"},
    IO: {0: "No Data", 1: "Water", 2: "Trees", 5: "Crops", 10: "Clouds"},
    CDL: {1: "Corn", 5: "Soybeans", 81: "Clouds/No Data", 176: "Grassland/Pasture"},
}


def _template(collection):
    asset, classes = {}, CLASSES.get(collection, {}).items()
    if collection == IO:
        asset["file:values"] = [{"values": [value], "summary": name} for value, name in classes]
    elif classes:
        key = "color-hint" if collection == WORLDCOVER else "color_hint"
        asset["classification:classes"] = [
            {
                "value": value,
                "description": name,
                key: "006400" if value == 10 else f"FA{value:02X}00",
            }
            for value, name in classes
        ]
    return {"collection": collection, "properties": {}, "assets": {ASSETS[collection]: asset}}


class LayerService:
    """Adds the collections to a StacServer, and makes it the default catalogue."""

    def __init__(self, server, monkeypatch):
        self.server, self.items, self.paths = server, [], {}
        self.catalogue, self.needs_token = f"{server.url}/layers", True
        self._templates = {collection: _template(collection) for collection in ASSETS}
        server.routes |= {"/layers/": self._search, "/sas/": self._token, "/blob/": self._file}
        monkeypatch.setattr(planetary_computer.PlanetaryComputer, "stac_url", self.catalogue)
        monkeypatch.setattr(planetary_computer, "TOKEN_URL", f"{server.url}/sas")
        monkeypatch.setattr(planetary_computer, "BLOB_DOMAIN", "127.0.0.1")
        monkeypatch.delenv(planetary_computer.KEY_VARIABLE, raising=False)

    def use_records(self, folder):
        self._templates = {
            c: json.loads((folder / name).read_text()) for c, name in RECORDS.items()
        }

    def add(self, collection, name, year, values, crs, transform, properties=(), **options):
        """Serve one tile. `values` is (bands, height, width)."""
        path = self.paths[name] = self.server.folder / f"{name}.tif"
        count, height, width = values.shape
        layout = {"tiled": True, "blockxsize": 128, "blockysize": 128, "compress": "deflate"}
        with rasterio.open(
            path,
            "w",
            "GTiff",
            width,
            height,
            count,
            crs,
            transform,
            values.dtype,
            **layout,
            **options,
        ) as file:
            file.write(values)
            footprint = degrees(shapely.box(*file.bounds), crs)
        item = copy.deepcopy(self._templates[collection])
        item |= {"id": name, "bbox": footprint.bounds, "links": []}
        item["geometry"] = shapely.geometry.mapping(footprint)
        item["assets"][ASSETS[collection]]["href"] = f"{self.server.url}/blob/{name}"
        item["properties"] |= _dates(collection, year) | dict(properties)
        self.items.append(item)

    def add_cover(self, collection, year, *, crs=CRS, corner=(WEST, NORTH), size=10, **options):
        """Serve 600 by 600 pixels of seeded classes and NoData, as two tiles side by side."""
        rng = np.random.default_rng(zlib.crc32(f"{collection} {year} {crs} {options}".encode()))
        codes = np.array([0, *CLASSES[collection]], "uint8")
        values = rng.choice(codes, (1, 40, 40)).repeat(15, 1).repeat(15, 2)
        prefix = options.pop("name", f"{collection}_{year}")
        for col in (0, 300):
            transform = Affine(size, 0, corner[0] + col * size, 0, -size, corner[1])
            tile = values[..., col : col + 300]
            self.add(collection, f"{prefix}_{col}", year, tile, crs, transform, **options)
        return [self.paths[f"{prefix}_{col}"] for col in (0, 300)]

    def _search(self, request):
        query = request.json
        found = [
            item
            for item in self.items
            if item["collection"] in query["collections"]
            and shapely.box(*query["bbox"]).intersects(shapely.box(*item["bbox"]))
        ]
        return Response(200, {"features": found})

    def _token(self, request):
        expiry = datetime.now(timezone.utc) + timedelta(minutes=45)
        return Response(200, {"msft:expiry": expiry.isoformat(), "token": TOKEN})

    def _file(self, request):
        if self.needs_token and not request.target.endswith(TOKEN):
            return Response(409)
        return file_response(request, self.paths[request.path.split("/")[-1]])


def _dates(collection, year):
    if collection == DEM:
        return {"datetime": "2021-04-22T00:00:00Z"}
    if collection == "naip":  # flights in the south can end in the next year
        return {"datetime": f"{year + 1}-01-05T16:00:00Z", "naip:year": str(year)}
    end = f"{year + 1}-01-01T00:00:00Z" if collection == IO else f"{year}-12-31T23:59:59Z"
    dates = {"datetime": None, "start_datetime": f"{year}-01-01T00:00:00Z", "end_datetime": end}
    return dates | ({"usda_cdl:type": "cropland"} if collection == CDL else {})


def credits_of(folder):
    """Return the Attribution section of a dataset's card."""
    write_card(folder, force=True)
    return (folder / "README.md").read_text("utf-8").partition("## Attribution")[2]


def gdal_classes(paths, crs, transform, size):
    """Return what GDAL's nearest neighbour reads from tiles on a square grid; 0 where none is."""
    result = np.zeros((size, size), "uint8")
    for path in paths:
        with rasterio.open(path) as file:
            keys = {"src_nodata": 0, "dst_nodata": 0, "init_dest_nodata": False}
            keys |= {"dst_crs": crs, "dst_transform": transform, "resampling": Resampling.nearest}
            reproject(rasterio.band(file, 1), result, **keys)
    return result

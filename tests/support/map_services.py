"""A real WMS and fake WMTS and ArcGIS servers, whose pixel values encode their own position."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
import rasterio
from qgis.core import QgsDataSourceUri, QgsRasterLayer

from .server import Response, Server
from .tiles import (
    CORNER,
    HALF_WORLD,
    TILE_METRES,
    TILE_TRANSFORM,
    ZOOM,
    TileServer,
    X,
    Y,
    encoded,
    positions,
    region,
)

PIXEL = TILE_METRES / 256
HEIGHT, WIDTH = 768, 1024
BOUNDS = CORNER[0], CORNER[1] - HEIGHT * PIXEL, CORNER[0] + WIDTH * PIXEL, CORNER[1]
HOLE = np.s_[100:180, 300:620]

MAP_FILE = """MAP
  NAME "map" EXTENT {extent} MAXSIZE 4096 PROJECTION "init=epsg:3857" END
  WEB METADATA "wms_enable_request" "*" "wms_srs" "EPSG:3857 EPSG:4326"
    "wms_title" "map" "wms_onlineresource" "{url}" END END
  LAYER NAME "ortho" TYPE RASTER STATUS ON DATA "{image}" PROJECTION "init=epsg:3857" END END
END"""
CAPABILITIES = """<Capabilities xmlns="http://www.opengis.net/wmts/1.0" version="1.0.0"
  xmlns:ows="http://www.opengis.net/ows/1.1"><Contents><Layer><ows:Title>ortho</ows:Title>
  <ows:WGS84BoundingBox><ows:LowerCorner>-180 -85</ows:LowerCorner>
  <ows:UpperCorner>180 85</ows:UpperCorner></ows:WGS84BoundingBox>
  <ows:Identifier>ortho</ows:Identifier><Style><ows:Identifier>default</ows:Identifier></Style>
  <Format>image/png</Format><TileMatrixSetLink><TileMatrixSet>web</TileMatrixSet></TileMatrixSetLink>
  <ResourceURL format="image/png" resourceType="tile"
    template="{url}/{{TileMatrix}}/{{TileCol}}/{{TileRow}}.png"/></Layer>
  <TileMatrixSet><ows:Identifier>web</ows:Identifier><ows:SupportedCRS>EPSG:3857</ows:SupportedCRS>
  {levels}</TileMatrixSet></Contents></Capabilities>"""
LEVEL = f"""<TileMatrix><ows:Identifier>{{zoom}}</ows:Identifier>
  <ScaleDenominator>{{scale!r}}</ScaleDenominator>
  <TopLeftCorner>{-HALF_WORLD} {HALF_WORLD}</TopLeftCorner>
  <TileWidth>256</TileWidth><TileHeight>256</TileHeight>
  <MatrixWidth>{{count}}</MatrixWidth><MatrixHeight>{{count}}</MatrixHeight></TileMatrix>"""


def write_positions(path, transform=TILE_TRANSFORM):
    """Write the first tiles as a GeoTIFF with a transparent hole."""
    alpha = np.full((HEIGHT, WIDTH), 255, "uint8")
    alpha[HOLE] = 0
    rgba = np.dstack([positions(Y * 256, X * 256, HEIGHT, WIDTH), alpha]).transpose(2, 0, 1)
    options = {"photometric": "RGB", "alpha": "YES"}
    with rasterio.open(
        path, "w", "GTiff", WIDTH, HEIGHT, 4, "EPSG:3857", transform, "uint8", **options
    ) as file:
        file.write(rgba)
    return path


def web_layer(name="Ortho", provider="wms", **keys):
    uri = QgsDataSourceUri()
    for key, value in keys.items():
        uri.setParam(key, str(value))
    layer = QgsRasterLayer(bytes(uri.encodedUri()).decode(), name, provider)
    assert layer.isValid(), layer.error().summary()
    return layer


def xyz_layer(server, **keys):
    return web_layer(**{"type": "xyz", "url": server.template, "zmax": 19} | keys)


class MapServer(Server):
    """MapServer's CGI program behind the test server, so that faults can be injected."""

    def __init__(self, folder, key="none"):
        if not shutil.which("mapserv"):
            pytest.skip("MapServer is not installed")
        super().__init__({"/": self._run})
        self.address, self._folder = f"{self.url}/wms?key={key}&", folder
        image, extent = write_positions(folder / "served.tif"), " ".join(map(repr, BOUNDS))
        text = MAP_FILE.format(extent=extent, url=self.address, image=image)
        (folder / "map.map").write_text(text)
        (folder / "map.conf").write_text(f'CONFIG ENV MS_MAPFILE "{folder}/map.map" END END')

    def layer(self, kind="png"):
        keys = {"layers": "ortho", "styles": "", "format": f"image/{kind}", "crs": "EPSG:3857"}
        return web_layer(url=self.address, **keys)

    def _run(self, request):
        environment = {
            "PATH": os.environ["PATH"],
            "MAPSERVER_CONFIG_FILE": str(self._folder / "map.conf"),
            "REQUEST_METHOD": "GET",
            "QUERY_STRING": urlsplit(request.target).query,
        }
        done = subprocess.run(["mapserv"], env=environment, capture_output=True, check=True)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        return Response(200, body, [line.split(": ", 1) for line in head.decode().splitlines()])


class Wmts(TileServer):
    def __init__(self):
        super().__init__()
        levels = (
            LEVEL.format(zoom=zoom, scale=PIXEL * 2 ** (ZOOM - zoom) / 0.00028, count=2**zoom)
            for zoom in range(16, 21)
        )
        text = CAPABILITIES.format(url=self.url, levels="".join(levels)).encode()
        self.routes = {"/WMTSCapabilities.xml": lambda _: Response(200, text)} | self.routes

    def layer(self):
        keys = {"layers": "ortho", "styles": "default", "format": "image/png", "crs": "EPSG:3857"}
        return web_layer(url=f"{self.url}/WMTSCapabilities.xml", tileMatrixSet="web", **keys)


class ArcGis(Server):
    """An ArcGIS MapServer that exports any bounding box."""

    def __init__(self):
        super().__init__({"/MapServer/export": self._export, "/MapServer": self._metadata})

    def layer(self):
        source = f"format='png' layer='0' url='{self.url}/MapServer'"
        return QgsRasterLayer(source, "Ortho", "arcgismapserver")

    def _metadata(self, _):
        crs = {"spatialReference": {"wkid": 3857, "latestWkid": 3857}}
        extent = dict(zip(("xmin", "ymin", "xmax", "ymax"), BOUNDS, strict=True)) | crs
        return Response(200, {"name": "a", "extent": extent, "fullExtent": extent, **crs})

    def _export(self, request):
        left, _, _, top = map(float, request.query["bbox"].split(","))
        width, height = map(int, request.query["size"].split(","))
        row, col = round((HALF_WORLD - top) / PIXEL), round((left + HALF_WORLD) / PIXEL)
        return Response(200, encoded(positions(row, col, height, width)))


def mbtiles_layer(path, deeper=0):
    """Write an MBTiles file and return its layer. `deeper` is the number of extra zoom levels."""
    metadata = {"name": "a", "format": "png", "minzoom": ZOOM, "maxzoom": ZOOM + deeper}
    metadata["bounds"] = ",".join(map(repr, region(0, 0, WIDTH, HEIGHT).values()))
    tiles = [
        (ZOOM + n, x, 2 ** (ZOOM + n) - 1 - y, encoded(positions(y * 256, x * 256, 256, 256)))
        for n in range(deeper + 1)
        for x in range(X << n, X + 4 << n)
        for y in range(Y << n, Y + 3 << n)
    ]
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("create table metadata (name text, value text)")
        file.execute("create table tiles (zoom_level, tile_column, tile_row, tile_data)")
        file.executemany("insert into metadata values (?, ?)", metadata.items())
        file.executemany("insert into tiles values (?, ?, ?, ?)", tiles)
    return web_layer(type="mbtiles", url=f"file://{quote(str(path))}")

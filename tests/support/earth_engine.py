"""A fake of Earth Engine's REST API and Google's login, for the real client to talk to."""

import io
import json
import re
import secrets
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qsl

import numpy as np
import shapely
import trustme
from rasterio import Affine

from .ee_expressions import BadRequest, Grid, Image, evaluate, milliseconds, stored_band
from .scenes import degrees
from .server import Response, Server
from .tiles import HALF_WORLD, encoded

PROJECT, SENTINEL = "my-project", "COPERNICUS/S2_SR_HARMONIZED"
REFRESH_TOKEN = "1//r3fr3sh"
JUNK = 12_345  # in masked pixels, since the service does not say what they hold
SENTINEL_BANDS = {"blue": "B2", "green": "B3", "red": "B4", "nir": "B8", "swir16": "B11"}
COARSE = ("B11", "SCL")
OLI = {"blue": 2, "green": 3, "red": 4, "nir08": 5, "swir16": 6, "swir22": 7}
TM = {"blue": 1, "green": 2, "red": 3, "nir08": 4, "swir16": 5, "swir22": 7}
SATELLITES = ("LT04", "LT05", "LE07", "LC08", "LC09")


def refusal(status, message):
    return Response(status, {"error": {"code": status, "message": message}})


class EarthEngine(Server):
    def __init__(self):
        routes = {"/token": self._token, "/$discovery": self._discovery, "/v1/": self._api}
        super().__init__(routes)
        names = (SENTINEL, *(f"LANDSAT/{name}/C02/T1_L2" for name in SATELLITES))
        self.collections = {name: [] for name in names}
        self.tokens, self.maps, self.most_bytes = [], {}, 48 << 20

    def environment(self, home):
        """Return variables for a service account whose key file names this server for tokens."""
        home.mkdir()
        account = {
            "type": "service_account",
            "project_id": PROJECT,
            "client_email": "robot@example.test",
            "private_key": _private_key(),
            "token_uri": f"{self.url}/token",
        }
        (home / "key.json").write_text(json.dumps(account))
        homes = dict.fromkeys(("HOME", "USERPROFILE", "CLOUDSDK_CONFIG"), str(home))
        return homes | {"GOOGLE_APPLICATION_CREDENTIALS": str(home / "key.json")}

    def act_as_metadata_server(self, monkeypatch):
        """Become the only metadata server that Google's client knows, with a login to give."""
        address = self.url.removeprefix("http://")
        monkeypatch.setenv("GCE_METADATA_IP", address)
        monkeypatch.setenv("GCE_METADATA_MTLS_MODE", "none")
        monkeypatch.setattr("google.auth.compute_engine._metadata._GCE_METADATA_HOST", address)
        monkeypatch.setattr("google.auth.compute_engine._metadata._NO_GCE_CHECK", False)
        self.routes["/"] = self._metadata

    @property
    def secrets(self):
        return [*self.tokens, *self.maps, REFRESH_TOKEN]

    def add(self, asset, moment, crs, bands, **properties):
        """Add an image. `bands` holds each band's values and transform, by name."""
        collection, _, index = asset.rpartition("/")
        values, transform = next(iter(bands.values()))
        outline = shapely.box(*transform * (0, len(values)), *transform * (values.shape[1], 0))
        ring = shapely.get_coordinates(degrees(outline, crs)).tolist()
        properties |= {
            "system:index": index,
            "system:time_start": milliseconds(moment),
            "system:footprint": {"type": "LinearRing", "coordinates": ring},
        }
        band_infos = [
            {"id": name, "crs": crs, "crs_transform": list(at)[:6], "dimensions": array.shape[::-1]}
            for name, (array, at) in bands.items()
        ]
        info = {"type": "Image", "id": asset, "bands": band_infos, "properties": properties}
        readers = {name: stored_band(array, crs, at) for name, (array, at) in bands.items()}
        self.collections.setdefault(collection, []).append(Image(readers, info))
        return info

    def add_scene(self, scene, collection=SENTINEL):
        """Add a synthetic scene, with the service's band names and masked where it is empty."""
        known = scene.item["properties"]
        if "scl" in scene.arrays:
            names = SENTINEL_BANDS | {"scl": "SCL"}
            properties = {
                "SPACECRAFT_NAME": "Sentinel-2A",
                "CLOUDY_PIXEL_PERCENTAGE": known["eo:cloud_cover"],
                "MGRS_TILE": known["grid:code"][5:],
                "DATATAKE_IDENTIFIER": known["s2:datatake_id"],
                "PROCESSING_BASELINE": known["s2:processing_baseline"],
                "GENERATION_TIME": 1_700_000_000_000,
            }
        else:
            number, collection = scene.id[3], f"LANDSAT/{scene.id[:4]}/C02/T1_L2"
            names = {key: f"SR_B{n}" for key, n in (OLI if number in "89" else TM).items()}
            names["qa_pixel"] = "QA_PIXEL"
            properties = {
                "SPACECRAFT_ID": f"LANDSAT_{number}",
                "CLOUD_COVER": known["eo:cloud_cover"],
                "LANDSAT_PRODUCT_ID": f"{scene.id[:-6]}_20240101_02_T1",
                "WRS_PATH": 190,
            }
        bands = {}
        for key, values in scene.arrays.items():
            step = 2 if names[key] in COARSE else 1
            masked = np.ma.masked_equal(values[::step, ::step], 0)
            bands[names[key]] = masked, scene.transform * Affine.scale(step)
        return self.add(
            f"{collection}/{scene.id}", known["datetime"], scene.crs, bands, **properties
        )

    def _token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        if "assertion" not in form and form["refresh_token"] != REFRESH_TOKEN:
            return Response(400, {"error": "invalid_grant", "error_description": str(form)})
        return Response(200, self._new_token())

    def _new_token(self):
        self.tokens.append(f"ya29.{secrets.token_hex(8)}")
        return {"access_token": self.tokens[-1], "expires_in": 3600}

    def _metadata(self, request):
        name = request.path.rstrip("/").rpartition("/")[2]
        account = {"email": "machine@example.test", "scopes": []}
        answers = {"": b"", "project-id": PROJECT.encode(), "default": account}
        if (body := self._new_token() if name == "token" else answers.get(name)) is None:
            return Response(404)
        kind = "application/text" if isinstance(body, bytes) else "application/json"
        return Response(200, body, {"Metadata-Flavor": "Google", "Content-Type": kind})

    def _discovery(self, _):
        text = _client_resource("cloud_api_discovery_document.json").replace("v1alpha", "v1")
        return Response(200, text.replace("https://earthengine.googleapis.com", self.url).encode())

    def _api(self, request):
        project, method = re.fullmatch(r"/v1/projects/([^/]+)/(.+)", request.path).groups()
        if tile := re.fullmatch(r"maps/(.+)/tiles/(\d+)/(\d+)/(\d+)", method):
            return self._tile(tile[1], *map(int, tile.groups()[1:]))
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return refusal(401, "Request had invalid authentication credentials.")
        if {project, request.headers.get("X-Goog-User-Project")} != {PROJECT}:
            return refusal(403, f"Project {project} is not registered to use Earth Engine.")
        if method == "algorithms":
            return Response(200, _client_resource("algorithms.json").encode())
        try:
            result = evaluate(request.json["expression"], self.collections)
            if method == "value:compute":
                return Response(200, {"result": result})
            return {"maps": self._map, "image:computePixels": self._pixels}[method](result, request)
        except BadRequest as error:
            return refusal(400, str(error))

    def _map(self, image, _):
        self.maps[name := secrets.token_hex(16)] = image
        return Response(200, {"name": f"projects/{PROJECT}/maps/{name}"})

    def _tile(self, name, zoom, x, y):
        if name not in self.maps:
            return refusal(404, f"Map {name} not found.")
        side = 2 * HALF_WORLD / 2**zoom
        at = Affine(side / 256, 0, x * side - HALF_WORLD, 0, -side / 256, HALF_WORLD - y * side)
        return Response(200, encoded(self.maps[name].first(Grid("EPSG:3857", at, (256, 256)))))

    def _pixels(self, image, request):
        assert request.json["fileFormat"] == "NPY"
        requested = request.json["grid"]
        keys = ("scaleX", "shearX", "translateX", "shearY", "scaleY", "translateY")
        shape = requested["dimensions"]["height"], requested["dimensions"]["width"]
        if max(shape) > 32_768:
            raise BadRequest("Pixel grid dimensions must be less than or equal to 32768.")
        grid = Grid(
            requested["crsCode"], Affine(*map(requested["affineTransform"].get, keys)), shape
        )
        bands = {name: band(grid) for name, band in image.bands.items()}
        if (size := sum(array.nbytes + array.size for array in bands.values())) > self.most_bytes:
            raise BadRequest(
                f"Total request size ({size} bytes) must be less than or equal to that."
            )
        table = np.rec.fromarrays(
            [array.filled(JUNK) for array in bands.values()], names=list(bands)
        )
        np.save(file := io.BytesIO(), table)
        return Response(200, file.getvalue())


@cache
def _private_key():
    return trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()


@cache
def _client_resource(name):
    """Read the service's function list or API description, which the client ships."""
    return (Path(find_spec("ee").origin).parent / "tests" / name).read_text("utf-8")

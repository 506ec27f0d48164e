"""A loopback server of scene files and their catalogue, and requests that point at it."""

import json
import subprocess
import time

import shapely
import yaml

from patchmill import core

from .scenes import corners, pixels
from .server import Response, Server, file_response, free_port, is_listening

AREA = pixels(100, 100, 400, 380)


class StacServer(Server):
    """Serves scenes. `catalogue` is a real STAC API (rustac); `stub_catalogue` can be faulty."""

    def __init__(self, folder, **options):
        super().__init__({"/files/": self.file, "/stac/search": self._search}, **options)
        self.folder, self.files, self.items = folder, folder / "served", []
        self.ranges, self.page_size = True, 3
        self.stub_catalogue = f"{self.url}/stac"
        self._rustac, self._port, self._listed = None, free_port(), None

    def file(self, request):
        return file_response(
            request, self.files.joinpath(*request.path.split("/")[-2:]), ranges=self.ranges
        )

    @property
    def catalogue(self):
        listed = json.dumps({"type": "FeatureCollection", "features": self.items})
        if listed != self._listed:
            self._stop_rustac()
            path, self._listed = self.folder / "catalogue.json", listed
            path.write_text(listed)
            command = ["rustac", "serve", "--create-collections", "-a", f"127.0.0.1:{self._port}"]
            self._rustac = subprocess.Popen([*command, path], stderr=subprocess.DEVNULL)
            while not is_listening(self._port):
                assert self._rustac.poll() is None, "rustac refused the items"
                time.sleep(0.01)
        return f"http://127.0.0.1:{self._port}"

    def request(self, name="scenes", **keys):
        """Write a request file. `keys` replace the defaults, but `output` is merged into them."""
        defaults = {
            "version": 1,
            "provider": "aws_earth_search",
            "sensors": ["sentinel2"],
            "aoi": corners(AREA),
            "time": {"start_year": 2023, "end_year": 2023},
        }
        output = {"dir": name, "bands": ["red", "nir"]} | keys.pop("output", {})
        options = keys.pop("provider_options", {})
        options = options | {"stac_url": options.get("stac_url") or self.catalogue}
        request = defaults | keys | {"output": output, "provider_options": options}
        path = self.folder / f"{name}.yaml"
        path.write_text(yaml.safe_dump(json.loads(json.dumps(request, default=str))))
        return path

    def fetch(self, name="scenes", *, retry_failed=False, **keys):
        request = core.load_request(self.request(name, **keys))
        return core.fetch_scenes(request, retry_failed=retry_failed)

    def _search(self, request):
        """Respond in pages as Earth Search does: the last page with items still has a link."""
        query = request.json
        start, end = query["datetime"].split("/")
        found = [
            item
            for item in self.items
            if item["collection"] in query["collections"]
            and start[:10] <= item["properties"]["datetime"][:10] <= end[:10]
            and shapely.box(*query["bbox"]).intersects(shapely.box(*item["bbox"]))
            and all(item["properties"].get(k) == v["eq"] for k, v in query.get("query", {}).items())
        ]
        page = found[query.get("next", 0) :][: min(self.page_size, query["limit"])]
        link = {"rel": "next", "href": f"{self.stub_catalogue}/search", "method": "POST"}
        link |= {"merge": False, "body": query | {"next": query.get("next", 0) + len(page)}}
        return Response(200, {"features": page, "links": [link] if page else []})

    def _stop_rustac(self):
        if self._rustac:
            self._rustac.kill()
            self._rustac.wait()
            while is_listening(self._port):  # on Windows the server ends just after its launcher
                time.sleep(0.01)

    def __exit__(self, *details):
        self._stop_rustac()
        super().__exit__(*details)


def rows(fetched, status="acquired"):
    return list(core.open_archive(fetched.folder).items(status))


def paths(fetched, band_set="bands"):
    return [path for path, _, _ in core.open_archive(fetched.folder).files(band_set)]

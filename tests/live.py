"""`make test-live`: one small scene from each real service. It needs the internet."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio

from patchmill import core
from patchmill.core.catalog.registry import provider_class

EARTH_SEARCH = provider_class("aws_earth_search").stac_url
# The provider, the sensor, its options, and whether it needs a login.
CHECKS = (
    ("planetary_computer", "sentinel2", {}, False),
    ("planetary_computer", "landsat", {}, False),
    ("aws_earth_search", "sentinel2", {}, False),
    ("aws_earth_search", "landsat", {}, True),
    ("usgs_ard", "landsat", {}, True),
    ("cdse", "sentinel2", {}, True),
    ("gee", "sentinel2", {}, True),
    ("gee", "landsat", {}, True),
    ("stac", "sentinel2", {"stac_url": EARTH_SEARCH, "collection": "sentinel-2-c1-l2a"}, False),
)


def request(folder, provider, sensor, options):
    """Conifer forest in Oregon, in a dry month."""
    keys = {
        "version": 1,
        "provider": provider,
        "sensors": [sensor],
        "aoi": {"upper_left": [-122.26, 44.23], "lower_right": [-122.24, 44.22]},
        "time": {"start_date": "2023-07-01", "end_date": "2023-07-31"},
        "filters": {"clearest": 1, "cloud_over": "scene", "pixel_cloud_mask": True},
        "output": {"dir": "scenes", "bands": ["red", "nir"]},
        "provider_options": options,
    }
    (folder / "request.json").write_text(json.dumps(keys))
    return core.load_request(folder / "request.json")


def check(request):
    fetched = core.fetch_scenes(request)
    assert fetched.complete, fetched.warnings
    path, _, _ = max(core.open_archive(fetched.folder).files(), key=lambda f: f[1]["validFraction"])
    with rasterio.open(path) as file:
        red, nir = np.nanmedian(file.read(), axis=(1, 2))
    # A wrong offset would move red by 0.1.
    assert 0 < red < 0.08 and 0.1 < nir < 0.5, f"forest with red {red:.3f} and nir {nir:.3f}"  # noqa: PT018


def main():
    failures = 0
    for provider, sensor, options, needs_login in CHECKS:
        outcome = "skipped, for want of a login"
        variables = provider_class(provider).login_variables or ["GEE_PROJECT"]
        if not needs_login or all(map(os.environ.get, variables)):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    check(request(Path(folder), provider, sensor, options))
                    outcome = "ok"
                except (core.PatchmillError, AssertionError) as error:
                    outcome, failures = f"FAILED: {error}", failures + 1
        print(f"{provider}, {sensor}: {outcome}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

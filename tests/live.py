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
# Landsat once more, as a collection that Patchmill does not know. Its items declare the scaling.
MAPPED = {
    "name": "custom",
    "bands": {"red": "red", "nir": "nir08"},
    "quality": {"asset": "qa_pixel", "encoding": "bitmask", "cloud": [1, 3, 4], "missing": [0]},
}
# The median that a forest has in each band. A wrong offset would move red by 0.1.
OPTICAL, RADAR_DB = {"red": (0, 0.08), "nir": (0.1, 0.5)}, {"vv": (-14, -3), "vh": (-20, -9)}
# The provider, the sensor, its options, and whether it needs a login.
CHECKS = (
    ("planetary_computer", "sentinel2", {}, False),
    ("planetary_computer", "landsat", {}, False),
    ("planetary_computer", "hls", {"collection": "hls2-s30"}, False),
    ("planetary_computer", "hls", {"collection": "hls2-l30"}, False),
    ("planetary_computer", "sentinel1", {}, False),
    ("planetary_computer", MAPPED, {"collection": "landsat-c2-l2"}, False),
    ("aws_earth_search", "sentinel2", {}, False),
    ("aws_earth_search", "landsat", {}, True),
    ("usgs_ard", "landsat", {}, True),
    ("cdse", "sentinel2", {}, True),
    ("gee", "sentinel2", {}, True),
    ("gee", "landsat", {}, True),
    ("stac", "sentinel2", {"stac_url": EARTH_SEARCH, "collection": "sentinel-2-c1-l2a"}, False),
)
# For each tiled collection, the forest's class, or the range of the median of its last band.
LAYER_CHECKS = {
    "naip": (60, 240),
    "cop-dem-glo-30": (300, 1700),
    "esa-worldcover": "Tree cover",
    "io-lulc-annual-v02": "Trees",
    "usda-cdl": "Evergreen Forest",
}


def request(folder, provider, sensor, options):
    """Conifer forest in Oregon, in a dry month."""
    output = {"bands": [*RADAR_DB], "decibels": True} if sensor == "sentinel1" else {}
    keys = {
        "version": 1,
        "provider": provider,
        "sensors": [sensor],
        "aoi": {"upper_left": [-122.26, 44.23], "lower_right": [-122.24, 44.22]},
        "time": {"start_date": "2023-07-01", "end_date": "2023-07-31"},
        "filters": {"clearest": 1, "cloud_over": "scene", "pixel_cloud_mask": True},
        "output": {"dir": "scenes", "bands": [*OPTICAL]} | output,
        "provider_options": options,
    }
    (folder / "request.json").write_text(json.dumps(keys))
    return core.load_request(folder / "request.json")


def check(request):
    fetched = core.fetch_scenes(request)
    assert fetched.complete, fetched.warnings
    path, _, _ = max(core.open_archive(fetched.folder).files(), key=lambda f: f[1]["validFraction"])
    with rasterio.open(path) as file:
        medians = np.nanmedian(file.read(), axis=(1, 2))
    for band, median in zip(request.output.bands, medians, strict=True):
        low, high = (OPTICAL | RADAR_DB)[band]
        assert low < median < high, f"forest with {band} {median:.3f}"


def check_layer(folder, collection):
    """Cut the forest from a tiled collection: as imagery, and as labels if it has classes."""
    expected = LAYER_CHECKS[collection]
    has_classes = isinstance(expected, str)
    year = {"year": 2021} if has_classes else {}
    keys = {
        "region": {"west": -122.252, "south": 44.224, "east": -122.248, "north": 44.227},
        "imagery": {"type": "stac_layer", "collection": collection, **year},
        "labels": {"type": "raster", "collection": collection} if has_classes else None,
        "sampler": {"patch_size": 8 if collection != "naip" else 128, "edge_strategy": "drop"},
        "writer": {"staging_dir": "out", "image_format": "tif"},
    }
    (folder / "recipe.json").write_text(json.dumps(keys))
    dataset = core.open_dataset(core.generate(core.load_recipe(folder / "recipe.json")).folder)
    if has_classes:
        commonest = np.bincount(np.ravel([patch["target"] for patch in dataset])).argmax()
        name = dataset.classes.get(commonest)
        assert name == expected, f"forest that is mostly {name}"
    else:
        median = np.median([patch["image"][-1] for patch in dataset])
        assert expected[0] < median < expected[1], f"a last band of {median:.1f}"


def outcome_of(work, *arguments):
    """Call `work` with an empty folder, and return "ok" or why it failed."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            work(Path(folder), *arguments)
        except (core.PatchmillError, AssertionError) as error:
            return f"FAILED: {error}"
    return "ok"


def check_scene(folder, *service):
    check(request(folder, *service))


def main():
    outcomes = []
    for provider, sensor, options, needs_login in CHECKS:
        outcome = "skipped, for want of a login"
        variables = provider_class(provider).login_variables or ["GEE_PROJECT"]
        if not needs_login or all(map(os.environ.get, variables)):
            outcome = outcome_of(check_scene, provider, sensor, options)
        outcomes.append(outcome)
        print(f"{provider}, {options.get('collection', sensor)}: {outcome}")
    for collection in LAYER_CHECKS:
        outcomes.append(outcome_of(check_layer, collection))
        print(f"planetary_computer, {collection}: {outcomes[-1]}")
    sys.exit(any(outcome.startswith("FAILED") for outcome in outcomes))


if __name__ == "__main__":
    main()

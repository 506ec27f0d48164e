"""The plugin shares its process with QGIS and other plugins, so it leaves global state alone."""

import sys

from support.running import run, write_recipe
from support.tiles import TileServer, region

SCRIPT = """
import gc, logging, os, signal, sys, warnings
import pyproj, rasterio, rasterio.features, requests, shapely  # these set filters of their own

def state():
    return (
        dict(os.environ), list(sys.path), gc.get_threshold(), sys.getswitchinterval(),
        signal.getsignal(signal.SIGINT), logging.root.level, list(logging.root.handlers),
    )

before, filters = state(), list(warnings.filters)
from patchmill import core
assert warnings.filters == filters
core.generate(core.load_recipe(sys.argv[1]))
assert state() == before
"""


def test_core_changes_no_global_state_and_does_not_warn_about_tiles(here):
    with TileServer() as server:
        imagery = {"type": "xyz", "url_template": server.template, "zoom": 18}
        recipe = write_recipe(here, {"imagery": imagery, "region": region(0, 0, 64, 64)})
        assert run(sys.executable, "-c", SCRIPT, recipe) == ""

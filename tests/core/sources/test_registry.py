"""A type of imagery is one module and one line in the registry."""

import runpy
import subprocess
import sys
from pathlib import Path

from patchmill import core
from patchmill.core.recipe import Recipe
from patchmill.core.sources.xyz.service import NAMED_SERVICES
from support import gradient
from support.inputs import buildings
from support.running import make
from support.tiles import TileServer, region, write_tile_labels

REFERENCE_SCRIPT = Path(__file__).parents[3] / "scripts/reference.py"


def test_registered_type_works_in_a_recipe(tmp_path, monkeypatch):
    gradient.register(monkeypatch)
    folder = make(tmp_path, imagery={"type": "gradient", "start": 7}).folder
    gradient.assert_first_patch_starts_at(core.open_dataset(folder), 7)
    saved = core.load_recipe(folder / "recipe.yaml")
    assert saved.imagery == (gradient.GradientImagery(start=7),)
    assert "already complete" in core.generate(saved).lines[0]


def test_registered_type_appears_in_the_reference(monkeypatch):
    gradient.register(monkeypatch)
    page = "\n".join(runpy.run_path(str(REFERENCE_SCRIPT))["page"]("", Recipe, {}))
    assert "`imagery` with `type: gradient`" in page
    assert "The value of the first column." in page


def test_registry_imports_without_raster_libraries():
    block = "import sys; sys.modules.update(rasterio=None, shapely=None, pyproj=None, PIL=None)"
    code = f"{block}; import patchmill.core.sources.registry"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_two_named_services_are_not_the_same_image(tmp_path, monkeypatch):
    labels = {"path": write_tile_labels(tmp_path / "a.geojson", buildings(9, 1))}

    def warns_of_same_image(before, after):
        imagery = [
            {"type": "xyz", "name": name, "source": service, "zoom": 18, "cache": False}
            for name, service in (("before", before), ("after", after))
        ]
        keys = {"task": "change", "region": region(30, 40, 200, 200), "labels": labels}
        outcome = make(tmp_path, after, imagery=imagery, **keys)
        return "Before and after are the same image." in outcome.warnings

    with TileServer() as server:
        for name in ("esri_topo", "esri_street"):
            monkeypatch.setitem(NAMED_SERVICES, name, (server.template, "A test server"))
        assert not warns_of_same_image("esri_topo", "esri_street")
        assert warns_of_same_image("esri_topo", "esri_topo")

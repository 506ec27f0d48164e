"""The manual's commands run as they are written, except for the addresses of services.

tests/trainers runs those of the pages on exports and on training a model.
"""

import json
import os
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
import rasterio
import shapely
from qgis.core import QgsProject, QgsRasterLayer

from patchmill import core
from support.cluster import Cluster
from support.exports import export
from support.inputs import TRANSFORM, box, buildings, noise, on_map, write_raster, write_vectors
from support.models import per_pixel, write_onnx
from support.running import make, qgis_command, run, write_recipe
from support.scenes import CRS as SCENE_CRS
from support.scenes import SENTINEL_SIZES, pixels, sentinel
from support.sites import make_site

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)
SETUP_LINE = re.compile(r"^(make|pip|earthengine) .*\n", re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if page.stem not in ("exports", "labels-to-map")
    and any(SETUP_LINE.sub("", text) for _, text in BLOCK.findall(page.read_text("utf-8")))
]
JOB = {"imagery": "rgb.tif", "labels": {"path": "labels.gpkg", "label_field": "class"}, "split": {}}


def write_common_inputs(here):
    for name in ("ortho", "image"):
        shutil.copy(here / "rgb.tif", here / f"{name}.tif")
    shapes = on_map(buildings(30, 1))
    for name, layer in (
        ("labels", None),
        ("buildings", None),
        ("roofs", None),
        ("trees", "crowns"),
    ):
        write_vectors(here / f"{name}.gpkg", shapes, layer=layer, **{"class": ["roof"] * 30})
    write_vectors(here / "area.gpkg", [box(10, 10, 190, 140)])


def prepare_dataset(*names):
    def prepare(here, _):
        for name in names:
            made = make(here, "made", **JOB).folder
            made.rename(here / name)

    return prepare


def prepare_scenes(here, request):
    stac = request.getfixturevalue("stac")
    sentinel(stac, "2023-08-01", bands=list(SENTINEL_SIZES))
    (here / "area.gpkg").unlink()
    for name in ("area", "crops"):
        write_vectors(here / f"{name}.gpkg", [pixels(50, 50, 300, 300)], SCENE_CRS, crop=["rye"])
    write_vectors(here / "plots.gpkg", [pixels(90, 90, 92, 92).centroid], SCENE_CRS, plot=["a"])
    local_request = stac.request("local")
    settings = f"{{provider: aws_earth_search, provider_options: {{stac_url: '{stac.catalogue}'}}}}"
    return {
        "fetchscenes -- ": f"fetchscenes -- SETTINGS={shlex.quote(settings)} ",
        "scenes init &&": f"scenes init && cp {local_request} request.yaml &&",
    }


def prepare_cluster(here, request):
    pytest.importorskip("distributed")
    stac, cluster = request.getfixturevalue("stac"), Cluster(here)
    request.addfinalizer(cluster.close)
    sentinel(stac, "2023-08-01")
    stac.request("request")
    write_recipe(here, JOB, "recipe")
    return {"tcp://head:8786": cluster.with_two_workers().address}


def prepare_project(here, request):
    request.getfixturevalue("qgis_app")
    project = QgsProject()
    project.addMapLayer(QgsRasterLayer(str(here / "ortho.tif"), "Ortho 2024"))
    assert project.write(str(here / "map.qgz"))


def prepare_limbo(here, request):
    prepare_dataset("dataset")(here, request)
    shutil.copy(here / "grey.tif", here / "dem.tif")


def prepare_sites(here, _):
    for number, name in enumerate(("sites/a", "sites/b", "sites/c", "more/oslo", "more/bergen")):
        make_site(here / name, ["house", "tree"], number)


def prepare_places(here, _):
    for number in range(3):
        corner = rasterio.Affine.translation(0, 5_000 * number) * TRANSFORM
        write_raster(here / f"crops/{number}.tif", noise(seed=number), corner)
    points = on_map([shapely.Point(40, 40), shapely.Point(150, 100)])
    write_vectors(here / "plots.gpkg", points, plot=["north", "south"])


def prepare_change(here, _):
    for year, image, cover in ((2015, "rgb.tif", "forest"), (2025, "later.tif", "field")):
        shutil.copy(here / image, here / f"{year}.tif")
        shapes = [box(10, 10, 90, 90), box(110, 10, 190, 90)]
        write_vectors(here / f"cover_{year}.gpkg", shapes, **{"class": [cover, "forest"]})
    shutil.copy(here / "roofs.gpkg", here / "new_roofs.gpkg")


def prepare_split(here, request):
    prepare_dataset("out")(here, request)
    write_vectors(here / "held_out.gpkg", [box(0, 0, 64, 150)], split=["test"])


def prepare_overpass(_, request):
    request.getfixturevalue("overpass")


def prepare_land_cover(here, request):
    layers = request.getfixturevalue("layers")
    layers.needs_token = False  # the command does not take this server for Planetary Computer
    with rasterio.open(here / "ortho.tif") as ortho:
        corner = ortho.bounds.left, ortho.bounds.top
        layers.add_cover("esa-worldcover", 2021, crs=ortho.crs.to_string(), corner=corner, size=1)
    settings = f"{{labels: {{catalog: '{layers.catalogue}'}}}}"
    return {"OUTPUT=cover": f"OUTPUT=cover SETTINGS={shlex.quote(settings)}"}


def prepare_predict(here, request):
    prepare_dataset("roofs")(here, request)
    write_onnx(here / "unet.onnx", classes=2)
    write_raster(here / "2025/ortho.tif", noise(seed=1))
    (here / "area.gpkg").rename(here / "town.gpkg")
    (here / "roofs.gpkg").unlink()
    return {'my_function, "map.tif"': 'lambda batch: batch[:, :2], "other.tif"'}


def prepare_first_map(here, request):
    pytest.importorskip("sklearn")
    prepare_dataset("land_cover")(here, request)


def prepare_evaluate(here, request):
    prepare_dataset("roofs")(here, request)
    core.predict(here / "roofs", per_pixel(2), here / "map.tif")
    write_vectors(here / "found.gpkg", on_map(buildings(30, 1)), **{"class": ["house", "car"] * 15})
    return {"=building": "=roof"}


def prepare_label_faults(here, request):
    pytest.importorskip("sklearn")
    prepare_dataset("out")(here, request)
    core.predict(here / "out", per_pixel(2), here / "roofs.tif")


def prepare_import(here, _):
    (here / "buildings.gpkg").unlink()
    write_raster(here / "tiles/a.tif", noise())
    coco = {
        "images": [{"id": 1, "file_name": "a.tif"}],
        "categories": [{"id": 1, "name": "building"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 10]}],
    }
    (here / "boxes_coco.json").write_text(json.dumps(coco))
    export(make(here, "made", task="instance", **JOB).folder, "yolo-seg", here / "yolo")
    (labels := here / "runs/segment/predict/labels").mkdir(parents=True)
    image = min((here / "yolo").rglob("*.png"))
    (labels / f"{image.stem}.txt").write_text("0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5 0.9\n")


# A preparation may return replacements for the text of its page's commands.
PREPARATIONS = {
    "how-to/combine-sites": prepare_sites,
    "how-to/fetch-scenes": prepare_scenes,
    "how-to/first-map": prepare_first_map,
    "how-to/land-cover": prepare_land_cover,
    "how-to/many-sites": prepare_places,
    "how-to/map-change": prepare_change,
    "how-to/openstreetmap": prepare_overpass,
    "how-to/review": prepare_dataset("out"),
    "how-to/split": prepare_split,
    "how-to/train": prepare_dataset("land_cover", "roofs"),
    "how-to/web-imagery": prepare_project,
    "reference/audit": prepare_dataset("out"),
    "reference/cluster": prepare_cluster,
    "reference/commands": prepare_dataset("out"),
    "reference/evaluate": prepare_evaluate,
    "reference/import": prepare_import,
    "reference/label-faults": prepare_label_faults,
    "reference/limbo": prepare_limbo,
    "reference/predict": prepare_predict,
    "docs/tutorial": prepare_dataset("land_cover"),
}


def page_name(page):
    return "README" if page.parent == ROOT else f"{page.parent.name}/{page.stem}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_commands_on_page_run(page, here, request):
    write_common_inputs(here)
    replacements = PREPARATIONS.get(page_name(page), lambda *_: None)(here, request) or {}
    profile = dict([qgis_command("")[1].split("=")])
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        text = SETUP_LINE.sub("", textwrap.dedent(block))
        for old, new in replacements.items():
            text = text.replace(old, new)
        program = ("bash", "-ec", text.replace(" && ", "\n"))
        program = program if language == "sh" else (sys.executable, "-c", text)
        run(*program, cwd=here, env=os.environ | profile, input="")

"""XYZ layers, and layers as QGIS draws them."""

import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import rasterio
import shapely
from qgis.core import (
    QgsApplication,
    QgsAuthMethodConfig,
    QgsFillSymbol,
    QgsNetworkAccessManager,
    QgsProcessingException,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import Qt
from rasterio import Affine
from rasterio.warp import transform

from support.comparing import pixels
from support.inputs import write_raster
from support.map_services import (
    HEIGHT,
    HOLE,
    PIXEL,
    WIDTH,
    ArcGis,
    MapServer,
    Wmts,
    mbtiles_layer,
    web_layer,
    write_positions,
    xyz_layer,
)
from support.running import all_bytes, manifest, patchmill, qgis_command, run
from support.server import Response
from support.tiles import (
    CORNER,
    TILE_TRANSFORM,
    TileServer,
    X,
    Y,
    assert_in_place,
    positions,
    region,
    tile_at,
    write_tile_labels,
)

KEY = "k3yK3Yk3y"
TRUTH = positions(Y * 256, X * 256, HEIGHT, WIDTH)


def extent(*pixel_edges):
    return "{west},{east},{south},{north} [EPSG:4326]".format(**region(*pixel_edges))


JOB = {"EXTENT": extent(30.5, 40.5, 999.5, 699.5), "PATCH_SIZE": 200}
ON_TILES = f"grid: {{pixel_size: {PIXEL!r}}}"  # a resolution would be in metres of ground
DRAWN = JOB | {"SETTINGS": ON_TILES}


@pytest.fixture
def tiles(quick_retries):
    with TileServer() as server:
        yield server


@pytest.fixture
def wms(here, quick_retries):
    with MapServer(here, KEY) as server:
        yield server


def add_to_project(layer, group=None):
    project = QgsProject.instance()
    project.addMapLayer(layer, False)
    (project.layerTreeRoot() if group is None else group).insertLayer(0, layer)
    return layer


def stitch_patches(folder, role="image"):
    """Put a dataset's patches together again."""
    document = manifest(folder)
    size, source = document["sampler"]["patch_size"], document["sources"][0]
    joined = np.zeros((source["height"] + size, source["width"] + size, 3), "uint8")
    for entry in document["patches"]:
        patch = np.atleast_3d(pixels(folder / entry["files"][role]))
        joined[entry["row"] : entry["row"] + size, entry["col"] : entry["col"] + size] = patch
    return joined[: source["height"], : source["width"]]


def saved_project(here):
    assert QgsProject.instance().write(str(here / "map.qgs"))
    return f"--PROJECT_PATH={here / 'map.qgs'}"


def in_project(option, algorithm, **parameters):
    command = qgis_command(algorithm, **parameters)
    command.insert(command.index("--"), option)
    return command


def test_xyz_layer_supplies_url_headers_and_attribution(algorithm, here, tiles):
    keys = {"url": f"{tiles.template}?k={KEY}&b=2", "referer": "https://maps.test/"}
    layer = xyz_layer(tiles, username="me", password=KEY, **keys)
    (about := layer.metadata()).setRights(["© Tile Works"])
    layer.setMetadata(about)
    algorithm("segmentation", IMAGERY=layer, RESOLUTION=0.4, **JOB)
    assert_in_place(here / "out")
    assert len(tiles.log) == 20  # under the patches, which reach past the area
    assert tiles.log[0].query == {"k": KEY, "b": "2"}
    assert tiles.log[0].headers["Referer"] == "https://maps.test/"
    assert tiles.log[0].headers["Authorization"] == "Basic bWU6azN5SzNZazN5"
    patchmill("card", here / "out")
    written = str(all_bytes(here / "out"))
    assert ("Tile Works" in written, KEY in written, "bWU6azN5" in written) == (True, False, False)


def test_no_thread_keeps_its_connections_after_a_layer_is_drawn(algorithm, wms):
    """A thread that closes its connections while qgis_process exits can crash it."""
    layer, made, gone = wms.layer(), [], []

    def watch(_request):
        if threading.current_thread() is not threading.main_thread():
            made.append(manager := QgsNetworkAccessManager.instance())
            manager.destroyed.connect(lambda: gone.append(1), Qt.ConnectionType.DirectConnection)

    hook = QgsNetworkAccessManager.setRequestPreprocessor(watch)
    try:
        algorithm("segmentation", IMAGERY=layer, **DRAWN)
    finally:
        QgsNetworkAccessManager.removeRequestPreprocessor(hook)
    assert len(gone) == len(made) > 0


def test_an_xyz_layer_uses_its_stored_authentication(algorithm, here, tiles):
    manager, config = QgsApplication.authManager(), QgsAuthMethodConfig("Basic")
    assert manager.setMasterPassword("master", True)
    config.setName("Tiles")
    config.setConfigMap({"username": "me", "password": KEY})
    manager.storeAuthenticationConfig(config)
    algorithm("segmentation", IMAGERY=xyz_layer(tiles, authcfg=config.id()), ZOOM=18, **JOB)
    assert {request.headers["Authorization"] for request in tiles.log} == {"Basic bWU6azN5SzNZazN5"}
    written = str(all_bytes(here / "out"))
    assert (config.id() in written, KEY in written, "bWU6azN5" in written) == (True, False, False)


@pytest.mark.parametrize("stated", [0, 2])
def test_tile_size_512_is_declared_or_detected(algorithm, here, stated):
    with TileServer(side=512) as server:
        layer = xyz_layer(server, tilePixelRatio=stated)
        algorithm("segmentation", IMAGERY=layer, RESOLUTION=0.4, **JOB)
    assert manifest(here / "out")["sources"][0]["transform"][0] == pytest.approx(PIXEL)
    assert_in_place(here / "out")


def test_pixel_size_warps_tiles_only_with_a_zoom_or_a_crs(algorithm, here, tiles):
    for keys, size in (
        ({}, 2 * PIXEL),
        ({"ZOOM": 18}, 0.7 / 0.611),
        ({"TARGET_CRS": "EPSG:32631"}, 0.7),
    ):
        keys |= {"IMAGERY_PATH": tiles.template, "RESOLUTION": 0.7, "IF_EXISTS": "overwrite"}
        algorithm("segmentation", **keys, **JOB)
        assert manifest(here / "out")["sources"][0]["transform"][0] == pytest.approx(size, 1e-3)


def test_wms_is_aligned_and_transparent_pixels_are_missing(algorithm, here, wms):
    labels = write_tile_labels(here / "all.geojson", [shapely.box(0, 0, WIDTH, HEIGHT)])
    algorithm("segmentation", IMAGERY=wms.layer(), LABELS=str(labels), **DRAWN)
    expected = TRUTH.copy()
    expected[HOLE] = 0
    assert_in_place(here / "out")
    assert (stitch_patches(here / "out") == expected[40:700, 30:1000]).all()
    assert (
        (stitch_patches(here / "out", "mask")[..., 0] == 255)
        == ~stitch_patches(here / "out").any(2)
    ).all()
    assert KEY not in str(all_bytes(here / "out"))


@pytest.mark.parametrize("service", [Wmts, ArcGis])
def test_wmts_and_arcgis_are_aligned(algorithm, here, service):
    with service() as server:
        algorithm(
            "segmentation",
            IMAGERY=server.layer(),
            **JOB | {"EXTENT": extent(3.5, 3.5, 1020.5, 764.5)},
            SETTINGS=ON_TILES + "\nsampler: {pad_mode: zero}",
        )
    assert (stitch_patches(here / "out") == TRUTH[3:765, 3:1021]).all()
    assert len({request.path for request in server.requests("png$")}) <= 12  # none beside the area


def test_mbtiles_are_read_exactly_and_drawn_exactly(algorithm, here):
    layer = mbtiles_layer(here / "my tiles.mbtiles")
    algorithm("segmentation", IMAGERY=layer, **JOB)
    assert (stitch_patches(here / "out") == TRUTH[40:700, 30:1000]).all()
    algorithm("segmentation", IMAGERY=layer, AS_SHOWN=True, IF_EXISTS="overwrite", **DRAWN)
    assert (stitch_patches(here / "out") == TRUTH[40:700, 30:1000]).all()


@pytest.mark.parametrize("kind", ["xyz", "large xyz", "mbtiles"])
def test_rendered_tiles_are_aligned_and_at_the_maps_zoom(algorithm, here, kind):
    with TileServer(side=512 if kind == "large xyz" else 256) as server:
        layer = (
            xyz_layer(server, tilePixelRatio=2, zmax=18)
            if kind == "large xyz"
            else xyz_layer(server)
        )
        layer = mbtiles_layer(here / "a.mbtiles", deeper=1) if kind == "mbtiles" else layer
        size = PIXEL / 2 if kind == "large xyz" else PIXEL
        algorithm(
            "segmentation",
            IMAGERY=layer,
            AS_SHOWN=True,
            **JOB,
            SETTINGS={"grid": {"pixel_size": size}},
        )
    assert stitch_patches(here / "out").any(axis=2).all()
    drawn = stitch_patches(here / "out")
    col, row = ~TILE_TRANSFORM * manifest(here / "out")["sources"][0]["transform"][2::3]
    corner = (round(n * PIXEL / size) for n in (Y * 256 + row, X * 256 + col))
    truth = positions(*corner, *drawn.shape[:2])
    # QGIS smooths a tile a little, which shows where a count in it starts anew.
    is_step = np.isin(truth[..., :2], (0, 255)).any(axis=2) & (kind == "large xyz")
    assert (drawn == truth)[~is_step].all()


@pytest.mark.parametrize("kind", ["file", "xyz", "mbtiles"])
@pytest.mark.parametrize(("crs", "size"), [("EPSG:32631", 0.3), ("EPSG:28992", 0.4)])
def test_group_raster_in_another_crs_is_aligned(algorithm, here, tiles, kind, crs, size):
    group = QgsProject.instance().layerTreeRoot().addGroup("Base")
    if kind == "file":
        add_to_project(QgsRasterLayer(str(write_positions(here / "p.tif")), "Ortho"), group)
    else:
        add_to_project(
            xyz_layer(tiles) if kind == "xyz" else mbtiles_layer(here / "a.mbtiles"), group
        )
    (left,), (top,) = transform("EPSG:3857", crs, *([n] for n in TILE_TRANSFORM * (50, 250)))
    clear = np.zeros((1, 8, 8), "uint8")  # the top raster sets the CRS, and hides nothing
    write_raster(here / "top.tif", clear, Affine(9, 0, left, 0, -9, top), crs, nodata=0)
    add_to_project(QgsRasterLayer(str(here / "top.tif"), "Top"), group)
    keys = {"RESOLUTION": size, "EXTENT": extent(50, 250, 950, 700), "PATCH_SIZE": 200}
    algorithm("segmentation", IMAGERY_GROUP="Base", **keys)

    drawn, grid = (
        stitch_patches(here / "out"),
        Affine(*manifest(here / "out")["sources"][0]["transform"]),
    )
    rows, cols = np.indices(drawn.shape[:2]).reshape(2, -1) + 0.5
    col, row = ~TILE_TRANSFORM * tuple(
        np.array(transform(crs, "EPSG:3857", *(grid * (cols, rows))))
    )
    is_right = (drawn.reshape(-1, 3) == TRUTH[row.astype(int), col.astype(int)]).all(axis=1)
    assert is_right.mean() > 0.999  # a centre can lie on a pixel's edge


@pytest.mark.parametrize("fill", ["by the server", 255, 0])
def test_jpeg_wms_collar_is_missing_but_a_white_roof_is_not(algorithm, here, wms, fill):
    """The served file can have its own NoData collar, which the server does not know of."""
    rows, cols = np.indices((HEIGHT, WIDTH))
    missing = (cols + rows < 530) | (cols > 900)
    rgba = np.dstack([60 + TRUTH // 2, np.full((HEIGHT, WIDTH), 255, "uint8")])
    rgba[400:520, 450:600, :3], rgba[600:660, 100:200, :3] = 255, 0  # a roof, and a shadow
    if fill == "by the server":
        missing[600:640, 600:700] = True
    rgba[missing] = 0 if fill == "by the server" else (fill, fill, fill, 255)
    with rasterio.open(here / "served.tif", "r+") as file:
        file.write(rgba.transpose(2, 0, 1))
    if fill == 0:
        wms.fail("image(/|%2F)png", Response(400))
    labels = write_tile_labels(here / "all.geojson", [shapely.box(0, 0, WIDTH, HEIGHT)])
    algorithm("segmentation", IMAGERY=wms.layer("jpeg"), LABELS=str(labels), **DRAWN)

    is_labelled = stitch_patches(here / "out", "mask")[..., 0] == 1
    assert not is_labelled[missing[40:700, 30:1000]].any()
    well_inside = (cols + rows > 550) & (cols < 890) & ~missing
    assert is_labelled[well_inside[40:700, 30:1000]].all()


def test_a_styled_raster_keeps_its_own_pixels(algorithm, here):
    layer = add_to_project(QgsRasterLayer(str(write_positions(here / "p.tif")), "Ortho"))
    layer.renderer().setRedBand(3)
    layer.renderer().setBlueBand(1)
    algorithm("segmentation", IMAGERY=layer, AS_SHOWN=True, PATCH_SIZE=200)
    expected = TRUTH[..., ::-1].copy()
    expected[HOLE] = 0
    assert (stitch_patches(here / "out") == expected).all()

    layer.renderer().setRedBand(2)
    with pytest.raises(QgsProcessingException, match="differs in its imagery"):
        algorithm("generate", RECIPE="out/recipe.yaml")


@pytest.mark.parametrize(("is_file", "most_off"), [(True, 0), (False, 1)])
def test_in_another_crs_each_pixel_is_the_one_under_its_centre(
    algorithm, here, wms, is_file, most_off
):
    keys = {"TARGET_CRS": "EPSG:32631", "RESOLUTION": 0.2, "EXTENT": extent(650, 300, 950, 600)}
    keys["IMAGERY"] = str(write_positions(here / "p.tif")) if is_file else wms.layer()
    keys["SETTINGS"] = "imagery: {resampling: nearest}"
    algorithm("segmentation", AS_SHOWN=True, PATCH_SIZE=200, **keys)
    drawn, grid = (
        stitch_patches(here / "out"),
        Affine(*manifest(here / "out")["sources"][0]["transform"]),
    )
    rows, cols = np.indices(drawn.shape[:2]).reshape(2, -1) + 0.5
    there = transform("EPSG:32631", "EPSG:3857", *(grid * (cols, rows)))
    col, row = ~TILE_TRANSFORM * tuple(np.array(there))
    off = (drawn.reshape(-1, 3) - TRUTH[row.astype(int), col.astype(int)]).astype("int8")[:, :2]
    assert np.abs(off).max() <= most_off  # a server resamples too
    assert np.abs(off.mean(axis=0)).max() < 0.5


def test_rendered_layer_takes_the_grid_of_a_rotated_first_source(algorithm, here, wms):
    turned = TILE_TRANSFORM * Affine.translation(900, 200) * Affine.rotation(90)
    with rasterio.open(
        here / "t.tif", "w", "GTiff", 200, 200, 3, "EPSG:3857", turned, "uint8"
    ) as f:
        f.write(np.ones((3, 200, 200), "uint8"))
    more = {"MORE_IMAGERY": [wms.layer()], "COMBINE": "separate", "EXTENT": extent(0, 0, 999, 700)}
    algorithm("segmentation", IMAGERY="t.tif", PATCH_SIZE=200, **more)
    assert (stitch_patches(here / "out", "ortho") == np.rot90(TRUTH[200:400, 700:900])).all()


def test_group_renders_checked_layers_also_in_qgis_process(algorithm, here):
    group = QgsProject.instance().layerTreeRoot().addGroup("Maps").addGroup("Base")
    add_to_project(QgsRasterLayer(str(write_positions(here / "p.tif")), "Ortho"), group)
    for name, box in (("shown", (500, 400, 530, 600)), ("hidden", (0, 0, 900, 700))):
        path = write_tile_labels(here / f"{name}.geojson", [shapely.box(*box)])
        layer = add_to_project(QgsVectorLayer(str(path), name), group)
        style = {"color": "1,2,3", "outline_style": "no"}
        layer.renderer().setSymbol(QgsFillSymbol.createSimple(style))
    group.children()[0].setItemVisibilityChecked(False)
    for labels in (group.children()[1].layer(), str(here / "shown.geojson")):
        with pytest.raises(QgsProcessingException, match="painted into the images"):
            algorithm("segmentation", IMAGERY_GROUP="Maps/Base", LABELS=labels)
    algorithm("segmentation", IMAGERY_GROUP="Maps/Base", PATCH_SIZE=200)
    expected = TRUTH.copy()
    expected[HOLE], expected[400:600, 500:530] = 0, (1, 2, 3)
    assert (
        np.abs(stitch_patches(here / "out").astype(int) - expected).max() <= 4
    )  # on smoothed edges

    before, recipe = all_bytes(here / "out"), here / "out/recipe.yaml"
    assert "--PROJECT_PATH" in patchmill("generate", recipe, code=1)
    assert "--PROJECT_PATH" in run(*qgis_command("generate", RECIPE=recipe), code=1)
    run(*in_project(saved_project(here), "generate", RECIPE=recipe, IF_EXISTS="overwrite"))
    assert all_bytes(here / "out") == before


@pytest.mark.parametrize(
    "fault",
    [
        Response(404),
        Response(429),
        Response(500),
        Response(200, b"<html>Log in", {"Content-Type": "text/html"}),
        lambda right: right._replace(sent=300),
    ],
)
def test_a_failed_part_is_missing_until_a_later_run_fills_it(algorithm, here, wms, fault):
    keys = DRAWN | {"IMAGERY": wms.layer(), "SETTINGS": ON_TILES + "\nimagery: {policy: ignore}"}
    wms.fail(rf"BBOX={CORNER[0] + 30 * PIXEL:.0f}"[:-1], fault)
    algorithm("segmentation", **keys)
    assert len(manifest(here / "out")["patchmill"]["gaps"]) == 2
    assert not stitch_patches(here / "out")[:, :512].any()
    assert KEY not in str(all_bytes(here / "out"))
    wms.faults.clear()
    algorithm("segmentation", **keys)
    assert (stitch_patches(here / "out")[200:] == TRUTH[240:700, 30:1000]).all()


def test_a_tile_that_a_wmts_lacks_is_missing_until_a_later_run(algorithm, here, quick_retries):
    expected = TRUTH.copy()
    expected[256:512, 256:512] = 0
    with Wmts() as server:
        server.fail(tile_at(1, 1), Response(404))
        algorithm("segmentation", IMAGERY=server.layer(), **DRAWN)
        assert (stitch_patches(here / "out") == expected[40:700, 30:1000]).all()
        server.faults.clear()
        algorithm("segmentation", IMAGERY=server.layer(), **DRAWN)
    assert (stitch_patches(here / "out") == TRUTH[40:700, 30:1000]).all()


def test_headless_a_refused_login_fails_and_ctrl_c_ends_a_stall(algorithm, here, wms):
    add_to_project(wms.layer())
    keys = DRAWN | {"IMAGERY": "Ortho", "OUTPUT": here / "out"}
    command = in_project(saved_project(here), "segmentation", **keys)
    wms.fail("GetMap", Response(401, b"", {"WWW-Authenticate": 'Basic realm="maps"'}))
    printed = run(*command, code=1, timeout=40)
    assert "got HTTP 401. Check the login" in printed
    assert KEY not in printed

    wms.faults, wms.log = [], []
    wms.fail("GetMap", lambda right: right._replace(sent=300, stalls=True))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not wms.requests("GetMap"):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert "Cancelled" in process.communicate(timeout=30)[1]


@pytest.mark.parametrize("as_shown", [False, True])
def test_openstreetmaps_own_tiles_are_refused(algorithm, as_shown):
    layer = web_layer(type="xyz", url="https://tile.openstreetmap.org/{z}/{x}/{y}.png")
    with pytest.raises(QgsProcessingException, match="usage policy"):
        algorithm("segmentation", IMAGERY=layer, AS_SHOWN=as_shown, RESOLUTION=1, **JOB)


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("xyz", {}, "choose a ZOOM or a pixel size"),
        ("xyz", {"ZOOM": 20}, "the highest zoom is 19"),
        ("xyz", {"ZOOM": 18, "BANDS": "1"}, "leave BANDS empty"),
        ("xyz", {"ZOOM": 18, "MORE_IMAGERY": ["rgb.tif"]}, "Only raster files can be a mosaic"),
        ("wms", {}, "Ortho has no pixel size of its own"),
        ("wms", {"RESOLUTION": 1, "SCHEDULER": "tcp://127.0.0.1:1"}, "Ortho is drawn by QGIS"),
        ("wms", {"ZOOM": 18}, "ZOOM is only for XYZ"),
        ("wms", {"RESOLUTION": 1, "EXTENT": None}, "choose an area"),
        ("wms", {"RESOLUTION": 1, "EXTENT": "0,1,0,1 [EPSG:4326]"}, "The area misses Ortho"),
        ("wms", {"RESOLUTION": 1e-5}, "the limit is"),
        ("wms", {"IMAGERY": None, "IMAGERY_GROUP": "Orto"}, "Did you mean 'Ortho'"),
    ],
)
def test_bad_input_gets_a_message(algorithm, tiles, wms, kind, keys, message):
    layer = add_to_project(xyz_layer(tiles) if kind == "xyz" else wms.layer())
    with pytest.raises(QgsProcessingException, match=message):
        algorithm("segmentation", **JOB | {"IMAGERY": layer} | keys)


RENDER_ON_SHORT_LIVED_THREAD = """
import os, sys, time
from concurrent.futures import ThreadPoolExecutor
from qgis.core import *
from patchmill.core.grid import Grid
from patchmill.processing_provider.rendering.renderer import renderer_for
from patchmill.processing_provider.bridge.features import crs_from_string

(app := QgsApplication([], False)).initQgis()
(context := QgsProcessingContext()).setProject(QgsProject.instance())
context.project().addMapLayer(QgsRasterLayer(sys.argv[1], "Ortho", "wms"))
drawing = renderer_for("Ortho", context)
with ThreadPoolExecutor(1) as pool:
    pool.submit(drawing.draw, Grid("EPSG:3857", (1, 0, 0, 0, -1, 0), 64, 64), bool).result()
    named = crs_from_string("EPSG:3857")
time.sleep(0.3)  # for the thread's own storage to be freed
print(named.toWkt(), flush=True)
os._exit(0)
"""


def test_crs_stays_valid_after_the_rendering_thread_ends(wms):
    """Runs in a new process, since only the first use of a CRS shows the fault."""
    assert "Pseudo-Mercator" in run(
        sys.executable, "-c", RENDER_ON_SHORT_LIVED_THREAD, wms.layer().source()
    )

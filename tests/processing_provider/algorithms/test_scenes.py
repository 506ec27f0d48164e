"""The scene algorithms inside a running QGIS."""

import ssl
from datetime import date
from urllib.parse import urlsplit

import numpy as np
import pytest
import trustme
from qgis.core import (
    QgsApplication,
    QgsAuthMethodConfig,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProject,
    QgsSettings,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtNetwork import QSslCertificate

from patchmill import core
from support.collections import hls, other, radar, stored
from support.earth_engine import PROJECT
from support.fake_providers import NAME, SECRET, RequesterPays
from support.inputs import write_vectors
from support.plots import serve_plots, write_plots
from support.running import all_bytes, manifest, qgis_command, qgis_process, run
from support.scenes import CRS, WEST, landsat, pixels, sentinel
from support.server import Response, Server
from support.stac_server import AREA, StacServer

EXTENT = "{0},{2},{1},{3} [EPSG:32633]".format(*AREA.bounds)


@pytest.fixture
def scenes(algorithm, stac):
    """Runs a scene algorithm, and loads its layers as the Processing dialog does."""
    from qgis import processing

    def run(name, **parameters):
        defaults = {"PROVIDER": "aws_earth_search", "EXTENT": EXTENT, "START": "2023-01-01"}
        if name == "fetchscenes":
            defaults |= {"OUTPUT": str(stac.folder / "scenes"), "BANDS": "blue,green,red"}
        if not {"ARCHIVE", "REQUEST"} & parameters.keys():
            parameters = (
                defaults | {"STAC_URL": parameters.get("STAC_URL") or stac.catalogue} | parameters
            )
        context, project = QgsProcessingContext(), QgsProject.instance()
        context.setProject(project)
        results = processing.run(f"patchmill:{name}", parameters, context=context)
        for layer_id, details in context.layersToLoadOnCompletion().items():
            project.addMapLayer(context.takeResultLayer(layer_id)).setName(details.name)
        return results

    return run


def fetch(stac, **parameters):
    from qgis import processing

    defaults = {"PROVIDER": "aws_earth_search", "EXTENT": EXTENT, "YEARS": "2023", "BANDS": "red"}
    defaults |= {"OUTPUT": str(stac.folder / "scenes"), "STAC_URL": stac.stub_catalogue}
    return processing.run("patchmill:fetchscenes", defaults | parameters)


def layers():
    return {layer.name(): layer for layer in QgsProject.instance().mapLayers().values()}


def centre_colour(layer):
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setExtent(layer.extent())
    settings.setOutputSize(QSize(60, 56))
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    return job.renderedImage().pixelColor(30, 28).getRgb()[:3]


def test_search_downloads_nothing_and_a_fetch_takes_only_the_selected(scenes, stac):
    for day in (1, 2, 3):
        sentinel(stac, f"2023-08-0{day}", properties={"eo:cloud_cover": 30 * day})
    found = scenes("searchscenes", OUTPUT="TEMPORARY_OUTPUT", MAX_CLOUD=70)
    layer = QgsProject.instance().addMapLayer(found["OUTPUT"])
    assert (found["SCENE_COUNT"], stac.log) == (2, [])
    assert [(f["date"].toPyDate(), f["platform"], f["cloud"]) for f in layer.getFeatures()] == [
        (date(2023, 8, day), "sentinel-2a", 30 * day) for day in (1, 2)
    ]

    layer.selectByExpression("cloud = 60")
    scenes("fetchscenes", SCENES=QgsProcessingFeatureSourceDefinition(layer.id(), True))
    archive = core.open_archive(stac.folder / "scenes")
    assert [row["date"] for row in archive.items(None)] == ["2023-08-02"]


@pytest.mark.parametrize(
    ("parameters", "bands", "dtype"),
    [
        ({"SENSOR": "sentinel1", "ORBIT": "descending"}, ["vv", "vh"], "float32"),
        (
            {"SENSOR": "sentinel1", "RELATIVE_ORBITS": "44", "DECIBELS": True},
            ["vv", "vh"],
            "float32",
        ),
        ({"SENSOR": "hls", "BANDS": "red,nir"}, ["red", "nir", "fmask"], "int16"),
        ({"COLLECTION": "other", "BAND_MAPPING": "{height: a}"}, ["height"], "float32"),
    ],
)
def test_each_kind_of_collection_is_fetched_and_shown(scenes, stac, parameters, bands, dtype):
    radar(stac, "2023-08-01")
    radar(stac, "2023-08-02", "descending")
    hls(stac, "2023-08-03")
    other(stac, "2023-08-04", {"a": np.indices((64, 64), "float32").sum(0) + 900})
    extent = "{0},{2},{1},{3} [EPSG:32633]".format(*pixels(0, 0, 60, 60).bounds)
    where = {"PROVIDER": "planetary_computer", "STAC_URL": stac.stub_catalogue, "EXTENT": extent}
    assert scenes("fetchscenes", **where | {"BANDS": None} | parameters)["ACQUIRED_COUNT"] == 1
    ((path, row, file),) = core.open_archive(stac.folder / "scenes").files()
    assert (list(file["bandScaleOffset"]), stored(path).dtype) == (bands, dtype)
    layer = layers()[f"{row['date']} {row['itemId']}"]
    assert centre_colour(layer) not in ((0, 0, 0), (255, 255, 255))


def test_loading_an_archive_adds_styled_dated_layers_and_changes_no_file(scenes, stac):
    sentinel(stac, "2023-08-01", clouds=[np.s_[:, :]])
    broken, made = sentinel(stac, "2023-08-02"), sentinel(stac, "2023-08-03")
    stac.fail(f"{broken.id}/red", Response(404))
    output = {"bands": ["blue", "green", "red"], "encoding": "native"}
    folder = stac.fetch(filters={"max_cloud_percent": 50}, output=output).folder
    before = all_bytes(folder)
    for _ in range(2):
        results = scenes("loadscenes", ARCHIVE=str(folder))

    assert [results[f"{n}_COUNT"] for n in ("ACQUIRED", "FAILED", "FILTERED")] == [1, 1, 1]
    assert len(QgsProject.instance().mapLayers()) == 2
    scene = layers()[f"2023-08-03 {made.id}"]
    (footprints,) = (layer for layer in layers().values() if layer is not scene)
    assert [f["status"] for f in footprints.getFeatures()] == ["filtered", "failed", "acquired"]
    assert footprints.renderer().classAttribute() == "status"
    assert scene.renderer().usesBands() == [3, 2, 1]
    period = scene.temporalProperties().fixedTemporalRange()
    assert (scene.temporalProperties().isActive(), period.begin().date().toPyDate()) == (
        True,
        date(2023, 8, 3),
    )
    assert centre_colour(scene) not in ((0, 0, 0), (255, 255, 255))
    QgsProject.instance().clear()
    assert all_bytes(folder).items() >= before.items()  # QGIS keeps statistics in a side file


def test_native_and_float_scenes_look_the_same(scenes, stac):
    made, colours = landsat(stac, "2023-05-02"), []
    for encoding in ("native", "float32"):
        output = {"bands": ["red", "green", "blue"], "encoding": encoding}
        fetched = stac.fetch(
            encoding, provider="planetary_computer", sensors=["landsat"], output=output
        )
        scenes("loadscenes", ARCHIVE=str(fetched.folder))
        colours.append(centre_colour(layers()[f"2023-05-02 {made.id}"]))
        QgsProject.instance().clear()
    np.testing.assert_allclose(*colours, atol=1)


def test_composites_are_masked_by_default_and_scenes_keep_their_quality_band(scenes, stac):
    sentinel(stac, "2023-08-01")
    for mode, is_masked, last_band in (("composite", True, "red"), ("scene", False, "scl")):
        scenes("fetchscenes", MODE=mode, OUTPUT=str(stac.folder / mode))
        about = manifest(stac.folder / mode)
        assert about["processing"]["pixelCloudMask"]["applied"] == is_masked
        assert about["bandSets"]["sentinel2"]["bands"][-1]["name"] == last_band
    sentinel(stac, "2024-08-01")
    assert stac.catalogue
    assert (
        scenes("fetchscenes", REQUEST=str(stac.folder / "scene/request.yaml"))["ACQUIRED_COUNT"]
        == 2
    )


def test_a_change_pair_from_two_dates_of_an_archive(algorithm, stac):
    for day in ("2023-06-01", "2023-08-01"):
        sentinel(stac, day)
    fetch(stac)
    labels = write_vectors(stac.folder / "cut.gpkg", [pixels(110, 110, 150, 150)], CRS)
    dates = {"DATE": "2023-06", "DATE_AFTER": "2023-08-01"}
    masks = {"CLOUD_BUFFER": 50, "MASK_SNOW": True}
    algorithm("change", IMAGERY_PATH="scenes", LABELS=str(labels), **dates, **masks)
    sources = manifest(stac.folder / "out")["patchmill"]["sources"]
    assert sources["after"]["archive"].items() >= {"cloud_buffer": 50, "mask_snow": True}.items()
    assert [sources[name]["archive"]["date"] for name in ("before", "after")] == [
        "2023-06-01",
        "2023-08-01",
    ]


def test_qgis_proxy_carries_the_search_and_the_pixels(algorithm, stac):
    sentinel(stac, "2023-08-01")

    def forward(request):
        return stac.respond(request._replace(target=urlsplit(request.target).path))

    settings = QgsSettings()
    with Server({"/": forward}) as proxy:
        chosen = {
            "Enabled": True,
            "Type": "HttpProxy",
            "Host": "127.0.0.1",
            "Port": proxy.server_port,
        }
        for key, value in (chosen | {"User": NAME, "Password": SECRET}).items():
            settings.setValue(f"proxy/proxy{key}", value)
        try:
            fetch(stac)
            assert len(proxy.log) == len(stac.log) > len(stac.requests("search")) > 0
            assert all(request.headers["Proxy-Authorization"] for request in proxy.log)
            proxy.log.clear()
            settings.setValue("proxy/noProxyUrls", [f"{stac.url}/files"])
            fetch(stac, OUTPUT=str(stac.folder / "direct"))
            assert proxy.log == proxy.requests("search") != []
        finally:
            settings.remove("proxy")


def test_qgis_certificates_apply_to_the_search_and_the_pixels(algorithm, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    manager, certificate = QgsApplication.authManager(), QSslCertificate(authority.cert_pem.bytes())
    with StacServer(tmp_path, tls=tls) as stac:
        sentinel(stac, "2023-08-01")
        with pytest.raises(QgsProcessingException, match=r"certificate of .* is not trusted"):
            fetch(stac)
        assert manager.storeCertAuthority(certificate)
        manager.rebuildCaCertsCache()
        manager.rebuildTrustedCaCertsCache()
        try:
            assert fetch(stac)["ACQUIRED_COUNT"] == 1
        finally:
            manager.removeCertAuthority(certificate)


def test_a_login_from_the_authentication_manager_is_written_nowhere(algorithm, stac):
    manager, config = QgsApplication.authManager(), QgsAuthMethodConfig("Basic")
    assert manager.setMasterPassword("master", True)
    config.setName("AWS")
    config.setConfigMap({"username": NAME, "password": SECRET})
    manager.storeAuthenticationConfig(config)
    service = RequesterPays(stac)
    landsat(stac, "2023-05-02", root=service.ROOT)
    keys = {"SENSOR": "landsat", "SETTINGS": f"provider_options: {service.options}"}

    with pytest.raises(QgsProcessingException, match="needs a login"):
        fetch(stac, **keys)
    assert fetch(stac, **keys, AUTH=config.id())["ACQUIRED_COUNT"] == 1
    written = b"".join(all_bytes(stac.folder / "scenes").values())
    assert (config.id().encode() in written, SECRET.encode() in written) == (True, False)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"EXTENT": None}, "Choose the area"),
        ({"YEARS": None}, "Choose the dates"),
        ({"YEARS": "2019"}, "No scenes match"),
        ({"EXTENT": f"{WEST},{WEST + 900},5100000,5100900"}, "EXTENT is not in degrees"),
        ({"BANDS": "red,swir"}, "Did you mean 'swir"),
        ({"PROVIDER": "glad_ard"}, "gee, stac, local, not 'glad_ard'"),
        ({"AUTH": "abc1234"}, "no authentication with the id"),
    ],
)
def test_bad_input_gets_a_message(algorithm, stac, parameters, message):
    with pytest.raises(QgsProcessingException, match=message):
        fetch(stac, **parameters)


def test_in_a_script_a_failed_scene_fails_the_command(stac):
    sentinel(stac, "2023-08-01")
    stac.fail(sentinel(stac, "2023-08-02").id, Response(404))
    request = stac.request(max_attempts=1)
    assert "1 failed" in run(*qgis_command("fetchscenes", REQUEST=request), code=1)
    stac.faults.clear()
    assert qgis_process(stac.folder, "fetchscenes", REQUEST=request)["ACQUIRED_COUNT"] == 2
    found = qgis_process(stac.folder, "searchscenes", REQUEST=request, OUTPUT="found.gpkg")
    assert (found["SCENE_COUNT"], (stac.folder / "found.gpkg").exists()) == (2, True)


def test_earth_engine_from_qgis_process(stac, engine):
    engine.add_scene(landsat(stac, "2023-08-15"))
    defaults = {"PROVIDER": "gee", "STAC_URL": engine.url, "GEE_PROJECT": PROJECT, "YEARS": 2023}
    defaults |= {"SENSOR": "landsat", "EXTENT": EXTENT}
    assert qgis_process(stac.folder, "fetchscenes", OUTPUT="out", **defaults)["ACQUIRED_COUNT"] == 1


def test_sites_are_searched_fetched_and_cut(scenes, algorithm, stac):
    plots = serve_plots(stac, 4, 2, always_cloudy=[2], bands=["blue", "green", "red"])
    path = write_plots(stac.folder, plots, first=["2023-06"] * 4, last=["2023-07-20"] * 4)["path"]
    keys = {"EXTENT": None, "START": None, "STAC_URL": stac.stub_catalogue, "MAX_CLOUD": 1}
    keys |= {"SITES": str(path), "SITE_NAME_FIELD": "plot", "SITE_SIZE": 640}
    keys |= {"SITE_DATE_FIELD": "first", "SITE_END_FIELD": "last"}
    assert scenes("searchscenes", OUTPUT="memory:", **keys)["SCENE_COUNT"] == 4
    results = scenes("fetchscenes", **keys)
    assert (results["ACQUIRED_COUNT"], results["EMPTY_SITE_COUNT"]) == (3, 1)
    names = {layer.name() for layer in QgsProject.instance().mapLayers().values()}
    assert names == {"scenes sites", *(f"sentinel2 sites in EPSG:{n}" for n in (32632, 32633))}

    labels = [plot.point.buffer(0.001) for plot in plots.values()]
    labels = write_vectors(stac.folder / "labels.gpkg", labels, "EPSG:4326")
    parameters = {"LABELS": str(labels), "PATCH_SIZE": 64, "OUTPUT": str(stac.folder / "out")}
    assert (
        algorithm("segmentation", IMAGERY_PATH=results["OUTPUT"], **parameters)["PATCH_COUNT"] == 3
    )

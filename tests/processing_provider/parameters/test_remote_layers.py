"""Remote rasters as the imagery and the labels of an algorithm."""

import json

from qgis.core import QgsProject, QgsRasterLayer

from support.remote import KEY, FileServer, moto
from support.running import all_bytes, manifest, qgis_process
from support.scenes import sentinel


def assert_like_local_files(algorithm, here, **parameters):
    algorithm("segmentation", IMAGERY="holed.tif", OUTPUT=str(here / "local"), **parameters)
    for folder in ("Images", "Masks"):
        assert all_bytes(here / "out" / folder) == all_bytes(here / "local" / folder)
    assert KEY not in str(all_bytes(here / "out"))


def test_imagery_path_takes_a_url(algorithm, here):
    with FileServer(here) as server:
        address = f"{server.url}/holed.tif?sig={KEY * 500}"
        algorithm("segmentation", IMAGERY_PATH=address, LABELS="buildings.geojson")
    assert_like_local_files(algorithm, here, LABELS="buildings.geojson")


def test_settings_parameter_takes_a_stac_search(algorithm, here, stac):
    made, search = (
        sentinel(stac, "2023-06-05"),
        {"catalog": stac.stub_catalogue, "datetime": "2023-06-05"},
    )
    settings = json.dumps({"imagery": {"type": "stac_cog", "search": search}})
    extent = "500980,501620,5198700,5199020 [EPSG:32633]"
    assert algorithm("segmentation", SETTINGS=settings, EXTENT=extent)["PATCH_COUNT"] == 2
    assert manifest(here / "out")["sources"][0]["product_id"] == made.id


def test_qgis_process_takes_vsicurl_paths_as_layers(algorithm, here):
    with FileServer(here) as server:
        imagery, labels = (f"/vsicurl/{server.url}/{n}.tif?sig={KEY}" for n in ("holed", "cover"))
        keys = {"PATCH_SIZE": 32, "CLASSES": "10,low,20,high", "OUTPUT": here / "out"}
        qgis_process(here, "segmentation", IMAGERY=imagery, LABEL_RASTER=labels, **keys)
    assert_like_local_files(algorithm, here, LABEL_RASTER="cover.tif", CLASSES=keys["CLASSES"])


def test_a_layer_on_s3_is_imagery(algorithm, here, monkeypatch):
    with moto() as (url, client):
        client.create_bucket(Bucket="maps")
        client.put_object(Bucket="maps", Key="a.tif", Body=(here / "holed.tif").read_bytes())
        variables = {"S3_ENDPOINT": url.removeprefix("http://"), "HTTPS": "NO"}
        variables |= {"VIRTUAL_HOSTING": "FALSE", "EC2_METADATA_DISABLED": "true"}
        for name, value in (variables | {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": KEY}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        layer = QgsProject.instance().addMapLayer(QgsRasterLayer("/vsis3/maps/a.tif", "ortho"))
        algorithm("segmentation", IMAGERY=layer, LABELS="buildings.geojson")
        QgsProject.instance().clear()
    assert manifest(here / "out")["sources"][0]["fingerprint"]["url"] == "s3://maps/a.tif"
    assert_like_local_files(algorithm, here, LABELS="buildings.geojson")

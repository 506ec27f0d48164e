"""Collections in QGIS."""

from qgis.core import QgsVectorLayer

from support.running import qgis_process, read_json
from support.sites import make_site


def test_a_collection_is_merged_shown_and_audited(algorithm, here):
    from qgis import processing

    for number, crs in enumerate(("EPSG:32631", "EPSG:32632", "EPSG:32733")):
        make_site(here / f"sites/s{number}", ["house", "tree"], number, crs=crs, seed=number // 2)
    merged = qgis_process(here, "merge", DATASETS=["sites/s0", "sites/s1"], SEED=1, OUTPUT="all")
    assert (merged["SITE_COUNT"], merged["TRAIN_COUNT"], merged["TEST_COUNT"]) == (2, 4, 4)
    folder = str(here / "all")
    params = {"DATASETS": "sites/s1\nsites/s0\n", "FOLDER": str(here / "sites"), "OUTPUT": folder}
    merged = processing.run("patchmill:merge", params)
    assert (merged["PATCH_COUNT"], merged["VAL_COUNT"]) == (12, 4)

    layer = QgsVectorLayer(algorithm("loaddataset", DATASET=folder)["FOOTPRINTS"])
    splits = {
        site["name"]: site["split"] for site in read_json(here / "all/collection.json")["sites"]
    }
    assert {feature["site"]: feature["split"] for feature in layer.getFeatures()} == splits
    assert len({feature["filename"] for feature in layer.getFeatures()}) == 12
    found = algorithm("audit", DATASET=folder, OUTPUT="memory:")
    assert found["COUNTS"] == {"duplicate_image": 4}
    assert found["OUTPUT"].crs().authid() == "EPSG:4326"
    assert 2.9 < found["OUTPUT"].extent().xMinimum() < 3.1

"""The audit algorithm's check of the labels against predictions."""

from pyogrio import raw

from support.inputs import write_raster
from support.planted import EXPECTED, TRUTH, build, burn
from support.running import qgis_process


def test_faults_are_in_the_layer_and_their_caution_in_the_notes(here):
    folder, path = build(here), write_raster(here / "found.tif", burn(TRUTH))
    results = qgis_process(here, "audit", DATASET=folder, PREDICTIONS=path, OUTPUT=here / "q.gpkg")
    assert "About half" in " ".join(results["NOTES"])
    _, _, _, (kinds, suggested) = raw.read(
        here / "q.gpkg", columns=["kind", "suggested_class"], where="score IS NOT NULL"
    )
    assert dict(zip(kinds, suggested, strict=True)) == {k: v[2] for k, v in EXPECTED.items()}

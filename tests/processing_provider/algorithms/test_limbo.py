"""Exporting to Limbo from QGIS, and showing the export on the map."""

import numpy as np
import pytest
from qgis.core import QgsProcessingException

from patchmill import core
from support.limbo import LABELS, photograph
from support.running import all_bytes, make, read_json


def outlines(path):
    features = read_json(path)["features"]
    return sorted((f["geometry"]["coordinates"], f["properties"]["split"]) for f in features)


def test_limbo_export_has_the_footprints_of_its_dataset(algorithm, here):
    keys = {"labels": LABELS, "split": {"strategy": "spatial"}}  # which lists every patch
    dataset, out = make(here, imagery="rotated.tif", **keys).folder, here / "limbo"
    options = {"FORMAT": "limbo", "ELEVATION": "height.tif", "LICENSE": "CC0, mostly"}
    count = algorithm("export", DATASET=str(dataset), OUTPUT=str(out), **options)["PATCH_COUNT"]
    samples = list(core.open_dataset(out))
    assert any(np.isfinite(sample["depth"]).any() for sample in samples)
    assert samples[0]["provenance"]["license"] == "CC0, mostly"

    photograph(out / "unplaced")
    before = all_bytes(out)
    algorithm("verify", DATASET=str(out))
    loaded = algorithm("loaddataset", DATASET=str(out))
    assert loaded["PATCH_COUNT"] == count == len(samples)
    own = outlines(dataset / "patches.geojson")
    for (ring, split), (own_ring, own_split) in zip(
        outlines(loaded["FOOTPRINTS"]), own, strict=True
    ):
        assert np.abs(np.subtract(ring, own_ring)).max() < 1e-8
        assert split == own_split
    assert all_bytes(out) == before
    with pytest.raises(QgsProcessingException, match="is georeferenced"):
        algorithm("loaddataset", DATASET=str(out / "unplaced"))

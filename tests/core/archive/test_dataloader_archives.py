"""Archives in the form that DataLoader 1.0 writes. The fixture follows its published format."""

import hashlib
import json

import numpy as np
import pytest
import rasterio
import yaml
from rasterio import Affine

from patchmill import core
from support.inputs import noise, write_raster
from support.running import all_bytes, edit_json, make, manifest, patchmill
from support.scenes import CRS, corners, landsat
from support.stac_server import AREA, paths, rows

TRANSFORM = [30, 0, 501_000, 0, -30, 5_199_000]  # half a pixel off Landsat's lattice
FILE = "landsat/aoi/2022/2022-07-01_OLD_bands.tif"
REQUEST = {
    "version": 1,
    "provider": "planetary_computer",
    "sensors": [
        {"name": "landsat", "product_family": "usgs_c2_l2", "processing_version_policy": "any"}
    ],
    "aoi": corners(AREA) | {"tiles": []},
    "time": dict.fromkeys(("start_date", "end_date", "end_year", "season")) | {"start_year": 2022},
    "temporal_mode": "scene",
    "reduce": "median",
    "filters": {"max_cloud_percent": 100.0, "pixel_cloud_mask": False},
    "grid": {"crs": "auto", "resolution_m": None},
    "output": {
        "dir": "/data/theirs",
        "encoding": "native",
        "bands": ["red"],
        "indices": [],
        "qa_band": True,
    },
    "workers": 1,
    "max_attempts": 3,
    "provider_options": [],
}


@pytest.fixture
def old_archive(tmp_path):
    def describe(dataset):
        dataset.descriptions = ("red", "qa_pixel")
        dataset.scales, dataset.offsets = (2.75e-05, 1), (-0.2, 0)

    folder, values = tmp_path / "theirs", noise(2, "uint16", (90, 100))
    values[1] = 21824
    content = write_raster(
        folder / FILE, values, Affine(*TRANSFORM), CRS, nodata=0, edit=describe
    ).read_bytes()
    file = {
        "path": FILE,
        "bandSet": "bands",
        "bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    row = {
        "key": "landsat/aoi/OLD",
        "type": "scene",
        "status": "acquired",
        "sensor": "landsat",
        "grid": "aoi",
    }
    row |= {"seasonYear": 2022, "date": "2022-07-01", "itemId": "OLD", "files": [file], "theirs": 1}
    row |= {"provenance": {"product_family": None}, "updated": "2026-10-07T12:00:00+00:00"}
    red = {
        "index": 1,
        "name": "red",
        "role": "reflectance",
        "scale": 2.75e-05,
        "offset": -0.2,
        "nodata": 0,
    }
    qa = {"index": 2, "name": "qa_pixel", "role": "qa", "scale": 1.0, "offset": 0.0, "nodata": None}
    grid = {
        "kind": "aoi",
        "crs": CRS,
        "resolutionM": 30.0,
        "transform": TRANSFORM,
        "width": 100,
        "height": 90,
    }
    metadata = {
        "schema": "dataloader-manifest",
        "schemaVersion": "1.0",
        "dataset": {"created": "2026-10-07T09:00:00+00:00", "gitCommit": "abc"},
        "request": REQUEST,
        "products": {"landsat": {"productFamily": "usgs_c2_l2"}},
        "processing": {"encoding": "native", "sceneCloudFilter": {"maxCloudPercent": 100.0}},
        "bandSets": {"landsat": {"bands": [red, qa], "indices": []}},
        "grids": {"landsat": {"aoi": grid}},
        "items": "items.jsonl",
    }
    (folder / "manifest.json").write_text(json.dumps(metadata))
    (folder / "items.jsonl").write_text(json.dumps(row) + "\n")
    (folder / "request.yaml").write_text(yaml.safe_dump(REQUEST))
    return folder


def test_archive_opens_and_gives_patches_without_changes(old_archive):
    before = all_bytes(old_archive)
    assert core.open_archive(old_archive).verify() == []
    out = make(old_archive.parent, imagery={"type": "archive", "path": old_archive})
    with rasterio.open(old_archive / FILE) as file:
        expected = file.read(1)[:32, :32] * 2.75e-05 - 0.2
    np.testing.assert_allclose(
        core.open_dataset(out.folder)[0]["image"].squeeze(), expected, atol=1e-7
    )
    assert all_bytes(old_archive) == before


def test_fetch_keeps_existing_grid_rows_and_request(old_archive, stac):
    scene = landsat(stac, "2023-05-02")
    keys = yaml.safe_load((old_archive / "request.yaml").read_text())
    keys["provider_options"] = {"stac_url": stac.catalogue}
    (old_archive / "request.yaml").write_text(yaml.safe_dump(keys))
    fetched = core.fetch_scenes(core.load_request(old_archive / "request.yaml"))

    with rasterio.open(paths(fetched)[1]) as file:
        assert (list(file.transform)[:6], file.shape) == (TRANSFORM, (90, 100))
        corner = scene.arrays["red"][34:36, 34:36].mean()
        assert file.read(1)[0, 0] == pytest.approx(corner, abs=0.5)
    metadata = manifest(old_archive)
    assert (metadata["schemaVersion"], rows(fetched)[0]["theirs"]) == ("1.1", 1)
    assert rows(fetched)[0]["files"][0]["bandScaleOffset"]["red"] == [2.75e-05, -0.2]
    assert metadata["processing"]["sceneCloudFilter"]["judgedOver"] == "scene"
    free = ("output", "provider_options", "max_consecutive_failures")
    assert {k: v for k, v in metadata["request"].items() if k not in free} == {
        k: v for k, v in REQUEST.items() if k not in free
    }


def test_upgrade_fills_in_the_records_once(old_archive):
    before = all_bytes(old_archive)
    assert "Would upgrade" in patchmill("scenes", "upgrade", "--dry-run", old_archive)
    assert all_bytes(old_archive) == before
    history = ("--run", "2026-10-07T09:00:00Z=abc", "--run", "2026-10-08T09:00:00+00:00=def")
    patchmill("scenes", "upgrade", old_archive, "--check-files", 3, *history)

    archive = core.open_archive(old_archive)
    (row,), metadata = archive.items(), archive.manifest
    assert row["files"][0]["bandScaleOffset"] == {"red": [2.75e-05, -0.2], "qa_pixel": [1, 0]}
    assert (row["software"]["gitCommit"], row["provenance"]["product_family"]) == (
        "abc",
        "usgs_c2_l2",
    )
    assert (metadata["schemaVersion"], metadata["bandSets"]["landsat"]["bands"][1]["nodata"]) == (
        "1.1",
        0,
    )
    assert [run["gitCommit"] for run in metadata["dataset"]["runs"]] == ["abc", "def"]
    assert [(step["from"], step["to"]) for step in metadata["dataset"]["upgrades"]] == [
        ("1.0", "1.1")
    ]
    after = all_bytes(old_archive)
    assert "nothing to fill in" in patchmill("scenes", "upgrade", old_archive)
    assert (all_bytes(old_archive), after[FILE]) == (after, before[FILE])


def test_upgrade_changes_nothing_if_a_file_disagrees(old_archive):
    edit_json(
        old_archive / "manifest.json",
        lambda m: m["bandSets"]["landsat"]["bands"][0].update(scale=1),
    )
    before = all_bytes(old_archive)
    assert "differ from its record" in patchmill(
        "scenes", "upgrade", old_archive, "--check-files", 1, code=2
    )
    assert all_bytes(old_archive) == before


def test_a_later_minor_version_is_read_and_a_later_major_one_is_refused(old_archive):
    with (old_archive / "items.jsonl").open("a") as file:
        file.write(json.dumps({"key": "k", "status": "superseded", "supersededBy": "OLD"}))
    edit_json(old_archive / "manifest.json", lambda m: m.update(schemaVersion="1.2"))
    assert core.open_archive(old_archive).status()["byStatus"] == {"superseded": 1, "acquired": 1}
    edit_json(old_archive / "manifest.json", lambda m: m.update(schemaVersion="2.0"))
    for command in (
        ("status", old_archive),
        ("upgrade", old_archive),
        ("run", old_archive / "request.yaml"),
    ):
        assert "knows only 1.x" in patchmill("scenes", *command, code=2)


def test_row_with_path_outside_archive_is_reported_as_damaged(old_archive):
    items = old_archive / "items.jsonl"
    items.write_text(items.read_text().replace(FILE, "../other.tif"))
    assert core.open_archive(old_archive).verify() == ["items.jsonl, line 1 is damaged."]

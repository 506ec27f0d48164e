"""What a fetch writes: files, rows and manifest."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import rasterio

from patchmill import core
from support.running import all_bytes, manifest, patchmill, read_json
from support.scenes import SENTINEL_SIZES, corners, landsat, pixels, sentinel
from support.stac_server import paths, rows

NATIVE = {"encoding": "native", "qa_band": True}
SIX = ["blue", "green", "red", "nir", "swir1", "swir2"]


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def test_native_encoding_keeps_source_values_and_repeats_coarser_bands(stac):
    scene = sentinel(stac, "2023-08-13", bands=SENTINEL_SIZES, clouds=[np.s_[150:200, :]])
    fetched = stac.fetch(
        output=NATIVE | {"bands": ["swir1", "red"]}, aoi=corners(pixels(101, 99, 401, 377))
    )

    (path,) = paths(fetched)
    assert path == stac.folder / f"scenes/sentinel2/aoi/2023/2023-08-13_{scene.id}_bands.tif"
    expected = [scene.values_on(path, key) for key in ("swir16", "red", "scl")]
    np.testing.assert_array_equal(read(path), expected)
    with rasterio.open(path) as file:
        assert (file.descriptions, file.nodata, file.crs) == (("swir1", "red", "scl"), 0, scene.crs)
        assert (file.scales, file.offsets) == ((0.0001, 0.0001, 1), (0, 0, 0))
        assert (file.block_shapes[0], file.compression.name) == ((256, 256), "deflate")
        assert (
            file.tags().items()
            >= {
                "DATALOADER_ITEM_ID": scene.id,
                "DATALOADER_DATE": "2023-08-13",
                "DATALOADER_SENSOR": "sentinel2",
                "DATALOADER_PROVIDER": "aws_earth_search",
                "DATALOADER_GRID": "aoi",
            }.items()
        )


def test_row_and_manifest_describe_a_scene(stac):
    scene = sentinel(stac, "2023-08-13")
    fetched = stac.fetch(output=NATIVE)

    (row,), (path,), metadata = rows(fetched), paths(fetched), manifest(fetched.folder)
    assert (
        row.items()
        >= {
            "key": f"sentinel2/aoi/{scene.id}",
            "type": "scene",
            "seasonYear": 2023,
            "date": "2023-08-13",
            "platform": "sentinel-2a",
            "eo:cloud_cover": 0,
            "fillPercent": None,
            "validFraction": 1,
            "attempts": 1,
        }.items()
    )
    assert row["files"] == [
        {
            "path": path.relative_to(fetched.folder).as_posix(),
            "bandSet": "bands",
            "bytes": path.stat().st_size,
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
            "bandScaleOffset": {"red": [0.0001, 0], "nir": [0.0001, 0], "scl": [1, 0]},
        }
    ]
    assert row["provenance"]["extra"].items() >= {"mgrs_tile": "33TWM", "sr_offset": 0}.items()
    assert row["provenance"]["product_family"] == "esa_s2_l2a"
    assert read_json(fetched.folder / row["sourceMetadata"])["sourceRecord"]["id"] == scene.id

    assert (metadata["schema"], metadata["schemaVersion"]) == ("dataloader-manifest", "1.1")
    assert (
        metadata["coverage"].items()
        >= {
            "timeWindows": [{"seasonYear": 2023, "start": "2023-01-01", "end": "2023-12-31"}],
            "openEnded": False,
            "counts": {"acquired": 1, "failed": 0, "pending": 0, "filtered": 0},
            "firstAcquired": "2023-08-13",
            "bytes": path.stat().st_size,
        }.items()
    )
    assert [(run["acquired"], run["failed"]) for run in metadata["dataset"]["runs"]] == [(1, 0)]
    assert metadata["dataset"]["complete"] is True
    assert (
        metadata["bandSets"]["sentinel2"]["bands"][2]["qa"]["classes"]["9"]
        == "cloud_high_probability"
    )
    grid = metadata["grids"]["sentinel2"]["aoi"]
    with rasterio.open(path) as file:
        assert (grid["transform"], grid["width"]) == (list(file.transform)[:6], file.width)


def test_float32_masks_cloud_and_shadow_but_never_the_quality_band(stac):
    scene = landsat(stac, "2023-05-02", clouds=[np.s_[40:60, :], np.s_[:, 50:55]])
    output = {"bands": SIX, "indices": ["ndvi", "nbr", "tcb", "tcg", "tcw"], "qa_band": True}
    fetched = stac.fetch(
        provider="planetary_computer",
        sensors=["landsat"],
        output=output,
        filters={"pixel_cloud_mask": True},
    )

    (path,), (indices,) = paths(fetched), paths(fetched, "indices")
    *numbers, qa = (scene.values_on(path, key) for key in scene.arrays)
    expected = np.where(qa & 30, np.nan, np.array(numbers) * 2.75e-05 - 0.2)
    np.testing.assert_allclose(read(path), [*expected, qa], atol=1e-7)
    _, _, red, nir, _, swir2 = expected
    cap = [
        [0.2043, 0.4158, 0.5524, 0.5741, 0.3124, 0.2303],
        [-0.1603, -0.2819, -0.4934, 0.7940, -0.0002, -0.1446],
        [0.0315, 0.2021, 0.3102, 0.1594, -0.6806, -0.6109],
    ]
    ratios = [(nir - red) / (nir + red), (nir - swir2) / (nir + swir2)]
    np.testing.assert_allclose(read(indices), [*ratios, *np.tensordot(cap, expected, 1)], atol=1e-5)
    assert rows(fetched)[0]["validFraction"] == round(np.mean(qa & 30 == 0), 6)


def test_index_downloads_only_the_bands_it_needs(stac):
    sentinel(stac, "2023-08-13")
    fetched = stac.fetch(output={"bands": [], "indices": ["ndvi"]})
    assert (paths(fetched), len(paths(fetched, "indices"))) == ([], 1)
    assert {request.path.rpartition("/")[2][:3] for request in stac.log} == {"red", "nir", "scl"}


def test_each_sensor_keeps_its_native_grid(stac):
    scenes = [landsat(stac, "2023-05-02"), sentinel(stac, "2023-08-13")]
    fetched = stac.fetch(
        provider="planetary_computer", sensors=["landsat", "sentinel2"], output=NATIVE
    )
    for scene, path in zip(scenes, paths(fetched), strict=True):
        np.testing.assert_array_equal(read(path)[0], scene.values_on(path, "red"))


def test_stored_request_adds_only_new_dates_after_archive_is_moved(stac):
    sentinel(stac, "2023-08-13")
    first = stac.fetch(time={"start_date": "2023-01-01"}, output=NATIVE)
    before, moved = all_bytes(first.folder / "sentinel2"), stac.folder / "moved é"
    shutil.move(first.folder, moved)
    later = sentinel(stac, "2025-02-01")
    assert stac.catalogue
    stac.log.clear()

    assert "2 scenes (1 new" in patchmill("scenes", "run", moved / "request.yaml")
    assert all(later.id in request.path for request in stac.log)
    assert all_bytes(moved / "sentinel2").items() > before.items()
    metadata = manifest(moved)
    assert metadata["coverage"]["openEnded"] is True
    assert [run["acquired"] for run in metadata["dataset"]["runs"]] == [1, 1]


def test_different_request_is_refused_with_its_differences(stac):
    sentinel(stac, "2023-08-13")
    before = all_bytes(stac.fetch().folder)
    with pytest.raises(core.DatasetError, match=r'output.bands is \["red", "nir"\] there'):
        stac.fetch(output={"bands": ["red"]})
    assert all_bytes(stac.folder / "scenes") == before


def test_a_folder_of_other_files_is_left_alone(stac):
    sentinel(stac, "2023-08-13")
    (stac.folder / "scenes").mkdir()
    (stac.folder / "scenes/thesis.docx").write_text("mine")
    with pytest.raises(core.DatasetError, match=r"holds thesis\.docx"):
        stac.fetch()
    assert all_bytes(stac.folder / "scenes") == {"thesis.docx": b"mine"}


def test_verify_finds_changed_files_and_fetch_restores_missing_ones(stac):
    for day in ("2023-08-10", "2023-08-13"):
        sentinel(stac, day)
    fetched = stac.fetch()
    before, (changed, missing) = all_bytes(fetched.folder / "sentinel2"), paths(fetched)
    assert "matches its record" in patchmill("scenes", "verify", fetched.folder)
    changed.write_bytes(changed.read_bytes()[::-1])
    missing.unlink()

    printed = patchmill("scenes", "verify", fetched.folder, code=4)
    assert f"{changed.name} has changed" in printed
    assert f"{missing.name} is missing" in printed
    changed.unlink()
    assert stac.fetch().new == 2
    assert all_bytes(fetched.folder / "sentinel2") == before


def test_validate_plan_and_status_commands(stac):
    sentinel(stac, "2023-08-10", clouds=[np.s_[:, :]])
    sentinel(stac, "2023-08-13")
    request = stac.request(filters={"max_cloud_percent": 50})
    assert "valid request" in patchmill("scenes", "validate", request)
    assert "2 scenes on 2 dates" in patchmill("scenes", "plan", request)
    assert (stac.log, (stac.folder / "scenes").exists()) == ([], False)

    patchmill("scenes", "run", request, "--output-dir", "other", cwd=stac.folder)
    status = json.loads(patchmill("scenes", "status", "--json", stac.folder / "other"))
    counts = {"filtered": 1, "acquired": 1}
    assert status == {
        "byStatus": counts,
        "byGrid": {"sentinel2/aoi": counts},
        "bySeasonYear": {"2023": counts},
        "failedExamples": [],
    }
    assert "1 filtered, 1 acquired" in patchmill("scenes", "status", stac.folder / "other")


def test_the_example_request_is_valid(tmp_path):
    patchmill("scenes", "init", cwd=tmp_path)
    assert "valid request" in patchmill("scenes", "validate", "request.yaml", cwd=tmp_path)


def test_reader_filters_rows_by_date_and_sensor(stac):
    for day in ("2023-06-10", "2023-07-31", "2023-08-13"):
        sentinel(stac, day, clouds=[np.s_[:2, :2]])
    archive = core.open_archive(stac.fetch().folder)
    assert [row["date"] for row in archive.items(start="2023-07-01", end="2023-07-31")] == [
        "2023-07-31"
    ]
    assert len(list(archive.files(end="2023-07"))) == 2
    assert (list(archive.items(sensor="landsat")), archive.verify()) == ([], [])


def test_item_id_is_escaped_in_file_names_and_tags(stac):
    scene = sentinel(stac, "2023-08-13")
    scene.item["id"] = "../a&amp;b <c> 'é'\""
    (path,) = paths(stac.fetch(provider_options={"stac_url": stac.stub_catalogue}))
    with rasterio.open(path) as file:
        assert file.tags()["DATALOADER_ITEM_ID"] == scene.id
    assert path.parent == stac.folder / "scenes/sentinel2/aoi/2023"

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
from support.sky import paths, rows

NATIVE = {"encoding": "native", "qa_band": True}
SIX = ["blue", "green", "red", "nir", "swir1", "swir2"]


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def test_native_files_hold_the_sources_own_values_and_repeat_coarser_bands(sky):
    made = sentinel(sky, "2023-08-13", bands=SENTINEL_SIZES, clouds=[np.s_[150:200, :]])
    fetched = sky.fetch(
        output=NATIVE | {"bands": ["swir1", "red"]}, aoi=corners(pixels(101, 99, 401, 377))
    )

    (path,) = paths(fetched)
    assert path == sky.folder / f"scenes/sentinel2/aoi/2023/2023-08-13_{made.id}_bands.tif"
    expected = [made.under(path, key) for key in ("swir16", "red", "scl")]
    np.testing.assert_array_equal(read(path), expected)
    with rasterio.open(path) as file:
        assert (file.descriptions, file.nodata, file.crs) == (("swir1", "red", "scl"), 0, made.crs)
        assert (file.scales, file.offsets) == ((0.0001, 0.0001, 1), (0, 0, 0))
        assert (file.block_shapes[0], file.compression.name) == ((256, 256), "deflate")
        assert (
            file.tags().items()
            >= {
                "DATALOADER_ITEM_ID": made.id,
                "DATALOADER_DATE": "2023-08-13",
                "DATALOADER_SENSOR": "sentinel2",
                "DATALOADER_PROVIDER": "aws_earth_search",
                "DATALOADER_GRID": "aoi",
            }.items()
        )


def test_the_records_of_a_scene(sky):
    made = sentinel(sky, "2023-08-13")
    fetched = sky.fetch(output=NATIVE)

    (row,), (path,), about = rows(fetched), paths(fetched), manifest(fetched.folder)
    assert (
        row.items()
        >= {
            "key": f"sentinel2/aoi/{made.id}",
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
    assert read_json(fetched.folder / row["sourceMetadata"])["sourceRecord"]["id"] == made.id

    assert (about["schema"], about["schemaVersion"]) == ("dataloader-manifest", "1.1")
    assert (
        about["coverage"].items()
        >= {
            "timeWindows": [{"seasonYear": 2023, "start": "2023-01-01", "end": "2023-12-31"}],
            "openEnded": False,
            "counts": {"acquired": 1, "failed": 0, "pending": 0, "filtered": 0},
            "firstAcquired": "2023-08-13",
            "bytes": path.stat().st_size,
        }.items()
    )
    assert [(run["acquired"], run["failed"]) for run in about["dataset"]["runs"]] == [(1, 0)]
    assert about["dataset"]["complete"] is True
    assert (
        about["bandSets"]["sentinel2"]["bands"][2]["qa"]["classes"]["9"] == "cloud_high_probability"
    )
    grid = about["grids"]["sentinel2"]["aoi"]
    with rasterio.open(path) as file:
        assert (grid["transform"], grid["width"]) == (list(file.transform)[:6], file.width)


def test_float32_masks_cloud_and_shadow_but_never_the_quality_band(sky):
    made = landsat(sky, "2023-05-02", clouds=[np.s_[40:60, :], np.s_[:, 50:55]])
    output = {"bands": SIX, "indices": ["ndvi", "nbr", "tcb", "tcg", "tcw"], "qa_band": True}
    fetched = sky.fetch(
        provider="planetary_computer",
        sensors=["landsat"],
        output=output,
        filters={"pixel_cloud_mask": True},
    )

    (path,), (indices,) = paths(fetched), paths(fetched, "indices")
    *numbers, qa = (made.under(path, key) for key in made.numbers)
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


def test_an_index_alone_reads_the_bands_that_it_needs(sky):
    sentinel(sky, "2023-08-13")
    fetched = sky.fetch(output={"bands": [], "indices": ["ndvi"]})
    assert (paths(fetched), len(paths(fetched, "indices"))) == ([], 1)
    assert {asked.path.rpartition("/")[2] for asked in sky.log} == {"red.tif", "nir.tif"}


def test_two_sensors_each_have_their_own_lattice(sky):
    scenes = [landsat(sky, "2023-05-02"), sentinel(sky, "2023-08-13")]
    fetched = sky.fetch(
        provider="planetary_computer", sensors=["landsat", "sentinel2"], output=NATIVE
    )
    for made, path in zip(scenes, paths(fetched), strict=True):
        np.testing.assert_array_equal(read(path)[0], made.under(path, "red"))


def test_the_archives_own_request_goes_on_after_a_move_and_adds_only_new_dates(sky):
    sentinel(sky, "2023-08-13")
    first = sky.fetch(time={"start_date": "2023-01-01"}, output=NATIVE)
    before, moved = all_bytes(first.folder / "sentinel2"), sky.folder / "moved é"
    shutil.move(first.folder, moved)
    later = sentinel(sky, "2025-02-01")
    assert sky.catalogue
    sky.log.clear()

    assert "2 scenes (1 new" in patchmill("scenes", "run", moved / "request.yaml")
    assert all(later.id in asked.path for asked in sky.log)
    assert all_bytes(moved / "sentinel2").items() > before.items()
    about = manifest(moved)
    assert about["coverage"]["openEnded"] is True
    assert [run["acquired"] for run in about["dataset"]["runs"]] == [1, 1]


def test_another_request_is_refused_by_its_differences(sky):
    sentinel(sky, "2023-08-13")
    before = all_bytes(sky.fetch().folder)
    with pytest.raises(core.DatasetError, match=r'output.bands is \["red", "nir"\] there'):
        sky.fetch(output={"bands": ["red"]})
    assert all_bytes(sky.folder / "scenes") == before


def test_a_folder_of_other_files_is_left_alone(sky):
    sentinel(sky, "2023-08-13")
    (sky.folder / "scenes").mkdir()
    (sky.folder / "scenes/thesis.docx").write_text("mine")
    with pytest.raises(core.DatasetError, match=r"holds thesis\.docx"):
        sky.fetch()
    assert all_bytes(sky.folder / "scenes") == {"thesis.docx": b"mine"}


def test_verify_finds_changes_and_a_run_mends_what_is_missing(sky):
    for day in ("2023-08-10", "2023-08-13"):
        sentinel(sky, day)
    fetched = sky.fetch()
    before, (changed, missing) = all_bytes(fetched.folder / "sentinel2"), paths(fetched)
    assert "as recorded" in patchmill("scenes", "verify", fetched.folder)
    changed.write_bytes(changed.read_bytes()[::-1])
    missing.unlink()

    printed = patchmill("scenes", "verify", fetched.folder, code=4)
    assert f"{changed.name} has changed" in printed
    assert f"{missing.name} is missing" in printed
    changed.unlink()
    assert sky.fetch().new == 2
    assert all_bytes(fetched.folder / "sentinel2") == before


def test_the_commands_before_and_after_a_run(sky):
    sentinel(sky, "2023-08-10", clouds=[np.s_[:, :]])
    sentinel(sky, "2023-08-13")
    request = sky.request(filters={"max_cloud_percent": 50})
    assert "valid request" in patchmill("scenes", "validate", request)
    assert "2 scenes on 2 dates" in patchmill("scenes", "plan", request)
    assert (sky.log, (sky.folder / "scenes").exists()) == ([], False)

    patchmill("scenes", "run", request, "--output-dir", "other", cwd=sky.folder)
    status = json.loads(patchmill("scenes", "status", "--json", sky.folder / "other"))
    counts = {"filtered": 1, "acquired": 1}
    assert status == {
        "byStatus": counts,
        "byGrid": {"sentinel2/aoi": counts},
        "bySeasonYear": {"2023": counts},
        "failedExamples": [],
    }
    assert "1 filtered, 1 acquired" in patchmill("scenes", "status", sky.folder / "other")


def test_the_example_request_is_valid(tmp_path):
    patchmill("scenes", "init", cwd=tmp_path)
    assert "valid request" in patchmill("scenes", "validate", "request.yaml", cwd=tmp_path)


def test_the_reader_chooses_rows(sky):
    for day in ("2023-06-10", "2023-07-31", "2023-08-13"):
        sentinel(sky, day, clouds=[np.s_[:2, :2]])
    archive = core.open_archive(sky.fetch().folder)
    assert [row["date"] for row in archive.items(start="2023-07-01", end="2023-07-31")] == [
        "2023-07-31"
    ]
    assert len(list(archive.files(end="2023-07"))) == 2
    assert (list(archive.items(sensor="landsat")), archive.verify()) == ([], [])


def test_an_id_stays_text_in_names_and_tags(sky):
    made = sentinel(sky, "2023-08-13")
    made.item["id"] = "../a&amp;b <c> 'é'\""
    (path,) = paths(sky.fetch(provider_options={"stac_url": sky.own_catalogue}))
    with rasterio.open(path) as file:
        assert file.tags()["DATALOADER_ITEM_ID"] == made.id
    assert path.parent == sky.folder / "scenes/sentinel2/aoi/2023"

"""Cutting patches from a scene archive."""

import numpy as np
import pytest
import rasterio

from patchmill import core
from support.inputs import write_vectors
from support.running import all_bytes, make, manifest, mapcv, patchmill
from support.scenes import CLEAR, CRS, NORTH, WEST, pixels, sentinel

SIDE = 128
WHOLE, TOP, LEFT = np.s_[:, :], np.s_[:40, :], np.s_[:, :60]
ESA = {"earthsearch:boa_offset_applied": None}


@pytest.fixture
def add_scene(stac):
    return lambda day, **options: sentinel(stac, day, side=SIDE, bands=["red", "nir"], **options)


def archive(stac, **keys):
    area = write_vectors(stac.folder / "area.gpkg", [pixels(0, 0, SIDE, SIDE)], CRS)
    keys = {"output": {"encoding": "native", "qa_band": True}} | keys
    return {"type": "archive", "path": stac.fetch(aoi={"path": area}, **keys).folder}


def cut(stac, imagery, **keys):
    """One patch of the whole area, which is all labelled."""
    labels = {"path": write_vectors(stac.folder / "all.gpkg", [pixels(-9, -9, 200, 200)], CRS)}
    keys = {"labels": labels, "sampler": {"patch_size": SIDE}} | keys
    outcome = make(stac.folder, imagery=imagery, overwrite=True, **keys)
    return outcome, core.open_dataset(outcome.folder)[0]


def reflectance(scene, offset=0.0):
    raw = np.array([scene.arrays[key] for key in ("red", "nir")])
    return np.where(scene.arrays["scl"] == CLEAR, raw / 10_000 + offset, np.nan)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6)


def notes(outcome):
    return manifest(outcome.folder)["patchmill"]["sources"]["image"]["archive"]


@pytest.mark.parametrize("encoding", ["native", "float32"])
def test_one_date_has_its_cloud_as_missing_pixels(stac, add_scene, encoding):
    add_scene("2023-08-01")
    scene = add_scene("2023-08-11", clouds=[TOP, LEFT], properties=ESA)
    imagery = archive(stac, output={"encoding": encoding, "qa_band": True})
    outcome, patch = cut(stac, imagery | {"date": "2023-08-11"})

    assert_close(patch["image"], reflectance(scene, -0.1))
    np.testing.assert_array_equal(patch["target"], np.where(scene.arrays["scl"] == CLEAR, 1, 255))
    mapcv("verify", "--deep", outcome.folder)
    before = all_bytes(outcome.folder)
    patchmill("generate", outcome.folder / "recipe.yaml", "--overwrite", "-y")
    assert all_bytes(outcome.folder) == before


def test_clearest_date_is_measured_over_the_region(stac, add_scene):
    clear_at_the_top = add_scene("2023-07-01", clouds=[np.s_[40:, :]])
    mostly_clear = add_scene("2023-08-11", clouds=[TOP])
    imagery = archive(stac)
    outcome, patch = cut(stac, imagery)
    assert_close(patch["image"], reflectance(mostly_clear))
    assert notes(outcome).items() >= {"date": "2023-08-11", "valid_share": 0.6875}.items()

    region = {"path": write_vectors(stac.folder / "top.gpkg", [pixels(0, 0, 32, 32)], CRS)}
    _, patch = cut(stac, imagery, region=region, sampler={"patch_size": 32})
    assert_close(patch["image"], reflectance(clear_at_the_top)[:, :32, :32])
    assert notes(cut(stac, imagery | {"date": "2023-07"})[0])["date"] == "2023-07-01"


def test_the_scenes_of_one_day_are_mosaicked(stac, add_scene):
    first = add_scene("2023-08-11", tile="33TWL", empty=np.s_[80:, :], clouds=[LEFT])
    second = add_scene("2023-08-11", corner=(WEST, NORTH - 600))
    expected, below = reflectance(first), np.full((2, SIDE, SIDE), np.nan)
    below[:, 60:] = reflectance(second)[:, :68]
    assert_close(
        cut(stac, archive(stac))[1]["image"], np.where(np.isnan(expected), below, expected)
    )


def test_change_pair_is_reflectance_across_baselines(stac, add_scene):
    before = add_scene("2021-08-01", properties={"s2:processing_baseline": "03.01"} | ESA)
    after = add_scene("2023-08-01", properties=ESA, clouds=[TOP])
    imagery = archive(stac, time={"years": [2021, 2023]})
    pair = [imagery | {"name": "before", "date": 2021}, imagery | {"name": "after", "date": 2023}]
    _, patch = cut(stac, pair, task="change")
    assert_close(patch["images"]["before"], reflectance(before))
    assert_close(patch["images"]["after"], reflectance(after, -0.1))
    assert (patch["target"][TOP] == 255).all()


def test_an_unmasked_composite_warns(stac, add_scene):
    scenes = [add_scene(f"2023-08-0{day}") for day in (1, 2, 3)]
    keys = {"output": {"indices": ["ndvi"]}, "filters": {"pixel_cloud_mask": False}}
    imagery = archive(stac, temporal_mode="composite", **keys)
    outcome, patch = cut(stac, imagery | {"bands": ["ndvi", "red"]})
    red, nir = np.median([reflectance(scene) for scene in scenes], axis=0)
    assert_close(patch["image"], [(nir - red) / (nir + red), red])
    assert any("its clouds count as ground" in line for line in outcome.warnings)


@pytest.fixture
def summer(stac, add_scene):
    """May is cloudy at the top, June has no scene, July has two, August is cloudy at the left."""
    corner = np.s_[:20, :20]
    scenes = [
        add_scene("2023-05-10", clouds=[TOP]),
        add_scene("2023-07-01", clouds=[corner]),
        add_scene("2023-07-21", clouds=[corner]),
        add_scene("2023-08-10", clouds=[LEFT]),
    ]
    may, early, late, august = map(reflectance, scenes)
    imagery = archive(stac, time={"start_date": "2023-05-01", "end_date": "2023-08-31"})
    return imagery | {"step": "month"}, np.array([may, may * np.nan, (early + late) / 2, august])


def test_a_time_stack_fills_gaps_and_ignores_only_what_was_never_seen(stac, summer):
    imagery, steps = summer
    outcome, patch = cut(stac, imagery)

    def filled(series):
        known = np.flatnonzero(~np.isnan(series))
        return np.interp(range(4), known, series[known]) if len(known) else series

    assert_close(patch["image"], np.apply_along_axis(filled, 0, steps).reshape(8, SIDE, SIDE))
    assert (patch["target"] == 255).sum() == 400
    names = manifest(outcome.folder)["sources"][0]["bands"]
    assert names[:3] == ["2023-05_red", "2023-05_nir", "2023-06_red"]
    assert [(step["step"], step["valid_share"]) for step in notes(outcome)["steps"]] == [
        ("2023-05", 0.6875),
        ("2023-06", 0),
        ("2023-07", 0.9756),
        ("2023-08", 0.5312),
    ]


def test_time_stack_fill_min_valid_steps_and_mark_gaps(stac, summer):
    imagery, steps = summer
    seen = ~np.isnan(steps[:, 0])
    _, patch = cut(stac, imagery | {"fill": "none", "min_valid_steps": 2, "mark_gaps": True})
    enough = seen.sum(axis=0) >= 2
    expected = np.concatenate([steps, seen[:, None]], axis=1).reshape(12, SIDE, SIDE)
    assert_close(patch["image"], np.where(enough, expected, np.nan))
    np.testing.assert_array_equal(patch["target"], np.where(enough, 1, 255))

    _, patch = cut(stac, imagery | {"fill": "previous"})
    assert_close(patch["image"][2:4, 40:], steps[0][:, 40:])


@pytest.mark.parametrize(
    "task", ["segmentation", "detection", "instance", "classification", "regression"]
)
def test_every_task_takes_an_archive(stac, add_scene, task):
    add_scene("2023-08-11", clouds=[np.s_[:8, :]])
    labels = {"path": write_vectors(stac.folder / "f.gpkg", [pixels(10, 20, 60, 60)], CRS, n=[3])}
    labels |= {"label_field": "n"}
    outcome = make(stac.folder, imagery=archive(stac), labels=labels, task=task)
    assert outcome.patches >= 4
    patchmill("verify", "--deep", outcome.folder)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"date": "2023-08-12"}, "has nothing for 2023-08-12. It has: 2023-08-11"),
        ({"bands": ["blue"]}, "has no blue. It has red, nir"),
        ({"bands": ["evi"]}, "has no blue, which evi needs"),
        ({}, "no clear pixel in the area"),
        ({"step": "month", "min_valid_steps": 2}, r"imagery for only 1 step\."),
        ({"type": "geotiff"}, "is a scene archive. Set imagery.type"),
    ],
)
def test_impossible_selection_is_explained(stac, add_scene, keys, message):
    add_scene("2023-08-11", clouds=[WHOLE])
    with pytest.raises(core.PatchmillError, match=message):
        cut(stac, archive(stac) | keys)


def test_without_region_dates_are_compared_over_archive_polygons(stac, add_scene):
    corners = np.s_[:12, :12], np.s_[116:, 116:]
    add_scene("2023-08-01", clouds=corners[:1])
    add_scene("2023-08-11", clouds=[np.s_[30:100, :]])
    fields = [pixels(0, 0, 10, 10), pixels(118, 118, SIDE, SIDE)]
    area = write_vectors(stac.folder / "fields.gpkg", fields, CRS)
    folder = stac.fetch(aoi={"path": area}, output={"encoding": "native", "qa_band": True}).folder
    found = notes(cut(stac, {"type": "archive", "path": folder})[0])
    assert (found["date"], found["valid_share"]) == ("2023-08-11", 1)


def test_one_date_as_before_and_after_or_steps_within_a_composite_are_refused(stac, add_scene):
    add_scene("2023-08-01")
    block = archive(stac, temporal_mode="annual_composite", output={})
    with pytest.raises(core.RecipeError, match="the same date"):
        cut(stac, [block | {"name": "before"}, block | {"name": "after"}], task="change")
    with pytest.raises(core.RecipeError, match="spans more than one month"):
        cut(stac, block | {"step": "month"})


def test_a_stack_of_an_open_ended_archive_ends_with_its_last_scene(stac, add_scene):
    add_scene("2023-08-01")
    block = archive(stac, time={"start_date": "2023-07-01"}) | {"step": "month"}
    assert [step["step"] for step in notes(cut(stac, block)[0])["steps"]] == ["2023-07", "2023-08"]


def test_an_update_keeps_the_date_that_was_the_clearest(stac, add_scene):
    add_scene("2023-08-01", clouds=[TOP])
    folder = cut(stac, block := archive(stac))[0].folder
    add_scene("2023-08-11")
    archive(stac)
    keys = {"labels": {"path": stac.folder / "all.gpkg"}, "sampler": {"patch_size": SIDE}}
    outcome = make(stac.folder, imagery=block, update=True, **keys)
    assert (outcome.folder, notes(outcome)["date"]) == (folder, "2023-08-01")


@pytest.mark.parametrize("keys", [{}, {"step": "month"}])
def test_an_empty_band_is_refused_by_name(stac, add_scene, keys):
    add_scene("2023-08-11", empty_band="nir")
    with pytest.raises(core.InputError, match=r"Band nir of .* is empty"):
        cut(stac, archive(stac) | keys)


def by_step(patch):
    return patch["image"].reshape(-1, 2, SIDE, SIDE)


def test_a_gap_is_filled_only_from_its_own_season(stac, add_scene):
    july = reflectance(add_scene("2019-07-10"))
    add_scene("2019-08-10", clouds=[TOP])
    add_scene("2023-07-10", clouds=[LEFT])
    add_scene("2023-08-10", clouds=[LEFT])
    time = {"years": [2019, 2023], "season": {"start": "07-01", "end": "08-31"}}
    imagery = archive(stac, time=time) | {"max_gap_days": 366}
    _, patch = cut(stac, imagery | {"step": "month"})
    assert_close(by_step(patch)[1, :, :40], july[:, :40])
    assert np.isnan(by_step(patch)[2:, ..., :60]).all()
    assert (patch["target"] == 1).all()
    assert np.isnan(by_step(cut(stac, imagery | {"step": "year"})[1])[1, ..., :60]).all()


def test_a_gap_longer_than_the_limit_stays_missing(stac, add_scene):
    march = reflectance(add_scene("2023-03-10"))
    add_scene("2023-04-10", clouds=[TOP])
    july = reflectance(add_scene("2023-07-10"))
    time = {"start_date": "2023-03-01", "end_date": "2023-07-31"}
    imagery = archive(stac, time=time) | {"step": "month"}
    steps = by_step(cut(stac, imagery)[1])
    assert np.isnan(steps[1:4, :, :40]).all()
    assert np.isfinite(steps[:, :, 40:]).all()
    steps = by_step(cut(stac, imagery | {"max_gap_days": 90})[1])
    assert_close(steps[2, :, :40], ((march + july) / 2)[:, :40])


@pytest.mark.parametrize("mode", ["scene", "annual_composite"])
def test_a_season_over_new_year_is_one_step(stac, add_scene, mode):
    days = "2021-12-10", "2022-02-10", "2022-12-10", "2023-02-10"
    first, second, third, fourth = (reflectance(add_scene(day)) for day in days)
    time = {"years": [2021, 2022], "season": {"start": "12-01", "end": "02-28"}}
    imagery = archive(stac, time=time, temporal_mode=mode, output={})
    outcome, patch = cut(stac, imagery | {"step": "year"})
    assert [step["step"] for step in notes(outcome)["steps"]] == ["2021", "2022"]
    assert_close(by_step(patch), [(first + second) / 2, (third + fourth) / 2])
    if mode != "scene":
        assert cut(stac, imagery | {"date": 2022})[1]["dates"].tolist() == [[2022, 12, 1]]
    else:  # January lies between December and February
        assert_close(by_step(cut(stac, imagery | {"step": "month"})[1])[1], (first + second) / 2)


def test_indices_and_a_cloud_buffer_are_computed_when_cutting(stac, add_scene):
    red, nir = reflectance(add_scene("2023-08-11", clouds=[TOP]))
    imagery = archive(stac) | {"bands": ["ndvi", "red"]}
    expected = np.array([(nir - red) / (nir + red), red])
    assert_close(cut(stac, imagery)[1]["image"], expected)

    keys = {"labels": {"path": stac.folder / "all.gpkg"}, "sampler": {"patch_size": SIDE}}
    outcome = make(stac.folder, imagery=imagery | {"cloud_buffer": 30}, update=True, **keys)
    expected[:, :43] = np.nan
    assert_close(core.open_dataset(outcome.folder)[0]["image"], expected)


@pytest.mark.parametrize("bands", [["red", "nir"], ["red"]])
def test_a_stored_index_out_of_range_is_computed_again_or_clipped(stac, add_scene, bands):
    red, nir = reflectance(add_scene("2023-08-11"))
    imagery = archive(stac, output={"bands": bands, "indices": ["ndvi"]})
    (path,) = imagery["path"].rglob("*_indices.tif")
    with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:  # as 0.1 gave over water
        file.write(np.full((1, SIDE, SIDE), 1e6, "float32"))
    expected = (nir - red) / (nir + red) if "nir" in bands else 1
    assert_close(cut(stac, imagery | {"bands": ["ndvi"]})[1]["image"][0], expected)

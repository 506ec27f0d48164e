"""What earlier releases wrote still opens, and can be worked on."""

import shutil
from functools import partial

import numpy as np
import pytest
import rasterio

from patchmill import core
from support.inputs import box, write_vectors
from support.running import all_bytes, make, patchmill
from support.scenes import CLEAR, CLOUD, corners, pixels, sentinel, uniform_sentinel
from support.sites import run_cli
from support.stac_server import paths

REJECTED, MOVED = "patch_0000001.png", "patch_0000002.png"


def names(folder, split):
    return [item["name"] for item in core.open_dataset(folder, split)]


def assert_decisions_hold(folder):
    assert (len(names(folder, "all")), REJECTED in names(folder, "all")) == (7, False)
    assert MOVED in names(folder, "test")
    patchmill("verify", "--deep", folder)


def test_dataset_opens_with_its_pixels_classes_and_decisions(released):
    dataset = core.open_dataset(released / "dataset")
    with rasterio.open(released / "image.tif") as image:
        assert np.array_equal(dataset[0]["image"], image.read()[:, :16, :16])
    assert dataset.classes[dataset[0]["target"][8, 8]] == "house"
    assert_decisions_hold(released / "dataset")
    patchmill("audit", released / "dataset")
    patchmill("split", released / "dataset", "--seed", 3)
    assert_decisions_hold(released / "dataset")


def test_saved_recipe_resumes_updates_and_overwrites(released):
    folder = released / "dataset"
    recipe, before = core.load_recipe(folder / "recipe.yaml"), list(core.open_dataset(folder))
    for options in ({}, {"update": True}, {"overwrite": True}):
        core.generate(recipe, **options)
        np.testing.assert_equal(list(core.open_dataset(folder)), before)
    assert_decisions_hold(folder)


def test_update_follows_changed_labels(released):
    folder = released / "dataset"
    (released / "labels.geojson").unlink()
    write_vectors(released / "labels.geojson", [box(3, 4, 12, 27)], kind=["shed"])
    core.generate(core.load_recipe(folder / "recipe.yaml"), update=True)
    dataset = core.open_dataset(folder)
    assert dataset.classes[dataset[0]["target"][8, 8]] == "shed"
    assert_decisions_hold(folder)


@pytest.mark.parametrize("name", ["jobs", "stack"])
def test_every_recorded_dataset_verifies_and_needs_no_rerun(released, name):
    shutil.unpack_archive(released / f"{name}.zip", released / name)
    recipes = sorted(released.glob(f"{name}/*/recipe.yaml"))
    assert recipes
    for folder in (path.parent for path in recipes if path.parent.name != "lines"):
        before = all_bytes(folder)
        assert len(list(core.open_dataset(folder))) > 0
        run_cli("verify", folder, "--deep")
        core.generate(core.load_recipe(folder / "recipe.yaml"))
        assert all_bytes(folder) == before


@pytest.mark.parametrize("released", ["0.2.0"], indirect=True)
def test_collection_holds_its_sites_with_their_decisions(released):
    shutil.unpack_archive(released / "jobs.zip", released)
    sites = ("segmentation", "alpha")
    expected = [f"{site}__{name}" for site in sites for name in names(released / site, "all")]
    assert names(released / "collection", "all") == expected
    assert f"segmentation__{MOVED}" in names(released / "collection", "test")
    patchmill("verify", "--deep", released / "collection")


def test_archive_verifies_can_be_cut_and_takes_more_scenes(released, stac):
    folder = released / "archive"
    assert core.open_archive(folder).verify() == []
    assert make(released, imagery={"type": "archive", "path": "archive"}).patches == 1

    for day in ("2023-08-01", "2023-08-02"):
        sentinel(stac, day, side=64)
    request = folder / "request.yaml"
    old_address = core.load_request(request).provider_options.stac_url
    request.write_text(request.read_text().replace(old_address, stac.stub_catalogue))
    assert core.fetch_scenes(core.load_request(request)).new == 1
    assert [row["date"] for row in core.open_archive(folder).items()] == [
        "2023-08-01",
        "2023-08-02",
    ]


@pytest.mark.parametrize("released", ["0.1.0"], indirect=True)
def test_scenes_without_a_quality_band_get_it_when_their_request_runs_again(released, stac):
    folder, imagery = released / "default-archive", {"type": "archive", "path": "default-archive"}
    before, sampler = all_bytes(folder / "sentinel2"), {"patch_size": 32, "max_empty_ratio": 1}
    cloudy = make(released, "cloudy", imagery=imagery, sampler=sampler)
    assert any("Run its request again" in line for line in cloudy.warnings)
    assert np.nanmax(core.open_dataset(cloudy.folder)[0]["image"]) == pytest.approx(0.8)

    scl = np.where(np.arange(64)[:, None] < 20, CLOUD, CLEAR)
    scene = uniform_sentinel(stac, "2023-08-01", red=np.where(scl == CLOUD, 8000, 300), scl=scl)
    fetch = partial(
        stac.fetch,
        aoi=corners(pixels(10, 10, 40, 40)),
        output={"dir": folder, "bands": ["red"]},
        provider_options={"stac_url": stac.stub_catalogue},
        max_attempts=1,
    )
    served = stac.files / scene.item["id"] / "scl.tif"
    served.rename(released / "scl.tif")
    assert "The quality band of" in fetch().failures[0]
    (released / "scl.tif").rename(served)
    fetched = fetch()
    assert (fetched.complete, fetched.new, core.open_archive(folder).verify()) == (True, 0, [])
    assert all_bytes(folder / "sentinel2").items() > before.items()
    clear = make(released, "cloudy", imagery=imagery, sampler=sampler, update=True)
    image = core.open_dataset(clear.folder)[0]["image"]
    assert np.nanmax(image) == pytest.approx(0.03)


@pytest.mark.parametrize(
    ("released", "name", "mode", "cloud"),
    [
        ("0.1.0", "default-archive", "scene", 0.8),
        ("0.1.0", "default-composites", "composite", 0.8),
        ("0.2.0", "default-archive", "scene", 0.8),
        ("0.2.0", "default-composites", "composite", np.nan),
    ],
    indirect=["released"],
)
def test_default_archive_is_cut_and_grows_under_its_recorded_settings(
    released, stac, name, mode, cloud
):
    folder = released / name
    before = all_bytes(folder / "sentinel2")
    assert make(released, imagery={"type": "archive", "path": name}).patches == 1

    uniform_sentinel(stac, "2023-08-01", red=300)
    uniform_sentinel(stac, "2024-08-01", red=8000, scl=CLOUD)
    fetched = stac.fetch(  # the user's own request, which left the defaults out
        aoi=corners(pixels(10, 10, 40, 40)),
        time={"start_year": 2023, "end_year": 2024},
        temporal_mode=mode,
        output={"dir": folder, "bands": ["red"]},
        provider_options={"stac_url": stac.stub_catalogue},
    )
    assert (fetched.new, core.open_archive(folder).verify()) == (1, [])
    assert all_bytes(folder / "sentinel2").items() > before.items()
    with rasterio.open(paths(fetched)[1]) as new:
        np.testing.assert_allclose(new.read(), cloud, rtol=1e-6)
    assert make(released, "later", imagery={"type": "archive", "path": name}).patches == 1

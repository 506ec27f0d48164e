"""What earlier releases wrote still opens, and can be worked on."""

import numpy as np
import rasterio

from patchmill import core
from support.inputs import box, write_vectors
from support.running import make, patchmill
from support.scenes import sentinel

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

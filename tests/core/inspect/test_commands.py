"""The commands that take a dataset, also on old, newer and hostile manifests."""

import json

import numpy as np
import pytest
import yaml

from patchmill import core
from support.inputs import noise, write_raster
from support.running import all_bytes, edit_json, make, manifest, mapcv, patchmill, read_json

KINDS = {"path": "buildings.geojson", "label_field": "kind"}
COMMANDS = (["info"], ["stats"], ["card"], ["split"], ["verify", "--deep"])


@pytest.fixture
def dataset(here):
    return make(
        here, imagery="rgb.tif", labels=KINDS, split={}, writer={"footprints": False}
    ).folder


def as_version(document, version):
    patches = [
        {
            "filename": entry["files"]["image"].removeprefix("Images/"),
            "mask_filename": entry["files"]["mask"].removeprefix("Masks/"),
            "per_class_pixel_counts": entry["summary"]["class_pixels"],
            "empty_ratio": entry["summary"]["empty_ratio"],
            **{key: entry[key] for key in ("row", "col", "padded")},
        }
        for entry in document["patches"]
    ]
    old = {"class_map": document["target"]["class_map"], "patches": patches}
    source = {
        key: value
        for key, value in document["sources"][0].items()
        if key not in ("name", "fingerprint", "width", "height")
    }
    newer = {
        "version": 2,
        "labels": {"ignore_index": 255},
        "sampler": document["sampler"],
        **source,
    }
    return old if version == 1 else old | newer


@pytest.mark.parametrize("version", [1, 2])
def test_old_manifests_open_and_are_never_rewritten(dataset, version):
    expected = core.open_dataset(dataset)[7]
    old = json.dumps(as_version(manifest(dataset), version))
    (dataset / "manifest.json").write_text(old)
    mapcv("split", dataset, "--seed", 3)
    their_lists = all_bytes(dataset / "splits")

    for command in COMMANDS:
        patchmill(*command, dataset, *["--seed", 3] * (command == ["split"]))

    assert (dataset / "manifest.json").read_text() == old
    for name in ("train.txt", "val.txt", "test.txt", "10/labeled.txt"):
        assert (dataset / "splits" / name).read_bytes().split() == their_lists[name].split()
    item = core.open_dataset(dataset)[7]
    for key in ("image", "target", *["transform"] * (version == 2)):
        np.testing.assert_array_equal(item[key], expected[key])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=4), "Upgrade Patchmill"),
        (lambda m: m["patchmill"].update(format=99), "Upgrade Patchmill"),
        (lambda m: m["patches"][0].pop("row"), r"patches\[0\].row"),
        (lambda m: m.update(patches=m["patches"][:1] * 777 + [{}]), r"patches\[777\].row"),
        (lambda m: m.update(patches=m["patches"][:1] * 777 + [7]), r"patches\[777\] is not"),
        (lambda m: m["patchmill"].update(folders=["../other"]), "patchmill.folders"),
        (lambda m: m.update(complete=False), "unfinished"),
        *(
            (lambda m, path=path: m["patches"][0]["files"].update(mask=path), "not a plain path")
            for path in ("../rgb.tif", "/rgb.tif", "C:/a.png", "Masks\\..\\..\\a.png")
        ),
    ],
)
def test_malformed_manifest_is_refused(dataset, change, message):
    edit_json(dataset / "manifest.json", change)
    with pytest.raises(core.DatasetError, match=message):
        core.open_dataset(dataset)


@pytest.mark.parametrize(
    ("name", "command"), [("Images", "stats"), ("splits", "split"), ("Masks", "verify")]
)
def test_symlink_out_of_the_folder_is_refused(dataset, name, command):
    outside = (dataset / name).rename(dataset.with_name("outside"))
    (dataset / name).symlink_to(outside)
    before = all_bytes(outside)
    assert "leads out of" in patchmill(command, dataset, code=1)
    assert all_bytes(outside) == before


def test_every_list_opens_and_an_unknown_one_names_the_others(dataset):
    for name in ("train", "val", "test", "10/labeled"):
        listed = (dataset / f"splits/{name}.txt").read_text().split()
        assert [item["name"] for item in core.open_dataset(dataset, name)] == listed
    assert core.open_dataset(dataset).classes == {0: "background", 1: "house", 2: "shed", 3: "tree"}
    with pytest.raises(core.DatasetError, match="Did you mean 'train'"):
        core.open_dataset(dataset, "training")


@pytest.mark.parametrize("labels", [None, KINDS, KINDS | {"ignore_index": None}])
def test_statistics_leave_out_padding_masked_pixels_and_each_bands_nodata(here, labels):
    values = noise(4, "uint16")
    values[3, :20], values[3, 20:], values[0, 50:60] = 0, 65_535, 9999
    path = write_raster(here / "a.tif", values, nodata=9999, photometric="RGB", alpha="YES")
    imagery = {"path": path, "bands": [1, 2], "missing_if": "all_bands"}
    folder = make(here, imagery=imagery, labels=labels).folder

    patchmill("stats", folder)

    figures = read_json(folder / "stats.json")["sources"]["image"]
    for index, band in enumerate(values[:2, 20:]):
        counted = band[band != 9999].astype(float)
        expected = [counted.mean(), counted.std(), counted.min(), counted.max(), counted.size]
        assert [
            figures[key][index] for key in ("mean", "std", "min", "max", "pixels")
        ] == pytest.approx(expected, rel=1e-12)


def test_each_source_of_a_stack_has_its_own_statistics(here):
    sources = [{"name": "a", "path": "rgb.tif"}, {"name": "b", "path": "six.tif"}]
    folder = make(here, imagery=sources, writer={"stack_sources": True}).folder
    patchmill("stats", folder)
    assert read_json(folder / "stats.json")["sources"]["b"]["mean"] == pytest.approx(
        noise(6, "uint16").mean(axis=(1, 2))
    )
    patchmill("verify", "--deep", folder)


def test_card_has_hub_header_and_needs_force_to_overwrite(dataset):
    (dataset / "README.md").write_text("mine")
    assert "--force" in patchmill("card", dataset, code=1)
    patchmill("stats", dataset)
    patchmill("card", dataset, "--force")
    _, header, body = (dataset / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(header)["task_categories"] == ["image-segmentation"]
    assert all(
        part in body for part in ("| house |", "## Splits", "## Normalisation", "## Licence")
    )


def test_a_new_split_removes_the_lists_of_old_ratios(dataset):
    patchmill("split", dataset, "--labeled-ratios", 0.5)
    assert [path.name for path in (dataset / "splits").glob("*/") if path.is_dir()] == ["50"]
    assert "from 0 to 1" in patchmill("split", dataset, "--test-ratio", 20, code=1)

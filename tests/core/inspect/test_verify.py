"""`verify` finds each kind of damage, and names it."""

import shutil
import subprocess

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.inspect.verify import verify
from support.running import edit_json, make

KINDS = {"path": "buildings.geojson", "label_field": "kind"}
DATASETS = {
    "png": {"writer": {"world_files": True}},
    "tif": {"task": "regression", "labels": {"type": "continuous", "path": "height.tif"}},
    "npy": {"writer": {"image_format": "npy"}},
    "boxes": {"task": "detection"},
    "instances": {"task": "instance", "instance": {"id_mask": True}},
    "tables": {"task": "classification"},
}


def delete(path):
    path.unlink()


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def swap(path):
    shutil.copy(path.with_name(path.name.replace("1.", "2.")), path)


def shrink(path):
    Image.new("RGB", (8, 8)).save(path)


def tagged(**tags):
    def change(path):
        with rasterio.open(path) as dataset:
            profile, values = dataset.profile, dataset.read()
        with rasterio.open(path, "w", **profile | tags) as dataset:
            dataset.write(values if tags else values + 1)

    return change


def in_json(change):
    return lambda path: edit_json(path, change)


def appended(name):
    return lambda path: path.write_text(
        path.read_text() + (path.parents[path.parent.name == "10"] / name).read_text()
    )


def move_footprint(document):
    ring = document["features"][3]["geometry"]["coordinates"]
    ring[0] = np.add(ring[0], (0, 2e-5)).tolist()


DAMAGE = [
    ("png", "Images/patch_0000001.png", delete, "is missing"),
    ("png", "Masks/patch_0000001.png", truncate, "truncated"),
    ("npy", "Images/patch_0000001.npy", truncate, "is damaged"),
    (
        "png",
        "manifest.json",
        in_json(lambda m: m["patches"][1]["files"].update(mask="Masks/patch_0000000.png")),
        "listed 2 times",
    ),
    ("png", "Images/patch_0000001.pgw", swap, "does not lie where"),
    (
        "tif",
        "Masks/patch_0000001.tif",
        tagged(transform=Affine(1, 0, 500_032.5, 0, -1, 5_800_000)),
        "does not lie where",
    ),
    ("tif", "Masks/patch_0000001.tif", tagged(crs="EPSG:32632"), "has the CRS EPSG:32632"),
    ("png", "patches.geojson", in_json(move_footprint), "position of patch_0000003"),
    ("png", "patches.geojson", in_json(lambda d: d["features"].pop()), "does not list the patches"),
    (
        "png",
        "patches.geojson",
        in_json(lambda d: d["features"][0]["properties"].update(split="x")),
        "split lists disagree",
    ),
    ("png", "patches.geojson", in_json(dict.clear), "is damaged"),
    ("png", "splits/train.txt", appended("test.txt"), "more than once"),
    ("png", "splits/10/labeled.txt", appended("test.txt"), "outside train"),
    (
        "png",
        "splits/val.txt",
        lambda path: path.write_text("other.png"),
        "dataset lacks: other.png",
    ),
    ("png", "splits/split.json", delete, "split.json is missing"),
    ("boxes", "annotations/instances_val.json", delete, "instances_val.json is missing"),
    (
        "boxes",
        "annotations/instances_train.json",
        in_json(lambda d: d["annotations"].pop()),
        "instances_train.json is stale",
    ),
    ("boxes", "annotations/instances_train.json", truncate, "is damaged"),
    (
        "boxes",
        "annotations/instances_all.json",
        lambda path: path.write_text("{}"),
        "should not exist",
    ),
    ("boxes", "annotations/objects/chunk_000000.json", delete, "lacks the objects"),
    ("boxes", "labels/patch_0000001.txt", swap, "patch_0000001.txt is stale"),
    ("boxes", "dataset.yaml", delete, "dataset.yaml is missing"),
    ("boxes", "train.txt", truncate, "train.txt is stale"),
    (
        "instances",
        "annotations/instances_test.json",
        in_json(lambda d: d["annotations"][0]["segmentation"].update(counts="0")),
        "is stale",
    ),
    ("tables", "labels.csv", truncate, "labels.csv is stale"),
    ("tables", "labels.json", delete, "labels.json is missing"),
]
HIDDEN_DAMAGE = [
    ("png", "Masks/patch_0000001.png", swap, "pixel counts"),
    ("png", "Images/patch_0000001.png", shrink, r"\(3, 8, 8\)"),
    ("tif", "Masks/patch_0000001.tif", tagged(), "has the statistics"),
    ("instances", "masks/patch_0000001.png", swap, "ID mask"),
    (
        "boxes",
        "manifest.json",
        in_json(lambda m: m["patches"][0]["summary"].update(class_objects={"1": 99})),
        "object counts",
    ),
]


def make_verified(folder, kind):
    keys = {"imagery": "rgb.tif", "labels": KINDS, "split": {}, "sampler": {"patch_size": 32}}
    dataset = make(folder, **keys | DATASETS[kind]).folder
    verify(dataset, Host(), deep=True, checksums=False)
    return dataset


@pytest.mark.parametrize(
    ("kind", "name", "damage", "message"), DAMAGE, ids=lambda v: v if isinstance(v, str) else ""
)
def test_verify_reports_damage(here, kind, name, damage, message):
    dataset = make_verified(here, kind)
    damage(dataset / name)
    with pytest.raises(core.DatasetError, match=message):
        verify(dataset, Host(), deep=False, checksums=False)


@pytest.mark.parametrize(
    ("kind", "name", "damage", "message"),
    HIDDEN_DAMAGE,
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_only_deep_verify_reports_damaged_content(here, kind, name, damage, message):
    dataset = make_verified(here, kind)
    damage(dataset / name)
    verify(dataset, Host(), deep=False, checksums=False)
    with pytest.raises(core.DatasetError, match=message):
        verify(dataset, Host(), deep=True, checksums=False)


def test_checksums_pass_sha256sum_and_catch_a_changed_image(here):
    dataset = make_verified(here, "png")
    verify(dataset, Host(), deep=False, checksums=True)
    subprocess.run(["sha256sum", "--quiet", "--check", "SHA256SUMS"], cwd=dataset, check=True)
    swap(dataset / "Images/patch_0000001.png")
    with pytest.raises(core.DatasetError, match=r"patch_0000001.png has changed"):
        verify(dataset, Host(), deep=False, checksums=False)


def test_unlisted_file_is_only_a_warning(here):
    dataset = make_verified(here, "png")
    (dataset / "Images/mine.png").touch()
    assert "Images/mine.png" in verify(dataset, Host(), deep=False, checksums=False).warnings[0]

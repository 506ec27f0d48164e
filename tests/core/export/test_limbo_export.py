"""The Limbo export, read back and compared with its source. See also tests/trainers."""

import numpy as np
import pytest
import shapely
from rasterio import Affine

from patchmill import core
from patchmill.core.export.run import export_dataset
from patchmill.core.host import Host
from support.inputs import (
    NORTH,
    WEST,
    in_crs,
    lon_lat_box,
    noise,
    on_map,
    write_raster,
    write_vectors,
)
from support.limbo import LABELS, pixel_areas
from support.running import all_bytes, make, mapcv, patchmill, read_json, write_recipe

SPLIT = {"strategy": "spatial"}  # which leaves no patch out
TIF = {"image_format": "tif"}
PAIR = [
    {"type": "geotiff", "name": name, "path": path}
    for name, path in (("before", "rgb.tif"), ("after", "later.tif"))
]


def exported(folder, **options):
    result = export_dataset(folder, "limbo", folder.with_name("limbo"), options, Host())
    return list(core.open_dataset(result.path)), "\n".join(result.warnings)


def pairs(folder, samples):
    patches = {patch["name"][6:13]: patch for patch in core.open_dataset(folder)}
    assert len(patches) == len(samples)
    return [(patches[sample["name"][-12:-5]], sample) for sample in samples]


def one_patch(here, shapes, kinds, task="instance"):
    write_raster(here / "small.tif", noise(shape=(32, 32)))
    write_vectors(here / "own.gpkg", on_map(np.array(shapes)), kind=kinds)
    labels = {"path": "own.gpkg", "label_field": "kind"}
    return make(here, imagery="small.tif", labels=labels, task=task).folder


@pytest.mark.parametrize(
    "job",
    [
        {"imagery": "holed.tif", "labels": LABELS},
        {"imagery": "six.tif", "labels": LABELS, "task": "detection", "writer": TIF},
        {"imagery": "rotated.tif", "labels": LABELS, "task": "instance"},
        {"imagery": "grey.tif", "labels": LABELS, "task": "classification"},
        {"imagery": PAIR, "labels": {"path": "buildings.geojson"}, "task": "change"},
        {
            "imagery": "float.tif",
            "labels": {"type": "continuous", "path": "height.tif"},
            "task": "regression",
            "writer": TIF,
        },
        {"imagery": "six.tif", "writer": {"image_format": "npy"}},
    ],
    ids=lambda job: job.get("task", "segmentation" if "labels" in job else "images"),
)
def test_every_task_round_trips(here, job):
    folder = make(here, split=SPLIT, sampler={"patch_size": 64}, **job).folder
    before, (samples, _) = all_bytes(folder), exported(folder)
    classes, task = core.open_dataset(folder).classes, job.get("task")
    for patch, sample in pairs(folder, samples):
        values = np.concatenate([*patch.get("images", {"": patch["image"]}).values()])
        assert np.array_equal(sample["hdr"], values, equal_nan=True)
        if values.dtype == np.uint8:
            assert np.array_equal(sample["image"], patch["image"])
        assert sample["crs"] == patch["crs"]
        assert np.array_equal(sample["transform"], patch["transform"])
        assert patch["name"] in (folder / f"splits/{sample['split']}.txt").read_text()
        assert sample["parameters"]["/sampler/patch_size"] == 64
        target = patch.get("target")
        if task == "classification":
            assert sample["tags"] == [classes[int(target)]]
        elif isinstance(target, dict):
            assert np.array_equal(sample["target"]["labels"], target["labels"])
            assert sample["tags"] == [classes[n] for n in np.unique(target["labels"])]
            assert len(sample["mattes"]) == len(sample["contours"]) == len(target["labels"])
            if task == "detection":
                assert np.allclose(sample["target"]["boxes"], target["boxes"], atol=0.01)
        elif target is not None:
            assert np.array_equal(sample["channels"]["target"], target, equal_nan=True)
            assert task != "change" or np.array_equal(
                sum(sample["mattes"].values(), np.zeros((64, 64))), target == 1
            )
            for name, matte in sample["mattes"].items():
                assert {classes[n] for n in target[matte == 1]} <= {name.rpartition("/")[0]}
    assert all_bytes(folder) == before
    assert "is sound" in patchmill("verify", here / "limbo", "--deep")


@pytest.mark.parametrize("task", ["instance", "segmentation"])
def test_later_objects_hide_earlier_ones_unless_overlaps_are_kept(here, task):
    under, over = shapely.box(2.5, 2.25, 12, 12), shapely.Point(12, 12).buffer(4.3)
    folder = one_patch(here, [under, over], ["a/b é", "a/b é"], task)
    (sample,), warnings = exported(folder)
    assert np.allclose(sample["mattes"]["a/b é/0"], pixel_areas(under - over, 32, 32), atol=1e-6)
    assert sum(sample["mattes"].values()).max() < 1 + 1e-6
    assert sample["target"]["boxes"][0].tolist() == [2.5, 2.25, 12, 12]
    assert "a later object covers" in warnings
    (sample,), _ = exported(folder, overlaps="keep")
    assert np.allclose(sample["mattes"]["a/b é/0"], pixel_areas(under, 32, 32), atol=1e-6)


def test_elevation_is_warped_scaled_and_not_rounded(here):
    def slope(x, y):
        return (x - WEST) * 0.3 + (NORTH - y) * 0.1

    # Whole centimetres, in degrees, over the western part only.
    west, north = in_crs(shapely.Point(WEST - 20, NORTH + 20), "EPSG:4326").coords[0]
    transform = Affine(5e-5, 0, west, 0, -5e-5, north)
    rows, cols = np.mgrid[:50, :40] + 0.5
    centres = in_crs(shapely.points(*transform * (cols, rows)), "EPSG:32631", "EPSG:4326")
    heights = np.rint(slope(shapely.get_x(centres), shapely.get_y(centres)) * 100).astype("int16")
    scale = lambda dataset: setattr(dataset, "scales", [0.01])  # noqa: E731
    write_raster(here / "dem.tif", heights, transform, "EPSG:4326", edit=scale)
    folder = make(here, imagery="rgb.tif").folder
    samples, warnings = exported(folder, elevation=str(here / "dem.tif"))
    rows, cols = np.mgrid[:32, :32] + 0.5
    for sample in samples:
        x, y = Affine(*sample["transform"]) * (cols, rows)
        assert np.allclose(sample["depth"][x < WEST + 105], slope(x, y)[x < WEST + 105], atol=0.03)
        assert np.isnan(sample["depth"][x > WEST + 125]).all()
    assert "Z is NaN" in warnings

    kept = all_bytes(here / "limbo")
    write_raster(here / "far.tif", heights, Affine(1, 0, WEST + 9000, 0, -1, NORTH))
    for name, message in (("far", "no value under"), ("rgb", "3 bands"), ("gone", "gone.tif")):
        with pytest.raises(core.InputError, match=message):
            exported(folder, elevation=str(here / f"{name}.tif"))
    assert all_bytes(here / "limbo") == kept


def test_bands_keep_their_names_and_losses_are_reported(here):
    names, values = ("blue", "green", "red", "Z", "R", "nir"), noise(6, "float64", (32, 32))

    def describe(dataset):
        dataset.descriptions, dataset.scales = names, [0.0001] * 6

    write_raster(here / "named.tif", values, edit=describe)
    (sample,), warnings = exported(
        make(here, imagery={"path": "named.tif", "values": "stored"}, writer=TIF).folder
    )
    assert sample["bands"] == list(names)
    assert np.array_equal(sample["hdr"], values.astype("float32"))
    assert np.array_equal(sample["channels"]["R"], sample["hdr"][2])
    assert np.corrcoef(sample["image"][0].ravel(), values[2].ravel())[0, 1] > 0.99
    assert "depth" not in sample
    assert read_json(here / "limbo" / sample["name"])["patchmill"]["bands"][5]["scale"] == 0.0001
    assert "32-bit floats: 6,144" in warnings


def test_the_command_takes_a_collection_and_honours_review(here):
    sites = [
        make(here, name, imagery="rgb.tif", labels=LABELS, task="instance", split=SPLIT).folder
        for name in ("east", "west")
    ]
    patchmill("review", sites[0], "--reject", "patch_0000003")
    patchmill("merge", here / "both", *sites)
    flags = ("--copyright", 'A "B"', "--license", "CC0", "--source-uri", "https://example.org/a")
    patchmill("export", here / "both", "--format", "limbo", "--out", here / "limbo", *flags)
    left = len(core.open_dataset(here / "limbo"))
    for split in ("train", "val", "test"):
        samples, patches = (core.open_dataset(here / name, split) for name in ("limbo", "both"))
        assert (len(samples), samples.classes) == (len(patches), patches.classes)
        left -= len(patches)
    assert left == 0
    assert not list((here / "limbo").glob("*/*east*0000003*"))
    assert samples[0]["provenance"] == {
        "copyright": 'A "B"',
        "license": "CC0",
        "source": "rgb.tif",
        "uri": "https://example.org/a",
    }


@pytest.mark.parametrize(("task", "caveat"), [("instance", "traced"), ("detection", "boxes")])
def test_mapcv_dataset_warns_that_shapes_are_inexact(here, task, caveat):
    job = {
        "imagery": "rgb.tif",
        "labels": LABELS,
        "task": task,
        "region": lon_lat_box(1, 1, 99, 99),
    }
    mapcv("generate", write_recipe(here, job), "-y", cwd=here)
    samples, warnings = exported(here / "out", overlaps="keep")
    assert caveat in warnings
    for patch, sample in pairs(here / "out", samples):
        assert np.allclose(sample["target"]["boxes"], patch["target"]["boxes"])
        assert [*map(np.ndarray.tolist, sample["mattes"].values())] == [
            mask.tolist() for mask in patch["target"].get("masks", ())
        ]

"""A stack or a change pair has one missing value, in its files and in its exports."""

import numpy as np
import pytest
import rasterio

from patchmill import core
from support.exports import export
from support.inputs import box, noise, write_raster, write_vectors
from support.running import make

SHAPE, HOLES = (20, 24), {"a": np.s_[:, :3], "b": np.s_[:, 5:9, :4]}
# The data type and NoData of two sources, and the missing value of both together.
PAIRS = [
    (("float32", np.nan), ("int16", -32768), np.nan),
    (("float32", -9999), ("float32", -9999), -9999),
    (("float32", None), ("uint8", 255), np.nan),
    (("uint16", 0), ("int16", -32768), -(2**31)),
    (("uint16", 0), ("uint16", 9999), 65535),
    (("int16", -9999), ("int16", -9999), -9999),
]


def cut(folder, first, second, missing, **keys):
    """Make one padded patch. Return its folder, and the values that it should hold."""
    imagery, expected = [], np.full((2, 32, 32), missing, float)
    for (name, hole), (dtype, nodata), out in zip(
        HOLES.items(), (first, second), expected, strict=True
    ):
        values = noise(1, dtype, SHAPE)
        out[None, :20, :24] = values
        values[hole], out[None, :20, :24][hole] = np.nan if nodata is None else nodata, missing
        path = write_raster(folder / f"{name}.tif", values, nodata=nodata)
        imagery.append({"name": name, "path": path})
    labels = {"path": write_vectors(folder / "labels.gpkg", [box(2, 2, 12, 12)])}
    outcome = make(folder, imagery=imagery, labels=labels, sampler={"patch_size": 32}, **keys)
    return outcome.folder, expected


def assert_holds(path, expected, missing):
    with rasterio.open(path) as file:
        np.testing.assert_equal([file.read(), file.nodata], [expected, missing])


@pytest.mark.parametrize(("first", "second", "missing"), PAIRS)
def test_a_stack_has_one_missing_value(tmp_path, first, second, missing):
    folder, expected = cut(tmp_path, first, second, missing, writer={"stack_sources": True})
    assert_holds(folder / "Images/patch_0000000.tif", expected, missing)
    item = core.open_dataset(folder, normalize=True)[0]
    assert item["valid"].sum() == 20 * 24 - 3 * 24 - 16
    values = expected[:, item["valid"]].T
    scaled = (values - values.mean(0)) / values.std(0)
    np.testing.assert_allclose(item["image"][:, item["valid"]].T, scaled, atol=1e-5)
    assert not item["image"][:, ~item["valid"]].any()


@pytest.mark.parametrize(("first", "second", "missing"), PAIRS)
def test_an_export_that_joins_sources_has_one_missing_value(tmp_path, first, second, missing):
    folder, expected = cut(tmp_path, first, second, missing)
    path = export(folder, "terratorch").path / "all/images/patch_0000000.tif"
    assert_holds(path, expected, missing)


def test_npy_holds_the_same_values(tmp_path):
    writer = {"stack_sources": True, "image_format": "npy"}
    folder, expected = cut(tmp_path, *PAIRS[0], writer=writer)
    np.testing.assert_equal(np.load(folder / "Images/patch_0000000.npy")[:, 0], expected)


def test_a_change_pair_has_one_missing_value_and_one_normalisation(tmp_path):
    folder, expected = cut(tmp_path, *PAIRS[4], task="change")
    for name, values in zip("AB", expected, strict=True):
        assert_holds(folder / name / "patch_0000000.tif", values[None], 65535)
    dataset = core.open_dataset(folder, time_axis=True, normalize=True)
    assert dataset[0]["image"].shape == (2, 1, 32, 32)
    mean = expected[:, dataset[0]["valid"]].mean()
    assert [*dataset.mean["a"], *dataset.mean["b"]] == pytest.approx([mean] * 2)


def test_a_measurement_never_becomes_the_missing_value(tmp_path):
    paths = {
        "a": write_raster(tmp_path / "a.tif", np.full(SHAPE, 65535, "uint16"), nodata=7),
        "b": write_raster(tmp_path / "b.tif", noise(1, "uint16", SHAPE), nodata=0),
    }
    imagery = [{"name": name, "path": path} for name, path in paths.items()]
    keys = {"imagery": imagery, "labels": None, "writer": {"stack_sources": True}}
    image = core.open_dataset(make(tmp_path, **keys).folder)[0]["image"]
    assert (image[0, :20, :24] == 65534).all()


def test_8_bit_sources_that_differ_in_nodata_use_0(tmp_path):
    folder, expected = cut(
        tmp_path, ("uint8", 255), ("uint8", 0), 0, writer={"stack_sources": True}
    )
    assert_holds(folder / "Images/patch_0000000.tif", expected, None)

"""limbo-ml reads what we write, and we read what it writes."""

import limbo.data
import numpy as np
import pytest
import shapely

from patchmill import core
from support.inputs import buildings, noise, on_map, write_raster, write_vectors
from support.limbo import LABELS, pixel_areas, rendered_sample
from support.running import all_bytes, make, patchmill, run

SIZE = 32
LINT = ("empty-bboxes", "missing-cryptomatte", "missing-image", "missing-synthetic")


def pixels(image):
    (layer,) = image.layers.values()
    return layer.data.transpose(2, 0, 1)


def export(here, *flags):
    patchmill("export", here / "out", "--format", "limbo", "--out", here / "limbo", *flags)
    return limbo.data.Dataset(str(here / "limbo"))


@pytest.mark.parametrize("overlaps", ["hide", "keep"])
def test_mattes_values_and_depth_round_trip(tmp_path, overlaps):
    slivers = [shapely.box(40 + n / 9, 5.1, 40.1 + n / 9, 5.9) for n in range(9)]  # in one pixel
    shapes = [*buildings(8, 4, (SIZE, 2 * SIZE)), *slivers]
    values, heights = noise(5, "uint16", (SIZE, 2 * SIZE)), noise(1, "float32", (SIZE, 2 * SIZE))
    write_raster(tmp_path / "image.tif", values)
    write_raster(tmp_path / "dem.tif", heights)
    write_vectors(tmp_path / "own.gpkg", on_map(np.array(shapes)), kind=["Gebäude/alt"] * 17)
    make(
        tmp_path,
        task="detection",
        detection={"min_visible": 0, "min_box_pixels": 0},
        imagery="image.tif",
        labels={"path": "own.gpkg", "label_field": "kind"},
        writer={"image_format": "tif"},
    )
    samples = export(tmp_path, "--elevation", tmp_path / "dem.tif", "--overlaps", overlaps)
    assert len(samples) == 2
    for sample in samples:
        col, matted = sample.metadata["patchmill"]["col"], sample.synthetic.cryptomatte
        assert np.array_equal(pixels(sample.synthetic.image), values[:3, :, col : col + SIZE])
        assert np.array_equal(pixels(sample.synthetic.depth), heights[..., col : col + SIZE])
        seen = [shape for shape in shapes if (shape & shapely.box(col, 0, col + SIZE, SIZE)).area]
        assert len(matted.instances) == len(seen) > 2
        for number, shape in enumerate(seen):
            above = seen[number + 1 :] if overlaps == "hide" else []
            visible = shape.difference(shapely.union_all(above))
            areas = pixel_areas(visible, SIZE, 2 * SIZE)[:, col : col + SIZE]
            assert np.abs(pixels(matted.matte(f"Gebäude/alt/{number}"))[0] - areas).max() < 1e-5

    # It finds no outline in a sliver's faint matte.
    run("limbo-materialize", "--bounds", tmp_path / "limbo")
    assert "Warning" not in patchmill("verify", tmp_path / "limbo")
    assert len(core.open_dataset(tmp_path / "limbo")[1]["target"]["boxes"]) < len(seen)


@pytest.mark.parametrize("task", ["segmentation", "instance", "classification"])
def test_limbo_tools_accept_export_and_delete_nothing(here, task):
    keys = {"split": {"strategy": "spatial"}, "sampler": {"patch_size": 64}}
    make(here, imagery="holed.tif", labels=LABELS, task=task, **keys)
    samples, before = export(here), all_bytes(here / "limbo")
    run("limbo-lint", *(f"--delete-{what}" for what in LINT), here / "limbo")
    run("limbo-stats", here / "limbo")
    assert all_bytes(here / "limbo") == before
    assert len(samples) == len(core.open_dataset(here / "out"))
    for sample in samples:
        assert pixels(sample.image).shape == (3, 64, 64)
        sample.preview(show_bboxes=True, show_contours=True)
        for annotation in sample.metadata["annotations"]:
            for outline in annotation.get("contours", ())[:1]:
                assert limbo.data.ccw(np.array(outline))


def test_materialized_samples_are_read_with_corner_origin(tmp_path):
    _, depth, mattes = rendered_sample(tmp_path)
    run("limbo-materialize", "--all", tmp_path)
    assert "is sound" in patchmill("verify", tmp_path, "--deep")
    (item,), (reference,) = core.open_dataset(tmp_path), limbo.data.Dataset(str(tmp_path))
    assert item["image"].dtype == np.uint8
    assert np.array_equal(item["depth"], depth)
    assert item["target"]["boxes"][0].tolist() == [2, 3, 7, 9]
    assert [category for category, _ in item["contours"]] == ["drum", "pallet/wood"]
    for name in mattes:
        assert np.array_equal(
            item["mattes"][name], pixels(reference.synthetic.cryptomatte.matte(name))[0]
        )

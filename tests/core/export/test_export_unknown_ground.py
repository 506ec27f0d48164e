"""In every export, visible objects are labelled or marked unknown, and splits do not mix.

A pixel's red and green are its column and row, so an exported image says by itself where it lies.
"""

from typing import Any, NamedTuple

import numpy as np
import pytest
import shapely
import shapely.affinity
import yaml
from rasterio.enums import ColorInterp

from patchmill import core
from patchmill.core.export.registry import FORMATS, Targets
from patchmill.core.tasks.registry import task_class
from support.export_readers import READERS, pixels, read_export
from support.exports import export, formats_for, sources
from support.inputs import CRS, box, on_map, write_raster, write_vectors
from support.running import edit_json, make, manifest, with_mapcv_defaults

SIDE, SIZE, IGNORED = 96, 32, 255
COLS, ROWS = np.meshgrid(np.arange(SIDE), np.arange(SIDE))
TASKS = ("segmentation", "change", "detection", "instance", "classification", "regression")
CAUSES = ("box", "polygons", "annotated area", "no class", "no imagery")
WITHOUT_IGNORE = ("yolo", "yolo-seg", "yolo-obb", "dota", "coco-polygons", "voc", "limbo")


class Scene(NamedTuple):
    keys: dict[str, Any]
    roofs: list[Any]  # single polygons; some belong to one multipart feature
    known: Any


def inside(shape):
    return shapely.contains_xy(shape, COLS + 0.5, ROWS + 0.5)


def separate_roofs(rng):
    """Return a rotated rectangle for each cell of a grid that is not aligned with the patches."""
    roofs = []
    for x, y in np.ndindex(4, 4):
        centre = np.array([x, y]) * 23 + 10 + rng.uniform(0, 5, 2)
        half = rng.uniform(3, 5.5, 2)
        roof = shapely.box(*centre - half, *centre + half)
        roofs.append(shapely.affinity.rotate(roof, rng.uniform(0, 90)))
    return roofs


def scene(folder, task, causes, seed):
    rng = np.random.default_rng(seed)
    roofs, known = separate_roofs(rng), np.ones((SIDE, SIDE), bool)
    features = [shapely.MultiPolygon(roofs[:2]), shapely.MultiPolygon(roofs[5:7])]
    features += [*roofs[2:5], *roofs[7:]]
    values = [str(n % 2 + 1) for n in range(len(features))]
    labels = {"path": "roofs.gpkg", "label_field": "kind"}
    keys = {"task": task, "imagery": "scene.tif", "labels": labels, "sampler": {"patch_size": SIZE}}

    def disc(radius):
        return shapely.Point(rng.uniform(38, 58, 2)).buffer(radius + rng.uniform())

    if "box" in causes:
        left, top, right, bottom = *rng.integers(1, 14, 2), *rng.integers(80, 92, 2)
        edges = map(float, box(left, top, right, bottom).bounds)
        keys["region"] = dict(zip(("west", "south", "east", "north"), edges, strict=True), crs=CRS)
        known &= inside(shapely.box(left, top, right, bottom))
    elif "polygons" in causes:
        write_vectors(folder / "area.gpkg", [on_map(area := disc(36))])
        keys["region"], known = {"path": "area.gpkg"}, known & inside(area)
    if "annotated area" in causes:
        write_vectors(folder / "done.gpkg", [on_map(done := disc(27))])
        labels["annotated_area"], known = "done.gpkg", known & inside(done)
    if "no class" in causes:
        features.append(unknown := disc(11))
        values.append(None)
        known &= ~inside(unknown) | inside(shapely.union_all(roofs))
    write_vectors(folder / "roofs.gpkg", on_map(np.array(features)), kind=values)

    # Masked pixels keep their colours, as under a cloud mask or in an orthophoto's margin.
    has_imagery = ~inside(disc(9)) if "no imagery" in causes else np.ones_like(known)
    image = np.stack([COLS + 1, ROWS + 1, np.full_like(COLS, 200)]).astype("uint8")
    write_raster(folder / "scene.tif", image, edit=lambda file: file.write_mask(has_imagery))
    if task == "change":
        image[2] = 100
        write_raster(folder / "after.tif", image)
        keys["imagery"] = sources(before="scene.tif", after="after.tif")
    return Scene(keys, roofs, known & has_imagery)


def place(image):
    """Return the visible pixels, and the column and row of the image's corner."""
    visible = image[2] > 0
    assert visible.any(), "an image is wholly blank"
    row, col = np.argwhere(visible)[0]
    return visible, (int(image[0, row, col]) - 1 - col, int(image[1, row, col]) - 1 - row)


def under(ground, corner):
    col, row = corner
    return np.pad(ground, (0, SIZE))[row : row + SIZE, col : col + SIZE]


def assert_shapes_match_roofs(sample, visible, corner, roofs):
    """Check that each visible part of a roof is in a shape, and that no shape spans two roofs."""
    shapes = [shapely.affinity.translate(shape, *corner) for shape in sample.shapes]
    for roof in roofs:
        rows, cols = np.nonzero(under(inside(roof), corner) & visible)
        if len(rows) >= 4 and min(np.ptp(rows), np.ptp(cols)) >= 2:
            centres = shapely.multipoints(np.column_stack([cols, rows]) + corner + 0.5)
            assert any(shape.buffer(0.01).covers(centres) for shape in shapes), (
                "a roof has no label"
            )
    for shape in shapes:
        assert any(roof.centroid.buffer(13).covers(shape) for roof in roofs)
        assert (under(inside(shape.buffer(1)), corner) & visible).any(), (
            "a label is on blank ground"
        )


def assert_labelled_or_unknown(name, task, samples, scene):
    is_levir = (name, task) == ("folders", "change")
    has_objects = task in ("detection", "instance")
    blanks = has_objects or is_levir or (name in WITHOUT_IGNORE and task in TASKS[:2])
    is_roof, covered = inside(shapely.union_all(scene.roofs)), np.zeros((SIDE + SIZE,) * 2, bool)
    for sample in samples:
        visible, corner = place(sample.images[0])
        known, roof = under(scene.known, corner), under(is_roof, corner)
        covered[corner[1] :, corner[0] :][:SIZE, :SIZE] = True
        if blanks:
            for image in sample.images:
                np.testing.assert_array_equal(image.any(axis=0), known)
        else:
            np.testing.assert_array_equal(visible, under(np.ones_like(is_roof), corner))
        if blanks and sample.shapes is not None:
            assert_shapes_match_roofs(sample, visible, corner, scene.roofs)
        if is_levir:
            np.testing.assert_array_equal(sample.mask, (roof & known) * 255)
        elif sample.mask is not None and task == "regression":
            np.testing.assert_array_equal(np.isfinite(sample.mask), roof & known)
        elif sample.mask is not None:
            np.testing.assert_array_equal(sample.mask == IGNORED, ~known)
            np.testing.assert_array_equal(known & (sample.mask > 0), roof & known)
    if task in TASKS[:4]:
        assert covered[:SIDE, :SIDE][scene.known].all(), "known ground is left out"


def test_every_format_has_a_reader():
    assert READERS.keys() == FORMATS.keys()


@pytest.mark.parametrize("cause", [*CAUSES, "all", "none"])
@pytest.mark.parametrize("task", TASKS)
def test_visible_objects_are_labelled_or_marked_unknown(tmp_path, task, cause):
    seed = [TASKS.index(task), *cause.encode()]
    drawn = scene(tmp_path, task, CAUSES[1:] if cause == "all" else [cause], seed)
    folder = make(tmp_path, **drawn.keys).folder
    for entry in formats_for(task):
        samples = read_export(entry.name, export(folder, entry.name).path)
        assert samples
        assert_labelled_or_unknown(entry.name, task, samples, drawn)


@pytest.mark.parametrize("task", TASKS[:4])
def test_visible_objects_are_labelled_in_exports_of_0_1_datasets(tmp_path, task):
    """0.1 kept multipolygons whole, dropped small pieces and labelled ground outside the area."""
    drawn = scene(tmp_path, task, ["polygons", "no imagery"], TASKS.index(task))
    folder = make(tmp_path, **with_mapcv_defaults(drawn.keys)).folder
    edit_json(folder / "manifest.json", lambda document: document["patchmill"].update(format=1))
    (folder / "recipe.yaml").write_text(yaml.safe_dump(drawn.keys))
    for entry in formats_for(task):
        if entry.blanks_unknown(Targets(task_class(task))):
            samples = read_export(entry.name, export(folder, entry.name).path)
            assert_labelled_or_unknown(entry.name, task, samples, drawn)


@pytest.mark.parametrize("task", TASKS)
def test_each_patch_is_in_its_own_split_only(tmp_path, task):
    drawn = scene(tmp_path, task, ["none"], TASKS.index(task))
    split = {"strategy": "random", "val_ratio": 0.3, "test_ratio": 0.25}
    folder = make(tmp_path, **drawn.keys, split=split).folder
    train = folder / "splits/train.txt"
    train.write_text(train.read_text().partition("\n")[2])  # which leaves a patch in no split
    corners = {
        next(iter(entry["files"].values())).rpartition("/")[2]: (entry["col"], entry["row"])
        for entry in manifest(folder)["patches"]
    }
    for has_val in (True, False):
        expected = sorted(
            (part, corners[name])
            for part in ("train", "val", "test")
            for name in (folder / f"splits/{part}.txt").read_text().split()
        )
        assert ("val" in dict(expected), len(expected) < len(corners)) == (has_val, True)
        for entry in formats_for(task):
            samples = read_export(entry.name, export(folder, entry.name).path)
            found = sorted((s.part, place(s.images[0])[1]) for s in samples if s.part)
            assert found == expected, entry.name
        (folder / "splits/val.txt").write_text("")


@pytest.mark.parametrize("name", ["yolo-seg", "terratorch"])
def test_unsplit_dataset_is_not_also_used_as_val(tmp_path, name):
    result = export(make(tmp_path, **scene(tmp_path, "segmentation", [], 0).keys).folder, name)
    assert [sample.part for sample in read_export(name, result.path)] == ["train"] * 9
    assert any("plit" in warning for warning in result.warnings)


def test_empty_lists_do_not_turn_every_patch_into_train(tmp_path):
    folder = make(tmp_path, **scene(tmp_path, "segmentation", [], 0).keys, split={}).folder
    for path in folder.glob("splits/*.txt"):
        path.write_text("")
    with pytest.raises(core.DatasetError, match="no patch that is in use"):
        export(folder, "hf-parquet")


@pytest.mark.parametrize("task", TASKS[:2])
@pytest.mark.parametrize("form", ["features", "first format", "raster"])
def test_labels_known_only_under_their_features_are_refused(tmp_path, task, form):
    drawn = scene(tmp_path, task, [], 1)
    drawn.keys["labels"]["annotated_area"] = "features"
    if form == "raster":
        burnt = inside(shapely.union_all(drawn.roofs)) * (1 + (COLS > 47)).astype("uint8")
        path = write_raster(tmp_path / "burnt.tif", burnt, nodata=0)
        drawn.keys["labels"] = {"type": "raster", "path": path}
    folder = make(tmp_path, **drawn.keys).folder
    if form == "first format":
        edit_json(folder / "manifest.json", lambda document: document["patchmill"].update(format=1))
    for name in (entry.name for entry in formats_for(task)):
        if name in WITHOUT_IGNORE or (name, task) == ("folders", "change"):
            with pytest.raises(core.DatasetError, match="known only under their features"):
                export(folder, name)
        else:
            assert export(folder, name).patches == 9


def test_land_cover_without_background_is_not_treated_as_samples(tmp_path):
    keys = scene(tmp_path, "segmentation", [], 1).keys
    cover = ((COLS < 50) * (1 + (ROWS > 40))).astype("uint8")
    keys["labels"] = {"type": "raster", "path": write_raster(tmp_path / "c.tif", cover, nodata=0)}
    result = export(make(tmp_path, **keys).folder, "coco-polygons")
    assert result.patches == 6
    assert "Patches left out for showing only unknown ground: 3" in result.warnings


@pytest.mark.parametrize(
    ("dtype", "nodata", "suffix", "blank"),
    [("uint8", None, "jpg", 0), ("uint16", 9999, "tif", 9999), ("float32", np.nan, "npy", np.nan)],
)
def test_blanked_pixels_are_stored_like_missing_imagery(tmp_path, dtype, nodata, suffix, blank):
    keys = scene(tmp_path, "segmentation", [], 1).keys
    write_raster(tmp_path / "scene.tif", np.full((3, SIDE, SIDE), 200, dtype), nodata=nodata)
    keys["labels"]["annotated_area"] = write_vectors(tmp_path / "done.gpkg", [box(0, 0, 16, 96)])
    out = export(make(tmp_path, **keys, writer={"image_format": suffix}).folder, "coco-polygons")
    images = np.array([sample.images[0] for sample in read_export("coco-polygons", out.path)])
    np.testing.assert_equal((images[..., :16], images[..., 16:]), (200, blank))
    assert len(images) == 3


def test_elevation_is_blanked_on_unknown_ground(tmp_path):
    drawn = scene(tmp_path, "instance", ["annotated area"], 2)
    heights = write_raster(tmp_path / "heights.tif", (COLS + ROWS).astype("float32"))
    out = export(make(tmp_path, **drawn.keys).folder, "limbo", elevation=str(heights)).path
    samples = list(core.open_dataset(out))
    assert sum(np.isfinite(sample["depth"]).sum() for sample in samples) == drawn.known.sum()
    for sample in samples:
        known = under(drawn.known, place(sample["image"])[1])
        np.testing.assert_array_equal(np.isfinite(sample["depth"]), known)
        assert not any(matte[~known].any() for matte in sample["mattes"].values())


def test_parts_stay_together_where_the_recipe_says_so(tmp_path):
    counts = []
    for how in ("separate", "together"):
        keys = scene(tmp_path, "segmentation", [], 3).keys | {"sampler": {"patch_size": SIDE}}
        keys["labels"]["multipart"] = how
        out = export(make(tmp_path, how, **keys).folder, "dota").path
        counts.append(len(read_export("dota", out)[0].shapes))
        (tmp_path / "roofs.gpkg").unlink()
    assert counts == [16, 14]


def test_manual_mask_edits_are_exported(tmp_path):
    folder = make(tmp_path, **scene(tmp_path, "segmentation", [], 3).keys).folder
    mask = np.zeros((SIZE, SIZE), "uint8")
    mask[4:10, 5:20] = 2
    write_raster(folder / "Masks/patch_0000000.png", mask, driver="PNG")
    samples = read_export("dota", export(folder, "dota").path)
    [shape] = next(s.shapes for s in samples if place(s.images[0])[1] == (0, 0))
    assert shape.equals(shapely.box(5, 4, 20, 10))


@pytest.mark.parametrize("task", ["segmentation", "detection"])
@pytest.mark.parametrize("fourth", ["alpha", "infrared"])
def test_exports_drop_alpha_and_keep_infrared(tmp_path, task, fourth):
    """A dataset has an alpha band if its recipe asks for one, or if 0.1 made it."""

    def tag(file):
        file.colorinterp = [*file.colorinterp[:3], ColorInterp.alpha]

    keys = scene(tmp_path, task, [], 4).keys
    last = np.full_like(COLS, 255) if fourth == "alpha" else 160 + COLS
    image = np.concatenate([pixels(tmp_path / "scene.tif"), last[None].astype("uint8")])
    keys["imagery"] = {"path": write_raster(tmp_path / "four.tif", image, edit=tag)}
    keys["imagery"]["bands"] = [1, 2, 3, 4]
    folder, count = make(tmp_path, **keys).folder, 3 + (fourth == "infrared")
    for name in (entry.name for entry in formats_for(task)):
        out = export(folder, name).path
        if name == "limbo":
            assert len(core.open_dataset(out)[0]["hdr"]) == count
        elif name.startswith("yolo") and count == 4:
            assert yaml.safe_load((out / "dataset.yaml").read_text())["channels"] == 4
        elif name != "dota" or count == 3:
            for sample in read_export(name, out):
                col, row = place(sample.images[0])[1]
                expected = image[:count, row : row + SIZE, col : col + SIZE]
                np.testing.assert_array_equal(sample.images[0], expected)

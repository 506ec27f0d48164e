"""Every pixel of a patch is labelled, ignored or blanked. GDAL and shapely are the reference."""

from contextlib import nullcontext

import numpy as np
import pytest
import shapely
from pycocotools import mask as coco_mask
from rasterio import Affine
from rasterio.features import rasterize

from patchmill.core.errors import EmptyError, InputError
from support.comparing import pixels
from support.inputs import (
    CRS,
    TRANSFORM,
    box,
    buildings,
    noise,
    on_map,
    write_raster,
    write_vectors,
)
from support.running import all_bytes, make, manifest, read_json
from support.tiles import TileServer, assert_in_place, region, write_tile_labels

SHAPE, SIZE, IGNORED = (150, 200), 32, 255
pytestmark = pytest.mark.filterwarnings("ignore:__array__")  # from pycocotools
TASKS = ("segmentation", "detection", "instance", "classification", "change", "regression")


def extent(left, top, right, bottom):
    edges = zip(
        ("west", "south", "east", "north"), box(left, top, right, bottom).bounds, strict=True
    )
    return dict(edges) | {"crs": CRS}


def patches(folder):
    """Yield each entry with its index in an array of the whole image."""
    document = manifest(folder)
    left, top = (round(n) for n in ~TRANSFORM * tuple(document["sources"][0]["transform"][2::3]))
    size = document["sampler"]["patch_size"]
    for entry in document["patches"]:
        row, col = top + entry["row"], left + entry["col"]
        yield entry, np.s_[row : row + size, col : col + size]


def image_of(folder, entry, role="image"):
    return pixels(folder / entry["files"][role]).transpose(2, 0, 1)


def annotations(folder):
    document = read_json(folder / "annotations/instances_all.json")
    by_name = {image["file_name"]: [] for image in document["images"]}
    names = {image["id"]: image["file_name"] for image in document["images"]}
    for item in document["annotations"]:
        by_name[names[item["image_id"]]].append(item)
    return by_name


def rasterized(shapes, value=1):
    """Rasterize shapes in pixel coordinates, with room for the patches that overhang the image."""
    shape = np.add(SHAPE, SIZE).tolist()
    values = np.broadcast_to(value, len(shapes)).tolist()
    pairs = list(zip(shapes, values, strict=True))
    return rasterize(pairs, shape, dtype="uint8") if pairs else np.zeros(shape, "uint8")


class RandomScene:
    """Random imagery, labels and areas, with the expected state of each pixel."""

    def __init__(self, folder, seed):
        rng = np.random.default_rng(seed)
        self.values = noise(seed=seed)
        row, col = rng.integers(0, 110, 2)
        self.values[:, row : row + 25, col : col + 40] = 0
        write_raster(folder / "image.tif", self.values, nodata=0)
        self.values = np.pad(self.values, [(0, 0), (0, SIZE), (0, SIZE)])
        shapes = np.array(buildings(45, seed), object)
        kinds = rng.choice(["house", "shed", "pond", None], len(shapes), p=[0.4, 0.3, 0.15, 0.15])
        numbers = [np.nan if kind is None else len(kind) for kind in kinds]
        write_vectors(folder / "labels.gpkg", on_map(shapes), kind=kinds.tolist(), n=numbers)
        is_wanted = np.isin(kinds, ["house", "shed"])
        self.objects = shapely.get_parts(shapes[is_wanted])
        self.classes = rasterized(shapes[is_wanted], np.where(kinds[is_wanted] == "house", 1, 2))
        has_kind = np.array([kind is not None for kind in kinds])
        self.numbers = rasterized(shapes[has_kind], np.array(numbers)[has_kind])
        self.classless = rasterized(shapes[~has_kind]) > 0
        self.keys, self.labels = {}, {"path": "labels.gpkg"}
        self.complete = self.values.any(axis=0)
        if seed % 3 == 1:
            edges = *rng.integers(0, 50, 2), *rng.integers(90, 150, 2)
            self.keys["region"] = extent(*map(float, edges))
            self.complete &= rasterized([shapely.box(*edges)]) > 0
        elif seed % 3 == 2:
            area = shapely.Point(rng.uniform(70, 90, 2)).buffer(rng.uniform(45, 65))
            self.keys["region"] = {"path": write_vectors(folder / "area.gpkg", [on_map(area)])}
            self.complete &= rasterized([area]) > 0
        if seed % 2:
            blocks = shapely.buffer(shapely.points(rng.uniform(40, 120, (3, 2))), [12, 25, 40])
            self.labels["annotated_area"] = write_vectors(folder / "done.gpkg", on_map(blocks))
            self.complete &= rasterized(blocks) > 0
        self.known = self.complete & ~(self.classless & (self.classes == 0))

    def recipe(self, task):
        keys = {"task": task, "imagery": "image.tif", **self.keys}
        if task == "regression":
            return keys | {"labels": self.labels | {"label_field": "n"}, task: {"background": 0}}
        if task == "change":
            keys["imagery"] = [{"name": name, "path": "image.tif"} for name in ("before", "after")]
        classes = {"label_field": "kind", "classes": {"house": 1, "shed": 2}}
        return keys | {"labels": self.labels | classes}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("task", TASKS)
def test_every_visible_pixel_is_labelled_or_ignored(tmp_path, task, seed):
    scene = RandomScene(tmp_path, seed)
    out = make(tmp_path, **scene.recipe(task)).folder
    objects = annotations(out) if task in ("detection", "instance") else None
    covered = np.zeros_like(scene.known)
    for entry, window in patches(out):
        covered[window], known, values = True, scene.known[window], scene.values[(..., *window)]
        image = image_of(out, entry, "before" if task == "change" else "image")
        np.testing.assert_array_equal(image, values * known if objects else values)
        if objects:
            assert known.any()
            check_objects(objects[entry["files"]["image"].partition("/")[2]], scene, window, task)
        elif task == "classification":
            assert values.any(axis=0).mean() >= 0.5
            counts = np.bincount(scene.classes[window][known], minlength=3)
            assert counts[entry["summary"]["labels"][0]] == counts[1:].max() > 0
        elif task == "regression":
            known = scene.complete[window] & ~(scene.classless & (scene.numbers == 0))[window]
            expected = np.where(known, scene.numbers[window], np.nan)
            np.testing.assert_array_equal(pixels(out / entry["files"]["mask"])[0], expected)
        else:
            classes = scene.classes[window].clip(max=1 if task == "change" else 2)
            expected = np.where(known, classes, IGNORED)
            np.testing.assert_array_equal(pixels(out / entry["files"]["mask"]), expected)
    assert task == "classification" or covered[scene.known].all()


def check_objects(found, scene, window, task):
    known, (top, left) = scene.known[window], (edge.start for edge in window)
    if task == "instance":
        masks = (rasterized([shape])[window] * known for shape in scene.objects)
        expected = sorted(mask.tobytes() for mask in masks if mask.sum() >= 4)
        assert sorted(coco_mask.decode(a["segmentation"]).tobytes() for a in found) == expected
        return
    rows, cols = np.nonzero(known) + np.array([[top], [left]])
    known_area = shapely.coverage_union_all(shapely.box(cols, rows, cols + 1, rows + 1))
    edges = shapely.bounds(shapely.intersection(scene.objects, known_area)) - (left, top, left, top)
    boxes = np.hstack([edges[:, :2], edges[:, 2:] - edges[:, :2]])
    expected = boxes[boxes[:, 2:].min(axis=1) >= 2]
    assert len(found) == len(expected)
    for item in found:
        assert np.abs(expected - item["bbox"]).max(axis=1).min() < 1e-3


@pytest.mark.parametrize("task", ["segmentation", "detection", "instance"])
def test_update_follows_changed_annotated_area(tmp_path, task):
    keys = RandomScene(tmp_path, 5).recipe(task) | {"region": extent(0, 0, 200, 150)}
    make(tmp_path, **keys)
    (tmp_path / "done.gpkg").unlink()
    write_vectors(tmp_path / "done.gpkg", [box(10.3, 20.2, 170.1, 120.7)])
    updated, fresh = make(tmp_path, update=True, **keys), make(tmp_path, "fresh", **keys)

    def by_position(folder):
        return {
            (e["row"], e["col"]): [
                e["summary"],
                *(all_bytes(folder)[f] for f in e["files"].values()),
            ]
            for e in manifest(folder)["patches"]
        }

    assert by_position(updated.folder) == by_position(fresh.folder)


@pytest.mark.parametrize("hole", [None, box(101, 101, 104, 104)])
def test_area_around_whole_image_changes_only_its_hole(here, hole):
    around = box(-50, -50, 300, 300)
    area = write_vectors(here / "area.gpkg", [around.difference(hole) if hole else around])
    keys = {"imagery": "rgb.tif", "labels": {"path": "buildings.geojson"}}
    whole, within = make(here, "whole", **keys), make(here, region={"path": area}, **keys)
    masks = [
        np.array([pixels(path) for path in sorted(outcome.folder.glob("Masks/*"))])
        for outcome in (whole, within)
    ]
    assert masks[1][masks[0] != masks[1]].tolist() == [IGNORED] * (9 if hole else 0)


def test_annotated_area_smaller_than_a_patch_keeps_its_boxes(here):
    labels = {
        "path": write_vectors(here / "roofs.gpkg", [box(36, 36, 42, 44), box(52, 52, 60, 60)]),
        "annotated_area": write_vectors(here / "block.gpkg", [box(34, 34, 48, 48)]),
    }
    outcome = make(here, task="detection", imagery="rgb.tif", labels=labels)
    (entry,) = manifest(outcome.folder)["patches"]
    assert [a["bbox"] for a in annotations(outcome.folder)["patch_0000000.png"]] == [[4, 4, 6, 8]]
    assert image_of(outcome.folder, entry).any(axis=0).sum() == 14 * 14
    assert outcome.skipped["patches_unannotated"] == 34


def test_detection_blanks_pixels_under_a_mask_band(tmp_path):
    mask_band = np.full(SHAPE, 255, "uint8")
    mask_band[:, 16:] = 0
    write_raster(tmp_path / "masked.tif", noise(), edit=lambda file: file.write_mask(mask_band))
    labels = {"path": write_vectors(tmp_path / "roofs.gpkg", [box(2, 2, 9, 9), box(20, 2, 28, 9)])}
    out = make(tmp_path, task="detection", imagery="masked.tif", labels=labels).folder
    image = image_of(out, manifest(out)["patches"][0])
    assert image[..., :16].all()
    assert not image[..., 16:].any()


@pytest.mark.parametrize(
    ("unmapped", "expected"),
    [({}, [255, 0]), ({"unmapped": "background"}, [0, 0]), ({"unmapped": "ignore"}, [255, 255])],
)
def test_feature_without_class_is_ignored_and_omitted_class_is_background(here, unmapped, expected):
    shapes = [box(0, 0, 8, 8), box(4, 0, 16, 8), box(20, 0, 28, 8)]
    path = write_vectors(here / "kinds.gpkg", shapes, kind=["house", None, "pond"])
    labels = {"path": path, "label_field": "kind", "classes": {"house": 1}} | unmapped
    out = make(here, imagery="rgb.tif", labels=labels).folder
    assert pixels(out / "Masks/patch_0000000.png")[4, [6, 12, 24]].tolist() == [1, *expected]


@pytest.mark.parametrize("task", ["detection", "instance"])
@pytest.mark.parametrize(("multipart", "count"), [({}, 3), ({"multipart": "together"}, 1)])
def test_disjoint_parts_are_separate_objects(here, task, multipart, count):
    touching = [box(2, 20, 6, 24), box(6, 24, 10, 28), box(10, 28, 13, 31)]
    dissolved = shapely.MultiPolygon([box(2, 2, 8, 8), *touching, box(20, 20, 28, 28)])
    labels = {"path": write_vectors(here / "dissolved.gpkg", [dissolved])} | multipart
    out = make(here, task=task, imagery="rgb.tif", labels=labels).folder
    found = annotations(out)["patch_0000000.png"]
    assert [item["patchmill"]["source_id"] for item in found] == [1] * count
    assert sum(item["area"] for item in found) == dissolved.area


@pytest.mark.parametrize(("multipart", "count"), [("separate", 4), ("together", 2)])
def test_points_of_a_multipoint_are_separate_even_if_boxes_touch(here, multipart, count):
    trees = on_map(shapely.MultiPoint([(10, 10), (16, 10), (22, 10), (900, 10)]))
    path = write_vectors(here / "trees.gpkg", [trees, box(2, 20, 9, 29)])
    keys = {"labels": {"path": path, "multipart": multipart}, "detection": {"point_box_size": 8}}
    out = make(here, task="detection", imagery="rgb.tif", **keys).folder
    assert len(annotations(out)["patch_0000000.png"]) == count


def test_large_object_has_a_box_in_every_patch(here):
    labels = {"path": write_vectors(here / "lake.gpkg", [box(20, 20, 130, 130)])}
    out = make(here, task="detection", imagery="rgb.tif", labels=labels).folder
    assert sum(map(len, annotations(out).values())) == 25


class TestBeyondTheArea:
    @pytest.fixture
    def keys(self, here):
        labels = {"path": write_vectors(here / "field.gpkg", [box(0, 0, 200, 150)])}
        return {"imagery": "rgb.tif", "labels": labels, "region": extent(40, 40, 80, 80)}

    @pytest.mark.parametrize(
        "more",
        [
            {"grid": {"resolution": 0.8}},
            {"imagery": {"path": "six.tif", "bands": [1, 2, 3], "stretch": {"min": 0, "max": 90}}},
            {"imagery": [{"name": n, "path": f"{n}.tif"} for n in ("rgb", "coarse", "rotated")]},
            {"sampler": {"origin": [500_010, 5_799_990]}},
        ],
        ids=["warped", "stretched", "further sources", "origin"],
    )
    def test_patches_show_the_imagery_and_masks_ignore_it(self, here, keys, more):
        out = make(here, **keys | more).folder
        document, labelled = manifest(out), 0
        for entry in document["patches"]:
            mask = pixels(out / entry["files"].pop("mask"))
            assert set(np.unique(mask)) <= {1, IGNORED}
            labelled += (mask == 1).sum()
            assert all(pixels(out / path).any(axis=2).all() for path in entry["files"].values())
            assert entry["summary"]["empty_ratio"] == 0
        assert labelled * Affine(*document["sources"][0]["transform"]).a ** 2 == pytest.approx(1600)

    @pytest.mark.parametrize("black", [{"sampler": {"pad_mode": "zero"}}, {"ignore_index": None}])
    def test_padding_is_black_with_pad_mode_zero_or_no_ignore_index(self, here, keys, black):
        keys |= black if "sampler" in black else {"labels": keys["labels"] | black}
        out = make(here, **keys).folder
        assert image_of(out, manifest(out)["patches"][-1]).any(axis=0).sum() == 8 * 8

    def test_tiles_beyond_the_area_are_fetched(self, tmp_path):
        labels = {"path": write_tile_labels(tmp_path / "roof.gpkg", [shapely.box(9, 9, 99, 99)])}
        with TileServer() as server:
            keys = {"imagery": server.imagery(), "region": region(5, 5, 250, 250), "labels": labels}
            out = make(tmp_path, sampler={"patch_size": 320}, **keys).folder
        assert_in_place(out)
        assert pixels(out / "Images/patch_0000000.png").any(axis=2).all()
        assert (pixels(out / "Masks/patch_0000000.png") != IGNORED).sum() == 256 * 256


class TestClassification:
    @pytest.fixture
    def keys(self, here):
        shapes = [box(0, 0, 36, 150), box(36, 0, 200, 150)]
        path = write_vectors(here / "cover.gpkg", shapes, kind=["forest", "water"])
        labels = {"path": path, "label_field": "kind"}
        return {"task": "classification", "imagery": "rgb.tif", "labels": labels}

    @pytest.mark.parametrize(("sampler", "count"), [({}, 30), ({"max_empty_ratio": 1}, 35)])
    def test_patch_needs_half_imagery_by_default(self, here, keys, sampler, count):
        assert make(here, sampler=sampler, **keys).patches == count

    def test_patch_is_dropped_if_its_part_in_the_area_has_another_class(self, here, keys):
        area = write_vectors(here / "area.gpkg", [box(0, 0, 35, 30), box(0, 100, 140, 128)])
        outcome = make(here, region={"path": area}, **keys)
        assert outcome.skipped["patches_mostly_outside"] == 1
        for entry, (_, cols) in patches(outcome.folder):
            assert entry["summary"]["labels"] == [1 if cols.start < 20 else 2]

    def test_image_far_smaller_than_a_patch_is_refused_with_the_reason(self, here, keys):
        with pytest.raises(EmptyError, match="too little imagery"):
            make(here, sampler={"patch_size": 256}, **keys)


@pytest.mark.parametrize(
    ("keys", "labels", "is_warned"),
    [
        ({}, {"annotated_area": "features"}, True),
        ({}, {"annotated_area": "features", "label_field": "kind"}, False),
        ({"task": "classification"}, {}, True),
        ({"task": "classification", "classification": {"empty": "background"}}, {}, False),
    ],
)
def test_run_warns_if_all_targets_are_alike(here, keys, labels, is_warned):
    outcome = make(here, imagery="rgb.tif", labels={"path": "buildings.geojson"} | labels, **keys)
    assert any("nothing to tell apart" in line for line in outcome.warnings) == is_warned


ROOF, ROAD = box(5, 5, 25, 25), on_map(shapely.LineString([(0, 55), (64, 55)]))
WELL = on_map(shapely.Point(40, 40))


@pytest.mark.parametrize(
    ("task", "shape", "remedy"),
    [
        ("segmentation", ROAD, "labels.buffer.line"),
        ("instance", WELL, "labels.buffer.point"),
        ("detection", WELL, "point_box_size"),
        ("classification", ROAD, "without_width"),
    ],
)
def test_line_or_point_without_width_is_refused(here, task, shape, remedy):
    labels = {"path": write_vectors(here / "mixed.gpkg", [ROOF, shape])}
    with pytest.raises(InputError, match=f"mixed.gpkg feature 2.*{remedy}"):
        make(here, task=task, imagery="rgb.tif", labels=labels)
    assert not (here / "out").exists()


@pytest.mark.parametrize(
    "case",
    ["stray part", "off the image", "outside the area", "not annotated", "samples", "left out"],
)
def test_line_that_cannot_affect_targets_is_only_counted(here, case):
    line = {
        "stray part": shapely.GeometryCollection([box(30, 5, 40, 25), ROAD]),
        "off the image": on_map(shapely.LineString([(0, -9), (64, -9)])),
    }.get(case, ROAD)
    path = write_vectors(here / "mixed.gpkg", [ROOF, line], kind=["roof", "road"])
    around = write_vectors(here / "around.gpkg", [box(0, 0, 50, 50), box(80, 80, 99, 99)])
    labels = {"path": path, "label_field": "kind"} | {
        "not annotated": {"annotated_area": around},
        "samples": {"annotated_area": "features"},
        "left out": {"classes": {"roof": 1}},
    }.get(case, {})
    area = {"region": {"path": around}} if case == "outside the area" else {}
    assert (
        make(here, imagery="rgb.tif", labels=labels, **area).skipped["features_without_width"] == 1
    )


@pytest.mark.parametrize(("right", "is_refused"), [(64, False), (75, True)])
def test_line_over_missing_imagery_needs_no_width(here, right, is_refused):
    road = on_map(shapely.LineString([(0, 55), (right, 55)]))
    labels = {"path": write_vectors(here / "mixed.gpkg", [box(80, 5, 99, 25), road])}
    with pytest.raises(InputError, match="no width") if is_refused else nullcontext():
        assert make(here, imagery="holed.tif", labels=labels).patches


def test_run_warns_if_most_features_are_smaller_than_a_pixel(here):
    for diameter, is_warned in ((0.6, True), (3, False)):
        labels = {"path": "points.geojson", "buffer": {"point": diameter}}
        outcome = make(here, str(is_warned), imagery="rgb.tif", labels=labels)
        assert any("smaller than a pixel" in line for line in outcome.warnings) == is_warned


class TestHiddenClass:
    def labels(self, folder, hidden):
        """Ten houses, then two lots that together cover some of them."""
        houses = [box(4 + 10 * n, 4, 10 + 10 * n, 10) for n in range(10)]
        lots = [box(0, 0, 10 * hidden + 2, 7), box(0, 7, 10 * hidden + 2, 20)]
        kinds = ["house"] * 10 + ["lot"] * 2
        path = write_vectors(folder / "lots.gpkg", [*houses, *lots], kind=kinds)
        return {"path": path, "label_field": "kind"}

    @pytest.mark.parametrize("task", ["segmentation", "classification"])
    def test_mostly_hidden_class_is_refused(self, here, task):
        with pytest.raises(InputError, match=r"'house'.*'lot'.*priority: \[house\]"):
            make(here, task=task, imagery="rgb.tif", labels=self.labels(here, 6))

    def test_features_outside_annotated_area_do_not_count(self, here):
        done = write_vectors(here / "done.gpkg", [box(72, 0, 120, 30)])
        labels = self.labels(here, 8) | {"annotated_area": done}
        assert make(here, imagery="rgb.tif", labels=labels).patches

    @pytest.mark.parametrize(("priority", "value"), [("house", 1), ("lot", 2)])
    def test_priority_decides_which_class_is_on_top(self, here, priority, value):
        labels = self.labels(here, 10) | {"priority": [priority]}
        out = make(here, imagery="rgb.tif", labels=labels).folder
        assert pixels(out / "Masks/patch_0000000.png")[6, 6] == value

    @pytest.mark.parametrize(("task", "hidden"), [("segmentation", 5), ("detection", 10)])
    def test_few_hidden_features_or_boxes_are_accepted(self, here, task, hidden):
        assert make(here, task=task, imagery="rgb.tif", labels=self.labels(here, hidden)).patches

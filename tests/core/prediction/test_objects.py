"""Objects across seams. The model reads each object from the pixels, so the truth is known."""

import numpy as np
import pytest
import shapely
from onnx import helper
from rasterio import Affine, features
from shapely import affinity

from patchmill import core
from patchmill.core import InputError, RecipeError
from patchmill.core.prediction import engine
from patchmill.core.prediction.objects import seams
from patchmill.core.prediction.objects.decoder import ObjectDecoder
from support.cluster import Cluster
from support.exports import SIZE, dataset, export
from support.inputs import TRANSFORM, on_map, write_raster, write_vectors
from support.models import read_features, write_graph

WIDTH, HEIGHT = 330, 270
TERRACE = [shapely.box(21 + 14 * n, 40, 35 + 14 * n, 57) for n in range(12)]  # no wall is on a seam
LARGE = [
    shapely.box(200, 10, 320, 110),
    shapely.Point(70, 140).buffer(55) - shapely.Point(70, 140).buffer(20),
    shapely.box(140, 120, 260, 190) - shapely.box(140, 135, 245, 175),  # a U, around the next
    shapely.box(180, 148, 192, 160),
    affinity.rotate(shapely.box(150, 222, 300, 236), 20),
]
SMALL = [shapely.Point(9 + 19 * n, 210 + 7 * n).buffer(3 + n % 4) for n in range(8)]
CORNERS = [shapely.box(0, 0, 9, 7), shapely.box(WIDTH - 6, HEIGHT - 4, WIDTH, HEIGHT)]
SHAPES = TERRACE + LARGE + SMALL + CORNERS
NUMBERS = features.rasterize(
    zip(SHAPES, range(1, 99), strict=False), (HEIGHT, WIDTH), dtype="uint8"
)


def class_of(number):
    return 2 if number % 7 == 0 else 1


def find_objects(batch):
    """Return each connected region of one value of the first band."""
    results = []
    for band in batch[:, 0]:
        regions = list(features.shapes(band, band > 0, connectivity=8))
        masks = [features.rasterize([outline], band.shape, dtype="uint8") for outline, _ in regions]
        labels = [class_of(number) for _, number in regions]
        results.append({"masks": masks, "labels": labels, "scores": [n / 100 for _, n in regions]})
    return results


def find_boxes(batch):
    results = []
    for band in batch[:, 0]:
        numbers = np.unique(band[band > 0])
        pixels = [np.argwhere(band == number)[:, ::-1] for number in numbers]
        boxes = [[*xy.min(axis=0), *xy.max(axis=0) + 1] for xy in pixels]
        results.append(
            {"boxes": boxes, "labels": list(map(class_of, numbers)), "scores": numbers / 100}
        )
    return results


def true_shapes(numbers=NUMBERS):
    traced = features.shapes(numbers, numbers > 0, connectivity=8)
    return {int(n): shapely.make_valid(shapely.geometry.shape(outline)) for outline, n in traced}


def write_numbers(path, numbers):
    return write_raster(path, np.stack([numbers, *np.full((2, *numbers.shape), 200, "uint8")]))


@pytest.fixture
def roofs(folder):
    write_numbers("town.tif", NUMBERS)
    return dataset(folder, "instance")


def predict(source, model, out="found.gpkg", imagery="town.tif", **options):
    options = {"min_score": 0, "simplify": 0, "min_pixels": 0} | options
    result = core.predict(source, model, out, imagery, overwrite=True, **options)
    shapes, fields = read_features(out)
    assert result.features == len(shapes)
    return shapes, fields


def assert_found(found, truth):
    shapes, fields = found
    numbers = np.rint(fields["score"] * 100).astype(int).tolist()
    assert sorted(numbers) == sorted(truth)
    assert fields["class_id"].tolist() == list(map(class_of, numbers))
    for shape, expected in zip(shapes, on_map([truth[n] for n in numbers]), strict=True):
        assert (shape ^ expected).area < 1e-6 * expected.area


@pytest.mark.parametrize("overlap", [0, 0.1, 0.5, 0.65])
def test_outlines_come_out_whole_and_once(roofs, overlap):
    found = predict(roofs, find_objects, overlap=overlap)
    assert_found(found, true_shapes())
    assert set(found[1]["class"]) == {"house", "shed"}


@pytest.mark.parametrize("overlap", [0.25, 0.5])
def test_boxes_come_out_whole_and_once(roofs, overlap):
    boxes = {number: shape.envelope for number, shape in true_shapes().items()}
    assert_found(predict(roofs, find_boxes, overlap=overlap), boxes)


@pytest.mark.parametrize("east_start", [120, 165])  # overlapping, and adjoining
def test_objects_on_the_border_of_two_sites_come_out_whole_and_once(folder, east_start):
    pixels = np.stack([NUMBERS, *np.full((2, *NUMBERS.shape), 200, "uint8")])
    write_raster("tiles/a.tif", pixels[..., :165])
    east = TRANSFORM * Affine.translation(east_start, 0)
    write_raster("tiles/b.tif", pixels[..., east_start:], east)
    sites = dataset(folder, "instance", imagery="tiles", sites="files", split=None)
    assert_found(predict(sites, find_objects, imagery=None), true_shapes())


def test_joining_row_by_row_gives_the_same_objects_in_bounded_memory(roofs, monkeypatch):
    sizes, joiner = [], seams._Joiner
    monkeypatch.setattr(seams, "MIN_BATCH", 0)
    monkeypatch.setattr(
        seams, "_Joiner", lambda p, *rest: sizes.append(len(p.shapes)) or joiner(p, *rest)
    )
    monkeypatch.setattr(engine, "BLOCK_STRIDES", 1)
    assert_found(predict(roofs, find_objects), true_shapes())
    most = []
    for copies in (2, 5):
        sizes.clear()
        tall = write_numbers("tall.tif", np.tile(NUMBERS[:240, :96], (copies, 1)))
        predict(roofs, find_boxes, imagery=tall)
        most.append(max(sizes))
    assert most[0] == most[1]


def test_windows_that_disagree_give_one_object(roofs):
    random = np.random.default_rng(1)

    def unsure(batch):
        results = find_boxes(batch)
        for item in results:
            item["boxes"] = np.reshape(item["boxes"], (-1, 4)) + random.uniform(-0.6, 0.6, 4)
            item["labels"] = random.integers(1, 3, len(item["labels"]))
        return results

    numbers = np.where(len(TERRACE) >= NUMBERS, NUMBERS, 0)
    write_numbers("terrace.tif", numbers)
    shapes, fields = predict(roofs, unsure, imagery="terrace.tif")
    assert len(shapes) == len(TERRACE)
    for shape, expected in zip(shapes[fields["score"].argsort()], on_map(TERRACE), strict=True):
        assert (shape & expected).area > 0.8 * (shape | expected).area


def with_duplicates(model):
    """Return a model that also finds most of each object, and all of it in another class."""

    def doubled(batch):
        results = model(batch)
        for item in results:
            key = "masks" if "masks" in item else "boxes"
            item[key] = [*map(upper_part, item[key]), *item[key], *item[key]]
            item["labels"] = [*item["labels"], *[3] * len(item["labels"]), *item["labels"]]
            item["scores"] = np.outer([0.5, 0.4, 1], item["scores"]).ravel()
        return results

    def upper_part(shape):
        if len(shape) == 4:
            return [*shape[:3], 0.4 * shape[1] + 0.6 * shape[3]]
        return shape * (shape.cumsum().reshape(shape.shape) <= 0.6 * shape.sum())

    return doubled


@pytest.mark.parametrize("model", [find_objects, find_boxes])
def test_an_object_that_a_window_finds_thrice_comes_out_once(roofs, model):
    shapes = {n: s if model is find_objects else s.envelope for n, s in true_shapes().items()}
    assert_found(predict(roofs, with_duplicates(model)), shapes)


def test_a_single_patch_keeps_its_duplicates_but_an_area_as_small_does_not(roofs):
    model, terrace = with_duplicates(find_objects), NUMBERS[30 : 30 + SIZE, :SIZE]
    assert len(predict(roofs, model, imagery=write_numbers("patch.tif", terrace))[0]) == 6
    area = write_vectors("area.gpkg", on_map([shapely.box(10, 30, 45, 65)]))
    assert len(predict(roofs, model, area=area)[0]) == 2


def test_a_faint_outline_from_one_window_does_not_replace_the_objects_in_it(roofs):
    numbers = np.zeros((SIZE, SIZE * 3 // 2), "uint8")
    numbers[10:16, 40:44], numbers[0, 0] = 90, 1
    blob = np.pad(np.ones((30, 30)), [(5, 13), (15, 3)])

    def model(batch):
        faint = {"masks": [blob], "labels": [1], "scores": [0.02]}
        return [faint if image[0, 0, 0] else find_objects(image[None])[0] for image in batch]

    _, fields = predict(roofs, model, imagery=write_numbers("two.tif", numbers))
    assert fields["score"].tolist() == [0.9]


def find_oriented_boxes(batch):
    """Return the smallest rectangle around each value, as the rows of a YOLO model with NMS."""
    rows = np.zeros((len(batch), 20, 7), "float32")
    for table, band in zip(rows, batch[:, 0], strict=True):
        for row, (number, shape) in zip(table, true_shapes(band).items(), strict=False):
            box = shapely.oriented_envelope(shape)
            along, across = np.diff(shapely.get_coordinates(box)[:3], axis=0)
            size, angle = (np.hypot(*along), np.hypot(*across)), np.arctan2(*along[::-1])
            row[:] = *box.centroid.coords[0], *size, number / 100, 0, angle
    return rows


@pytest.mark.parametrize("overlap", [0.25, 0.5])
@pytest.mark.parametrize("angle", [0, 20, 45, 100])
@pytest.mark.parametrize(
    "bounds",
    [[(30, 70, 170, 86), (40, 92, 160, 112), (90, 120, 110, 130)], [(30, 50, 170, 150)]],
    ids=["long", "wide"],
)
def test_oriented_boxes_larger_than_a_window_come_out_whole_and_once(
    roofs, monkeypatch, bounds, angle, overlap
):
    halls = [affinity.rotate(shapely.box(*box), angle, (100, 100)) for box in bounds]
    numbers = features.rasterize(zip(halls, (1, 2, 3), strict=False), (200, 200), dtype="uint8")
    model = write_yolo("m.onnx", np.zeros((20, 7)), "{0: 'house'}", task="obb")
    monkeypatch.setattr(
        ObjectDecoder, "run_model", lambda _, x: [find_oriented_boxes(np.uint8(x * 255 + 0.5))]
    )
    shapes, fields = predict(roofs, model, imagery=write_numbers("h.tif", numbers), overlap=overlap)
    assert np.sort(fields["score"]).tolist() == [0.01, 0.02, 0.03][: len(halls)]
    assert (shapely.get_num_coordinates(shapes) == 5).all()
    for shape, expected in zip(shapes[fields["score"].argsort()], on_map(halls), strict=True):
        assert (shape & expected).area > 0.9 * expected.area
        # No piece of the wide hall shows its direction, so its box can be upright.
        assert shape.area < 1.25 * (expected if len(halls) > 1 else expected.envelope).area


def test_nothing_is_found_on_missing_imagery(roofs):
    values = np.stack([NUMBERS + 100] * 3)
    values[:, :, 100:] = 0
    write_raster("half.tif", values, nodata=0)

    def everywhere(batch):
        return [{"boxes": [[8, 8, 20, 20], [28, 8, 47, 20]], "labels": [1, 2]}] * len(batch)

    shapes, _ = predict(roofs, everywhere, imagery="half.tif", overlap=0)
    (imagery,) = on_map([shapely.box(0, 0, 100, HEIGHT)])
    assert len(shapes) > 20
    assert shapely.covers(imagery.buffer(1e-6), shapes).all()


def test_an_interrupted_run_resumes(roofs):
    calls = []

    def failing(batch):
        calls.append(len(batch))
        if len(calls) == 25:
            raise KeyboardInterrupt
        return find_objects(batch)

    with pytest.raises(KeyboardInterrupt):
        predict(roofs, failing)
    assert_found(predict(roofs, failing), true_shapes())
    resumed = sum(calls[25:])
    calls[:] = [0] * 25
    predict(roofs, failing)
    assert resumed < sum(calls) - 50


def test_a_cluster_finds_the_same_objects(roofs, folder):
    pytest.importorskip("distributed")
    cluster, mask = Cluster(folder), np.pad(np.ones((1, 6, 6)), [(0, 0), (21, 21), (21, 21)])

    def centre(batch):
        return [{"masks": mask, "labels": [3], "scores": [image.mean() / 255]} for image in batch]

    try:
        shared = predict(roofs, centre, scheduler=cluster.with_two_workers().address)
    finally:
        cluster.close()
    alone = predict(roofs, centre)
    assert len(alone[0]) == 13 * 11
    np.testing.assert_equal(shared, alone)


def test_specks_are_removed_and_outlines_simplified(roofs):
    numbers = np.zeros((SIZE, SIZE), "uint8")
    numbers[features.rasterize([shapely.Point(24, 24).buffer(15)], numbers.shape) > 0] = 1
    numbers[24, 24], numbers[2, 2] = 0, 1
    write_raster("one.tif", np.stack([numbers + 1] * 3))
    core.predict(roofs, lambda _: [{"masks": [numbers], "labels": [1]}], "one.gpkg", "one.tif")
    ((outline,),) = map(shapely.get_parts, read_features("one.gpkg")[0])
    assert not outline.interiors
    assert len(outline.exterior.coords) < 30


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (None, "a dict for each window"),
        ({"boxes": [[0, 0, 5, 5]]}, "returns no labels"),
        ({"boxes": [[0, 0, 5, 5]], "labels": [0]}, "label 0, but the dataset's class IDs are 1, 2"),
        ({"boxes": [[9, 9, 5, 5]], "labels": [1]}, "left, top, right and bottom"),
        ({"boxes": [[0, 0, 5, 5]], "labels": [1, 1]}, "one label and score for each"),
        ({"masks": np.ones((1, 9, 9)), "labels": [1]}, r"shape \(objects, 48, 48\)"),
        (np.zeros((4, SIZE, SIZE)), r"A YOLO model for 3 classes returns \(4, 7, anchors\)"),
    ],
)
def test_wrong_results_are_explained(roofs, item, message):
    with pytest.raises(InputError, match=message):
        predict(roofs, lambda batch: [item] * len(batch))


def test_objects_need_a_geopackage(roofs):
    with pytest.raises(RecipeError, match=r"must end in \.gpkg"):
        core.predict(roofs, find_boxes, "found.tif")


def write_yolo(path, rows, names, size=(SIZE, SIZE), task="detect"):
    """Write a model without NMS that always returns `rows`, as Ultralytics describes one."""
    nodes = [helper.make_node("Identity", ["rows"], ["y"])]
    metadata = {"task": task, "imgsz": str(list(size)), "names": names}
    constants = {"rows": np.array([rows], "float32")}
    return write_graph(path, nodes, {"images": (1, 3, *size)}, constants, metadata)


@pytest.fixture
def patch(roofs):
    return write_raster("patch.tif", np.full((3, SIZE, SIZE), 9, "uint8"))


ROWS = [[20, 10, 60, 30, 0.9, 0], [0, 0, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("{0: 'Tree', 1: 'house'}", "tree"),
        ("{0: 'class0', 1: 'class1', 2: 'class2'}", "house"),
        ("__import__('pathlib').Path('was run').touch()", "house"),
    ],
)
def test_classes_are_matched_by_name(roofs, patch, folder, names, expected):
    model = write_yolo("m.onnx", ROWS, names, (96, 128))
    shapes, fields = predict(roofs, model, imagery=patch, min_score=0.25)
    assert fields["class"].tolist() == [expected]
    assert shapes[0].equals(on_map([shapely.box(2, 5, 22, 15)])[0])
    assert not (folder / "was run").exists()


def test_a_model_that_may_have_found_more_is_reported(roofs, patch):
    result = core.predict(roofs, write_yolo("m.onnx", ROWS[:1], "{0: 'house'}"), "o.gpkg", patch)
    assert "higher max_det" in result.warnings[-1]


@pytest.mark.parametrize(
    ("names", "task", "message"),
    [
        ("{0: 'house', 1: 'car', 2: 'tree'}", "detect", "classes that the dataset lacks: car"),
        ("{0: 'house'}", "pose", "is Ultralytics' pose model"),
        ("{0: 'house'}", "classify", "gives each patch one class, but .* is for instance"),
    ],
)
def test_a_model_for_other_work_is_refused(roofs, names, task, message):
    with pytest.raises(InputError, match=message):
        predict(roofs, write_yolo("m.onnx", ROWS, names, task=task))


def test_deep_imagery_needs_the_export_that_has_its_stretch(folder):
    source, model = dataset(folder, "instance", imagery=write_deep(folder)), "m.onnx"
    write_yolo(model, ROWS, "{0: 'house'}")
    with pytest.raises(RecipeError, match="Give the export that it was trained on"):
        core.predict(source, model, "found.gpkg")
    assert core.predict(export(source, "yolo-seg").path, model, "found.gpkg").features


def write_deep(folder):
    values = np.random.default_rng(0).integers(1, 4000, (1, 150, 200), "uint16")
    return write_raster(folder / "grey16.tif", values)

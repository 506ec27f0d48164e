"""Importing annotations: each format, the round trip of our exports, and joining pieces."""

import json

import numpy as np
import pytest
import shapely
from PIL import Image
from pyogrio import raw
from rasterio import Affine

from patchmill import core
from support.exports import dataset, export, sources
from support.inputs import CLASSES, TRANSFORM, box, on_map, write_raster, write_vectors
from support.running import make, patchmill


def read_layer(path):
    meta, _, wkb, columns = raw.read(path)
    return shapely.from_wkb(wkb), dict(zip(meta["fields"], columns, strict=True))


def imported(annotations, images=None, **options):
    out = annotations.parent / "imported.gpkg"
    core.import_annotations(annotations, images, out, overwrite=True, **options)
    return read_layer(out)


def ious(first, second):
    first, second = np.array(first)[:, None], np.array(second)
    return shapely.area(shapely.intersection(first, second)) / shapely.area(
        shapely.union(first, second)
    )


def houses():
    """Return rotated houses in pixels. Some have a yard, and some share a wall."""
    rng, shapes = np.random.default_rng(3), []
    for number, (x, y) in enumerate(np.mgrid[20:190:31, 20:140:27].reshape(2, -1).T):
        parts = [shapely.box(x - 9, y - 6, x + 9, y + 6)]
        if number % 3 == 0:
            parts = [shapely.box(x - 9, y - 6, x, y + 6), shapely.box(x, y - 6, x + 9, y + 6)]
        elif number % 4 == 0:
            parts = [parts[0] - shapely.box(x - 3, y - 2, x + 3, y + 2)]
        angle = rng.uniform(0, 180)
        shapes += [
            (shapely.affinity.rotate(p, angle, (x, y)), CLASSES[number % 5 % 3]) for p in parts
        ]
    return on_map([shape for shape, _ in shapes]), np.array([kind for _, kind in shapes])


HOUSES, KINDS = houses()
FORMS = {
    "outline": HOUSES,
    "box": shapely.envelope(HOUSES),
    "oriented": shapely.oriented_envelope(HOUSES),
}


def house_dataset(here, task, stride=48, **keys):
    write_vectors(here / "houses.gpkg", HOUSES, kind=KINDS.tolist())
    classes = dict(zip(CLASSES, (3, 7, 20), strict=True))
    labels = {"path": "houses.gpkg", "label_field": "kind", "classes": classes}
    sampler = {"patch_size": 48, "stride": stride}
    return make(here, task=task, imagery="rgb.tif", labels=labels, sampler=sampler, **keys).folder


@pytest.mark.parametrize("stride", [48, 30])
@pytest.mark.parametrize(
    ("task", "source", "form", "min_iou"),
    [
        ("instance", "coco-polygons", "outline", 0.98),
        ("instance", "yolo-seg", "outline", 0.98),
        ("instance", "yolo-obb", "oriented", 0.85),
        ("instance", "dota", "oriented", 0.85),
        ("instance", "yolo", "box", 0.75),
        ("instance", "voc", "box", 0.75),
        ("instance", "folders", "outline", 0.8),
        ("instance", "out/annotations", "outline", 0.8),
        ("detection", "out/annotations", "box", 0.85),
        ("detection", "out/labels", "box", 0.85),
        ("detection", "folders", "box", 0.85),
        ("segmentation", "yolo-seg", "outline", 0.98),
    ],
)
def test_objects_come_back_as_the_labels_that_went_in(here, task, source, form, min_iou, stride):
    folder = house_dataset(here, task, stride)
    path, images = (here / source, folder) if "/" in source else (export(folder, source).path, None)

    shapes, columns = imported(path, images)

    overlaps = ious(FORMS[form], shapes)
    assert len(shapes) == len(HOUSES)
    assert overlaps.max(axis=1).min() > min_iou
    assert columns["class"][overlaps.argmax(axis=1)].tolist() == KINDS.tolist()
    assert set(columns["class_id"]) == {3, 7, 20}
    assert core.evaluate(folder, path)["mean_iou" if task == "segmentation" else "ap50"] > 0.8


@pytest.mark.parametrize("writer", [{}, {"image_format": "npy", "mask_format": "npy"}])
def test_masks_come_back_as_the_regions_of_each_class(here, writer):
    folder = house_dataset(here, "segmentation", 40, writer=writer)
    for path in (folder, export(folder, "folders").path):
        shapes, columns = imported(path)

        assert len(shapes) == 30
        assert core.evaluate(folder, here / "imported.gpkg")["mean_iou"] == 1
        assert set(zip(columns["class_id"], columns["class"], strict=True)) == {
            *zip((3, 7, 20), CLASSES, strict=True)
        }


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        (
            "change",
            {
                "imagery": sources(before="rgb.tif", after="later.tif"),
                "labels": {"path": "change.gpkg"},
            },
        ),
        ("classification", {}),
        ("classification", {"classification": {"mode": "multi"}}),
    ],
)
def test_folders_of_changes_and_classes_come_back(here, task, keys):
    folder = dataset(here, task, **keys)

    imported(export(folder, "folders").path)

    assert core.evaluate(folder, here / "imported.gpkg", "all")["mean_iou"] == 1


@pytest.fixture
def tiles(tmp_path):
    """Two georeferenced images of 100 pixels, side by side."""
    for name, left in (("west", 0), ("east", 100)):
        transform = TRANSFORM * Affine.translation(left, 0)
        write_raster(tmp_path / f"tiles/{name}.tif", np.ones((100, 100), "uint8"), transform)
    return tmp_path / "tiles"


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text), "utf-8-sig")
    return folder / next(iter(files)).partition("/")[0]


COCO = {
    "images": [{"id": 7, "file_name": "C:\\old\\East.jpg", "width": 200, "height": 200}],
    "categories": [{"id": 0, "name": "car"}, {"id": 5, "name": "bus"}],
    "annotations": [
        {"image_id": 7, "category_id": 5, "bbox": [20, 40, 40, 60], "segmentation": []}
    ],
}
RLE = {"size": [100, 100], "counts": [1020, *[30, 70] * 19, 30, 7050]}
VOC = (
    "<annotation><filename>east.png</filename><object><name> bus </name><bndbox><xmin>11</xmin>"
    "<ymin>21.0</ymin><xmax>30</xmax><ymax>50</ymax></bndbox></object></annotation>"
)
RESULT = {"image_id": "east", "category_id": 2, "score": 0.5}


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ({"a.json": COCO}, None),
        (
            {"r.json": [{"image_id": 7, "category_id": 5, "segmentation": RLE}], "a.json": COCO},
            "a.json",
        ),
        ({"predictions.json": [RESULT | {"bbox": [10, 20, 20, 30]}], "c.txt": "car\nbus"}, "c.txt"),
        (
            {"p.json": [RESULT | {"poly": [10, 20, 30, 20, 30, 50, 10, 50]}], "c.txt": "car\nbus"},
            "c.txt",
        ),
        (
            {"labels/east.txt": "1 .2 .35 .2 .3 0.9\r\n\r\n" * 2, "data.yaml": "names: [car, bus]"},
            None,
        ),
        (
            {"labels/east.txt": "1\t.1 .2 .3 .2 .3 .5 .1 .5", "labels/classes.txt": "car\nbus\n"},
            None,
        ),
        ({"labels/east.txt": "gsd:1\n10 20 30 20 30 50 10 50 bus 0"}, None),
        ({"voc/1.xml": VOC, "voc/notes.xml": "<metadata/>"}, None),
    ],
)
def test_each_format_puts_the_same_bus_on_the_map(tmp_path, tiles, files, classes):
    path = write_files(tmp_path, files)

    (shape,), columns = imported(path, tiles, classes=classes and tmp_path / classes)

    assert shape.hausdorff_distance(box(110, 20, 130, 50)) < 1e-6
    assert (columns["class"][0], columns["image"][0]) == ("bus", "east")


@pytest.mark.parametrize("track", ["", " 7"])
@pytest.mark.parametrize("score", ["", " 0.9"])
@pytest.mark.parametrize(
    "shape",
    [
        ".7 .35 .2 .3",
        ".7 .35 .2 .3 .65 .3 .72 .41",
        ".7 .35 .2 .3 .65 .3 0 0 .72 .41",
        ".7 .35 .2 .3 .65 .3 2 0 0 0 .72 .41 2.000000",
        ".7 .35 .2 .3 .65 .3 0.95 .72 .41 0.1",
        ".6 .2 .8 .2 .8 .5 .6 .5",
        ".6 .2 .7 .2 .8 .2 .8 .5 .7 .5 .6 .5",
    ],
)
def test_keypoints_and_track_ids_are_no_corners(tmp_path, tiles, shape, score, track):
    path = write_files(tmp_path, {"labels/east.txt": f"0 {shape}{score}{track}"})

    (found,), columns = imported(path, tiles)

    assert found.hausdorff_distance(box(160, 20, 180, 50)) < 1e-6
    np.testing.assert_equal(columns["score"], [float(score or "nan")])


@pytest.mark.parametrize("line", [".5 .1 .2 .3 .4 .2 .7 0", ".05 .6 .3 .5 .2 .7 .1 .7 .05 .65"])
def test_a_lone_polygon_near_an_edge_is_no_box_with_keypoints(tmp_path, tiles, line):
    (found,), _ = imported(write_files(tmp_path, {"labels/west.txt": f"0 {line}"}), tiles)

    (expected,) = on_map([shapely.Polygon(np.array(line.split(), float).reshape(-1, 2) * 100)])
    assert found.hausdorff_distance(expected) < 1e-6


def test_masks_of_other_tools(tmp_path, tiles):
    (tmp_path / "masks").mkdir()
    for name, columns in (("west", np.s_[45:]), ("east", np.s_[:5])):
        colours = np.zeros((50, 50, 3), "uint8")
        colours[10:20, columns] = 255, 0, 0
        Image.fromarray(colours).save(tmp_path / f"masks/{name}_mask.png")

    (shape,), columns = imported(tmp_path / "masks", tiles)

    assert shape.equals(box(90, 20, 110, 40))
    assert columns["class"][0] == "#ff0000"


@pytest.mark.parametrize("as_boxes", [True, False])
def test_cut_pieces_are_joined_and_neighbours_are_not(tmp_path, tiles, as_boxes):
    objects = {
        "west": [
            (0, 90, 0, 100, 10),
            (0, 85, 10, 99.3, 20),
            (0, 90, 30, 100, 40),
            (0, 90, 60, 100, 70),
            (0, 80, 0, 90, 10),
        ],
        "east": [(0, 0, 0, 5, 10), (0, 0.4, 10.5, 9, 20), (1, 0, 30, 10, 40), (0, 0, 68, 10, 80)],
    }

    def line(number, left, top, right, bottom):
        numbers = [left, top, right, top, right, bottom, left, bottom]
        if as_boxes:
            numbers = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        return " ".join(map(str, [number, *np.divide(numbers, 100), 0.8]))

    files = {
        f"labels/{name}.txt": "\n".join(line(*row) for row in rows)
        for name, rows in objects.items()
    }

    shapes, columns = imported(write_files(tmp_path, files), tiles)

    assert sorted(columns["pieces"]) == [1, 1, 1, 1, 1, 2, 2]
    joined = shapes[columns["pieces"] == 2]
    assert ious([box(90, 0, 105, 10), box(85, 10, 109, 20)], joined).diagonal().min() > 0.97
    assert {shape.geom_type for shape in shapes} == {"Polygon"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": "{"}, "not valid JSON"),
        ({"a.json": COCO | {"images": [COCO["images"][0] | {"width": np.nan}]}}, "not finite"),
        ({"a.csv": ""}, "must name one of: image"),
        ({"a.json": {"type": "FeatureCollection"}}, "holds no annotations"),
        ({"r.json": [{"image_id": 7, "category_id": 5}]}, "names its images only by ID"),
        (
            {"a.json": COCO | {"annotations": [{"image_id": 7, "category_id": 5}]}},
            "annotation 1.*'bbox' is missing",
        ),
        ({"a.json": COCO | {"annotations": []}}, "holds no object"),
        ({"labels/east.txt": "0 20 35 20 30"}, "line 1.*not fractions"),
        ({"labels/east.txt": "0 0,2 0,3 0,2 0,3"}, "line 1"),
        ({"labels/east.txt": "2 .2 .3 .2 .3", "labels/classes.txt": "car\nbus"}, "numbered 0 to 1"),
        ({"labels/north.txt": "0 .2 .3 .2 .3"}, "has none of the images.*north"),
        ({"voc/east.xml": VOC[:90]}, "not a Pascal VOC file"),
    ],
)
def test_bad_annotations_are_refused_with_the_cause(tmp_path, tiles, files, message):
    with pytest.raises(core.InputError, match=message):
        imported(write_files(tmp_path, files), tiles)


def test_an_export_whose_labels_were_reordered_is_joined_by_their_shapes(here):
    path = export(house_dataset(here, "instance"), "yolo-seg").path
    for file in path.glob("labels/all/*.txt"):
        file.write_text("".join(reversed(file.read_text().splitlines(keepends=True))))

    shapes, _ = imported(path)

    assert len(shapes) == len(HOUSES)
    assert ious(HOUSES, shapes).max(axis=1).min() > 0.98


def test_the_command_keeps_an_existing_layer_and_names_missing_images(tmp_path, tiles):
    lines = "0 .2 .3 .2 .3 0.9\n0 .7 .7 .1 .1 0.1"
    labels = write_files(tmp_path, {"labels/east.txt": lines, "labels/north.txt": lines})
    command = "import", labels, "--images", tiles, "--out", tmp_path / "my layer.gpkg"

    assert "does not have them: north" in patchmill(*command)
    assert "--force" in patchmill(*command, "--min-score", 0.5, code=1)
    assert len(read_layer(tmp_path / "my layer.gpkg")[0]) == 2
    assert "Wrote 1 feature" in patchmill(*command, "--min-score", 0.5, "--force")


def test_the_boxes_of_banepa_become_its_buildings(data, tmp_path):
    banepa, out = data / "banepa", tmp_path / "boxes.gpkg"

    result = core.import_annotations(banepa / "boxes_coco.json", banepa / "tiles", out)

    boxes, (buildings, _) = read_layer(out)[0], read_layer(banepa / "buildings.geojson")
    buildings = shapely.envelope(buildings & shapely.box(*shapely.total_bounds(boxes)))
    first, second = shapely.STRtree(boxes).query(buildings)
    iou = shapely.area(buildings[first] & boxes[second]) / shapely.area(
        buildings[first] | boxes[second]
    )
    assert result.features == pytest.approx(1466, rel=0.02)
    assert len(set(first[iou > 0.85])) > 0.96 * 1466

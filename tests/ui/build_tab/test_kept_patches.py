"""Snapped blocks, the patches that the preview keeps, and the labels that are in none."""

import pytest
from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry, QgsPointXY
from qgis.PyQt.QtCore import Qt

from patchmill import core
from support.inputs import NORTH, WEST, box, write_vectors


def corners(band):
    boxes = (part.boundingBox() for part in band.asGeometry().asGeometryCollection())
    return sorted((round(NORTH - b.yMaximum()), round(b.xMinimum() - WEST)) for b in boxes)


def built_corners(analyst):
    manifest = analyst.review.table.manifest
    west, north = manifest.grid.transform[2::3]
    return sorted((e["row"] + NORTH - north, e["col"] + west - WEST) for e in manifest.entries)


def draw_block(analyst, *edges):
    left, top, right, bottom = edges
    to_map = analyst.canvas.mapSettings().layerToMapCoordinates
    points = [QgsPointXY(WEST + x, NORTH - y) for x, y in ((left, top), (right, bottom))]
    analyst.click(analyst.build.completeness.rectangle_tool.toggle_button)
    analyst.drag(*(to_map(analyst.image, point) for point in points))
    analyst.press(Qt.Key.Key_Escape, on=analyst.canvas)
    analyst.settle()


@pytest.mark.parametrize(("map_crs", "stride"), [("EPSG:32631", 32), ("EPSG:3857", 16)])
def test_snapped_block_fills_whole_patches(ready, map_crs, stride):
    ready.project.setCrs(QgsCoordinateReferenceSystem(map_crs))
    ready.canvas.setDestinationCrs(ready.project.crs())
    ready.set(ready.build.form, sampler__stride=stride)
    ready.answer("blocks")
    ready.click(ready.build.completeness.snap_button)
    ready.settle()
    draw_block(ready, 27, 36, 101, 70)
    draw_block(ready, 135, 100, 145, 110)
    ready.run()
    dataset = core.open_dataset(ready.build.output.folder)
    known = {
        (NORTH - item["transform"][5], item["transform"][2] - WEST): (item["target"] != 255).mean()
        for item in dataset
    }
    on_cells = {(row, col): n for (row, col), n in known.items() if not (row % 32 or col % 32)}
    assert on_cells == {(32, 32): 1, (32, 64): 1, (96, 128): 1}


def test_snapped_block_fills_whole_patches_after_the_labels_shift(ready):
    ready.set(ready.build.form, shift=[5, -3])
    ready.answer("blocks")
    ready.click(ready.build.completeness.snap_button)
    ready.settle()
    draw_block(ready, 27, 36, 101, 70)
    ready.run()
    dataset = core.open_dataset(ready.build.output.folder)
    assert [(item["target"] != 255).mean() for item in dataset] == [1, 1]


def test_preview_keeps_what_the_run_keeps_and_names_unused_labels(ready, here):
    shapes = [box(4, 4, 9, 9), box(40, 4, 45, 9), box(100, 100, 110, 110), box(150, 90, 160, 99)]
    (layer,) = ready.add(write_vectors(here / "own.gpkg", shapes))
    ready.set(ready.build.form, labels=layer)
    ready.answer("blocks")
    unused = ready.build.unused_labels
    assert not unused.isVisible()
    draw_block(ready, -3, -3, 50, 20)
    kept = corners(ready.build.grid.outlines)
    assert (kept, len(corners(ready.build.grid.dropped))) == ([(0, 0), (0, 32)], 33)
    assert ready.build.footer.summary.text().startswith("2 of 35 patches")
    assert unused.message.message == "2 labels are in no patch."
    ready.click(unused.zoom_button)
    assert corners(unused.outlines) == [(90, 150), (100, 100)]
    assert tuple(ready.canvas.center()) == pytest.approx((WEST + 130, NORTH - 100))

    ready.run()
    assert (built_corners(ready), unused.outlines.size()) == (kept, 0)
    unused = ready.review.unused_labels
    assert (unused.isVisible(), unused.message.message) == (True, "2 labels are in no patch.")
    ready.click(unused.next_button)
    assert tuple(ready.canvas.center()) == pytest.approx((WEST + 105, NORTH - 105))


def test_preview_of_an_update_keeps_the_datasets_grid(ready):
    for left in (50, 40):
        ready.go_to(ready.build)
        ready.area.set_shape(QgsGeometry.fromWkt(box(left, 0, 114, 64).wkt), ready.image.crs())
        ready.settle()
        shown = corners(ready.build.grid.outlines)
        ready.run()
        assert built_corners(ready) == shown
    assert shown[0] == (0, 18)

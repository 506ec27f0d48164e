"""Review leaves a patch visible, and raises no false alarm."""

import warnings
from itertools import product

import numpy as np
from qgis.core import QgsExpressionContext, QgsExpressionContextUtils, QgsMapRendererSequentialJob
from qgis.PyQt.QtGui import QColor

from patchmill.core.review.colours import SPLIT_COLOURS, class_colour
from patchmill.processing_provider.versions import RASTER_LAYERS
from patchmill.ui.widgets.layer_box import LayerBox
from support.inputs import box, write_vectors


def colour_at_centre(analyst, layer):
    settings = analyst.canvas.mapSettings()
    settings.setLayers([layer])
    context = QgsExpressionContext()  # on QGIS 3.22, a scope that is passed here is freed twice
    context.appendScope(QgsExpressionContextUtils.mapSettingsScope(settings))  # as the canvas does
    settings.setExpressionContext(context)
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    picture = job.renderedImage()
    return picture.pixelColor(picture.rect().center())


def test_patch_is_tinted_from_afar_and_bare_when_inspected(ready):
    ready.run()
    layers, white = ready.review.map_layers, QColor("white")
    layers.select([8])
    layers.zoom_to_selection()
    assert colour_at_centre(ready, layers.footprints) == white
    layers.select([])
    assert colour_at_centre(ready, layers.footprints) == white
    ready.canvas.zoomByFactor(10)
    assert colour_at_centre(ready, layers.footprints) != white


def test_no_split_has_the_colour_of_a_class():
    pairs = product(SPLIT_COLOURS.values(), map(class_colour, range(20)))
    assert min(np.linalg.norm(np.subtract(*pair)) for pair in pairs) > 75


def test_closing_loses_no_layer_of_review(ready):
    ready.run()
    ready.set(ready.review.form, targets=True, images=True)
    files = [
        item
        for item in ready.dock.plugin.layers_with_role("review")
        if item.providerType() != "memory"
    ]
    assert [(layer.isValid(), layer.isTemporary()) for layer in files] == [(True, False)] * 2


def test_layer_list_uses_nothing_deprecated(analyst):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        analyst.spare_box = LayerBox(analyst.dock.plugin, RASTER_LAYERS, "")
    assert not caught


def test_like_findings_are_one_line_with_a_count(ready, here):
    specks = [box(x + 0.1, 50.1, x + 0.3, 50.3) for x in range(10, 50)]
    write_vectors(here / "specks.gpkg", [box(70, 70, 90, 90), *specks])
    ready.set(ready.build.form, labels=ready.add(here / "specks.gpkg")[0])
    ready.answer("everywhere")
    ready.run()
    page = ready.review.audit
    ready.review.pages.setCurrentWidget(page)
    ready.click(page.run_button)
    ready.settle()
    kinds = map(page.tree.topLevelItem, range(page.tree.topLevelItemCount()))
    lost = next(item for item in kinds if item.text(0) == "Feature in no patch (40)")
    line, each = map(lost.child, range(lost.childCount()))
    assert line.text(0).startswith("40 like this")
    assert (each.childCount(), each.isExpanded()) == (40, False)
    page.tree.setCurrentItem(line)
    assert page.layer.selectedFeatureCount() == 40

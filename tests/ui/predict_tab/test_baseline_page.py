"""The baseline in the dock: one button from Review, and drafts."""

import numpy as np
import pytest
import shapely
from rasterio.features import rasterize

from patchmill.core.install import private_packages
from patchmill.processing_provider.bridge.features import to_shapely
from support.inputs import TRANSFORM, box, noise, write_raster, write_vectors

ROOFS = [box(x, y, x + 14, y + 14) for x in range(8, 190, 32) for y in range(8, 130, 32)]


@pytest.fixture
def built(analyst, here):
    """Return the user just after a Run on bright roofs, of which the last has no label."""
    is_roof = rasterize(ROOFS, (150, 200), transform=TRANSFORM)
    image = write_raster(here / "town.tif", (noise() // 4 + 150 * is_roof).astype(np.uint8))
    labels = write_vectors(here / "roofs.gpkg", ROOFS[:-1], kind=["roof"] * (len(ROOFS) - 1))
    _, analyst.labels = analyst.add(image, labels)
    analyst.settle()
    analyst.set(analyst.build.form, sampler__patch_size=32)
    analyst.answer("everywhere")
    analyst.run()
    return analyst


def test_one_click_gives_a_map_and_a_score_and_the_model_then_drafts(built):
    pytest.importorskip("sklearn")
    page = built.predict.baseline
    built.click(built.review.baseline_button)
    built.settle()
    assert page.isVisible()
    assert page.verdict.message.endswith("a deep model has to beat."), page.message.message
    (layer,) = built.project.mapLayersByName("baseline_predictions")
    assert [item.label for item in layer.renderer().classes()] == ["roof"]
    # Imagery that is added now, as a folder's is when the project opens, must hide no label.
    below = built.project.layerTreeRoot().children()[built.dock.plugin.imagery_insert_index()]
    assert below.name() == "town"

    built.predict.pages.setCurrentWidget(built.predict.draft)
    built.click(built.predict.draft.rectangle_tool.toggle_button)
    built.drag(TRANSFORM * (130, 66), TRANSFORM * (195, 128))
    built.settle()
    (draft,) = built.labels.getFeatures("pm_draft = 'patchmill:draft'")
    assert draft["kind"] == "roof"
    assert shapely.hausdorff_distance(to_shapely(draft.geometry()), ROOFS[-1]) < 3


def test_the_extra_is_offered_and_a_run_can_be_cancelled(built, monkeypatch):
    page = built.predict.baseline
    with monkeypatch.context() as patch:
        patch.setitem(private_packages.EXTRAS, "baseline", {"absent_module": "scikit-learn"})
        built.click(built.review.baseline_button)
        built.settle()
        assert page.offer.install_button.isVisible()
        assert page.message.message.startswith("Install scikit-learn first")
    pytest.importorskip("sklearn")
    built.click(page.run_button)
    built.click(page.runner.cancel_button)
    built.settle()
    assert (page.message.message, page.verdict.message) == ("Cancelled.", "")

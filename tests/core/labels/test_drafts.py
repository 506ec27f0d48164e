"""Drafts and their blocks are unknown ground until they are accepted."""

import numpy as np
import pytest
import shapely

from patchmill import core
from patchmill.core.errors import InputError
from patchmill.core.vector.drafts import ACCEPTED, BLOCK, DRAFT
from support.inputs import WIDTH, box, in_crs, write_raster, write_vectors
from support.running import make

FRAME = box(100, 20, 180, 100) - box(100.1, 20.1, 179.9, 99.9)
SHAPES = [box(10, 10, 30, 30), box(110, 30, 120, 40), box(140, 50, 160, 70), FRAME]
SHAPES += [box(50, 110, 60, 120)]  # a draft that was moved out of its block
KINDS, MARKS = ["house", "house", "shed", "shed", "shed"], [None, None, DRAFT, BLOCK, DRAFT]
WHOLE = {"imagery": "rgb.tif", "sampler": {"patch_size": WIDTH}}


def write_labels(path, marks=MARKS, field="pm_draft", **columns):
    shapes = in_crs(np.array(SHAPES), "EPSG:4326")
    return write_vectors(path, shapes, "EPSG:4326", kind=KINDS, **{field: marks}, **columns)


def only_patch(folder):
    (patch,) = core.open_dataset(folder, "all")
    return patch


def expected_mask(background=0):
    mask = np.full((150, WIDTH), background)
    mask[20:100, 100:180] = mask[110:120, 50:60] = 255
    mask[10:30, 10:30] = mask[30:40, 110:120] = 1
    return mask


@pytest.mark.parametrize(
    ("name", "keys", "background"),
    [
        ("a.gpkg", {}, 0),
        ("a.shp", {"label_field": "kind"}, 0),
        ("a.geojson", {"label_field": "kind", "unmapped": "background"}, 0),
        ("a.gpkg", {"label_field": "kind", "classes": {"house": 1, "shed": 1}}, 0),
        ("a.gpkg", {"annotated_area": "all.gpkg"}, 0),
        ("a.gpkg", {"label_field": "kind", "annotated_area": "features"}, 255),
    ],
)
def test_drafts_are_neither_labels_nor_background(here, name, keys, background):
    write_vectors(here / "all.gpkg", [box(0, 0, WIDTH, 150)])
    folder = make(here, labels={"path": write_labels(here / name), **keys}, **WHOLE).folder
    assert (only_patch(folder)["target"][:150] == expected_mask(background)).all()

    snapshot = {"path": folder / "snapshot/labels.gpkg", "unmapped": "background"}
    again = make(here, "again", labels=snapshot, **WHOLE).folder
    assert (only_patch(again)["target"][:150] == expected_mask()).all()


def test_drafts_are_blanked_for_detection(here):
    labels = {"path": write_labels(here / "a.gpkg"), "label_field": "kind"}
    patch = only_patch(make(here, task="detection", labels=labels, **WHOLE).folder)
    assert patch["target"]["labels"].tolist() == [1, 1]
    assert ((patch["image"][0, :150] == 0) == (expected_mask() == 255)).all()


def test_drafts_are_unknown_in_sites(here):
    write_vectors(here / "sites.gpkg", [box(0, 0, 40, 40), box(120, 45, 170, 95)])
    labels, sites = {"path": write_labels(here / "a.gpkg")}, {"path": "sites.gpkg"}
    make(here, imagery="rgb.tif", labels=labels, sites=sites)
    targets = [patch["target"] for patch in core.open_dataset(here / "out", "all")]
    assert sum((target == 1).sum() for target in targets) == 20 * 20
    assert sum((target == 0).sum() for target in targets) == 40 * 40 - 20 * 20


def test_an_update_follows_an_accepted_block(here):
    labels = {"path": write_labels(here / "a.gpkg")}
    make(here, labels=labels, **WHOLE)
    (here / "a.gpkg").unlink()
    write_vectors(here / "a.gpkg", SHAPES[:3])
    mask = only_patch(make(here, labels=labels, update=True, **WHOLE).folder)["target"][:150]
    assert np.bincount(mask.ravel())[1:].tolist() == [shapely.area(SHAPES[:3]).sum()]


@pytest.mark.parametrize("own", [["draft", "yes", "block", "", "1"], [1, 0, 1, 1, 0]])
def test_a_users_field_of_the_same_name_marks_nothing(here, own):
    labels = {"path": write_labels(here / "a.gpkg", own)}
    mask = only_patch(make(here, labels=labels, **WHOLE).folder)["target"][:150]
    assert (mask.max(), mask[60, 150]) == (1, 1)

    labels = {"path": write_labels(here / "b.gpkg", field="pm_draft2", pm_draft=own)}
    mask = only_patch(make(here, "second", labels=labels, **WHOLE).folder)["target"][:150]
    assert (mask == expected_mask()).all()


def test_drafts_need_an_ignore_value(here):
    labels = {"path": write_labels(here / "a.gpkg"), "ignore_index": None}
    with pytest.raises(InputError, match="has drafts, whose ground would count as background"):
        make(here, labels=labels, **WHOLE)


def cut_with_accepted_drafts(here, drafted, complete, **options):
    """Label each patch of 10 pixels in rows 0 to 50, and cut the rows above `complete`."""
    drawn = [box(x + 2, y + 2, x + 8, y + 8) for x in range(0, WIDTH, 10) for y in range(0, 50, 10)]
    write_vectors(here / "done.gpkg", [box(0, 0, WIDTH, complete)])
    marks = [None] * len(drawn) + [ACCEPTED] * len(drafted)
    path = write_vectors(here / "a.gpkg", [*drawn, *drafted], pm_draft=marks)
    labels = {"path": path, "annotated_area": "done.gpkg"}
    keys = {"labels": labels, "sampler": {"patch_size": 10, "drop_unannotated": True}, "split": {}}
    return make(here, imagery="rgb.tif", **keys, **options)


def drafted_patch_counts(folder):
    """Return how many patches of train, val and test are labelled all over, as drafted ones are."""
    splits = (core.open_dataset(folder, name) for name in ("train", "val", "test"))
    return [sum((patch["target"] == 1).all() for patch in split) for split in splits]


@pytest.mark.parametrize("is_update", [False, True])
def test_accepted_drafts_are_labels_for_train_only(here, is_update):
    if is_update:
        cut_with_accepted_drafts(here, [], 50)
    outcome = cut_with_accepted_drafts(here, [box(0, 50, WIDTH, 100)], 100, update=is_update)
    assert drafted_patch_counts(outcome.folder) == [WIDTH // 10 * 5, 0, 0]
    assert len(core.open_dataset(outcome.folder, "test"))
    assert not any("drafts" in text for text in outcome.warnings)


def test_an_update_names_test_patches_that_got_drafts(here):
    cut_with_accepted_drafts(here, [], 100)
    outcome = cut_with_accepted_drafts(here, [box(0, 50, WIDTH, 100)], 100, update=True)
    held_out = sum(drafted_patch_counts(outcome.folder)[1:])
    assert any(f"Accepted drafts lie in {held_out} patches" in text for text in outcome.warnings)


def test_drafts_in_test_do_not_flatter_the_model_that_made_them(here):
    cut_with_accepted_drafts(here, [], 100)
    folder = cut_with_accepted_drafts(here, [box(0, 50, WIDTH, 100)], 100, update=True).folder
    drafted, listed = drafted_patch_counts(folder)[2], len(core.open_dataset(folder, "test"))
    assert 0 < drafted < listed
    everywhere = write_raster(here / "map.tif", np.ones((100, WIDTH), "uint8"))
    scores = core.evaluate(folder, everywhere)
    assert (scores["patches"], scores["accuracy"]) == (listed - drafted, pytest.approx(0.36))
    assert core.evaluate(folder, everywhere, split="all")["accuracy"] == pytest.approx(0.68)

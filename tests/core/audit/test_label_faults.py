"""Three faults are planted in the labels of a scene, and a model should find exactly those."""

import json

import numpy as np
import pytest
import shapely
from pyogrio import raw
from shapely.affinity import translate

from patchmill.core.audit.dismissals import dismiss
from patchmill.core.audit.label_fault import LabelFault
from patchmill.core.audit.run import Audit
from patchmill.core.errors import DatasetError
from patchmill.core.evaluation.inputs import PredictionInput
from patchmill.core.host import Host
from support.inputs import CRS, TRANSFORM, box, in_crs, write_raster, write_vectors
from support.planted import (
    DELETED,
    EXPECTED,
    IDS,
    INVENTED,
    LABELS,
    RECLASSED,
    SHAPE,
    TRUTH,
    build,
    burn,
    write_layer,
)
from support.running import edit_json, make, manifest, patchmill


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("patchmill.core.baseline.sample.MAX_PIXELS", 6000)


def predict(here, source="raster", features=TRUTH):
    """Return the input for a model that sees exactly these features."""
    if source == "baseline":
        return PredictionInput.of_model("baseline")
    if source == "layer":  # two specks show how far the model has looked
        specks = [(box(0, 0, 1, 1), "house"), (box(255, 191, 256, 192), "house")]
        scores = [0.9] * len(features) + [0.01] * 2
        return PredictionInput(write_layer(here / "found.gpkg", features + specks, score=scores))
    return PredictionInput(
        write_raster(here / "found.tif", burn(features)), match={"0": "background"}
    )


def faults(folder, given):
    return [f for f in Audit(folder, Host(), given).findings if isinstance(f, LabelFault)]


def described(found):
    assert len({fault.kind for fault in found}) == len(found)
    return {f.kind.key: (f.feature_id, f.present_class, f.suggested_class) for f in found}


def iou(first, second):
    return (first & second).area / (first | second).area


@pytest.mark.parametrize(
    ("task", "source", "stride"),
    [
        ("segmentation", "baseline", 32),
        ("segmentation", "raster", 20),
        ("segmentation", "layer", 32),
        ("detection", "baseline", 32),
        ("detection", "layer", 20),
        ("instance", "raster", 32),
    ],
)
def test_planted_faults_are_found_once_and_whole(here, task, source, stride):
    found = faults(build(here, task, sampler={"stride": stride}), predict(here, source))
    assert described(found) == EXPECTED
    missing, spurious, wrong = found
    assert iou(missing.shape, TRUTH[DELETED][0]) > 0.8
    assert (missing.shape.geom_type, shapely.get_num_coordinates(missing.shape)) == ("Polygon", 5)
    assert len(missing.patches) >= 4
    assert spurious.shape.equals(INVENTED)
    assert wrong.shape.equals(TRUTH[RECLASSED][0])
    assert {fault.layer for fault in found} == {"own.gpkg"}


def test_right_labels_have_no_faults(here):
    assert faults(build(here, features=TRUTH), predict(here, "baseline")) == []


def test_baseline_lists_only_its_likeliest_missing_labels(here, monkeypatch):
    monkeypatch.setattr("patchmill.core.audit.faults.run.MIN_MISSING", 2)
    monkeypatch.setattr("patchmill.core.audit.faults.run.MAX_MISSING_SHARE", 0.01)
    folder = build(here, features=[item for n, item in enumerate(TRUTH) if n not in (0, 22, 40)])
    audit = Audit(folder, Host(), predict(here, "baseline"))
    assert audit.to_json()["counts"]["missing_label"] == 2
    assert "Only the likeliest 2 of 3" in " ".join(audit.notes())
    assert len(faults(folder, predict(here))) == 3


def test_annotations_on_patches_are_joined(here):
    folder, truth = build(here, "detection"), build(here, "detection", TRUTH, output="truth")
    (coco,) = truth.glob("annotations/instances_*.json")
    found = faults(folder, PredictionInput(coco))
    assert described(found) == EXPECTED
    assert iou(found[0].shape, TRUTH[DELETED][0]) > 0.8


def test_probabilities_rank_the_faults(here):
    houses = [item for item in TRUTH if item[1] == "house"]
    folder = build(here, features=houses[2:])
    chances = (burn(houses) * 0.95 - burn(houses[:1]) * 0.3).astype("float32")
    first, second = faults(folder, PredictionInput(write_raster(here / "p.tif", chances)))
    assert iou(first.shape, houses[1][0]) > 0.8 < iou(second.shape, houses[0][0])
    assert 1 >= first.score > second.score > 0.5


def test_label_on_an_edge_ranks_after_one_on_bare_ground(here):
    """The model overlooks a real house, so it doubts both labels alike."""
    folder = build(here, features=[*TRUTH, (box(120, 4, 130, 12), "house")])
    first, second = faults(folder, predict(here, features=TRUTH[1:]))
    assert (first.feature_id, second.feature_id) == (len(TRUTH) + 1, 1)
    assert first.score > second.score


def test_unknown_rejected_and_unpredicted_ground_is_never_flagged(here):
    write_vectors(here / "known.gpkg", [box(44, 0, 256, 192)])
    folder = build(here, labels={"annotated_area": "known.gpkg"})
    assert described(faults(folder, predict(here))).keys() == {"spurious_label", "wrong_class"}
    spurious, _ = faults(folder, predict(here))
    names = Audit(folder, Host()).names
    patchmill("review", folder, *(f"--reject={names[patch]}" for patch in spurious.patches))
    assert described(faults(folder, predict(here))).keys() == {"wrong_class"}
    half = PredictionInput(write_raster(here / "half.tif", burn(TRUTH)[:40]))
    audit = Audit(folder, Host(), half)
    assert not audit.false_flags_text()
    assert "The labels are checked in 12 of 46 patches" in " ".join(audit.notes())


def test_layer_says_nothing_beyond_its_features_or_about_a_class_it_lacks(here):
    west = [(shape, kind) for shape, kind in TRUTH if shape.within(box(0, 0, 116, 192))]
    houses = write_layer(here / "west.gpkg", [item for item in west if item[1] == "house"])
    audit = Audit(build(here, "instance"), Host(), PredictionInput(houses))
    assert audit.to_json()["counts"].keys() & EXPECTED.keys() == {"missing_label"}
    assert "not checked: pond." in " ".join(audit.notes())


def test_label_raster_is_judged_by_regions(here):
    build(here)
    write_raster(here / "labels.tif", burn(LABELS))
    classes = {n: {"name": name, "id": n} for name, n in IDS.items()}
    labels = {"type": "raster", "path": "labels.tif", "classes": classes}
    folder = make(here, "masks", imagery="image.tif", labels=labels).folder
    found = faults(folder, predict(here))
    assert described(found) == {kind: (None, *row[1:]) for kind, row in EXPECTED.items()}
    assert iou(found[1].shape, INVENTED) > 0.8


def test_change_has_missing_and_spurious_labels(here):
    build(here)
    write_raster(here / "bare.tif", np.full((3, *SHAPE), 90, "uint8"))
    dates = [
        {"type": "geotiff", "name": name, "path": path}
        for name, path in (("before", "bare.tif"), ("after", "image.tif"))
    ]
    folder = build(here, "change", imagery=dates, output="pairs")
    assert described(faults(folder, predict(here, "baseline"))) == {
        "missing_label": (None, None, "change"),
        "spurious_label": (len(LABELS), "change", None),
    }


@pytest.mark.parametrize("source", ["baseline", "raster"])
def test_classification_blames_the_feature(here, source):
    sampler = {"mode": "features", "patch_size": 16}
    folder = build(here, "classification", LABELS[:-1], sampler=sampler)
    found = faults(folder, predict(here, source))
    assert described(found) == {"wrong_class": EXPECTED["wrong_class"]}


def test_patch_with_several_classes_gets_them_all_suggested(here):
    folder = build(here, "classification", classification={"mode": "multi"})
    found = faults(folder, predict(here))
    assert {(f.present_class, f.suggested_class) for f in found} == {("pond", "house, pond")}
    planted = shapely.union_all([TRUTH[DELETED][0], TRUTH[RECLASSED][0], INVENTED])
    assert all(fault.shape.intersects(planted) for fault in found)


def test_the_baselines_surest_doubts_of_patches_are_still_ranked(here, monkeypatch):
    folder = build(here, "classification", classification={"mode": "multi"})

    def sure_of_no_pond(collection, host, shifts):
        """Find every other labelled pond, and be ever surer that the other patches have none."""
        for number, patch in enumerate(collection.patches()):
            has_pond = 2 in patch.summary["labels"]
            pond = 0.99 if has_pond and number % 2 else 0.005 / (number + 1)
            yield patch, np.array([1 in patch.summary["labels"], pond], "float32"), None

    monkeypatch.setattr("patchmill.core.audit.faults.out_of_fold.out_of_fold", sure_of_no_pond)
    rows = [fault.patches[0] for fault in faults(folder, predict(here, "baseline"))]
    assert len(rows) > 2
    assert rows == sorted(rows, reverse=True)


@pytest.mark.parametrize(
    ("source", "applied"), [("baseline", None), ("raster", None), ("raster", [-7, 6])]
)
def test_shifted_labels_are_aligned_first_and_mends_fit_their_layer(here, source, applied):
    moved = [(translate(shape, 7, -6), kind) for shape, kind in LABELS]
    found = faults(build(here, features=moved, labels={"shift": applied}), predict(here, source))
    assert described(found) == EXPECTED
    assert iou(found[0].shape, translate(TRUTH[DELETED][0], 7, -6)) > 0.75
    assert iou(found[1].shape, moved[-1][0]) > 0.999


def test_model_that_has_learned_the_shift_is_compared_without_it(here):
    moved, seen = ([(translate(s, 7, -6), kind) for s, kind in own] for own in (LABELS, TRUTH))
    found = faults(build(here, features=moved), predict(here, features=seen))
    assert described(found) == EXPECTED


def test_dismissal_outlasts_updates_decisions_and_models(here):
    folder = build(here)
    patchmill("verify", folder, "--write-checksums")
    missing, spurious, _ = faults(folder, predict(here))
    dismiss(folder, [missing, spurious], Host())
    patchmill("verify", folder)
    patchmill("review", folder, "--reject", manifest(folder)["patches"][-1]["files"]["image"])
    build(here, features=LABELS[::-1], update=True)  # every feature has another ID
    assert described(faults(folder, predict(here, "layer"))).keys() == {"wrong_class"}
    build(here, "instance", overwrite=True, sampler={"patch_size": 48})
    wider = [(shape.buffer(1), kind) for shape, kind in TRUTH]
    assert described(faults(folder, predict(here, features=wider))).keys() == {"wrong_class"}
    dismiss(folder, [missing], Host(), undo=True)
    assert described(faults(folder, predict(here))).keys() == {"missing_label", "wrong_class"}


def test_damaged_dismissal_is_named(here):
    folder = build(here)
    dismiss(folder, faults(folder, predict(here)), Host())
    edit_json(folder / "review.json", lambda record: record["dismissed"][0].update(outline="?"))
    with pytest.raises(DatasetError, match=r"review\.json is damaged: dismissed"):
        faults(folder, predict(here))


def test_collection_ranks_over_sites_and_dismisses_in_each(here):
    for name, area in (("north", box(0, 0, 256, 96)), ("all", box(0, 0, 256, 192))):
        write_vectors(here / f"{name}.gpkg", [area])
        build(here, output=name, region={"path": f"{name}.gpkg"})
    patchmill("merge", here / "both", here / "north", here / "all")
    found = faults(here / "both", predict(here))
    assert described(found) == EXPECTED  # though two sites show each
    assert found[1].shape.equals_exact(in_crs(INVENTED, "EPSG:4326"), 1e-8)
    dismiss(here / "both", found[:2], Host())
    assert described(faults(here / "both", predict(here))).keys() == {"wrong_class"}
    assert described(faults(here / found[0].site, predict(here))).keys() == {"wrong_class"}


def test_every_form_has_the_faults_and_the_caution(here):
    folder, path = build(here), predict(here).path
    text = patchmill("audit", folder, "--predictions", path, "--report", "--layer", here / "f.gpkg")
    for form in (text, (folder / "audit.html").read_text("utf-8")):
        assert "own.gpkg feature 13 (pond) looks like house. Score: 1.00." in form
        assert "About half" in form
    printed = patchmill("audit", folder, "--predictions", path, "--json")
    result, _ = json.JSONDecoder().raw_decode(printed)  # a slow run also prints its progress
    records = [record for record in result["findings"] if "score" in record]
    assert {
        r["kind"]: (r["feature_id"], r["class"], r["suggested_class"]) for r in records
    } == EXPECTED
    assert "About half" in result["caution"]
    meta, _, wkb, columns = raw.read(here / "f.gpkg", where="kind = 'wrong_class'")
    row = {field: column[0] for field, column in zip(meta["fields"], columns, strict=True)}
    fault = LabelFault.from_record(row, shapely.from_wkb(wkb[0]), CRS)
    assert fault.shape.equals(TRUTH[RECLASSED][0])
    assert described([fault]) == {"wrong_class": EXPECTED["wrong_class"]}


def test_what_cannot_be_checked_is_refused(here):
    folder = build(here)
    far = write_raster(here / "far.tif", burn(TRUTH), TRANSFORM * TRANSFORM.translation(900, 0))
    assert "has no prediction on" in patchmill("audit", folder, "--predictions", far, code=1)
    assert "Predict with" in patchmill("audit", folder, "--model", "best.onnx", code=1)
    assert "either" in patchmill("audit", folder, "-m", "baseline", "--predictions", far, code=2)
    labels = {"type": "continuous", "path": "far.tif"}
    heights = make(here, "heights", task="regression", imagery="far.tif", labels=labels).folder
    assert "is a regression" in patchmill("audit", heights, "--model", "baseline", code=1)

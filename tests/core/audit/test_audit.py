"""Each test plants one fault in a clean dataset, and expects the audit to report it."""

import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image

from patchmill import core
from patchmill.core.audit.run import Audit
from patchmill.core.host import Host
from support.inputs import NORTH, WEST, box, lon_lat_box, noise, on_map, write_raster, write_vectors
from support.running import all_bytes, edit_json, make, manifest, mapcv, patchmill, write_recipe

PLACES = [(x, y) for y in range(0, 128, 32) for x in range(0, 192, 32)]
CLEAN = [
    (box(x + left, y + 4, x + left + 6, y + 10), kind)
    for x, y in PLACES
    for left, kind in ((3, "house"), (13, "tree"))
]
BOWTIE = on_map(shapely.Polygon([(4, 16), (14, 26), (14, 16), (4, 26)]))


def build(here, *more, task="segmentation", **keys):
    shapes, kinds = zip(*CLEAN, *more, strict=True)
    write_vectors(here / "own.gpkg", shapes, kind=kinds)
    if not (here / "image.tif").exists():
        write_raster(here / "image.tif", noise(shape=(128, 192)), nodata=0)
    labels = {"path": "own.gpkg", "label_field": "kind"} | keys.pop("labels", {})
    job = {
        "task": task,
        "imagery": "image.tif",
        "labels": labels,
        "split": {"strategy": "balanced"},
    }
    return make(here, **job | keys).folder


def findings_by_kind(folder):
    result = Audit(folder, Host()).to_json()
    by_kind = {}
    for finding in result["findings"]:
        by_kind.setdefault(finding["kind"], []).append(finding)
    assert {kind: len(of_kind) for kind, of_kind in by_kind.items()} == result["counts"]
    return by_kind


def listed(folder, part):
    return (folder / f"splits/{part}.txt").read_text().split()


def assign_splits(folder, test, val=()):
    """Set the split by hand, with patches given by number."""
    train = [n for n in range(len(manifest(folder)["patches"])) if n not in (*test, *val)]
    edit_json(folder / "splits/split.json", lambda record: record["settings"].update(val_ratio=0))
    for share in folder.glob("splits/*/*labeled.txt"):
        share.unlink()
    for part, numbers in (("train", train), ("val", val), ("test", test)):
        (folder / f"splits/{part}.txt").write_text("".join(f"patch_{n:07d}.png\n" for n in numbers))


@pytest.mark.parametrize("task", ["segmentation", "detection", "instance", "classification"])
def test_clean_dataset_has_no_findings_and_is_unchanged(here, task):
    options = {"classification": {"mode": "multi"}} if task == "classification" else {}
    before = all_bytes(folder := build(here, task=task, **options))
    assert "Nothing was found" in patchmill("audit", folder)
    assert all_bytes(folder) == before


def test_overlapping_splits_fail_and_each_finding_is_a_real_overlap(here):
    folder = build(here, sampler={"stride": 24}, split={"strategy": "random"})
    printed = patchmill("audit", folder, "--json", code=1)
    result = json.loads(printed[: printed.rindex("}") + 1])
    places = {
        e["files"]["image"][7:]: np.array([e["row"], e["col"]]) for e in manifest(folder)["patches"]
    }
    pairs = [f["patches"] for f in result["findings"] if f["kind"] == "shared_pixels"]
    assert all(np.abs(places[a] - places[b]).max() < 32 for a, b in pairs)
    train = np.array([places[name] for name in listed(folder, "train")])
    leaking = {
        n for n in listed(folder, "test") if np.abs(train - places[n]).max(axis=1).min() < 32
    }
    assert leaking <= {first for first, _ in pairs}
    assert result["errors"] == len(pairs) >= len(leaking) > 0


def test_distances_are_measured_and_a_broken_gap_is_found(here):
    folder = build(here, split={"strategy": "balanced", "gap": 30, "val_ratio": 0})
    assert min(Audit(folder, Host()).to_json()["metres_to_train"].values()) >= 32
    assign_splits(folder, test=[0, 1, 6, 7])
    (folder / "splits/train.txt").write_text("patch_0000008.png\npatch_0000023.png\n")
    metres = Audit(folder, Host()).to_json()["metres_to_train"]
    assert list(metres.values()) == [32, 0, 32, 0]
    assert [f["patches"][0] for f in findings_by_kind(folder)["inside_gap"]] == [
        "patch_0000001.png",
        "patch_0000007.png",
    ]


def test_copies_across_splits_fail_and_blank_patches_warn(here):
    values = noise(shape=(128, 192))
    values[:, :32, 32:64] = values[:, :32, 64:96] = values[:, :32, :32]
    values[:, 96:, :32] = values[:, 96:, 160:] = 77
    values[:, 96:100, :32] = 0
    write_raster(here / "image.tif", values, nodata=0)
    assign_splits(folder := build(here), test=[2, 23])
    Image.open(path := folder / "Images/patch_0000002.png").copy().save(path, compress_level=0)
    findings = findings_by_kind(folder)
    assert [[n[-6:-4] for n in f["patches"]] for f in findings["duplicate_image"]] == [
        ["00", "01", "02"]
    ]
    assert [f["patches"] for f in findings["blank_patch"]] == [
        ["patch_0000018.png"],
        ["patch_0000023.png"],
    ]
    assign_splits(folder, test=[23])
    assert "2 warnings" in patchmill("audit", folder)

    (folder / "splits/val.txt").write_text("patch_0000023.png\n")
    assert "listed in val and in test" in patchmill("audit", folder, code=1)


def test_missing_unbalanced_and_misspelt_classes_are_reported(here):
    ponds = [(box(2, 16, 30, 30), "pond"), (box(34, 16, 38, 20), "pond")]
    assign_splits(folder := build(here, *ponds, (box(70, 16, 80, 26), "tr ee")), test=[0, 5])
    findings, in_test = findings_by_kind(folder), "test has 96% of it and 8% of the patches"
    assert {kind: [f["message"] for f in of_kind] for kind, of_kind in findings.items()} == {
        "missing_class": ["'tr ee' is missing from test."],
        "unbalanced_class": [f"'pond': train has 4% of it and 92% of the patches, {in_test}."],
        "similar_classes": ["'tr ee' and 'tree' are separate classes."],
    }


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_features_in_no_patch_are_reported_with_cause(here, task):
    values = noise(shape=(128, 192))
    values[:, 14:30, 34:60] = values[:, 96:, 160:] = 0
    write_raster(here / "image.tif", values, nodata=0)
    lost = [(box(4.1, 20.1, 4.4, 20.4), "house"), (box(40, 18, 50, 26), "house")]
    folder = build(here, *lost, task=task)
    messages = [
        f["message"].partition("feature ")[2] for f in findings_by_kind(folder)["lost_feature"]
    ]
    assert [message[:2] for message in messages] == ["47", "48", "49", "50"]
    assert all("no patch was kept" in message for message in messages[:2])
    assert ("no pixel's centre" if task == "segmentation" else "min_visible") in messages[2]
    assert "over missing imagery" in messages[3]


def test_object_cut_by_four_patches_is_reported_lost_and_unlabelled(here):
    folder = build(
        here, (box(26, 26, 38, 38), "house"), task="instance", instance={"min_visible": 0.3}
    )
    assign_splits(folder, test=[0, 5, 23])
    findings = findings_by_kind(folder)
    assert findings.keys() == {"lost_feature", "unlabelled_object", "shared_object"}
    assert findings["lost_feature"][0]["bounds"] == list(box(26, 26, 38, 38).bounds)
    assert [f["patches"][0][-5] for f in findings["unlabelled_object"]] == list("0167")
    assert "shows 25% of own.gpkg feature 49 (house)" in findings["unlabelled_object"][0]["message"]


@pytest.mark.parametrize("task", ["segmentation", "instance"])
def test_duplicate_conflicting_and_invalid_features_are_found(here, task):
    faults = [CLEAN[4], (CLEAN[6][0], "tree"), (BOWTIE, "tree")]
    faults += [(box(68, 48, 80, 60), "tree"), (box(72, 52, 75, 55), "house")]  # nested, and fine
    findings = findings_by_kind(build(here, *faults, task=task))
    assert [
        f["message"]
        for kind in ("duplicate_feature", "conflicting_features")
        for f in findings[kind]
    ] == [
        "own.gpkg feature 49 (house) repeats own.gpkg feature 5 (house).",
        "own.gpkg feature 50 (tree) lies over own.gpkg feature 7 (house).",
    ]
    assert [f["message"][:19] for f in findings["repaired_feature"]] == ["own.gpkg feature 51"]


def test_a_partial_overlap_conflicts_unless_a_priority_settles_it(here):
    overlap = [(box(4, 16, 14, 26), "house"), (box(10, 16, 20, 26), "tree")]
    (conflict,) = findings_by_kind(build(here, *overlap))["conflicting_features"]
    assert conflict["bounds"] == [WEST + 10, NORTH - 26, WEST + 14, NORTH - 16]
    shutil.rmtree(here / "out")
    assert "conflicting_features" not in findings_by_kind(
        build(here, *overlap, labels={"priority": ["house"]})
    )


def test_mapcv_dataset_is_audited_and_findings_are_written_as_layer(here):
    job = {"task": "detection", "imagery": "rgb.tif", "region": lon_lat_box(1, 1, 190, 140)}
    job |= {"labels": {"path": "buildings.geojson"}, "split": {}}
    mapcv("generate", write_recipe(here, job), "-y")
    printed = patchmill("audit", here / "out", "--layer", here / "my findings.gpkg")
    assert "only Patchmill's datasets keep them" in printed
    meta, _, shapes, (kinds, *_) = pyogrio.raw.read(here / "my findings.gpkg")
    assert (meta["crs"], set(kinds)) == ("EPSG:32631", {"shared_object"})
    assert set(shapely.area(shapely.from_wkb(shapes))) == {2 * 32 * 32}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_escapes_names(here):
    name = '<script>alert("é")</script> & <img src=x>'
    folder = build(here, (box(2, 16, 30, 30), name)).rename(here / "<u>mine")
    patchmill("audit", folder, "--report")
    page = Page((folder / "audit.html").read_text("utf-8"))
    assert ({"svg", "img", "table", "details"} <= page.tags, {"script", "u"} & page.tags) == (
        True,
        set(),
    )
    assert len(page.links) == 18
    assert all(link.startswith("data:image/png") for link in page.links)
    assert all(text in page.text for text in (f"'{name}' is missing", "<u>mine", "b3"))


def test_folds_are_checked_against_their_val_and_against_test(here):
    folder = build(here, split={"strategy": "balanced", "folds": 2})
    assert findings_by_kind(folder) == {}
    with (folder / "splits/fold_1/train.txt").open("a") as file:
        file.writelines(f"{listed(folder, part)[0]}\n" for part in ("fold_1/val", "test"))
    assert [
        f["message"].partition("in ")[2] for f in findings_by_kind(folder)["duplicate_image"]
    ] == [
        "fold_1/train and in test.",
        "fold_1/train and in fold_1/val.",
    ]


def test_test_patch_in_labeled_subset_is_a_leak_and_subset_does_not_open(here):
    folder = build(here)
    name = listed(folder, "10/labeled")[0]
    (folder / "splits/train.txt").write_text(" ".join({*listed(folder, "train")} - {name}))
    (folder / "splits/test.txt").write_text(" ".join([*listed(folder, "test"), name]))
    messages = [finding["message"] for finding in findings_by_kind(folder)["duplicate_image"]]
    assert f"{name} is listed in 10/labeled and in test." in messages
    with pytest.raises(core.DatasetError, match=f"belong to another split: {name}"):
        core.open_dataset(folder, "10/labeled")


def test_an_empty_split_an_unknown_name_and_a_lost_file_are_findings(here):
    folder = build(here)
    (folder / "splits/val.txt").write_text("")
    (folder / "splits/10/labeled.txt").write_text("nonsense.png\n")
    (folder / "Images/patch_0000000.png").unlink()
    assert findings_by_kind(folder).keys() == {"empty_split", "unknown_patch", "unreadable_patch"}
    assert "3 warnings" in patchmill("audit", folder, "--report", "--layer", here / "found.gpkg")


def test_classes_hidden_by_another_are_reported_lost(here):
    findings = findings_by_kind(
        build(here, (box(0, 0, 192, 128), "land"), labels={"priority": ["land"]})
    )
    assert len(findings["lost_feature"]) == len(CLEAN)
    assert [f["message"] for f in findings["missing_class"]] == [
        f"'{name}' is in no patch." for name in ("house", "tree")
    ]


@pytest.mark.parametrize("task", ["detection", "instance"])
def test_slivers_and_blanked_ground_are_not_reported_as_unlabelled(here, task):
    sliver = box(20, 14, 33.5, 30) if task == "detection" else box(20, 14, 33, 17)
    write_vectors(here / "done.gpkg", [box(0, 0, 150, 128)])
    across_the_edge = (box(140, 14, 170, 30), "tree")
    keys = {"task": task, "labels": {"annotated_area": "done.gpkg"}}
    folder = build(here, (sliver, "house"), across_the_edge, **keys)
    assert "unlabelled_object" not in findings_by_kind(folder)

    def lower(document):
        options = document["target"]["options"]
        options.update({key: 1 for key in ("min_box_pixels", "min_area") if key in options})

    edit_json(folder / "manifest.json", lower)
    assert [f["patches"] for f in findings_by_kind(folder)["unlabelled_object"]] == [
        ["patch_0000001.png"]
    ]


@pytest.mark.parametrize("task", ["segmentation", "regression"])
def test_masks_that_all_hold_one_value_are_an_error(here, task):
    for name, values, code in (("one", [7, 7], 1), ("two", [7, 8], 0)):
        write_vectors(here / f"{name}.gpkg", [box(2, 2, 9, 9), box(40, 2, 49, 9)], kind=values)
        labels = {"path": f"{name}.gpkg", "label_field": "kind", "annotated_area": "features"}
        folder = make(here, name, task=task, imagery="rgb.tif", labels=labels).folder
        output = patchmill("audit", folder, code=code)
        assert ("masks has the value 7" in output) == bool(code)
    patchmill("review", folder, "--reject", "patch_0000001")
    assert "one_value" in findings_by_kind(folder)


def test_an_invalid_feature_in_many_parts_is_one_finding(here):
    parts = [box(2, 2, 9, 9), box(5, 5, 12, 12), box(40, 40, 50, 50), box(80, 80, 90, 90)]
    labels = {"path": write_vectors(here / "dissolved.gpkg", [shapely.MultiPolygon(parts)])}
    folder = make(here, task="detection", imagery="rgb.tif", labels=labels).folder
    assert json.loads(patchmill("audit", folder, "--json"))["counts"] == {"repaired_feature": 1}


def test_many_like_findings_are_one_line_for_each_cause(here):
    specks = [(box(x + 20.6, y + 20.6, x + 20.9, y + 20.9), "tree") for x, y in PLACES]
    hidden = [(box(24, 24, 27, 27), "tree"), (box(22, 22, 30, 30), "house")]
    folder = build(here, *specks[1:], *hidden, labels={"priority": ["house"]})
    printed = patchmill("audit", folder, "--report")
    for text in (printed, (folder / "audit.html").read_text("utf-8")):
        assert text.count("covers no pixel") == text.count("wholly hides") == 1
        assert "23 like this: own.gpkg feature 49 (tree) covers no pixel" in text
    assert len(findings_by_kind(folder)["lost_feature"]) == 24

"""Datasets that Patchmill 0.1 made stay as they are, until an update redoes them."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import yaml
from PIL import Image
from pyogrio import raw
from rasterio import Affine

from patchmill import core
from patchmill.core.dataset.patch_files import read_patch
from support.comparing import pixels
from support.exports import export
from support.inputs import box, write_vectors
from support.patches import contents
from support.running import all_bytes, edit_json, manifest, patchmill, read_json

ARCHIVE = Path(__file__).parents[2] / "released/0.1.0/jobs.zip"
TASKS = ("segmentation", "detection", "instance", "classification", "change", "regression")
JOBS = (*TASKS, "alpha", "mosaic", "mercator")
REJECTED, MOVED = "patch_0000001", "patch_0000002"


@pytest.fixture
def jobs(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path


def generate(recipe, **options):
    return core.generate(core.load_recipe(recipe), **options)


def change(recipe, **blocks):
    keys = yaml.safe_load(recipe.read_text())
    recipe.write_text(yaml.safe_dump(keys | {k: keys.get(k, {}) | v for k, v in blocks.items()}))
    return recipe


def splits(folder):
    parts = ("train", "val", "test")
    return {n: p for p in parts for n in (folder / f"splits/{p}.txt").read_text().split()}


def footprints(folder):
    document = manifest(folder)
    transform = Affine(*document["sources"][0]["transform"])
    size = document["sampler"]["patch_size"]
    return {
        Path(next(iter(e["files"].values()))).name: shapely.box(
            *transform * (e["col"], e["row"] + size), *transform * (e["col"] + size, e["row"])
        )
        for e in document["patches"]
    }


@pytest.mark.parametrize("job", JOBS)
def test_reading_and_rerunning_change_nothing(jobs, job):
    before = all_bytes(folder := jobs / job)
    assert len(list(core.open_dataset(folder))) == len(manifest(folder)["patches"]) - 1
    for recipe in (jobs / f"{job}.yaml", folder / "recipe.yaml"):
        (warning,) = generate(recipe).warnings
        assert "An update would bring it to the new rules" in warning
    patchmill("verify", folder, "--deep")
    assert all_bytes(folder) == before


@pytest.mark.parametrize("job", JOBS)
def test_update_applies_new_rules_and_keeps_names_classes_and_splits(jobs, job):
    folder, recipe = jobs / job, jobs / f"{job}.yaml"
    old, parts, by_name = manifest(folder), splits(folder), footprints(folder)
    outcome = generate(recipe, update=True)
    new, now = manifest(folder), splits(folder)
    assert re.match(r"Patchmill 0\.2 has new rules: (\d+|no) patch", outcome.lines[0])
    assert "removed" not in outcome.lines[0]
    added = re.search(r"(\d+) (patch(es)? )?added", outcome.lines[0])
    assert len(new["patches"]) - len(old["patches"]) == (int(added[1]) if added else 0)
    assert not [w for w in outcome.warnings if "settings have changed" in w or "states" in w]
    assert (old["patchmill"]["format"], new["patchmill"]["format"]) == (1, 2)
    assert footprints(folder).items() >= by_name.items()
    for key in ("bands", "crs", "transform"):
        assert new["sources"][0][key] == old["sources"][0][key]
    assert new["target"].get("class_map") == old["target"].get("class_map")
    assert all(now.get(name) in (part, None) for name, part in parts.items())
    assert all(now[name] == "test" for name, part in parts.items() if part == "test")
    by_stem = {Path(name).stem: part for name, part in now.items()}
    assert (REJECTED in by_stem, by_stem[MOVED]) == (False, "test")
    patchmill("verify", folder, "--deep")

    updated = all_bytes(folder)
    for again in (recipe, folder / "recipe.yaml"):
        for update in (False, True):
            assert "already complete" in generate(again, update=update).lines[0]
            assert all_bytes(folder) == updated
    fresh = generate(change(folder / "recipe.yaml", writer={"staging_dir": "../fresh"})).folder
    assert contents(folder) == contents(fresh)


@pytest.mark.parametrize("job", ["segmentation", "detection", "instance", "classification"])
def test_update_leaves_no_feature_in_two_splits(jobs, job):
    folder = jobs / job
    roofs = shapely.get_parts(shapely.from_wkb(raw.read(jobs / "roofs.geojson")[2]))

    def leaks():
        parts, by_name = splits(folder), footprints(folder)
        seen = ({p for n, p in parts.items() if (by_name[n] & roof).area} for roof in roofs)
        return sum(len(found) > 1 for found in seen)

    assert leaks()
    generate(folder / "recipe.yaml", update=True)
    assert not leaks()


def test_update_corrects_boxes_masks_and_scales(jobs):
    def measures():
        boxes = read_json(jobs / "detection/annotations/objects/chunk_000000.json")["patches"]
        ignored = sum((pixels(p) == 255).sum() for p in jobs.glob("segmentation/Masks/*"))
        highest = pixels(jobs / "regression/Masks/patch_0000000.tif").max()
        return sum(map(len, boxes.values())), ignored, highest

    before = measures()
    for job in ("detection", "segmentation", "regression"):
        generate(jobs / job / "recipe.yaml", update=True)
    boxes, ignored, highest = measures()
    assert (before[0] < boxes, boxes) == (True, 42)  # 20 roofs in two patches, and two parts
    assert ignored >= before[1] + 300
    assert highest == pytest.approx(before[2] / 100)


def test_update_backs_up_every_mask_that_it_changes(jobs):
    mask = jobs / "alpha/Masks/patch_0000008.png"
    Image.fromarray(np.asarray(Image.open(mask))[:, ::-1]).save(mask)
    edited = mask.read_bytes()
    generate(jobs / "alpha.yaml", update=True)
    assert (jobs / "alpha/backup/1/Masks/patch_0000008.png").read_bytes() == edited
    assert not (jobs / "alpha/backup/1/snapshot").exists()


def test_review_and_split_keep_the_old_format(jobs):
    folder = jobs / "detection"
    patchmill("review", folder, "--reject", "patch_0000005")
    patchmill("split", folder, "--seed", 7)
    patchmill("stats", folder)
    before = all_bytes(folder)
    assert "An update would" in patchmill("generate", folder / "recipe.yaml")
    assert (all_bytes(folder), manifest(folder)["patchmill"]["format"]) == (before, 1)


def test_job_that_states_old_defaults_is_the_same_job(jobs):
    old = {"sampler": {"pad_mode": "zero"}, "split": {"strategy": "spatial"}}
    recipe = change(jobs / "detection.yaml", detection={"min_visible": 0.3}, **old)
    before = all_bytes(jobs / "detection")
    generate(recipe)
    assert all_bytes(jobs / "detection") == before
    assert "sets detection.min_visible: 0.3" in " ".join(generate(recipe, update=True).warnings)
    assert manifest(jobs / "detection")["target"]["options"]["min_visible"] == 0.3


@pytest.mark.parametrize(
    ("blocks", "part"),
    [
        ({"detection": {"min_visible": 0.5}}, "task"),
        ({"imagery": {"path": "later.tif"}}, "imagery"),
        ({"labels": {"path": "earlier.geojson"}}, "labels"),
        ({"sampler": {"min_label_ratio": 0.1}}, "sampler"),
        ({"region": {"path": "area.geojson"}}, "area"),
        ({"split": {"seed": 1}}, "split"),
    ],
)
def test_different_job_is_refused(jobs, blocks, part):
    before = all_bytes(jobs / "detection")
    with pytest.raises(core.DatasetError, match=f"0.1 made, and that differs in its {part}"):
        generate(change(jobs / "detection.yaml", **blocks))
    assert all_bytes(jobs / "detection") == before


def test_update_also_follows_changed_labels(jobs):
    (jobs / "roofs.geojson").unlink()
    write_vectors(jobs / "roofs.geojson", [box(2, 2, 12, 12)], kind=["annex"])
    generate(jobs / "alpha.yaml", update=True)
    dataset = core.open_dataset(jobs / "alpha")
    assert (dataset[0]["target"][8, 8], dataset.classes[4]) == (4, "annex")


@pytest.mark.parametrize("update", [False, True])
def test_unfinished_dataset_is_cut_again_from_the_start(jobs, update):
    def stop(document):
        document |= {"complete": False, "patches": document["patches"][:6]}
        del document["patchmill"]["split"]

    folder = jobs / "detection"
    edit_json(folder / "manifest.json", stop)
    (folder / "review.json").unlink()
    shutil.rmtree(folder / "splits")
    assert "cut again" in " ".join(generate(jobs / "detection.yaml", update=update).warnings)
    fresh = generate(change(jobs / "detection.yaml", writer={"staging_dir": "fresh"})).folder
    assert (contents(folder), splits(folder)) == (contents(fresh), splits(fresh))


def test_dataset_is_kept_if_new_rules_refuse_its_inputs(jobs):
    before = all_bytes(jobs / "lines")
    kept_warning, error_warning = generate(jobs / "lines.yaml").warnings
    assert ("An update would" in kept_warning, "buffer" in error_warning) == (True, True)
    with pytest.raises(core.PatchmillError, match="buffer"):
        generate(jobs / "lines.yaml", update=True)
    (jobs / "rgb.tif").write_text("no picture")
    with pytest.raises(core.InputError, match="cannot be opened"):
        generate(jobs / "lines.yaml")
    assert all_bytes(jobs / "lines") == before


def test_an_old_stack_is_predicted_from_the_values_of_its_patches(tmp_path):
    shutil.unpack_archive(ARCHIVE.with_name("stack.zip"), tmp_path)
    heights = set()

    def model(batch):
        heights.update(batch[:, -1].ravel().tolist())
        return np.zeros((len(batch), 2, *batch.shape[2:]), np.float32)

    core.predict(tmp_path / "stack", model, tmp_path / "map.tif", normalize="none")
    patches = [item["image"][-1][item["valid"]] for item in core.open_dataset(tmp_path / "stack")]
    assert {-32768, 504, 1399} <= heights >= set(np.concatenate(patches).tolist())


def test_an_old_stack_opens_and_an_update_redoes_all_its_values(tmp_path):
    """0.1 filled all five seasons from one scene, and kept the NoData of the heights."""
    shutil.unpack_archive(ARCHIVE.with_name("stack.zip"), tmp_path)
    folder, recipe = tmp_path / "stack", tmp_path / "stack.yaml"
    assert core.open_dataset(folder)[0]["image"][-1, 0, 0] == -32768
    ready = core.open_dataset(folder, time_axis=True, normalize=True)
    assert (ready.bands, ready.dates[1]) == (["s2_red", "s2_nir", "dem_b1"], "2023-03")
    assert max(abs(item["image"]).max() for item in ready) < 3
    exported = export(folder, "terratorch").path / "all/images"
    heights = np.array([read_patch(path)[-1] for path in exported.iterdir()])
    assert (np.nanmin(heights), np.isfinite(heights).sum()) == (504, 30 * 30 - 16)

    before = all_bytes(folder)
    generate(recipe)
    assert all_bytes(folder) == before
    generate(recipe, update=True)
    fresh = generate(change(recipe, writer={"staging_dir": "fresh"})).folder
    updated, expected = ([i["image"] for i in core.open_dataset(f)] for f in (folder, fresh))
    np.testing.assert_equal(updated, expected)
    assert np.isnan(np.array(updated)[:, :4]).all()

"""stats.json, the card and the checksums stay current after each update, split and review."""

import shutil
import subprocess

import numpy as np
import pytest

from patchmill import core
from patchmill.core.collection import sites
from patchmill.core.host import Host
from patchmill.core.inspect.describe import write_card, write_stats
from patchmill.core.inspect.verify import verify
from patchmill.core.merge.run import merge
from patchmill.core.review.decide import review
from support.inputs import box, noise, write_raster, write_vectors
from support.running import all_bytes, edit_json, make, patchmill, read_json

ROOFS = [box(x, y, x + 9, y + 9) for x in range(5, 190, 32) for y in range(5, 120, 32)]
SPLIT = {"strategy": "random", "val_ratio": 0.25, "test_ratio": 0.2}


def build(folder, output="out", kinds=("house",), zone_offset=0, **keys):
    image = folder / f"{output}.tif"
    if not image.exists():
        pixels = noise(shape=(128, 192), seed=zone_offset)
        write_raster(image, pixels, crs=f"EPSG:{32631 + zone_offset}")
    labels = folder / f"{output}.gpkg"
    labels.unlink(missing_ok=True)
    names = [kinds[n % len(kinds)] for n in range(len(ROOFS))]
    write_vectors(labels, ROOFS, f"EPSG:{32631 + zone_offset}", kind=names)
    keys = {"labels": {"path": labels, "label_field": "kind"}, "split": SPLIT} | keys
    return make(folder, output, imagery=image, **{k: v for k, v in keys.items() if v is not None})


def write_summaries(folder):
    write_stats(folder, None, Host())
    write_card(folder, force=True)
    verify(folder, Host(), deep=False, checksums=True)
    return folder


def listed(folder, part):
    return (folder / f"splits/{part}.txt").read_text().split()


def assert_stats_describe_train(folder):
    pixels = np.stack([item["image"] for item in core.open_dataset(folder, "train")])
    stats = read_json(folder / "stats.json")
    assert (stats["split"], stats["patches"]) == ("train", len(pixels))
    figures = stats["sources"]["image"]
    assert figures["mean"] == pytest.approx(pixels.mean(axis=(0, 2, 3)), rel=1e-12)
    assert figures["std"] == pytest.approx(pixels.std(axis=(0, 2, 3)), rel=1e-12)


def assert_current(folder):
    """Assert that the files equal what the commands would write now."""
    assert_stats_describe_train(folder)
    left = all_bytes(folder)
    verify(folder, Host(), deep=False, checksums=False)
    if "SHA256SUMS" in left:
        subprocess.run(["sha256sum", "--quiet", "--check", "SHA256SUMS"], cwd=folder, check=True)
    write_summaries(folder)
    for name in {"stats.json", "README.md", "SHA256SUMS"} & left.keys():
        assert left[name].decode() == (folder / name).read_bytes().decode(), name


def decide(folder, **_):
    verdicts = {listed(folder, "train")[0]: "rejected", listed(folder, "test")[0]: "train"}
    return review(folder, verdicts, Host()).warnings


def resplit(folder, **_):
    return [patchmill("split", folder, "--strategy", "random", "--seed", 5, "--val-ratio", 0.4)]


def relabel(folder, **keys):
    return build(folder.parent, folder.name, ("house", "shed"), update=True, **keys).warnings


def replace_imagery(folder, **keys):
    write_raster(folder.with_suffix(".tif"), noise(shape=(96, 192), seed=9))
    return build(folder.parent, folder.name, update=True, **keys).warnings


def run_with_another_split(folder, **keys):
    return build(folder.parent, folder.name, split=SPLIT | {"seed": 8}, **keys).warnings


CHANGES = (decide, resplit, relabel, replace_imagery, run_with_another_split)


@pytest.mark.parametrize("task", ["segmentation", "detection"])
@pytest.mark.parametrize("change", CHANGES)
def test_dataset_summaries_stay_current(tmp_path, change, task):
    folder = write_summaries(build(tmp_path, task=task).folder)
    before = (folder / "README.md").read_text()
    warnings = change(folder, task=task)
    assert not [
        text
        for text in warnings
        if "not updated" in text or "Update it" in text or "SHA256SUMS" in text
    ]
    assert (folder / "README.md").read_text() != before
    assert_current(folder)


@pytest.mark.parametrize("where", ["all", "in/another/place"])
@pytest.mark.parametrize("change", CHANGES)
def test_collection_summaries_follow_sites_even_after_a_move(tmp_path, change, where):
    home = tmp_path / "first"
    home.mkdir()
    merge(home / where, [build(home).folder, build(home, "far", zone_offset=2).folder], Host())
    write_summaries(home / where)
    assert (home / "out/.collections.json").exists() == (where != "all")
    home = home.rename(tmp_path / "second")
    before = (home / where / "README.md").read_text()
    change(home / "out")
    assert (home / where / "README.md").read_text() != before
    assert_current(home / where)


def test_collection_summaries_follow_merge_but_not_a_copied_site(tmp_path):
    merge(tmp_path / "all", [build(tmp_path).folder], Host())
    write_summaries(tmp_path / "all")
    merge(
        tmp_path / "all", [far := build(tmp_path, "far", ("barn",), zone_offset=2).folder], Host()
    )
    assert "| far |" in (tmp_path / "all/README.md").read_text()
    decide(far)
    assert_current(tmp_path / "all")
    (tmp_path / "all/stats.json").write_text("{}")
    decide(shutil.copytree(far, tmp_path / "copy"))
    assert (tmp_path / "all/stats.json").read_text() == "{}"


def test_a_decision_reads_no_pixels(tmp_path, monkeypatch):
    folder = build(tmp_path).folder
    review(folder, {(early := listed(folder, "train")[-1]): "rejected"}, Host())
    merge(tmp_path / "all", [folder], Host())
    for described in (folder, tmp_path / "all"):
        write_summaries(described)
    with monkeypatch.context() as patched:
        patched.setattr(sites, "read_images", lambda *_: pytest.fail("an image was read"))
        decide(folder)
        review(folder, {early: None}, Host())
    assert_current(folder)
    assert_current(tmp_path / "all")


def test_absent_summaries_are_not_created(tmp_path):
    folder = build(tmp_path).folder
    (folder / "README.md").write_text("# Mine\n\n## Splits\n\n| train | 3 |\n")
    before = all_bytes(folder)
    decide(folder)
    assert all_bytes(folder).keys() - before.keys() == {"review.json"}
    assert (folder / "README.md").read_bytes() == before["README.md"]


@pytest.mark.parametrize(("asked", "expected"), [(None, "train"), ("all", "all")])
def test_statistics_move_to_train_with_the_first_split_unless_all_was_asked(
    tmp_path, asked, expected
):
    folder = build(tmp_path, split=None).folder
    write_stats(folder, asked, Host())
    write_card(folder, force=False)
    resplit(folder)
    assert read_json(folder / "stats.json")["split"] == expected
    refreshed = (folder / "README.md").read_text()
    assert refreshed == write_card(folder, force=True).read_text()


@pytest.mark.parametrize("sums", [None, b"", b"PK\x03\x04 cut short"])
def test_statistics_are_recomputed_if_cache_is_missing_or_damaged(tmp_path, sums):
    folder = write_summaries(build(tmp_path).folder)
    (folder / ".stats.npz").unlink()
    if sums is not None:
        (folder / ".stats.npz").write_bytes(sums)
    decide(folder)
    assert_current(folder)


@pytest.mark.parametrize("has_generated_copy", [True, False])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_card_keeps_user_edits(tmp_path, newline, has_generated_copy):
    def edited(text):
        for old, new in {
            "license: other": "license: cc-by-4.0",
            "- **Imagery:** out.tif": "- **Imagery:** Drone flight, Košice",
            "## Splits\n": "Roofs in 2021.\n\n## Splits\n\nTest is the old town.\n",
            "## Files": "## Thanks\n\n| who | days |\n| --- | --: |\n| Ana | 3 |\n\n## Files",
        }.items():
            assert old in text
            text = text.replace(old, new)
        return (text.partition("The patches inherit")[0] + "CC BY.\n").replace("\n", newline)

    card = write_summaries(build(tmp_path).folder) / "README.md"
    card.write_bytes(edited(card.read_text()).encode())
    if not has_generated_copy:
        (card.parent / ".card.md").unlink()
    for change in (relabel, decide, resplit):
        change(card.parent)
    left = card.read_bytes().decode()
    assert left == edited(write_card(card.parent, force=True).read_text())


def test_card_of_an_earlier_release_stops_listing_a_deleted_file(tmp_path):
    card = write_summaries(build(tmp_path).folder) / "README.md"
    for name in (".card.md", "patches.geojson"):
        (card.parent / name).unlink()
    decide(card.parent)
    assert card.read_text() == write_card(card.parent, force=True).read_text()


def test_edited_card_row_is_kept_with_a_warning(tmp_path):
    card = write_summaries(build(tmp_path).folder) / "README.md"
    card.write_text(card.read_text().replace("| train | 1", "| train (east) | 1"))
    warnings = review(card.parent, {listed(card.parent, "train")[0]: "val"}, Host()).warnings
    assert any("may be outdated: train (east)" in text for text in warnings)
    assert "| train (east) | 1" in card.read_text()
    assert f"| val | {len(listed(card.parent, 'val'))} |" in card.read_text()


def shift_a_ratio(path):
    edit_json(path, lambda document: document["patches"][0]["summary"].update(empty_ratio=0.5))


def shift_a_box(path):
    edit_json(path, lambda document: document["patches"]["patch_0000000.png"][0].__setitem__(1, 2))


def add_a_line(path):
    path.write_bytes(path.read_bytes() + b"\n")


@pytest.mark.parametrize("change", [decide, resplit, relabel])
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("images/patch_0000000.png", lambda p: shutil.copy(p.with_stem("patch_0000001"), p)),
        ("manifest.json", shift_a_ratio),
        ("annotations/objects/chunk_000000.json", shift_a_box),
        ("README.md", add_a_line),
        ("notes.txt", add_a_line),
        ("notes.txt", lambda path: path.unlink()),
    ],
)
def test_refresh_keeps_old_checksum_of_a_damaged_file(tmp_path, change, name, damage):
    folder = build(tmp_path, task="detection").folder
    (folder / "notes.txt").write_text("mine")
    write_summaries(folder)
    damage(folder / name)
    change(folder, task="detection")
    done = subprocess.run(
        ["sha256sum", "--quiet", "--check", "SHA256SUMS"],
        cwd=folder,
        capture_output=True,
        check=False,
    )
    assert [line.partition(":")[0] for line in done.stdout.decode().splitlines()] == [name]


def test_stats_and_card_commands_update_checksums(tmp_path):
    folder = write_summaries(build(tmp_path).folder)
    write_stats(folder, "val", Host())
    assert "split 'val'" in (folder / "README.md").read_text()
    verify(folder, Host(), deep=False, checksums=False)
    add_a_line(folder / "README.md")
    write_card(folder, force=True)
    verify(folder, Host(), deep=False, checksums=False)

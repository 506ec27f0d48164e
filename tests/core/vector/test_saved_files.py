"""Paths, label files and split lists as users name, type and save them."""

import os
import shutil

import pytest

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.review.decide import review
from support.inputs import CRS, box
from support.running import all_bytes, make, manifest, patchmill, write_recipe

KINDS = {"path": "buildings.geojson", "label_field": "kind"}
SMALL = {"imagery": "rgb.tif", "labels": KINDS, "sampler": {"patch_size": 64}}
LISTS = {
    "a BOM, CRLF and empty rows": lambda name: f"  {name}\t\r\n\r\n",
    "no-break spaces": lambda name: f"{name}\xa0\n",
    "no extensions, and comments": lambda name: f"# see a/b.txt\n{name.partition('.')[0]}\n",
    "capitals": lambda name: f"{name.upper()}\n",
    "paths": lambda name: f"images/{name} ",
    "Explorer's copy as path": lambda name: f'"C:\\My Data (2)\\out\\images\\{name}"\r\n',
}


def patches(folder):
    return {name: content for name, content in all_bytes(folder).items() if "patch_" in name}


@pytest.mark.parametrize("imagery", ["Vol [1] été.TIF", "dalles [a]", "dalles [a]/*.TIF"])
def test_paths_with_spaces_brackets_accents_and_capitals(here, imagery):
    home = here / "Données (2024) [v2] 森林 #1 50%"
    (home / "dalles [a]").mkdir(parents=True)
    for name in ("Vol [1] été.TIF", "dalles [a]/a.TIF"):
        shutil.copy(here / "rgb.tif", home / name)
    shutil.copy(here / "buildings.geojson", home / "Bâti [x].GEOJSON")
    keys = SMALL | {"imagery": imagery, "labels": KINDS | {"path": ".\\Bâti [x].GEOJSON"}}
    out = make(home, "sortie [1]", **keys, split={}).folder
    assert patches(out) == patches(make(here, **SMALL).folder)
    assert "already complete" in core.generate(core.load_recipe(out / "recipe.yaml")).lines[0]
    assert len(core.open_dataset(out)) == 12


def test_non_ascii_csv_labels_work_on_a_cp1252_terminal(here):
    kinds = ("森林", " 森林\u200b ", "3", "3.0", "Forêt\xa0", "лес")
    rows = [f"{box(10 * n, 0, 10 * n + 9, 9).wkt};{kind}" for n, kind in enumerate(kinds)]
    text = "\r\n".join(["WKT;kind", *rows[:3], "", ";", *rows[3:], ""])
    (here / "a.CSV").write_bytes(text.encode("utf-8-sig"))
    keys = SMALL | {"labels": KINDS | {"path": "a.CSV", "crs": CRS}}
    as_on_windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    as_on_windows |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    patchmill("generate", write_recipe(here, keys), env=as_on_windows, encoding="cp1252")
    names = {n: name for name, n in manifest(here / "out")["target"]["class_map"].items()}
    row = core.open_dataset(here / "out")[0]["target"][5, 5:60:10]
    assert [names[n] for n in row] == ["森林", "森林", "3", "3", "Forêt", "лес"]

    (here / "a.CSV").write_text(f"Survey of 2024\n{text}", "utf-8")
    with pytest.raises(core.InputError, match="first row must name the columns"):
        make(here, "titled", **keys)


@pytest.fixture
def split_dataset(here):
    return make(here, task="detection", **SMALL, split={"strategy": "random"}).folder


@pytest.mark.parametrize("form", LISTS)
def test_a_list_edited_by_hand_reads_as_the_clean_one(split_dataset, form):
    clean, path = all_bytes(split_dataset), split_dataset / "splits/train.txt"
    path.write_bytes("".join(map(LISTS[form], path.read_text().split())).encode("utf-8-sig"))
    review(split_dataset, {}, Host())
    assert all_bytes(split_dataset) == clean


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: (text * 2).encode(), "repeated"),
        (lambda text: text.replace(".png", ".jpg").encode(), "unknown"),
        (lambda text: text.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_invalid_split_list_is_reported_and_changes_nothing(split_dataset, edit, message):
    path = split_dataset / "splits/train.txt"
    path.write_bytes(edit(path.read_text()))
    before = all_bytes(split_dataset)
    with pytest.raises(core.DatasetError, match=rf"train\.txt.*{message}"):
        review(split_dataset, {}, Host())
    with pytest.raises(core.DatasetError, match=r"train\.txt"):
        core.open_dataset(split_dataset, "train")
    assert all_bytes(split_dataset) == before

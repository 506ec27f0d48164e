"""Long and accented paths, names that Windows forbids, and its code page 1252."""

import errno
import os
import sys
from pathlib import Path

import pytest

from patchmill import core
from patchmill.core import files
from patchmill.core.dataset.site_names import unique_names
from patchmill.core.settings.kinds import KeyPath, LocalPath
from support.exports import export
from support.inputs import box, noise, write_raster, write_vectors
from support.models import read_map, write_onnx
from support.running import all_bytes, make, patchmill, write_recipe

MAX_PATH = 259
CLASSES = ["forêt", "łąka", "水田"]  # only the first is in code page 1252


def write_job(folder, classes=CLASSES, **keys):
    write_raster(folder / "zdjęcie é.tif", noise(shape=(32, 32 * len(classes))))
    squares = [box(32 * n + 2, 2, 32 * n + 30, 30) for n in range(len(classes))]
    write_vectors(folder / "étiquettes ż.gpkg", squares, rodzaj=classes)
    labels = {"path": "étiquettes ż.gpkg", "label_field": "rodzaj"}
    return {"imagery": "zdjęcie é.tif", "labels": labels, "split": {"strategy": "random"}} | keys


def test_a_long_accented_path_from_cutting_to_scoring(tmp_path):
    folder = tmp_path.joinpath(*["Données de Łucja 東京 & co. [1] 100% #2"] * 7)
    assert len(str(folder)) > MAX_PATH
    keys = write_job(folder)
    out = make(folder, **keys).folder
    (folder / keys["labels"]["path"]).unlink()
    write_job(folder, CLASSES[::-1])
    assert "2 patches changed" in make(folder, update=True, **keys).update_summary
    assert make(folder, overwrite=True, **keys).patches == 3
    assert set(core.open_dataset(out).classes.values()) > set(CLASSES)
    export(out, "yolo-seg")
    model = write_onnx(folder / "modèle ł.onnx", normalize="unit")
    assert read_map(core.predict(out, model, folder / "mapa ż.tif")).shape == (1, 32, 96)
    assert "łąka" in str(core.evaluate(out, folder / "mapa ż.tif", split="all"))


def test_commands_print_any_name_in_code_page_1252(tmp_path):
    folder = tmp_path / "Łódź é"
    recipe, out = write_recipe(folder, write_job(folder)), folder / "out"
    options = {"encoding": "cp1252", "env": os.environ | {"PYTHONIOENCODING": "cp1252"}}
    for arguments in (("generate", recipe), ("info", out)):
        printed = patchmill(*arguments, **options)
        assert "forêt" in printed
        assert r"\u0142\u0105ka" in printed
    assert r"\u0141ód\u017a é" in patchmill("verify", folder, code=1, **options)
    assert "水田" in (out / "manifest.json").read_text("utf-8")
    assert not any(b"\r\n" in data for name, data in all_bytes(out).items() if ".json" in name)


def test_class_folders_get_names_that_windows_allows(tmp_path):
    names = {
        "CON": "CON_",
        "aux. building": "aux_. building",
        "etc.": "etc_",
        "oak/ash": "oak_ash_2",
        "Oak:Ash": "Oak_Ash",
        "a:b?": "a_b_",
        "conifer": "conifer",
    }
    out = make(tmp_path, **write_job(tmp_path, list(names), task="classification")).folder
    export(out, "folders", tmp_path / "folders")
    found = {path.parent.name for path in tmp_path.glob("folders/*/*/*.png")}
    assert found == set(names.values())


def test_sites_get_names_that_windows_allows():
    texts = ["NUL", "com¹", "aux.1", "St. Anne.", "Plot", "PLOT"]
    expected = ["NUL_site", "com¹_site", "aux_1", "St_Anne", "Plot", "PLOT_2"]
    assert unique_names(texts, texts, {}) == expected


def test_a_site_whose_name_changes_case_keeps_a_dataset(tmp_path):
    keys = {"imagery": "images", "sites": "files", "overwrite": True}
    for number, name in enumerate(("field", "plot")):
        write_raster(tmp_path / f"images/{name}.tif", noise(shape=(32, 32), seed=number))
    make(tmp_path, **keys)
    (tmp_path / "images/plot.tif").rename(tmp_path / "images/Plot.tif")
    out = make(tmp_path, **keys).folder
    assert {path.name for path in (out / "sites").iterdir()} == {"field", "Plot"}
    assert len(core.open_dataset(out)) == 2


def test_a_file_url_keeps_the_server_of_a_share(tmp_path):
    def parse(url):
        return LocalPath().parse(url, KeyPath("path", tmp_path))

    assert parse("file://nas/maps/a%20b.tif") == Path("//nas/maps/a b.tif")
    assert parse((tmp_path / "é.tif").as_uri()) == tmp_path / "é.tif"


@pytest.fixture
def max_path(monkeypatch):
    """Refuse a long path as Windows does by default. Wine has no such limit."""
    is_enforced = [True]

    def check(event, arguments):
        if is_enforced and event in ("open", "os.mkdir", "os.rename"):
            for path in arguments[:2]:
                if isinstance(path, str | Path) and len(str(path)) > MAX_PATH:
                    raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path))

    monkeypatch.setattr(files, "IS_WINDOWS", True)
    sys.addaudithook(check)
    yield
    is_enforced.clear()


def test_a_path_that_is_too_long_is_named_and_the_old_dataset_stays(tmp_path, max_path):
    room = MAX_PATH - len(str(tmp_path / "x/out/Images/patch_0000000.png"))
    folder = tmp_path / ("x" * (room - 3))
    keys = write_job(folder)
    before = all_bytes(out := make(folder, **keys).folder)
    with pytest.raises(core.DatasetError, match=r"has 26\d characters, which is too long for Win"):
        make(folder, overwrite=True, **keys)
    assert all_bytes(out).items() >= before.items()

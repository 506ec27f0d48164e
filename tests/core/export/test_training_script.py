"""The script that an export shows. tests/trainers runs it."""

import ast
import os

import pytest

from support.exports import KINDS, dataset, export
from support.running import make, patchmill

ODD = "a'b $model {x} é" + ("" if os.name == "nt" else '"\\n\n')


def literals(code):
    return {node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)}


@pytest.mark.parametrize(
    ("task", "name", "trainer"),
    [
        ("instance", "yolo-seg", "yolo11n-seg.pt"),
        ("instance", "webdataset", "yolo11n-seg.pt"),
        ("detection", "yolo", "yolo11n.pt"),
        ("detection", "voc", "yolo11n.pt"),
        ("segmentation", "yolo-obb", "yolo11n-obb.pt"),
        ("classification", "folders", "yolo11n-cls.pt"),
        ("classification", "webdataset", "stats"),
        ("segmentation", "folders", "stats"),
    ],
)
def test_paths_and_names_stay_text(here, task, name, trainer):
    plain = export(dataset(here, task), name).script.code
    kinds = [kind.replace("house", "x'}\"{$y") for kind in KINDS]
    source = dataset(here, task, "odd", kinds=kinds).rename(here / ODD)
    code = export(source, name).script.code
    assert trainer in literals(code)
    assert any(str(text).startswith(str(source)) for text in literals(code))
    node_types = [[type(node) for node in ast.walk(ast.parse(text))] for text in (plain, code)]
    assert node_types[0] == node_types[1]


def test_the_command_ends_with_the_script(here):
    source = dataset(here, "segmentation")
    code = export(source, "folders").script.code
    assert code in patchmill("export", source, "-f", "folders", "-o", here / "again")


def test_there_is_no_script_without_labels(here):
    assert export(make(here, imagery="rgb.tif").folder, "folders").script is None

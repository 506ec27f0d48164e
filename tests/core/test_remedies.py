"""A message names only the remedy of the front end that shows it."""

import ast
import pickle
import re
from pathlib import Path

import pytest

from patchmill import core
from patchmill.core.remedies import (
    FrontEnd,
    Message,
    join_messages,
    remedy,
    setting_name,
    text_for,
)

ROOT = Path(core.__file__).parents[1]
FORCE = remedy(cli="--force", python="force=True", algorithm="FORCE", dock="Replace")
COMMAND_LINE_WORDS = re.compile(r"(?<![\w-])--[a-z]{2,}|`patchmill |\(in QGIS")


@pytest.mark.parametrize(
    ("front_end", "expected"),
    [
        (FrontEnd.PYTHON, "force=True"),
        (FrontEnd.COMMAND_LINE, "--force"),
        (FrontEnd.ALGORITHM, "FORCE"),
        (FrontEnd.RECIPE_ALGORITHM, "FORCE"),
        (FrontEnd.DOCK, "Replace"),
    ],
)
def test_wording_survives_joining_wrapping_and_pickling(front_end, expected):
    inner = core.DatasetError(join_messages(" ", ["Use", FORCE + "."]))
    outer = pickle.loads(pickle.dumps(core.DatasetError("Site a: " + str(inner))))
    text = text_for(outer, front_end)
    assert text == f"Site a: Use {expected}."
    assert not isinstance(text, Message)


@pytest.mark.parametrize("front_end", FrontEnd)
def test_passwords_are_masked_in_every_wording(front_end):
    error = core.InputError("PG:password=hunter2 failed. Use " + FORCE)
    assert "hunter2" not in text_for(error, front_end)


def test_setting_without_a_parameter_goes_through_settings():
    name = setting_name("imagery.sensor", dock="'Sensor'")
    assert text_for(name, FrontEnd.ALGORITHM) == "{imagery: {sensor: ...}} in SETTINGS"
    assert text_for(name, FrontEnd.RECIPE_ALGORITHM) == "imagery.sensor"


def shared_sentences(node):
    """Yield the strings with a space in them, except docstrings and command-line wordings."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_cli_wording = isinstance(node, ast.keyword) and node.arg == "cli"
    is_tool_name = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "tool_name"
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
        yield node.value
    elif not (is_docstring or is_cli_wording or is_tool_name):
        for child in ast.iter_child_nodes(node):
            yield from shared_sentences(child)


def test_only_command_line_wordings_name_a_command_or_flag():
    folders = (ROOT / name for name in ("core", "processing_provider", "ui", "plugin"))
    paths = [path for folder in folders for path in folder.rglob("*.py")]
    found = [
        f"{path.name}: {text}"
        for path in paths
        # Only the command line upgrades an archive.
        if path.parent.name != "cli" and path.stem != "upgrade"
        for text in shared_sentences(ast.parse(path.read_text("utf-8")))
        if COMMAND_LINE_WORDS.search(text)
    ]
    assert not found

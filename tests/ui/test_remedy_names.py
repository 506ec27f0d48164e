"""Every dock title and Processing parameter that a remedy names exists."""

import ast
import re
from pathlib import Path

from qgis.PyQt.QtWidgets import QAbstractButton, QLabel

from patchmill.core.export.registry import FORMATS
from patchmill.processing_provider.provider import GROUPS

ROOT = Path(__file__).parents[2]


def nodes(folder):
    for path in (ROOT / folder).rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text("utf-8")))


def strings(tree):
    return [n.value for n in tree if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def names_in_remedies(keywords, pattern):
    wordings = (n for n in nodes("core") if isinstance(n, ast.keyword) and n.arg in keywords)
    texts = (text for wording in wordings for text in strings(ast.walk(wording)))
    return {name for text in texts for name in re.findall(pattern, text)}


def test_quoted_dock_titles_exist(analyst):
    widgets = analyst.dock.findChildren(QLabel) + analyst.dock.findChildren(QAbstractButton)
    # Some buttons and pages are made only when they are needed.
    titles = [widget.text() for widget in widgets] + strings(nodes("ui"))
    titles += [item.title for item in FORMATS.values()]
    without_units = {re.sub(r"( \(.*\)|…)$", "", title) for title in titles}
    quoted = names_in_remedies({"dock"}, r"\B'([A-Z][^']*)'")
    assert "Line width" in quoted
    assert quoted - without_units == set()


def test_named_parameters_exist(qgis_app):
    algorithms = [algorithm().create() for group in GROUPS for algorithm in group]
    parameters = {item.name() for each in algorithms for item in each.parameterDefinitions()}
    named = names_in_remedies({"parameter", "algorithm"}, r"\b[A-Z][A-Z_]{2,}\b")
    assert "LINE_WIDTH" in named
    assert named - parameters - {"QGIS", "CRS", "EPSG", "XYZ"} == set()

"""The manual is true to the code."""

import re
import sys
from pathlib import Path

import pytest

from patchmill.processing_provider.provider import GROUPS
from support.running import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
LINK = re.compile(r"\]\(([^)#:]*)(?:#([^)]*))?\)")


@pytest.mark.parametrize("name", ["recipe", "request"])
def test_the_references_are_current(name):
    written = run(sys.executable, ROOT / "scripts/reference.py", name)
    assert (ROOT / f"docs/reference/{name}.md").read_text("utf-8") == written, "run `make docs`"


def test_every_parameter_is_in_the_manual():
    page = "".join(
        (ROOT / f"docs/reference/{name}.md").read_text("utf-8")
        for name in ("algorithms", "scenes", "scene-sites", "products", "osm")
    )
    for algorithm in (kind().create() for group in GROUPS for kind in group):
        names = [algorithm.name(), *(item.name() for item in algorithm.parameterDefinitions())]
        assert [name for name in names if not re.search(f"`{name}[`=]", page)] == []


def heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for path, anchor in LINK.findall(page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in heading_anchors(target), f"{page.name}: {path}#{anchor}"


def test_every_page_and_picture_is_linked():
    linked = {
        (page.parent / path).resolve()
        for page in PAGES
        for path, _ in LINK.findall(page.read_text("utf-8"))
    }
    assert {*ROOT.glob("docs/**/*.md"), *ROOT.glob("docs/images/*")} - linked == set()


def test_no_page_holds_a_merge_conflict():
    marker = re.compile(r"^(<{7}|>{7}) ", re.MULTILINE)
    assert [page.name for page in PAGES if marker.search(page.read_text("utf-8"))] == []


def test_the_architecture_lists_the_layers_that_are_enforced():
    contract = (ROOT / "pyproject.toml").read_text("utf-8").split("Inside the core, imports")[1]
    enforced = re.findall(r'^    "(.+)",$', contract.split("\n\n")[0], re.MULTILINE)
    table = (ROOT / "docs/architecture.md").read_text("utf-8").split("| Layer of `core`")[1]
    listed = re.findall(r"^\| `(.+?)` \|", table.split("\n\n")[0], re.MULTILINE)
    assert "cli" in enforced
    assert [row.split("`, `") for row in listed] == [layer.split(" : ") for layer in enforced]

"""Loading and saving manifest.json."""

import re
from functools import reduce
from operator import getitem

import pytest

from patchmill import core
from patchmill.core.dataset.manifest import Manifest
from support.running import edit_json, make, manifest

MISSING = object()


@pytest.fixture
def folder(here):
    labels = {"path": "buildings.geojson", "label_field": "kind"}
    return make(here, imagery="rgb.tif", labels=labels).folder


def test_saving_gives_the_bytes_that_were_loaded(folder):
    assert Manifest.load(folder).to_json() == (folder / "manifest.json").read_text("utf-8")


def test_unknown_keys_and_key_order_survive_a_change(folder):
    def add_keys(document):
        document["sources"][0] = {"first": None, **document["sources"][0]}
        document["patchmill"]["basis"]["labels"]["labels"]["pages"] = [1]
        document["patches"][0]["note"] = "mine"

    edit_json(folder / "manifest.json", add_keys)
    expected, loaded = manifest(folder), Manifest.load(folder)
    loaded.extension.progress.chunks = expected["patchmill"]["progress"]["chunks"] = 7
    loaded.save()
    assert repr(manifest(folder)) == repr(expected)


def test_missing_keys_read_as_defaults_and_stay_missing(folder):
    def strip(document):
        del document["patchmill"], document["sampler"], document["sources"][0]["bands"]
        document["target"] = None

    edit_json(folder / "manifest.json", strip)
    expected, loaded = manifest(folder), Manifest.load(folder)
    loaded.sources[0].bands.append("changes no default")
    assert (loaded.sources[0].bands, loaded.class_map, loaded.patch_size) == ([], {}, 32)
    assert not any([loaded.target, loaded.extension, loaded.extension.fingerprints.labels])
    loaded.save()
    assert manifest(folder) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sources", []),
        ("sources[0].transform", [0] * 6),
        ("sources[0].width", MISSING),
        ("target.class_map", {"house": -1}),
        ("sampler.patchmill.origin", [1]),
        ("patchmill", None),
        ("patchmill.folders", ["../other"]),
        ("patchmill.progress", MISSING),
        ("patchmill.progress.chunks", None),
        ("patchmill.basis.imagery.image", MISSING),
        ("patchmill.basis.labels.labels.annotated", MISSING),
        ("patches[3].row", "0"),
        ("patches[3].files.image", MISSING),
        ("patches[3].summary.class_pixels", {"house": 1}),
    ],
)
def test_error_names_the_damaged_key(folder, name, value):
    *parents, key = (int(part) if part.isdigit() else part for part in re.findall(r"\w+", name))

    def damage(document):
        document["sampler"].setdefault("patchmill", {})
        parent = reduce(getitem, parents, document)
        if value is MISSING:
            del parent[key]
        else:
            parent[key] = value

    edit_json(folder / "manifest.json", damage)
    with pytest.raises(core.DatasetError, match=re.escape(f"damaged: {name} is missing or")):
        Manifest.load(folder)


def test_newer_format_is_refused_before_its_keys_are_checked(folder):
    edit_json(folder / "manifest.json", lambda d: d["patchmill"].update(format=3, basis=1))
    with pytest.raises(core.DatasetError, match="Upgrade Patchmill"):
        Manifest.load(folder)

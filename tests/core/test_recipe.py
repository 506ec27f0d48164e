"""Reading and writing recipe files."""

from dataclasses import is_dataclass, replace
from pathlib import Path

import pytest
import yaml

from patchmill import core
from patchmill.core.settings.blocks import values_of
from support.running import make

CLEAN = """\
imagery: {type: geotiff, path: data/forêt.tif}
labels: {path: a.gpkg, label_field: kind, classes: {"no": 1, "01": 2, "3": 3}}
sampler: {patch_size: 32}
writer: {staging_dir: out, jpg_subsampling: "4:4:4", image_format: jpg, world_files: true}
"""
SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "backslashes": CLEAN.replace("data/", ".\\data\\").encode(),
    "no quotes": CLEAN.replace('"', "").replace("3: 3", "3.0: 3").encode(),
    "loose values": CLEAN.replace("32", "'32.0'")
    .replace(": jpg", ": JPEG")
    .replace("true", "Yes")
    .encode(),
}
ALIASES = "a: &a [1, 1]\n" + "".join(
    f"{b}: &{b} [{f'*{a}, ' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)
REFUSED = {
    "Windows-1252": (CLEAN.encode("cp1252"), "Save it as UTF-8"),
    "repeated key": (f"{CLEAN}sampler: {{}}".encode(), "line 5: the key 'sampler' is given twice"),
    "tabs": (b"sampler:\n\tpatch_size: 3", "Indent with spaces"),
    "escapes that YAML knows": (b'imagery: {path: "data\\tile.tif"}', "single quotes"),
    "escapes": (b'imagery: {path: "C:\\data\\x.tif"}', "single quotes"),
    "no-break space": (CLEAN.replace("sampler: ", "sampler:\xa0").encode(), "line 3: a no-break"),
    "false tag": (b"task: !!bool 3", "malformed value"),
    "empty": (b"", "not a recipe"),
    "no size": (CLEAN.replace("patch_size: 32", "").encode(), "'patch_size' is missing"),
    "decimal comma": (f"{CLEAN}split:\n  test_ratio: 0,2".encode(), "decimals with a point"),
    "another task's block": (f"{CLEAN}detection: {{}}".encode(), "Set task: detection"),
    "web address": (
        CLEAN.replace("data/forêt.tif", "'ftp://example.invalid/a.tif'").encode(),
        "only https://, http:// and s3://",
    ),
    "alias bomb": (ALIASES.encode(), "more than 200,000 values"),
    "deep": (b"[" * 50_000, "nested too deeply"),
}


def load(folder, content):
    (folder / "recipe.yaml").write_bytes(content)
    return core.load_recipe(folder / "recipe.yaml")


@pytest.mark.parametrize("name", SAVED)
def test_encoding_and_spelling_variants_give_the_same_recipe(tmp_path, name):
    assert load(tmp_path, SAVED[name]) == load(tmp_path, CLEAN.encode())


@pytest.mark.parametrize("name", REFUSED)
def test_error_names_the_cause(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(core.RecipeError, match=message):
        load(tmp_path, content)


def test_written_recipe_reads_back_without_expanding_variables(tmp_path):
    recipe = load(tmp_path, CLEAN.replace("data/forêt.tif", "'${HOME}/a.tif'").encode())
    assert recipe.imagery[0].path == (str(tmp_path / "${HOME}" / "a.tif"),)
    assert load(tmp_path, recipe.to_yaml(tmp_path).encode()) == recipe


EXAMPLES = {
    path.stem: path.read_text("utf-8")
    for path in (Path(__file__).parents[2] / "resources/recipes").glob("*.yaml")
}
BARE = "sampler: {patch_size: 32}\nwriter: {staging_dir: out}\nregion: {path: a.gpkg}\n"
EXAMPLES |= {
    "tiles": BARE + "imagery: {type: xyz, url_template: 'http://localhost/{z}/{x}/{y}', zoom: 3}",
    "archive": BARE + "imagery: {type: archive, path: a, stretch: {}}\ngrid: {resolution: 20}",
    "stack": BARE + "imagery: {type: archive, path: a, step: month}",
    "stac": BARE + "imagery: {type: stac_cog, search: {datetime: 2025-05-01/2025-05-09}}",
    "zarr": BARE + "imagery: {type: eopf_zarr, path: a.zarr}",
    "drawn": BARE + "imagery: {type: rendered, layer: Base}\ngrid: {resolution: 1}",
    "files": BARE + "imagery: {path: a}\nlabels: {files: [{path: b.shp, class: road}]}",
    "osm": BARE + "imagery: {path: a}\nlabels: {osm: {classes: [{name: a, tags: {b: c}}]}}",
    "raster": BARE + "imagery: {path: a}\nlabels: {type: raster, path: b.tif}",
}


def assert_states_all(block, keys):
    for key, value in values_of(block).items():
        assert key in keys or value in (None, ()), key
        values = value if isinstance(value, tuple) else (value,)
        stated = keys.get(key) if isinstance(keys.get(key), list) else [keys.get(key)]
        for item, item_keys in zip(values, stated, strict=False):
            if is_dataclass(item) and values_of(item):
                assert_states_all(item, item_keys)


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_recipe_with_defaults_states_every_setting_and_reads_back(tmp_path, name):
    recipe = load(tmp_path, EXAMPLES[name].encode())
    keys = yaml.safe_load(text := recipe.to_yaml(tmp_path, include_defaults=True))
    recipe = load(tmp_path, recipe.to_yaml(tmp_path).encode())  # an address may be hidden
    recipe = replace(recipe, sampler=recipe.task_class.with_sampler_defaults(recipe.sampler))
    assert load(tmp_path, text.encode()) == recipe
    assert_states_all(recipe, keys)
    assert_states_all(recipe.options, keys.get(recipe.task, {}))


def test_dataset_recipe_states_the_defaults_that_it_was_made_with(here):
    job = {"imagery": "rgb.tif", "labels": {"path": "buildings.geojson"}, "split": {}}
    keys = yaml.safe_load((make(here, task="detection", **job).folder / "recipe.yaml").read_text())
    stated = (
        keys["detection"]["min_visible"],
        keys["split"]["strategy"],
        keys["labels"]["multipart"],
    )
    assert (*stated, keys["sampler"]["max_empty_ratio"]) == (0, "balanced", "separate", 1)
    assert "transform" in keys

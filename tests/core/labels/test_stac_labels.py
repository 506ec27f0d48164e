"""Land cover and heights from a catalogue as labels, against GDAL and NumPy."""

import numpy as np
import pytest
import rasterio

from patchmill import core
from patchmill.core.cut.generate import make_dataset, prepare
from patchmill.core.host import Host
from patchmill.core.review.table import PatchTable
from patchmill.core.review.thumbnails import Thumbnails
from support import scenes
from support.running import all_bytes, make, manifest, write_recipe
from support.stac_layers import CDL, CLASSES, IO, WORLDCOVER, credits_of, gdal_classes

TIFF = {"image_format": "tif", "mask_format": "tif"}
GRIDS = {  # each in the kind of grid that the real collection has, around the default scene
    WORLDCOVER: {"crs": "EPSG:4326", "corner": (15.0125, 46.9475), "size": 1 / 12000},
    IO: {},
    CDL: {"crs": "EPSG:3035", "corner": (4_696_000, 2_664_000), "size": 30},
}


def job(stac, day="2021-07-01", right=380, **labels):
    """Return a recipe's keys, with a Sentinel-2 scene of that day as the imagery."""
    if not any(day in item["properties"]["datetime"] for item in stac.items):
        scenes.sentinel(stac, day, bands=["red"])
    search = {"catalog": stac.stub_catalogue, "datetime": day}
    edges = scenes.pixels(220, 140, right, 300).bounds
    return {
        "imagery": {"type": "stac_cog", "search": search, "bands": ["red"]},
        "region": dict(zip(("west", "south", "east", "north"), edges, strict=True))
        | {"crs": scenes.CRS},
        "labels": {"type": "raster", "collection": IO} | labels,
        "writer": TIFF,
    }


def masks(folder, name="Masks"):
    paths = sorted((folder / name).glob("*.tif"))
    assert paths
    for path in paths:
        with rasterio.open(path) as file:
            yield file.read(1), (file.crs, file.transform, file.width)


def label_year(folder):
    return manifest(folder)["target"]["labels"]["fingerprint"]["stac"]["year"]


@pytest.mark.parametrize("records", ["synthetic", "real"])
@pytest.mark.parametrize("collection", CLASSES)
def test_masks_are_the_tiles_of_the_imagerys_year(
    layers, stac, tmp_path, collection, records, request
):
    if records == "real":
        layers.use_records(request.getfixturevalue("data") / "stac-items")
    layers.add_cover(collection, 2020, **GRIDS[collection])
    tiles = layers.add_cover(collection, 2021, **GRIDS[collection])
    if collection == CDL:
        other = {"name": "z_cultivated", "properties": {"usda_cdl:type": "cultivated"}}
        layers.add_cover(CDL, 2021, **GRIDS[CDL], **other)
    result = make(tmp_path, **job(stac, collection=collection))

    unknown = [0, *(v for v, name in CLASSES[collection].items() if "Cloud" in name)]
    names = {v: name for v, name in CLASSES[collection].items() if v not in unknown}
    assert {
        n: name for name, n in manifest(tmp_path / "out")["target"]["class_map"].items()
    } == names
    actual, expected = np.stack(
        [(mask, gdal_classes(tiles, *grid)) for mask, grid in masks(tmp_path / "out")], axis=1
    )
    expected[np.isin(expected, unknown)] = 255
    assert set(np.unique(actual)) == {*names, 255}
    # GDAL's transform is approximate, so it can differ where a centre lies on a pixel's edge.
    assert (actual != expected).mean() <= (0 if collection == IO else 0.002)
    assert not result.warnings
    files = all_bytes(tmp_path / "out")
    assert not any(b"s3cr3t" in content for content in files.values())
    licence = "public domain" if collection == CDL else "CC BY 4.0"
    assert licence in credits_of(tmp_path / "out")


def test_year_of_the_labels_follows_the_imagery(layers, stac, tmp_path):
    for collection in (IO, CDL):
        layers.add_cover(collection, 2019)
        layers.add_cover(collection, 2020)
    near = make(tmp_path, "near", **job(stac))
    assert label_year(tmp_path / "near") == 2020
    assert "is of 2020, but the imagery is of 2021" in " ".join(near.warnings)
    with pytest.raises(
        core.InputError, match=r"of 2021, which USDA .* has 2019, 2020.*labels.year"
    ):
        make(tmp_path, **job(stac, collection=CDL))
    with pytest.raises(core.InputError, match="imagery is of 2023"):
        make(tmp_path, **job(stac, "2023-07-01"))
    stated = make(tmp_path, "stated", **job(stac, "2023-07-01", year=2019))
    assert label_year(tmp_path / "stated") == 2019
    assert "is of 2019, but the imagery is of 2023" in " ".join(stated.warnings)
    with pytest.raises(core.InputError, match="nothing for 2017"):
        make(tmp_path, **job(stac, year=2017))
    undated = {"imagery": layers.paths[f"{IO}_2019_0"], "region": None}
    with pytest.raises(core.InputError, match="date is unknown"):
        make(tmp_path, **job(stac) | undated)


def test_archive_gives_its_year(layers, stac, tmp_path):
    scenes.sentinel(stac, "2023-07-01")
    archive = stac.fetch(provider_options={"stac_url": stac.stub_catalogue}).folder
    for year in (2022, 2023):
        layers.add_cover(IO, year)
    imagery = {"type": "archive", "path": archive}
    make(tmp_path, imagery=imagery, labels={"type": "raster", "collection": IO})
    assert label_year(tmp_path / "out") == 2023


class CancellingHost(Host):
    done = 0

    def progress(self, done, total, seconds_left, unit="patches"):
        self.done = done

    def is_cancelled(self):
        return self.done >= 4


def test_resume_and_update_keep_the_recorded_items(layers, stac, tmp_path):
    layers.add_cover(IO, 2020)
    keys = job(stac, right=284)
    keys["imagery"]["chunk_rows"] = 32
    whole = all_bytes(make(tmp_path, "whole", **keys).folder)
    recipe = core.load_recipe(write_recipe(tmp_path, keys))
    with pytest.raises(core.CancelledError):
        make_dataset(prepare(recipe, CancellingHost(), "resume"))
    assert 0 < len(manifest(tmp_path / "out")["patches"]) < 10
    layers.add_cover(IO, 2021)
    layers.add_cover(IO, 2020, name="reissued")
    layers.items.pop()  # only the western tile, which the dataset already has, is issued again
    assert all_bytes(core.generate(recipe).folder) == whole

    make(tmp_path, update=True, **job(stac))
    tiles = [layers.paths[f"{IO}_2020_{col}"] for col in (0, 300)]
    found = list(masks(tmp_path / "out"))
    assert len(found) == 25
    for mask, grid in found:
        expected = gdal_classes(tiles, *grid)
        assert np.array_equal(mask, np.where(np.isin(expected, [0, 10]), 255, expected))
    layers.add_cover(IO, 2022)
    make(tmp_path, update=True, **job(stac, "2022-07-01"))
    assert label_year(tmp_path / "out") == 2022


def test_classes_can_be_merged_and_keep_their_names(layers, stac, tmp_path):
    layers.add_cover(IO, 2021)
    make(
        tmp_path,
        task="classification",
        **job(stac, classes={1: 3, 2: "plants", 5: "plants"}) | {"writer": {}},
    )
    assert manifest(tmp_path / "out")["target"]["class_map"] == {"plants": 1, "Water": 3}
    with pytest.raises(core.RecipeError, match=r"no class 10, .* 1 \(Water\), 2 \(Trees\)"):
        make(tmp_path, "cloud", **job(stac, classes={10: "forest"}))


def test_review_shows_the_catalogues_colours(layers, stac, tmp_path):
    layers.add_cover(WORLDCOVER, 2021)
    folder = make(tmp_path, **job(stac, collection=WORLDCOVER)).folder
    colours = Thumbnails(PatchTable.open(folder, Host()), {"Cropland": (1, 2, 3)}).colours
    assert (colours[10], colours[40]) == ((0, 100, 0), (1, 2, 3))


def change_job(stac, days, collection=IO):
    before, after = (job(stac, day, collection=collection) for day in days)
    imagery = [before["imagery"] | {"name": "before"}, after["imagery"] | {"name": "after"}]
    change = {"before": before["labels"], "after": after["labels"]}
    return before | {"task": "change", "imagery": imagery, "labels": None, "change": change}


def test_change_compares_the_years_of_the_two_images(layers, stac, tmp_path):
    tiles = {year: layers.add_cover(IO, year) for year in (2018, 2019, 2021)}
    make(tmp_path, **change_job(stac, ["2018-07-01", "2021-07-01"]))
    for mask, grid in masks(tmp_path / "out", "label"):
        pair = np.array([gdal_classes(tiles[year], *grid) for year in (2018, 2021)])
        is_unknown = np.isin(pair, [0, 10]).any(axis=0)
        assert np.array_equal(mask, np.where(is_unknown, 255, pair[0] != pair[1]))
    for days, collection, message in (
        (["2020-07-01", "2021-07-01"], WORLDCOVER, "not changes on the ground"),
        (["2020-07-01", "2021-07-01"], IO, "of 2020, which .* change.before.year"),
        (["2021-07-01", "2021-09-01"], IO, "are both Impact Observatory land cover 2021"),
    ):
        with pytest.raises(core.PatchmillError, match=message):
            make(tmp_path, "refused", **change_job(stac, days, collection))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"collection": None}, "either path or collection"),
        ({"collection": "naip"}, "one of esa-worldcover"),
        ({"nodata": 5}, "apply to a file"),
        ({"catalog": "https://example.org/stac?key=1"}, "cannot hold a query"),
        ({"type": "continuous", "collection": "cop-dem-glo-30", "year": 2021}, "has no years"),
        ({}, "has no item of Impact Observatory"),
    ],
)
def test_bad_labels_are_refused(layers, stac, tmp_path, labels, message):
    with pytest.raises(core.PatchmillError, match=message):
        make(tmp_path, **job(stac, **labels))


def test_malformed_item_leaves_no_hole(layers, stac, tmp_path):
    layers.add_cover(IO, 2021)
    layers.items[0]["assets"] = {}
    with pytest.raises(core.PatchmillError, match="has no asset 'data'"):
        make(tmp_path, **job(stac))

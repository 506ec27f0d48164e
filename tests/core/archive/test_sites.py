"""Fetching scenes for sites, and cutting patches from them."""

import json
import shutil
from dataclasses import replace
from datetime import date
from itertools import count

import numpy as np
import pytest
import rasterio
import shapely

from patchmill import core
from patchmill.core.archive import existing, store
from patchmill.core.archive.nearby import scattered_parts
from patchmill.core.archive.plan import plan_fetch
from patchmill.core.archive.reader import footprints_geojson, status_lines
from patchmill.core.archive.settings import RequestSites
from patchmill.core.archive.site_dates import site_days
from patchmill.core.errors import EmptyError, InputError, PatchmillError, RecipeError
from patchmill.core.host import Host
from patchmill.core.jobs import make_dataset, prepare
from patchmill.core.vector.files import read_features
from patchmill.core.vector.sites import FeatureSite
from support.collections import radar
from support.earth_engine import PROJECT
from support.inputs import in_crs, write_vectors
from support.plots import DAYS, PIXELS, serve_plots, write_plots
from support.products import ground, write_safe
from support.running import make, manifest, write_recipe
from support.scenes import (
    CONUS,
    CRS,
    H003V004,
    NORTH,
    WEST,
    ard,
    degree_box,
    degrees,
    pixels,
    sentinel,
)
from support.server import Response
from support.stac_server import paths, rows

NATIVE = {"encoding": "native"}
CLEAREST = {"filters": {"clearest": 1}, "output": NATIVE}
ARCHIVE = {"type": "archive", "path": "scenes"}


def request_keys(stac, sites, **keys):
    stac.page_size = 100
    options = {"stac_url": stac.stub_catalogue}
    return {"aoi": None, "sites": sites, "provider_options": options} | keys


def fetch(stac, sites, **keys):
    return stac.fetch(**request_keys(stac, sites, **keys))


def cut(stac, output="out", **keys):
    """Return the outcome, and the image of each site's first patch."""
    keys = {"imagery": ARCHIVE, "sampler": {"patch_size": PIXELS}} | keys
    outcome = make(stac.folder, output, **keys)
    folders = (outcome.folder / "sites").iterdir()
    return outcome, {f.name: core.open_dataset(f)[0]["image"] for f in folders}


def reflectance(plot):
    return plot.values("red", "nir") * np.float32(1e-4)


def test_each_plot_gets_its_own_zone_and_clearest_date(stac):
    plots = serve_plots(stac, 27, 3, always_cloudy=(4, 20))
    fetched = fetch(stac, write_plots(stac.folder, plots), **CLEAREST)

    assert fetched.complete
    assert list(fetched.empty_sites) == ["plot_4", "plot_20"]
    assert fetched.lines[0].startswith("25 of 27 sites, with 25 scenes")
    assert "plot_4, plot_20: all its scenes are left out (cloud covers" in fetched.warnings[0]
    archive = core.open_archive(fetched.folder)
    for path, row, _ in archive.files():
        plot = plots[row["grid"]]
        with rasterio.open(path) as file:
            assert (file.crs, row["itemId"]) == (plot.crs, plot.clear_scene.id)
            assert np.array_equal(file.read(), plot.values("red", "nir"))
    size = sum(path.stat().st_size for path in fetched.folder.rglob("*") if path.is_file())
    assert size < 3 * 25 * PIXELS**2 * 2 * 2
    assert archive.verify() == []
    assert "25 of 27 sites with imagery" in status_lines(archive)
    features = json.loads(footprints_geojson(archive))["features"]
    assert [f["properties"]["id"] for f in features if f["properties"]["why"]] == [
        "plot_4",
        "plot_20",
    ]

    boxes = [
        request.json["bbox"] for request in stac.requests("search") if "next" not in request.json
    ]
    assert len(boxes) == 3
    assert all(east - west < 0.1 and north - south < 0.1 for west, south, east, north in boxes)
    reads = [(request.path, request.headers["Range"]) for request in stac.requests("red")]
    assert len(reads) == len(set(reads)) <= 9 * 4

    outcome, images = cut(stac)
    assert (outcome.patches, list(outcome.failed)) == (25, ["plot_4", "plot_20"])
    assert "cloud covers the whole site" in outcome.failed["plot_4"]
    for name, image in images.items():
        np.testing.assert_allclose(image, reflectance(plots[name]), 1e-6)


def test_cutting_chooses_dates_by_site_and_follows_an_area_or_other_sites(stac):
    plots = serve_plots(stac, 8, 2)
    fetch(stac, write_plots(stac.folder, plots), output=NATIVE)
    renamed = {"a": plots["plot_3"], "b": plots["plot_4"]}
    far = {"far": plots["plot_4"]._replace(row=5000)}
    outcome, images = cut(stac, sites=write_plots(stac.folder, renamed | far))
    assert outcome.failed == {"far": "No site of scenes lies there."}
    for name, plot in renamed.items():
        np.testing.assert_allclose(images[name], reflectance(plot), 1e-6)

    # The area holds all of plot_1, and 30 columns of plot_3.
    region = write_vectors(stac.folder / "region.gpkg", [pixels(0, 0, 118, 80)], CRS)
    outcome, images = cut(stac, "part", region={"path": region})
    assert (sorted(images), outcome.failed) == (["plot_1", "plot_3"], {})
    with pytest.raises(InputError, match="misses all the sites"):
        cut(stac, "none", region=degree_box(900, 900, 990, 990))

    one = make(
        stac.folder, "one", imagery=ARCHIVE | {"site": "plot_2"}, sampler={"patch_size": PIXELS}
    )
    np.testing.assert_allclose(
        core.open_dataset(one.folder)[0]["image"], reflectance(plots["plot_2"]), 1e-6
    )


def test_stacks_and_pairs_have_the_same_bands_in_all_sites(stac):
    plots = serve_plots(stac, 6, 2)
    fetch(stac, write_plots(stac.folder, plots), time={"start_date": "2023-06-01"}, **CLEAREST)
    keys = {"step": "month", "fill": "none", "bands": ["red"]}
    _, images = cut(stac, imagery=ARCHIVE | keys)
    assert len(images) == 6
    for name, image in images.items():
        month = DAYS.index(plots[name].clear_scene.item["properties"]["datetime"][:10])
        assert [not np.isnan(band).all() for band in image] == [n == month for n in range(3)]

    fetch(stac, write_plots(stac.folder, plots), name="all")
    pair = [
        {"name": n, "type": "archive", "path": "all", "date": d}
        for n, d in (("before", "2023-06"), ("after", "2023-08"))
    ]
    spots = [plot.point.buffer(0.001) for plot in plots.values()]
    labels = {"path": write_vectors(stac.folder / "change.gpkg", spots, "EPSG:4326")}
    sampler = {"patch_size": PIXELS, "max_empty_ratio": 1}
    outcome = make(
        stac.folder, "pairs", task="change", imagery=pair, labels=labels, sampler=sampler
    )
    assert (outcome.patches, outcome.failed) == (6, {})


def test_composites_share_their_reads(stac):
    plots = serve_plots(stac, 8, 2, always_cloudy=[5])
    fetched = fetch(stac, write_plots(stac.folder, plots), temporal_mode="composite")
    assert fetched.empty_sites == {"plot_5": "its scenes are all cloud or NoData there"}
    reads = [(request.path, request.headers["Range"]) for request in stac.requests("red")]
    assert len(reads) == len(set(reads))
    outcome, images = cut(stac)
    assert list(outcome.failed) == ["plot_5"]
    for name, image in images.items():  # the upper half is clear on one date only
        np.testing.assert_allclose(image[:, :32], reflectance(plots[name])[:, :32], 1e-6)


def test_sites_take_their_dates_from_a_field(stac):
    scenes = [
        sentinel(stac, day, bands=["red", "nir"])
        for day in ("2021-12-25", "2022-01-04", "2023-08-13")
    ]
    points = [pixels(100, 100, 102, 102).centroid] * 4
    dates = {"winter": "2022-01-02", "summer": "2023-08", "undated": None, "early": "2019"}
    path = write_vectors(
        stac.folder / "plots.gpkg", points, CRS, plot=list(dates), seen=list(dates.values())
    )
    sites = {"path": path, "name_field": "plot", "size": 640, "date_field": "seen"}
    fetched = fetch(stac, sites, time=None, **CLEAREST)

    assert {row["grid"]: row["itemId"] for row in rows(fetched)} == {
        "winter": scenes[1].id,
        "summer": scenes[2].id,
    }
    assert fetched.empty_sites == {
        "undated": "its date is empty",
        "early": "no scene covers it in its dates",
    }
    searched = sorted({request.json["datetime"][:10] for request in stac.requests("search")})
    assert searched == ["2019-01-01", "2021-12-18", "2023-08-01"]
    again = core.fetch_scenes(core.load_request(fetched.folder / "request.yaml"))
    assert (again.new, again.counts, again.empty_sites) == (0, fetched.counts, fetched.empty_sites)

    # A corrected date replaces the old one, though that scene stays in the archive.
    path.unlink()
    write_vectors(path, points[:1], CRS, plot=["winter"], seen=["2023-08-20"])
    assert fetch(stac, sites, time=None, **CLEAREST).new == 1
    _, images = cut(stac)
    assert np.array_equal(images["winter"], images["summer"])


@pytest.mark.parametrize(
    ("values", "first", "last"),
    [
        ([date(2023, 8, 16)], "2023-08-01", "2023-08-31"),
        ([np.datetime64("2023-08-16T09:30:00.000")], "2023-08-01", "2023-08-31"),
        (["2023/8/16 09:30"], "2023-08-01", "2023-08-31"),
        (["16.08.2023"], "2023-08-01", "2023-08-31"),
        ([20230816], "2023-08-01", "2023-08-31"),
        ([2023.0], "2023-01-01", "2023-12-31"),
        (["2024-02"], "2024-02-01", "2024-02-29"),
        (["2022-11-05", "2023-03"], "2022-11-05", "2023-03-31"),
        (["03/04/2023"], "year first", None),
        (["2023-02-30"], "year first", None),
        (["2023", "2022"], "end before they start", None),
    ],
)
def test_dates_as_users_write_them(values, first, last):
    fields = dict(zip(("date_field", "end_field"), ("a", "b")[: len(values)], strict=False))
    site = FeatureSite("plot", "", None, "", None, dict(zip("ab", values, strict=False)))
    settings = RequestSites(path=None, **fields)
    if last:
        assert tuple(map(str, site_days(site, settings))) == (first, last)
    else:
        with pytest.raises(InputError, match=first):
            site_days(site, settings)


def test_archive_grows_by_sites_and_keeps_the_old_place_of_a_moved_one(stac):
    plots = serve_plots(stac, 9, 1)
    first = dict(list(plots.items())[:4])
    fetch(stac, write_plots(stac.folder, first), **CLEAREST)
    later = {"plot_0": plots["plot_8"], "plot_1": plots["plot_1"], "plot_4": plots["plot_4"]}
    sites = write_plots(stac.folder, later)
    request = core.load_request(stac.request(**request_keys(stac, sites, **CLEAREST)))
    assert (
        "  sentinel2: 3 sites of up to 64 x 64 pixels of 10 m in EPSG:32632"
        in plan_fetch(request, Host()).lines
    )
    fetched = core.fetch_scenes(request)

    assert (fetched.new, fetched.counts["acquired"]) == (2, 6)
    assert fetched.warnings[0].startswith("These sites were moved: plot_0. The scenes")
    assert sorted(fetched.folder.rglob("*_bands.tif")) == sorted(paths(fetched))
    _, images = cut(stac)
    for name, plot in (first | later).items():
        np.testing.assert_allclose(images[name], reflectance(plot), 1e-6)
    assert core.fetch_scenes(core.load_request(fetched.folder / "request.yaml")).new == 0

    # Moved back, it has its old scene again.
    assert fetch(stac, write_plots(stac.folder, first), **CLEAREST).new == 0
    _, images = cut(stac, "back")
    assert sorted(images) == [f"plot_{number}" for number in range(5)]
    np.testing.assert_allclose(images["plot_0"], reflectance(plots["plot_0"]), 1e-6)


@pytest.mark.parametrize("keys", [CLEAREST, {"temporal_mode": "composite"}])
def test_renamed_sites_keep_their_downloads(stac, keys):
    plots = serve_plots(stac, 4, 1)
    a, b, c, d = plots.values()
    files = set(paths(fetch(stac, write_plots(stac.folder, {"a": a, "b": b, "c": c}), **keys)))
    reads = len(stac.requests("red"))
    for layer in ({"b": a, "a": b, "north": c}, {"north": c}):  # the last is like a selection
        fetched = fetch(stac, write_plots(stac.folder, layer), **keys)
        assert (fetched.new, fetched.warnings, set(paths(fetched))) == (0, [], files)
    assert len(stac.requests("red")) == reads

    fetched = fetch(stac, write_plots(stac.folder, {"c": d}), **keys)
    assert (fetched.new, core.open_archive(fetched.folder).verify()) == (1, [])
    _, images = cut(stac)
    for name, plot in {"b": a, "a": b, "north": c, "c": d}.items():
        np.testing.assert_allclose(images.pop(name)[:, :32], reflectance(plot)[:, :32], 1e-6)
    assert not images


@pytest.mark.parametrize("writes", range(1, 6))
def test_a_run_that_is_killed_while_renaming_gives_no_site_the_scenes_of_another(
    stac, monkeypatch, writes
):
    def write_and_die(*arguments, **keywords):
        write_atomic(*arguments, **keywords)
        if next(counter) == writes:
            raise SystemExit

    a, b, c, d = list(serve_plots(stac, 4 * len(DAYS), 1).values())[:: len(DAYS)]  # of one date
    folder = fetch(stac, write_plots(stac.folder, {"a": a, "b": b, "c": c}), **CLEAREST).folder
    # As after a killed run, the rows are in the journal.
    shutil.copyfile(folder / store.ITEMS_NAME, folder / store.JOURNAL_PATH)
    (folder / store.ITEMS_NAME).write_text("")
    later, counter, write_atomic = {"a": b, "b": a, "c": d}, count(1), store.write_atomic
    sites = write_plots(stac.folder, later)
    with monkeypatch.context() as patch:
        patch.setattr(store, "write_atomic", write_and_die)
        with pytest.raises(SystemExit):
            fetch(stac, sites, **CLEAREST)

    fetched = fetch(stac, sites, **CLEAREST)
    _, images = cut(stac)
    for name, plot in later.items():
        np.testing.assert_allclose(images[name], reflectance(plot), 1e-6)
    assert (fetched.new, fetched.counts["acquired"]) == (1, 4)
    assert list(folder.glob("*.jsonl")) == [folder / store.ITEMS_NAME]


def test_each_plot_is_labelled_by_its_own_survey(stac):
    for day in ("2022-07-03", "2023-07-03", "2023-07-13"):
        sentinel(stac, day, side=128, bands=["red", "nir"])
    here, beside = (pixels(x, 50, x + 2, 52).centroid for x in (50, 60))
    columns = {
        "plot": ["early", "late", "last_year", "neighbour"],
        "seen": ["2023-07-03", "2023-07-13", "2022-07-03", "2023-07-03"],
        "crop": ["wheat", "rice", "maize", "barley"],
        "biomass": [1.0, 2.0, 3.0, 4.0],
    }
    path = write_vectors(stac.folder / "plots.gpkg", [here, here, here, beside], CRS, **columns)
    sites = {"path": path, "name_field": "plot", "size": 640, "date_field": "seen"}
    fetched = fetch(stac, sites, time=None, **CLEAREST)
    core.fetch_scenes(core.load_request(fetched.folder / "request.yaml"))

    def targets(task, field):
        labels = {"path": path, "label_field": field, "buffer": {"point": 30}}
        dataset = core.open_dataset(cut(stac, task, task=task, labels=labels)[0].folder)
        return dataset, {sample["site"]: sample["target"] for sample in dataset}

    dataset, classes = targets("classification", "crop")
    assert [dataset.classes[int(classes[name])] for name in columns["plot"]] == columns["crop"]
    _, values = targets("regression", "biomass")
    assert [values[name][32, 32] for name in columns["plot"]] == columns["biomass"]
    assert (np.nanmax(values["early"]), np.nanmax(values["last_year"])) == (4, 3)


def fetch_two_surveys(stac):
    """Fetch one site of 2023. Return labels in which a field of 2022 lies partly under its own."""
    sentinel(stac, "2023-07-03", side=128, bands=["red", "nir"])
    point = pixels(31, 31, 33, 33).centroid
    plots = write_vectors(stac.folder / "plots.gpkg", [point], CRS, seen=["2023-07-03"])
    fetch(stac, {"path": plots, "size": 640, "date_field": "seen"}, time=None, **CLEAREST)
    fields = [pixels(10, 10, 20, 20), pixels(30, 10, 40, 20), pixels(15, 10, 35, 30)]
    columns = {
        "seen": ["2023-07-03", "2023-07-05", "2022-07-03"],
        "crop": ["wheat", "fallow", "wheat"],
        "biomass": [1.0, 2.0, 3.0],
    }
    unknown = np.zeros((PIXELS, PIXELS), bool)
    unknown[10:20, 20:30] = unknown[20:30, 15:35] = True
    return {"path": write_vectors(stac.folder / "fields.gpkg", fields, CRS, **columns)}, unknown


@pytest.mark.parametrize("unmapped", ["auto", "background"])
def test_ground_under_a_feature_of_another_date_is_unknown(stac, unmapped):
    layer, unknown = fetch_two_surveys(stac)
    crops = layer | {"label_field": "crop", "classes": {"wheat": 1}, "unmapped": unmapped}

    def sample(task, labels=crops, **keys):
        outcome, _ = cut(stac, task, task=task, labels=labels, **keys)
        assert outcome.skipped["features_of_other_dates"] == 1
        assert "features_without_class" not in outcome.skipped
        return core.open_dataset(outcome.folder)[0]

    expected = np.where(unknown, 255, 0)  # the site's own fallow is background
    expected[10:20, 10:20] = 1
    np.testing.assert_array_equal(sample("segmentation")["target"], expected)

    biomass = layer | {"label_field": "biomass", "unmapped": unmapped}
    values = sample("regression", biomass, regression={"background": 0})["target"]
    np.testing.assert_array_equal(np.isnan(values), unknown)

    for task in ("detection", "instance"):
        objects = sample(task)
        np.testing.assert_array_equal(np.isnan(objects["image"][0]), unknown)
        assert np.asarray(objects["target"]["boxes"]).tolist() == [[10, 10, 20, 20]]

    sample("classification")
    (entry,) = manifest(stac.folder / "classification/sites/site_1")["patches"]
    assert entry["summary"]["class_coverage"] == {"1": pytest.approx(100 / (~unknown).sum())}


def test_the_copy_of_a_scratch_layer_keeps_its_dates(stac):
    class ScratchHost(Host):
        def read_features(self, ref, fields):
            return replace(read_features(ref, fields, Host()), from_file=False)

    layer, unknown = fetch_two_surveys(stac)
    keys = {"imagery": ARCHIVE, "sampler": {"patch_size": PIXELS}, "labels": layer}
    recipe = core.load_recipe(write_recipe(stac.folder, keys))
    make_dataset(prepare(recipe, ScratchHost(), "resume"))
    layer["path"].unlink()
    outcome = core.generate(core.load_recipe(stac.folder / "out/recipe.yaml"), overwrite=True)
    np.testing.assert_array_equal(core.open_dataset(outcome.folder)[0]["target"] == 255, unknown)


def test_a_polygon_smaller_than_a_pixel_gets_that_pixel(stac):
    scene = sentinel(stac, "2023-08-13", side=128, bands=["red", "nir"])
    shapes = [pixels(50.1, 50.1, 50.4, 50.4), pixels(70.3, 20, 70.7, 60)]
    path = write_vectors(stac.folder / "plots.gpkg", shapes, CRS, biomass=[1.0, 2.0])
    fetch(stac, {"path": path}, **CLEAREST)
    outcome, images = cut(stac)
    assert (outcome.patches, outcome.failed) == (2, {})
    assert images["site_1"][0, 0, 0] == pytest.approx(scene.arrays["red"][50, 50] / 10_000)

    labels = {"path": path, "label_field": "biomass"}
    outcome, images = cut(stac, "values", task="regression", labels=labels)
    assert list(images) == ["site_2"]
    assert "smaller or narrower than a pixel" in outcome.failed["site_1"]
    with pytest.raises(PatchmillError, match="fills under 50% of a patch of 64 pixels"):
        cut(stac, "classes", task="classification", labels=labels)


def test_a_site_outside_landsat_ard_stops_no_other(stac):
    ard(stac, "2023-08-13")
    inside = shapely.Point(H003V004[0] + 3000, H003V004[1] - 3000)
    points = [*in_crs(np.array([inside]), "EPSG:4326", CONUS), shapely.Point(15, 47)]
    sites = {"path": write_vectors(stac.folder / "plots.gpkg", points, "EPSG:4326"), "size": 960}
    keys = request_keys(stac, sites, provider="usgs_ard", sensors=["landsat"])
    plan = plan_fetch(core.load_request(stac.request(**keys)), Host())
    assert "1 site of up to 32 x 32 pixels" in plan.lines[1]
    assert "site_2: no scene covers it" in plan.warnings[-1]

    keys["sites"]["path"] = write_vectors(stac.folder / "abroad.gpkg", points[1:], "EPSG:4326")
    with pytest.raises(RecipeError, match="outside Landsat ARD"):
        plan_fetch(core.load_request(stac.request(**keys)), Host())


@pytest.mark.parametrize("provider", ["gee", "local"])
def test_sites_from_earth_engine_and_downloaded_products(stac, request, provider):
    if provider == "gee":
        engine = request.getfixturevalue("engine")
        engine.add_scene(scene := sentinel(stac, "2023-07-05", side=64))
        options, red = {"stac_url": engine.url, "gee_project": PROJECT}, scene.arrays["red"]
    else:
        write_safe(stac.folder / "downloads")
        options, red = {"path": "downloads"}, ground("B04")
    points = [pixels(x, 31, x + 2, 33).centroid for x in (31, 20_000)]
    write_vectors(stac.folder / "plots.gpkg", points, CRS)
    keys = {
        "version": 1,
        "provider": provider,
        "provider_options": options,
        "sensors": ["sentinel2"],
        "sites": {"path": "plots.gpkg", "size": 160},
        "time": {"start_year": 2023, "end_year": 2023},
        "output": {"dir": "scenes", "bands": ["red"]},
    }
    (path := stac.folder / "request.yaml").write_text(json.dumps(keys))
    assert list(core.fetch_scenes(core.load_request(path)).empty_sites) == ["site_2"]
    _, images = cut(stac, sampler={"patch_size": 16})
    np.testing.assert_allclose(images["site_1"][0], red[24:40, 24:40] / 10_000, atol=1e-6)


def test_radar_sites_share_one_orbit_direction(stac):
    scenes = [radar(stac, day) for day in ("2023-07-03", "2023-07-15")]
    radar(stac, "2023-07-04", "descending")
    points = [pixels(x, x, x + 2, x + 2).centroid for x in (39, 79)]
    path = write_vectors(stac.folder / "plots.gpkg", points, CRS, seen=["2023-07-04", "2023-07-16"])
    keys = {"provider": "stac", "sensors": ["sentinel1"], "output": {"bands": ["vv"]}, "time": None}
    request = request_keys(stac, {"path": path, "size": 640, "date_field": "seen"}, **keys)
    request["provider_options"]["collection"] = "sentinel-1-rtc"
    stac.fetch(**request)
    _, images = cut(stac)
    for name, scene, start in zip(("site_1", "site_2"), scenes, (8, 48), strict=True):
        expected = scene.arrays["vv"][start : start + PIXELS, start : start + PIXELS]
        np.testing.assert_array_equal(images[name][0], expected)


def test_a_damaged_scene_fails_only_its_sites_and_is_resumed(stac):
    plots = serve_plots(stac, 24, 2)
    sites, scene = write_plots(stac.folder, plots), plots["plot_0"].clear_scene
    stac.fail(f"{scene.id}/nir", Response(404), times=1)
    keys = CLEAREST | {"max_attempts": 1, "max_consecutive_failures": 2}
    fetched = fetch(stac, sites, **keys)
    assert list(fetched.empty_sites) == [n for n, p in plots.items() if p.clear_scene is scene]
    assert "its download failed (band nir" in fetched.empty_sites["plot_0"]
    assert (fetched.complete, len(fetched.failures)) == (False, 1)
    fetched = fetch(stac, sites, retry_failed=True, **keys)
    assert (fetched.new, fetched.empty_sites, fetched.complete) == (4, {}, True)


def test_a_site_takes_one_tile_of_its_own_zone(stac):
    corner = 730_000, 5_200_020  # just inside zone 33, which starts at 12 degrees east
    (point,) = in_crs(np.array([shapely.Point(733_000, 5_197_000)]), CRS, "EPSG:32632")
    own = round(point.x / 20) * 20 - 3000, round(point.y / 20) * 20 + 3000
    sentinel(stac, "2023-08-13", tile="32TQT", crs="EPSG:32632", corner=corner)
    twins = [sentinel(stac, "2023-08-13", tile=tile, corner=own) for tile in ("33TTM", "33TTN")]
    sites = {"path": write_vectors(stac.folder / "plots.gpkg", [point], CRS), "size": 640}
    fetched = fetch(stac, sites)
    assert [(row["grid"], row["itemId"]) for row in rows(fetched, None)] == [
        ("site_1", twins[1].id)
    ]
    assert "Records that no site needs: 2" in fetched.lines


def test_point_at_a_pixel_centre_is_cut_on_the_square_that_was_fetched(stac):
    sentinel(stac, "2023-08-13")
    points = [shapely.Point(WEST + 10 * n + 5, NORTH - 10 * n - 5) for n in range(50, 550, 61)]
    sites = {"path": write_vectors(stac.folder / "plots.gpkg", points, CRS), "size": 640}
    fetch(stac, sites)
    for output, keys in (("default", {}), ("stated", {"sites": sites})):
        outcome, images = cut(stac, output, **keys)
        assert outcome.patches == len(points)
        assert not np.isnan(list(images.values())).any()


def test_scattered_polygons_become_sites_unless_the_archive_has_one_grid(stac, monkeypatch):
    plots = serve_plots(stac, 2, 2)
    square = pixels(8, 8, 8 + PIXELS, 8 + PIXELS)
    shapes = [degrees(square, plot.crs) for plot in plots.values()]
    keys = {
        "aoi": {"path": write_vectors(stac.folder / "area.gpkg", shapes, "EPSG:4326")}
    } | CLEAREST
    fetched = stac.fetch(**keys)
    assert fetched.lines[0].startswith("2 of 2 sites")
    assert core.fetch_scenes(core.load_request(fetched.folder / "request.yaml")).new == 0
    for output, region in (("default", {}), ("stated", {"region": keys["aoi"]})):
        _, images = cut(stac, output, **region)
        for image, plot in zip(map(images.get, ("site_1", "site_2")), plots.values(), strict=True):
            np.testing.assert_allclose(image, reflectance(plot), 1e-6)

    with monkeypatch.context() as patch:  # as Patchmill 0.1 fetched them
        patch.setattr(existing, "with_scattered_sites", lambda area: area)
        stac.fetch("old", **keys, time={"start_date": "2023-06-01", "end_date": "2023-06-30"})
    grown = stac.fetch("old", **keys, time={"start_date": "2023-07-01", "end_date": "2023-07-31"})
    assert (grown.new, {row["grid"] for row in rows(grown)}) == (2, {"aoi_32632", "aoi_32633"})


def test_which_polygons_count_as_scattered():
    def count(*corners, side=0.005):
        boxes = [shapely.box(x, y, x + side, y + side) for x, y in corners]
        return len(scattered_parts(shapely.union_all(boxes)))

    assert count((15, 47), (15.05, 47.05)) == 0  # within a few kilometres
    assert count((15, 47), (15.6, 47), side=0.5) == 0  # two districts
    assert count(*((15 + n / 100, 47 + n / 100) for n in range(50))) == 0  # a chain of fields
    assert count((179.995, -17), (-180, -17)) == 0
    assert count((15, 47), (15.007, 47), (15.5, 47.3), (-70, -30)) == 3


def test_requests_that_cannot_work(stac):
    sites = write_plots(stac.folder, serve_plots(stac, 1, 1, always_cloudy=[0]))
    for keys, message in (
        ({"aoi": {"path": sites["path"]}}, "aoi, or many places as sites"),
        ({"time": None}, "time: give one of these"),
        ({"sites": sites | {"margin_days": 5}}, "need a date_field"),
    ):
        with pytest.raises(RecipeError, match=message):
            stac.fetch(**request_keys(stac, sites) | keys)
    with pytest.raises(EmptyError, match="plot_0: all its scenes are left out"):
        fetch(stac, sites, filters={"max_cloud_percent": 20})

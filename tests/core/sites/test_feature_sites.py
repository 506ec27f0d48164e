"""`sites` with a layer of points or polygons."""

import numpy as np
import pytest
import shapely
from rasterio import Affine

from patchmill import core
from patchmill.core.dataset.site_names import unique_names
from patchmill.core.errors import PatchmillError
from patchmill.core.grid import Grid
from patchmill.core.host import Features, Host
from patchmill.core.jobs import make_dataset, prepare
from patchmill.core.vector.sites import square_window
from support import tiles
from support.inputs import CRS, box, noise, write_raster, write_vectors
from support.places import (
    RECIPE,
    SIDE,
    first_patches,
    in_degrees,
    listing,
    splits_by_site,
    write_image,
    write_places,
)
from support.running import edit_json, make, manifest, write_recipe
from support.sites import run_cli, splits_of

PLOTS = RECIPE | {"sites": {"path": "plots.gpkg", "name_field": "plot", "size": 32}}


def write_plots(folder, plots):
    (folder / "plots.gpkg").unlink(missing_ok=True)
    write_vectors(folder / "plots.gpkg", list(plots.values()), "EPSG:4326", plot=list(plots))


def test_squares_have_exact_sizes_and_unwarped_pixels(tmp_path):
    write_places(tmp_path, 3)
    centres = {"a": (20.3, 19.6, 0), "ไม้/1": (21.49, 17, 1), "bare": (45, 45, 2), "far": (5, 5, 8)}
    write_plots(
        tmp_path, {k: in_degrees(shapely.Point(x, y), n) for k, (x, y, n) in centres.items()}
    )
    outcome, patches = make(tmp_path, **PLOTS), first_patches(tmp_path / "out")
    assert (outcome.patches, list(outcome.failed)) == (3, ["far"])
    assert outcome.skipped == {"features_off_imagery": 1}
    for name, number, left, top in (("a", 0, 4, 4), ("ไม้_1", 1, 5, 1), ("bare", 2, 29, 29)):
        image = noise(shape=(SIDE, SIDE), seed=number)[:, top : top + 32, left : left + 32]
        assert np.array_equal(patches[name]["image"], image)
    assert not patches["bare"]["target"].any()
    for run in (outcome, make(tmp_path, **PLOTS, update=True)):
        assert "Sites that show only background: 1 (bare)" in run.lines
        assert "No patch holds a label" not in "".join(run.warnings)
    (failed,) = listing(tmp_path / "out")["failed"]
    assert shapely.Polygon(failed["outline"]).contains(in_degrees(shapely.Point(5, 5), 8))

    centres["a"] = 27, 30, 0
    write_plots(
        tmp_path, {k: in_degrees(shapely.Point(x, y), n) for k, (x, y, n) in centres.items()}
    )
    assert make(tmp_path, **PLOTS, update=True).patches == 3
    moved = noise(shape=(SIDE, SIDE))[:, 14:46, 11:43]
    assert np.array_equal(first_patches(tmp_path / "out")["a"]["image"], moved)


def write_points_on_one_image(folder, **columns):
    """Return a recipe whose points are both its sites and its labels."""
    write_raster(folder / "image.tif", noise(shape=(200, 200)))
    points = [box(n - 1, n - 1, n + 1, n + 1).centroid for n in (50, 100, 150)]
    write_vectors(folder / "plots.gpkg", points, CRS, **columns)
    return {
        "imagery": {"type": "geotiff", "path": "image.tif"},
        "sites": {"path": "plots.gpkg", "size": 32},
        "sampler": {"patch_size": 32},
        "labels": {"path": "plots.gpkg", "label_field": "crop", "buffer": {"point": 4}},
    }


@pytest.mark.parametrize(
    ("crop", "buffer", "message"),
    [("rye", None, "Lines or points have no width"), ("a\tb", {"point": 4}, "'a.tb' cannot name")],
)
def test_an_error_in_the_label_settings_stops_the_job_once(tmp_path, crop, buffer, message):
    keys = write_points_on_one_image(tmp_path, crop=[crop, "oats", "oats"])
    keys["labels"]["buffer"] = buffer
    sites = [box(n, n, n + 32, n + 32) for n in (34, 84, 134, 500)]  # the last has its own error
    keys["sites"] = {"path": write_vectors(tmp_path / "sites.gpkg", sites, CRS)}
    with pytest.raises(PatchmillError, match=f"^{message}") as raised:
        make(tmp_path, task="classification", **keys)
    assert "\n" not in str(raised.value)
    assert not (tmp_path / "out").exists()


def test_a_patch_far_larger_than_the_sites_names_their_size(tmp_path):
    keys = write_points_on_one_image(tmp_path, crop=["rye", "oats", "oats"])
    advice = "A patch size of 32 would fit them."
    assert advice not in "".join(make(tmp_path, "fitting", **keys).warnings)
    assert advice in "".join(make(tmp_path, **keys | {"sampler": {"patch_size": 128}}).warnings)


def test_plots_keep_their_splits_when_renamed_moved_or_lost_to_cloud(tmp_path):
    write_places(tmp_path)
    plots, out = {f"n{n}": in_degrees(shapely.Point(20, 20), n) for n in range(6)}, tmp_path / "out"
    write_plots(tmp_path, plots)
    make(tmp_path, **PLOTS)
    run_cli("review", out, "--reject", "n1__patch_0000000.png")
    splits = splits_by_site(out)
    for old in ("n1", "n4", "n5"):
        plots[f"{old}b"], splits[f"{old}b"] = plots.pop(old), splits.pop(old)
    plots["n0"] = in_degrees(shapely.Point(25, 25), 0)
    write_plots(tmp_path, plots)
    make(tmp_path, **PLOTS, update=True, overwrite=True)
    assert splits_by_site(out) == splits
    assert "n1b" not in first_patches(out)

    write_image(tmp_path, 2, np.zeros((3, SIDE, SIDE), "uint8"), nodata=0)
    assert list(make(tmp_path, **PLOTS, update=True).failed) == ["n2"]
    del splits["n2"]
    assert splits_by_site(out) == splits


def test_a_new_plot_between_two_splits_costs_the_earlier_plots_nothing(tmp_path):
    write_places(tmp_path, 1)
    plots = {n: in_degrees(shapely.Point(x, 16), 0) for n, x in (("a", 16), ("b", 48))}
    write_plots(tmp_path, plots)
    make(tmp_path, **PLOTS)
    edit_json(
        tmp_path / "out/collection.json",
        lambda keys: [keys["sites"][n].update(split=to) for n, to in enumerate(("test", "train"))],
    )
    write_plots(tmp_path, plots | {"between": in_degrees(shapely.Point(32, 40), 0)})
    make(tmp_path, **PLOTS, update=True)
    expected = {"a__patch_0000000.png": "test", "b__patch_0000000.png": "train"}
    assert splits_of(tmp_path / "out") == expected


def test_ground_beyond_a_polygon_is_unknown(tmp_path):
    write_places(tmp_path, 1)
    write_plots(tmp_path, {"a": in_degrees(shapely.Polygon([(4, 4), (24, 4), (4, 24)]), 0)})
    make(tmp_path, **PLOTS)
    target = first_patches(tmp_path / "out")["a"]["target"]
    assert (target[2, 2], target[6, 6], target[15, 15], target[30, 30]) == (0, 1, 255, 255)


def test_a_wide_line_beside_a_site_is_drawn(tmp_path):
    write_raster(tmp_path / "images/a.tif", noise(shape=(SIDE, SIDE)))
    line = shapely.LineString([(499_980, 5_790_000), (499_980, 5_810_000)])
    write_vectors(tmp_path / "labels.gpkg", [line], width=[50])
    make(tmp_path, **RECIPE | {"labels": {"path": "labels.gpkg", "buffer": {"field": "width"}}})
    assert first_patches(tmp_path / "out")["a"]["target"].sum() == 5 * 32


def test_squares_on_web_tiles(tmp_path):
    points = [shapely.Point(250, 260), shapely.Point(900.2, 700.4)]
    tiles.write_tile_labels(tmp_path / "plots.gpkg", points, plot=["a", "b"])
    with tiles.TileServer() as server:
        make(tmp_path, sites=PLOTS["sites"], imagery=server.imagery(), sampler={"patch_size": 96})
    for name in "ab":
        source = manifest(tmp_path / "out/sites" / name)["sources"][0]
        assert source["width"] == source["height"] == 88  # of 0.365 m on the ground
    expected = tiles.positions(tiles.Y * 256 + 216, tiles.X * 256 + 206, 88, 88).transpose(2, 0, 1)
    assert np.array_equal(first_patches(tmp_path / "out")["a"]["image"][:, :88, :88], expected)


def test_layers_that_no_file_holds_are_read_once_and_saved(tmp_path):
    class Scratch(Host):
        def read_features(self, ref, fields):
            reads.append(ref.path.name)
            shapes, columns = layers[ref.path.name]
            wkb = shapely.to_wkb(shapes).tolist()
            return Features(ref.path.stem, CRS, wkb, [None, None], columns, from_file=False)

    write_raster(tmp_path / "images/a.tif", noise())
    reads, layers = (
        [],
        {
            "plots.gpkg": ([box(0, 0, 32, 32), box(99, 0, 131, 32)], {"plot": [7, 8]}),
            "labels.gpkg": ([box(5, 5, 9, 9), box(105, 5, 109, 9)], {"kind": ["a", "b"]}),
        },
    )
    make_dataset(
        prepare(core.load_recipe(write_recipe(tmp_path, PLOTS, "out")), Scratch(), "resume")
    )
    assert sorted(reads) == ["labels.gpkg", "plots.gpkg"]
    again = core.generate(core.load_recipe(tmp_path / "out/recipe.yaml"))
    assert "2 patches from 2 sites" in again.lines[0]
    assert "already complete" in again.lines[0]


def test_sites_that_all_miss_the_imagery_are_compared_with_it(tmp_path):
    write_places(tmp_path, 1)
    write_plots(tmp_path, {"a": shapely.Point(4, 52), "b": shapely.Point(4, 53)})
    with pytest.raises(core.EmptyError, match=r"a, b: No imagery lies there.\n.*check both CRSs"):
        make(tmp_path, **PLOTS)


@pytest.mark.parametrize(("size", "cause"), [(None, "holds points"), (0.005, "is in metres")])
def test_points_need_a_size_in_metres(tmp_path, size, cause):
    write_plots(tmp_path, {"a": shapely.Point(3, 52)})
    with pytest.raises(core.InputError, match=rf"(?=.*sites\.size).*{cause}"):
        make(tmp_path, **PLOTS | {"sites": {"path": "plots.gpkg", "size": size}})


@pytest.mark.parametrize(("crs", "x", "y"), [("EPSG:5070", -2e6, 3e6), (CRS, 170_000, 0)])
def test_a_square_is_size_over_resolution_pixels_off_the_central_meridian(crs, x, y):
    grid = Grid(crs, tuple(Affine(10, 0, x, 0, -10, y))[:6], 10_000, 10_000)
    assert square_window(grid, np.array([(x + 50_004.0, y - 50_007)]), 6400).shape == (640, 640)


def test_names_are_safe_unique_and_stable():
    texts = ["a b", "A_b", "a_b_2", "../..", "NUL", "Zürich", "हिन्दी", "=1 ❤️"]
    names = unique_names(texts, texts, {})
    assert names == ["a_b", "A_b_3", "a_b_2", "site", "NUL_site", "Zürich", "हिन्दी", "1"]
    assert unique_names(texts[1:], texts[1:], dict(zip(names, texts, strict=True))) == names[1:]

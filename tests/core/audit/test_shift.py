"""The audit finds planted shifts, and none where there is none to find."""

import json

import numpy as np
import pytest
import rasterio
import shapely
from pyogrio import raw
from rasterio import Affine
from rasterio.features import rasterize, sieve
from rasterio.features import shapes as trace

from patchmill.core.audit.run import Audit
from patchmill.core.audit.shift import tiles
from patchmill.core.crs import pixel_metres
from patchmill.core.dataset.manifest import Manifest
from patchmill.core.host import Host
from support.inputs import CRS, TRANSFORM, in_crs, noise, on_map, write_raster, write_vectors
from support.roofs import SIDE, moved, outlines, photo, write_town
from support.running import make, patchmill

ROOFS = {"path": "roofs.gpkg"}
PAIR = [{"type": "geotiff", "name": name, "path": f"{name}.tif"} for name in ("before", "after")]


def audit(folder, imagery="town.tif", labels=ROOFS, size=128, **keys):
    keys = {"sampler": {"patch_size": size}, "writer": {"image_format": "npy"}} | keys
    dataset = make(folder, imagery=imagery, labels=labels, overwrite=True, **keys)
    return Audit(dataset.folder, Host()).to_json()


def metres(shift):
    return shift["east"], shift["north"]


def messages(result, kind="shifted_labels"):
    return [finding["message"] for finding in result["findings"] if finding["kind"] == kind]


@pytest.mark.parametrize(
    ("move", "keys"),
    [
        ((3, 0), {}),
        ((-20, 20), {"task": "detection", "size": 32}),
        ((6.5, -13.25), {"task": "instance", "size": 400}),
        ((50, 4), {"sampler": {"patch_size": 96, "stride": 40}}),
    ],
)
def test_a_planted_shift_comes_back(tmp_path, move, keys):
    write_town(tmp_path, move)
    result = audit(tmp_path, **keys)
    assert metres(result["shift"]) == pytest.approx((-move[0], move[1]), abs=0.3)
    assert result["counts"]["shifted_labels"] == 1


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(1e-5, 0, 18, 0, -1e-5, 69)),
        ("EPSG:3857", Affine(1, 0, 2e6, 0, -1, 1e7)),
        ("EPSG:2263", Affine(2, 0, 1e6, 0, 2, 2e5)),  # in feet, with south at the top
        (CRS, TRANSFORM * Affine.rotation(50)),
    ],
)
def test_applying_the_estimate_leaves_no_shift_on_any_grid(tmp_path, crs, transform):
    write_town(tmp_path, (11, -7), transform, crs)
    found = audit(tmp_path)["shift"]
    result = audit(tmp_path, labels=ROOFS | {"shift": metres(found)})
    assert found["pixels"] > 8
    assert result["shift"]["pixels"] < 0.5
    assert not messages(result)


def test_the_command_names_the_total_shift_in_text_json_and_report(tmp_path):
    write_town(tmp_path, (9, -6))
    audit(tmp_path, labels=ROOFS | {"shift": [-4, 0]})
    folder, report = tmp_path / "out", tmp_path / "audit.html"
    text = patchmill("audit", folder, "--report", report)
    east, north = metres(json.loads(patchmill("audit", folder, "--json"))["shift"])
    assert (east, north) == pytest.approx((-5, -6), abs=0.3)
    for output in (text, report.read_text("utf-8")):
        assert f"Moving the labels {-east:g} m west and {-north:g} m south" in output
        assert f"labels.shift: [{east - 4:g}, {north:g}]" in output


@pytest.mark.parametrize("case", ["elsewhere", "noise", "blank", "rows", "stripes", "one", "far"])
def test_cannot_tell_without_one_clear_match(tmp_path, case):
    lattice = np.mgrid[-100:600:24, -100:600:24].reshape(2, -1)
    lines = np.cumsum(np.random.default_rng(0).uniform(15, 60, 12))
    shapes = {
        "rows": shapely.box(*lattice, *(lattice + 12)),
        "stripes": shapely.box(-99, lines, 999, lines + 7),
        "one": np.array([shapely.box(100, 100, 120, 130)]),
    }.get(case, outlines(1))
    image = {"noise": noise(shape=(SIDE, SIDE)), "blank": np.full((1, SIDE, SIDE), 9, "uint8")}
    write_raster(tmp_path / "town.tif", image.get(case, photo(shapes)))
    labels = {"elsewhere": outlines(2), "far": moved(shapes, 70, 0)}.get(case, moved(shapes, 5, 8))
    write_vectors(tmp_path / "roofs.gpkg", on_map(labels))
    result = audit(tmp_path)
    assert (result["shift"], messages(result)) == (None, [])


def test_the_edge_of_missing_imagery_is_no_match(tmp_path):
    shapes, values = outlines(1), noise(1, "float32", (SIDE, SIDE))
    values[:, rasterize(shapes, (SIDE, SIDE)) > 0] = np.nan
    write_raster(tmp_path / "town.tif", values)
    write_vectors(tmp_path / "roofs.gpkg", on_map(moved(shapes, 9, 9)))
    assert audit(tmp_path)["shift"] is None


def test_a_gap_in_one_step_of_a_stack_hides_no_shift(tmp_path):
    write_town(tmp_path, (9, 0))
    with rasterio.open(tmp_path / "town.tif") as town:
        step = town.read(out_dtype="float32")
    write_raster(tmp_path / "stack.tif", np.concatenate([step * np.nan, step]), nodata=np.nan)
    result = audit(tmp_path, {"type": "geotiff", "path": "stack.tif", "missing_if": "all_bands"})
    assert metres(result["shift"]) == pytest.approx((-9, 0), abs=0.3)


def test_a_shift_of_one_region_is_not_offered_for_all(tmp_path):
    shape = SIDE, 2 * SIDE
    shapes = outlines(1, shape)
    write_raster(tmp_path / "town.tif", photo(shapes, shape=shape))
    is_east = shapely.bounds(shapes)[:, 0] > SIDE
    write_vectors(tmp_path / "roofs.gpkg", on_map(np.where(is_east, moved(shapes, 0, 12), shapes)))
    result = audit(tmp_path)
    assert result["shift"] is None
    assert metres(result["shift_by_region"]["south-east"]) == pytest.approx((0, 12), abs=0.3)
    assert metres(result["shift_by_region"]["north-west"]) == pytest.approx((0, 0), abs=0.3)
    assert [text.split()[5] for text in messages(result)] == ["north-east", "south-east"]


@pytest.mark.parametrize("second", [8, -8])
def test_sites_on_different_grids_are_estimated_together_and_apart(tmp_path, second):
    grids = {"a": TRANSFORM, "b": TRANSFORM * Affine.translation(2000, 0) * Affine.scale(0.5)}
    labels = []
    for seed, ((name, transform), east) in enumerate(zip(grids.items(), (8, second), strict=True)):
        write_raster(tmp_path / f"images/{name}.tif", photo(outlines(seed)), transform)
        labels += list(moved(on_map(outlines(seed), transform), east, 0))
    write_vectors(tmp_path / "roofs.gpkg", labels)
    result = audit(tmp_path, "images", sites="files")
    assert metres(result["shift_by_region"]["b"]) == pytest.approx((-second, 0), abs=0.3)
    if second == 8:
        assert metres(result["shift"]) == pytest.approx((-8, 0), abs=0.3)
    else:
        assert result["shift"] is None
        assert result["findings"][-1]["patches"][0].startswith("b")
    assert len(messages(result)) == (1 if second == 8 else 2)


@pytest.mark.parametrize("move", [(0, 0), (4, -2)])
def test_the_dates_of_a_pair_and_each_ones_labels_are_checked(tmp_path, move):
    before = outlines(1)
    after = np.append(before[20:], outlines(2)[:20])
    write_raster(tmp_path / "before.tif", photo(before))
    write_raster(tmp_path / "after.tif", photo(moved(after, *move), seed=1))
    blocks = {
        key: {"path": write_vectors(tmp_path / f"{key}.gpkg", on_map(shapes))}
        for key, shapes in (("before", before), ("after", after))
    }
    result = audit(tmp_path, PAIR, None, task="change", change=blocks)
    assert metres(result["shift"]) == pytest.approx((0, 0), abs=0.3)
    assert metres(result["shift_after"]) == pytest.approx((move[0], -move[1]), abs=0.3)
    assert metres(result["date_shift"]) == pytest.approx((-move[0], move[1]), abs=0.3)
    assert len(messages(result, "shifted_dates")) == len(messages(result)) == any(move)


def test_few_of_many_small_patches_are_read(tmp_path, monkeypatch):
    write_town(tmp_path, (5, 5))
    reads, read_images = [], tiles.read_images
    monkeypatch.setattr(tiles, "read_images", lambda *args: reads.append(1) or read_images(*args))
    assert messages(audit(tmp_path, size=16, task="classification"))
    assert len(reads) <= tiles.MAX_READS < (SIDE // 16) ** 2


def real_labels(image, path):
    """Return a layer's shapes in an image's pixels, and the image's transform and CRS."""
    with rasterio.open(image) as dataset:
        transform, crs = dataset.transform, dataset.crs.to_wkt()
    meta, _, wkb, _ = raw.read(path)
    return on_map(in_crs(shapely.from_wkb(wkb), crs, meta["crs"]), ~transform), transform, crs


@pytest.mark.parametrize(
    ("pattern", "move"),
    [
        ("banepa/tiles/*.tif", (-20, 13)),
        ("kampala/ortho_rgba.tif", (7, -5)),
        ("atlanta/pan.tif", (16, 20)),
    ],
)
def test_real_buildings_planted_unshifted_and_misplaced(tmp_path, data, pattern, move):
    images = sorted(data.glob(pattern))[:4]
    path = data / pattern.split("/")[0] / "buildings.geojson"
    shapes, transform, crs = real_labels(images[0], path)

    def audit_of(name, labels):
        path = write_vectors(tmp_path / f"{name}.gpkg", on_map(labels, transform), crs)
        return audit(tmp_path, {"type": "geotiff", "path": images}, {"path": path}, 256)

    unshifted, planted = audit_of("own", shapes), audit_of("planted", moved(shapes, *move))
    assert (len(messages(unshifted)), len(messages(planted))) == (0, 1)
    # Atlanta's own labels are over a pixel off, which the estimate rightly includes.
    found = np.subtract(metres(planted["shift"]), metres(unshifted["shift"]))
    site = Manifest.load(tmp_path / "out")
    pixel = np.array(pixel_metres(site.grid, (0, 0)))
    assert found / pixel == pytest.approx((-move[0], move[1]), abs=0.7)
    misplaced = audit_of("misplaced", shapely.transform(shapes, np.fliplr))
    assert (misplaced["shift"], messages(misplaced)) == (None, [])


def test_real_land_cover_is_not_called_shifted(tmp_path, data):
    with rasterio.open(data / "raleigh/strata.tif") as strata:
        traced = trace(sieve(strata.read(1).astype("int16"), 20), transform=strata.transform)
        cover = [shapely.geometry.shape(shape) for shape, value in traced if value in (1, 6)]
        write_vectors(tmp_path / "cover.gpkg", cover, strata.crs.to_wkt())
    for path in (tmp_path / "cover.gpkg", data / "raleigh/landsat96_polygons.shp"):
        assert not messages(audit(tmp_path, data / "raleigh/landsat_multiband.tif", {"path": path}))

"""The model sees what `open_dataset` gives, from the dataset's own imagery or from any other."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio import Affine
from rasterio.enums import ColorInterp

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.merge.run import merge
from patchmill.core.prediction.imagery import open_scenes
from patchmill.core.prediction.neighbours import join_neighbours
from patchmill.core.prediction.training import Training
from patchmill.core.report import Report
from support.exports import SIZE, dataset, export, sources
from support.inputs import (
    CRS,
    HEIGHT,
    TRANSFORM,
    WIDTH,
    box,
    lon_lat_box,
    noise,
    write_raster,
    write_vectors,
)
from support.models import Recorder, per_pixel, read_features, read_map
from support.running import make, mapcv, write_recipe
from support.stacks import optical_radar_and_heights

COLOURS = "blue", "green", "red", "nir"


def named(*names):
    return {"edit": lambda tiff: setattr(tiff, "descriptions", names)}


def seen(data, *arguments, classes=4, **options):
    model = Recorder(classes)
    core.predict(data, model, "seen.tif", *arguments, overlap=0, overwrite=True, **options)
    return model


def first_image(data, **options):
    item = core.open_dataset(data, **options)[0]
    return np.concatenate(list(item["images"].values())) if "images" in item else item["image"]


@pytest.fixture
def deep(folder):
    """A dataset of four named bands of 16 bits, of which three are stretched."""
    write_raster(folder / "deep.tif", noise(4, "uint16"), **named(*COLOURS))
    imagery = {"path": "deep.tif", "bands": [3, 2, 1], "stretch": {}}
    return dataset(folder, "segmentation", imagery=imagery)


@pytest.mark.parametrize(
    "keys",
    [
        {"imagery": {"path": "deep.tif", "bands": [4, 1]}},
        {"imagery": {"path": "deep.tif", "bands": [2], "stretch": {}}},  # stored as a grey PNG
        {"imagery": {"path": "deep.tif", "scale": 1e-4, "bands": ["red", "ndvi"]}},
        {"imagery": "rgb.tif", "grid": {"crs": "EPSG:3857", "resolution": 0.7}},
        {"imagery": sources(a="rgb.tif", b="deep.tif"), "writer": {"stack_sources": True}},
        {"imagery": sources(a="rgb.tif", b="deep.tif")},
    ],
)
@pytest.mark.parametrize("normalize", ["none", "stats"])
def test_windows_equal_patches(folder, keys, normalize):
    values = noise(4, "uint16")
    values[:, 5:9, 20:30] = 0
    write_raster(folder / "deep.tif", values, nodata=0, **named(*COLOURS))
    data = dataset(folder, "segmentation", **keys)
    assert seen(data, normalize=normalize).has_seen(
        first_image(data, normalize=normalize != "none")
    )


def test_time_stacks_of_several_archives(stac, monkeypatch):
    monkeypatch.chdir(stac.folder)
    keys = optical_radar_and_heights(stac)
    data = make(stac.folder, "stack", **keys).folder
    assert seen(data, classes=2).has_seen(first_image(data))
    assert seen(data, classes=2, normalize="stats").has_seen(first_image(data, normalize=True))
    copy = shutil.copytree(keys["imagery"][0]["path"], stac.folder / "copy")
    assert seen(data, [f"s2={copy}"], classes=2).has_seen(first_image(data))
    with pytest.raises(core.InputError, match="gives 3 time steps, but the patches have 4"):
        seen(data, {"s2": {"end": "2023-07-31"}}, classes=2)


def test_unknown_ground_is_not_blanked(folder):
    write_vectors(folder / "known.gpkg", [box(0, 0, 40, 150)])
    labels = {"path": "segmentation.gpkg", "label_field": "kind", "annotated_area": "known.gpkg"}
    out = export(dataset(folder, "segmentation", labels=labels), "yolo-seg").path
    assert not np.array(Image.open(next(out.rglob("patch_0000000.png"))))[:, 41:].any()
    assert seen(out).has_seen(noise()[:, :SIZE, :SIZE])
    assert not read_map("seen.tif").any()


def test_other_imagery_gets_the_stretch_of_the_dataset_and_its_bands_by_name(folder, deep):
    values = noise(4, "uint16")
    values[:, SIZE:] //= 3  # its own percentiles would differ
    write_raster(folder / "new.tif", values[::-1], **named(*COLOURS[::-1]))
    assert seen(deep, "new.tif").has_seen(first_image(deep))
    data = dataset(folder, "segmentation", "two", {"path": "deep.tif", "bands": [4, 3]})
    write_raster(folder / "two.tif", noise(4, "uint16")[2:], **named("red", "nir"))
    assert seen(data, "two.tif").has_seen(first_image(data))


def test_coarse_imagery_suits_patches_that_were_enlarged_from_the_like(folder):
    data = dataset(
        folder, "segmentation", grid={"resolution": 0.2}, region=lon_lat_box(0, 0, 30, 30)
    )
    write_raster(folder / "new.tif", noise(shape=(20, 20)))
    assert read_map(core.predict(data, per_pixel(4), "map.tif", "new.tif")).shape == (1, 100, 100)


def test_finer_imagery_in_another_crs_is_resampled(folder, roofs):
    fine = noise(shape=(400, 400))
    write_raster(folder / "fine.tif", fine, TRANSFORM * Affine.scale(0.25), "EPSG:32632")
    result = core.predict(roofs, per_pixel(4), "map.tif", "fine.tif")
    assert result.warnings == [
        "fine.tif has pixels of 0.25 m, and the patches 1 m. It is resampled."
    ]
    with rasterio.open(result) as tiff:
        assert (tiff.crs, tiff.res, tiff.shape) == ("EPSG:32632", (1, 1), (100, 100))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (noise(2, "uint16"), {}, r"band 3, but new\.tif has only 2"),
        (
            noise(4, "uint16"),
            named("swir1", "nir", "red", "swir2"),
            r"\(red, nir, swir1\), but the patches have 3 \(red, green, blue\)",
        ),
        (noise(4), {}, "has 8 bits, but the patches were stretched from values up to 8"),
        (noise(4, "float32") / 10_000, {}, r"reach about 0\.88.*different units"),
        (
            noise(4, "uint16"),
            {"transform": TRANSFORM * Affine.scale(10)},
            "10 m, and the patches 1",
        ),
    ],
)
def test_imagery_that_cannot_be_made_alike_is_refused(folder, deep, values, options, message):
    write_raster(folder / "new.tif", values, **options)
    with pytest.raises(core.PatchmillError, match=message):
        seen(deep, "new.tif")


def test_another_data_type_and_imagery_without_pixels_are_refused(folder, roofs):
    write_raster(folder / "new.tif", noise().astype("uint16"))
    with pytest.raises(core.InputError, match="holds uint16, but the patches hold uint8"):
        seen(roofs, "new.tif")
    write_raster(folder / "empty.tif", 0 * noise(), nodata=0)
    with pytest.raises(core.InputError, match="holds no imagery"):
        seen(roofs, "empty.tif")


@pytest.mark.parametrize("stretch", [None, {}])
def test_another_bit_depth_needs_a_scale_which_gives_the_patches_values(folder, stretch):
    values = noise(3, "uint16") // 5
    write_raster(folder / "11.tif", values)
    write_raster(folder / "15.tif", values * 16)
    write_raster(folder / "hazy.tif", values * 3)
    data = dataset(folder, "segmentation", imagery={"path": "11.tif", "stretch": stretch})
    with pytest.raises(core.InputError, match="different units"):
        seen(data, "15.tif")
    assert seen(data, {"path": "15.tif", "scale": 1 / 16}).has_seen(first_image(data))
    for imagery in ("hazy.tif", {"path": "15.tif", "scale": 1}):
        result = core.predict(data, Recorder(), "map.tif", imagery, overwrite=True)
        assert "may not know such values" in result.warnings[0]


@pytest.mark.parametrize("bands", [None, [3, 1, 2]])
def test_bands_are_ordered_by_their_colours(folder, bands):
    colours = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]
    write_raster(
        folder / "tagged.tif", noise()[::-1], edit=lambda f: setattr(f, "colorinterp", colours)
    )
    write_raster(folder / "named.tif", noise()[::-1], **named("Blue", "Green", "Red"))
    data = dataset(folder, "segmentation", imagery={"path": "rgb.tif", "bands": bands})
    for name in ("tagged.tif", "named.tif"):
        assert seen(data, name).has_seen(first_image(data))


def test_pixels_for_which_the_model_gives_nan_are_counted(roofs):
    def model(batch):
        return np.where(batch[:, :1] < 9, np.nan, per_pixel(4)(batch))

    (warning,) = core.predict(roofs, model, "map.tif").warnings
    assert f"NaN for {(noise()[0] < 9).sum():,} pixels" in warning


def test_a_pair_is_given_in_order_by_name_or_in_a_file(folder):
    pair = sources(before="rgb.tif", after="later.tif")
    data = dataset(folder, "change", imagery=pair, labels={"path": "change.gpkg"})
    write_raster(folder / "today" / "new.tif", noise(seed=5))
    (folder / "today" / "imagery.yml").write_text("imagery: {after: new.tif}")
    expected = np.concatenate([noise(), noise(seed=5)])[:, :SIZE, :SIZE]
    new = "today/new.tif"
    for imagery in (["rgb.tif", new], [f"after={new}", "before=rgb.tif"], "today/imagery.yml"):
        assert seen(data, imagery, classes=2).has_seen(expected)
    with pytest.raises(core.RecipeError, match="2 sources of imagery: before, after"):
        seen(data, new, classes=2)


def test_a_small_area_is_seen_with_the_imagery_around_it(folder, roofs):
    write_vectors(folder / "area.gpkg", [box(60, 70, 70, 80)])
    model = seen(roofs, None, "area.gpkg")
    assert all(image.all() for image in model.images)
    assert (read_map("seen.tif") == 0).sum() == 100


def test_an_export_counts_with_its_own_bands_and_stretch(folder):
    write_raster(folder / "deep.tif", noise(5, "uint16"))
    data = dataset(folder, "segmentation", imagery={"path": "deep.tif", "bands": [5, 4, 3, 2]})
    out = export(data, "folders", bands="4,1,2").path
    image = np.array(Image.open(next(out.glob("*/images/patch_0000000.png")))).transpose(2, 0, 1)
    assert seen(out).has_seen(image)
    moved = shutil.move(out, folder / "elsewhere" / "export")
    assert seen(moved, "deep.tif").has_seen(image)
    with pytest.raises(core.InputError, match=r"is not beside it\. Give the imagery"):
        seen(moved)


def test_a_dataset_of_mapcv_needs_its_imagery(folder):
    write_vectors(folder / "l.geojson", [shapely.box(3, 52.34, 3.001, 52.36)], "EPSG:4326")
    keys = {"imagery": {"type": "geotiff", "path": "rgb.tif", "bands": [3, 2, 1]}}
    keys |= {"labels": {"path": "l.geojson"}, "region": lon_lat_box(-1, -1, WIDTH + 1, HEIGHT + 1)}
    mapcv("generate", write_recipe(folder, keys, "theirs"), cwd=folder)
    assert seen("theirs", "rgb.tif", classes=2).has_seen(first_image("theirs"))
    with pytest.raises(core.InputError, match="does not record where its imagery is"):
        seen("theirs", classes=2)


def test_the_sites_of_a_job_become_one_map(folder):
    write_raster(folder / "tiles" / "west.tif", noise()[..., :90])
    write_raster(
        folder / "tiles" / "east.tif", noise()[..., 110:], TRANSFORM * Affine.translation(110, 0)
    )
    data = dataset(folder, "segmentation", imagery="tiles", sites="files", split=None)
    expected = per_pixel(4)(noise()[None])[0].argmax(axis=0)
    expected[:, 90:110] = 255
    assert np.array_equal(read_map(core.predict(data, per_pixel(4), "map.tif"))[0], expected)
    area = {"west": 500_080, "east": 500_120, "south": 5_799_900, "north": 5_800_000, "crs": CRS}
    part = read_map(core.predict(data, per_pixel(4), "part.tif", area=area))[0]
    assert np.array_equal(part, expected[:100, 80:120])


def test_sites_on_different_grids_need_a_folder_or_features(folder, roofs):
    write_raster(folder / "far.tif", noise(), crs="EPSG:32632")
    write_vectors(folder / "far.gpkg", [box(0, 0, 50, 50)], "EPSG:32632", kind=["tree"])
    labels = {"path": "far.gpkg", "label_field": "kind"}
    far = make(folder, "far", imagery="far.tif", labels=labels, sampler={"patch_size": SIZE}).folder
    merge(folder / "both", [roofs, far], Host())
    with pytest.raises(core.RecipeError, match="Give a folder as the output"):
        core.predict("both", per_pixel(4), "map.tif")
    paths = core.predict("both", per_pixel(4), "maps").paths
    assert sorted(path.name for path in paths) == ["far.tif", "segmentation.tif"]
    assert np.array_equal(*map(read_map, paths))
    everywhere = core.predict("both", lambda batch: np.ones_like(batch[:, 0]), "map.gpkg")
    centres = shapely.centroid(read_features(everywhere.path)[0])
    assert sorted(shapely.get_x(centres).round()) == [3, 9]


def merged_sites(folder, **keys_by_site):
    sites = [dataset(folder, "segmentation", name, **keys) for name, keys in keys_by_site.items()]
    merge(folder / "both", sites, Host())
    return folder / "both"


def test_each_of_two_adjoining_areas_is_predicted_on_its_own_imagery(folder):
    east = box(100, 50, WIDTH, HEIGHT)
    write_vectors(folder / "west_area.gpkg", [box(0, 0, WIDTH, HEIGHT) - east])
    write_vectors(folder / "east_area.gpkg", [east])
    both = merged_sites(
        folder,
        west={"imagery": "rgb.tif", "region": {"path": "west_area.gpkg"}},
        east={"imagery": "later.tif", "region": {"path": "east_area.gpkg"}},
    )
    image = read_map("rgb.tif")
    image[:, 50:, 100:] = read_map("later.tif")[:, 50:, 100:]
    found = read_map(core.predict(both, per_pixel(4), "map.tif"))[0]
    assert np.array_equal(found, per_pixel(4)(image[None])[0].argmax(axis=0))


def test_two_dates_of_the_same_ground_need_a_file_each(folder):
    both = merged_sites(folder, early={"imagery": "rgb.tif"}, late={"imagery": "later.tif"})
    with pytest.raises(core.RecipeError, match="early and late show the same ground"):
        core.predict(both, per_pixel(4), "map.tif")
    paths = core.predict(both, per_pixel(4), "maps").paths
    for path, image in zip(paths, ("rgb.tif", "later.tif"), strict=True):
        expected = per_pixel(4)(read_map(image)[None])[0].argmax(axis=0)
        assert np.array_equal(read_map(path)[0], expected)


def test_two_dates_with_different_nodata_need_a_file_each_too(folder):
    write_raster(folder / "white.tif", noise(seed=5), nodata=255)
    both = merged_sites(folder, early={"imagery": "rgb.tif"}, late={"imagery": "white.tif"})
    with pytest.raises(core.RecipeError, match="early and late show the same ground"):
        core.predict(both, per_pixel(4), "map.tif")


def test_a_grey_site_can_adjoin_a_coloured_one(folder):
    image = noise()
    image[:, :, :100] = image[:1, :, :100]
    write_raster(folder / "grey.tif", image[:1, :, :100])
    write_raster(folder / "colour.tif", image[..., 100:], TRANSFORM * Affine.translation(100, 0))
    both = merged_sites(folder, west={"imagery": "grey.tif"}, east={"imagery": "colour.tif"})
    found = read_map(core.predict(both, per_pixel(4), "map.tif"))[0]
    assert np.array_equal(found, per_pixel(4)(image[None])[0].argmax(axis=0))


def test_joined_sites_are_not_resumed_after_the_last_one_has_changed(folder):
    both = merged_sites(folder, early={"imagery": "rgb.tif"}, late={"imagery": "later.tif"})
    scenes = open_scenes(Training.open(both, Host()), None, None, Host(), Report())

    def identity(*versions):
        for scene, version in zip(scenes, versions, strict=True):
            (source,) = scene.sources  # like an archive's, it has only its fingerprint
            source.profile = replace(source.profile, fingerprint={"v": version}, part_files=())
        (joined,) = join_neighbours(scenes, SIZE)
        return joined.identity()

    assert identity(1, 1) == identity(1, 1) != identity(1, 2)

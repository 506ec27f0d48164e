"""A label lies where the map shows it, as compared with QGIS's own rendering."""

import shutil
from typing import NamedTuple

import numpy as np
import pytest
import rasterio.features
import shapely
import yaml
from qgis.core import (
    QgsFillSymbol,
    QgsPalettedRasterRenderer,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProject,
    QgsRasterLayer,
    QgsSingleSymbolRenderer,
)
from qgis.PyQt.QtGui import QColor
from rasterio import Affine

from patchmill import core
from patchmill.processing_provider.styling.footprints import show_footprints
from support import canvas
from support.canvas import (
    SHAPE,
    SIDE,
    add_polygons,
    count_misplaced,
    crs_of,
    rendered_coverage,
    shape_in,
)
from support.inputs import on_map, write_raster
from support.running import all_bytes, manifest, patchmill, qgis_command, run


class Case(NamedTuple):
    labels: int
    imagery: int
    project: int
    lon_lat: tuple[float, float]
    pixel: float
    chosen: tuple | None = None


OSGB = "OSGB36 to WGS 84 (1)"
CASES = {
    "NAD27 over UTM": Case(4267, 32614, 32614, (-99, 35), 0.5),
    "UTM over NAD27": Case(32614, 26714, 32614, (-99, 35), 0.5),
    "GDA94 over GDA2020 on Mercator": Case(28355, 7855, 3857, (145, -37.8), 0.25),
    "a chosen operation": Case(27700, 32630, 32630, (-1.5, 52.5), 0.5, (27700, 32630, OSGB)),
    "one chosen the other way": Case(27700, 32630, 3857, (-1.5, 52.5), 0.5, (3857, 27700, OSGB)),
    "one chosen for the imagery": Case(4326, 27700, 3857, (-1.5, 52.5), 0.5, (27700, 3857, OSGB)),
}
GDA = CASES["GDA94 over GDA2020 on Mercator"]
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


class ProjectMap:
    def __init__(self, folder, algorithm, case):
        self.folder, self._algorithm, self.case = folder, algorithm, case
        QgsProject.instance().setCrs(crs_of(case.project))
        if case.chosen:
            canvas.choose_operation(*case.chosen)
        self.imagery, self.transform = canvas.add_imagery(
            folder, case.imagery, case.lon_lat, case.pixel
        )
        self.shape = shape_in(case.labels, case.imagery, self.transform)
        self.layer = add_polygons(folder / "shape.gpkg", [self.shape], case.labels, split=["test"])

    def mask(self, **parameters):
        parameters = {
            "IMAGERY": self.imagery,
            "PATCH_SIZE": SIDE,
            "SPLIT_STRATEGY": "none",
        } | parameters
        self._algorithm("segmentation", **parameters)
        return core.open_dataset(self.folder / "out")[0].get("target")

    def check_recipe(self):
        """Check that the dataset's recipe makes the same masks from scratch, without QGIS."""
        keys = yaml.safe_load((self.folder / "out/recipe.yaml").read_text())
        keys["writer"]["staging_dir"] = "../again"
        (path := self.folder / "out/again.yaml").write_text(yaml.safe_dump(keys))
        core.generate(core.load_recipe(path))
        assert all_bytes(self.folder / "again/Masks") == all_bytes(self.folder / "out/Masks")


@pytest.fixture
def project_map(here, algorithm, case):
    return ProjectMap(here, algorithm, case)


@every_case
def test_vector_labels_lie_where_the_map_shows_them(project_map):
    shares = rendered_coverage(project_map.imagery, project_map.layer)
    assert count_misplaced(rasterio.features.rasterize([SHAPE], (SIDE, SIDE)) == 1, shares) > 100
    assert count_misplaced(project_map.mask(LABELS=project_map.layer) == 1, shares) == 0
    project_map.check_recipe()


@every_case
def test_a_label_raster_lies_where_the_map_shows_it(project_map, case, here):
    left, _, right, top = project_map.shape.bounds
    size = (right - left) / 150
    grid = Affine(size, 0, left - 200 * size, 0, -size, top + 200 * size)
    values = rasterio.features.rasterize(
        [project_map.shape], (600, 550), transform=grid, dtype="uint8"
    )
    layer = QgsRasterLayer(str(write_raster(here / "c.tif", values, grid, f"EPSG:{case.labels}")))
    black = QgsPalettedRasterRenderer.Class(1, QColor("black"), "roof")
    layer.setRenderer(QgsPalettedRasterRenderer(layer.dataProvider(), 1, [black]))
    QgsProject.instance().addMapLayer(layer)
    assert (
        count_misplaced(
            project_map.mask(LABEL_RASTER=layer) == 1, rendered_coverage(project_map.imagery, layer)
        )
        == 0
    )
    project_map.check_recipe()


@every_case
@pytest.mark.parametrize("parameter", ["AOI", "ANNOTATED_AREA"])
def test_areas_lie_where_the_map_shows_them(project_map, case, here, parameter):
    everywhere = on_map(shapely.box(-9, -9, 200, 200), project_map.transform)
    labels = add_polygons(here / "all.gpkg", [everywhere], case.imagery)
    known = project_map.mask(LABELS=labels, **{parameter: project_map.layer}) == 1
    corner = manifest(here / "out")["sources"][0]["transform"][2::3]
    col, row = np.rint(~project_map.transform * corner).astype(int)
    known = np.roll(known, (row, col), (0, 1))
    assert count_misplaced(known, rendered_coverage(project_map.imagery, project_map.layer)) == 0
    project_map.check_recipe()


@pytest.mark.parametrize("case", [GDA])
def test_extent_and_split_polygons_use_the_projects_transformation(project_map, here):
    """This map shows the two datums as one, so a GDA94 coordinate is the imagery's own."""
    left, bottom, right, top = on_map(
        shapely.box(32.5, 32.5, 95.5, 95.5), project_map.transform
    ).bounds
    project_map.mask(EXTENT=f"{left},{right},{bottom},{top} [EPSG:28355]")
    source = manifest(here / "out")["sources"][0]
    assert tuple(source["transform"][2::3]) == project_map.transform * (32, 32)
    assert (source["height"], source["width"]) == (64, 64)

    shutil.rmtree(here / "out")
    centres = on_map(shapely.buffer(shapely.points([(32, 32), (96, 96)]), 2), project_map.transform)
    drawn = add_polygons(here / "split.gpkg", centres, 28355, split=["test", "train"])
    project_map.mask(
        PATCH_SIZE=64, SPLIT_STRATEGY="balanced", SPLIT_POLYGONS=drawn, SPLIT_FIELD="split"
    )
    assert (here / "out/splits/test.txt").read_text().split() == ["patch_0000000.png"]


@pytest.mark.parametrize("case", [GDA])
def test_labels_follow_imagery_that_is_warped_to_another_crs(project_map, here):
    """A direct conversion to GDA94 would move the imagery by 1.5 m, and leave the labels."""
    shares = rendered_coverage(project_map.imagery, project_map.layer)
    settings = "{imagery: {resampling: nearest}}"
    mask = project_map.mask(LABELS=project_map.layer, TARGET_CRS="EPSG:28355", SETTINGS=settings)
    col, row, blue = np.moveaxis(core.open_dataset(here / "out")[0]["image"], 0, 0)
    under = shares[row, col][blue == 200]
    assert (under[mask[blue == 200] == 1] > 0).mean() > 0.99
    assert (under[mask[blue == 200] == 0] < 1).mean() > 0.99
    project_map.check_recipe()


@pytest.mark.parametrize("case", [GDA])
@pytest.mark.parametrize("has_area", [False, True])
def test_a_later_date_in_another_datum_lies_as_on_the_map(project_map, here, algorithm, has_area):
    """This map shows the two datums as one, so equal coordinates are one place."""
    with rasterio.open(here / "image.tif") as file:
        write_raster(here / "after.tif", file.read(), project_map.transform, "EPSG:28355")
    layers = {
        "IMAGERY": project_map.imagery,
        "IMAGERY_AFTER": "after.tif",
        "LABELS": project_map.layer,
    }
    area = {"EXTENT": _extent(project_map, 30.5, 80.5)} if has_area else {}
    algorithm("change", **layers, **area, PATCH_SIZE=64)
    before, after = (all_bytes(here / "out" / name) for name in ("A", "B"))
    assert before
    assert before == after
    keys = yaml.safe_load((here / "out/recipe.yaml").read_text()) | {"transform": {}}
    (here / "out/direct.yaml").write_text(yaml.safe_dump(keys))
    core.generate(core.load_recipe(here / "out/direct.yaml"), update=True)
    assert all_bytes(here / "out/A") == before != all_bytes(here / "out/B")


@pytest.mark.parametrize("case", [GDA])
@pytest.mark.parametrize("target_crs", [None, "EPSG:28355"])
def test_snapshot_labels_are_not_transformed_twice(project_map, here, target_crs):
    project_map.layer.setSubsetString("split = 'test'")
    project_map.mask(LABELS=project_map.layer, TARGET_CRS=target_crs)
    assert "snapshot/labels.gpkg" in (here / "out/recipe.yaml").read_text()
    project_map.check_recipe()


@pytest.mark.parametrize("case", [GDA])
def test_an_update_keeps_the_first_runs_operations(project_map, here):
    first = project_map.mask(LABELS=project_map.layer)
    QgsProject.instance().setCrs(crs_of(7855))
    assert np.array_equal(project_map.mask(LABELS=project_map.layer), first)
    added = on_map(shapely.box(4, 4, 14, 14), project_map.transform)
    more = add_polygons(here / "more.gpkg", [project_map.shape, added], 28355)
    first[4:14, 4:14] = 1
    assert np.array_equal(project_map.mask(LABELS=more, IF_EXISTS="update"), first)
    assert "already complete" in patchmill("generate", here / "out/recipe.yaml", "-y")
    rebuilt = project_map.mask(LABELS=project_map.layer, IF_EXISTS="overwrite") == 1
    assert count_misplaced(rebuilt, rendered_coverage(project_map.imagery, project_map.layer)) == 0


@pytest.mark.parametrize("case", [GDA])
def test_transform_can_be_direct_or_ask(project_map):
    with pytest.raises(QgsProcessingException, match=r"EPSG:28355.* 1\.6 m \(6\.\d pixels\)"):
        project_map.mask(LABELS=project_map.layer, TRANSFORM="ask")
    mask = project_map.mask(LABELS=project_map.layer, TRANSFORM="direct")
    assert np.array_equal(mask, rasterio.features.rasterize([SHAPE], (SIDE, SIDE)))
    assert np.array_equal(project_map.mask(LABELS=project_map.layer, IF_EXISTS="update"), mask)


@pytest.mark.parametrize(
    "case",
    [
        Case(4326, 32631, 3857, (3, 52), 0.3),
        Case(28355, 28355, 3857, (145, -37.8), 0.1),
        Case(4326, 32631, 3031, (3, 52), 0.3),
        Case(4326, 32760, 32631, (177, -38), 0.3),
    ],
)
def test_ask_does_not_stop_when_transformations_agree(project_map):
    mask = project_map.mask(LABELS=project_map.layer, TRANSFORM="ask")
    assert np.array_equal(mask, rasterio.features.rasterize([SHAPE], (SIDE, SIDE)))


@pytest.mark.parametrize("case", [CASES["a chosen operation"]])
def test_qgis_process_uses_the_projects_transformation(project_map, here):
    assert QgsProject.instance().write(str(here / "map.qgz"))
    command = qgis_command(
        "segmentation", IMAGERY="image.tif", LABELS="shape.gpkg", PATCH_SIZE=SIDE, OUTPUT="out"
    )
    command.insert(command.index("--"), f"--PROJECT_PATH={here / 'map.qgz'}")
    run(*command, cwd=here)
    mask = core.open_dataset(here / "out")[0]["target"]
    assert (
        count_misplaced(mask == 1, rendered_coverage(project_map.imagery, project_map.layer)) == 0
    )


@pytest.mark.parametrize("case", [CASES["NAD27 over UTM"]])
def test_files_that_are_not_on_the_map_and_recipes_follow_the_project(project_map, here, algorithm):
    shares = rendered_coverage(project_map.imagery, project_map.layer)
    QgsProject.instance().removeAllMapLayers()
    keys = {"imagery": {"path": "image.tif"}, "labels": {"path": "shape.gpkg"}}
    keys |= {"sampler": {"patch_size": SIDE}, "writer": {"staging_dir": "out"}}
    (here / "job.yaml").write_text(yaml.safe_dump(keys))
    algorithm("generate", RECIPE="job.yaml")
    assert count_misplaced(core.open_dataset(here / "out")[0]["target"] == 1, shares) == 0


@pytest.mark.parametrize("labels", [4326, 32631, 3857])
@pytest.mark.parametrize("project", [4326, 32631, 3857])
def test_a_long_edge_is_straight_in_the_projects_crs(here, algorithm, labels, project):
    project_map = ProjectMap(here, algorithm, Case(labels, 32631, project, (3, 55), 1.0))
    field = shapely.Polygon([(-10_000, 900), (10_000, -800), (0, 9000)])
    layer = add_polygons(
        here / "f.gpkg", [shape_in(labels, 32631, project_map.transform, field)], labels
    )
    assert (
        count_misplaced(
            project_map.mask(LABELS=layer) == 1, rendered_coverage(project_map.imagery, layer)
        )
        == 0
    )
    project_map.check_recipe()


@pytest.mark.parametrize("case", [*CASES.values(), Case(4326, 32631, 3857, (3, 52), 0.3)])
def test_footprints_lie_on_their_imagery(project_map, here):
    project_map.mask(PATCH_SIZE=64, EXTENT=_extent(project_map, 32.5, 95.5))
    (context := QgsProcessingContext()).setProject(QgsProject.instance())
    show_footprints(here / "out/patches.geojson", context)
    (key,) = context.layersToLoadOnCompletion()
    layer = QgsProject.instance().addMapLayer(context.takeResultLayer(key))
    symbol = QgsFillSymbol.createSimple({"color": "0,0,0", "outline_style": "no"})
    layer.setRenderer(QgsSingleSymbolRenderer(symbol))
    assert (
        count_misplaced(
            np.pad(np.ones((64, 64), bool), 32), rendered_coverage(project_map.imagery, layer)
        )
        == 0
    )

    project_map.mask(PATCH_SIZE=32, EXTENT=_extent(project_map, 32.5, 95.5), IF_EXISTS="overwrite")
    assert len(list(layer.getFeatures())) == 4
    assert len(QgsProject.instance().mapLayers()) == 3


def _extent(project_map, low, high):
    left, bottom, right, top = on_map(
        shapely.box(low, low, high, high), project_map.transform
    ).bounds
    return f"{left},{right},{bottom},{top} [EPSG:{project_map.case.imagery}]"

"""Imagery and labels in several datums, and how QGIS renders them."""

import numpy as np
import shapely
from pyproj import Transformer
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsDatumTransform,
    QgsFillSymbol,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsProject,
    QgsRasterLayer,
    QgsSingleSymbolRenderer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor
from rasterio import Affine

from .inputs import on_map, write_raster, write_vectors

SIDE, SCREEN = 128, 1000
SHAPE = shapely.Polygon([(41.3, 38.6), (88.2, 45.1), (83.7, 90.4), (60.1, 70.2), (37.9, 84.8)])


def crs_of(code):
    return QgsCoordinateReferenceSystem(f"EPSG:{code}")


def add_imagery(folder, code, lon_lat, pixel):
    """Add an image whose red and green are its column and row. Return it and its transform."""
    x, y = Transformer.from_crs(4326, code, always_xy=True).transform(*lon_lat)
    transform = Affine(
        pixel, 0, round(x) - pixel * SIDE / 2, 0, -pixel, round(y) + pixel * SIDE / 2
    )
    rows, cols = np.mgrid[:SIDE, :SIDE].astype("uint8")
    values = np.stack([cols, rows, np.full_like(rows, 200)])
    path = write_raster(folder / "image.tif", values, transform, f"EPSG:{code}")
    layer = QgsRasterLayer(str(path), "image")
    for colour in ("Red", "Green", "Blue"):
        getattr(layer.renderer(), f"set{colour}ContrastEnhancement")(None)
    return QgsProject.instance().addMapLayer(layer), transform


def shape_in(code, imagery_code, transform, shape=SHAPE):
    """Return a shape, given in pixels, where PROJ's best operation puts it in another CRS."""
    convert = Transformer.from_crs(imagery_code, code, always_xy=True).transform
    return shapely.transform(on_map(shape, transform), lambda xy: np.column_stack(convert(*xy.T)))


def add_polygons(path, shapes, code, **columns):
    layer = QgsVectorLayer(str(write_vectors(path, shapes, f"EPSG:{code}", **columns)), path.stem)
    symbol = QgsFillSymbol.createSimple({"color": "0,0,0", "outline_style": "no"})
    symbol.setClipFeaturesToExtent(False)  # as when a feature is wholly in view
    layer.setRenderer(QgsSingleSymbolRenderer(symbol))
    return QgsProject.instance().addMapLayer(layer)


def choose_operation(source, target, word):
    """Choose an operation for the project, as its Transformations page does."""
    pair, project = (crs_of(source), crs_of(target)), QgsProject.instance()
    pipeline = next(o.proj for o in QgsDatumTransform.operations(*pair) if word in o.name)
    context = project.transformContext()
    context.addCoordinateOperation(*pair, pipeline)
    project.setTransformContext(context)


def rendered_coverage(imagery, layer):
    """Return the share of each imagery pixel that the rendered layer covers."""
    under, over = _render(imagery, imagery), _render(layer, imagery)
    is_imagery = under[..., 0] == 200
    pixel = under[..., 1][is_imagery].astype(int) * SIDE + under[..., 2][is_imagery]
    covered = np.bincount(pixel, over[..., 0][is_imagery] < 128, SIDE**2)
    return (covered / np.bincount(pixel, minlength=SIDE**2).clip(1)).reshape(SIDE, SIDE)


def count_misplaced(mask, shares):
    """Count the mask's wrong pixels, among those that are fully covered or fully clear."""
    assert 100 < (shares == 1).sum() < shares.size - 100
    return int(((shares == 1) & ~mask).sum() + ((shares == 0) & mask).sum())


def _render(layer, imagery):
    project, settings = QgsProject.instance(), QgsMapSettings()
    to_map = QgsCoordinateTransform(imagery.crs(), project.crs(), project)
    extent = to_map.transformBoundingBox(imagery.extent())
    settings.setDestinationCrs(project.crs())
    settings.setTransformContext(project.transformContext())
    settings.setOutputSize(QSize(SCREEN, SCREEN))
    settings.setExtent(extent.buffered(extent.width() / 10))
    settings.setBackgroundColor(QColor("white"))
    settings.setLayers([layer])
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    image = job.renderedImage()
    data = image.constBits().asstring(SCREEN * SCREEN * 4)
    return np.frombuffer(data, np.uint8).reshape(SCREEN, SCREEN, 4)  # blue, green, red, alpha

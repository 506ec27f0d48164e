"""Small, seeded rasters and vector files."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import rasterio
import shapely
import shapely.affinity
from pyogrio import raw
from rasterio import Affine
from rasterio.warp import transform as project
from rasterio.warp import transform_bounds

CRS = "EPSG:32631"
WEST, NORTH = 500_000.0, 5_800_000.0
TRANSFORM = Affine(1, 0, WEST, 0, -1, NORTH)
HEIGHT, WIDTH = 150, 200
CLASSES = ("house", "shed", "tree")


def noise(bands=3, dtype="uint8", shape=(HEIGHT, WIDTH), seed=0):
    """Return random values from 1 up, so that 0 can be NoData."""
    top = 250 if dtype == "uint8" else 120 if dtype == "int8" else 9000
    return np.random.default_rng(seed).uniform(1, top, (bands, *shape)).astype(dtype)


def write_raster(path, values, transform=TRANSFORM, crs=CRS, *, edit=None, **options):
    values = values.reshape(-1, *values.shape[-2:])
    count, height, width = values.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    options = {"driver": "GTiff", "crs": crs, "transform": transform, **options}
    with rasterio.open(
        path, "w", width=width, height=height, count=count, dtype=values.dtype, **options
    ) as dataset:
        dataset.write(values)
        if edit:
            edit(dataset)
    return path


def on_map(shapes, transform=TRANSFORM):
    """Move shapes from pixel positions to map coordinates."""
    return shapely.transform(shapes, lambda xy: np.column_stack(transform * xy.T))


def in_crs(shapes, target, source=CRS):
    return shapely.transform(shapes, lambda xy: np.column_stack(project(source, target, *xy.T)))


def box(left, top, right, bottom):
    """Return a rectangle in map coordinates, from pixel positions."""
    return on_map(shapely.box(left, top, right, bottom))


def write_vectors(path, shapes, crs=CRS, layer=None, **columns):
    cells = [
        np.array(c, object if any(isinstance(v, str) for v in c) else None)
        for c in columns.values()
    ]
    kinds = {shape.geom_type for shape in shapes if shape is not None}
    kind = kinds.pop() if len(kinds) == 1 else "Unknown"
    wkb = shapely.to_wkb(np.array(shapes, object))
    raw.write(str(path), wkb, cells, list(columns), crs=crs, geometry_type=kind, layer=layer)
    return path


def edit_with_sql(path, script):
    """Run SQL on a GeoPackage, after dropping the triggers that need OGR's own functions."""
    with closing(sqlite3.connect(path)) as database:
        triggers = "SELECT replace(name, '\"', '\"\"') FROM sqlite_master WHERE type = 'trigger'"
        drops = [f'DROP TRIGGER "{name}";' for (name,) in database.execute(triggers)]
        database.executescript("".join([*drops, script]))


def buildings(count, seed, shape=(HEIGHT, WIDTH)):
    """Return rotated rectangles in pixels: some with a hole, in two parts or off the edge."""
    rng, shapes = np.random.default_rng(seed), []
    for number in range(count):
        x, y = rng.uniform(-5, np.array(shape[::-1]) + 5)
        width, height = rng.uniform(1, 12, 2)
        house = shapely.box(x - width, y - height, x + width, y + height)
        if number % 5 == 0:
            house = house.difference(shapely.affinity.scale(house, 0.4, 0.4))
        elif number % 7 == 0:
            house = shapely.MultiPolygon([house, shapely.affinity.translate(house, 2.5 * width)])
        shapes.append(shapely.affinity.rotate(house, rng.uniform(0, 180)))
    return shapes


def lon_lat_box(left, top, right, bottom):
    edges = transform_bounds(CRS, "EPSG:4326", *box(left, top, right, bottom).bounds)
    return dict(zip(("west", "south", "east", "north"), edges, strict=True))


def write_scene(folder):
    """Write one scene in many formats. The vectors are in degrees, which mapcv reads directly."""
    rng = np.random.default_rng(1)

    def vectors(name, shapes, /, **columns):
        write_vectors(folder / name, in_crs(on_map(shapes), "EPSG:4326"), "EPSG:4326", **columns)

    def at(col, row, size):
        return TRANSFORM * Affine.translation(col, row) * Affine.scale(size)

    rgb, holed = noise(), noise(seed=1)
    holed[:, :70, :70] = holed[:, 90:110, 100:150] = 0
    write_raster(folder / "rgb.tif", rgb, tiled=True, blockxsize=64, blockysize=64)
    write_raster(folder / "later.tif", noise(seed=2))
    write_raster(folder / "holed.tif", holed, nodata=0)
    write_raster(folder / "grey.tif", noise(1))
    write_raster(folder / "six.tif", noise(6, "uint16"))
    write_raster(folder / "float.tif", np.where(holed[:2], noise(2, "float32"), np.float32("nan")))
    write_raster(folder / "coarse.tif", noise(3, shape=(80, 105), seed=3), at(-4, -2, 2))
    write_raster(folder / "rotated.tif", rgb, TRANSFORM * Affine.rotation(20, (100, 75)))
    write_raster(folder / "south_up.tif", rgb, Affine(1, 0, WEST, 0, 1, NORTH - HEIGHT))
    write_raster(folder / "tiles/a.tif", holed[:, :, :120], nodata=0)
    write_raster(folder / "tiles/b.tif", rgb[:, 20:, 90:], at(90, 20, 1), nodata=0)
    cover = rng.integers(0, 5, (9, 12)).astype("uint8").repeat(6, 0).repeat(6, 1) * 10
    write_raster(folder / "cover.tif", cover, at(3.3, -7.1, 2.7), nodata=40)
    heights = np.where(cover == 40, -9999, noise(1, "float32", cover.shape)[0])
    write_raster(folder / "height.tif", heights, at(3.3, -7.1, 2.7), nodata=-9999)

    for name, count, seed in (("buildings.geojson", 70, 2), ("later.geojson", 40, 3)):
        kinds = rng.choice(CLASSES, count).tolist()
        vectors(name, buildings(count, seed), kind=kinds, code=rng.choice([3, 7, 20], count))
    lines = [shapely.LineString(rng.uniform(0, 170, (3, 2))) for _ in range(5)]
    vectors("roads.geojson", lines, kind=["road"] * 5)
    vectors(
        "points.geojson",
        shapely.points(rng.uniform(0, 150, (25, 2))),
        kind=rng.choice(CLASSES, 25).tolist(),
    )
    areas = [
        shapely.Point(x, y).buffer(r + 0.3)
        for x, y, r in ((30, 30, 25), (160, 40, 21), (60, 115, 24), (165, 120, 18))
    ]
    vectors("areas.geojson", areas, name=["north", "east", "south", "corner"])
    vectors("done.geojson", [shapely.Point(90.3, 70.2).buffer(75)])

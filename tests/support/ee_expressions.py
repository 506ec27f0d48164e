"""Enough of Earth Engine's functions to evaluate what Patchmill and mapcv ask of it."""

from collections.abc import Callable
from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np
import shapely
from PIL import ImageColor
from rasterio import Affine
from rasterio.warp import transform as project


class BadRequest(Exception):
    """Answered with HTTP 400."""


class Grid(NamedTuple):
    crs: str
    transform: Affine
    shape: tuple


class Image(NamedTuple):
    bands: dict[str, Callable]  # each from a grid to a masked array
    info: dict | None = None

    def each(self, change):
        """`change` takes a band's values and the grid."""
        bands = {name: lambda g, b=band: change(b(g), g) for name, band in self.bands.items()}
        return self._replace(bands=bands)

    def first(self, grid):
        return next(iter(self.bands.values()))(grid)


def stored_band(values, crs, transform):
    """Read by nearest neighbour, as the service does."""

    def read(grid):
        rows, cols = np.indices(grid.shape) + 0.5
        x, y = grid.transform * (cols, rows)
        if grid.crs != crs:
            x, y = np.reshape(project(grid.crs, crs, x.ravel(), y.ravel()), (2, *grid.shape))
        cols, rows = np.floor(~transform * (x, y)).astype(int)
        inside = (rows >= 0) & (rows < values.shape[0]) & (cols >= 0) & (cols < values.shape[1])
        return np.ma.masked_where(~inside, values[rows * inside, cols * inside])

    return read


def milliseconds(moment):
    parsed = datetime.fromisoformat(moment.rstrip("Z"))
    return round(parsed.replace(tzinfo=timezone.utc).timestamp() * 1000)


def evaluate(expression, collections):
    """`collections` holds lists of images, by id."""
    images = {image.info["id"]: image for members in collections.values() for image in members}
    functions = FUNCTIONS | {
        "Image.load": lambda a: _lookup(images, a["id"], "Image asset"),
        "ImageCollection.load": lambda a: _lookup(collections, a["id"], "ImageCollection asset"),
    }

    def value(node, scope):
        ((kind, content),) = node.items()
        if kind == "functionInvocationValue":
            arguments = {key: value(item, scope) for key, item in content["arguments"].items()}
            return functions[content["functionName"]](arguments)
        return {
            "constantValue": lambda: content,
            "valueReference": lambda: value(expression["values"][content], scope),
            "argumentReference": lambda: scope[content],
            "arrayValue": lambda: [value(item, scope) for item in content["values"]],
            "functionDefinitionValue": lambda: (
                lambda item: value(
                    {"valueReference": content["body"]}, {content["argumentNames"][0]: item}
                )
            ),
        }[kind]()

    return value({"valueReference": expression["result"]}, {})


def _lookup(by_name, name, kind):
    if name not in by_name:
        raise BadRequest(f"{kind} '{name}' not found.")
    return by_name[name]


def _selected(image, names):
    return image._replace(bands={name: _lookup(image.bands, name, "Band") for name in names})


def _property(image, name):
    return image.info["properties"][name]


def _footprint(image):
    return shapely.Polygon(_property(image, "system:footprint")["coordinates"])


def _linked(a):
    image, index = a["input"], _property(a["input"], "system:index")
    (other,) = (
        candidate
        for candidate in a["imageCollection"]
        if _property(candidate, "system:index") == index
    )
    return image._replace(bands=image.bands | _selected(other, a["linkedBands"]).bands)


def _reducer(join):
    def reduce(a):
        def band(name):
            return lambda g: join(np.ma.stack([i.bands[name](g) for i in a["collection"]]), axis=0)

        return Image({name: band(name) for image in a["collection"] for name in image.bands})

    return reduce


def _topmost(stack, axis):
    last = len(stack) - 1 - np.argmin(np.ma.getmaskarray(stack)[::-1], axis)
    return np.take_along_axis(stack, last[None], axis)[0]


def _visualized(a):
    def listed(key, default=None):
        given = a.get(key, default)
        return given.split(",") if isinstance(given, str) else np.atleast_1d(given).tolist()

    bands = [_lookup(a["image"].bands, name, "Band") for name in listed("bands")]
    low, high, gamma = (np.array(listed(key, 1), float) for key in ("min", "max", "gamma"))

    def rgba(grid):
        values = np.ma.stack([band(grid) for band in bands], -1)
        fractions = np.clip((values.filled(0) - low) / (high - low), 0, 1) ** (1 / gamma)
        rgb = np.broadcast_to(255 * fractions, (*grid.shape, 3))
        if "palette" in a:
            colours = np.array([ImageColor.getrgb(name) for name in listed("palette")])
            steps = np.linspace(0, 1, len(colours))
            rgb = np.dstack([np.interp(fractions[..., 0], steps, channel) for channel in colours.T])
        return np.dstack([rgb.round(), 255 * ~np.ma.getmaskarray(values).any(-1)]).astype("uint8")

    return Image({"rgba": rgba})


FUNCTIONS = {
    "GeometryConstructors.Polygon": lambda a: shapely.Polygon(a["coordinates"][0]),
    "GeometryConstructors.Rectangle": lambda a: shapely.box(*np.ravel(a["coordinates"])),
    "Feature": lambda a: a["geometry"],
    "DateRange": lambda a: range(milliseconds(a["start"]), milliseconds(a["end"])),
    "Filter.intersects": lambda a: lambda i: _footprint(i).intersects(a["rightValue"]),
    "Filter.dateRangeContains": lambda a: lambda i: _property(i, a["rightField"]) in a["leftValue"],
    "Filter.greaterThan": lambda a: lambda i: _property(i, a["leftField"]) > a["rightValue"],
    "Filter.not": lambda a: lambda i: not a["filter"](i),
    "Collection.filter": lambda a: list(filter(a["filter"], a["collection"])),
    "Collection.map": lambda a: list(map(a["baseAlgorithm"], a["collection"])),
    "Collection.limit": lambda a: a["collection"][: a["limit"]],
    "Collection.size": lambda a: len(a["collection"]),
    "Collection.toList": lambda a: [i.info for i in a["collection"][a["offset"] :][: a["count"]]],
    "ImageCollection.mosaic": _reducer(_topmost),
    **{f"reduce.{n}": _reducer(getattr(np.ma, n)) for n in ("median", "mean", "min", "max")},
    "Image.constant": lambda a: Image({"constant": lambda _: a["value"]}),
    "Image.select": lambda a: _selected(a["input"], a["bandSelectors"]),
    "Image.linkCollection": _linked,
    "Image.gte": lambda a: a["image1"].each(lambda v, g: v >= a["image2"].first(g)),
    "Image.max": lambda a: a["image1"].each(lambda v, g: np.ma.maximum(v, a["image2"].first(g))),
    "Image.updateMask": lambda a: a["image"].each(
        lambda v, g: np.ma.masked_where(~a["mask"].first(g).filled(False), v)
    ),
    "Image.unmask": lambda a: a["input"].each(
        lambda v, g: np.ma.array(v.astype("int32").filled(a["value"].first(g)))
    ),
    "Image.toUint16": lambda a: a["value"].each(lambda v, _: v.astype("uint16")),
    "Image.visualize": _visualized,
}

"""Annotations as values, whatever format they were read from."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio import Affine

from ..errors import InputError, join_names, pluralize
from ..grid import Bools, Grid
from ..raster import features
from ..vector.geometry import repair
from .images import Image, Images


class Annotation(NamedTuple):
    """One object, or one class of a whole image."""

    label: str  # the class's name or, if it has none, its number
    shape: Any  # a polygon or a multipolygon
    score: float | None = None
    is_box: bool = False  # the shape is only an upright box around the object
    is_truncated: bool | None = None  # whether the image's edge cuts it; None if not recorded
    feature: int | None = None  # the label feature that it is a piece of, if that is known


@dataclass
class Annotations:
    """The annotations of many images, each in its image's pixel coordinates."""

    format: str  # for messages
    images: Images
    by_image: dict[Image, list[Annotation]] = field(default_factory=dict)
    class_ids: dict[str, int] = field(default_factory=dict)  # by label, where the format has IDs
    lists_empty_images: bool = True  # if not, an image without objects may have no entry
    has_image_classes: bool = False  # the annotations are classes of whole images
    missing_images: dict[str, None] = field(default_factory=dict)  # an ordered set
    empty_shapes: int = 0

    def add_image(self, name: str) -> Image | None:
        """Record that an image is annotated, and return it. Return None if it is not found."""
        if image := self.images.find(name):
            self.by_image.setdefault(image, [])
        else:
            self.missing_images[PureWindowsPath(name).name] = None
        return image

    def add(self, image: Image, annotation: Annotation) -> None:
        if annotation.shape.area > 0:
            self.by_image[image].append(annotation)
        else:
            self.empty_shapes += 1

    def add_class(self, image: Image, label: str, score: float | None = None) -> None:
        self.has_image_classes = True
        whole_image = shapely.box(0, 0, image.grid.width, image.grid.height)
        self.add(image, Annotation(label, whole_image, score, is_box=True))

    def link_features(self) -> None:
        """Give each annotation its feature, in the patches whose labels are still the dataset's."""
        for image, items in self.by_image.items():
            pieces = self.images.positions.pieces.get(image.name, ())
            pairs = list(zip(items, pieces, strict=False))
            if len(items) == len(pieces) and all(
                item.score is None and shapely.intersects_xy(item.shape.envelope, x, y)
                for item, (_, x, y) in pairs
            ):
                items[:] = [item._replace(feature=feature) for item, (feature, _, _) in pairs]

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if names := self.missing_images:
            warnings.append(
                f"The annotations of {pluralize(len(names), 'image')} are left out, since "
                f"{self.images.folder} does not have them: {join_names(names, 3)}."
            )
        if self.empty_shapes:
            warnings.append(f"Annotations left out for having no area: {self.empty_shapes:,}")
        return warnings


@contextmanager
def parsing(place: Path | str, expected: str) -> Iterator[None]:
    """Turn what a malformed file raises into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{place} cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{place} is not UTF-8 text. Save it as UTF-8.") from error
    except KeyError as error:
        raise InputError(f"{place} is not {expected}: {error} is missing.") from error
    except (ValueError, TypeError, AttributeError, IndexError, SyntaxError, csv.Error) as error:
        raise InputError(f"{place} is not {expected}: {error}.") from error


def finite(values: Iterable[Any]) -> list[float]:
    """Convert to numbers. Raise ValueError if one is not a finite number."""
    numbers = [float(value) for value in values]
    if not np.isfinite(numbers).all():
        raise ValueError("a number is not finite")
    return numbers


def polygon_from_rings(rings: Iterable[Sequence[Any]]) -> Any:
    """Return the union of rings, each given as x, y, x, y and so on.

    A hole that is joined to its outline by a slit becomes a hole again.
    """
    points = (np.reshape(finite(np.ravel(ring)), (-1, 2)) for ring in rings)
    parts = repair(np.array([shapely.Polygon(xy) for xy in points if len(xy) > 2], object))
    return parts[0] if len(parts) == 1 else shapely.union_all(parts)


def trace(mask: Bools) -> Any:
    """Return the outline of a mask's true pixels, in pixel coordinates."""
    rows, cols = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return shapely.Polygon()
    box = np.ascontiguousarray(mask[rows[0] : rows[-1] + 1, cols[0] : cols[-1] + 1])
    if box.all():
        return shapely.box(cols[0], rows[0], cols[-1] + 1, rows[-1] + 1)
    corner = Affine.translation(cols[0], rows[0])
    outlines = features.shapes(box.view(np.uint8), box, transform=corner)
    parts = [shapely.geometry.shape(outline) for outline, _ in outlines]
    return parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)


def scaled_to(shape: Any, size: tuple[float, float], grid: Grid) -> Any:
    """Move a shape from a resized copy of an image, of (width, height), to the image's pixels."""
    if size == (grid.width, grid.height) or not all(size):
        return shape
    return shapely.transform(shape, lambda xy: xy * (grid.width / size[0], grid.height / size[1]))

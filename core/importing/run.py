"""Importing: annotations in pixels become one layer on the map."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from .. import crs
from ..errors import CancelledError, DatasetError, InputError, join_names, pluralize
from ..files import describe_disk_error
from ..formats.geopackage import Column, Geometries, write_geopackage
from ..host import Host
from ..labels.classes import BACKGROUND, BACKGROUND_NAME, sort_key
from ..remedies import remedy
from ..vector.geometry import object_array
from .classes import ClassList, find_class, read_class_list
from .images import Images
from .join import JoinedObject, join_pieces, to_map
from .masks import Mask, trace_masks
from .read import read_annotations
from .values import Annotations

TABLE = "annotations"


class Imported(NamedTuple):
    path: Path
    features: int
    classes: dict[str, int]  # the number of features, by class name
    warnings: list[str]
    lines: list[str]
    class_names: dict[int, str]  # by ID, including the dataset's classes that do not occur
    has_only_boxes: bool


def import_annotations(
    path: Path,
    images: Path | None,
    out: Path,
    host: Host,
    *,
    classes: Path | None = None,
    min_score: float = 0,
    overwrite: bool = False,
) -> Imported:
    """Write annotations as a GeoPackage. By default the images are looked for beside them."""
    if out.suffix.lower() != ".gpkg":
        raise InputError(f"The layer is a GeoPackage, so {out.name} must end in .gpkg.")
    if out.exists() and not overwrite:
        advice = remedy(
            cli="--force", python="overwrite=True", algorithm="OVERWRITE", dock="'Replace'"
        )
        raise InputError(f"{out} exists. Choose another name, or replace it with " + advice + ".")
    try:
        class_list = read_class_list(classes) if classes else None
        folder = Images.open(images or (path if path.is_dir() else path.parent), host)
        found, masks = read_annotations(path, folder, class_list, host)
        found.link_features()
        _trace(masks, class_list, found, host)
        for items in found.by_image.values():
            items[:] = [item for item in items if item.score is None or item.score >= min_score]
        if not (piece_count := sum(map(len, found.by_image.values()))):
            wanted = f" with a score of {min_score:g} or more" if min_score else ""
            raise InputError(f"{path} holds no object{wanted}, so there is nothing to import.")
        objects, layer_crs = place_on_map(found, host, are_regions=bool(masks))
    except CancelledError:
        raise CancelledError("Cancelled. Nothing was imported.") from None
    table = _class_table((item.annotation.label for item in objects), found)
    counts = _write_layer(out, objects, layer_crs, found, table)
    source = f"{pluralize(len(found.by_image), 'image')} from {found.format}"
    by_class = join_names(f"{name} {n:,}" for name, n in counts.most_common())
    lines = [
        f"Read {pluralize(piece_count, 'annotation')} on {source}.",
        f"Wrote {pluralize(len(objects), 'feature')} to {out}: {by_class}.",
    ]
    if joined_count := sum(len(item.tiles) > 1 for item in objects):
        lines.append(f"Joined from pieces on several images: {joined_count:,}")
    names = dict(sorted((found.images.positions.classes | dict(table.values())).items()))
    are_boxes = all(item.is_box for items in found.by_image.values() for item in items)
    return Imported(out, len(objects), dict(counts), found.warnings, lines, names, are_boxes)


def _trace(
    masks: Sequence[Mask], classes: ClassList | None, found: Annotations, host: Host
) -> None:
    task = found.images.positions.task
    if masks and task and not task.has_classes:
        raise InputError("The masks of a regression hold numbers, which have no outlines.")
    trace_masks(masks, classes.names if classes else found.images.positions.classes, found, host)


def place_on_map(
    found: Annotations, host: Host, *, are_regions: bool = False
) -> tuple[list[JoinedObject], str]:
    """Return whole objects and their CRS: that of the images or, if they have several, WGS 84."""
    tiles = [(image.grid, items) for image, items in found.by_image.items()]
    first, *others = {grid.crs for grid, _ in tiles}
    layer_crs = first if all(crs.is_same(first, other) for other in others) else crs.WGS84
    if not found.has_image_classes:
        return join_pieces(tiles, layer_crs, host, are_regions=are_regions), layer_crs
    return [
        JoinedObject(item._replace(shape=to_map(item.shape, grid, layer_crs)), [tile])
        for tile, (grid, items) in enumerate(tiles)
        for item in items
    ], layer_crs


def _class_table(labels: Iterable[str], found: Annotations) -> dict[str, tuple[int, str]]:
    """Return each label's ID and name: the dataset's, or else the file's, or else a new ID."""
    names = found.images.positions.classes
    names = names and {BACKGROUND: BACKGROUND_NAME} | names
    ids, table = {name: number for number, name in names.items()}, {}
    free_ids = (n for n in count(1) if n not in names and n not in found.class_ids.values())
    for label in sorted(set(labels), key=sort_key):
        if (number := find_class(label, ids)) is not None:
            table[label] = number, names[number]
        elif label in found.class_ids and not names:
            table[label] = found.class_ids[label], label
        else:
            table[label] = int(label) if label.isdecimal() and not names else next(free_ids), label
    return table


def _write_layer(
    out: Path,
    objects: Sequence[JoinedObject],
    layer_crs: str,
    found: Annotations,
    table: dict[str, tuple[int, str]],
) -> Counter[str]:
    """Write the features, and return their number by class name."""
    items, images = [item.annotation for item in objects], list(found.by_image)
    ids, names = zip(*(table[item.label] for item in items), strict=True)
    columns: dict[str, Column] = {
        "class_id": ("INTEGER", ids),
        "class": ("TEXT", names),
        "score": ("REAL", [item.score for item in items]),
        "image": ("TEXT", [images[item.tiles[0]].name for item in objects]),
        "pieces": ("INTEGER", [len(item.tiles) for item in objects]),
    }
    shapes = Geometries.from_shapes(object_array([item.shape for item in items]))
    try:
        write_geopackage(out, shapes, layer_crs, columns, table=TABLE)
    except OSError as error:
        raise DatasetError(describe_disk_error(error, out.parent)) from error
    return Counter(names)

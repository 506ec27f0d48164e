"""Opening predictions of any kind: a raster, a layer, or annotations in pixels."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ..baseline.settings import BASELINE
from ..errors import InputError, join_names
from ..export.positions import Positions
from ..host import Features, Host, VectorRef
from ..importing.classes import read_class_list
from ..importing.images import Image, Images
from ..importing.join import frame, to_map
from ..importing.masks import Mask
from ..importing.read import is_annotations, read_annotations
from ..importing.run import place_on_map
from ..importing.values import Annotation, Annotations
from ..labels.category_names import category_names
from ..labels.classes import BACKGROUND, normalise
from ..raster.raster_file import RasterFile
from ..remedies import remedy
from ..report import Report
from ..settings.kinds import LAYER_SEPARATOR
from ..vector import geometry
from ..vector.files import RASTER_SUFFIXES, read_features
from .baseline_predictions import BaselinePredictions
from .classes import ClassMatcher
from .ground import SPLIT_OPTION, Ground
from .predictions import LayerShapes, PatchShapes, Prediction, Predictions
from .rasters import PredictedRaster, RasterPredictions

MORE_RASTER_SUFFIXES = (".vrt", ".nc", ".jpg", ".jpeg")
NAME_FIELDS, ID_FIELD = ("class", "class_name", "label", "category"), "class_id"
VALUE_FIELDS, SCORE_FIELDS = ("value", "prediction"), ("score", "confidence", "conf")
FIELD_OPTION = remedy(
    cli="--class-field", python="`class_field`", algorithm="CLASS_FIELD", dock="'Class field'"
)
BOX_TOLERANCE = 1e-6


@dataclass(frozen=True)
class PredictionInput:
    """Where the predictions are, and how to read them."""

    path: Path  # for a layer, it may end in |layername=NAME
    images: Path | None = None  # those that annotations are on, if not the dataset's patches
    classes: Path | None = None  # the list that names the class numbers of annotations
    class_field: str | None = None
    match: Mapping[str, str] = field(default_factory=dict)  # dataset's class, by predicted class
    layer: VectorRef | None = None  # a layer of the host, which `path` then only names
    is_baseline: bool = False  # the baseline makes them, and `path` only names it

    @classmethod
    def of_model(cls, model: str) -> PredictionInput:
        if model != BASELINE:
            raise InputError(
                f"The only model that can be scored directly is '{BASELINE}'. Predict with "
                f"{model} first, and score its predictions."
            )
        return cls(Path(BASELINE), is_baseline=True)


def open_predictions(given: PredictionInput, ground: Ground, host: Host) -> Predictions:
    if given.is_baseline:
        return BaselinePredictions(ground, host)
    text, _, layer = str(given.path).partition(LAYER_SEPARATOR)
    path = Path(text)
    matcher = ClassMatcher(ground, given.match, path.name)
    if given.layer:
        return _open_layer(given.layer, given.class_field, ground, matcher, host)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() in (*RASTER_SUFFIXES, *MORE_RASTER_SUFFIXES):
        raster = PredictedRaster(RasterFile(text, Report()))
        return RasterPredictions(ground, [raster], category_names(text, 1), matcher, host)
    if is_annotations(path):
        return _open_annotations(given, ground, matcher, host)
    return _open_layer(VectorRef(path, layer or None), given.class_field, ground, matcher, host)


def _open_annotations(
    given: PredictionInput, ground: Ground, matcher: ClassMatcher, host: Host
) -> Predictions:
    path, positions = given.path, Positions.of(ground.collection)
    images = Images.open(given.images, host) if given.images else Images(path, positions)
    if not images.positions.task:  # plain images, which still have the dataset's classes
        images = Images(images.folder, replace(positions, grids={}, coco_names={}, pieces={}))
    classes = read_class_list(given.classes) if given.classes else None
    found, masks = read_annotations(path, images, classes, host)
    indices = {patch.stem: index for index, patch in enumerate(ground.patches)}
    seen = [mask.image for mask in masks] or list(found.by_image)
    are_patches = all(_is_patch(image, positions) for image in seen)
    if are_patches and seen and not any(image.name in indices for image in seen):
        splits = ground.collection.splits_by_name().items()
        names = {image.name for image in seen}
        others = sorted({split for name, split in splits if name.rpartition(".")[0] in names})
        raise InputError(
            f"{path} has no patch of the split '{ground.split}'. Its patches are in: "
            f"{join_names(others)}. Choose that with " + SPLIT_OPTION + "."
        )
    predictions: Predictions
    if masks:
        rasters = _assign_masks(masks, indices if are_patches else None, ground)
        names_by_value = {str(n): name for n, name in classes.names.items()} if classes else {}
        predictions = RasterPredictions(ground, rasters, names_by_value, matcher, host)
    elif not ground.task.has_classes:
        raise InputError(f"{path} holds classes, but a regression needs numbers.")
    else:
        predictions = _from_annotations(
            found, indices if are_patches else None, ground, matcher, host
        )
    predictions.warnings += found.warnings
    return predictions


def _assign_masks(
    masks: Sequence[Mask], indices: Mapping[str, int] | None, ground: Ground
) -> list[PredictedRaster]:
    """Give each patch the mask that is named after it or after its site, if they are so named."""
    by_name = {site.name: patches for site, patches in ground.by_site.items()}
    by_name |= {name: [index] for name, index in (indices or {}).items()}
    named = [
        PredictedRaster(m.source, by_name[m.image.name]) for m in masks if m.image.name in by_name
    ]
    return named or [PredictedRaster(mask.source) for mask in masks]


def _is_patch(image: Image, positions: Positions) -> bool:
    """Return whether an image is a patch of this dataset, and not a namesake from another."""
    grid = positions.grids.get(image.name)
    return bool(grid and np.allclose(grid.bounds, image.grid.bounds, 0, min(grid.pixel_size) / 2))


def _from_annotations(
    found: Annotations,
    indices: Mapping[str, int] | None,
    ground: Ground,
    matcher: ClassMatcher,
    host: Host,
) -> Predictions:
    """`indices` has each patch's index by name, if the annotations are on the dataset's patches."""
    items = [item for annotations in found.by_image.values() for item in annotations]
    ids = matcher.match_names({item.label for item in items})

    def convert(annotations: Sequence[Annotation]) -> list[Prediction]:
        return [
            Prediction(ids[a.label], a.shape, 1 if a.score is None else a.score)
            for a in annotations
        ]

    predictions: Predictions
    if indices is not None:
        by_patch = {
            indices[i.name]: convert(a) for i, a in found.by_image.items() if i.name in indices
        }
        is_complete = found.lists_empty_images or found.has_image_classes
        predictions = PatchShapes(ground, by_patch, is_complete=is_complete)
    else:
        objects, layer_crs = place_on_map(found, host)
        seen = found.by_image if found.lists_empty_images else found.images.all()
        area = geometry.object_array([to_map(frame(i.grid), i.grid, layer_crs) for i in seen])
        predictions = LayerShapes(ground, convert([o.annotation for o in objects]), layer_crs, area)
    predictions.has_only_boxes = bool(items) and all(item.is_box for item in items)
    predictions.has_scores = any(item.score is not None for item in items)
    return predictions


def _open_layer(
    ref: VectorRef, class_field: str | None, ground: Ground, matcher: ClassMatcher, host: Host
) -> Predictions:
    layer = read_features(ref, (), host)
    by_lower_case = {name.lower(): name for name in layer.fields}
    labels_field = ground.collection.manifests[0].target.labels.get("label_field")
    choices = (*NAME_FIELDS, ID_FIELD) if ground.task.has_classes else VALUE_FIELDS
    fields = [by_lower_case.get(str(name).lower()) for name in (*choices, labels_field)]
    class_field = class_field or next(filter(None, fields), None)
    score_field = next(filter(None, map(by_lower_case.get, SCORE_FIELDS)), None)
    layer = read_features(ref, list(filter(None, (class_field, score_field))), host)
    shapes = geometry.parse_wkb(geometry.object_array(layer.wkb))
    rows = np.flatnonzero(shapely.get_dimensions(shapes) == geometry.POLYGON).tolist()
    if len(shapes) and not rows:
        raise InputError(f"{layer.name} has no polygons. Buffer points and lines first.")
    values = _layer_values(layer, rows, class_field, ground, matcher)
    scores = _numbers(layer, rows, score_field, 1) if score_field else [1] * len(rows)
    items = list(map(Prediction, values, shapes[rows], scores))
    layer_crs = geometry.layer_crs(layer, None, None) if rows else ground.grid(0).crs
    # A layer that outlines its background says where the model has looked.
    has_background = (
        ground.task.has_classes and not ground.task.has_objects and BACKGROUND in values
    )
    predictions = LayerShapes(ground, items, layer_crs, shapes[rows] if has_background else None)
    boxes = shapely.area(shapely.envelope(shapes[rows])) * (1 - BOX_TOLERANCE)
    predictions.has_only_boxes = bool(rows) and bool((shapely.area(shapes[rows]) >= boxes).all())
    predictions.has_scores = len({*scores}) > 1
    predictions.classifies_patches = bool(score_field)
    if skipped := len(shapes) - len(rows):
        predictions.warnings.append(f"Features left out for not being polygons: {skipped:,}")
    if not rows:
        predictions.warnings.append(f"{layer.name} is empty, so the model has found nothing.")
    return predictions


def _layer_values(
    layer: Features, rows: Sequence[int], name: str | None, ground: Ground, matcher: ClassMatcher
) -> Sequence[float]:
    """Return the class ID or the number of some features, from the field `name`."""
    if not name and (matcher.only_class or not rows):
        return [matcher.only_class or BACKGROUND] * len(rows)
    if not name:
        raise InputError(
            f"Which field of {layer.name} holds the prediction? It has: "
            f"{join_names(layer.fields)}. Choose one with " + FIELD_OPTION + "."
        )
    if not ground.task.has_classes:
        return _numbers(layer, rows, name, math.nan)
    labels = [normalise(layer.columns[name][row]) or "" for row in rows]
    if "" in labels:
        raise InputError(f"{layer.describe(rows[labels.index('')])} has no value in '{name}'.")
    if name.lower() == ID_FIELD and all(label.isdecimal() for label in labels):
        by_number = matcher.match_numbers({*map(int, labels)})
        return [by_number[int(label)] for label in labels]
    return list(map(matcher.match_names({*labels}).__getitem__, labels))


def _numbers(layer: Features, rows: Sequence[int], name: str, default: float) -> list[float]:
    """Return a field's values as numbers, with `default` where they are missing."""
    numbers = []
    for row in rows:
        text: Any = normalise(layer.columns[name][row])
        try:
            numbers.append(default if text is None else float(text))
        except ValueError:
            raise InputError(
                f"{layer.describe(row)} has '{text}' in '{name}', not a number."
            ) from None
    return numbers

"""Splitting a dataset: what its patches hold, and the polygons of a split by hand."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import shapely

from ..dataset.manifest import OURS, Manifest
from ..dataset.objects import Objects
from ..dataset.split_lists import SPLITS, SUMMARY_PATH, Split, read_record
from ..encode.geopackage import plain_wkb
from ..errors import DatasetError, InputError, RecipeError, concerning, listing
from ..grid import Array
from ..host import Host
from ..labels.classes import normalise
from ..labels.polygons import Polygons, read_polygons
from ..labels.shapes import from_wkb
from ..report import Report
from ..settings.blocks import Block, mapcv_values, our_values
from ..settings.kinds import Place
from ..splits import classic
from ..splits.dealer import Dealer
from ..splits.features import Features, vector_keys
from ..splits.settings import BALANCED, BY_HAND, SplitSettings
from ..splits.stock import NOWHERE, Shown, Stock, anchors_of
from ..tasks.registry import task_class
from ..vectors import VectorRef

OTHER_WORDS = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
TOUCHING_PIXELS = 0.5
MEASURED = "measured features"


def deal(
    manifest: Manifest, settings: SplitSettings, polygons: Polygons | None, report: Report
) -> Split:
    if settings.strategy == BALANCED and not manifest.patch_size:  # so no blocks can be formed
        report.warn("The manifest records no patch size, so the split is stratified.")
        settings = replace(settings, strategy="stratified")
    if settings.strategy != BALANCED and not our_values(settings):
        return classic.deal(manifest, settings, report)
    stock = stock_of(manifest, task_class(manifest.task).stored_objects(manifest), report)
    split = Dealer(stock, settings, report, _by_hand(stock, polygons)).deal()
    if polygons and manifest.grid:  # for the patches that an update adds
        shapes = plain_wkb(polygons.on(manifest.grid))
        split.record[OURS]["polygons"] = [
            [p, s.hex()] for p, s in zip(polygons.values, shapes, strict=True)
        ]
    return split


def deal_again(
    manifest: Manifest,
    settings: SplitSettings,
    stated: Collection[str] | None,
    host: Host,
    report: Report,
) -> Split:
    """Split a finished dataset. Only the `stated` keys replace its own settings; None is all."""
    polygons = read_split_polygons(settings, host, report)
    if stated is not None:
        record: dict[str, Any] = {}
        with suppress(DatasetError):  # splitting again is how a damaged record is mended
            record = read_record(manifest.folder)
        changes = {key: getattr(settings, key) for key in stated}
        settings = replace(_recorded_settings(record, manifest), **changes)
        if not (polygons or "strategy" in stated):
            polygons = _recorded_polygons(record.get(OURS, {}).get("polygons"), manifest)
    return deal(manifest, settings, polygons, report)


def dealer_for(split: Split, stock: Stock, polygons: Polygons | None, report: Report) -> Dealer:
    """Return a dealer with the settings that made a split, whichever tool that was."""
    settings = _recorded_settings(split.record, stock.manifest)
    is_by_hand = split.record.get("strategy_used") == BY_HAND
    recorded = split.record.get(OURS, {}).get("polygons")
    polygons = polygons or _recorded_polygons(recorded, stock.manifest)
    return Dealer(stock, settings, report, _by_hand(stock, polygons) if is_by_hand else None)


def as_balanced(split: Split) -> Split:
    """Put a split by `spatial`, the default of Patchmill 0.1, under the rules of `balanced`."""
    settings = split.record.get("settings", {})
    if split.record.get("strategy_used") != "spatial":
        return split
    changes = {"settings": settings | {"strategy": BALANCED}, "strategy_used": BALANCED}
    return replace(split, record=split.record | changes)


def _recorded_settings(record: Mapping[str, Any], manifest: Manifest) -> SplitSettings:
    ours = {key: value for key, value in record.get(OURS, {}).items() if key in ("gap", "folds")}
    try:
        settings: SplitSettings = Block(SplitSettings).parse(
            record["settings"] | ours, Place("", manifest.folder)
        )
    except (KeyError, TypeError, RecipeError):  # lists that a person wrote
        return SplitSettings()
    return settings


def as_asked(settings: SplitSettings | None, polygons: Polygons | None) -> dict[str, Any] | None:
    """Return a recipe's split as the manifest records it, to tell later whether it changed."""
    if settings is None:
        return None
    drawn = {"polygons": [polygons.digest, polygons.values]} if polygons else {}
    return mapcv_values(settings) | our_values(replace(settings, path=None)) | drawn


def read_split_polygons(
    settings: SplitSettings | None, host: Host, report: Report
) -> Polygons | None:
    if settings is None or settings.path is None:
        return None
    with concerning("split"):
        polygons = read_polygons(settings.path, host, report, field=settings.field, key=None)
        words = [(normalise(value) or "").lower() for value in polygons.values]
        parts = [OTHER_WORDS.get(word, word) for word in words]
        if not parts:
            raise InputError(f"The split layer {polygons.name} holds no polygon.")
        if wrong := sorted({f"'{part}'" for part in parts if part not in SPLITS}):
            raise InputError(
                f"In {polygons.name}, the field '{settings.field}' must say train, val or test "
                f"for each polygon, but it also has {listing(wrong, 5)}."
            )
    return replace(polygons, values=parts)


def stock_of(
    manifest: Manifest, store: Mapping[str, Objects], report: Report | None = None
) -> Stock:
    task, area = task_class(manifest.task), (manifest.patch_size or 1) ** 2
    anchors = anchors_of(manifest)
    held = [
        (patch, number, amount)
        for patch, entry in enumerate(manifest.entries if manifest.target else ())
        for number, amount in task.contents(manifest, entry, Objects(), area)[0].items()
    ]
    patches, numbers, counts = np.array(held, int).reshape(-1, 3).T
    present, column = np.unique(numbers, return_inverse=True)
    amounts: Array = np.zeros((len(anchors), len(present)), np.float32)
    amounts[patches, column] = counts
    names = task.classes(manifest) if manifest.target else {}
    classes = [names.get(number, f"class_{number}") for number in present.tolist()]
    look = cache(partial(_shown, manifest, store, anchors, report or Report()))
    if not names and vector_keys(
        manifest
    ):  # measurements have no classes, but each split needs some
        counts = np.bincount(look().sightings[:, 0], minlength=len(anchors))
        classes, amounts = [MEASURED], counts.astype(np.float32)[:, None]
    return Stock(manifest, anchors, classes, amounts, look)


def _shown(
    manifest: Manifest, store: Mapping[str, Objects], anchors: Array, report: Report
) -> Shown:
    try:
        if features := Features.of(manifest):
            return Shown(features.sightings(manifest, anchors), features)
    except DatasetError as error:
        report.warn(
            f"A feature may lie in two splits, since {error}. An update restores that file."
        )
    return Shown(_cut_in_two([store[name] for name in manifest.names()] if store else [], anchors))


def _recorded_polygons(pairs: Any, manifest: Manifest) -> Polygons | None:
    if not (pairs and manifest.grid):
        return None
    try:
        parts = [SPLITS[SPLITS.index(part)] for part, _ in pairs]
        shapes = from_wkb([bytes.fromhex(text) for _, text in pairs])
    except (TypeError, ValueError, shapely.errors.GEOSException) as error:
        raise DatasetError(f"{SUMMARY_PATH} is damaged: its polygons are malformed.") from error
    ref = VectorRef(manifest.path(SUMMARY_PATH))
    return Polygons(ref, SUMMARY_PATH, manifest.grid.crs, shapes, parts, from_file=True)


def _cut_in_two(objects: list[Objects], anchors: Array) -> Array:
    """Without links to features, cut-off boxes of one class that meet count as one object."""
    rows = [(n, *row[:5]) for n, its in enumerate(objects) for row in its.rows if row[6]]
    patch, kind, x, y, width, height = np.array(rows, float).reshape(-1, 6).T
    patch = patch.astype(int)
    left, top = x + anchors[patch, 1] - TOUCHING_PIXELS, y + anchors[patch, 0] - TOUCHING_PIXELS
    grown = 2 * TOUCHING_PIXELS
    boxes = shapely.box(left, top, left + width + grown, top + height + grown)
    first, second = shapely.STRtree(boxes).query(boxes)
    is_pair = (patch[first] < patch[second]) & (kind[first] == kind[second])
    ends = np.append(patch[first[is_pair]], patch[second[is_pair]])
    return np.column_stack([ends, np.tile(np.arange(is_pair.sum()), 2)])


def _by_hand(stock: Stock, polygons: Polygons | None) -> tuple[Array, set[int]] | None:
    """A patch goes by its centre. Of polygons that overlap, test wins, and then val."""
    if polygons is None:
        return None
    grid = stock.manifest.grid
    if grid is None:
        raise RecipeError("The manifest does not say where its patches lie.")
    centres = shapely.points(grid.to_world(stock.anchors[:, ::-1] + stock.size / 2))
    polygon, patch = shapely.STRtree(centres).query(polygons.on(grid), "intersects")
    if len(stock) and not len(patch):
        raise InputError(f"No patch has its centre in a polygon of {polygons.name}.")
    parts, hands = np.array(list(map(SPLITS.index, polygons.values))), np.full(len(stock), NOWHERE)
    np.maximum.at(hands, patch, parts[polygon])
    return hands, set(parts.tolist())

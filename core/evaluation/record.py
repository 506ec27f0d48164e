"""What scoring finds in each patch, and the scores of all of them."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import shapely

from ..grid import Array, Bools, Floats
from ..tasks.base import Overlay
from .intervals import Headline

MISS, FALSE_ALARM, WRONG_CLASS = "miss", "false_alarm", "wrong_class"
# A stored mask is only for thumbnails, so it is the smaller the more patches there are.
MIN_OVERLAY_SIDE, MAX_OVERLAY_SIDE, OVERLAY_PIXELS = 32, 256, 50_000_000
DECIMALS = 2


class Mistake(NamedTuple):
    """A place where the prediction differs from the label."""

    patch: int
    shape: Any  # in the patch's pixel coordinates
    label: int | None  # a class ID; None for a false alarm
    predicted: int | None  # None for a miss
    score: float | None = None

    @property
    def kind(self) -> str:
        return FALSE_ALARM if not self.label else WRONG_CLASS if self.predicted else MISS


class Scores(NamedTuple):
    headline: Headline
    details: dict[str, Any]  # more keys of the JSON
    class_columns: dict[str, str]  # the title of each key of `details` that is by class
    is_sample: Bools  # the patches that hold anything to score
    notes: tuple[str, ...] = ()


class PatchRecord:
    """Each patch's error and predictions, and how much of its ground was predicted."""

    def __init__(self, count: int, overlays: ZipFile) -> None:
        self.errors: Floats = np.full(count, np.nan)
        self.known_pixels, self.predicted_pixels = np.zeros(count, int), np.zeros(count, int)
        self.mistakes: list[Mistake] = []
        self._overlays = overlays
        self._side = np.clip(
            math.isqrt(OVERLAY_PIXELS // count), MIN_OVERLAY_SIDE, MAX_OVERLAY_SIDE
        )

    def count_pixels(self, index: int, known: Bools, covered: Bools) -> None:
        """`known` has the known pixels that count in this patch."""
        self.known_pixels[index] = np.count_nonzero(known)
        self.predicted_pixels[index] = np.count_nonzero(known & covered)

    def add_overlay(self, index: int, overlay: Overlay) -> None:
        if overlay.mask is not None:
            step = math.ceil(len(overlay.mask) / self._side)
            np.save(content := io.BytesIO(), overlay.mask[step // 2 :: step, step // 2 :: step])
            self._overlays.writestr(f"{index}.npy", content.getvalue())
        else:
            shapes = [(int(n), shapely.to_wkt(shape, DECIMALS)) for n, shape in overlay.shapes]
            self._overlays.writestr(f"{index}.json", json.dumps([overlay.is_filled, shapes]))


@contextmanager
def recording(count: int, file: IO[bytes]) -> Iterator[PatchRecord]:
    """Yield a record whose overlays are compressed into a zip file."""
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as overlays:
        yield PatchRecord(count, overlays)


def read_overlay(overlays: ZipFile, index: int) -> Overlay:
    """Return a patch's predictions. They are empty if it has none."""
    for suffix in (".npy", ".json"):
        try:
            content = overlays.read(f"{index}{suffix}")
        except KeyError:
            continue
        if suffix == ".npy":
            return Overlay(np.load(io.BytesIO(content)))
        is_filled, shapes = json.loads(content)
        return Overlay(None, [(n, shapely.from_wkt(text)) for n, text in shapes], is_filled)
    return Overlay()


def ratio(part: Array | float, whole: Array | float) -> Floats:
    """Divide, with NaN where `whole` is 0."""
    return np.asarray(np.divide(part, np.where(np.equal(whole, 0), np.nan, whole)))


def mean_of_defined(values: Floats) -> float:
    is_defined = np.isfinite(values)
    return float(ratio(values[is_defined].sum(), is_defined.sum()))

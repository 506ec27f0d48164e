"""Small pictures of patches, with their targets laid over them, from the dataset's own files."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BytesIO

import numpy as np
import shapely
from PIL import Image, ImageDraw

from ..dataset.patch_files import read_images
from ..errors import DatasetError
from ..grid import Array
from ..tasks.base import Overlay
from ..tasks.registry import TASKS
from .colours import IGNORED_COLOUR, Colour, class_colour, value_colours
from .table import PatchTable

SAMPLED_PATCHES, SAMPLED_SIDE = 12, 64
PERCENTILES = (2, 98)
TRUE_COLOUR = ("red", "green", "blue")
FILL, IGNORED_FILL, VALUE_FILL = 0.35, 0.45, 0.6  # opacities
GAP = 2


class Thumbnails:
    """All patches share one stretch, so that they can be compared."""

    def __init__(
        self, table: PatchTable, colours: Mapping[str, Colour], bands: Sequence[int] = ()
    ) -> None:
        """`colours` goes by class name. `bands` counts from 1; those not there are chosen anew."""
        self._table, manifest = table, table.manifest
        self.colours = {
            number: colours.get(name) or class_colour(position)
            for position, (number, name) in enumerate(table.classes.items())
        }
        self.panels = max(len(TASKS[manifest.task].source_names), 1)
        self.band_names: list[str] = manifest.sources[0].bands or list(TRUE_COLOUR)
        fits = len(bands) in (1, 3) and all(1 <= n <= len(self.band_names) for n in bands)
        self.bands = list(bands) if fits else default_bands(self.band_names)
        is_photo = manifest.sources[0].dtype in ("", "uint8") and len(self.band_names) == 3
        self._limits = None if is_photo else self._sampled_limits()
        figures = [entry["summary"].get("values", {}) for entry in manifest.entries]
        self.value_range: tuple[float, float] = (
            min((its["min"] for its in figures if "min" in its), default=0),
            max((its["max"] for its in figures if "max" in its), default=1),
        )

    def draw(self, patch: int, side: int, *, with_targets: bool = True) -> Array:
        """Return (side, width, 3) bytes. Before and after stand side by side."""
        drawing = self._table.overlay(patch) if with_targets else Overlay()
        panels = []
        for panel, values in enumerate(self._read(patch)):
            picture = self._plain(
                values[:, :: _step(values, 2 * side), :: _step(values, 2 * side)], panel, side
            )
            if drawing.mask is not None:
                picture = self._with_mask(picture, _resized(drawing.mask, side))
            panels += [self._with_shapes(picture, drawing, side / values.shape[-1])]
            panels += [np.full((side, GAP, 3), 255, np.uint8)]
        return np.hstack(panels[:-1])

    def _read(self, patch: int) -> list[Array]:
        manifest = self._table.manifest
        images = list(read_images(manifest, manifest.entries[patch]).values())[: self.panels]
        return [v[[min(n, len(v)) - 1 for n in (self.bands * 3)[:3]]] for v in images]

    def _sampled_limits(self) -> Array:
        """Return the low and high value of each panel's bands. Like panels share them."""
        count, samples = len(self._table), []
        for patch in np.unique(np.linspace(0, count - 1, min(count, SAMPLED_PATCHES)).astype(int)):
            with suppress(DatasetError):  # the patch's own picture will say what is wrong
                samples.append([_sample_values(values) for values in self._read(patch)])
        limits, sources = np.tile([0.0, 1.0], (self.panels, 3, 1)), self._table.manifest.sources
        for panel, band in np.ndindex(limits.shape[:2]):
            like = [n for n in range(self.panels) if sources[n].dtype == sources[panel].dtype]
            values = np.concatenate([[], *(sample[n][band] for sample in samples for n in like)])
            nodata = sources[panel].fingerprint.get("nodata")
            if len(
                values := values[values != nodata] if isinstance(nodata, int | float) else values
            ):
                limits[panel, band] = np.percentile(values, PERCENTILES)
        return limits

    def _plain(self, values: Array, panel: int, side: int) -> Array:
        if self._limits is not None or values.dtype != np.uint8:
            limits = self._sampled_limits() if self._limits is None else self._limits
            low, high = limits[panel].T[..., None, None]
            shares = (np.nan_to_num(values, nan=-np.inf).clip(low, high) - low) / _span(low, high)
            values = (shares * 255).astype(np.uint8)
        picture = Image.fromarray(np.ascontiguousarray(values.transpose(1, 2, 0)))
        how = Image.Resampling.NEAREST if picture.width < side else Image.Resampling.BOX
        return np.asarray(picture.resize((side, side), how))

    def _with_mask(self, picture: Array, mask: Array) -> Array:
        if mask.dtype.kind == "f":
            low, high = self.value_range
            colours = value_colours((np.nan_to_num(mask) - low) / _span(low, high))
            opacity = np.isfinite(mask) * VALUE_FILL
        else:
            palette, fills = np.zeros((256, 3)), np.zeros(256)
            for number, colour in self.colours.items():
                palette[number], fills[number] = colour, FILL
            mask = mask.astype(np.uint8)
            opacity = np.where(_edges(mask) & (fills[mask] > 0), 1, fills[mask])
            if (ignored := self._table.manifest.ignore_index) is not None:
                palette[ignored] = IGNORED_COLOUR
                stripes = np.indices(mask.shape).sum(axis=0) % 8 < 2
                opacity = np.where(mask == ignored, IGNORED_FILL * (1 + stripes), opacity)
            colours = palette[mask]
        return np.asarray(picture + (colours - picture) * opacity[..., None], np.uint8)

    def _with_shapes(self, picture: Array, drawing: Overlay, scale: float) -> Array:
        canvas = Image.fromarray(picture)
        pen, last = ImageDraw.Draw(canvas, "RGBA"), len(picture) - 1
        for number, shape in drawing.shapes:
            colour = self.colours.get(number, IGNORED_COLOUR)
            for part in shapely.get_parts(shape):
                rings = [shapely.get_coordinates(ring) * scale for ring in shapely.get_rings(part)]
                lines = [ring.clip(0, last).ravel().tolist() for ring in rings]
                if drawing.is_filled:
                    inside = Image.new("L", canvas.size)
                    for position, line in enumerate(lines):  # the holes follow the outline
                        ImageDraw.Draw(inside).polygon(line, 0 if position else round(255 * FILL))
                    canvas.paste(colour, mask=inside)
                for line in lines:
                    pen.line(line, colour, 1 if drawing.is_filled else 2)
        return np.asarray(canvas)


def data_uri(pixels: Array) -> str:
    """Return a picture as the source of an HTML image."""
    Image.fromarray(pixels).save(file := BytesIO(), "PNG")
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def default_bands(names: Sequence[str]) -> list[int]:
    """In a stack, a band's name ends with its colour."""
    ends = [name.lower().rpartition("_")[2] for name in names]
    if set(TRUE_COLOUR) <= set(ends):
        return [ends.index(colour) + 1 for colour in TRUE_COLOUR]
    return [1, 2, 3] if len(names) >= 3 else [1]


def _step(values: Array, side: int) -> int:
    return max(int(values.shape[-1]) // side, 1)


def _sample_values(values: Array) -> list[Array]:
    """Return some of each band's values, without padding."""
    few = values[:, :: _step(values, SAMPLED_SIDE), :: _step(values, SAMPLED_SIDE)]
    return [band[few.any(axis=0) & np.isfinite(band)] for band in few]


def _span(low: Array | float, high: Array | float) -> Array:
    return np.where(high > low, high - low, 1)


def _resized(mask: Array, side: int) -> Array:
    rows, cols = (((np.arange(side) + 0.5) * length / side).astype(int) for length in mask.shape)
    return np.asarray(mask[rows[:, None], cols])


def _edges(mask: Array) -> Array:
    around = np.pad(mask, 1, mode="edge")
    neighbours = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    return np.asarray(np.any(np.array(neighbours) != mask, axis=0))

"""Thumbnails of patches with their targets drawn on top, made from the dataset's files."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from io import BytesIO

import numpy as np
import shapely
from PIL import Image, ImageDraw

from ..collection.bands import source_nodata
from ..collection.sites import SitePatch
from ..dataset.patch_files import valid_mask
from ..errors import DatasetError
from ..grid import Array
from ..raster.nodata import has_data
from ..tasks.base import Overlay
from .colours import IGNORED_COLOUR, Colour, class_colour, parse_colours, value_colours
from .table import PatchTable

SAMPLED_PATCHES, SAMPLED_SIZE = 12, 64
PERCENTILES = (2, 98)
TRUE_COLOUR = ("red", "green", "blue")
CLASS_ALPHA, VALUE_ALPHA = 0.35, 0.6
# Ignored pixels get thin stripes of white beside black, which leave the image readable.
STRIPE_ALPHA, STRIPE_SPACING = 0.35, 16
GAP = 2  # pixels between the before and after panels


class Thumbnails:
    """Draws thumbnails with one stretch for all patches, so that they can be compared."""

    def __init__(
        self, table: PatchTable, colours: Mapping[str, Colour], bands: Sequence[int] = ()
    ) -> None:
        """`colours` is by class name. `bands` count from 1; invalid ones give the default bands."""
        self._table, manifest = table, table.manifest
        for labels in manifest.extension.fingerprints.labels.values():
            colours = {**parse_colours(labels.colours), **colours}  # those of a catalogue
        self.colours = {
            number: colours.get(name) or class_colour(position)
            for position, (number, name) in enumerate(table.classes.items())
        }
        self.panels = max(len(table.task.source_names), 1)  # 2 for before and after, else 1
        self.band_names: list[str] = manifest.sources[0].bands or list(TRUE_COLOUR)
        are_valid = len(bands) in (1, 3) and all(1 <= n <= len(self.band_names) for n in bands)
        self.bands = list(bands) if are_valid else default_bands(self.band_names)
        is_rgb = manifest.sources[0].dtype in ("", "uint8") and len(self.band_names) == 3
        self._limits = None if is_rgb else self._sampled_limits()
        self.value_range = table.value_range

    def draw(
        self, patch: int, size: int, *, with_targets: bool = True, overlay: Overlay | None = None
    ) -> Array:
        """Return a (size, width, 3) uint8 image. Before and after images are side by side.

        `overlay` is drawn in place of the targets.
        """
        if overlay is None:
            overlay = self._table.overlay(patch) if with_targets else Overlay()
        panels = []
        for panel, values in enumerate(self._read(patch)):
            image = self._to_rgb(_decimated(values, 2 * size), panel, size)
            if overlay.mask is not None:
                image = self._draw_mask(image, _resized(overlay.mask, size))
            panels += [self._draw_shapes(image, overlay, size / values.shape[-1])]
            panels += [np.full((size, GAP, 3), 255, np.uint8)]
        return np.hstack(panels[:-1])

    def imagery(self, patch: int) -> Array:
        """Return a patch's first image at full size, as (3, height, width) with 0 for missing."""
        values, (site, entry) = self._read(patch)[0], self._table.site_and_entry(patch)
        rgb = self._to_rgb(values, 0, values.shape[-1]).transpose(2, 0, 1)
        return np.asarray(np.maximum(rgb, 1) * valid_mask(site.manifest, entry, rgb.shape[1:]))

    def _read(self, patch: int) -> list[Array]:
        site, entry = self._table.site_and_entry(patch)
        # As stored, since the collection's NoData can be white.
        stored = SitePatch("", None, replace(site, nodata={}), entry)
        images = list(stored.images().values())[: self.panels]
        rgb = (self.bands * 3)[:3]  # a single band is shown as grey
        return [image[[min(band, len(image)) - 1 for band in rgb]] for image in images]

    def _sampled_limits(self) -> Array:
        """Return the stretch limits of each panel's bands. Panels of one data type share them."""
        count, samples = len(self._table), []
        for patch in np.unique(np.linspace(0, count - 1, min(count, SAMPLED_PATCHES)).astype(int)):
            with suppress(DatasetError):  # drawing that patch will report the error
                manifest = self._table.site_and_entry(patch)[0].manifest
                nodata = (source_nodata(manifest, source) for source in manifest.sources)
                samples.append(list(map(_sample_values, self._read(patch), nodata)))
        limits, sources = np.tile([0.0, 1.0], (self.panels, 3, 1)), self._table.manifest.sources
        for panel, band in np.ndindex(limits.shape[:2]):
            same_dtype = [n for n in range(self.panels) if sources[n].dtype == sources[panel].dtype]
            parts = [sample[n][band] for sample in samples for n in same_dtype]
            values = np.concatenate([[], *parts])
            if len(values):
                limits[panel, band] = np.percentile(values, PERCENTILES)
        return limits

    def _to_rgb(self, values: Array, panel: int, size: int) -> Array:
        if self._limits is not None or values.dtype != np.uint8:
            limits = self._sampled_limits() if self._limits is None else self._limits
            low, high = limits[panel].T[..., None, None]
            scaled = (np.nan_to_num(values, nan=-np.inf).clip(low, high) - low) / _span(low, high)
            values = (scaled * 255).astype(np.uint8)
        image = Image.fromarray(np.ascontiguousarray(values.transpose(1, 2, 0)))
        resampling = Image.Resampling.NEAREST if image.width < size else Image.Resampling.BOX
        return np.asarray(image.resize((size, size), resampling))

    def _draw_mask(self, image: Array, mask: Array) -> Array:
        if mask.dtype.kind == "f":
            low, high = self.value_range
            colours = value_colours((np.nan_to_num(mask) - low) / _span(low, high))
            opacity = np.isfinite(mask) * VALUE_ALPHA
        else:
            palette, alphas = np.zeros((256, 3)), np.zeros(256)
            for class_id, colour in self.colours.items():
                palette[class_id], alphas[class_id] = colour, CLASS_ALPHA
            mask = mask.astype(np.uint8)
            opacity = np.where(_edges(mask) & (alphas[mask] > 0), 1, alphas[mask])
            colours = palette[mask]
            if (ignore_index := self._table.manifest.ignore_index) is not None:
                phase = np.indices(mask.shape).sum(axis=0) % STRIPE_SPACING
                is_ignored = mask == ignore_index
                colours[is_ignored] = np.where(phase[is_ignored, None] == 0, 255, 0)
                opacity = np.where(is_ignored, STRIPE_ALPHA * (phase < 2), opacity)
        return np.asarray(image + (colours - image) * opacity[..., None], np.uint8)

    def _draw_shapes(self, image: Array, overlay: Overlay, scale: float) -> Array:
        canvas = Image.fromarray(image)
        drawing, max_xy = ImageDraw.Draw(canvas, "RGBA"), len(image) - 1
        for class_id, shape in overlay.shapes:
            colour = self.colours.get(class_id, IGNORED_COLOUR)
            for part in shapely.get_parts(shape):
                rings = [shapely.get_coordinates(ring) * scale for ring in shapely.get_rings(part)]
                lines = [ring.clip(0, max_xy).ravel().tolist() for ring in rings]
                if overlay.is_filled:
                    fill_mask = Image.new("L", canvas.size)
                    for position, line in enumerate(lines):  # the exterior, then the holes
                        alpha = round(255 * CLASS_ALPHA) if position == 0 else 0
                        ImageDraw.Draw(fill_mask).polygon(line, alpha)
                    canvas.paste(colour, mask=fill_mask)
                for line in lines:
                    drawing.line(line, colour, 1 if overlay.is_filled else 2)
        return np.asarray(canvas)


def data_uri(pixels: Array) -> str:
    """Return an image as a data URI for HTML."""
    Image.fromarray(pixels).save(file := BytesIO(), "PNG")
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"


def default_bands(names: Sequence[str]) -> list[int]:
    """Return the one-based bands to show: red, green and blue if the names identify them."""
    # In a stack of sources, a band's name is prefixed with its source's.
    suffixes = [name.lower().rpartition("_")[2] for name in names]
    if set(TRUE_COLOUR) <= set(suffixes):
        return [suffixes.index(colour) + 1 for colour in TRUE_COLOUR]
    return [1, 2, 3] if len(names) >= 3 else [1]


def _decimated(values: Array, min_size: int) -> Array:
    """Return every nth row and column, leaving at least `min_size` of them if possible."""
    step = max(values.shape[-1] // min_size, 1)
    return values[:, ::step, ::step]


def _sample_values(values: Array, nodata: float | None) -> list[Array]:
    """Return a subsample of each band's values, without padding and NoData."""
    subsample = _decimated(values, SAMPLED_SIZE)
    return [band[subsample.any(axis=0) & has_data(band, nodata)] for band in subsample]


def _span(low: Array | float, high: Array | float) -> Array:
    """Return `high - low`, or 1 for an empty range, so that it is safe to divide by."""
    return np.where(high > low, high - low, 1)


def _resized(mask: Array, size: int) -> Array:
    """Resize a mask by nearest neighbour."""
    rows, cols = (((np.arange(size) + 0.5) * length / size).astype(int) for length in mask.shape)
    return np.asarray(mask[rows[:, None], cols])


def _edges(mask: Array) -> Array:
    """Return the pixels that differ from one of their four neighbours."""
    padded = np.pad(mask, 1, mode="edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.asarray(np.any(np.array(neighbours) != mask, axis=0))

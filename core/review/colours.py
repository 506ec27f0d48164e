"""Colours for classes, splits and continuous targets."""

import colorsys
from collections.abc import Mapping

import numpy as np

from ..grid import Array
from ..labels.settings import COLOUR

Colour = tuple[int, int, int]

# Bright, to stand out on imagery.
CLASS_PALETTE = (
    *((255, 64, 129), (0, 200, 255), (255, 214, 0), (0, 230, 118)),
    *((255, 125, 0), (170, 100, 255), (50, 110, 255), (200, 160, 110)),
)
# Dark, so that no split looks like a class. The empty key is for patches in no split.
SPLIT_COLOURS: dict[str, Colour] = {
    "train": (60, 55, 150),
    "val": (128, 128, 0),
    "test": (0, 110, 100),
    "": (130, 130, 130),
}
STATUS_COLOURS = SPLIT_COLOURS | {"rejected": (230, 40, 40)}
IGNORED_COLOUR = (90, 90, 90)
VALUE_RAMP = ((68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37))  # viridis


def class_colour(position: int) -> Colour:
    """Return the colour of the nth class. Beyond the palette, hues step by the golden ratio."""
    if position < len(CLASS_PALETTE):
        return CLASS_PALETTE[position]
    red, green, blue = (
        round(255 * channel) for channel in colorsys.hsv_to_rgb(position * 0.618, 0.7, 1)
    )
    return red, green, blue


def parse_colours(texts: Mapping[str, str]) -> dict[str, Colour]:
    """Convert each #rrggbb of a mapping to a colour, and leave out any other text."""
    valid = {key: bytes.fromhex(text[1:]) for key, text in texts.items() if COLOUR.fullmatch(text)}
    return {key: (red, green, blue) for key, (red, green, blue) in valid.items()}


def value_colours(values: Array) -> Array:
    """Map values from 0 to 1 to RGB colours, along a new last axis."""
    stops = np.linspace(0, 1, len(VALUE_RAMP))
    return np.stack(
        [np.interp(values, stops, channel) for channel in zip(*VALUE_RAMP, strict=True)], -1
    )

"""Cryptomatte 1.2: the objects in each pixel as (ID, coverage) pairs, largest coverage first."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ...grid import Array
from .coverage import Coverage
from .exr import Exr, import_optional

LAYER = "CryptoObject"
CHANNELS = "RGBA"  # ID, coverage, ID, coverage
LAYER_NAME = re.compile(r"cryptomatte/[^/]+/name")
MANIFEST_ID = re.compile(r':\s*"([0-9a-fA-F]{8})"')
EXPONENT_BITS, LOWEST_EXPONENT_BIT = 0xFF << 23, 1 << 23


def matte_id(name: str) -> int:
    """Return the bits of the float32 ID of a name. The float is never NaN or denormal."""
    bits: int = import_optional("mmh3").hash(name.encode(errors="surrogatepass"), signed=False)
    return bits ^ LOWEST_EXPONENT_BIT if bits & EXPONENT_BITS in (0, EXPONENT_BITS) else bits


def instance_names(categories: Sequence[str]) -> list[str]:
    """Return `category/number` names, counting from 0 and skipping any whose ID collides."""
    names: dict[int, str] = {}
    numbers = dict.fromkeys(categories, 0)
    for category in categories:
        while matte_id(name := f"{category}/{numbers[category]}") in names:
            numbers[category] += 1
        names[matte_id(name)] = name
    return list(names.values())


def encode(mattes: Mapping[str, Coverage], height: int, width: int) -> Exr:
    """Return a Cryptomatte image with enough (ID, coverage) pairs for every pixel's objects."""
    ids = {name: matte_id(name) for name in mattes}
    pixel_counts = [len(matte.pixels) for matte in mattes.values()]
    object_ids = np.repeat(np.array([*ids.values()], np.uint32), pixel_counts)
    pixels = np.concatenate([np.zeros(0, np.intp), *(matte.pixels for matte in mattes.values())])
    coverages = np.concatenate([np.zeros(0), *(matte.fractions for matte in mattes.values())])
    order = np.lexsort((-coverages, pixels))
    pixels = pixels[order]
    ranks = np.arange(len(pixels)) - np.searchsorted(pixels, pixels)
    planes = np.zeros((ranks.max(initial=0) // 2 * 2 + 2, 2, height * width), np.float32)
    planes.view(np.uint32)[ranks, 0, pixels] = object_ids[order]
    planes[ranks, 1, pixels] = coverages[order]
    channels = {
        f"{LAYER}{number // 4:02d}.{CHANNELS[number % 4]}": plane
        for number, plane in enumerate(planes.reshape(-1, height, width))
    }
    metadata = {
        "name": LAYER,
        "hash": "MurmurHash3_32",
        "conversion": "uint32_to_float32",
        "manifest": json.dumps({name: f"{bits:08x}" for name, bits in ids.items()}),
    }
    key = f"{matte_id(LAYER):08x}"[:7]
    return Exr(channels, {f"cryptomatte/{key}/{name}": text for name, text in metadata.items()})


class Mattes(Mapping[str, NDArray[np.float32]]):
    """The (height, width) coverage of each instance, by name.

    Arrays are built on access, because a sample can have thousands of instances.
    """

    def __init__(self, image: Exr, names: Sequence[str]) -> None:
        self._ids, self._shape = {name: matte_id(name) for name in names}, image.shape
        header = image.attributes.items()
        layers = [_read_layer(image, name) for key, name in header if LAYER_NAME.fullmatch(key)]
        if not layers:
            raise ValueError("its header names no Cryptomatte")
        # A renderer may write layers for objects, materials and so on. Use the best match.
        target_ids = np.array([*self._ids.values()], np.uint32)
        match_counts = [np.isin(target_ids, layer_ids).sum() for layer_ids, _, _ in layers]
        object_ids, pixels, coverages = layers[int(np.argmax(match_counts))]
        manifests = "".join(text for key, text in header if key.endswith("/manifest"))
        self._manifest_ids = [int(digits, 16) for digits in MANIFEST_ID.findall(manifests)]
        order = np.argsort(object_ids)
        self._object_ids, self._pixels = object_ids[order], pixels[order]
        self._coverages = coverages[order]

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        bits, matte = np.uint32(self._ids[name]), np.zeros(self._shape, np.float32)
        span = slice(*(self._object_ids.searchsorted(bits, side) for side in ("left", "right")))
        np.add.at(matte.reshape(-1), self._pixels[span], self._coverages[span])
        return matte

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def has_valid_coverage(self) -> bool:
        """Whether all coverages are plausible. A sharpening filter overshoots 0 and 1 a little."""
        return bool((np.abs(self._coverages) < 2).all())

    def unknown_names(self) -> list[str]:
        """Return the names that occur in neither the pixels nor the header."""
        present_ids = {*np.unique(self._object_ids).tolist(), *self._manifest_ids}
        return [name for name, bits in self._ids.items() if bits not in present_ids]


def _read_layer(image: Exr, layer: str) -> list[Array]:
    """Return the IDs, pixel indexes and coverages of one Cryptomatte layer."""
    pattern = re.compile(rf"{re.escape(layer)}(\d+)\.(?i:(r|g|b|a)(?:ed|reen|lue|lpha)?)")
    planes = {
        (int(match[1]), CHANNELS.index(match[2].upper())): values.ravel()
        for name, values in image.channels.items()
        if (match := pattern.fullmatch(name))
    }
    if not planes or any((level, channel ^ 1) not in planes for level, channel in planes):
        raise ValueError(f"its Cryptomatte {layer} lacks channels")
    if any(plane.dtype != np.float32 for plane in planes.values()):
        raise ValueError("its channels are not 32-bit floats, so the IDs are lost")
    ranks = []
    for (level, channel), coverages in planes.items():
        if channel % 2:  # odd channels hold coverages, and the channel before holds their IDs
            pixels = np.flatnonzero(coverages)
            ids = planes[level, channel - 1].view(np.uint32)
            ranks.append((ids[pixels], pixels, coverages[pixels]))
    return list(map(np.concatenate, zip(*ranks, strict=True)))

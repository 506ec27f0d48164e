"""Read and write OpenEXR files as named channels, for the Limbo dataset format."""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import DatasetError, PatchmillError
from ...grid import Array, Window
from ...remedies import pip_remedy

CONTENT_TYPE = "image/x-exr"
COLOURS, ALPHA, DEPTH = ("R", "G", "B"), "A", "Z"
SIGNATURE = b"v/1\x01"
MAX_PIXELS = 1 << 28  # a damaged header can claim any size


class Exr(NamedTuple):
    channels: dict[str, Array]  # (height, width) each
    attributes: dict[str, str]  # the header's string attributes

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.channels.values())).shape


def import_optional(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise PatchmillError(
            "Limbo's images and mattes need the Python packages OpenEXR and mmh3. "
            + pip_remedy('"OpenEXR>=3.3" mmh3')
        ) from None


def import_openexr() -> Any:
    module = import_optional("OpenEXR")
    if not hasattr(module, "File"):
        raise PatchmillError("Limbo needs OpenEXR 3.3 or newer. " + pip_remedy("-U OpenEXR"))
    return module


def write_exr(path: Path, image: Exr) -> None:
    """Write float16 or float32 channels losslessly."""
    exr = import_openexr()
    header = {"type": exr.scanlineimage, "compression": exr.ZIP_COMPRESSION, **image.attributes}
    channels = {name: np.ascontiguousarray(values) for name, values in image.channels.items()}
    try:
        exr.File(header, channels).write(str(path))
    except RuntimeError as error:
        raise DatasetError(f"Cannot write {path}: {error}") from error


def read_exr(path: Path) -> Exr:
    """Return the channels of all parts, each covering the display window."""
    exr, image = import_openexr(), Exr({}, {})
    with path.open("rb") as file:
        if file.read(len(SIGNATURE)) != SIGNATURE:
            raise ValueError("it is not an OpenEXR file")
    try:
        headers = exr.File(str(path), header_only=True).parts
        windows = (p.header[key] for p in headers for key in ("dataWindow", "displayWindow"))
        if max(_window(corners).area for corners in windows) > MAX_PIXELS:
            raise ValueError("its header gives an impossible size")
        parts = exr.File(str(path), separate_channels=True).parts
    except RuntimeError as error:
        raise ValueError("its header or its pixels cannot be decoded") from error
    if len(parts) < len(headers) or not all(part.channels for part in parts):
        raise ValueError("it is truncated, or its pixels cannot be decoded")
    display_window = _window(parts[0].header["displayWindow"])
    for part in parts:
        image.attributes.update({k: v for k, v in part.header.items() if type(v) is str})
        data_window = _window(part.header["dataWindow"])
        for name, channel in part.channels.items():
            image.channels.setdefault(
                name, _crop_or_pad(channel.pixels, data_window, display_window)
            )
    return image


def _window(corners: Any) -> Window:
    (left, top), (right, bottom) = np.array(corners).tolist()
    return Window(row=top, col=left, height=bottom - top + 1, width=right - left + 1)


def _crop_or_pad(values: Array, data_window: Window, display_window: Window) -> Array:
    """Crop or zero-pad a channel from its data window to the display window."""
    if values.shape != data_window.shape or values.dtype == object:
        raise ValueError("it has deep or subsampled channels, which Limbo does not use")
    if data_window == display_window:
        return values
    padded = np.zeros(display_window.shape, values.dtype)
    overlap = data_window.intersection(display_window)
    if overlap.area:
        padded[overlap.slices_in(display_window)] = values[overlap.slices_in(data_window)]
    return padded

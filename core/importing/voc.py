"""Reading Pascal VOC, whose boxes count from 1 and include both ends."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree as ET  # nosec B405

import shapely

from ..host import Host
from ..labels.classes import normalise
from .values import Annotation, Annotations, finite, parsing, scaled_to

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def is_voc_file(path: Path) -> bool:
    return path.suffix.lower() == ".xml" and not path.name.lower().endswith(".aux.xml")


def read_voc(paths: Sequence[Path], found: Annotations, host: Host) -> None:
    """Add the boxes of XML files to `found`. Other XML, such as an image's metadata, is skipped."""
    for done, path in enumerate(paths, 1):
        host.stop_if_cancelled()
        host.progress(done, len(paths), None, "files")
        with parsing(path, "a Pascal VOC file"):
            # Python's parser loads no external entities, and limits the expansion of others.
            root = ET.fromstring(path.read_bytes().strip())  # nosec B314
            if root.tag == "annotation":
                _read_image(root, path, found)


def _read_image(root: ET.Element, path: Path, found: Annotations) -> None:
    # The name inside the file is often stale, since files are renamed in pairs.
    name = path.with_suffix("").as_posix()
    if not found.images.find(name):
        name = root.findtext("filename") or name
    if not (image := found.add_image(name)):
        return
    width, height = finite(root.findtext(f"size/{key}") or 0 for key in ("width", "height"))
    for item in root.findall("object"):
        left, top, right, bottom = finite(_text(item, f"bndbox/{key}") for key in CORNERS)
        box = shapely.box(max(left - 1, 0), max(top - 1, 0), right, bottom)
        is_truncated = {"0": False, "1": True}.get(item.findtext("truncated", "").strip())
        shape = scaled_to(box, (width, height), image.grid)
        found.add(image, Annotation(_text(item, "name"), shape, None, True, is_truncated))


def _text(item: ET.Element, key: str) -> str:
    if not (text := normalise(item.findtext(key))):
        raise KeyError(key)
    return text

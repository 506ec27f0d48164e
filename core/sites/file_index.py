"""The files of a source that has many, and which of them lie under a site.

A site opens only those. So it keeps their CRS and pixels, and costs the same in a larger job.
"""

from __future__ import annotations

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.affinity import translate

from ..errors import InputError
from ..grid import Grid
from ..host import Host
from ..parallel.threads import parallel_map
from ..report import Report
from ..sources.base import Imagery, OpenContext
from ..sources.geotiff.images import ImagePath, list_images
from ..sources.registry import open_source
from ..vector.geometry import object_array
from .layers import SiteHost
from .outlines import grid_outline

MIN_SHARE = 1e-4  # of a site; a file that covers less only borders on it


class _File(NamedTuple):
    image: ImagePath
    crs: str
    outline: shapely.Geometry | None


def images_of(block: Any, output: Path) -> list[ImagePath]:
    """Return the files or products of a source that `can_be_mosaic`, each once."""
    images = (image for pattern in block.path for image in list_images(pattern, output))
    return list({image.path: image for image in images}.values())


def with_paths(block: Any, paths: list[str]) -> Imagery:
    narrowed: Imagery = replace(block, path=tuple(paths))
    return narrowed


def read_grids(
    block: Imagery, images: list[ImagePath], output: Path, host: Host
) -> list[Grid | InputError]:
    """Return the grid of each of a source's images, or why it cannot be opened."""
    context = OpenContext(None, output, SiteHost(host), Report())

    def read_grid(image: ImagePath, _stop: threading.Event) -> Grid | InputError:
        try:
            return open_source(with_paths(block, [image.path]), context).profile.grid
        except InputError as error:
            return error

    return list(parallel_map(read_grid, images, host))


class FileIndex:
    """The outlines of a source's files. Those that cannot be opened are left out."""

    def __init__(
        self, block: Imagery, images: list[ImagePath], output: Path, host: Host, report: Report
    ) -> None:
        self._block, self._files = block, list[_File]()
        for image, grid in zip(images, read_grids(block, images, output, host), strict=True):
            if isinstance(grid, Grid):
                self._files.append(_File(image, grid.crs, grid_outline(grid)))
            else:
                report.warn("A file is left out of the imagery. " + str(grid))
        self.outlines = {file.image.path: file.outline for file in self._files}
        self._tree = shapely.STRtree(object_array([file.outline for file in self._files]))

    def block_for(self, outline: shapely.Geometry | None, name: str | None = None) -> Imagery:
        """Return the source with only the files under an outline, or the one there named `name`."""
        if outline is None:  # its CRS is not tied to the Earth
            return self._block
        boxes = object_array([translate(outline.envelope, turn) for turn in (0, -360, 360)])
        box, index = self._tree.query(boxes)
        overlaps = shapely.intersection(
            boxes[box], shapely.make_valid(self._tree.geometries[index])
        )
        shares = np.bincount(index, shapely.area(overlaps) / outline.envelope.area)
        files = [self._files[n] for n in np.flatnonzero(shares > MIN_SHARE)]
        if not files:
            raise InputError(f"No file of the {self._block.name or 'imagery'} lies there.")
        files = [file for file in files if file.image.name == name] or files
        # Where the tiles of two zones overlap, those of one zone are enough, and need no warping.
        covering = [file for file in files if shapely.covers(file.outline, outline)]
        paths = [file.image.path for file in files if not covering or file.crs == covering[0].crs]
        return with_paths(self._block, paths)

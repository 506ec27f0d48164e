"""Writing the GeoTIFFs of one scene or composite: its bands, its indices and its quality band."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import files
from ..catalog.scaling import Scaling
from ..formats.tiled_tiff import TiledTiffWriter
from ..grid import Grid, Window
from ..raster.nodata import has_data
from .product import BandSets, Product


class EncodedTile(NamedTuple):
    tile: Window
    data: dict[str, bytes]  # by file: "bands", "indices" or "qa"
    valid_pixels: int


class SceneWriter:
    """Writes tiles to the files of one scene or composite."""

    def __init__(self, writers: dict[str, TiledTiffWriter], nodata: float) -> None:
        self._writers, self._nodata = writers, nodata
        self.valid_pixels = 0
        self.record: dict[str, Any] = {}  # for items.jsonl; set once the files are complete

    def encode(self, tile: Window, band_sets: BandSets) -> EncodedTile:
        """Compress one tile. Unlike `write`, this is thread-safe."""
        data = {name: self._writers[name].compress(bands) for name, bands in band_sets.items()}
        first_band = next(iter(band_sets.values()))[0]
        valid = has_data(first_band, self._nodata)
        return EncodedTile(tile, data, int(np.count_nonzero(valid)))

    def write(self, encoded: EncodedTile) -> None:
        self.valid_pixels += encoded.valid_pixels
        for name, data in encoded.data.items():
            self._writers[name].write_tile(encoded.tile, data)


@contextmanager
def open_scene_writer(
    folder: Path,
    stem: str,
    grid: Grid,
    product: Product,
    scalings: Mapping[str, Scaling],
    tags: dict[str, str],
) -> Iterator[SceneWriter]:
    """Open a scene's files. They appear atomically when the block ends without an error."""
    bands = product.file_bands(scalings)
    paths = {band_set: f"{stem}_{band_set}.tif" for band_set in bands}
    metadata = {f"DATALOADER_{key}": value for key, value in tags.items()}
    with ExitStack() as stack:
        writers = {}
        for name, file_bands in bands.items():
            temporary = stack.enter_context(files.atomic_path(folder / paths[name]))
            file, fill = stack.enter_context(temporary.open("wb")), product.fill_values(name)
            writers[name] = TiledTiffWriter(file, grid, file_bands, fill, metadata)
        scene_writer = SceneWriter(writers, product.fill_values(next(iter(bands))).item(0))
        yield scene_writer
        for writer in writers.values():
            writer.finish()
    records: dict[str, dict[str, Any]] = {
        name: {
            "path": path,
            "bandSet": name,
            "bytes": (folder / path).stat().st_size,
            "sha256": files.sha256(folder / path),
        }
        for name, path in paths.items()
    }
    if "bands" in records:
        records["bands"]["bandScaleOffset"] = {b.name: [b.scale, b.offset] for b in bands["bands"]}
    fraction = round(scene_writer.valid_pixels / grid.window.area, 6)
    scene_writer.record = {"validFraction": fraction, "files": list(records.values())}

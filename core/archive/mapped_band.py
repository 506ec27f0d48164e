"""Reading one band as a band mapping, the STAC item and the file describe it, in that order."""

from dataclasses import replace

import numpy as np

from ..catalog.mapping import BandMapping
from ..catalog.scaling import UNSCALED
from ..catalog.scene import Scene
from ..errors import StoppedError, pluralize
from ..grid import Window
from ..raster.raster_file import RasterFile
from ..raster.source import Pixels, Source
from ..raster.storage import Storage
from ..report import Report


class MappedBand(Source):
    """A band of any file, as `dtype`, with `fill` wherever the file has no data.

    If its values cannot be interpreted, the run stops: every other scene would fail too.
    """

    def __init__(self, storage: Storage, scene: Scene, name: str, dtype: str, fill: float) -> None:
        mappings, asset = scene.sensor.mapping, scene.assets[name]
        mapping = mappings.get(name) or BandMapping(asset=name, dtype=dtype)
        self._fill = fill
        with storage.open() as dataset:
            count = dataset.count

        def refuse(problem: str, advice: str) -> StoppedError:
            return StoppedError(f"The asset {mapping.asset} of {scene.id} {problem}. {advice}.")

        if (mapping.band or 0) > count or (count > 1 and not mapping.band):
            advice = f"In the mapping of {name}, give the number of its band"
            raise refuse(f"has {pluralize(count, 'band')}", advice)
        # GDAL takes the last of four bands for alpha, though it is often near infrared.
        maps_last_band = any((m.asset, m.band) == (mapping.asset, count) for m in mappings.values())
        self._file = file = RasterFile(
            storage,
            Report(),
            bands=[mapping.band or 1],
            nodata=asset.nodata,
            masks_by_alpha=not maps_last_band,
        )
        self.profile = replace(file.profile, dtype=dtype, nodata=fill, categorical=frozenset())
        stored = np.dtype(file.profile.dtype)
        if mapping.dtype not in (None, stored.name):
            raise refuse(
                f"holds {stored}, not {mapping.dtype}", "Check the collection and any dtype"
            )
        if name == scene.sensor.qa or stored.kind == "f":
            return
        if scene.offset_removed is False and asset.offset and mapping.offset is None:
            raise refuse(
                "may or may not include ESA's offset of 1000",
                "Use the sensor sentinel2, which judges that from the pixels, or add offset to "
                f"the mapping of {name}",
            )
        unknown = {}
        if not file.has_nodata_or_mask:
            unknown["nodata"] = "nodata: none if every value is data"
        # Bytes are usually meant as they are. Wider integers are usually scaled.
        if stored.itemsize > 1 and not asset.scale and file.profile.bands[0][1:] == UNSCALED:
            unknown["scale"] = "scale: 1 to keep the values as they are"
        if unknown:
            raise refuse(
                f"states no {' and no '.join(unknown)}, in the catalogue or in its file",
                f"Add that to the mapping of {name}. Use {', and '.join(unknown.values())}",
            )

    def read(self, window: Window) -> Pixels:
        stored, valid = self._file.read(window)
        with np.errstate(over="ignore", invalid="ignore"):  # as for a float64 NoData
            values = stored.astype(self.profile.dtype)
        if valid is not None:
            values[:, ~valid] = self._fill
        return Pixels(values, valid)

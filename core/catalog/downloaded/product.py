"""A downloaded product: its files, and what their values mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ..quality import Quality
from ..scaling import Scaling
from ..sensors import BAND_ALIASES, TOP_OF_ATMOSPHERE, Sensor
from .listing import ProductFile

BAND_CODE = re.compile(r"(?:sr_|toa_)?b?0?(\d+a?)")


class ProductBand(NamedTuple):
    file: ProductFile
    code: str  # the maker's name for it, such as B04 or SR_B4
    scaling: Scaling | None  # None if that is only in a metadata file, which is missing


@dataclass(frozen=True, kw_only=True, eq=False)
class Product:
    """A Sentinel-2 SAFE, a Landsat scene or ARD tile, or an HLS granule."""

    id: str
    sensor: Sensor
    level: int  # 1 is at the top of the atmosphere, and 2 at the surface
    tile: str  # the same for all dates of one place
    datetime: str
    processing: str = ""  # greater for a later processing of the same acquisition
    bands: dict[str, ProductBand]  # those that were downloaded, by common name
    quality: Quality
    quality_file: ProductFile | None
    saturation_file: ProductFile | None = None  # Landsat's QA_RADSAT
    metadata_file: ProductFile | None
    files: tuple[ProductFile, ...]  # all that are known to belong to it
    properties: dict[str, Any] = field(default_factory=dict)  # as a STAC item names them
    outline: list[tuple[float, float]] | None = None  # of its data, as longitude and latitude

    @property
    def day(self) -> str:
        return self.datetime[:10]

    @property
    def unit(self) -> str:
        return TOP_OF_ATMOSPHERE if self.level == 1 else self.sensor.unit

    @property
    def path(self) -> Path:
        """A path that names it in a recipe: its metadata file, its zip or tar, or a glob."""
        file = self.metadata_file or self.files[0]
        if file.member or self.metadata_file:
            return file.container
        prefix = re.match(r".*?(?=[._](?:SR_|TOA_|QA_|B\d|SCL|Fmask))", file.name)
        return file.path.with_name(f"{prefix[0] if prefix else self.id}*")

    def common_name(self, band: str | int) -> str:
        """Return the common name for a band's number or code, such as 4 or B04, or else `band`."""
        text = str(band).lower()
        number = band_number(text)
        names = (name for name, own in self.bands.items() if band_number(own.code) == number)
        return next(names, BAND_ALIASES.get(text, text))

    def require_any_band(self) -> None:
        if not self.bands:
            raise InputError(f"{self.id} has no band of reflectance. Download its bands too.")

    def missing_quality_message(self, alternative: str) -> str:
        """Return the error for a lacking quality band. `alternative` is the other remedy."""
        return (
            f"{self.id} lacks its {self.quality.name.upper()} file, so its clouds would count as "
            "ground. Download that file too, or " + alternative + "."
        )

    def missing_metadata_message(self, offset_key: str) -> str:
        """Return the error for bands without a scaling. `offset_key` is the setting for one."""
        if self.metadata_file:
            return f"{self.id} has no reflectance: it was taken at night."
        if not self.sensor.has_baselines:
            return f"{self.id} lacks its MTL file, which has the scales of its bands. Download it."
        return (
            f"{self.id} lacks its MTD_MSIL file, which says whether 1000 was added to its values. "
            f"Download that file too, or set {offset_key}: -0.1 from baseline 04.00 on, else 0."
        )


def band_number(code: str) -> str | None:
    """Return the number in a band's code: 4 for B04 or SR_B4, and 8a for B8A."""
    match = BAND_CODE.fullmatch(code.lower())
    return match[1] if match else None


def is_product(rasters: Mapping[Any, ProductFile], metadata: ProductFile | None) -> bool:
    """Return whether some files are a product. A lone raster with such a name is just a raster."""
    return len(rasters) > 1 or metadata is not None

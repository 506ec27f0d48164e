"""Descriptions of the satellite products: their bands, stored values and quality band.

Other code reads a sensor's fields, and never tests its name.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from .mapping import BandMapping, QualityMapping
from .quality import FMASK, QA_PIXEL, SCL, Quality

if TYPE_CHECKING:
    from ..grid import Array, Bools

AssetKeys = dict[str, tuple[str, ...]]  # each band's asset keys in various catalogues

DEFAULT_BANDS = ("blue", "green", "red", "nir", "swir1", "swir2")
TOP_OF_ATMOSPHERE = "top-of-atmosphere reflectance"  # the unit of Level-1 products
BAND_ALIASES = {"swir16": "swir1", "swir22": "swir2"}
# A radar sees the ground from the west when ascending, and from the east when descending.
ORBIT_DIRECTIONS = ("ascending", "descending")
MIXED_ORBITS = "mixed"  # the setting that treats both directions as one
DECIBEL_UNIT = "gamma-0 backscatter, dB"
# What ESA adds to each stored value of Sentinel-2, from this processing baseline on.
ESA_SHIFT, FIRST_BASELINE_WITH_OFFSET = 1000, "04.00"
# Band numbers on Landsat 4 to 7 (TM and ETM+). OLI, on 8 and 9, puts a coastal band first.
TM_BAND_NUMBERS = {"blue": 1, "green": 2, "red": 3, "nir": 4, "nir08": 4, "swir1": 5, "swir2": 7}
OLI_BAND_NUMBERS = {band: n + 1 for band, n in TM_BAND_NUMBERS.items()} | {"coastal": 1, "swir2": 7}


@dataclass(frozen=True, kw_only=True, eq=False)
class Sensor:
    """A satellite product. A stored value means `value * scale + offset`, in `unit`."""

    name: str
    title: str
    resolution: float  # metres, or 0 if each item states its own
    pixel_origin: tuple[float, float] = (0.0, 0.0)  # used if an item has no transform
    platforms: tuple[str, ...] = ()
    assets: AssetKeys  # by common name, with the quality band
    # Asset keys that replace those above in the items whose ID contains a text.
    asset_variants: dict[str, AssetKeys] = field(default_factory=dict)
    default_bands: tuple[str, ...] = DEFAULT_BANDS
    dtype: str = "uint16"
    nodata: float = 0
    saturated: int | None = None  # the stored value of a saturated pixel
    scale: float = 1.0
    offset: float = 0.0
    unit: str = "surface reflectance"
    role: str = "reflectance"  # what its bands measure, in a manifest
    quality: Quality | None = None
    has_baselines: bool = False  # ESA's processing baselines, on which the offset depends
    is_radar: bool = False  # its values are linear power, and depend on the orbit's direction
    uses_northern_utm: bool = False  # its MGRS tiles have negative northings in the south
    takes_mapping: bool = False  # a request describes its bands
    mapping: dict[str, BandMapping] = field(default_factory=dict)  # that description, by band
    # Provenance that an archive records: its key in the archive, and the STAC properties to try.
    provenance: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def qa(self) -> str | None:
        """The name of the quality band."""
        return self.quality.name if self.quality else None

    @property
    def bands(self) -> tuple[str, ...]:
        """The names of the bands, without the quality band."""
        return tuple(band for band in self.assets if band != self.qa)

    def asset_keys(self, item_id: str) -> AssetKeys:
        """Return the asset keys that each band may have in an item."""
        variants = (keys for text, keys in self.asset_variants.items() if text in item_id)
        return self.assets | next(variants, {})

    def with_mapping(self, bands: dict[str, BandMapping], quality: QualityMapping | None) -> Sensor:
        """Return the sensor with a request's bands.

        They are held as float32, unless all state the same integer type and NoData value.
        """
        bands = {BAND_ALIASES.get(name, name): band for name, band in bands.items()}
        mapping = bands | ({quality.quality.name: quality.band_mapping} if quality else {})
        sensor = replace(
            self,
            assets={name: (band.asset,) for name, band in mapping.items()},
            default_bands=tuple(bands),
            quality=quality.quality if quality else None,
            mapping=mapping,
        )
        (dtype, nodata), *others = {(band.dtype, band.nodata) for band in bands.values()}
        if others or dtype in (None, self.dtype) or nodata is None or math.isnan(nodata):
            return sensor
        return replace(sensor, dtype=str(dtype), nodata=int(nodata))

    def is_missing(self, stored: Array) -> Bools:
        """Return where a band's stored values are NoData or saturated."""
        mask: Bools = stored == self.nodata
        if stored.dtype.kind == "f":
            mask |= stored != stored  # NaN
        if self.saturated is not None:
            mask |= stored == self.saturated
            if self.has_baselines:  # a provider that removes ESA's offset shifts this value too
                mask |= stored == self.saturated - ESA_SHIFT
        return mask


def _sentinel_keys(common_name: str, code: str, metres: int) -> tuple[str, ...]:
    """Return the asset keys that catalogues use for a band, such as red, B04 and B04_10m."""
    return common_name, code, f"{code}_{metres}m"


SENTINEL2 = Sensor(
    name="sentinel2",
    title="Sentinel-2",
    resolution=10.0,
    platforms=tuple(f"sentinel-2{letter}" for letter in "abcd"),
    assets={
        "coastal": (*_sentinel_keys("coastal", "B01", 60), "B01_20m"),
        "blue": _sentinel_keys("blue", "B02", 10),
        "green": _sentinel_keys("green", "B03", 10),
        "red": _sentinel_keys("red", "B04", 10),
        "rededge1": _sentinel_keys("rededge1", "B05", 20),
        "rededge2": _sentinel_keys("rededge2", "B06", 20),
        "rededge3": _sentinel_keys("rededge3", "B07", 20),
        "nir": _sentinel_keys("nir", "B08", 10),
        "nir08": _sentinel_keys("nir08", "B8A", 20),
        "nir09": _sentinel_keys("nir09", "B09", 60),
        "swir1": _sentinel_keys("swir16", "B11", 20),
        "swir2": _sentinel_keys("swir22", "B12", 20),
        "scl": _sentinel_keys("scl", "SCL", 20),
    },
    saturated=65535,
    scale=0.0001,
    quality=SCL,
    has_baselines=True,
    provenance={
        "datatake_id": ("s2:datatake_id", "eopf:datatake_id"),
        "datastrip_id": ("s2:datastrip_id", "eopf:datastrip_id"),
        "grid_code": ("grid:code",),
        "granule_id": ("s2:granule_id", "s2:tile_id"),
    },
)
LANDSAT = Sensor(
    name="landsat",
    title="Landsat",
    resolution=30.0,
    pixel_origin=(15.0, 15.0),
    platforms=tuple(f"landsat-{number}" for number in (4, 5, 7, 8, 9)),
    assets={
        **{band: (band,) for band in ("coastal", "blue", "green", "red")},
        "nir": ("nir08",),
        "nir08": ("nir08",),
        "swir1": ("swir16",),
        "swir2": ("swir22",),
        "qa_pixel": ("qa_pixel",),
    },
    saturated=65535,
    scale=2.75e-05,
    offset=-0.2,
    quality=QA_PIXEL,
    provenance={
        name: (f"landsat:{name}",)
        for name in ("wrs_path", "wrs_row", "collection_category", "collection_number", "scene_id")
    },
)
# Only the bands that both instruments have. The NIR that matches Landsat's is B8A, not B08.
HLS = Sensor(
    name="hls",
    title="HLS (Landsat and Sentinel-2)",
    resolution=30.0,
    platforms=("landsat-8", "landsat-9", *SENTINEL2.platforms),
    assets={
        "coastal": ("B01",),
        "blue": ("B02",),
        "green": ("B03",),
        "red": ("B04",),
        "nir": ("B8A",),
        "nir08": ("B8A",),
        "swir1": ("B11",),
        "swir2": ("B12",),
        "fmask": ("Fmask",),
    },
    asset_variants={
        "L30": {"nir": ("B05",), "nir08": ("B05",), "swir1": ("B06",), "swir2": ("B07",)}
    },
    dtype="int16",
    nodata=-9999,
    scale=0.0001,
    quality=FMASK,
    uses_northern_utm=True,
)
SENTINEL1 = Sensor(
    name="sentinel1",
    title="Sentinel-1 radar (RTC)",
    resolution=10.0,
    platforms=tuple(f"sentinel-1{letter}" for letter in "abcd"),
    assets={band: (band,) for band in ("vv", "vh", "hh", "hv")},
    default_bands=("vv", "vh"),
    dtype="float32",
    nodata=-32768,
    unit="gamma-0 backscatter, linear power",
    role="backscatter",
    is_radar=True,
    provenance={
        "orbit_state": ("sat:orbit_state",),
        "relative_orbit": ("sat:relative_orbit",),
        "instrument_mode": ("sar:instrument_mode",),
    },
)
CUSTOM = Sensor(
    name="custom",
    title="Another collection",
    resolution=0.0,
    assets={},
    default_bands=(),
    dtype="float32",
    nodata=math.nan,
    unit="the collection's unit",
    role="data",
    takes_mapping=True,
)

SENSORS = {sensor.name: sensor for sensor in (SENTINEL2, LANDSAT, HLS, SENTINEL1, CUSTOM)}
BANDS = tuple(dict.fromkeys(band for sensor in SENSORS.values() for band in sensor.bands))

"""The bands, quality codes and indices of Landsat Collection 2 and Sentinel-2 Level-2A."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from ..grid import Array, Bools

DEFAULT_BANDS = ("blue", "green", "red", "nir", "swir1", "swir2")
NORMALISED_DIFFERENCES = {"nbr": ("nir", "swir2"), "ndvi": ("nir", "red")}
# Brightness, greenness and wetness: the weights of DEFAULT_BANDS, from Crist (1985).
TASSELED_CAP = {
    "tcb": (0.2043, 0.4158, 0.5524, 0.5741, 0.3124, 0.2303),
    "tcg": (-0.1603, -0.2819, -0.4934, 0.7940, -0.0002, -0.1446),
    "tcw": (0.0315, 0.2021, 0.3102, 0.1594, -0.6806, -0.6109),
}
INDEX_BANDS = NORMALISED_DIFFERENCES | dict.fromkeys(TASSELED_CAP, DEFAULT_BANDS)
# Band numbers on Landsat 4 to 7 (TM and ETM+). OLI, on 8 and 9, puts a coastal band first.
TM_BAND_NUMBERS = {"blue": 1, "green": 2, "red": 3, "nir": 4, "nir08": 4, "swir1": 5, "swir2": 7}
OLI_BAND_NUMBERS = {band: n + 1 for band, n in TM_BAND_NUMBERS.items()} | {"coastal": 1, "swir2": 7}


class Sensor(ABC):
    """A satellite product's bands, scaling and quality band."""

    name: ClassVar[str]
    resolution: ClassVar[float]
    pixel_origin: ClassVar[tuple[float, float]]  # used if an item has no transform
    scale: ClassVar[float]
    offset: ClassVar[float]
    platforms: ClassVar[tuple[str, ...]]
    assets: ClassVar[dict[str, tuple[str, ...]]]  # each band's asset keys in various catalogues
    qa: ClassVar[str]  # the name of the quality band
    qa_fill: ClassVar[int]  # its NoData value

    @abstractmethod
    def cloud_mask(self, qa: Array) -> Bools:
        """Return where there is cloud or its shadow. Snow is not cloud."""

    @abstractmethod
    def valid_mask(self, qa: Array) -> Bools:
        """Return where the sensor recorded data, cloudy or not."""

    @abstractmethod
    def qa_record(self) -> dict[str, Any]:
        """Return the meaning of the quality band, for a manifest."""

    @abstractmethod
    def mask_record(self) -> dict[str, Any]:
        """Return the rule of `cloud_mask`, for a manifest."""


class Landsat(Sensor):
    name, resolution, pixel_origin = "landsat", 30.0, (15.0, 15.0)
    scale, offset = 2.75e-05, -0.2
    platforms = tuple(f"landsat-{number}" for number in (4, 5, 7, 8, 9))
    assets: ClassVar = {
        **{band: (band,) for band in ("coastal", "blue", "green", "red", "qa_pixel")},
        "nir": ("nir08",),
        "nir08": ("nir08",),
        "swir1": ("swir16",),
        "swir2": ("swir22",),
    }
    qa, qa_fill = "qa_pixel", 1
    FLAGS = ("fill", "dilated_cloud", "cirrus", "cloud", "cloud_shadow", "snow", "clear", "water")
    CONFIDENCES = ("cloud", "cloud_shadow", "snow_ice", "cirrus")
    CLOUD_BITS = (1, 2, 3, 4)

    def cloud_mask(self, qa: Array) -> Bools:
        mask: Bools = qa & sum(1 << bit for bit in self.CLOUD_BITS) != 0
        return mask

    def valid_mask(self, qa: Array) -> Bools:
        mask: Bools = (qa & 1 == 0) & (qa != 0)  # eMapR's DataLoader pads scenes with 0
        return mask

    def qa_record(self) -> dict[str, Any]:
        bits = {str(bit): flag for bit, flag in enumerate(self.FLAGS)}
        for index, subject in enumerate(self.CONFIDENCES):
            bits[f"{8 + 2 * index}-{9 + 2 * index}"] = f"{subject}_confidence"
        reference = "QA_PIXEL of Landsat Collection 2 Level-2"
        return {"name": self.qa, "encoding": "bitmask", "reference": reference, "bits": bits}

    def mask_record(self) -> dict[str, Any]:
        bits = {str(bit): self.FLAGS[bit] for bit in self.CLOUD_BITS}
        return {"qaBand": self.qa, "rule": "a pixel with one of these bits is masked", "bits": bits}


def _sentinel_keys(common_name: str, code: str, metres: int) -> tuple[str, ...]:
    """Return the asset keys that catalogues use for a band, such as red, B04 and B04_10m."""
    return common_name, code, f"{code}_{metres}m"


class Sentinel2(Sensor):
    name, resolution, pixel_origin = "sentinel2", 10.0, (0.0, 0.0)
    scale, offset = 0.0001, 0.0
    platforms = tuple(f"sentinel-2{letter}" for letter in "abcd")
    assets: ClassVar = {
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
    }
    qa, qa_fill = "scl", 0
    CLASSES = (
        *("no_data", "saturated_or_defective", "dark_area_pixels", "cloud_shadows", "vegetation"),
        *("not_vegetated", "water", "unclassified", "cloud_medium_probability"),
        *("cloud_high_probability", "thin_cirrus", "snow"),
    )
    CLOUD_CLASSES = (3, 8, 9, 10)

    def cloud_mask(self, qa: Array) -> Bools:
        mask: Bools = qa == self.CLOUD_CLASSES[0]
        for value in self.CLOUD_CLASSES[1:]:
            mask |= qa == value
        return mask

    def valid_mask(self, qa: Array) -> Bools:
        mask: Bools = qa != self.qa_fill
        return mask

    def qa_record(self) -> dict[str, Any]:
        classes = {str(value): name for value, name in enumerate(self.CLASSES)}
        reference = "scene classification of Sentinel-2 Level-2A"
        return {"name": self.qa, "encoding": "classes", "reference": reference, "classes": classes}

    def mask_record(self) -> dict[str, Any]:
        classes = {str(value): self.CLASSES[value] for value in self.CLOUD_CLASSES}
        rule = "a pixel of one of these classes is masked"
        return {"qaBand": self.qa, "rule": rule, "classes": classes}


SENSORS: dict[str, Sensor] = {sensor.name: sensor for sensor in (Sentinel2(), Landsat())}
BANDS = tuple(band for band in Sentinel2.assets if band != Sentinel2.qa)
BAND_ALIASES = {"swir16": "swir1", "swir22": "swir2"}

"""Quality bands: which of their values mean no data, a defect, cloud or snow."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from ..grid import Array, Bools


class QualityMasks(NamedTuple):
    """What a quality band says of each pixel. A missing pixel is neither cloud nor snow."""

    missing: Bools  # not observed, saturated or defective
    cloud: Bools  # or its shadow
    snow: Bools

    @property
    def clear(self) -> Bools:
        """Where the ground was observed, be it under snow."""
        return ~(self.missing | self.cloud)


@dataclass(frozen=True, kw_only=True)
class Quality:
    """A quality band. `missing`, `cloud` and `snow` list bits or classes, as `encoding` says."""

    name: str
    encoding: Literal["bitmask", "classes"]
    nodata: tuple[int, ...] = ()  # whole values; the first pads a scene
    missing: tuple[int, ...] = ()
    cloud: tuple[int, ...] = ()
    snow: tuple[int, ...] = ()
    reference: str = "as stated in the request"
    meanings: dict[str, str] = field(default_factory=dict, compare=False)  # by bit or class

    @property
    def fill(self) -> int:
        """The value of pixels outside the scene."""
        return self.nodata[0] if self.nodata else 0

    def masks(self, values: Array) -> QualityMasks:
        """Decode the band's values. They may be floats, as in a float32 file; NaN is missing."""
        missing = _is_one_of(values, self.nodata)
        if values.dtype.kind == "f":
            missing |= ~(abs(values) < 2**32)
            values = values.copy()
            values[missing] = 0
            values = values.astype("int64")
        matches = _has_one_bit if self.encoding == "bitmask" else _is_one_of
        missing |= matches(values, self.missing)
        cloud, snow = (matches(values, codes) & ~missing for codes in (self.cloud, self.snow))
        return QualityMasks(missing, cloud, snow)

    def record(self) -> dict[str, Any]:
        """Return the meaning of the band's values, for a manifest."""
        record = {"name": self.name, "encoding": self.encoding, "reference": self.reference}
        return record | {self._codes_key: dict(self.meanings)}

    def cloud_record(self) -> dict[str, Any]:
        """Return the rule that finds cloud, for a manifest."""
        condition = "with one of these bits" if self._codes_key == "bits" else "of these classes"
        codes = {str(code): self.meanings.get(str(code), "cloud") for code in self.cloud}
        rule = f"a pixel {condition} is masked"
        return {"qaBand": self.name, "rule": rule, self._codes_key: codes}

    @property
    def _codes_key(self) -> str:
        return "bits" if self.encoding == "bitmask" else "classes"


def _is_one_of(values: Array, classes: tuple[int, ...]) -> Bools:
    mask: Bools = values != values  # only NaN; this module imports no NumPy
    for value in classes:
        mask |= values == value
    return mask


def _has_one_bit(values: Array, bits: tuple[int, ...]) -> Bools:
    unsigned = values.view(f"u{values.itemsize}")
    mask: Bools = unsigned & sum(1 << bit for bit in set(bits) if bit < 8 * values.itemsize) != 0
    return mask


def _numbered(names: str) -> dict[str, str]:
    return {str(number): name for number, name in enumerate(names.split())}


QA_PIXEL = Quality(
    name="qa_pixel",
    encoding="bitmask",
    nodata=(1, 0),  # eMapR's DataLoader pads scenes with 0
    missing=(0,),
    cloud=(1, 2, 3, 4),
    snow=(5,),
    reference="QA_PIXEL of Landsat Collection 2 Level-2",
    meanings=_numbered("fill dilated_cloud cirrus cloud cloud_shadow snow clear water")
    | {
        f"{8 + 2 * index}-{9 + 2 * index}": f"{subject}_confidence"
        for index, subject in enumerate(("cloud", "cloud_shadow", "snow_ice", "cirrus"))
    },
)
SCL = Quality(
    name="scl",
    encoding="classes",
    nodata=(0,),
    missing=(1,),
    cloud=(3, 8, 9, 10),
    snow=(11,),
    reference="scene classification of Sentinel-2 Level-2A",
    meanings=_numbered(
        "no_data saturated_or_defective dark_area_pixels cloud_shadows vegetation not_vegetated "
        "water unclassified cloud_medium_probability cloud_high_probability thin_cirrus snow"
    ),
)
FMASK = Quality(
    name="fmask",
    encoding="bitmask",
    nodata=(255,),
    cloud=(0, 1, 2, 3),
    snow=(4,),
    reference="Fmask of Harmonized Landsat and Sentinel-2 (HLS) 2.0",
    meanings=_numbered("cirrus cloud adjacent_to_cloud cloud_shadow snow water")
    | {"6-7": "aerosol_level"},
)
QUALITY_BANDS = {quality.name: quality for quality in (SCL, QA_PIXEL, FMASK)}

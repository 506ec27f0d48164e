"""The band mapping of a request: where a STAC collection keeps each band, and how to read it."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import RecipeError
from ..settings.blocks import ShortBlock, required, setting
from ..settings.kinds import POSITIVE, Choice, KeyPath, ListOf, MapOf, Number, Text, integer
from .quality import Quality

BAND_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
INTEGER_RANGES = {"uint8": range(2**8), "int16": range(-(2**15), 2**15), "uint16": range(2**16)}
QUALITY_NAME = "qa"
QUALITY_BITS = 16
CODES = ListOf(integer(0, 2**QUALITY_BITS - 1), allow_empty=True)
BAND_NUMBER_HELP = "The band's number in the file, from 1. A file of several bands requires it."


class NoDataValue(Number):
    """A NoData value. `none` is held as NaN, which is missing in any case."""

    def parse(self, value: Any, key_path: KeyPath) -> float:
        is_none = str(value).lower() in ("none", "nan")
        return math.nan if is_none else super().parse(value, key_path)

    def dump(self, value: Any, folder: Path) -> Any:
        return "none" if math.isnan(value) else value

    def describe(self) -> str:
        return "a number, or none"


@dataclass(frozen=True, kw_only=True)
class BandMapping:
    """One band. What is left out is taken from the item, or else from the file.

    The asset's key is accepted in place of this block.
    """

    asset: str = required(Text(), "The asset's key in the collection's items.")
    band: int | None = setting(integer(1), BAND_NUMBER_HELP)
    scale: float | None = setting(POSITIVE, "A stored value means `value * scale + offset`.")
    offset: float | None = setting(Number(), "It is 0 if nothing declares it.")
    nodata: float | None = setting(
        NoDataValue(), "The stored value of a missing pixel, or `none` if every value is data."
    )
    dtype: str | None = setting(
        Choice(*INTEGER_RANGES, "float32"),
        "The files' data type. `output.encoding: native` needs one `dtype` and `nodata` for all "
        "bands.",
    )

    def __post_init__(self) -> None:
        limits, nodata = INTEGER_RANGES.get(self.dtype or ""), self.nodata
        if not limits or nodata is None or math.isnan(nodata):
            return
        if nodata % 1 or int(nodata) not in limits:
            raise RecipeError(f"{self.dtype} cannot hold the nodata value {nodata:g}.")


@dataclass(frozen=True, kw_only=True)
class QualityMapping:
    """The band that marks cloud and missing pixels."""

    asset: str = required(Text(), "The asset's key in the collection's items.")
    band: int | None = setting(integer(1), BAND_NUMBER_HELP)
    encoding: str = required(
        Choice("bitmask", "classes", aliases={"bits": "bitmask"}),
        "Whether `cloud`, `snow` and `missing` list bits, counted from 0, or whole values.",
    )
    cloud: tuple[int, ...] = setting(CODES, "The bits or classes of cloud and its shadow.", ())
    snow: tuple[int, ...] = setting(CODES, "The bits or classes of snow.", ())
    missing: tuple[int, ...] = setting(CODES, "The bits or classes of unusable pixels.", ())
    nodata: int | None = setting(CODES.item, "The whole value of a pixel that was not observed.")

    def __post_init__(self) -> None:
        codes = (*self.cloud, *self.snow, *self.missing)
        if not codes:
            raise RecipeError("list the bits or classes of cloud, snow or missing.")
        if self.encoding == "bitmask" and max(codes) >= QUALITY_BITS:
            raise RecipeError(
                f"bits are numbered from 0 to {QUALITY_BITS - 1}, so there is no bit {max(codes)}. "
                "The value 8, for example, is bit 3."
            )

    @property
    def quality(self) -> Quality:
        codes = {"cloud": self.cloud, "snow": self.snow, "missing": self.missing}
        return Quality(
            name=QUALITY_NAME,
            encoding="bitmask" if self.encoding == "bitmask" else "classes",
            # 0 usually means clear, so it cannot pad a scene.
            nodata=(2**QUALITY_BITS - 1 if self.nodata is None else self.nodata,),
            cloud=self.cloud,
            snow=self.snow,
            missing=self.missing,
            meanings={str(code): name for name, values in codes.items() for code in values},
        )

    @property
    def band_mapping(self) -> BandMapping:
        return BandMapping(asset=self.asset, band=self.band, nodata=self.nodata)


class BandMappings(MapOf):
    def describe(self) -> str:
        return "each band's name, with its asset's key or a block of keys"


def _band_name(key: Any) -> str | None:
    name = str(key).strip().lower()
    return name if BAND_NAME.fullmatch(name) and name != QUALITY_NAME else None


BAND_MAPPINGS = BandMappings(
    ShortBlock(BandMapping, "asset"),
    _band_name,
    f"a band's name: a letter, then letters, digits or _, and not {QUALITY_NAME}",
)

"""The `imagery` block with `type: xyz`, and its `earth_engine` block."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from ...errors import RecipeError, join_names
from ...host import Host
from ...net.urls import VARIABLE
from ...raster.source import Profile
from ...settings.blocks import Block, Redo, mapcv_values, required, setting
from ...settings.kinds import (
    POSITIVE,
    Boolean,
    Choice,
    KeyPath,
    Kind,
    ListOf,
    Number,
    OneOrMore,
    Text,
    integer,
)
from ...settings.secrets import Secret, secret_as_variable
from ...settings.text_kinds import Address, Day
from ..base import Probe, WebImagery
from .service import NAMED_SERVICES, check_template

MAX_ZOOM = 24
DEFAULT_TILE_SIZE = ROWS_PER_STRIP = 256  # `strip_rows` counts rows of tiles, not of pixels
HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)
SENTINEL_2, LANDSAT = "COPERNICUS/S2", "LANDSAT/"
CLOUD_PROPERTIES = {SENTINEL_2: "CLOUDY_PIXEL_PERCENTAGE", LANDSAT: "CLOUD_COVER"}
COLLECTION_KEYS = ("start", "end", "max_cloud", "cloud_score_plus")
PER_BAND_KEYS = ("min", "max", "gamma")


class Colour(Text):
    def parse(self, value: Any, key_path: KeyPath) -> str:
        if not isinstance(value, str):  # YAML would have dropped the leading zeros of 008000
            raise self.invalid(value, key_path, " Put it in quotes.")
        return super().parse(value, key_path)

    def describe(self) -> str:
        return "a CSS colour, like red or '008000'"


@dataclass(frozen=True, kw_only=True)
class Visualization:
    """How values become 8-bit colours."""

    bands: tuple[str, ...] = required(ListOf(Text(), unique=False), "One band, or three for RGB.")
    min: tuple[float, ...] = setting(
        OneOrMore(Number(), unique=False), "The value that becomes 0, or one per band.", (0.0,)
    )
    max: tuple[float, ...] = setting(
        OneOrMore(Number(), unique=False), "The value that becomes 255, or one per band.", (1.0,)
    )
    gamma: tuple[float, ...] | None = setting(
        OneOrMore(POSITIVE, unique=False), "A gamma correction, or one per band."
    )
    palette: tuple[str, ...] | None = setting(
        ListOf(Colour(), unique=False), "For one band: the colours from `min` to `max`."
    )

    def __post_init__(self) -> None:
        if len(self.bands) not in (1, 3):
            raise RecipeError("bands takes one name, or three for red, green and blue.")
        if self.palette and len(self.bands) > 1:
            raise RecipeError("a palette is for one band.")
        for key in PER_BAND_KEYS:
            if len(getattr(self, key) or ()) not in (0, 1, len(self.bands)):
                raise RecipeError(f"{key} takes one number, or one for each band.")

    def to_manifest(self) -> dict[str, Any]:
        values = mapcv_values(self)
        return values | {k: values[k][0] for k in PER_BAND_KEYS if len(values[k] or ()) == 1}


@dataclass(frozen=True, kw_only=True)
class EarthEngineMap:
    """An image or a composite that [Earth Engine](earth-engine.md) renders as tiles."""

    image: str | None = setting(Text(), "The id of an image. Give this or `collection`.")
    collection: str | None = setting(Text(), "The id of an image collection.")
    project: str | None = setting(
        Text(), "The Cloud project. Default: the variable `GEE_PROJECT`, else the login's project."
    )
    start: date | None = setting(Day(), "The first day to include.")
    end: date | None = setting(Day(), "The end date, which is excluded.")
    reducer: str = setting(
        Choice("median", "mean", "mosaic", "min", "max"),
        "How the collection's images are combined into one.",
        "median",
    )
    max_cloud: float | None = setting(Number(0, 100), "The maximum cloud cover, in percent.")
    cloud_property: str | None = setting(
        Text(), "The image property that holds cloud cover. Not needed for Sentinel-2 or Landsat."
    )
    cloud_score_plus: float | None = setting(
        Number(0, 1, exclusive_minimum=True),
        "Mask Sentinel-2 pixels whose `cs_cdf` is below this; try 0.6.",
    )
    vis: Visualization = required(Block(Visualization), "The bands and their stretch.")
    url: str | None = setting(Address(), "Replaces Earth Engine's URL.", patchmill_only=True)

    def __post_init__(self) -> None:
        if (self.image is None) == (self.collection is None):
            raise RecipeError("give either image or collection.")
        if self.image and (keys := [k for k in COLLECTION_KEYS if getattr(self, k) is not None]):
            raise RecipeError(f"only a collection takes {join_names(keys)}.")
        if self.start and self.end and self.start >= self.end:
            raise RecipeError("end must be later than start, since that day is left out.")
        if self.max_cloud is not None and not self.cloud_field:
            raise RecipeError("max_cloud needs the cloud_property of this collection.")
        if self.cloud_score_plus and not self.asset.startswith(SENTINEL_2):
            raise RecipeError(f"cloud_score_plus is for Sentinel-2 collections ({SENTINEL_2}...).")

    @property
    def asset(self) -> str:
        return self.image or self.collection or ""

    @property
    def cloud_field(self) -> str | None:
        names = (name for prefix, name in CLOUD_PROPERTIES.items() if self.asset.startswith(prefix))
        return self.cloud_property or next(names, None)

    def to_manifest(self) -> dict[str, Any]:
        """Return the settings that determine the pixels, as the mapcv tool records them."""
        values = mapcv_values(self) | {"vis": self.vis.to_manifest()}
        del values["project"]
        return {k: v.isoformat() if isinstance(v, date) else v for k, v in values.items()}


class Headers(Kind):
    """HTTP headers. Error messages omit the values, which can be API keys."""

    def parse(self, value: Any, key_path: KeyPath) -> dict[str, str]:
        if not isinstance(value, dict) or not all(HEADER_NAME.fullmatch(str(k)) for k in value):
            raise key_path.error("write the name of a header, then its value: {X-Key: value}.")
        return {str(k): Secret().parse(text, key_path.child(str(k))) for k, text in value.items()}

    def describe(self) -> str:
        return f"a mapping from name to {Secret().describe()}"


@dataclass(frozen=True, kw_only=True, repr=False)  # its template and headers can hold an API key
class XyzImagery(WebImagery):
    """Web tiles, as RGB in EPSG:3857. It needs a `region`, which is extended to whole tiles."""

    source: str | None = setting(
        Choice(*NAMED_SERVICES),
        "The name of a built-in service. Give this or `url_template`. CARTO's two are refused, "
        "since they need an address with a key.",
    )
    url_template: str | None = setting(
        Secret(), "A URL with `{z}`, `{x}` and `{y}`. Use `{-y}` for TMS, or `{q}` for quadkeys."
    )
    earth_engine: EarthEngineMap | None = setting(
        Block(EarthEngineMap), "An Earth Engine image, instead of `source` or a template."
    )
    zoom: int | None = setting(
        integer(1, MAX_ZOOM),
        "The zoom level. Give this or `resolution`.",
        title="Zoom of XYZ tiles (default: by the pixel size)",
    )
    resolution: float | None = setting(
        POSITIVE,
        "Use the zoom whose pixel size is nearest to this, in metres on the ground.",
        patchmill_only=True,
    )
    max_zoom: int = setting(
        integer(1, MAX_ZOOM), "The highest zoom that the server has.", MAX_ZOOM, patchmill_only=True
    )
    tile_size: int | None = setting(
        integer(16, 4096),
        "The side of a tile, in pixels. With `null`, one tile is fetched to find it.",
        DEFAULT_TILE_SIZE,
        nullable=True,
        patchmill_only=True,
    )
    headers: dict[str, str] | None = setting(
        Headers(), "HTTP headers to send with each request.", patchmill_only=True, redo=Redo.NOTHING
    )
    auth_id: str | None = setting(
        Text(),
        "The id of a QGIS authentication configuration.",
        patchmill_only=True,
        redo=Redo.NOTHING,
    )
    black_is_missing: bool = setting(
        Boolean(),
        "Pure black pixels count as missing. Transparent ones always do.",
        True,
        patchmill_only=True,
    )
    cache: bool = setting(
        Boolean(), "Keep the tiles on disk for later runs.", True, redo=Redo.NOTHING
    )
    strip_rows: int | None = setting(integer(1), "Sets `chunk_rows` to this number times 256.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if [self.source, self.url_template, self.earth_engine].count(None) != 2:
            raise RecipeError("give either source or url_template, or earth_engine.")
        if (self.zoom is None) == (self.resolution is None):
            raise RecipeError("give either zoom or resolution.")
        if self.zoom and self.zoom > self.max_zoom:
            raise RecipeError(f"zoom is {self.zoom}, but the highest zoom is {self.max_zoom}.")
        if self.url_template and not VARIABLE.search(self.url_template):
            check_template(self.url_template)
        if self.strip_rows:
            object.__setattr__(self, "chunk_rows", self.strip_rows * ROWS_PER_STRIP)

    def probe(self, host: Host, output: Path) -> Probe:
        return Probe()  # no CRS, so an extent that lacks one is read as degrees

    def image_identity(self, profile: Profile) -> object:
        return profile.product_id, profile.fingerprint  # a named service has an empty fingerprint

    def without_secrets(self) -> XyzImagery:
        name, template = self.name, self.url_template
        template = template and secret_as_variable(template, name, "url_template")
        headers = self.headers and {
            key: secret_as_variable(text, name, "header", key) for key, text in self.headers.items()
        }
        return replace(self, url_template=template, headers=headers)

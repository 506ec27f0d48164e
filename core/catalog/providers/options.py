"""The `provider_options` block of a request."""

from dataclasses import dataclass
from typing import Any

from ...settings.blocks import setting
from ...settings.kinds import POSITIVE, MapOf, Number, Text
from ...settings.text_kinds import Address, Pattern
from ..sensors import BAND_ALIASES, SENSORS


def _band_key(name: Any) -> str | None:
    band = BAND_ALIASES.get(name, name)
    return band if any(band in sensor.assets for sensor in SENSORS.values()) else None


@dataclass(frozen=True, kw_only=True)
class ProviderOptions:
    """A provider's URLs, credentials and band overrides. Each accepts only those that apply."""

    stac_url: str | None = setting(
        Address(),
        "The STAC API's URL; for `gee`, Earth Engine's. `stac` needs it.",
        extension=True,
        title="Another catalogue",
    )
    collection: str | None = setting(
        Text(),
        "Another collection, such as sentinel-2-c1-l2a. `stac` needs it.",
        extension=True,
        title="Another collection",
    )
    bands: dict[str, str] | None = setting(
        MapOf(Text(), _band_key, "a band's name"),
        "The asset of each band, and of `scl` or `qa_pixel`, where it has an unusual key.",
        extension=True,
    )
    scale: float | None = setting(
        POSITIVE, "Overrides the scale that converts values to reflectance.", extension=True
    )
    offset: float | None = setting(
        Number(), "Overrides the offset that converts values to reflectance.", extension=True
    )
    auth_id: str | None = setting(
        Pattern(r"[A-Za-z0-9]{7}", "the 7 characters of a QGIS authentication id", str),
        "A Basic login stored in QGIS. Default: the provider's environment variables.",
        extension=True,
    )
    gee_project: str | None = setting(
        Text(),
        "The Cloud project of `gee`. Default: the variable GEE_PROJECT, else the login's project.",
        title="Earth Engine project",
    )
    token_url: str | None = setting(
        Address(), "Where `planetary_computer` and `cdse` get tokens.", extension=True
    )
    m2m_url: str | None = setting(Address(), "The M2M API of `usgs_ard`.", extension=True)
    files_url: str | None = setting(
        Address(),
        "Replaces the host of every file; for `s3://` links, the endpoint.",
        extension=True,
    )

"""The `provider_options` block of a request."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import RecipeError
from ...settings.blocks import setting
from ...settings.kinds import POSITIVE, LocalPath, MapOf, Number, Text
from ...settings.text_kinds import Address, Pattern
from ..sensors import BAND_ALIASES, SENSORS


def _band_key(name: Any) -> str | None:
    band = BAND_ALIASES.get(name, name)
    return band if any(band in sensor.assets for sensor in SENSORS.values()) else None


@dataclass(frozen=True, kw_only=True)
class ProviderOptions:
    """A provider's URLs, credentials and band overrides. Not every provider accepts all."""

    path: Path | None = setting(
        LocalPath(),
        "The folder of downloaded products, which the provider `local` requires.",
        patchmill_only=True,
        title="Folder of downloaded products",
        advanced=False,
    )
    stac_url: str | None = setting(
        Address(),
        "The URL of the STAC API, or of Earth Engine for `gee`. The provider `stac` requires it.",
        patchmill_only=True,
        title="Another catalogue",
    )
    collection: str | None = setting(
        Text(),
        "The collection to search, such as sentinel-2-c1-l2a, or several with commas. The provider "
        "`stac` and the sensor `custom` require it.",
        patchmill_only=True,
        title="Another collection",
    )
    bands: dict[str, str] | None = setting(
        MapOf(Text(), _band_key, "a band's name"),
        "Maps a band, including `scl` or `qa_pixel`, to its asset key if that key is unusual.",
        patchmill_only=True,
    )
    scale: float | None = setting(
        POSITIVE, "Overrides the scale that converts values to reflectance.", patchmill_only=True
    )
    offset: float | None = setting(
        Number(), "Overrides the offset that converts values to reflectance.", patchmill_only=True
    )
    auth_id: str | None = setting(
        Pattern(r"[A-Za-z0-9]{7}", "the 7 characters of a QGIS authentication id", str),
        "The ID of a Basic authentication stored in QGIS. Without it, the login is read from the "
        "provider's environment variables.",
        patchmill_only=True,
    )
    gee_project: str | None = setting(
        Text(),
        "The Google Cloud project for `gee`. It defaults to the environment variable GEE_PROJECT, "
        "and then to the project of the login.",
        title="Earth Engine project",
    )
    token_url: str | None = setting(
        Address(),
        "The token service's URL, for `planetary_computer` and `cdse`.",
        patchmill_only=True,
    )
    m2m_url: str | None = setting(
        Address(), "The M2M API's URL, for `usgs_ard`.", patchmill_only=True
    )
    files_url: str | None = setting(
        Address(),
        "Replaces the host in every file's URL. For `s3://` links, it is the S3 endpoint.",
        patchmill_only=True,
    )

    def check_for_mapping(self) -> None:
        """Raise if these options do not suit a sensor with a band mapping."""
        if not self.collection:
            raise RecipeError("a band mapping needs provider_options.collection.")
        if self.bands or self.scale or self.offset is not None:
            raise RecipeError(
                "provider_options: give assets, scale and offset in the band mapping."
            )

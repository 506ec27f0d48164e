"""The providers of satellite scenes. To add one, subclass `Provider` and name it here.

The classes are imported on first use, so that QGIS can list the names even if shapely is missing.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from .providers.base import Provider

# The module in providers/ and the class, by the provider's name. The first is the default.
PROVIDERS = {
    "planetary_computer": "planetary_computer.PlanetaryComputer",
    "aws_earth_search": "earth_search.EarthSearch",
    "usgs_ard": "usgs_ard.UsgsArd",
    "cdse": "cdse.Cdse",
    "gee": "gee.Gee",
    "stac": "base.GenericStac",
    "local": "local.Local",
}
PROVIDER_TITLES = {  # in lists to choose from
    "planetary_computer": "Planetary Computer",
    "aws_earth_search": "Earth Search",
    "usgs_ard": "USGS",
    "cdse": "Copernicus Data Space",
    "gee": "Google Earth Engine",
    "stac": "Another STAC catalogue",
    "local": "Downloaded products",
}


def provider_class(name: str) -> type[Provider]:
    module, _, class_name = PROVIDERS[name].partition(".")
    imported = import_module(f".providers.{module}", __package__)
    return cast("type[Provider]", getattr(imported, class_name))


def provider_classes() -> dict[str, type[Provider]]:
    return {name: provider_class(name) for name in PROVIDERS}

"""One module for each service: its facts, and how its files are signed."""

from .base import GenericStac, Provider
from .cdse import Cdse
from .earth_search import EarthSearch
from .gee import Gee
from .planetary_computer import PlanetaryComputer
from .usgs_ard import UsgsArd

__all__ = ["PROVIDERS", "Provider"]

PROVIDERS: dict[str, type[Provider]] = {
    provider.name: provider
    for provider in (PlanetaryComputer, EarthSearch, UsgsArd, Cdse, Gee, GenericStac)
}

"""Preset OpenStreetMap classes, and the one-line syntax for custom ones."""

from collections.abc import Collection
from pathlib import Path

from ...errors import RecipeError
from ...settings.blocks import Block
from ...settings.kinds import KeyPath
from .settings import ANY, OsmClass, TagValues
from .widths import ROADS, WATERWAYS

UNDERGROUND: dict[str, TagValues] = {
    "tunnel": ["yes", "culvert", "building_passage", "flooded"],
    "location": "underground",
}
LAND_USES = {
    "residential": ["residential"],
    "commercial": ["commercial", "retail"],
    "industrial": ["industrial"],
    "farmland": ["farmland", "orchard", "vineyard"],
    "forest": ["forest"],
    "grass": ["grass", "meadow"],
}


def _surface_class(name: str, **tags: TagValues) -> OsmClass:
    """Return a class that excludes underground features, and tags with the value "no"."""
    return OsmClass(name=name, tags=tags, without=UNDERGROUND | dict.fromkeys(tags, "no"))


# A feature gets the first class that matches. Earlier presets are drawn over later ones.
PRESETS = {
    "buildings": (_surface_class("building", building=ANY),),
    "roads": (_surface_class("road", highway=[*ROADS]),),
    "water": (
        _surface_class("water", natural="water"),
        _surface_class("water", landuse="reservoir"),
        _surface_class("water", waterway=[*WATERWAYS]),
    ),
    "landuse": (
        *(_surface_class(name, landuse=values) for name, values in LAND_USES.items()),
        _surface_class("forest", natural="wood"),
        _surface_class("grass", natural="grassland"),
    ),
}


def preset_classes(presets: Collection[str]) -> list[OsmClass]:
    return [item for preset, classes in PRESETS.items() if preset in presets for item in classes]


def parse_classes(text: str) -> list[OsmClass]:
    """Parse 'pool: leisure=swimming_pool; court: leisure=pitch & sport=tennis,padel'."""
    classes = []
    for line in filter(None, map(str.strip, text.replace("\n", ";").split(";"))):
        has_name = ": " in line.partition("=")[0]
        name, conditions = line.split(": ", 1) if has_name else ("", line)
        tags = {}
        for condition in conditions.split("&"):
            key, _, values = map(str.strip, condition.partition("="))
            if not (key and values):
                raise RecipeError(
                    f"'{line}' is not a tag. Write key=value or key=*, optionally after a class "
                    "name, as in pool: leisure=swimming_pool."
                )
            tags[key] = [value.strip() for value in values.split(",")]
        key, (value, *other_values) = next(iter(tags.items()))
        is_named_by_key = other_values or value in (ANY, "yes")
        name = name or (key if is_named_by_key else value)
        classes.append(Block(OsmClass).parse({"name": name, "tags": tags}, KeyPath(line, Path())))
    return classes

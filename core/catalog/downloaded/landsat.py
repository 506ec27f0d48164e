"""Landsat Collection 2 scenes, at Level 1 or 2, and tiles of U.S. Analysis Ready Data (ARD)."""

import json
import math
import re
import xml.etree.ElementTree as ET  # nosec B405
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from ..quality import QA_PIXEL
from ..scaling import Scaling
from ..sensors import LANDSAT, OLI_BAND_NUMBERS, TM_BAND_NUMBERS
from .listing import COPY_NUMBER, ProductFile
from .product import Product, ProductBand, is_product

PRODUCT_ID = (
    r"(?P<id>L[CETO]0(?P<satellite>[4-9])_(?P<kind>L[12][A-Z]{2}|CU|AK|HI)_(?P<tile>\d{6})_"
    r"(?P<day>\d{8})_(?P<processed>\d{8})_02(?:_(?P<category>T[12]|RT))?)"
)
RASTER_NAME = re.compile(
    PRODUCT_ID + rf"_(?P<code>(?:SR_|TOA_)?B\d|QA_PIXEL|QA_RADSAT){COPY_NUMBER}\.(?i:tiff?)"
)
METADATA_NAME = re.compile(PRODUCT_ID + rf"(?:_MTL)?{COPY_NUMBER}\.(?:txt|xml|json)")
# The group and the keys of a band's factors in the metadata, by the prefix of its code.
FACTORS = {
    "": ("LEVEL1_RADIOMETRIC_RESCALING", "REFLECTANCE_{}_BAND_{}"),
    "SR_": ("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS", "REFLECTANCE_{}_BAND_{}"),
    "TOA_": ("ARD_TOA_REFLECTANCE_PARAMETERS", "{}_TOA_BAND_{}"),
}
ARD_SURFACE_FACTORS = "ARD_SURFACE_REFLECTANCE_PARAMETERS", "{}_SR_BAND_{}"

Groups = dict[str, dict[str, str]]  # the metadata's values, by group and key


def find(files: Sequence[ProductFile]) -> Iterator[Product]:
    """Yield the products among some files, which are grouped by the product ID in their names."""
    names: dict[str, re.Match[str]] = {}
    rasters: dict[str, dict[str, ProductFile]] = defaultdict(dict)
    metadata: dict[str, list[ProductFile]] = defaultdict(list)
    for file in files:
        if match := RASTER_NAME.fullmatch(file.name):
            rasters[match["id"]].setdefault(match["code"], file)
        elif match := METADATA_NAME.fullmatch(file.name):
            metadata[match["id"]].append(file)
        if match:
            names[match["id"]] = match
    for product_id, name in names.items():
        if is_product(rasters[product_id], next(iter(metadata[product_id]), None)):
            yield _product(name, rasters[product_id], metadata[product_id])


def _product(
    name: re.Match[str], rasters: dict[str, ProductFile], metadata_files: list[ProductFile]
) -> Product:
    metadata_file = next(iter(metadata_files), None)
    # An ARD tile can hold both levels.
    prefixes = {code.rpartition("B")[0] for code in rasters}
    is_ard_level_1 = "TOA_" in prefixes and "SR_" not in prefixes
    prefix = "" if name["kind"].startswith("L1") else "TOA_" if is_ard_level_1 else "SR_"
    numbers = OLI_BAND_NUMBERS if int(name["satellite"]) >= 8 else TM_BAND_NUMBERS
    codes = {band: f"{prefix}B{numbers[band]}" for band in LANDSAT.bands if band in numbers}
    with metadata_file.parsing() if metadata_file else nullcontext():
        groups = _read_groups(metadata_file) if metadata_file else {}
        bands = {
            band: ProductBand(rasters[code], code, _scaling(groups, prefix, numbers[band]))
            for band, code in codes.items()
            if code in rasters
        }
        attributes = groups.get("IMAGE_ATTRIBUTES", {})
        cloud = float(attributes["CLOUD_COVER"]) if "CLOUD_COVER" in attributes else None
    day, time = name["day"], attributes.get("SCENE_CENTER_TIME", "00:00:00Z")
    return Product(
        id=name["id"],
        sensor=LANDSAT,
        level=2 if prefix == "SR_" else 1,
        tile=name["tile"] if name["category"] else f"{name['kind']}_{name['tile']}",
        datetime=f"{day[:4]}-{day[4:6]}-{day[6:]}T{time}",
        processing=name["processed"],
        bands=bands,
        quality=QA_PIXEL,
        quality_file=rasters.get("QA_PIXEL"),
        saturation_file=rasters.get("QA_RADSAT"),
        metadata_file=metadata_file,
        files=(*rasters.values(), *metadata_files),
        properties=_properties(name) | {"eo:cloud_cover": cloud},
    )


def _properties(name: re.Match[str]) -> dict[str, Any]:
    first, second = name["tile"][:3], name["tile"][3:]
    if name["category"]:
        place = {"wrs_path": first, "wrs_row": second, "collection_category": name["category"]}
    else:
        place = {"grid_region": name["kind"], "grid_horizontal": first, "grid_vertical": second}
    properties = {f"landsat:{key}": value for key, value in place.items()}
    return properties | {"platform": f"landsat-{name['satellite']}"}


def _scaling(groups: Groups, prefix: str, number: int) -> Scaling | None:
    """Return a band's scaling. A Level-2 MTL repeats the keys of Level 1, so the group matters."""
    group, key = FACTORS[prefix]
    if prefix == "SR_" and group not in groups:
        group, key = ARD_SURFACE_FACTORS
    if group not in groups:  # only a Level-1 scene has factors of its own
        return Scaling(LANDSAT.scale, LANDSAT.offset) if prefix else None
    scale, offset = (float(groups[group][key.format(term, number)]) for term in ("MULT", "ADD"))
    if prefix:
        return Scaling(scale, offset)
    sine = math.sin(math.radians(float(groups["IMAGE_ATTRIBUTES"]["SUN_ELEVATION"])))
    return Scaling(scale / sine, offset / sine) if sine > 0 else None


def _read_groups(file: ProductFile) -> Groups:
    """Read metadata in any of its three formats. Of an ARD tile, its scenes' is left out."""
    data = file.read_bytes()
    if file.name.endswith(".xml"):
        root = ET.fromstring(data)  # nosec B314 (loads no external entities)
        parent = next((child for child in root if child.tag.endswith("TILE_METADATA")), root)
        return {
            _local_name(group): {_local_name(item): item.text or "" for item in group}
            for group in parent
        }
    if file.name.endswith(".json"):
        document = dict(json.loads(data))
        contents = document.get("LANDSAT_METADATA_FILE")
        return dict(contents or document["LANDSAT_ARD_METADATA_FILE"]["TILE_METADATA"])
    text = data.decode()
    if "END_GROUP = LANDSAT_METADATA_FILE" not in text:
        raise ValueError("its end is missing")
    groups: Groups = {}
    group: dict[str, str] = {}
    for key, value in re.findall(r'(\w+) = "?([^"\r\n]*)', text):
        if key == "GROUP":
            group = groups[value] = {}
        else:
            group[key] = value
    return groups


def _local_name(element: ET.Element) -> str:
    return element.tag.rpartition("}")[2]

"""Granules of Harmonized Landsat and Sentinel-2 (HLS), version 2."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ..quality import FMASK
from ..scaling import Scaling
from ..sensors import HLS
from .listing import COPY_NUMBER, ProductFile
from .product import Product, ProductBand, is_product

GRANULE_ID = r"(?P<id>HLS\.[LS]30\.T\d\d[A-Z]{3}\.\d{7}T\d{6}\.v2\.\d+)"
RASTER_NAME = re.compile(GRANULE_ID + rf"\.(?P<code>B\d\d|B8A|Fmask){COPY_NUMBER}\.(?i:tiff?)")
METADATA_NAME = re.compile(GRANULE_ID + r"\.cmr\.xml")


def find(files: Sequence[ProductFile]) -> Iterator[Product]:
    """Yield the granules among some files, which are grouped by the ID in their names."""
    rasters: dict[str, dict[str, ProductFile]] = defaultdict(dict)
    metadata: dict[str, ProductFile] = {}
    for file in files:
        if match := RASTER_NAME.fullmatch(file.name):
            rasters[match["id"]].setdefault(match["code"], file)
        elif match := METADATA_NAME.fullmatch(file.name):
            metadata.setdefault(match["id"], file)
    for granule_id, by_code in rasters.items():
        if is_product(by_code, metadata.get(granule_id)):
            yield _product(granule_id, by_code, metadata.get(granule_id))


def tag_properties(tags: Mapping[str, str]) -> dict[str, Any]:
    """Return the STAC properties that are in the tags of an HLS raster."""
    landsat = re.match(r"L[CO]0(\d)", tags.get("LANDSAT_PRODUCT_ID", ""))
    platform = f"landsat-{landsat[1]}" if landsat else tags.get("SPACECRAFT_NAME", "").lower()
    return {"platform": platform or None, "eo:cloud_cover": tags.get("cloud_coverage")}


def _product(
    granule_id: str, rasters: dict[str, ProductFile], metadata_file: ProductFile | None
) -> Product:
    _, _, tile, time, *_ = granule_id.split(".")
    files = tuple(rasters.values())
    with files[0].parsing():
        start = datetime.strptime(f"{time}+0000", "%Y%jT%H%M%S%z")
    codes = HLS.asset_keys(granule_id)
    bands = {
        band: ProductBand(rasters[code], code, Scaling(HLS.scale, HLS.offset))
        for band in HLS.bands
        for code in codes[band]
        if code in rasters
    }
    return Product(
        id=granule_id,
        sensor=HLS,
        level=2,
        tile=tile[1:],
        datetime=start.isoformat(),
        bands=bands,
        quality=FMASK,
        quality_file=rasters.get("Fmask"),
        metadata_file=metadata_file,
        files=(*files, *filter(None, [metadata_file])),
    )

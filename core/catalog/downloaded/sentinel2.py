"""Sentinel-2 products in ESA's SAFE layout, at Level 1C or 2A."""

import re
import xml.etree.ElementTree as ET  # nosec B405
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ..quality import SCL, Quality
from ..scaling import ESA_OFFSET, Scaling
from ..sensors import FIRST_BASELINE_WITH_OFFSET, SENTINEL2
from .listing import COPY_NUMBER, ProductFile
from .product import Product, ProductBand

METADATA_NAMES = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")
RASTER_NAME = re.compile(
    r"(?:L2A_)?(?P<granule>T\d\d[A-Z]{3}_\d{8}T\d{6})_(?P<code>B\d\d|B8A|SCL)(?:_(?P<metres>\d\d)m)?"
    rf"{COPY_NUMBER}\.(?i:jp2|tiff?)"
)
PRODUCT_ID = re.compile(r"S2([A-D])_MSIL\w\w_\d{8}T\d{6}_N(\d\d)(\d\d)_R\d{3}_T\w{5}_\d{8}T\d{6}")
# In the order of the metadata's `band_id`.
BAND_CODES = (*(f"B{n:02}" for n in range(1, 9)), "B8A", *(f"B{n:02}" for n in range(9, 13)))
FIRST_DAY_WITH_OFFSET = "2022-01-25"  # earlier days have it only if they were processed again
# Level 1C has a raster of cloud from baseline 04.00 on, and polygons before.
CLOUD_MASK_NAMES = ("MSK_CLASSI_B00.jp2", "MSK_CLOUDS_B00.gml")
CLOUD_MASK = Quality(
    name="cloud_mask",
    encoding="bitmask",
    cloud=(0, 1),
    snow=(2,),
    reference="cloud mask of Sentinel-2 Level-1C",
    meanings={"0": "opaque_cloud", "1": "cirrus", "2": "snow"},
)


class _Metadata(NamedTuple):
    id: str
    datetime: str
    level: int
    scalings: dict[str, Scaling]  # by band code; empty if unknown
    properties: dict[str, Any]
    outline: list[tuple[float, float]] | None = None


def find(files: Sequence[ProductFile]) -> Iterator[Product]:
    """Yield the products among some files. A raster belongs to the nearest metadata above it."""
    metadata_files = {file.path.parent: file for file in files if file.name in METADATA_NAMES}
    granules: dict[tuple[ProductFile | None, str], list[ProductFile]] = defaultdict(list)
    masks: dict[ProductFile | None, ProductFile] = {}
    for file in files:
        match = RASTER_NAME.fullmatch(file.name)
        if match or file.name in CLOUD_MASK_NAMES:
            owner = next(filter(None, map(metadata_files.get, file.path.parents)), None)
            if not match:
                masks.setdefault(owner, file)
            elif owner and match["granule"].encode() in owner.read_bytes():
                granules[owner, match["granule"]].append(file)
            else:
                granules[None, match["granule"]].append(file)
    used = {owner for owner, _ in granules}
    granules |= {(file, ""): [] for file in metadata_files.values() if file not in used}
    for (owner, granule), rasters in granules.items():
        by_code = _finest_by_code(rasters)
        # Even a lone band counts, since its values depend on its baseline.
        if owner or by_code.keys() - {"SCL"}:
            metadata = _read_metadata(owner) if owner else _infer_metadata(granule, rasters[0])
            mask = masks.get(owner) if owner else None
            yield _product(metadata, by_code, mask, owner, rasters)


def safe_folder(path: Path) -> Path | None:
    """Return the SAFE folder that holds a file or folder, whatever it has been renamed to."""
    folders = [path, *path.parents][:6]  # GRANULE/x/IMG_DATA/R10m/band
    return next((f for f in folders if any((f / name).is_file() for name in METADATA_NAMES)), None)


def _finest_by_code(rasters: Sequence[ProductFile]) -> dict[str, ProductFile]:
    """Return each band's file. Level 2A repeats most bands at coarser pixel sizes."""
    matches = [(match, file) for file in rasters if (match := RASTER_NAME.fullmatch(file.name))]
    matches.sort(key=lambda pair: pair[0]["metres"] or "", reverse=True)
    return {match["code"]: file for match, file in matches}


def _product(
    metadata: _Metadata,
    by_code: dict[str, ProductFile],
    cloud_mask: ProductFile | None,
    metadata_file: ProductFile | None,
    rasters: Sequence[ProductFile],
) -> Product:
    bands = {
        name: ProductBand(by_code[code], code, metadata.scalings.get(code))
        for name in SENTINEL2.bands
        for code in SENTINEL2.assets[name]
        if code in by_code
    }
    tile = re.search(r"T(\d\d[A-Z]{3})_", metadata.id)
    return Product(
        id=metadata.id,
        sensor=SENTINEL2,
        level=metadata.level,
        tile=tile[1] if tile else metadata.id,
        datetime=metadata.datetime,
        processing=metadata.properties.get("s2:processing_baseline", ""),
        bands=bands,
        quality=SCL if metadata.level == 2 else CLOUD_MASK,
        quality_file=by_code.get("SCL") if metadata.level == 2 else cloud_mask,
        metadata_file=metadata_file,
        files=(*rasters, *filter(None, [metadata_file])),
        properties=metadata.properties,
        outline=metadata.outline,
    )


def _read_metadata(file: ProductFile) -> _Metadata:
    with file.parsing():
        root = ET.fromstring(file.read_bytes())  # nosec B314 (loads no external entities)
        # The first Level-2A products add _2A or L2A_ to some names.
        elements = {re.sub("^L2A_|_2A$", "", element.tag): element for element in root.iter()}
        texts = {tag: (element.text or "").strip() for tag, element in elements.items()}
        level = 2 if "2A" in file.name else 1
        divisor = float(texts["BOA_QUANTIFICATION_VALUE" if level == 2 else "QUANTIFICATION_VALUE"])
        offsets = {
            BAND_CODES[int(element.attrib["band_id"])]: float(element.text or "")
            for element in root.iter("BOA_ADD_OFFSET" if level == 2 else "RADIO_ADD_OFFSET")
        }
        scalings = {c: Scaling(1 / divisor, offsets.get(c, 0) / divisor) for c in BAND_CODES}
        product_id = texts["PRODUCT_URI"].removesuffix(".SAFE")
        cloud, granule = texts.get("Cloud_Coverage_Assessment"), elements.get("Granule")
        properties = {
            "platform": texts["SPACECRAFT_NAME"].lower(),
            "eo:cloud_cover": float(cloud) if cloud else None,
            "s2:product_uri": texts["PRODUCT_URI"],
            "s2:processing_baseline": texts["PROCESSING_BASELINE"],
            "s2:generation_time": texts["GENERATION_TIME"],
            "s2:datatake_id": elements["Datatake"].get("datatakeIdentifier"),
            "s2:datastrip_id": None if granule is None else granule.get("datastripIdentifier"),
        }
        numbers = list(map(float, texts.get("EXT_POS_LIST", "").split()))
        outline = list(zip(numbers[1::2], numbers[::2], strict=True))
        start = texts["PRODUCT_START_TIME"]
    return _Metadata(product_id, start, level, scalings, properties, outline or None)


def _infer_metadata(granule: str, raster: ProductFile) -> _Metadata:
    """Return what the names of a band and its folders say, for bands without their metadata."""
    with raster.parsing():
        start = datetime.strptime(granule[7:] + "+0000", "%Y%m%dT%H%M%S%z").isoformat()
    names = [match for match in PRODUCT_ID.finditer(str(raster.path)) if granule[7:] in match[0]]
    product_id, properties = granule, {}
    has_offset = True if start >= FIRST_DAY_WITH_OFFSET else None
    if names:
        product_id, baseline = names[-1][0], f"{names[-1][2]}.{names[-1][3]}"
        platform = f"sentinel-2{names[-1][1].lower()}"
        properties = {"platform": platform, "s2:processing_baseline": baseline}
        has_offset = baseline >= FIRST_BASELINE_WITH_OFFSET
    scaling = Scaling(SENTINEL2.scale, ESA_OFFSET if has_offset else 0.0)
    scalings = {} if has_offset is None else dict.fromkeys(BAND_CODES, scaling)
    level = 2 if re.search(r"_\d\dm", raster.name) else 1  # only Level 2A names a pixel size
    return _Metadata(product_id, start, level, scalings, properties)

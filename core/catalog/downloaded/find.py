"""Find the downloaded products in a folder, zip or tar, or the one that a file belongs to.

They are recognised by the names that their makers give the files. Folders may have any name.
"""

from collections.abc import Collection, Iterable
from pathlib import Path

from ...errors import InputError
from . import hls, landsat, sentinel2
from .listing import PACKED_NAME, PRODUCT_NAME, ProductFile, list_files
from .product import Product

MAKERS = (sentinel2, landsat, hls)
SAFE_FILES = (*sentinel2.METADATA_NAMES, "MTD_TL.xml", "manifest.safe", "INSPIRE.xml")


def find_products(paths: Iterable[Path]) -> list[Product]:
    """Return the products in some folders, zips or tars, and those that some files belong to.

    They are ordered by time. One that is there both packed and unpacked is returned once, and of
    one that was processed again, only the latest.
    """
    listed, members = [], set()
    for path in paths:
        if safe := _safe_around(path):
            members.add(safe)
        elif path.is_dir() or PACKED_NAME.search(path.name):
            listed += list_files(path)
        elif is_product_raster(path.name) or is_product_file(path.name):
            members.add(path)
    products = _recognise(listed)
    for folder in sorted({path if path.is_dir() else path.parent for path in members}):
        if folder in members:
            products += _recognise(list_files(folder))
        else:
            beside = _recognise(map(ProductFile, sorted(folder.iterdir())))
            products += [p for p in beside if any(file.path in members for file in p.files)]
    products.sort(key=lambda product: -len(product.files))  # the most complete copy comes first
    unique = {product.id: product for product in reversed(products)}
    _require_none_packed_twice(listed, tuple(unique))
    return sorted(_latest(unique.values()), key=lambda product: (product.datetime, product.id))


def is_product_raster(name: str) -> bool:
    """Return whether a file is named like a band of a product."""
    return any(maker.RASTER_NAME.fullmatch(name) for maker in MAKERS)


def is_product_file(name: str) -> bool:
    """Return whether a file is named like a product's metadata, or is a zip or tar."""
    is_metadata = any(maker.METADATA_NAME.fullmatch(name) for maker in (landsat, hls))
    return is_metadata or name in SAFE_FILES or bool(PACKED_NAME.search(name))


def _latest(products: Collection[Product]) -> list[Product]:
    """Leave out earlier processings, which would fill the latest one's clouds with their own."""
    in_order = sorted(products, key=lambda product: product.processing)
    latest = {(p.sensor, p.level, p.tile, p.day): p.processing for p in in_order}
    return [p for p in products if p.processing == latest[p.sensor, p.level, p.tile, p.day]]


def _require_none_packed_twice(files: Iterable[ProductFile], found_ids: tuple[str, ...]) -> None:
    """Raise if a product's zip or tar is only inside another, as in some bulk orders."""
    for file in files:
        is_packed = file.member and PRODUCT_NAME.match(file.name) and PACKED_NAME.search(file.name)
        if is_packed and not file.name.startswith(found_ids):
            raise InputError(
                f"{file.name} is packed again in {file.container}. Unpack that; the products in "
                "it can stay packed."
            )


def _safe_around(path: Path) -> Path | None:
    """Return the SAFE of which a path is a part. A user's own file in that folder is none."""
    is_part = (
        sentinel2.RASTER_NAME.fullmatch(path.name)
        or path.name in SAFE_FILES
        or (path.is_dir() and "GRANULE" in path.parts[-4:])
    )
    return sentinel2.safe_folder(path) if is_part else None


def _recognise(files: Iterable[ProductFile]) -> list[Product]:
    unpacked_first = sorted(files, key=lambda file: bool(file.member))  # those are faster to read
    return [product for maker in MAKERS for product in maker.find(unpacked_first)]

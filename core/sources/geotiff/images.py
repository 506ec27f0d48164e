"""Find the images that an entry of `imagery.path` names: products, stacks of bands or rasters."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...archive.store import is_archive
from ...catalog.downloaded.find import find_products, is_product_raster
from ...catalog.downloaded.listing import is_packed_product
from ...catalog.downloaded.product import Product, band_number
from ...catalog.downloaded.sentinel2 import METADATA_NAMES, safe_folder
from ...errors import InputError
from ...net.urls import is_url, url_basename
from ...raster.remote.downloads import Downloads
from ...raster.storage import INSIDE_ARCHIVE, Storage, containing_file
from .band_files import stack_band_files
from .paths import PICTURE_SUFFIXES, expand_path, glob_matches, rasters_in

# How GDAL, and so QGIS, names the bands of one pixel size in a SAFE.
SAFE_SUBDATASET = re.compile(r"SENTINEL2_L(?:1C|2A):(?P<metadata>.+):\d\dm:EPSG_\d+")


class ProductImage(NamedTuple):
    """A product, or those of its bands that a path names."""

    product: Product
    band_codes: tuple[str, ...] = ()  # band numbers count in these; empty for a whole product

    @property
    def path(self) -> Path:
        """A path that names it in a recipe: its one band's file, or else the whole product."""
        files = {band.file for band in self.product.bands.values()}
        return files.pop().path if self.band_codes and len(files) == 1 else self.product.path


class ImagePath(NamedTuple):
    name: str
    path: str  # valid as `imagery.path`


def list_images(pattern: str, output: Path) -> list[ImagePath]:
    """Return each product, stack of bands or raster that a folder or glob holds."""
    if is_url(pattern):  # its query can hold a key, which must not get into a name
        return [
            ImagePath(Path(url_basename(url)).stem, url) for url in expand_path(pattern, output)
        ]
    if images := find_product_images(pattern, output):
        names = {str(image.path): image.product.id for image in images}
        return [ImagePath(name, pattern if len(names) == 1 else p) for p, name in names.items()]
    paths = expand_path(pattern, output)
    if len(stacks := stack_band_files(paths)) == 1:
        return [ImagePath(stacks[0].name, pattern)]
    globs = [stack.pattern for stack in stacks]
    return [ImagePath(Path(path).stem.strip("*_-. "), path) for path in globs or paths]


def find_rasters(pattern: str, output: Path, downloads: Downloads) -> list[Storage]:
    """Return the rasters of a path. The files of a stack of bands count as one."""
    paths = expand_path(pattern, output)
    return [*stack_band_files(paths)] or [downloads.open_storage(path) for path in paths]


def find_product_images(pattern: str, output: Path) -> list[ProductImage]:
    """Return the downloaded products that a path names, or nothing if it names other rasters."""
    path = Path(pattern)
    if match := SAFE_SUBDATASET.fullmatch(pattern):
        return _subdataset_images(pattern, match["metadata"])
    if INSIDE_ARCHIVE.match(pattern):
        return _member_images(pattern)
    if is_url(pattern) or is_archive(path):
        return []
    matches = [path] if path.exists() else glob_matches(pattern) or []
    matches = [match for match in matches if output not in (match, *match.parents)]
    rasters = [f.name for f in rasters_in(matches) if f.suffix.lower() not in PICTURE_SUFFIXES]
    if rasters and not any(map(is_product_raster, rasters)) and not any(map(_is_safe, matches)):
        if path.is_dir():
            _require_no_product_beside(path, rasters[0])
        return []  # a folder of tiles, whatever its subfolders hold
    chosen = {match for match in matches if is_product_raster(match.name)}
    images = (_chosen_bands(product, chosen) for product in find_products(matches))
    return [image for image in images if image]


def is_product_layer(path: str) -> bool:
    """Return whether a raster is named like bands of a product, which are read as reflectance."""
    return is_product_raster(Path(path).name) or bool(SAFE_SUBDATASET.fullmatch(path))


def _is_safe(path: Path) -> bool:
    return path.is_dir() and safe_folder(path) == path


def _require_no_product_beside(folder: Path, raster: str) -> None:
    for path in sorted(folder.iterdir()):
        if is_packed_product(path) or (path.suffix == ".SAFE" and path.is_dir()):
            raise InputError(
                f"{folder} holds both the product {path.name} and other rasters, such as {raster}. "
                f"Choose the product, or for the rasters write {folder / '*'}{Path(raster).suffix}."
            )


def _chosen_bands(product: Product, chosen: set[Path]) -> ProductImage | None:
    """Return the bands of a product that are among some files, or all if none of its files is.

    None means that the files hold no reflectance, as with a thermal or quality band.
    """
    files = [file for file in product.files if file.path in chosen]
    if not files or (len(files) > 1 and product.quality_file in files):
        return ProductImage(product)
    bands = {
        name: band._replace(file=file)  # it may be the band at a coarser pixel size
        for name, band in product.bands.items()
        for file in files
        if re.search(rf"[_.]{band.code}[_. (]", file.name)
    }
    codes = tuple(dict.fromkeys(band.code for band in bands.values()))
    return ProductImage(replace(product, bands=bands), codes) if codes else None


def _member_images(name: str) -> list[ProductImage]:
    """Return the SAFE or band that a path inside a zip or tar names, as QGIS's layers do."""
    if not (is_product_layer(name) or Path(name).name in METADATA_NAMES):
        return []
    for product in find_products(filter(None, [containing_file(name)])):
        for file in product.files:
            if name.endswith(file.member.removeprefix(".")):
                image = _chosen_bands(
                    product, {file.path} if file != product.metadata_file else set()
                )
                return [image] if image else []
    return []


def _subdataset_images(name: str, metadata: str) -> list[ProductImage]:
    with Storage(name).open() as dataset:
        codes = tuple(dataset.tags(band).get("BANDNAME", "") for band in dataset.indexes)
    products = find_products(filter(None, [containing_file(metadata)]))
    # A zip can hold several products.
    named = [product for product in products if product.id in metadata] or products
    return [ProductImage(named[0], codes)] if named and any(map(band_number, codes)) else []

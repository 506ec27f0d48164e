"""The real scenes of the test data, served by a `StacServer`."""

import numpy as np
import rasterio
import shapely

from .running import read_json
from .scenes import degrees

LANDSAT_FILES = {"blue": "SR_B2", "green": "SR_B3", "red": "SR_B4", "nir08": "SR_B5"}
LANDSAT_FILES |= {"swir16": "SR_B6", "swir22": "SR_B7", "qa_pixel": "QA_PIXEL"}


def serve_sentinel(stac, *folders):
    """Serve each folder's item.json, without the assets that the folder lacks."""
    for folder in folders:
        item = read_json(folder / "item.json")
        item["assets"] = {
            key: asset | {"href": _link(stac, folder) + asset["href"]}
            for key, asset in item["assets"].items()
            if (folder / asset["href"]).is_file()
        }
        stac.items.append(item)


def serve_landsat(stac, *folders):
    """Serve each folder, with a STAC item made from its MTL file."""
    for folder in folders:
        (path,) = folder.glob("*_MTL.json")
        product = path.name.removesuffix("MTL.json")
        attributes = read_json(path)["LANDSAT_METADATA_FILE"]["IMAGE_ATTRIBUTES"]
        with rasterio.open(folder / f"{product}SR_B4.TIF") as file:
            outline, code = degrees(shapely.box(*file.bounds), file.crs), file.crs.to_epsg()
        properties = {
            "datetime": f"{attributes['DATE_ACQUIRED']}T{attributes['SCENE_CENTER_TIME'][:8]}Z",
            "platform": "landsat-8",
            "eo:cloud_cover": float(attributes["CLOUD_COVER"]),
            "proj:epsg": code,
        }
        links = {
            key: f"{_link(stac, folder)}{product}{end}.TIF" for key, end in LANDSAT_FILES.items()
        }
        item = {"type": "Feature", "stac_version": "1.0.0", "id": product[:-1], "links": []}
        item |= {"collection": "landsat-c2-l2", "properties": properties}
        item |= {"geometry": outline.__geo_interface__, "bbox": list(outline.bounds)}
        stac.items.append(item | {"assets": {key: {"href": href} for key, href in links.items()}})


def at_centres(source, target):
    """Return the values of one file under the pixel centres of another in the same CRS."""
    with rasterio.open(source) as source_file, rasterio.open(target) as target_file:
        rows, cols = np.mgrid[: target_file.height, : target_file.width] + 0.5
        positions = np.round(
            ~source_file.transform * (target_file.transform * (cols, rows)), 8
        )  # some lie on edges
        col, row = np.floor(positions).astype(int)
        inside = (row >= 0) & (row < source_file.height) & (col >= 0) & (col < source_file.width)
        return source_file.read(1)[row * inside, col * inside] * inside


def _link(stac, folder):
    stac.files.mkdir(exist_ok=True)
    if not (stac.files / folder.name).exists():
        (stac.files / folder.name).symlink_to(folder)
    return f"{stac.url}/files/{folder.name}/"

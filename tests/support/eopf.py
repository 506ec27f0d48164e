"""A small Sentinel-2 product in the EOPF layout, written by the zarr package."""

import json

import numpy as np
import tensorstore
import zarr
from numcodecs import Blosc

from .scenes import CLEAR, CLOUD, CRS, NORTH, SIDE, WEST, degrees, pixels

NAME = "S2A_MSIL2A_20230601T100031_N0509_R122_T33TWM_20230601T140000.zarr"
GROUPS = {
    10: "b02 b03 b04 b08",
    20: "b01 b02 b03 b04 b05 b06 b07 b8a b11 b12",
    60: "b01 b02 b03 b04 b05 b06 b07 b8a b09 b11 b12",
}
CHUNKS = 5  # along each side
REFLECTANCE = {"scale_factor": 0.0001, "add_offset": -0.1}


def write_product(folder, **storage):
    """Write the store. Its south-west corner has no data, and so no chunks."""
    rng, path = np.random.default_rng(5), folder / NAME
    root = zarr.open_group(path, mode="w")
    root.attrs["other_metadata"] = {"horizontal_CRS_code": CRS}
    root.attrs["stac_discovery"] = {"properties": {"product:type": "S02MSIL2A"}}
    for metres, bands in GROUPS.items():
        side = SIDE * 10 // metres
        group = _group(root, "measurements/reflectance", metres)
        for band in bands.split():
            values = rng.integers(900, 5000, (side, side), "uint16")
            values[side * 3 // 5 :, : side * 3 // 10] = 0
            _array(group, band, values, REFLECTANCE, {"fill_value": 0} | storage)
        if metres > 10:
            scl = np.full((side, side), CLEAR, "uint8")
            scl[side // 5 : side // 4 + 1, side // 5 + 1 : side // 2] = CLOUD
            scl[side // 2, side // 2] = 12
            group = _group(root, "conditions/mask/l2a_classification", metres)
            _array(group, "scl", scl, {}, {"fill_value": None} | storage)
    zarr.consolidate_metadata(path)
    return path


def as_version_3(store, folder, index_location):
    """Copy a store as Zarr 3. With an `index_location`, a shard holds 3 x 3 chunks."""
    old, path, nodes = zarr.open_group(store, mode="r"), folder / NAME, {}
    raw = {"name": "bytes", "configuration": {"endian": "little"}}

    def copy(name, array):
        if not isinstance(array, zarr.Array):
            return
        shape, codecs = list(array.chunks), [raw, {"name": "zstd"}]
        if index_location:
            sharding = {"chunk_shape": shape, "codecs": codecs, "index_location": index_location}
            sharding["index_codecs"] = [raw, {"name": "crc32c"}]
            codecs = [{"name": "sharding_indexed", "configuration": sharding}]
            shape = [3 * side for side in shape]
        metadata = {
            "shape": array.shape,
            "data_type": array.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
            "codecs": codecs,
            "attributes": array.attrs.asdict(),
        }
        spec = {"driver": "zarr3", "kvstore": f"file://{path / name}", "metadata": metadata}
        tensorstore.open(spec, create=True).result().write(array[:]).result()
        nodes[name] = json.loads((path / name / "zarr.json").read_text())

    old.visititems(copy)
    root = {"zarr_format": 3, "node_type": "group", "attributes": old.attrs.asdict()}
    if index_location == "end":
        root["consolidated_metadata"] = {"kind": "inline", "metadata": nodes}
    (path / "zarr.json").write_text(json.dumps(root))
    return path


def product_item(href):
    outline = degrees(pixels(0, 0, SIDE, SIDE))
    return {
        "type": "Feature",
        "stac_version": "1.1.0",
        "id": NAME.removesuffix(".zarr"),
        "collection": "sentinel-2-l2a",
        "geometry": outline.__geo_interface__,
        "bbox": list(outline.bounds),
        "properties": {"datetime": "2023-06-01T10:00:31.024000Z", "eo:cloud_cover": 3.5},
        "links": [],
        "assets": {"product": {"href": href, "type": "application/vnd.zarr"}},
    }


def _group(root, parent, metres):
    group = root.require_group(f"{parent}/r{metres}m")
    steps = np.arange(metres // 2, SIDE * 10, metres)
    for axis, centres in (("x", WEST + steps), ("y", NORTH - steps)):
        group.array(axis, centres, fill_value=None).attrs["_ARRAY_DIMENSIONS"] = [axis]
    return group


def _array(group, name, values, attributes, storage):
    defaults = {"compressor": Blosc("zstd", 3, Blosc.BITSHUFFLE), "chunks": len(values) // CHUNKS}
    array = group.array(name, values, write_empty_chunks=False, **defaults | storage)
    array.attrs.update(attributes, _ARRAY_DIMENSIONS=["y", "x"], **{"proj:epsg": int(CRS[5:])})

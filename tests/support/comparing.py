"""Compare a dataset with mapcv's through Pillow and GDAL, without Patchmill's readers."""

import json

import numpy as np
import pytest
import rasterio
import yaml
from PIL import Image
from pyogrio import raw, read_info

PATCHMILL_ONLY = ("recipe.yaml", "snapshot/")
# Two JPEG encoders round differently.
JPEG_TOLERANCE = 3


def snapshots(folder):
    """Return all that OGR reads from each of a dataset's snapshots."""
    found = {}
    for path in folder.glob("snapshot/*.gpkg"):
        _, fids, wkb, columns = raw.read(path, return_fids=True)
        cells = [repr(column.tolist()) for column in (fids, wkb, *columns)]  # NaN equals nothing
        found[path.name] = read_info(path)["total_bounds"], cells
    return found


def pixels(path):
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".tif":
        with rasterio.open(path) as dataset:
            return dataset.read()
    with Image.open(path) as picture:
        return np.array(picture)


def assert_same_dataset(ours, theirs):
    names = _file_names(theirs)
    assert {name for name in _file_names(ours) if not name.startswith(PATCHMILL_ONLY)} == names
    for name in sorted(names):
        _assert_same_file(ours / name, theirs / name)


def _file_names(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix() for path in paths}


def _assert_same_file(ours, theirs):
    if ours.suffix == ".jpg":
        assert np.abs(pixels(ours).astype(int) - pixels(theirs)).mean() < JPEG_TOLERANCE, ours
    elif ours.suffix in (".png", ".npy", ".tif"):
        np.testing.assert_array_equal(pixels(ours), pixels(theirs), str(ours), strict=True)
        if ours.suffix == ".tif":
            assert_close(_georeference(ours), _georeference(theirs), str(ours))
    elif ours.suffix in (".json", ".geojson"):
        assert_close(
            *(_without_tool_keys(json.loads(p.read_bytes())) for p in (ours, theirs)), str(ours)
        )
    elif ours.suffix == ".yaml":
        assert yaml.safe_load(ours.read_text()) == yaml.safe_load(theirs.read_text())
    elif ours.suffix in (".pgw", ".jgw"):
        assert_close(*(list(map(float, p.read_text().split())) for p in (ours, theirs)), str(ours))
    else:
        assert ours.read_text().splitlines() == theirs.read_text().splitlines(), ours


def _georeference(path):
    with rasterio.open(path) as dataset:
        return [list(dataset.transform), dataset.crs.to_epsg(), str(dataset.nodata)]


def _without_tool_keys(value):
    """Remove Patchmill's additions, and the keys that name the tool."""
    if isinstance(value, dict):
        left_out = ("patchmill", "mapcv_version", "description")
        return {key: _without_tool_keys(item) for key, item in value.items() if key not in left_out}
    return list(map(_without_tool_keys, value)) if isinstance(value, list) else value


def assert_close(ours, theirs, where=""):
    if ours == theirs:
        return
    if isinstance(theirs, dict) and isinstance(ours, dict):
        assert set(ours) == set(theirs), f"{where}: {set(ours) ^ set(theirs)}"
        for key in theirs:
            assert_close(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list):
        assert len(ours) == len(theirs), f"{where}: {len(ours)} items, not {len(theirs)}"
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_close(*pair, f"{where}[{index}]")
    else:
        assert isinstance(theirs, float), f"{where}: {ours!r}, not {theirs!r}"
        assert ours == pytest.approx(theirs, rel=1e-12, abs=2e-9), f"{where}: {ours}, not {theirs}"

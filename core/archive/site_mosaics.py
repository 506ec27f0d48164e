"""Virtual rasters that show all sites of an archive at once, each on its clearest date.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring  # nosec B405 (it only writes)

from .. import crs
from ..grid import Grid, Window
from .grids import grid_from_record
from .reader import Archive
from .sites import is_in_days, recorded_sites, site_of_grid
from .store import Row, clear_fraction, valid_fraction


class SiteMosaic(NamedTuple):
    crs: str
    rows: list[Row]  # one for each site, all of one sensor
    vrt: str  # float32 physical values, with the bands of a row's first file


def site_mosaics(archive: Archive) -> Iterator[SiteMosaic]:
    """Yield a mosaic for each sensor and CRS. An archive of one area has none."""
    manifest, by_grid = archive.manifest, defaultdict(list)
    sites = recorded_sites(manifest)
    for row in archive.items() if sites else ():
        site = sites.get(site_of_grid(row.get("grid")))
        if site and row.get("files") and is_in_days(row, site.days):
            by_grid[row.get("sensor"), row["grid"]].append(row)
    groups = defaultdict(list)
    for (sensor, name), rows in by_grid.items():
        if record := manifest.get("grids", {}).get(sensor, {}).get(name):
            grid = grid_from_record(record)
            clearest = max(rows, key=lambda row: valid_fraction(row) * clear_fraction([row]))
            groups[sensor, grid.crs].append((clearest, grid))
    for (_, grid_crs), members in sorted(groups.items()):
        yield SiteMosaic(grid_crs, [row for row, _ in members], _vrt(archive, members))


def _vrt(archive: Archive, members: Sequence[tuple[Row, Grid]]) -> str:
    first_row, first_grid = members[0]
    extent = first_grid.crop(Window.union(first_grid.window_covering(g.bounds) for _, g in members))
    root = Element("VRTDataset", rasterXSize=str(extent.width), rasterYSize=str(extent.height))
    a, b, c, d, e, f = extent.transform
    _add_texts(root, SRS=crs.wkt(extent.crs), GeoTransform=f"{c}, {a}, {b}, {f}, {d}, {e}")
    bands = archive.manifest["bandSets"][first_row["sensor"]][first_row["files"][0]["bandSet"]]
    for number, band in enumerate((band for band in bands if band.get("role") != "qa"), 1):
        element = SubElement(root, "VRTRasterBand", dataType="Float32", band=str(number))
        _add_texts(element, Description=band["name"], NoDataValue="nan")
        for row, grid in members:
            file, source = row["files"][0], SubElement(element, "ComplexSource")
            scale, offset = (file.get("bandScaleOffset") or {}).get(band["name"], (1, 0))
            _add_texts(source, SourceFilename=archive.folder / file["path"], SourceBand=number)
            # With these, GDAL opens a file only when it is drawn.
            size = {"RasterXSize": str(grid.width), "RasterYSize": str(grid.height)}
            SubElement(source, "SourceProperties", size, DataType=_gdal_type(band))
            SubElement(source, "SrcRect", _rectangle(grid.window))
            SubElement(source, "DstRect", _rectangle(extent.window_covering(grid.bounds)))
            _add_texts(source, NODATA=band.get("nodata"), ScaleRatio=scale, ScaleOffset=offset)
    return tostring(root, "unicode")


def _add_texts(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def _gdal_type(band: dict[str, Any]) -> str:
    name = str(band.get("dataType"))
    return "Byte" if name == "uint8" else name.capitalize().replace("Uint", "UInt")


def _rectangle(window: Window) -> dict[str, str]:
    values = window.col, window.row, window.width, window.height
    return dict(zip(("xOff", "yOff", "xSize", "ySize"), map(str, values), strict=True))

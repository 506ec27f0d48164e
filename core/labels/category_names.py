"""Reading the class names that are stored in a raster file."""

from xml.etree import ElementTree as ET  # nosec B405

import rasterio.shutil
from rasterio.io import MemoryFile

from .classes import normalise

# GDAL's codes for a column of an attribute table.
STRING_TYPE, NAME_USAGE, VALUE_USAGES = "2", "2", ("3", "5")


def category_names(path: str, band: int) -> dict[str, str]:
    """Return names by raster value, from the band's categories or its attribute table."""
    # rasterio exposes neither, but GDAL writes both into a VRT copy of the file.
    with MemoryFile(ext=".vrt") as memory:
        rasterio.shutil.copy(path, memory.name, driver="VRT")
        # Safe to parse: this is GDAL's own output, which declares no XML entities.
        root = ET.fromstring(memory.read())  # nosec B314
    element = root.findall("VRTRasterBand")[band - 1]
    categories = element.findall("CategoryNames/Category")
    names = {str(value): category.text for value, category in enumerate(categories)}
    for table in element.findall("GDALRasterAttributeTable"):
        names |= _table_names(table)
    return {value: name.strip() for value, name in names.items() if name and name.strip()}


def _table_names(table: ET.Element) -> dict[str, str | None]:
    """Return names by raster value from an attribute table, preferring its name column."""
    columns = table.findall("FieldDefn")
    value_columns = [
        i
        for i, column in enumerate(columns)
        if column.findtext("Usage") in VALUE_USAGES
        or column.findtext("Name", "").lower() == "value"
    ]
    text_columns = [i for i, column in enumerate(columns) if column.findtext("Type") == STRING_TYPE]
    text_columns.sort(key=lambda index: columns[index].findtext("Usage") != NAME_USAGE)
    if not text_columns:
        return {}
    rows = [[entry.text for entry in row] for row in table.findall("Row")]
    name_column = text_columns[0]
    return {
        str(normalise(row[value_columns[0]]) if value_columns else index): row[name_column]
        for index, row in enumerate(rows)
    }

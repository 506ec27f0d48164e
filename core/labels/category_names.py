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
        # GDAL's own output, which declares no entities.
        root = ET.fromstring(memory.read())  # nosec B314
    element = root.findall("VRTRasterBand")[band - 1]
    categories = element.findall("CategoryNames/Category")
    names = {str(value): category.text for value, category in enumerate(categories)}
    for table in element.findall("GDALRasterAttributeTable"):
        names |= _table_names(table)
    return {value: name.strip() for value, name in names.items() if name and name.strip()}


def _table_names(table: ET.Element) -> dict[str, str | None]:
    columns = [
        (column.findtext("Name", "").lower(), column.findtext("Type"), column.findtext("Usage"))
        for column in table.findall("FieldDefn")
    ]
    values = [
        i for i, (name, _, use) in enumerate(columns) if use in VALUE_USAGES or name == "value"
    ]
    texts = [i for i, (_, kind, _) in enumerate(columns) if kind == STRING_TYPE]
    texts.sort(key=lambda index: columns[index][2] != NAME_USAGE)
    if not texts:
        return {}
    rows = [[cell.text for cell in row] for row in table.findall("Row")]
    return {
        str(normalise(cells[values[0]]) if values else number): cells[texts[0]]
        for number, cells in enumerate(rows)
    }

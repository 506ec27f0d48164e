"""Small Sentinel-2, Landsat and HLS products, laid out as their makers' downloads are."""

import shutil
from pathlib import Path

import numpy as np
from rasterio import Affine

from .inputs import write_raster

CRS, LEFT, TOP = "EPSG:32633", 499_980, 5_200_020
SIDE = 48  # pixels of the finest bands
SENTINEL_METRES = {"B02": 10, "B03": 10, "B04": 10, "B08": 10, "B11": 20, "B12": 20, "B8A": 20}
BAND_IDS = "B01 B02 B03 B04 B05 B06 B07 B08 B8A B09 B10 B11 B12".split()  # noqa: SIM905
LANDSAT_CLEAR, LANDSAT_CLOUD = 21824, 22280


def ground(code, side=SIDE):
    """Return a band's reflectance times 10,000. Each band has a pattern of its own."""
    return np.random.default_rng(list(code.encode())).integers(100, 6000, (side, side))


def write_band(path, values, metres, column=0, **options):
    if path.suffix == ".jp2":
        options |= {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
    transform = Affine(metres, 0, LEFT + column * metres, 0, -metres, TOP)
    return write_raster(path, values, transform, CRS, **options)


def write_safe(folder, day="20230705", baseline="05.09", level="2A", tile="33TWN", shift=0):
    """Write a SAFE with cloud in its first 12 rows. Red is saturated at (20, 20), and 0 beside."""
    granule = f"T{tile}_{day}T100031"
    number = baseline.replace(".", "")
    name = f"S2A_MSIL{level}_{day}T100031_N{number}_R122_T{tile}_{day}T140000.SAFE"
    inside, root = f"GRANULE/L{level}_T{tile}_A000001_{day}T100031", Path(folder) / name
    offset, files = 1000 * (baseline >= "04.00"), []
    for code, metres in (SENTINEL_METRES | ({"SCL": 20} if level == "2A" else {})).items():
        values = (ground(code, SIDE * 10 // metres) + offset).astype("uint16")
        if code == "B04":
            values[20, 20:22] = 65535, 0
        if code == "SCL":
            values = np.full(values.shape, 4, "uint8")
            values[:6] = 9
        stem = f"R{metres}m/{granule}_{code}_{metres}m" if level == "2A" else f"{granule}_{code}"
        files.append(f"{inside}/IMG_DATA/{stem}")
        write_band(root / f"{files[-1]}.jp2", values, metres, shift * 10 // metres)
    (root / f"MTD_MSIL{level}.xml").write_text(_safe_metadata(name, level, baseline, day, files))
    (root / inside / "MTD_TL.xml").write_text(_tile_metadata(level))
    return root


def _safe_metadata(name, level, baseline, day, files):
    time = f"{day[:4]}-{day[4:6]}-{day[6:]}T10:00:31.024Z"
    prefix, offset = ("BOA_", "BOA_ADD_OFFSET") if level == "2A" else ("", "RADIO_ADD_OFFSET")
    offsets = "".join(f'<{offset} band_id="{n}">-1000</{offset}>' for n in range(13))
    images = "".join(f"<IMAGE_FILE>{file}</IMAGE_FILE>" for file in files)
    return f"""<?xml version="1.0"?>
<n1:Level-{level}_User_Product
  xmlns:n1="https://psd-14.sentinel2.eo.esa.int/PSD/User_Product_Level-{level}.xsd">
<n1:General_Info><Product_Info>
  <PRODUCT_START_TIME>{time}</PRODUCT_START_TIME><PRODUCT_URI>{name}</PRODUCT_URI>
  <PRODUCT_TYPE>S2MSI{level}</PRODUCT_TYPE>
  <PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE><GENERATION_TIME>{time}</GENERATION_TIME>
  <Datatake datatakeIdentifier="GS2A_{day}T100031_000001_N{baseline}">
    <SPACECRAFT_NAME>Sentinel-2A</SPACECRAFT_NAME></Datatake>
  <Query_Options><PRODUCT_FORMAT>SAFE_COMPACT</PRODUCT_FORMAT></Query_Options>
  <Product_Organisation><Granule_List>
    <Granule granuleIdentifier="g" imageFormat="JPEG2000">{images}</Granule>
  </Granule_List></Product_Organisation>
</Product_Info><Product_Image_Characteristics>
  <{prefix}QUANTIFICATION_VALUE>10000</{prefix}QUANTIFICATION_VALUE>
  {offsets if baseline >= "04.00" else ""}
</Product_Image_Characteristics></n1:General_Info></n1:Level-{level}_User_Product>"""


def _tile_metadata(level):
    """Return the granule's metadata, which only GDAL's own driver reads."""
    grids = "".join(
        f'<Size resolution="{m}"><NROWS>{SIDE * 10 // m}</NROWS><NCOLS>{SIDE * 10 // m}</NCOLS>'
        f'</Size><Geoposition resolution="{m}"><ULX>{LEFT}</ULX><ULY>{TOP}</ULY>'
        f"<XDIM>{m}</XDIM><YDIM>-{m}</YDIM></Geoposition>"
        for m in (10, 20, 60)
    )
    return f"""<n1:Level-{level}_Tile_ID xmlns:n1="tile"><n1:Geometric_Info><Tile_Geocoding>
<HORIZONTAL_CS_CODE>{CRS}</HORIZONTAL_CS_CODE>{grids}
</Tile_Geocoding></n1:Geometric_Info></n1:Level-{level}_Tile_ID>"""


def write_landsat(folder, product="LC08_L2SP_190027_20230705_20230711_02_T1", prefix="SR_"):
    """Write a scene's or ARD tile's bands, without metadata. Its first 12 rows are cloud."""
    for number in range(1, 8):
        values = (ground(f"B{number}") + 8000).astype("uint16")
        write_band(folder / f"{product}_{prefix}B{number}.TIF", values, 30, nodata=0)
    quality = np.full((SIDE, SIDE), LANDSAT_CLEAR, "uint16")
    quality[:12] = LANDSAT_CLOUD
    write_band(folder / f"{product}_QA_PIXEL.TIF", quality, 30, nodata=1)
    return folder


def write_hls(folder, kind="L30", day="2023186"):
    """Write a granule whose first 12 rows are cloud, and whose last column is NoData."""
    granule = f"HLS.{kind}.T33TWN.{day}T100031.v2.0"
    for code in (*BAND_IDS[:7], "B11", *(("B08", "B8A", "B12") if kind == "S30" else ())):
        values = ground(code).astype("int16")
        values[:, -1] = -9999
        write_band(folder / f"{granule}.{code}.tif", values, 30, nodata=-9999)
    fmask = np.full((SIDE, SIDE), 64, "uint8")  # low aerosol
    fmask[:12] = 66
    write_band(folder / f"{granule}.Fmask.tif", fmask, 30, nodata=255)
    return folder


def pack(folder, kind):
    """Replace a folder with a zip or tar. As in real downloads, only a zip holds the folder."""
    base, inside = str(folder).removesuffix(".SAFE"), (folder.parent, folder.name)
    packed = shutil.make_archive(base, kind, *(inside if kind == "zip" else [folder]))
    shutil.rmtree(folder)
    return Path(packed)

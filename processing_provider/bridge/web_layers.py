"""Reads the source URI of a web layer."""

import re
from base64 import b64encode
from typing import Any
from urllib.parse import unquote, urlsplit

from qgis.core import QgsDataSourceUri
from qgis.PyQt.QtCore import QUrl

from ...core.errors import has_password, mask_passwords
from ...core.sources.xyz.settings import DEFAULT_TILE_SIZE, MAX_ZOOM

XYZ, MBTILES, WMTS, WMS = "xyz", "mbtiles", "wmts", "wms"
JPEG_FORMAT = re.compile(r"\bformat='?(image/)?jpe?g([&' ]|$)", re.IGNORECASE)


def service_type(layer: Any) -> str | None:
    """Return xyz, mbtiles, wmts or wms for a layer of QGIS's wms provider, or else None."""
    if layer.providerType() != WMS:
        return None
    uri = source_uri(layer)
    return uri.param("type") or (WMTS if uri.param("tileMatrixSet") else WMS)


def source_uri(layer: Any) -> Any:
    uri = QgsDataSourceUri()
    uri.setEncodedUri(layer.source())
    return uri


def is_online(layer: Any) -> bool:
    return any(scheme in layer.source() for scheme in ("http:", "https:", "http%3A", "https%3A"))


def is_jpeg_service(layer: Any) -> bool:
    """Return whether a WMS, WMTS or ArcGIS layer requests JPEG, which has no transparency."""
    return is_online(layer) and bool(JPEG_FORMAT.search(unquote(layer.source())))


def safe_name(layer: Any) -> str:
    """Return a layer's name without secrets. Processing may name a layer after its source."""
    name, source = str(layer.name()), layer.source()
    if "://" in name or (is_online(layer) and "=" in name):
        return urlsplit(source_uri(layer).param("url")).hostname or str(layer.providerType())
    is_part_of_secret = name in source and name not in mask_passwords(source)
    if has_password(name) or is_part_of_secret:
        return QgsDataSourceUri(source).table() or str(layer.providerType())
    return name


def attribution(layer: Any) -> str | None:
    server = layer.serverProperties()  # holds the attribution since QGIS 3.38
    text = (server if hasattr(server, "attribution") else layer).attribution()
    return text.strip() or "; ".join(layer.metadata().rights()) or None


def mbtiles_path(layer: Any) -> str:
    url = str(source_uri(layer).param("url"))
    return QUrl(url).toLocalFile() or url


def tile_keys(layer: Any) -> dict[str, Any]:
    """Return the recipe's `imagery` block for an XYZ layer."""
    uri = source_uri(layer)
    keys = {
        "type": XYZ,
        "url_template": uri.param("url").replace("{usage}", "export"),
        "max_zoom": max_zoom(layer),
        "headers": _headers(uri),
        "auth_id": uri.authConfigId(),
        "credit": attribution(layer),
    }
    size = round(float(uri.param("tilePixelRatio") or 0) * DEFAULT_TILE_SIZE)
    return {key: value for key, value in keys.items() if value} | {"tile_size": size or None}


def max_zoom(layer: Any) -> int:
    text = source_uri(layer).param("zmax")
    return min(int(text), MAX_ZOOM) if text.isdecimal() else MAX_ZOOM


def _headers(uri: Any) -> dict[str, str]:
    # httpHeaders was added in QGIS 3.26.
    headers = dict(uri.httpHeaders().headers()) if hasattr(uri, "httpHeaders") else {}
    headers["referer"] = headers.get("referer") or uri.param("referer")
    if uri.username():
        login = b64encode(f"{uri.username()}:{uri.password()}".encode()).decode()
        headers["Authorization"] = f"Basic {login}"
    return {name: value for name, value in sorted(headers.items()) if value}

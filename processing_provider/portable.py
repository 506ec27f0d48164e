"""A job's parameters as files alone, so that it runs without the project."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess  # nosec B404
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFields,
    QgsVectorFileWriter,
    QgsWkbTypes,
)

from ..core.errors import InputError
from ..core.labels.osm.settings import ID_FIELD
from ..core.passwords import has_password
from ..core.settings.kinds import LAYER_MARK
from .features import Snapshot, drawing_order, file_of, source_of
from .label_keys import class_names
from .layers import chosen_features, is_always_drawn, raster_of
from .other_settings import merged, other_settings
from .parameters import Given
from .web_layers import is_online, safe_name


def with_files(given: Given, folder: Path) -> dict[str, Any]:
    """Return the parameters with paths for layers. Features that no file holds go in `folder`.

    A raster stays a layer if QGIS knows more of it than its file does.
    """
    values = dict(given.values)
    for definition in given.algorithm.parameterDefinitions():
        name, kind = definition.name(), definition.type()
        if not given.has(name):
            continue
        if kind == "source":
            values[name] = _features(*chosen_features(given, name), folder / name.lower(), given)
        elif kind == "raster":
            values[name] = _raster(given.read("RasterLayer", name), given)
        elif kind == "multilayer":
            values[name] = [
                _features(layer, {}, folder / f"{name.lower()}_{number}", given)
                if hasattr(layer, "fields")
                else _raster(layer, given)
                for number, layer in enumerate(given.read("LayerList", name), 1)
            ]
    if given.has("CLASS_FIELD") and (names := class_names(given)):  # which no file holds
        values["SETTINGS"] = json.dumps(
            merged({"labels": {"names": names}}, other_settings(given)), ensure_ascii=False
        )
    return values


def needs_project(values: dict[str, Any], project: Any) -> bool:
    items = (item for value in values.values() for item in _listed(value))
    return any(isinstance(item, str) and project.mapLayer(item) for item in items)


def stays_in_project(layer: Any, given: Given) -> bool:
    """Only the project holds a layer's style, and the key in its address."""
    return given.flag("AS_SHOWN") or is_always_drawn(layer) or is_online(layer)


def command_line(algorithm_id: str, values: dict[str, Any], project_file: str = "") -> str:
    pairs = [
        f"{name}={str(item).lower() if isinstance(item, bool) else item}"
        for name, value in values.items()
        for item in _listed(value)
    ]
    options = [f"--PROJECT_PATH={project_file}"] if project_file else []
    words = ["qgis_process", "run", algorithm_id, *options, "--", *pairs]
    return _for_cmd(words) if os.name == "nt" else shlex.join(words)


def write_features(
    path: Path, table: str, fields: QgsFields, kind: Any, crs: Any, features: Iterable[QgsFeature]
) -> None:
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName = "GPKG", table
    if fields.lookupField("fid") >= 0:
        options.layerOptions = ["FID=row_id"]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    context = QgsCoordinateTransformContext()
    writer: Any = QgsVectorFileWriter.create(str(path), fields, kind, crs, context, options)
    if writer.hasError() or not writer.addFeatures(list(features)):
        raise InputError(f"Cannot write {path}: {writer.errorMessage()}")
    del writer  # which closes the file


def _for_cmd(words: list[str]) -> str:
    """A caret keeps cmd.exe from acting on a character, quotes included."""
    return "".join(f"^{c}" if c in '()%!^"<>&|' else c for c in subprocess.list2cmdline(words))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _raster(layer: Any, given: Given) -> str:
    if stays_in_project(layer, given):
        return str(layer.id())
    raster = raster_of(layer)
    is_plain = list(raster.keys) == ["path"] and not raster.class_names
    is_plain &= not has_password(raster.keys["path"])
    return str(raster.keys["path"] if is_plain else layer.id())


def _features(layer: Any, part: dict[str, Any], stem: Path, given: Given) -> str:
    wanted = [
        f
        for f in layer.fields().names()
        if f in (ID_FIELD, *given.values.values()) or f in str(given.text("SETTINGS"))
    ]
    ref = None if part else file_of(layer)
    # Among several layers, one without the class field is a class of its name.
    is_renamed = ref and given.has("MORE_LABELS") and layer.name() != (ref.layer or ref.path.stem)
    if ref and not is_renamed and set(wanted) <= set(layer.dataProvider().fields().names()):
        return source_of(ref)
    fields = QgsFields()
    for name in wanted:
        fields.append(layer.fields().field(name))
    copies = []
    for feature in sorted(
        Snapshot(layer, **part).features(wanted), key=lambda f: drawing_order(f.id())
    ):
        copies.append(copy := QgsFeature(fields))
        copy.setGeometry(feature.geometry())
        copy.setAttributes([feature[name] for name in wanted])
    # Named by content, so that a later copy does not change what an earlier command does.
    content = [(c.geometry().asWkt(), list(map(str, c.attributes()))) for c in copies]
    mark = hashlib.sha256(repr((content, wanted, layer.name(), layer.crs().toWkt())).encode())
    path = stem.with_name(f"{stem.name}_{mark.hexdigest()[:8]}.gpkg")
    is_multi = any(copy.geometry().isMultipart() for copy in copies)  # whatever the layer claims
    kind = QgsWkbTypes.multiType(layer.wkbType()) if is_multi else layer.wkbType()
    write_features(path, safe_name(layer), fields, kind, layer.crs(), copies)
    return f"{path}{LAYER_MARK}{safe_name(layer)}"

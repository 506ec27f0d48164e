"""Shorthands that define a Processing parameter together with its help."""

from collections.abc import Iterable
from typing import Any

from qgis.core import (
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
)

from ..versions import ADVANCED, ANY_GEOMETRY, POLYGONS

Parameter = QgsProcessingParameterDefinition


def with_help(parameter: Parameter, hint: str) -> Parameter:
    parameter.setHelp(hint)
    return parameter


def advanced(parameter: Parameter) -> Parameter:
    parameter.setFlags(parameter.flags() | ADVANCED)
    return parameter


def text(name: str, label: str, hint: str, **options: Any) -> Parameter:
    return with_help(QgsProcessingParameterString(name, label, optional=True, **options), hint)


def flag(name: str, label: str, hint: str = "", *, default: bool = False) -> Parameter:
    return with_help(QgsProcessingParameterBoolean(name, label, default), hint)


def choice(name: str, label: str, options: Iterable[str], hint: str) -> Parameter:
    """Define an enum that takes its options by name. The first is the default."""
    names = list(options)
    enum = QgsProcessingParameterEnum(name, label, names, False, names[0], usesStaticStrings=True)
    return with_help(enum, hint)


def raster(name: str, label: str, hint: str) -> Parameter:
    return with_help(QgsProcessingParameterRasterLayer(name, label, optional=True), hint)


def features(name: str, label: str, hint: str, kind: Any = ANY_GEOMETRY) -> Parameter:
    return with_help(QgsProcessingParameterFeatureSource(name, label, [kind], optional=True), hint)


def polygons(name: str, label: str, hint: str) -> Parameter:
    return features(name, label, hint, POLYGONS)


def layers(name: str, label: str, kind: Any, hint: str) -> Parameter:
    return with_help(QgsProcessingParameterMultipleLayers(name, label, kind, optional=True), hint)


def field(name: str, label: str, layer: str, hint: str) -> Parameter:
    return with_help(QgsProcessingParameterField(name, label, None, layer, optional=True), hint)


def folder(name: str, label: str, hint: str, *, optional: bool = False) -> Parameter:
    behavior = QgsProcessingParameterFile.Behavior.Folder
    return with_help(QgsProcessingParameterFile(name, label, behavior, optional=optional), hint)


def extent(hint: str = "The extent is in degrees, unless it includes a CRS.") -> Parameter:
    return with_help(
        QgsProcessingParameterExtent("EXTENT", "Extent, instead of an area", optional=True), hint
    )


def output_folder(label: str, hint: str = "", *, optional: bool = False) -> Parameter:
    parameter = QgsProcessingParameterFolderDestination("OUTPUT", label, optional=optional)
    return with_help(parameter, hint)


def output_file(name: str, label: str, file_filter: str, *, optional: bool = False) -> Parameter:
    return QgsProcessingParameterFileDestination(name, label, file_filter, None, optional)


def output_polygons(label: str, *, optional: bool = False) -> Parameter:
    return QgsProcessingParameterFeatureSink("OUTPUT", label, POLYGONS, optional=optional)


def scheduler() -> Parameter:
    hint = "A cluster's address, such as tcp://host:8786. Its workers need the same folders."
    return advanced(text("SCHEDULER", "Dask scheduler", hint))


def other_settings(document: str, example: str) -> Parameter:
    hint = f"Any keys of a {document}, such as {example}. They override the parameters above."
    return advanced(text("SETTINGS", "Other settings (YAML)", hint, multiLine=True))

"""Shorthands that define a Processing parameter together with its help."""

from collections.abc import Mapping
from typing import Any

from qgis.core import (
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterString,
)

from ..versions import ADVANCED, ANY_GEOMETRY, POLYGONS, RASTERS
from .paths import FeaturesParameter, RasterParameter, RastersParameter

Parameter = QgsProcessingParameterDefinition
WIDGETS_MODULE = __name__.replace("parameters.define", "dialog_widgets")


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


def choice(
    name: str, label: str, titles: Mapping[str, str], hint: str, *, optional: bool = False
) -> Parameter:
    """Define an enum that takes the keys of `titles`. The first is the default, unless optional."""
    keys = list(titles)
    default = None if optional else keys[0]
    enum = QgsProcessingParameterEnum(name, label, keys, False, default, optional, True)
    return with_widget(with_help(enum, hint), "ChoiceWrapper", **titles)


def with_widget(parameter: Parameter, class_name: str, /, **options: str) -> Parameter:
    """Have dialogs show a parameter with a class of dialog_widgets, which takes the options."""
    wrapper = {"class": f"{WIDGETS_MODULE}.{class_name}", **options}
    parameter.setMetadata({"widget_wrapper": wrapper})
    return parameter


def preset_in_dialogs(parameter: Parameter, value: str) -> Parameter:
    """Start dialogs with a safer value than the default, which scripts rely on."""
    parameter.setGuiDefaultValueOverride(value)
    return parameter


def raster(name: str, label: str, hint: str) -> Parameter:
    return with_help(RasterParameter(name, label, optional=True), hint)


def features(name: str, label: str, hint: str, kind: Any = ANY_GEOMETRY) -> Parameter:
    return with_help(FeaturesParameter(name, label, [kind], optional=True), hint)


def polygons(name: str, label: str, hint: str) -> Parameter:
    return features(name, label, hint, POLYGONS)


def layers(name: str, label: str, kind: Any, hint: str) -> Parameter:
    make = RastersParameter if kind == RASTERS else QgsProcessingParameterMultipleLayers
    return with_help(make(name, label, kind, optional=True), hint)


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
    label += " (a temporary one is deleted when QGIS closes)"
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

"""Reading a recipe's label blocks into label sets."""

from collections.abc import Mapping
from typing import Any

from ..errors import EmptyError
from ..remedies import join_messages
from .label_set import LabelContext, LabelSet
from .settings import LabelSettings, RasterLabels, VectorLabels
from .vector_labels import VectorLabelSet

LabelSets = dict[str, LabelSet[Any]]


def read_label_sets(
    blocks: Mapping[str, LabelSettings], context: LabelContext, *, allow_empty: bool
) -> LabelSets:
    """Read each block and number its classes. Unless `allow_empty`, raise if all are empty."""
    label_sets = {key: _read(key, settings, context) for key, settings in blocks.items()}
    for labels in label_sets.values():
        context.host.stop_if_cancelled()
        labels.assign_classes(list(label_sets.values()))
    # In a change task one set may be empty: for example, a site before construction.
    empty_reasons = [reason for labels in label_sets.values() if (reason := labels.explain_empty())]
    if not allow_empty:
        if empty_reasons and len(empty_reasons) == len(label_sets):
            raise EmptyError(join_messages("\n", empty_reasons))
        for labels in label_sets.values():
            labels.check_annotated_area()
    for reason in empty_reasons:
        context.report.warn(reason)
    return label_sets


def _read(key: str, settings: LabelSettings, context: LabelContext) -> LabelSet[Any]:
    # The imports are lazy to keep start-up short.
    if isinstance(settings, VectorLabels):
        if settings.osm:
            from .osm_labels import OsmLabelSet

            return OsmLabelSet(key, settings, settings.osm, context)
        return VectorLabelSet(key, settings, context)
    if settings.collection:
        from .stac_labels import StacClasses, StacValues

        if isinstance(settings, RasterLabels):
            return StacClasses(key, settings, context)
        return StacValues(key, settings, context)
    from .raster_labels import ClassRaster, ContinuousRaster

    if isinstance(settings, RasterLabels):
        return ClassRaster(key, settings, context)
    return ContinuousRaster(key, settings, context)

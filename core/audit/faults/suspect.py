"""A place where a model disagrees with the labels, and how it becomes a finding."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...collection.sites import Site
from ...evaluation.ground import Ground
from ...labels.classes import BACKGROUND, BACKGROUND_NAME
from ..findings import FindingKind
from ..label_fault import LabelFault
from .labels import SiteLabels


class Suspect(NamedTuple):
    site: Site
    shape: Any  # in the site's pixels, where the imagery shows it
    score: float
    present: Sequence[int]  # class IDs. Only a patch can have several
    suggested: Sequence[int]
    feature: int | None = None  # its index in the site's labels
    patches: Sequence[int] = ()  # by default, those that the shape lies in


def to_fault(
    suspect: Suspect, ground: Ground, labels: SiteLabels, rows: Mapping[str, int]
) -> LabelFault:
    """Word a suspect, and put it on the map. `rows` numbers the site's patches, by name."""
    site, kind = suspect.site, _kind(suspect, ground)
    indices = suspect.patches or ground.showing(site, suspect.shape)
    patches = [site.manifest.name(ground.patches[index].entry) for index in indices]
    present, suggested = (
        ", ".join(ground.classes.get(class_id, BACKGROUND_NAME) for class_id in class_ids)
        for class_ids in (suspect.present, suspect.suggested)
    )
    feature = None if suspect.feature is None else labels.features[suspect.feature]
    if feature and feature.source_id is not None:
        subject = f"{feature.layer} feature {feature.source_id} ({present})"
    elif kind is FindingKind.MISSING_LABEL:
        subject = f"Unlabelled ground in {patches[0]}"
    else:
        subject = f"{'' if suspect.patches else 'A label in '}{patches[0]} ({present})"
    return LabelFault(
        kind,
        f"{subject} looks like {suggested}. Score: {suspect.score:.2f}.",
        [rows[name] for name in patches],
        shape=labels.in_layer(feature) if feature else labels.to_layer(suspect.shape),
        crs=labels.grid.crs,
        score=suspect.score,
        site=site.name,
        layer=feature.layer if feature else labels.layer_of(suspect.suggested[0]),
        feature_id=feature.source_id if feature else None,
        present_class=None if kind is FindingKind.MISSING_LABEL else present,
        suggested_class=None if kind is FindingKind.SPURIOUS_LABEL else suggested,
    )


def _kind(suspect: Suspect, ground: Ground) -> FindingKind:
    if ground.task.has_patch_labels:  # a patch always has a class, if only background
        return FindingKind.WRONG_CLASS
    if BACKGROUND in suspect.present:
        return FindingKind.MISSING_LABEL
    is_spurious = BACKGROUND in suspect.suggested
    return FindingKind.SPURIOUS_LABEL if is_spurious else FindingKind.WRONG_CLASS

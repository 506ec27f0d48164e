"""Checking the labels of a dataset or a collection against a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import compress

from ...collection.collection import Collection
from ...collection.sites import Site
from ...dataset.split_lists import ALL_PATCHES
from ...errors import DatasetError, InputError, join_names, pluralize
from ...evaluation.ground import Ground
from ...evaluation.inputs import PredictionInput, open_predictions
from ...evaluation.predictions import Predictions
from ...host import Host
from ...labels.classes import BACKGROUND, BACKGROUND_NAME
from ...vector.shift import GroundShift
from ..dismissals import not_dismissed
from ..label_fault import LabelFault
from .comparison import Comparison
from .labels import SiteLabels
from .out_of_fold import OutOfFoldPredictions
from .patches import PatchFaults
from .pixels import PixelFaults
from .suspect import Suspect, to_fault

SEEN_IN_TRAINING = (
    "A model repeats the faults of the labels that it was trained on, so it finds fewer there."
)


# The baseline learns from the labels, so it cannot be right that far more of them are missing.
MAX_MISSING_SHARE, MIN_MISSING = 0.25, 20
Finder = PatchFaults | PixelFaults


class LabelCheck:
    """Compares the labels with some predictions, or with the baseline's out of fold.

    Making one checks the input, so that a mistake in it shows before the rest of the audit runs.
    """

    def __init__(self, collection: Collection, given: PredictionInput, host: Host) -> None:
        self._ground = ground = Ground(collection, ALL_PATCHES, host)
        if not ground.task.has_classes:
            raise DatasetError(
                f"{collection.folder} is a regression, so it has no labels that could be missing, "
                "spurious or of the wrong class. Evaluate the model to map its errors."
            )
        self._path, self._host = given.path, host
        self._given = None if given.is_baseline else open_predictions(given, ground, host)
        self.notes = [*self._given.warnings, SEEN_IN_TRAINING] if self._given else []

    def faults(self, shift_of: Callable[[Site], GroundShift]) -> list[tuple[Site, LabelFault]]:
        """Return the faults that were not dismissed, likeliest first, and add to `notes`.

        `shift_of` gives what brings a site's labels onto its imagery. A fault's patches are
        numbered within its site, and its shape is in the site's CRS.
        """
        ground = self._ground
        shifts = {site: shift_of(site) for site in ground.by_site}
        predictions = self._given or OutOfFoldPredictions(ground, shifts, self._host)
        finder = self._finder(predictions, shifts)
        if self._given and any(shifts.values()):  # the model may have learned the labels' offset
            unshifted = self._finder(
                predictions, {s: GroundShift(ground.site_grid(s)) for s in shifts}
            )
            finder = max(finder, unshifted, key=lambda item: item.confidence.agreement)
        if not finder.judged_patches:
            raise InputError(
                f"{self._path} has no prediction on the known ground of the dataset. Check that "
                "it covers the patches, and that its CRS is right."
            )
        self.notes += self._unchecked(predictions, finder)
        return self._rank(finder)

    def _finder(self, predictions: Predictions, shifts: Mapping[Site, GroundShift]) -> Finder:
        ground, host = self._ground, self._host
        labels = {site: SiteLabels(site, ground, shift, host) for site, shift in shifts.items()}
        if ground.task.has_patch_labels:
            return PatchFaults(predictions, labels, host)
        return PixelFaults(Comparison(predictions, labels, host))

    def _unchecked(self, predictions: Predictions, finder: Finder) -> Iterator[str]:
        if self._given and (judged := finder.judged_patches) < len(self._ground):
            yield (
                f"The labels are checked in {judged:,} of {pluralize(len(self._ground), 'patch')}. "
                "The others have no prediction on known ground."
            )
        ids = compress(predictions.class_ids, finder.confidence.is_unknown_to_model)
        if names := [self._ground.classes.get(class_id, BACKGROUND_NAME) for class_id in ids]:
            yield f"Classes that the model hardly finds are not checked: {join_names(names)}."

    def _credible(self, finder: Finder) -> list[Suspect]:
        """Return the suspects, without the long tail of missing labels that a poor baseline has."""
        suspects = sorted(finder.suspects(), key=lambda suspect: -suspect.score)
        features = sum(len(labels.features) for labels in finder.labels.values())
        limit = max(int(MAX_MISSING_SHARE * features), MIN_MISSING)
        missing = [suspect for suspect in suspects if BACKGROUND in suspect.present]
        if self._given or not features or len(missing) <= limit:
            return suspects
        self.notes.append(
            f"Only the likeliest {limit:,} of {len(missing):,} suspected missing labels are "
            "listed. So many usually mean that the baseline fits these labels poorly."
        )
        return [s for s in suspects if BACKGROUND not in s.present] + missing[:limit]

    def _rank(self, finder: Finder) -> list[tuple[Site, LabelFault]]:
        """Return the faults that were not dismissed. Of two with one score, the larger is first."""
        by_site, ranked, total = defaultdict[Site, list[Suspect]](list), [], 0
        for suspect in sorted(self._credible(finder), key=lambda suspect: -suspect.shape.area):
            by_site[suspect.site].append(suspect)
        for site, suspects in by_site.items():
            rows = {name: row for row, name in enumerate(site.manifest.names())}
            faults = [to_fault(s, self._ground, finder.labels[site], rows) for s in suspects]
            ranked += [(site, fault) for fault in not_dismissed(site, faults)]
            total += len(faults)
        if dismissed := total - len(ranked):
            self.notes.append(f"Suspected label faults that were dismissed: {dismissed:,}.")
        return sorted(ranked, key=lambda item: -item[1].score)

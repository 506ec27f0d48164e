"""The audit's check of shifts: its sample across sites, its findings and its notes.

A "subject" is what may lie off: a label set, by its recipe key, or DATES.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from ...collection.sites import Site
from ...errors import DatasetError, join_names
from ...host import Host
from ...raster.sampling import spread_order
from ...remedies import remedy
from ...splits.features import vector_label_keys
from ...vector.shift import GroundShift
from ..findings import AuditedDataset, Finding, FindingKind
from .estimates import Estimate, Estimates, quarters
from .matches import Match, match_dates, match_labels
from .tiles import TILE_SIZE, TileSampler, tile_budget

DATES = "dates"
SITES_PER_BUDGET, BUDGETS_PER_COLLECTION = 8, 4  # a budget is the number of tiles for one dataset
MAX_REGIONS_NAMED = 4


class Subject(NamedTuple):
    name: str  # in messages
    json_key: str
    block: str = ""  # the recipe block whose `shift` moves it
    min_pixels: float = 2  # good labels are often a pixel off


SUBJECTS = {
    "labels": Subject("the labels", "shift", "labels"),
    "before": Subject("the labels before", "shift", "change.before"),
    "after": Subject("the labels after", "shift_after", "change.after"),
    DATES: Subject("the imagery after", "date_shift", min_pixels=1),
}


class Alignment:
    """The shifts of a dataset or a collection. Sample every site before asking for any result."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._tile_counts = _share_tiles(sites)
        self._matches = defaultdict[str, dict[str, list[Match]]](dict)  # by subject, then by site
        self._applied: dict[str, GroundShift] = {}  # by label set

    def sample(self, site: Site, dataset: AuditedDataset, first_patch: int, host: Host) -> None:
        """Match a site's share of the tiles. Its patches are numbered from `first_patch`."""
        manifest, count = dataset.manifest, self._tile_counts.get(site.name)
        if not (count and manifest.grid and manifest.patch_size):
            return
        sampler = TileSampler(manifest, dataset.in_use, manifest.patch_size)
        names, found = [source.name for source in manifest.sources], {}
        is_pair = dataset.task.detects_change and len(names) == 2
        # Outlines of changes may show on either date.
        sources = {
            "labels": names if is_pair else names[:1],
            "before": names[:1],
            "after": names[1:],
        }
        for key in vector_label_keys(manifest):
            with suppress(DatasetError):  # the checks of the features report a damaged snapshot
                labels = dataset.labels(key)
                self._applied[key] = labels.shift
                found[key] = match_labels(sampler, labels, sources[key], count, host)
        if is_pair:
            found[DATES] = match_dates(sampler, manifest.grid, count, host)
        for key, matches in found.items():
            self._matches[key][site.name] = [
                match._replace(patches=[first_patch + patch for patch in match.patches])
                for match in matches
            ]

    @cached_property
    def estimates(self) -> dict[str, Estimates]:
        """By subject. A collection's regions are its sites, and a dataset's are its quarters."""
        estimates = {}
        for key, by_site in self._matches.items():
            matches = [match for part in by_site.values() for match in part]
            regions = quarters(matches) if "" in by_site else by_site
            estimates[key] = Estimates.from_matches(matches, regions, SUBJECTS[key].min_pixels)
        return estimates

    def remaining_shift(self, site: Site, key: str = "labels") -> GroundShift:
        """Return the shift that a site's labels still need. It is 0 unless that is clear."""
        if (grid := site.manifest.grid) is None:
            raise DatasetError("The dataset is not georeferenced, so its labels have no shift.")
        estimates = self.estimates.get(key, Estimates(None, {}))
        found = estimates.overall or (estimates.by_region.get(site.name) if site.name else None)
        if found and found.is_significant:
            return GroundShift(grid, found.east, found.north)
        return GroundShift(grid)

    def recipe_shifts(self) -> dict[str, list[float]]:
        """Return the `shift` for each label set that needs another, including the one it has."""
        return {
            key: [round(applied.east + found.east, 6), round(applied.north + found.north, 6)]
            for key, applied in self._applied.items()
            if (found := self.estimates[key].overall) and found.is_significant
        }

    def findings(self) -> Iterator[Finding]:
        """Yield a finding for each overall shift or, where there is none, for each region's."""
        for key, estimates in self.estimates.items():
            kind = FindingKind.SHIFTED_DATES if key == DATES else FindingKind.SHIFTED_LABELS
            parts = {"": estimates.overall} if estimates.overall else estimates.by_region
            for region, found in parts.items():
                if found and found.is_significant:
                    message = self._message(key, region, found)
                    yield Finding(kind, message, found.patches, cause=f"{key} {region}")

    def _message(self, key: str, region: str, found: Estimate) -> str:
        where = f" in {region}" if region in self._matches[key] else f" in the {region}"
        name = SUBJECTS[key].name + (where if region else "")
        move = f"Moving {name} {found} ({found.pixels:.1f} pixels)"
        if key == DATES:
            return (
                f"{move} would fit it to the imagery before. A model may take such edges for "
                "changes, so register the two images to each other."
            )
        advice = " No one shift fits everywhere, so cut that part with a shift of its own."
        return f"{move} would fit them to the imagery.{advice if region else ''}"

    def notes(self) -> list[str]:
        """Return a line for each subject, which also says if its shift cannot be told."""
        return [self._note(key, estimates) for key, estimates in self.estimates.items()]

    def _note(self, key: str, estimates: Estimates) -> str:
        subject, overall = SUBJECTS[key], estimates.overall
        start = f"Shift that would fit {subject.name}: "
        if overall is None:
            known = {name: found for name, found in estimates.by_region.items() if found}
            if not any(found.is_significant for found in known.values()):
                return f"{start}cannot tell."
            regions = (f"{name} ({found})" for name, found in known.items())
            return f"{start}no single one. By region: {join_names(regions, MAX_REGIONS_NAMED)}."
        if not overall.is_significant:
            return f"{start}{overall}, which is too little to matter."
        if key == DATES:
            return f"{start}{overall}."
        east, north = self.recipe_shifts()[key]
        in_recipe = f" To apply it, set {subject.block}.shift: [{east:g}, {north:g}] and update."
        in_algorithm = f" To apply it, update with {subject.json_key.upper()}={east:g},{north:g}."
        return f"{start}{overall}." + remedy(cli=in_recipe, algorithm=in_algorithm, dock="")

    def to_json(self) -> dict[str, Any]:
        def value(found: Estimate | None) -> dict[str, Any] | None:
            return found.to_json() if found else None

        keys: dict[str, Any] = {"shift": None, "shift_by_region": {}}
        for key, estimates in self.estimates.items():
            name = SUBJECTS[key].json_key
            keys[name] = value(estimates.overall)
            keys[f"{name}_by_region"] = {n: value(e) for n, e in estimates.by_region.items()}
        return keys


def _share_tiles(sites: Sequence[Site]) -> dict[str, int]:
    """Return the number of tiles by site name. Of very many sites, only some get any."""
    budget = tile_budget(sites[0].manifest.patch_size or TILE_SIZE)
    share = math.ceil(budget / min(len(sites), SITES_PER_BUDGET))
    counts, left = {}, budget * BUDGETS_PER_COLLECTION
    for index in spread_order(len(sites)).tolist():
        site = sites[index]
        if left > 0 and (grid := site.manifest.grid):
            counts[site.name] = share
            left -= min(share, math.ceil(grid.window.area / TILE_SIZE**2) or share)
    return counts

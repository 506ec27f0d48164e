"""One site's progress through a run, and doing a step for all sites in parallel."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import shapely

from ..cut.generate import Outcome, PreparedRun
from ..cut.plan import OpenImagery
from ..dataset.manifest import Manifest
from ..errors import (
    DatasetError,
    EmptyError,
    InputError,
    OutageError,
    PatchmillError,
    RecipeError,
    ServiceError,
)
from ..host import Host
from ..labels.checks import MissingWidthError
from ..parallel.progress import Progress
from ..parallel.threads import parallel_map
from ..recipe import Recipe
from ..vector.transform_context import TransformMismatchError

SITES_FOLDER = "sites"
MAX_SERVICE_FAILURES = 10  # after this many sites in a row, the service is taken to be down


@dataclass(eq=False)
class SiteJob:
    """A site of a job. The steps of a run fill in its fields, from top to bottom."""

    name: str
    key: str  # identifies its file or feature between runs
    recipe: Recipe  # for this site alone
    outline: shapely.Geometry | None = None  # in longitude and latitude
    old: Manifest | None = None  # the dataset that its folder holds
    opened: OpenImagery | None = None
    run: PreparedRun | None = None
    outcome: Outcome | None = None
    error: PatchmillError | None = None  # why it gets nothing; later steps skip it

    @property
    def is_damaged(self) -> bool:
        """Whether its folder holds a manifest or review decisions that cannot be read."""
        return isinstance(self.error, DatasetError)


def readable_manifest(folder: Path) -> Manifest | None:
    """Return a site's manifest, or None if it is missing or damaged."""
    with suppress(DatasetError):
        return Manifest.load_if_exists(folder)
    return None


def _concerns_all_sites(error: PatchmillError) -> bool:
    """Return whether an error's cause is the network or a setting that all sites share."""
    if isinstance(error, RecipeError):  # the other settings may suit some sites' imagery
        return error.subject == "labels"
    return isinstance(error, TransformMismatchError | MissingWidthError | OutageError)


def for_each_site(
    step: Callable[[SiteJob], None],
    sites: Sequence[SiteJob],
    host: Host,
    unit: str,
    workers: int = 0,
    stop: threading.Event | None = None,
) -> None:
    """Do a step for the sites that have not failed. A site's own error stops no other site."""

    def attempt(site: SiteJob, _stop: threading.Event) -> PatchmillError | None:
        try:
            step(site)
        except (InputError, EmptyError, RecipeError, ServiceError) as error:
            if _concerns_all_sites(error):
                raise
            site.error = error
        return site.error

    pending = [site for site in sites if not site.error]
    progress, failures = Progress(host, len(pending), unit), 0
    for error in parallel_map(attempt, pending, host, workers, ordered=False, stop=stop):
        failures = failures + 1 if isinstance(error, ServiceError) else 0
        if error and failures == MAX_SERVICE_FAILURES:
            raise error
        progress.advance()

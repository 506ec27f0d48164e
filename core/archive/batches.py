"""Working on one scene for several nearby sites in turn, so that its files are read only once.

A batch holds a scene's matches, one for each site. Without sites, it holds a single match.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..catalog.providers.base import Provider
from ..errors import PassingError, ServiceError
from ..report import Report
from .band_file import may_use_ranges
from .discovery import MatchedScene
from .remote_bands import FetchContext
from .store import Row

# Batches run in parallel, and a stop loses those in progress.
MAX_BATCH_SITES, MAX_BATCH_PIXELS = 64, 4_000_000

SceneTask = Callable[[FetchContext], Row]


def make_batches(matches: Sequence[MatchedScene], provider: Provider) -> list[list[MatchedScene]]:
    """Group matches by scene. They go north to south, the order in which read blocks are kept."""
    by_scene = defaultdict(list)
    for match in matches:
        by_scene[match.scene].append(match)
    batches: list[list[MatchedScene]] = []
    for scene, group in by_scene.items():
        group.sort(key=lambda match: -match.grid.grid.bounds[3])
        is_downloaded = not all(may_use_ranges(provider, a) for a in scene.assets.values())
        batches += [group] if is_downloaded else _divide(group)
    return batches


def _divide(matches: Sequence[MatchedScene]) -> Iterator[list[MatchedScene]]:
    batch, pixels = list[MatchedScene](), 0
    for match in matches:
        if len(batch) == MAX_BATCH_SITES or pixels > MAX_BATCH_PIXELS:
            yield batch
            batch, pixels = [], 0
        batch.append(match)
        pixels += match.grid.grid.window.area
    yield batch


def run_batch(
    context: FetchContext, tasks: Sequence[SceneTask], _stop: object
) -> tuple[list[Row | ServiceError], Report]:
    """Return each task's result or error, and their warnings, which a worker cannot report."""
    context = replace(context, report=Report(), bands={}, results={})
    outcomes: list[Row | ServiceError] = []
    try:
        for task in tasks:
            try:
                outcomes.append(task(context))
            except PassingError as error:  # the others would wait just as long
                outcomes += [error] * (len(tasks) - len(outcomes))
                break
            except ServiceError as error:
                outcomes.append(error)
    finally:
        for band in context.bands.values():
            band.file.discard()
        context.bands.clear()  # an error's traceback would keep their blocks in memory
        context.results.clear()
    return outcomes, context.report

"""What a job with sites tells the user: which sites failed, and the others' reports as one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..collection.collection import Collection
from ..collection.sites import Site
from ..dataset.objects import PatchObjects
from ..errors import join_names, pluralize
from ..remedies import join_messages
from ..report import Reason, Report
from .labels import LAYER_REASONS
from .site_job import SiteJob

MAX_REASONS, MAX_NAMED = 20, 10
NO_PATCHES = "got no patches"  # the heading of the warning that lists a run's failed sites
# File names, dates and numbers. Messages that differ only in these say the same thing.
PARTICULARS = re.compile(r"\S*(\d|\w\.\w)\S*")


def failure_lines(sites: Iterable[SiteJob]) -> list[str]:
    """Return a line for each reason, with the names of the sites that failed for it."""
    groups = defaultdict(list)
    for site in sites:
        if site.error:
            groups[str(site.error)].append(site)
    lines = [
        f"{join_names((site.name for site in group), MAX_NAMED)}: " + reason
        for reason, group in groups.items()
    ]
    rest = sum(map(len, list(groups.values())[MAX_REASONS:]))
    return lines[:MAX_REASONS] + ([f"and {pluralize(rest, 'more site')}"] if rest else [])


def warn_of_failures(heading: str, sites: Sequence[SiteJob], report: Report) -> None:
    """Add one warning for these sites, if there are any. `heading` follows their number."""
    if sites:
        first_line = f"{pluralize(len(sites), 'site')} {heading}:"
        report.warn(join_messages("\n  ", [first_line, *failure_lines(sites)]))


def background_sites(collection: Collection) -> list[str]:
    """Return the names of the sites in which no patch holds a label."""
    sites = collection.sites if collection.has_targets else ()
    return [site.name for site in sites if not _shows_labels(site)]


def _shows_labels(site: Site) -> bool:
    manifest = site.manifest
    counts = (site.task.class_counts(manifest, entry, PatchObjects()) for entry in manifest.entries)
    return any(share or any(by_class[n] for n in by_class if n) for by_class, share in counts)


def merge_site_reports(reports: Iterable[tuple[str, Report]], total: Report) -> None:
    """Add the sites' reports, given with their names. A warning that many share appears once."""
    warnings, site_count = defaultdict[str, dict[str, str]](dict), 0
    for name, report in reports:
        site_count += 1
        for reason, count in report.counts.items():
            if reason not in (*LAYER_REASONS, Reason.FEATURES_OFF_IMAGERY):
                total.add(reason, count, [f"{count:,} in {name}"])
        for text in report.warnings:
            if text not in total.warnings:
                warnings[PARTICULARS.sub("", text)].setdefault(name, text)
    for by_site in warnings.values():
        name, text = next(iter(by_site.items()))
        others = f", and similarly in {len(by_site) - 1:,} more" if len(by_site) > 1 else ""
        is_general = list(by_site.values()).count(text) == site_count > 1
        total.warn(text if is_general else f"In {name}{others}: " + text)

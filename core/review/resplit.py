"""Splitting a finished dataset or collection again. Review decisions stay.

A collection joins several datasets, called its sites. It either assigns each whole site to a
split, or uses the split lists that each site has.
"""

from collections.abc import Collection as Keys
from dataclasses import replace
from pathlib import Path

from ..collection.collection import Collection
from ..cut.publish import resplit_dataset
from ..dataset.collection_manifest import COLLECTION_FORMAT, SITE_SPLIT_KEYS, CollectionManifest
from ..dataset.manifest import is_collection
from ..host import Host
from ..merge.run import merge
from ..report import Report
from ..splits.settings import SplitSettings
from ..summaries.refresh import find_collections, warn_of_outdated
from .editing import open_for_editing


def resplit(
    folder: Path, settings: SplitSettings, host: Host, keys: Keys[str] | None = None
) -> tuple[Collection, Report]:
    """Split again, and return the dataset or collection as it is now.

    With `keys`, only those settings replace the recorded ones.
    """
    listing = CollectionManifest.load(folder) if is_collection(folder) else CollectionManifest()
    if listing.split_options and keys is not None:
        kept = {key: value for key, value in listing.split_options.items() if key not in keys}
        settings = replace(settings, **kept)
    if listing.split_options and _suits_whole_sites(settings):
        options = {key: getattr(settings, key) for key in SITE_SPLIT_KEYS}
        merged = merge(folder, [], host, split_options=options, reassign=True)
        collection, report = merged.collection, Report(warnings=merged.warnings)
    else:
        # The lists that a site had before it was assigned as a whole do not count.
        collection, report = _split_each(
            folder, settings, None if listing.split_options else keys, host
        )
        if listing.split_options or listing.format < COLLECTION_FORMAT:
            merged = merge(folder, [], host, by_site=False)
            collection = merged.collection
            report.merge(Report(warnings=merged.warnings))
    warn_of_outdated(folder, report)
    return collection, report


def _suits_whole_sites(settings: SplitSettings) -> bool:
    """Return whether no setting asks for the patches of a site to be divided."""
    return settings == SplitSettings(**{key: getattr(settings, key) for key in SITE_SPLIT_KEYS})


def _split_each(
    folder: Path, settings: SplitSettings, keys: Keys[str] | None, host: Host
) -> tuple[Collection, Report]:
    """Split the patches within each site."""
    with open_for_editing(folder, host) as editor:
        collection = editor.collection
        for done, site in enumerate(collection.sites, 1):
            site_report = Report()
            with editor.changing(site) as manifest:
                resplit_dataset(manifest, settings, keys, host, site_report)
            for warning in site_report.warnings:
                editor.report.warn(f"{site.name}: " + warning if site.name else warning)
            host.progress(done, len(collection.sites), None, "sites")
    for other in find_collections([folder]) if collection.is_single else ():
        if CollectionManifest.load(other).split_options:
            editor.report.warn(
                f"This is a site of {other}, which assigns whole sites to splits, and so does not "
                "use these lists. To change its splits, split the collection."
            )
    return collection.reread(), editor.report

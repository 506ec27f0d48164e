"""A summary of a dataset, from its manifest and split lists alone."""

from pathlib import Path

from ..contents.collection import Collection
from ..contents.facts import facts
from ..contents.site_tables import classes_by_split, collection_facts, site_table
from ..contents.tables import balance_by_split, table_lines
from ..dataset.decisions import REJECTED, Decisions
from ..dataset.manifest import Manifest, is_collection
from ..dataset.split_lists import read_split
from ..host import Host
from ..limbo.folder import is_limbo
from .limbo import LimboFolder


def info_lines(folder: Path, host: Host | None = None) -> list[str]:
    if is_limbo(folder):
        return LimboFolder(folder, host or Host()).info_lines()
    if is_collection(folder):
        return _collection_lines(Collection.open(folder, host))
    manifest, split = Manifest.load(folder), read_split(folder)
    rows = [*facts(manifest), ("Splits", split.counts_text() if split else "none")]
    if verdicts := list(Decisions.load(manifest).verdicts.values()):
        rejected = verdicts.count(REJECTED)
        rows.append(("Review", f"{rejected:,} rejected, {len(verdicts) - rejected:,} moved"))
    lines = [f"{name:<9}{text}" for name, text in rows]
    balance = balance_by_split(manifest, split)
    return [*lines, "", *table_lines(balance)] if balance else lines


def _collection_lines(collection: Collection) -> list[str]:
    members = collection.members()
    lines = [f"{name:<9}{text}" for name, text in collection_facts(collection, members)]
    for table in site_table(collection, members), classes_by_split(collection, members):
        lines += ["", *table_lines(table)] if table else []
    return lines

"""Recognising a Limbo folder, and listing its samples."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..dataset.manifest import MANIFEST_NAME, is_collection
from ..errors import DatasetError
from ..formats.limbo.sample import Sample, is_tag
from ..grid import Grid
from ..host import Host
from ..parallel.threads import map_with_progress

# Matched against bytes, so that a truncated sample is still recognised.
SAMPLE_TEXT = re.compile(
    rb'"(?:image|cryptomatte)"\s*:\s*\{[^{}]*"(?:filename|content-type)"'
    rb'|"annotations"\s*:\s*\[\s*\{[^{}]*"(?:category|bbox_mode)"'
)
MAX_PROBED_FOLDERS, MAX_PROBED_FILES, MAX_PROBED_BYTES = 2000, 100, 1 << 20


def is_limbo(folder: Path) -> bool:
    """Return whether a folder holds Limbo samples. The search is bounded: it might be a disk."""
    if is_collection(folder):
        return False
    if (folder / MANIFEST_NAME).exists():
        start = _read_start(folder / MANIFEST_NAME).strip()
        is_complete = start.endswith((b"}", b"]"))
        if not is_complete or re.search(rb'"(?:version|patches|patchmill)"', start):
            return False
    paths = (
        folder / name for name in islice(_json_names(folder, MAX_PROBED_FOLDERS), MAX_PROBED_FILES)
    )
    return any(p.with_suffix(".exr").exists() or SAMPLE_TEXT.search(_read_start(p)) for p in paths)


def json_names(folder: Path) -> list[str]:
    return sorted(_json_names(folder, None))


class SampleSummary(NamedTuple):
    """A sample without its contours, which can be large, for holding many in memory."""

    name: str
    task: str | None
    split: str | None
    size: tuple[int, int] | None
    grid: Grid | None
    roles: tuple[str, ...]
    class_ids: dict[str, int]
    counts: Counter[tuple[str, str]]  # by kind of annotation and category


def summarize_samples(folder: Path, host: Host) -> tuple[list[SampleSummary], list[str]]:
    """Return the samples, and the names of the JSON files that are not samples."""
    names = json_names(folder)
    summaries = list(
        map_with_progress(lambda name: _summarize(Sample.load(folder, name)), names, host)
    )
    other_json = [name for name, summary in zip(names, summaries, strict=True) if summary is None]
    if len(other_json) == len(names):
        raise DatasetError(f"{folder} is not a dataset: it has no {MANIFEST_NAME} and no samples.")
    return list(filter(None, summaries)), other_json


def _summarize(sample: Sample | None) -> SampleSummary | None:
    if sample is None:
        return None
    counts = Counter(("mattes", name.rpartition("/")[0] or name) for name in sample.instances)
    for item in sample.annotations():
        kinds = {"tags": is_tag(item), "boxes": item.get("bbox"), "contours": item.get("contours")}
        counts.update((kind, item["category"]) for kind, is_present in kinds.items() if is_present)
    task, split, classes = map(sample.extension.get, ("task", "split", "classes"))
    roles = tuple(sample.files)
    return SampleSummary(
        sample.name, task, split, sample.size, sample.grid, roles, classes or {}, counts
    )


def _json_names(folder: Path, max_folders: int | None) -> Iterator[str]:
    for parent, folders, names in islice(os.walk(folder), max_folders):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        relative = Path(parent).relative_to(folder)
        yield from ((relative / n).as_posix() for n in names if n.endswith(".json") and n[0] != ".")


def _read_start(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(MAX_PROBED_BYTES)
    return b""

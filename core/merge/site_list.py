"""Finding the datasets that a merge is given, and naming them."""

import glob
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path

from ..dataset.collection_manifest import CollectionManifest, SiteEntry
from ..dataset.manifest import EXPORT_MARKER_NAME, MANIFEST_NAME, is_collection
from ..errors import DatasetError, did_you_mean, join_names

MAX_NAME_LENGTH = 60
NON_DATASET_FILES = (
    "items.jsonl",
    EXPORT_MARKER_NAME,
)  # a scene archive or an export has a manifest too


def find_datasets(out: Path, given: Sequence[Path], warnings: list[str]) -> list[Path]:
    """Each of `given` is a dataset, a collection, a folder with datasets in it, or a pattern."""
    found, barren = [], []
    for path in given:
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not matches:
            raise DatasetError(f"{path} does not exist.")
        for match in matches:
            is_out = match.resolve() == out.resolve()
            if is_collection(match) and not is_out:
                found += [site.folder(match) for site in CollectionManifest.load(match).sites]
            elif datasets := list(_datasets_in(match, set())):
                found += datasets
            elif not is_out:
                barren.append(match)
    if barren:
        problem = (
            f"No dataset is in {join_names(barren, 5)}. A dataset is a folder with a "
            f"{MANIFEST_NAME} that is neither an export nor a scene archive."
        )
        if not found:
            raise DatasetError(problem)
        warnings.append(problem)
    return found


def add_sites(out: Path, sites: Sequence[SiteEntry], folders: Sequence[Path]) -> list[SiteEntry]:
    """Sites that are listed already keep their names and their order."""
    known = {site.folder(out).resolve() for site in sites}
    new = {f.resolve(): _absolute(f) for f in folders if f.resolve() not in known}
    everything = [*(site.folder(out) for site in sites), *new.values()]
    uses = Counter(_site_name(folder, d).casefold() for folder in everything for d in (1, 2, 3))
    result, taken = list(sites), {site.name.casefold() for site in sites}
    for folder in new.values():
        longer = [_site_name(folder, depth) for depth in (1, 2, 3)]
        unique = (name for name in longer if uses[name.casefold()] == 1)
        numbered = (f"{longer[0]}_{number}" for number in count(2))
        name = next(n for n in chain(unique, longer[:1], numbered) if n.casefold() not in taken)
        taken.add(name.casefold())
        result.append(SiteEntry(name, _relative(folder, out)))
    return result


def remove_sites(out: Path, sites: Sequence[SiteEntry], words: Sequence[str]) -> list[SiteEntry]:
    """Each word is a site's name or its folder."""
    by_name = {site.name: site for site in sites}
    by_folder = {site.folder(out).resolve(): site for site in sites}
    leaving = set()
    for word in words:
        if not (site := by_name.get(word) or by_folder.get(Path(word).resolve())):
            raise DatasetError(f"{out} has no site '{word}'.{did_you_mean(word, by_name)}")
        leaving.add(site)
    return [site for site in sites if site not in leaving]


def _datasets_in(folder: Path, seen: set[Path]) -> Iterator[Path]:
    is_other = any((folder / mark).exists() for mark in NON_DATASET_FILES)
    if not folder.is_dir() or folder.resolve() in seen or is_other:
        return
    seen.add(folder.resolve())  # a link may lead in a circle
    if (folder / MANIFEST_NAME).is_file():
        yield folder
        return
    for child in sorted(folder.glob("[!.]*")):
        yield from _datasets_in(child, seen)


def _absolute(path: Path) -> Path:
    """Return an absolute path that keeps its links, unless that would lead elsewhere."""
    plain = Path(os.path.normpath(path.absolute()))
    return plain if plain.resolve() == path.resolve() else path.resolve()


def _site_name(folder: Path, depth: int) -> str:
    """Names go into file names and lists, where a dot or a space would be misread."""
    text = unicodedata.normalize("NFC", "_".join(folder.parts[-depth:]))[-MAX_NAME_LENGTH:]
    return re.sub(r"[-_]{2,}", "_", re.sub(r"[^\w-]", "_", text)).strip("-_") or "site"


def _relative(folder: Path, out: Path) -> str:
    try:
        path = os.path.relpath(folder, _absolute(out))
        if SiteEntry("", path).folder(out).resolve() != folder.resolve():
            path = os.path.relpath(folder.resolve(), out.resolve())
    except ValueError:  # on another drive of Windows
        return folder.as_posix()
    return Path(path).as_posix()

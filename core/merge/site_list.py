"""The list of a collection's sites: finding datasets, naming them, adding and removing them.

A site is one of the datasets that a collection joins. `out` is the collection's folder.
"""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path

from ..dataset.collection_manifest import CollectionManifest, SiteEntry
from ..dataset.manifest import EXPORT_MARKER_NAME, MANIFEST_NAME, is_collection
from ..dataset.site_names import safe_name
from ..errors import DatasetError, did_you_mean, join_names

DEPTHS = (1, 2, 3)  # a site's name is made of this many trailing parts of its path
# These mark a scene archive and an export, which have a manifest.json too.
NON_DATASET_FILES = ("items.jsonl", EXPORT_MARKER_NAME)


def find_datasets(out: Path, paths: Sequence[Path], warnings: list[str]) -> list[Path]:
    """Return the dataset folders that `paths` name, directly or by collection, parent or glob."""
    folders, without_datasets = [], []
    for path in paths:
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not matches:
            raise DatasetError(f"{path} does not exist.")
        for match in matches:
            is_out = match.resolve() == out.resolve()
            if is_collection(match) and not is_out:
                folders += [site.folder(match) for site in CollectionManifest.load(match).sites]
            elif datasets := list(_datasets_in(match, set())):
                folders += datasets
            elif not is_out:
                without_datasets.append(match)
    if without_datasets:
        problem = (
            f"No dataset is in {join_names(without_datasets, 5)}. A dataset is a folder with a "
            f"{MANIFEST_NAME} that is neither an export nor a scene archive."
        )
        if not folders:
            raise DatasetError(problem)
        warnings.append(problem)
    return folders


def add_sites(out: Path, sites: Sequence[SiteEntry], folders: Sequence[Path]) -> list[SiteEntry]:
    """Return `sites` followed by the new folders, each with a unique name.

    A site is named after its folder, with one or two parent folders added if that is ambiguous.
    """
    existing_folders = {site.folder(out).resolve() for site in sites}
    new_folders = {
        f.resolve(): _absolute(f) for f in folders if f.resolve() not in existing_folders
    }
    all_folders = [*(site.folder(out) for site in sites), *new_folders.values()]
    name_counts = Counter(_site_name(f, depth).casefold() for f in all_folders for depth in DEPTHS)
    result, used_names = list(sites), {site.name.casefold() for site in sites}
    for folder in new_folders.values():
        candidates = [_site_name(folder, depth) for depth in DEPTHS]
        unique_names = (name for name in candidates if name_counts[name.casefold()] == 1)
        numbered_names = (f"{candidates[0]}_{number}" for number in count(2))
        name = next(
            n
            for n in chain(unique_names, candidates[:1], numbered_names)
            if n.casefold() not in used_names
        )
        used_names.add(name.casefold())
        result.append(SiteEntry(name, _relative(folder, out)))
    return result


def remove_sites(out: Path, sites: Sequence[SiteEntry], remove: Sequence[str]) -> list[SiteEntry]:
    """Return `sites` without those in `remove`, each given by its name or its folder."""
    by_name = {site.name: site for site in sites}
    by_folder = {site.folder(out).resolve(): site for site in sites}
    removed = set()
    for text in remove:
        if not (site := by_name.get(text) or by_folder.get(Path(text).resolve())):
            raise DatasetError(f"{out} has no site '{text}'.{did_you_mean(text, by_name)}")
        removed.add(site)
    return [site for site in sites if site not in removed]


def _datasets_in(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the datasets in a folder, at any depth."""
    is_non_dataset = any((folder / name).exists() for name in NON_DATASET_FILES)
    if not folder.is_dir() or folder.resolve() in visited or is_non_dataset:
        return
    visited.add(folder.resolve())  # symbolic links may form a loop
    if (folder / MANIFEST_NAME).is_file():
        yield folder
        return
    for child in sorted(folder.glob("[!.]*")):
        yield from _datasets_in(child, visited)


def _absolute(path: Path) -> Path:
    """Return an absolute path, keeping symbolic links unless `..` would then change its target."""
    normalized = Path(os.path.normpath(path.absolute()))
    return normalized if normalized.resolve() == path.resolve() else path.resolve()


def _site_name(folder: Path, depth: int) -> str:
    """Join the last `depth` folder names into a name that is safe in file names and split lists."""
    return safe_name("_".join(folder.parts[-depth:]))


def _relative(folder: Path, out: Path) -> str:
    """Return the path from the collection in `out` to a site, or else an absolute path."""
    try:
        path = os.path.relpath(folder, _absolute(out))
        if SiteEntry("", path).folder(out).resolve() != folder.resolve():
            path = os.path.relpath(folder.resolve(), out.resolve())
    except ValueError:  # on another Windows drive
        return folder.as_posix()
    return Path(path).as_posix()

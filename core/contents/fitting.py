"""What datasets must share to be trained on together, and one numbering of their classes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from .. import crs
from ..dataset.footprints import can_have_footprints
from ..dataset.manifest import Manifest
from ..errors import DatasetError, listing
from ..labels.classes import BACKGROUND, MOST_CLASSES
from ..labels.spellings import case_key, id_of
from ..tasks.registry import task_class
from .sites import BY_CLASS, Site

MOST_NAMED = 20
MOST_SCALE = 1.5  # between the pixel sizes of two sites, before it is worth a warning


def traits(manifest: Manifest) -> dict[str, str]:
    task = manifest.task if manifest.target else "images only"
    if manifest.options.get("mode") == "multi":
        task += " with several labels"
    sources, size = manifest.sources, manifest.patch_size
    stack = ""
    if manifest.writer.get("stack_sources"):  # an npy stack has a further axis
        stack = " in an npy stack" if manifest.writer.get("image_format") == "npy" else " stacked"
    return {
        "task": task,
        "patch size": str(size or "unknown"),
        "sources": listing(source["name"] for source in sources) + stack,
        "number of bands": listing(len(source.get("bands") or ()) or "?" for source in sources),
        "data type": listing(source.get("dtype") or "?" for source in sources),
    }


def require_fit(manifests: Mapping[str, Manifest]) -> None:
    """Name the sites that differ from most of the others."""
    found = {name: traits(manifest) for name, manifest in manifests.items()}
    usual = dict(Counter(tuple(its.items()) for its in found.values()).most_common(1)[0][0])
    model = next(name for name, its in found.items() if its == usual)
    odd: dict[str, list[str]] = {}
    for name, its in found.items():
        for trait, value in its.items():
            if value != usual[trait]:
                odd.setdefault(f"{trait} {value}, not {usual[trait]}", []).append(name)
    for name, manifest in manifests.items():
        own, theirs = _band_names(manifest), _band_names(manifests[model])
        if own != theirs and sorted(own) == sorted(theirs):
            odd.setdefault(f"bands {listing(own)}, not {listing(theirs)}", []).append(name)
    if odd:
        lines = (f"{listing(names, MOST_NAMED)}: {problem}" for problem, names in odd.items())
        raise DatasetError(
            "\n  ".join([f"These sites do not fit with {model}:", *lines])
            + "\nMake them again with the same settings, or leave them out."
        )


def doubts(sites: Sequence[Site]) -> Iterator[str]:
    """Yield the differences that may be meant, and so do not stop a merge."""
    bands = {site.name: listing(_band_names(site.manifest)) for site in sites}
    usual = Counter(bands.values()).most_common(1)[0][0]
    if odd := [f"{name} ({its})" for name, its in bands.items() if its != usual]:
        yield f"Bands go by position. Most sites call them {usual}, but not {listing(odd, 5)}."
    metres = {
        site.name: min(crs.pixel_metres(grid, (0, 0)))
        for site in sites
        if (grid := site.manifest.grid) and can_have_footprints(site.manifest)
    }
    ranked = sorted(metres, key=metres.__getitem__)
    if ranked and metres[ranked[-1]] > MOST_SCALE * metres[ranked[0]]:
        ends = (f"{metres[name]:.3g} m in {name}" for name in (ranked[0], ranked[-1]))
        yield f"The pixels range from {' to '.join(ends)}. They are not resampled."
    spellings: dict[str, set[str]] = {}
    for name in sites[0].target.get("class_map", ()):
        spellings.setdefault(loosely(name), set()).add(name)
    for names in (sorted(names) for names in spellings.values() if len(names) > 1):
        yield f"{' and '.join(map(repr, names))} are separate classes, since their names differ."


def _band_names(manifest: Manifest) -> list[str]:
    return [band.lower() for source in manifest.sources for band in source.get("bands") or ()]


def loosely(class_name: str) -> str:
    return re.sub(r"[\s_]+", "", class_name.casefold())


def own_classes(manifest: Manifest) -> dict[int, str]:
    """Return a site's classes, with those that its patches hold but its manifest does not name."""
    if not manifest.target:
        return {}
    summaries = [entry["summary"] for entry in manifest.entries]
    tables = [summary[key] for summary in summaries for key in BY_CLASS if key in summary]
    seen = set(map(int, {key for table in tables for key in table})) - {manifest.ignore_index}
    named = task_class(manifest.task).classes(manifest)
    if not manifest.class_map and (tables or not summaries):  # no labels must not add a class
        named = {n: name for n, name in named.items() if n in seen or n == BACKGROUND}
    return dict(sorted(({n: f"class_{n}" for n in seen} | named).items()))


def numbered(
    known: Mapping[str, int], sites: Sequence[Mapping[int, str]], ignore_index: int | None
) -> dict[str, int]:
    """Give IDs to the names that have none. A class keeps its site's ID where that is free.

    Names that differ only in letter case are one class, unless a site has them as two.
    """
    ids = dict(known)
    taken = {BACKGROUND, ignore_index, *ids.values()}
    # Twice, since a later site that has two spellings can leave an earlier site's in doubt.
    for classes in (*sites, *sites):
        new = [(own, name) for own, name in classes.items() if own != BACKGROUND]
        spellings = Counter(map(case_key, classes.values()))
        for own, name in sorted(new, key=lambda item: item[0] in taken):
            if name not in ids and (spellings[case_key(name)] > 1 or id_of(name, ids) is None):
                ids[name] = next(n for n in count(1) if n not in taken) if own in taken else own
                taken.add(ids[name])
    return dict(sorted(ids.items(), key=lambda item: item[1]))


def shared_ignore_index(known: Mapping[str, int], manifests: Sequence[Manifest]) -> int | None:
    """Return the first site's that has one, or the highest value that no class has."""
    wanted = next((m.ignore_index for m in manifests if m.ignore_index is not None), None)
    if wanted not in known.values():
        return wanted
    return max(set(range(1, MOST_CLASSES + 1)) - set(known.values()), default=MOST_CLASSES + 1)

"""What datasets must share to be trained on together, and one numbering of their classes.

The check that a pixel value means the same in all sites of a collection.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from .. import crs
from ..dataset.footprints import can_have_footprints
from ..dataset.manifest import Manifest
from ..errors import DatasetError, join_names
from ..labels.classes import BACKGROUND, MAX_CLASSES, case_key, find_id
from ..tasks.registry import task_class
from .sites import PER_CLASS_KEYS, Site

MAX_LISTED = 20
MAX_PIXEL_SIZE_RATIO = 1.5  # between the pixel sizes of two sites, before it is worth a warning


def shared_properties(manifest: Manifest) -> dict[str, str]:
    task = manifest.task if manifest.target else "images only"
    if manifest.options.get("mode") == "multi":
        task += " with several labels"
    sources, size = manifest.sources, manifest.patch_size
    stack = ""
    if manifest.writer.stack_sources:  # an npy stack has a further axis
        stack = " in an npy stack" if manifest.writer.image_format == "npy" else " stacked"
    return {
        "task": task,
        "patch size": str(size or "unknown"),
        "sources": join_names(source.name for source in sources) + stack,
        "number of bands": join_names(len(source.bands) or "?" for source in sources),
        "data type": join_names(source.dtype or "?" for source in sources),
    }


def require_compatible(manifests: Mapping[str, Manifest]) -> None:
    """Name the sites that differ from most of the others."""
    found = {name: shared_properties(manifest) for name, manifest in manifests.items()}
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
            odd.setdefault(f"bands {join_names(own)}, not {join_names(theirs)}", []).append(name)
    if odd:
        lines = (f"{join_names(names, MAX_LISTED)}: {problem}" for problem, names in odd.items())
        raise DatasetError(
            "\n  ".join([f"These sites do not fit with {model}:", *lines])
            + "\nMake them again with the same settings, or leave them out."
        )


def compatibility_warnings(sites: Sequence[Site]) -> Iterator[str]:
    """Yield the differences that may be meant, and so do not stop a merge."""
    bands = {site.name: join_names(_band_names(site.manifest)) for site in sites}
    usual = Counter(bands.values()).most_common(1)[0][0]
    if odd := [f"{name} ({its})" for name, its in bands.items() if its != usual]:
        yield f"Bands go by position. Most sites call them {usual}, but not {join_names(odd, 5)}."
    metres = {
        site.name: min(crs.pixel_metres(grid, (0, 0)))
        for site in sites
        if (grid := site.manifest.grid) and can_have_footprints(site.manifest)
    }
    ranked = sorted(metres, key=metres.__getitem__)
    if ranked and metres[ranked[-1]] > MAX_PIXEL_SIZE_RATIO * metres[ranked[0]]:
        ends = (f"{metres[name]:.3g} m in {name}" for name in (ranked[0], ranked[-1]))
        yield f"The pixels range from {' to '.join(ends)}. They are not resampled."
    spellings: dict[str, set[str]] = {}
    for name in sites[0].target.get("class_map", ()):
        spellings.setdefault(normalize_class_name(name), set()).add(name)
    for names in (sorted(names) for names in spellings.values() if len(names) > 1):
        yield f"{' and '.join(map(repr, names))} are separate classes, since their names differ."


def _band_names(manifest: Manifest) -> list[str]:
    return [band.lower() for source in manifest.sources for band in source.bands]


def normalize_class_name(class_name: str) -> str:
    return re.sub(r"[\s_]+", "", class_name.casefold())


def site_classes(manifest: Manifest) -> dict[int, str]:
    """Return a site's classes, with those that its patches hold but its manifest does not name."""
    if not manifest.target:
        return {}
    summaries = [entry["summary"] for entry in manifest.entries]
    tables = [summary[key] for summary in summaries for key in PER_CLASS_KEYS if key in summary]
    seen = set(map(int, {key for table in tables for key in table})) - {manifest.ignore_index}
    named = task_class(manifest.task).classes(manifest)
    if not manifest.class_map and (tables or not summaries):  # no labels must not add a class
        named = {n: name for n, name in named.items() if n in seen or n == BACKGROUND}
    return dict(sorted(({n: f"class_{n}" for n in seen} | named).items()))


def assign_class_ids(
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
            if name not in ids and (spellings[case_key(name)] > 1 or find_id(name, ids) is None):
                ids[name] = next(n for n in count(1) if n not in taken) if own in taken else own
                taken.add(ids[name])
    return dict(sorted(ids.items(), key=lambda item: item[1]))


def shared_ignore_index(known: Mapping[str, int], manifests: Sequence[Manifest]) -> int | None:
    """Return the first site's that has one, or the highest value that no class has."""
    wanted = next((m.ignore_index for m in manifests if m.ignore_index is not None), None)
    if wanted not in known.values():
        return wanted
    return max(set(range(1, MAX_CLASSES + 1)) - set(known.values()), default=MAX_CLASSES + 1)


DIGITS = 7  # of a float32, as which a file may hold its scale


def require_same_values(manifests: Mapping[str, Manifest]) -> None:
    """Refuse sites whose stretch, scale or offset differ."""
    notes_of = {name: manifest.extension.source_notes for name, manifest in manifests.items()}
    for source in (source.name for source in next(iter(manifests.values())).sources):
        notes = {name: its.get(source, {}) for name, its in notes_of.items()}
        scaled = {name: its for name, its in notes.items() if _records_scale(manifests[name], its)}
        if lines := _difference_lines(scaled, _scale_text):
            raise DatasetError(
                f"These sites store '{source}' with different scales or offsets, so a value means "
                f"different things in them:{lines}\nConvert their imagery to one unit, as with "
                "gdal_translate -unscale -ot Float32, and make them again."
            )
        if lines := _difference_lines(notes, _stretch_text):
            remedy = "Merge only sites whose imagery has one range of values."
            if all(its.get("stretch") for its in notes.values()):
                remedy = (
                    "Make them again with the same limits in each recipe, such as "
                    f"imagery.stretch: {_widest_stretch(notes)}, or all without a stretch."
                )
            raise DatasetError(
                f"These sites are stretched to 8 bits in different ways, so a value of '{source}' "
                f"means different things in them:{lines}\n{remedy}"
            )


def _records_scale(manifest: Manifest, notes: Mapping[str, Any]) -> bool:
    """Another tool records none, and Patchmill 0.1 none for imagery that it stretched."""
    return bool(manifest.extension) and not (manifest.is_legacy and "stretch" in notes)


def _difference_lines(notes: Mapping[str, Any], describe: Callable[[Any], str]) -> str:
    """Return a line for each description, with its sites, unless there is only one."""
    texts = {name: describe(its) for name, its in notes.items()}
    kinds = [text for text, _ in Counter(texts.values()).most_common(MAX_LISTED)]
    lines = (
        f"\n  {join_names((n for n in texts if texts[n] == kind), 5)}: {kind}" for kind in kinds
    )
    return "".join(lines) if len(kinds) > 1 else ""


def _stretch_text(notes: Mapping[str, Any]) -> str:
    limits = notes.get("stretch")
    return (
        f"min {_format_numbers(limits['min'])}, max {_format_numbers(limits['max'])}"
        if limits
        else "no stretch"
    )


def _scale_text(notes: Mapping[str, Any]) -> str:
    notes = notes.get("stretch", notes)  # equal limits mean the same only over equal scales
    scales, offsets = notes.get("scales", [1]), notes.get("offsets", [0])
    return f"scale {_format_numbers(scales)}, offset {_format_numbers(offsets)}"


def _widest_stretch(notes: Mapping[str, Any]) -> str:
    limits = [its["stretch"] for its in notes.values() if its.get("stretch")]
    low = np.min(np.broadcast_arrays(*(its["min"] for its in limits)), axis=0)
    high = np.max(np.broadcast_arrays(*(its["max"] for its in limits)), axis=0)
    return f"{{min: {_format_numbers(low)}, max: {_format_numbers(high)}}}"


def _format_numbers(numbers: Any) -> str:
    """One number stands for all bands."""
    texts = [f"{number + 0.0:.{DIGITS}g}" for number in numbers]
    return f"[{', '.join(texts[:1] if len(set(texts)) == 1 else texts)}]"

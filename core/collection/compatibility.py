"""Checking that datasets can be trained on together, and giving their classes common IDs.

Each dataset of a collection is called a site. A source's `notes` are the manifest's extra facts
about its imagery, such as its stretch and scale.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from statistics import mode
from typing import Any

import numpy as np

from .. import crs
from ..dataset.footprints import can_have_footprints
from ..dataset.manifest import Manifest
from ..errors import DatasetError, join_names
from ..labels.classes import BACKGROUND, MAX_CLASSES, case_key, find_id
from ..remedies import RESOLUTION_SETTING
from ..sources.units import require_one_level
from ..tasks.registry import task_class
from .sites import PER_CLASS_KEYS, Site

MAX_LISTED = 20
MAX_PIXEL_SIZE_RATIO = 1.5  # sites whose pixel sizes differ by more get a warning
FLOAT32_DIGITS = 7  # a file may store its scale as a float32


def shared_properties(manifest: Manifest) -> dict[str, str]:
    """Return, as text, the properties that all sites of a collection must share."""
    task = manifest.task if manifest.target else "images only"
    if manifest.is_multi_label:
        task += " with several labels"
    sources, size = manifest.sources, manifest.patch_size
    stack_text = ""
    if manifest.writer.stack_sources:  # an npy stack has an extra axis
        stack_text = " in an npy stack" if manifest.writer.image_format == "npy" else " stacked"
    return {
        "task": task,
        "patch size": str(size or "unknown"),
        "sources": join_names(source.name for source in sources) + stack_text,
        "number of bands": join_names(len(source.bands) or "?" for source in sources),
        "data type": join_names(source.dtype or "?" for source in sources),
    }


def require_compatible(manifests: Mapping[str, Manifest]) -> None:
    """Raise a DatasetError that names the sites that differ from the majority."""
    properties = {name: shared_properties(manifest) for name, manifest in manifests.items()}
    majority = dict(mode(tuple(values.items()) for values in properties.values()))
    reference = next(name for name, values in properties.items() if values == majority)
    sites_by_problem: dict[str, list[str]] = {}
    for name, values in properties.items():
        for key, value in values.items():
            if value != majority[key]:
                sites_by_problem.setdefault(f"{key} {value}, not {majority[key]}", []).append(name)
    expected = _band_names(manifests[reference])
    for name, manifest in manifests.items():
        bands = _band_names(manifest)
        if bands != expected and sorted(bands) == sorted(expected):
            problem = f"bands {join_names(bands)}, not {join_names(expected)}"
            sites_by_problem.setdefault(problem, []).append(name)
    if sites_by_problem:
        lines = (f"{join_names(s, MAX_LISTED)}: {text}" for text, s in sites_by_problem.items())
        raise DatasetError(
            "\n  ".join([f"These sites do not fit with {reference}:", *lines])
            + "\nMake them again with the same settings, or leave them out."
        )


def compatibility_warnings(sites: Sequence[Site]) -> Iterator[str]:
    """Yield a warning for each difference that may be intended, and so does not stop a merge."""
    bands = {site.name: join_names(_band_names(site.manifest)) for site in sites}
    majority = mode(bands.values())
    if others := [f"{name} ({text})" for name, text in bands.items() if text != majority]:
        yield (
            f"Bands are matched by position. Most sites call them {majority}, but not "
            f"{join_names(others, 5)}."
        )
    pixel_sizes = {
        site.name: min(crs.pixel_metres(grid, (0, 0)))
        for site in sites
        if (grid := site.manifest.grid) and can_have_footprints(site.manifest)
    }
    by_size = sorted(pixel_sizes, key=pixel_sizes.__getitem__)
    if by_size and pixel_sizes[by_size[-1]] > MAX_PIXEL_SIZE_RATIO * pixel_sizes[by_size[0]]:
        size_texts = (f"{pixel_sizes[name]:.3g} m in {name}" for name in (by_size[0], by_size[-1]))
        yield (
            f"The pixels range from {' to '.join(size_texts)}. To give all sites one size, cut "
            "them with " + RESOLUTION_SETTING + "."
        )
    for names in map(sorted, similar_names(sites[0].target.class_map)):
        yield f"{' and '.join(map(repr, names))} are separate classes, since their names differ."


def _band_names(manifest: Manifest) -> list[str]:
    return [band.lower() for source in manifest.sources for band in source.bands]


def similar_names(class_names: Iterable[str]) -> list[list[str]]:
    """Return the groups of class names that differ only in case, spaces or underscores."""
    groups: dict[str, list[str]] = {}
    for name in class_names:
        groups.setdefault(re.sub(r"[\s_]+", "", name.casefold()), []).append(name)
    return [names for names in groups.values() if len(names) > 1]


def site_classes(manifest: Manifest) -> dict[int, str]:
    """Return a site's class names by ID, including IDs that occur in patches without a name."""
    if not manifest.target:
        return {}
    summaries = [entry["summary"] for entry in manifest.entries]
    tables = [summary[key] for summary in summaries for key in PER_CLASS_KEYS if key in summary]
    used_ids = set(map(int, {key for table in tables for key in table})) - {manifest.ignore_index}
    names = task_class(manifest.task).classes(manifest)
    # A site without any labels must not add its default class to the collection.
    if not manifest.class_map and (tables or not summaries):
        names = {n: name for n, name in names.items() if n in used_ids or n == BACKGROUND}
    return dict(sorted(({n: f"class_{n}" for n in used_ids} | names).items()))


def assign_class_ids(
    existing: Mapping[str, int], sites: Sequence[Mapping[int, str]], ignore_index: int | None
) -> dict[str, int]:
    """Return the ID of every class name. A new class keeps its site's ID if that is free.

    Names that differ only in letter case are one class, unless a site has them as two.
    """
    ids = dict(existing)
    used_ids = {BACKGROUND, ignore_index, *ids.values()}
    # Two passes: a later site with two spellings can make an earlier site's name ambiguous.
    for classes in (*sites, *sites):
        foreground = [(site_id, name) for site_id, name in classes.items() if site_id != BACKGROUND]
        spellings = Counter(map(case_key, classes.values()))
        for site_id, name in sorted(foreground, key=lambda item: item[0] in used_ids):
            if name not in ids and (spellings[case_key(name)] > 1 or find_id(name, ids) is None):
                ids[name] = next(n for n in chain([site_id], count(1)) if n not in used_ids)
                used_ids.add(ids[name])
    return dict(sorted(ids.items(), key=lambda item: item[1]))


def shared_ignore_index(class_ids: Mapping[str, int], manifests: Sequence[Manifest]) -> int | None:
    """Return the first site's ignore index that is set, or a free ID if a class uses that one."""
    first_index = next((m.ignore_index for m in manifests if m.ignore_index is not None), None)
    if first_index not in class_ids.values():
        return first_index
    return max(set(range(1, MAX_CLASSES + 1)) - set(class_ids.values()), default=MAX_CLASSES + 1)


def require_same_values(manifests: Mapping[str, Manifest]) -> None:
    """Raise a DatasetError if the sites differ in unit, stretch, scale or offset."""
    for source in (source.name for source in next(iter(manifests.values())).sources):
        notes = {name: manifest.source_notes(source) for name, manifest in manifests.items()}
        require_one_level(notes)
        archives = {name: n["archive"] for name, n in notes.items() if "archive" in n}
        if lines := _difference_lines(archives, lambda archive: str(archive.get("unit"))):
            raise DatasetError(
                f"These sites store '{source}' in different units:{lines}\nMake them again from "
                "one sensor and, for radar, with the same imagery.backscatter."
            )
        with_scale = {name: n for name, n in notes.items() if records_scale(manifests[name], n)}
        if lines := _difference_lines(with_scale, scale_text):
            raise DatasetError(
                f"These sites store '{source}' with different scales or offsets, so a value means "
                f"different things in them:{lines}\nMake them again with imagery.values set to "
                "scaled, and give imagery.scale where a file declares none."
            )
        if lines := _difference_lines(notes, _stretch_text):
            remedy = "Merge only sites whose imagery has one range of values."
            if all(site_notes.get("stretch") for site_notes in notes.values()):
                remedy = (
                    "Make them again with the same limits in each recipe, such as "
                    f"imagery.stretch: {_widest_stretch(notes)}, or all without a stretch."
                )
            raise DatasetError(
                f"These sites are stretched to 8 bits in different ways, so a value of '{source}' "
                f"means different things in them:{lines}\n{remedy}"
            )


def records_scale(manifest: Manifest, notes: Mapping[str, Any]) -> bool:
    """Return whether a manifest records its imagery's scale and offset.

    Other tools do not, and Patchmill 0.1 did not for stretched imagery.
    """
    return bool(manifest.extension) and not (manifest.is_legacy and "stretch" in notes)


def _difference_lines(notes: Mapping[str, Any], describe: Callable[[Any], str]) -> str:
    """Return one line per distinct description, with its sites, or nothing if all agree."""
    texts = {name: describe(site_notes) for name, site_notes in notes.items()}
    variants = [text for text, _ in Counter(texts.values()).most_common(MAX_LISTED)]
    lines = (
        f"\n  {join_names((n for n in texts if texts[n] == text), 5)}: {text}" for text in variants
    )
    return "".join(lines) if len(variants) > 1 else ""


def _stretch_text(notes: Mapping[str, Any]) -> str:
    limits = notes.get("stretch")
    if not limits:
        return "no stretch"
    return f"min {_format_numbers(limits['min'])}, max {_format_numbers(limits['max'])}"


def scale_text(notes: Mapping[str, Any]) -> str:
    notes = notes.get("stretch", notes)  # a stretch records the scale of its input
    scales, offsets = notes.get("scales", [1]), notes.get("offsets", [0])
    return f"scale {_format_numbers(scales)}, offset {_format_numbers(offsets)}"


def _widest_stretch(notes: Mapping[str, Any]) -> str:
    """Return, as YAML, the stretch limits that span those of all sites."""
    stretches = [site_notes["stretch"] for site_notes in notes.values()]
    low = np.min(np.broadcast_arrays(*(limits["min"] for limits in stretches)), axis=0)
    high = np.max(np.broadcast_arrays(*(limits["max"] for limits in stretches)), axis=0)
    return f"{{min: {_format_numbers(low)}, max: {_format_numbers(high)}}}"


def _format_numbers(numbers: Any) -> str:
    """Format one number per band, or a single number if all are equal."""
    texts = [f"{number + 0.0:.{FLOAT32_DIGITS}g}" for number in numbers]
    return f"[{', '.join(texts[:1] if len(set(texts)) == 1 else texts)}]"

"""The check that a pixel value means the same in all sites of a collection."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..dataset.manifest import Manifest
from ..errors import DatasetError, listing
from .fitting import MOST_NAMED

DIGITS = 7  # of a float32, as which a file may hold its scale


def require_same_values(manifests: Mapping[str, Manifest]) -> None:
    """Refuse sites whose stretch, scale or offset differ."""
    notes_of = {name: manifest.ours.get("sources", {}) for name, manifest in manifests.items()}
    for source in (block["name"] for block in next(iter(manifests.values())).sources):
        notes = {name: its.get(source, {}) for name, its in notes_of.items()}
        scaled = {name: its for name, its in notes.items() if _records_scale(manifests[name], its)}
        if lines := _differing(scaled, _scale_text):
            raise DatasetError(
                f"These sites store '{source}' with different scales or offsets, so a value means "
                f"different things in them:{lines}\nConvert their imagery to one unit, as with "
                "gdal_translate -unscale -ot Float32, and make them again."
            )
        if lines := _differing(notes, _stretch_text):
            remedy = "Merge only sites whose imagery has one range of values."
            if all(its.get("stretch") for its in notes.values()):
                remedy = (
                    "Make them again with the same limits in each recipe, such as "
                    f"imagery.stretch: {_widest(notes)}, or all without a stretch."
                )
            raise DatasetError(
                f"These sites are stretched to 8 bits in different ways, so a value of '{source}' "
                f"means different things in them:{lines}\n{remedy}"
            )


def _records_scale(manifest: Manifest, notes: Mapping[str, Any]) -> bool:
    """Another tool records none, and Patchmill 0.1 none for imagery that it stretched."""
    return bool(manifest.ours) and not (manifest.follows_earlier_rules and "stretch" in notes)


def _differing(notes: Mapping[str, Any], describe: Callable[[Any], str]) -> str:
    """Return a line for each description, with its sites, unless there is only one."""
    texts = {name: describe(its) for name, its in notes.items()}
    kinds = [text for text, _ in Counter(texts.values()).most_common(MOST_NAMED)]
    lines = (f"\n  {listing((n for n in texts if texts[n] == kind), 5)}: {kind}" for kind in kinds)
    return "".join(lines) if len(kinds) > 1 else ""


def _stretch_text(notes: Mapping[str, Any]) -> str:
    limits = notes.get("stretch")
    return f"min {_listed(limits['min'])}, max {_listed(limits['max'])}" if limits else "no stretch"


def _scale_text(notes: Mapping[str, Any]) -> str:
    notes = notes.get("stretch", notes)  # equal limits mean the same only over equal scales
    return f"scale {_listed(notes.get('scales', [1]))}, offset {_listed(notes.get('offsets', [0]))}"


def _widest(notes: Mapping[str, Any]) -> str:
    limits = [its["stretch"] for its in notes.values() if its.get("stretch")]
    low = np.min(np.broadcast_arrays(*(its["min"] for its in limits)), axis=0)
    high = np.max(np.broadcast_arrays(*(its["max"] for its in limits)), axis=0)
    return f"{{min: {_listed(low)}, max: {_listed(high)}}}"


def _listed(numbers: Any) -> str:
    """One number stands for all bands."""
    texts = [f"{number + 0.0:.{DIGITS}g}" for number in numbers]
    return f"[{', '.join(texts[:1] if len(set(texts)) == 1 else texts)}]"

"""Targets that are all alike, from which a model can learn nothing."""

from collections.abc import Iterator
from itertools import compress

from ...contents.collection import Collection
from ...grid import Bools
from .findings import Finding, Kind


def one_value(dataset: Collection, in_use: Bools) -> Iterator[Finding]:
    """Judge by the summaries of the patches in use. Ignored pixels have no value."""
    if not (dataset.has_targets and in_use.any()):
        return
    values: set[float] = set()
    classes, ignored = dataset.classes, dataset.ignore_index
    entries = (s.renumbered_entry(entry) for s in dataset.sites for entry in s.manifest.entries)
    for summary in (entry["summary"] for entry in compress(entries, in_use)):
        if "class_pixels" in summary:
            values |= {int(key) for key, n in summary["class_pixels"].items() if n} - {ignored}
        elif "values" in summary:
            values |= {summary["values"][end] for end in ("min", "max") if end in summary["values"]}
        else:  # the task has no masks, or the manifest does not sum them up
            return
        if len(values) > 1:
            return
    if not values:
        yield Finding(Kind.ONE_VALUE, "Every pixel of every mask is ignored.")
        return
    (value,) = values
    name = f" ({classes[int(value)]})" if value in classes else ""
    yield Finding(
        Kind.ONE_VALUE,
        f"Every known pixel of the masks has the value {value:g}{name}, so a model has nothing to "
        "tell apart. Add labels of another value, or let the ground between them be background.",
    )

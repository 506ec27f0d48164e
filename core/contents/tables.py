"""A dataset's figures as rows of text, for the terminal and for the card."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import crs
from ..dataset.manifest import Manifest
from ..dataset.members import entries_in
from ..dataset.moments import FIGURES
from ..dataset.split_lists import EVERY_PATCH, Split
from ..errors import InputError
from ..tasks.registry import task_class

Table = list[list[str]]  # the header first


def table_lines(table: Table) -> list[str]:
    """Align the first column left and the others right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in table
    ]


def band_table(stats: Mapping[str, Any]) -> Table:
    rows = [["band", *FIGURES]]
    for name, source in stats["sources"].items():
        prefix = f"{name} " if len(stats["sources"]) > 1 else ""
        for index, band in enumerate(source["bands"]):
            rows.append([prefix + band, *(_number(source[key][index]) for key in FIGURES)])
    if "targets" in stats:
        rows.append(["target", *(_number(stats["targets"][key]) for key in FIGURES)])
    return rows


def class_table(balance: Mapping[str, Mapping[str, Any]]) -> Table:
    """Put tables by class name side by side. The first names all classes."""
    header = ["class", *(key.replace("_", " ") for key in balance)]
    names = next(iter(balance.values()))
    return [
        header,
        *([name, *(_number(t.get(name, 0)) for t in balance.values())] for name in names),
    ]


def balance_by_split(manifest: Manifest, split: Split | None) -> Table | None:
    """Return how much of each class the dataset and each of its splits hold."""
    task = task_class(manifest.task)
    whole = task.balance(manifest, entries_in(manifest, EVERY_PATCH)) if manifest.target else {}
    unit = next(iter(whole), None)
    if unit is None or not whole[unit]:
        return None
    columns = {f"{EVERY_PATCH} {unit}": whole[unit]}
    entries = dict(zip(manifest.names(), manifest.entries, strict=True))
    for part, names in split.lists.items() if split else ():
        columns[part] = task.balance(manifest, [entries[n] for n in names if n in entries])[unit]
    return class_table(columns)


def source_text(source: Mapping[str, Any]) -> str:
    bands: Sequence[str] = source.get("bands") or ()
    name = source.get("product_id") or source.get("source_type") or source["name"]
    return f"{name}: {source.get('dtype')}, bands {', '.join(bands)}" if bands else str(name)


def grid_text(manifest: Manifest) -> str | None:
    grid = manifest.grid
    if grid is None:
        return None
    width, height = grid.pixel_size
    try:
        unit = crs.parse(grid.crs).axis_info[0].unit_name
        return f"{crs.title(grid.crs)}, pixels of {width:.6g} x {height:.6g} ({unit})"
    except InputError:
        return f"an unknown CRS, pixels of {width:.6g} x {height:.6g}"


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"

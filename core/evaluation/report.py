"""The evaluation report: one self-contained HTML page."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from ..grid import Bools
from ..review.colours import SPLIT_COLOURS, Colour
from ..review.page import css_colour, html_table, legend_entry, patch_map, write_page
from ..review.table import PatchTable
from ..review.thumbnails import Thumbnails, data_uri
from .record import ratio, read_overlay
from .run import Evaluation, format_score

MAX_WORST, SAMPLE_SIDE = 12, 148
MAX_MATRIX_CLASSES = 30
ERROR_COLOURS = ((253, 212, 158), (252, 141, 89), (215, 48, 31), (127, 0, 0))
NO_ERROR, NOT_SCORED, OTHER_SPLIT = (0, 158, 115), SPLIT_COLOURS[""], (215, 215, 215)


def write_report(evaluation: Evaluation, path: Path) -> None:
    table = PatchTable(evaluation.ground.collection)
    row_of = {name: row for row, name in enumerate(table.names)}
    rows = [row_of[patch.name] for patch in evaluation.ground.patches]
    thumbnails = Thumbnails(table, {})
    opening = [
        f"<p>{escape(evaluation.summary())}</p>",
        f'<div class="scores">{"".join(_headline_html(evaluation))}</div>',
        *(f'<p class="verdict warning">{escape(text)}</p>' for text in evaluation.warnings),
        *(f"<p>{escape(text)}</p>" for text in evaluation.notes()),
    ]
    sections = {
        "Classes": _classes_html(evaluation, table, thumbnails),
        "Confusion": _confusion_html(evaluation),
        "Where it is wrong": _map_html(evaluation, table, rows),
        "The worst patches": _worst_html(evaluation, thumbnails, rows),
    }
    write_page(path, f"Evaluation on {evaluation.folder.resolve().name}", opening, sections)


def _headline_html(evaluation: Evaluation) -> Iterator[str]:
    for title, value, interval in evaluation.headline_rows():
        yield f"<div>{title}<b>{value}</b><small>{interval or 'too few to tell'}</small></div>"


def _classes_html(
    evaluation: Evaluation, table: PatchTable, thumbnails: Thumbnails
) -> Iterator[str]:
    if not (rows := evaluation.class_rows()):
        return
    colours = {name: thumbnails.colours[number] for number, name in table.classes.items()}
    cells = [
        [legend_entry(colours.get(name, OTHER_SPLIT), name), *rest] for name, *rest in rows[1:]
    ]
    yield html_table(cells, "numbers", rows[0])
    if evaluation.ground.task.has_objects:
        yield "<p>Precision and recall are at an IoU of 0.5.</p>"
    else:
        yield (
            "<p>User's accuracy is the share of a predicted class that is right (precision). "
            "Producer's accuracy is the share of a labelled class that is found (recall).</p>"
        )


def _confusion_html(evaluation: Evaluation) -> Iterator[str]:
    details = evaluation.scores.details
    matrix, names = np.array(details.get("confusion", [])), details.get("classes", [])
    if matrix.ndim != 2 or len(names) > MAX_MATRIX_CLASSES:
        return
    shares, rows = np.nan_to_num(ratio(matrix, matrix.sum(axis=1, keepdims=True))), []
    for row, name in enumerate(names):
        rows.append([escape(name)])
        for col, share in enumerate(shares[row]):
            colour = css_colour(NO_ERROR if row == col else ERROR_COLOURS[2])
            style = f"background:{colour}{round(share**0.5 * 160):02x}"
            rows[-1].append(f'<span style="{style}">{matrix[row, col]:,.0f}</span>')
    yield "<p>Each row is a labelled class, and each column a predicted one.</p>"
    yield html_table(rows, "numbers matrix", ["", *map(escape, names)])


def _map_html(evaluation: Evaluation, table: PatchTable, rows: list[int]) -> Iterator[str]:
    errors = evaluation.record.errors
    limits = np.linspace(0, np.nan_to_num(errors).max(), len(ERROR_COLOURS) + 1)
    groups: dict[str, tuple[Colour, Bools]] = {
        "not scored": (NOT_SCORED, np.isnan(errors)),
        "0": (NO_ERROR, errors == 0),
    }
    for colour, low, high in zip(ERROR_COLOURS, limits, limits[1:], strict=False):
        groups.setdefault(
            f"up to {format_score(high)}", (colour, (errors > low) & (errors <= high))
        )
    fills = {OTHER_SPLIT: ~np.isin(np.arange(len(table)), rows)}
    legend = []
    for title, (colour, is_member) in groups.items():
        fills[colour] = np.isin(np.arange(len(table)), np.array(rows)[is_member])
        legend += [legend_entry(colour, title)] if is_member.any() else []
    legend += [legend_entry(OTHER_SPLIT, "other patches")] if fills[OTHER_SPLIT].any() else []
    yield f"<p>{evaluation.error_title}: {''.join(legend)}</p>"
    yield patch_map(table, fills, "Map of the errors")


def _worst_html(evaluation: Evaluation, thumbnails: Thumbnails, rows: list[int]) -> Iterator[str]:
    errors, figures = evaluation.record.errors, []
    mistakes = np.bincount([item.patch for item in evaluation.record.mistakes], minlength=len(rows))
    worst = [index for index in np.lexsort((-mistakes, -errors)).tolist() if errors[index] > 0]
    with ZipFile(evaluation.overlays) as overlays:
        for index in worst[:MAX_WORST]:
            label = thumbnails.draw(rows[index], SAMPLE_SIDE)
            found = thumbnails.draw(rows[index], SAMPLE_SIDE, overlay=read_overlay(overlays, index))
            images = "".join(f'<img src="{data_uri(image)}" alt="">' for image in (label, found))
            caption = f"{evaluation.ground.patches[index].stem}: {format_score(errors[index])}"
            figures.append(
                f'<figure><div class="pair">{images}</div>'
                f"<figcaption>{escape(caption)}</figcaption></figure>"
            )
    if figures:
        yield "<p>The label is on the left, and the prediction on the right.</p>"
        yield f'<div class="samples">{"".join(figures)}</div>'

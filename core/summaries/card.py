"""README.md: a dataset card with Hugging Face's front matter."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import files
from ..collection.collection import Collection
from ..dataset.checksums import invalidate_checksums
from ..dataset.manifest import CARD_NAME, COLLECTION_NAME, STATS_NAME, Manifest
from ..dataset.split_lists import read_split
from ..errors import DatasetError, join_names
from ..files import safe_path
from ..formats.json_schema import read_json
from ..remedies import tool_name
from ..settings.yaml_text import to_yaml
from ..tasks.registry import task_class
from .card_edits import merge_card
from .tables import (
    Table,
    band_table,
    collection_balance,
    collection_facts,
    dataset_balance,
    dataset_facts,
    site_table,
)

GENERATED_NAME = ".card.md"  # the card as last generated, to detect the user's edits
GENERATED_CARD = re.compile(r"^- (\*\*Made by:\*\*|\*\*Sites:\*\*|patchmill\s*$)", re.MULTILINE)
SIZE_CATEGORIES = {1e3: "n<1K", 1e4: "1K<n<10K", 1e5: "10K<n<100K", 1e6: "100K<n<1M"}
# Characters to escape in Markdown. An underscore between letters needs no escaping.
MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
FILE_NOTES = {
    COLLECTION_NAME: "the class IDs, and the path of each site, which holds its own patches",
    "manifest.json": "every patch, with its place on the grid and a summary of its labels",
    "patches.geojson": "the outline and split of every patch",
    "splits": "the patch names of each split",
    "annotations": "COCO annotations",
    "dataset.yaml": "the entry point for Ultralytics",
    "labels.csv": "the classes of each patch",
    "recipe.yaml": "the settings that make this dataset again",
    "snapshot": "the vector labels and area as they were used",
    STATS_NAME: "band statistics and class balance",
}
LICENCE = (
    "The patches inherit the terms of the imagery and of the labels. Before sharing them, state "
    "those terms and the credit that they ask for here, and set `license` in the header."
)


def save_card(dataset: Collection) -> None:
    """Write a new card, replacing any edits. The caller holds the folder's lock."""
    text = _card_text(dataset)
    if dataset.is_single:
        invalidate_checksums(dataset.manifests[0], [CARD_NAME], if_intact=())
    for name in (CARD_NAME, GENERATED_NAME):
        files.write_atomic(safe_path(dataset.folder, name), text)


def refresh_card(dataset: Collection) -> Iterator[str]:
    """Update the card's generated lines, and yield warnings. Any other README is left alone."""
    path, generated_path = (safe_path(dataset.folder, name) for name in (CARD_NAME, GENERATED_NAME))
    card = path.read_bytes().decode(errors="surrogateescape")
    old_text = generated_path.read_text("utf-8", "replace") if generated_path.is_file() else None
    if old_text is None and not GENERATED_CARD.search(card):
        return
    new_text, current = _card_text(dataset), card.replace("\r\n", "\n")
    file_lines = "".join(f"- {name}: {note}\n" for name, note in FILE_NOTES.items())
    text, outdated = merge_card(current, old_text, new_text, file_lines)
    if text.rstrip("\n") != current.rstrip("\n"):
        text = text.replace("\n", "\r\n") if "\r\n" in card else text
        if dataset.is_single:
            invalidate_checksums(dataset.manifests[0], if_intact=(CARD_NAME,))
        files.write_atomic(path, text.encode(errors="surrogateescape"))
    files.write_atomic(generated_path, new_text)
    if outdated:
        yield f"Edited lines of {CARD_NAME} stay, and may be outdated: {join_names(outdated, 5)}."


def front_matter(manifest: Manifest, name: str, count: int) -> dict[str, Any]:
    return {
        "license": "other",
        "pretty_name": name,
        "task_categories": [task_class(manifest.task).hub_category if manifest.target else "other"],
        "tags": ["remote-sensing", "earth-observation", "geospatial", "patchmill"],
        "size_categories": [next((t for n, t in SIZE_CATEGORIES.items() if count < n), "n>1M")],
    }


def attribution(dataset: Collection) -> list[str]:
    """Return the heading and text of the Attribution section, or [] if there is none."""
    lines = dict.fromkeys(str(line) for m in dataset.manifests for line in m.extension.credits)
    if not lines:
        return []
    return ["## Attribution", "\n".join(f"- {escape_markdown(line)}" for line in lines)]


def _card_text(dataset: Collection) -> str:
    manifest, name = dataset.manifests[0], dataset.folder.resolve().name
    tables: dict[str, Table | None] = {}
    if dataset.is_single:
        count, facts = len(manifest.entries), dataset_facts(manifest)
        if split := read_split(dataset.folder):
            rows = ([key, f"{size:,}"] for key, size in split.counts().items())
            tables["Splits"] = [["split", "patches"], *rows]
        tables["Classes"] = dataset_balance(manifest, split)
    else:
        patches = dataset.patches()
        count, facts = len(patches), collection_facts(dataset, patches)
        tables["Sites"] = site_table(dataset, patches)
        tables["Classes"] = collection_balance(dataset, patches)
    blocks = [
        f"---\n{to_yaml(front_matter(manifest, name, count))}---",
        f"# {escape_markdown(name)}",
        "\n".join(f"- **{key}:** {escape_markdown(text)}" for key, text in facts),
        *(f"## {title}\n\n{markdown_table(table)}" for title, table in tables.items() if table),
        *_normalisation_blocks(dataset.folder),
        "## Files\n\n" + "\n".join(_file_lines(dataset)),
        *attribution(dataset),
        f"## Licence\n\n{LICENCE}\n",
    ]
    return "\n\n".join(blocks)


def _normalisation_blocks(folder: Path) -> list[str]:
    """Return the blocks of the card's Normalisation section; none without stats.json."""
    path = safe_path(folder, STATS_NAME)
    if not path.is_file():
        return []
    stats = read_json(path)
    try:
        note = f"Over the pixels with imagery in the split '{escape_markdown(stats['split'])}'."
        return ["## Normalisation", note, markdown_table(band_table(stats))]
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise DatasetError(
            f"{path} is damaged. Write it again with " + tool_name("stats", "Statistics") + "."
        ) from error


def _file_lines(dataset: Collection) -> Iterator[str]:
    if dataset.is_single and (entries := dataset.manifests[0].entries):
        for role, relative_path in entries[0]["files"].items():
            kind = escape_markdown(role.replace("_world", " world"))
            yield f"- {escape_markdown(relative_path)}, ...: {kind} files"
    for name, note in FILE_NOTES.items():
        if (dataset.folder / name).exists():
            yield f"- {name}: {note}"


def markdown_table(table: Table) -> str:
    header, *rows = [[escape_markdown(value) for value in row] for row in table]
    separator = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, separator, *rows))


def escape_markdown(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(text.split()))

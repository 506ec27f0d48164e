"""The README.md by which Hugging Face finds an export's splits."""

from pathlib import Path

from ...dataset.header import SourceRecord
from ...dataset.manifest import CARD_NAME
from ...dataset.split_lists import ALL_PATCHES
from ...settings.yaml_text import to_yaml
from ...summaries.card import LICENCE, attribution, escape_markdown, front_matter, markdown_table
from ...summaries.tables import source_text
from ..job import Export
from ..output import write_draft_file
from ..redact import redact_locations


def write_card(export: Export, folder: Path, pattern: str, **loading: bool) -> None:
    """`pattern` matches the files of the split that takes the place of its braces."""
    manifests, name = (
        [view.manifest for view in export.views.values()],
        export.collection.folder.resolve().name,
    )
    # `datasets` keeps the name "all" for itself.
    splits = [
        {"split": "train" if part == ALL_PATCHES else part, "path": pattern.format(part)}
        for part in export.splits
    ]
    header = front_matter(manifests[0], name, len(export.patches))
    header["configs"] = [{"config_name": "default", "data_files": splits, **loading}]
    counts = [[part, f"{len(members):,}"] for part, members in export.splits.items()]
    sources = dict.fromkeys(
        source_text(SourceRecord(redact_locations(s.data)))
        for manifest in manifests
        for s in manifest.sources
    )
    parts = [f"---\n{to_yaml(header)}---", f"# {escape_markdown(name)}"]
    parts += [
        f"Patches of {export.patch_size} x {export.patch_size} pixels, exported by Patchmill."
    ]
    parts += ["## Imagery", "\n".join(f"- {escape_markdown(text)}" for text in sources)]
    parts += ["## Splits", markdown_table([["split", "patches"], *counts])]
    if export.classes and export.collection.task != "regression":
        rows = [[title, str(number)] for number, title in export.classes.items()]
        if export.collection.ignore_index is not None:
            rows.append(["(ignored)", str(export.collection.ignore_index)])
        parts += ["## Classes", markdown_table([["class", "ID"], *rows])]
    parts += attribution(export.collection)
    write_draft_file(folder / CARD_NAME, "\n\n".join([*parts, "## Licence", LICENCE]) + "\n")

"""The dataset card (README.md) that declares an export's splits to Hugging Face."""

from pathlib import Path

from ...dataset.header import SourceRecord
from ...dataset.manifest import CARD_NAME
from ...dataset.split_lists import ALL_PATCHES
from ...settings.yaml_text import to_yaml
from ...summaries.card import LICENCE, attribution, escape_markdown, front_matter, markdown_table
from ...summaries.tables import source_text
from ..job import Export
from ..output import write_file
from ..redact import redact_locations


def write_card(export: Export, folder: Path, pattern: str, **loader_options: bool) -> None:
    """Write the card.

    `pattern` is a glob for the files of one split, with `{}` for the split's name. `loader_options`
    are passed on to the `datasets` loader.
    """
    manifests = [view.manifest for view in export.views.values()]
    name, size = export.collection.folder.resolve().name, export.patch_size
    # `datasets` reserves the split name "all".
    splits = [
        {"split": "train" if split == ALL_PATCHES else split, "path": pattern.format(split)}
        for split in export.splits
    ]
    header = front_matter(manifests[0], name, len(export.patches))
    header["configs"] = [{"config_name": "default", "data_files": splits, **loader_options}]
    counts = [[split, f"{len(patches):,}"] for split, patches in export.splits.items()]
    sources = dict.fromkeys(
        source_text(SourceRecord(redact_locations(s.data)))
        for manifest in manifests
        for s in manifest.sources
    )
    sections = [f"---\n{to_yaml(header)}---", f"# {escape_markdown(name)}"]
    sections += [f"Patches of {size} x {size} pixels, exported by Patchmill."]
    sections += ["## Imagery", "\n".join(f"- {escape_markdown(text)}" for text in sources)]
    sections += ["## Splits", markdown_table([["split", "patches"], *counts])]
    if export.classes and export.task.has_classes:
        rows = [[title, str(number)] for number, title in export.classes.items()]
        if export.collection.ignore_index is not None:
            rows.append(["(ignored)", str(export.collection.ignore_index)])
        sections += ["## Classes", markdown_table([["class", "ID"], *rows])]
    sections += attribution(export.collection)
    write_file(folder / CARD_NAME, "\n\n".join([*sections, "## Licence", LICENCE]) + "\n")

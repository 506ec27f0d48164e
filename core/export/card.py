"""The README.md by which Hugging Face finds an export's splits."""

from pathlib import Path

from ..contents.card import LICENCE, attribution, front_matter, markdown, plain
from ..contents.tables import source_text
from ..dataset.manifest import CARD_NAME
from ..dataset.split_lists import EVERY_PATCH
from ..settings.yaml_text import to_yaml
from .addresses import without_addresses
from .job import Export
from .output import put


def write_card(export: Export, folder: Path, pattern: str, **loading: bool) -> None:
    """`pattern` matches the files of the split that takes the place of its braces."""
    manifests, name = (
        [view.manifest for view in export.views.values()],
        export.data.folder.resolve().name,
    )
    # `datasets` keeps the name "all" for itself.
    splits = [
        {"split": "train" if part == EVERY_PATCH else part, "path": pattern.format(part)}
        for part in export.parts
    ]
    header = front_matter(manifests[0], name, len(export.members))
    header["configs"] = [{"config_name": "default", "data_files": splits, **loading}]
    counts = [[part, f"{len(members):,}"] for part, members in export.parts.items()]
    sources = dict.fromkeys(
        source_text(without_addresses(s)) for manifest in manifests for s in manifest.sources
    )
    parts = [f"---\n{to_yaml(header)}---", f"# {plain(name)}"]
    parts += [f"Patches of {export.size} x {export.size} pixels, exported by Patchmill."]
    parts += ["## Imagery", "\n".join(f"- {plain(text)}" for text in sources)]
    parts += ["## Splits", markdown([["split", "patches"], *counts])]
    if export.classes and export.data.task != "regression":
        rows = [[title, str(number)] for number, title in export.classes.items()]
        if export.data.ignore_index is not None:
            rows.append(["(ignored)", str(export.data.ignore_index)])
        parts += ["## Classes", markdown([["class", "ID"], *rows])]
    parts += attribution(export.data)
    put(folder / CARD_NAME, "\n\n".join([*parts, "## Licence", LICENCE]) + "\n")

"""A dataset's main facts, as `info`, the card and the audit's report list them."""

from collections.abc import Iterator

from ..dataset.manifest import Manifest
from ..errors import listing
from ..tasks.registry import task_class
from .tables import grid_text, source_text


def facts(manifest: Manifest) -> list[tuple[str, str]]:
    size, count = manifest.patch_size, f"{len(manifest.entries):,}"
    patches = f"{count} of {size} x {size} pixels" if size else count
    classes = task_class(manifest.task).classes(manifest) if manifest.target else {}
    if manifest.ignore_index is not None and manifest.target.get("dtype"):
        classes[manifest.ignore_index] = "(ignored)"
    rows = [
        ("Task", manifest.task if manifest.target else "images only"),
        ("Patches", patches if manifest.complete else f"{patches}, unfinished"),
        *(("Imagery", source_text(source)) for source in manifest.sources),
        *(("Stretch", text) for text in _stretches(manifest)),
        ("Grid", grid_text(manifest)),
        ("Classes", classes and listing((f"{n} = {name}" for n, name in classes.items()), 256)),
        ("Made by", _maker(manifest)),
    ]
    return [(name, text) for name, text in rows if text]


def _stretches(manifest: Manifest) -> Iterator[str]:
    for name, notes in manifest.ours.get("sources", {}).items():
        if isinstance(limits := notes.get("stretch"), dict):
            yield f"{name} to 8 bits, with 0 at {limits.get('min')} and 255 at {limits.get('max')}"


def _maker(manifest: Manifest) -> str:
    if manifest.ours:
        maker = f"Patchmill {manifest.ours.get('version', '')}"
    else:
        maker = f"mapcv {manifest.head.get('mapcv_version') or ''}"
    return f"{maker.strip()}, manifest version {manifest.stored_version}"

"""WebDataset: tar files in which the files of a patch lie side by side."""

import json
import tarfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from ..dataset.manifest import MANIFEST_VERSION
from ..errors import listing
from .job import Export
from .output import put
from .patches import Patch
from .stored import MASK, Files, annotations, mask_of, place, stacked

END_BYTES = 2 * tarfile.BLOCKSIZE


def write(export: Export, folder: Path) -> None:
    files = Files(export)
    _note_if_deep(export, files)

    def sample(member: Patch) -> bytes:
        stem = member.stem.replace(".", "_")  # the key ends at the first dot
        parts = []
        for role, content in files.of(member).items():
            infix = "" if role == files.image_roles[0] else f".{role}"
            parts.append(_tar_member(f"{stem}{infix}.{files.suffixes[role]}", content))
        return b"".join([*parts, _tar_member(f"{stem}.json", _record(export, member))])

    index: dict[str, list[dict[str, object]]] = {}
    for (part, number), samples in groupby(_sharded(export, export.map(sample)), lambda s: s[0]):
        name = f"{part}-{number:06d}.tar"
        with (folder / name).open("wb") as shard:
            sizes = [shard.write(content) for _, content in samples]
            shard.write(bytes(END_BYTES))
        index.setdefault(part, []).append({"file": name, "samples": len(sizes)})
    document = {"splits": index, "manifest_version": MANIFEST_VERSION, "task": export.data.task}
    document["classes"] = export.classes
    put(folder / "shards.json", json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def _note_if_deep(export: Export, files: Files) -> None:
    first = export.members[0]
    arrays = {role: stacked(first, role) for role in files.image_roles}
    arrays |= {MASK: mask_of(first)[None]} if MASK in files.suffixes else {}
    if deep := [
        role
        for role, values in arrays.items()
        if files.suffixes[role] != "npy" and (values.dtype != "uint8" or len(values) not in (1, 3))
    ]:
        export.note(
            f"WebDataset's own image decoders cut the {listing(deep)} files to 8-bit RGB, or "
            "refuse them. Decode them with rasterio, as the manual's page on exports shows."
        )


def _sharded(
    export: Export, samples: Iterator[tuple[Patch, bytes]]
) -> Iterator[tuple[tuple[str, int], bytes]]:
    """Give each sample its split and the number of its shard."""
    room = export.options.shard_mb * 1_000_000 - END_BYTES
    for part, its in groupby(samples, lambda sample: export.part_of(sample[0])):
        number = used = 0
        for _, content in its:
            if used and used + len(content) > room:
                number, used = number + 1, 0
            used += len(content)
            yield (part, number), content


def _record(export: Export, member: Patch) -> bytes:
    record = place(member) | {"name": member.name, "padded": member.entry.get("padded", False)}
    record |= {"split": export.part_of(member), "summary": member.summary}
    if member.site.task.object_row_length:
        record["annotations"] = annotations(export, member)
    if member.site.name:
        record["site"] = member.site.name
    return json.dumps(record, sort_keys=True).encode()


def _tar_member(name: str, content: bytes) -> bytes:
    """PAX is plain USTAR until a name is too long for that, or is not ASCII."""
    header = tarfile.TarInfo(name)
    header.size = len(content)
    return header.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % tarfile.BLOCKSIZE)

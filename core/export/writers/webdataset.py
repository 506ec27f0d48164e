"""WebDataset: tar shards in which the files of a patch are adjacent."""

import json
import tarfile
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

from ...dataset.manifest import MANIFEST_VERSION
from ...errors import join_names
from ..job import Export
from ..output import write_file
from ..patch_files import MASK, PatchFiles, coco_annotations
from ..patches import ExportPatch

END_BYTES = 2 * tarfile.BLOCKSIZE  # a tar file ends with two empty blocks


def write(export: Export, folder: Path) -> None:
    files = PatchFiles(export)
    _warn_if_not_8_bit(export, files)

    def encode_sample(patch: ExportPatch) -> bytes:
        stem = patch.stem.replace(".", "_")  # WebDataset cuts a sample's key at the first dot
        members = []
        for role, content in files.contents(patch).items():
            infix = "" if role == files.image_roles[0] else f".{role}"
            members.append(_tar_member(f"{stem}{infix}.{files.suffixes[role]}", content))
        return b"".join([*members, _tar_member(f"{stem}.json", _metadata_json(export, patch))])

    index: dict[str, list[dict[str, object]]] = {}
    for (split, number), samples in groupby(_assign_shards(export, encode_sample), lambda s: s[0]):
        name = f"{split}-{number:06d}.tar"
        with (folder / name).open("wb") as shard:
            sizes = [shard.write(content) for _, content in samples]
            shard.write(bytes(END_BYTES))
        index.setdefault(split, []).append({"file": name, "samples": len(sizes)})
    document = {"splits": index, "manifest_version": MANIFEST_VERSION}
    document |= {
        "task": export.collection.task,
        "classes": export.classes,
        "bands": files.band_names,
    }
    write_file(folder / "shards.json", json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def _warn_if_not_8_bit(export: Export, files: PatchFiles) -> None:
    first = export.patches[0]
    arrays = {role: first.read_bands(role) for role in files.image_roles}
    arrays |= {MASK: first.require_mask()[None]} if MASK in files.suffixes else {}
    if unreadable := [
        role
        for role, values in arrays.items()
        if files.suffixes[role] != "npy" and (values.dtype != "uint8" or len(values) not in (1, 3))
    ]:
        export.warn(
            f"WebDataset's own image decoders reduce the {join_names(unreadable)} files to 8-bit "
            "RGB, or reject them. Decode them with rasterio, as the manual's page on exports shows."
        )


def _assign_shards(
    export: Export, encode: Callable[[ExportPatch], bytes]
) -> Iterator[tuple[tuple[str, int], bytes]]:
    """Yield each sample with its split and the index of its shard."""
    max_bytes = export.options.shard_mb * 1_000_000 - END_BYTES
    for split, samples in export.map_by_split(encode):
        shard_index = shard_bytes = 0
        for content in samples:
            if shard_bytes and shard_bytes + len(content) > max_bytes:
                shard_index, shard_bytes = shard_index + 1, 0
            shard_bytes += len(content)
            yield (split, shard_index), content


def _metadata_json(export: Export, patch: ExportPatch) -> bytes:
    record = patch.georeference() | {"name": patch.name, "padded": patch.entry.get("padded", False)}
    record |= {"split": patch.split_name, "summary": patch.summary}
    if export.task.has_objects:
        record["annotations"] = coco_annotations(export, patch)
    if patch.site.name:
        record["site"] = patch.site.name
    return json.dumps(record, sort_keys=True).encode()


def _tar_member(name: str, content: bytes) -> bytes:
    """Return one tar entry. PAX equals plain USTAR unless the name is long or not ASCII."""
    header = tarfile.TarInfo(name)
    header.size = len(content)
    return header.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % tarfile.BLOCKSIZE)

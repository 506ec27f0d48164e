"""Checks that read the pixels: duplicate, blank and unreadable patches."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..dataset.patch_files import map_patches, read_images, valid_mask
from ..errors import DatasetError, join_names
from ..grid import Array
from ..host import Host
from ..splits.inputs import NO_SPLIT
from .findings import AuditedDataset, Finding, FindingKind, one_per_split_first

PatchesByDigest = dict[bytes, list[int]]


def image_findings(
    dataset: AuditedDataset, host: Host, by_digest: PatchesByDigest
) -> Iterator[Finding]:
    """Report blank and unreadable patches, and add the others to `by_digest`.

    Blank patches are identical without being copies, so they are not added.
    """
    patches = np.flatnonzero(dataset.in_use).tolist()
    results = map_patches(partial(_inspect_pixels, dataset), patches, dataset.manifest, host)
    for patch, result in zip(patches, results, strict=True):
        if isinstance(result, DatasetError):
            yield Finding(FindingKind.UNREADABLE_PATCH, str(result), [patch])
            continue
        digest, constant_note = result
        if constant_note:
            message = f"{dataset.describe(patch)} {constant_note}."
            yield Finding(FindingKind.BLANK_PATCH, message, [patch])
        if digest:
            by_digest.setdefault(digest, []).append(patch)


def duplicate_findings(
    by_digest: PatchesByDigest, split_codes: Array, describe: Callable[[int], str]
) -> Iterator[Finding]:
    """Report identical images that are in more than one split."""
    for patches in by_digest.values():
        copies = [patch for patch in patches if split_codes[patch] != NO_SPLIT]
        if len({split_codes[patch] for patch in copies}) > 1:
            ordered = one_per_split_first(copies, split_codes)
            message = f"These hold the same pixels: {join_names(map(describe, ordered), 4)}."
            yield Finding(FindingKind.DUPLICATE_IMAGE, message, copies)


def _inspect_pixels(dataset: AuditedDataset, patch: int) -> tuple[bytes | None, str] | DatasetError:
    """Return a digest of a patch's pixels, and a description of its constant sources.

    The digest is None if all sources are constant. A read error is returned, not raised.
    """
    manifest, entry = dataset.manifest, dataset.manifest.entries[patch]
    try:
        images, digest, constant_notes = read_images(manifest, entry), hashlib.sha256(), []
    except DatasetError as error:
        return error
    for name, values in images.items():
        digest.update(np.ascontiguousarray(values).data)
        valid = valid_mask(manifest, entry, values.shape[-2:])
        pixels = values.reshape(len(values), -1) if valid.all() else values[:, valid]
        first_pixel = pixels[:, :1]
        is_same = pixels == first_pixel
        if pixels.dtype.kind == "f":
            is_same |= np.isnan(pixels) & np.isnan(first_pixel)
        if is_same.all():
            where = f" of '{name}'" if len(images) > 1 else ""
            value = join_names((f"{number:g}" for number in first_pixel.ravel()), 4)
            constant_notes.append(f"has the one value {value} in every pixel{where}")
    return None if len(constant_notes) == len(images) else digest.digest(), " and ".join(
        constant_notes
    )

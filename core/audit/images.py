"""What only the pixels can tell: copies, and patches that show nothing."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..dataset.patch_files import read_images, valid_mask
from ..errors import DatasetError, join_names
from ..grid import Array
from ..host import Host
from ..parallel.threads import map_with_progress
from ..splits.inputs import NO_SPLIT
from .findings import AuditedDataset, Finding, FindingKind

PatchesByDigest = dict[bytes, list[int]]  # patches by the digest of their pixels


def image_findings(
    subject: AuditedDataset, host: Host, alike: PatchesByDigest
) -> Iterator[Finding]:
    """Also fills `alike`. Blank patches are alike without being copies, so they are left out."""
    patches = np.flatnonzero(subject.in_use).tolist()
    looks = map_with_progress(partial(_inspect_pixels, subject), patches, host)
    for patch, look in zip(patches, looks, strict=True):
        if isinstance(look, DatasetError):
            yield Finding(FindingKind.UNREADABLE_PATCH, str(look), [patch])
            continue
        digest, blank = look
        if blank:
            yield Finding(FindingKind.BLANK_PATCH, f"{subject.describe(patch)} {blank}.", [patch])
        if digest:
            alike.setdefault(digest, []).append(patch)


def duplicate_findings(
    alike: PatchesByDigest, hands: Array, named: Callable[[int], str]
) -> Iterator[Finding]:
    for patches in alike.values():
        copies = [patch for patch in patches if hands[patch] != NO_SPLIT]
        one_of_each = {hands[patch]: patch for patch in reversed(copies)}.values()
        if len(one_of_each) > 1:
            shown = dict.fromkeys([*sorted(one_of_each), *copies])  # a long list is cut short
            message = f"These hold the same pixels: {join_names(map(named, shown), 4)}."
            yield Finding(FindingKind.DUPLICATE_IMAGE, message, copies)


def _inspect_pixels(subject: AuditedDataset, patch: int) -> tuple[bytes | None, str] | DatasetError:
    """Return a digest of the decoded pixels, unless all sources are blank, and how one is."""
    manifest, entry = subject.manifest, subject.manifest.entries[patch]
    try:
        images, digest, blanks = read_images(manifest, entry), hashlib.sha256(), []
    except DatasetError as error:
        return error
    for name, values in images.items():
        digest.update(np.ascontiguousarray(values).data)
        shown = valid_mask(manifest, entry, values.shape[-2:])
        known = values.reshape(len(values), -1) if shown.all() else values[:, shown]
        first = known[:, :1]
        if ((known == first) | ((known != known) & (first != first))).all():
            where = f" of '{name}'" * (len(images) > 1)
            value = join_names((f"{number:g}" for number in first.ravel()), 4)
            blanks.append(f"has the one value {value} in every pixel{where}")
    return None if len(blanks) == len(images) else digest.digest(), " and ".join(blanks)

"""Checking that a dataset is complete, and that its files agree with each other.

A "site" is one dataset of a merged collection. "Derived" files, such as COCO or YOLO labels, are
those written from the manifest and the split lists.
"""

import csv
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from .. import crs, files
from ..collection.collection import Collection, SilentHost
from ..cut.publish import derived_paths
from ..dataset import split_lists
from ..dataset.checksums import checksum_problems, write_checksums
from ..dataset.collection_manifest import CollectionManifest
from ..dataset.decisions import REVIEW_NAME, Decisions
from ..dataset.entries import Entry
from ..dataset.footprints import CORNERS, FOOTPRINTS_NAME, can_have_footprints, footprint_rings
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest, is_collection
from ..dataset.objects import PatchObjects
from ..dataset.patch_files import (
    check_not_truncated,
    map_patches,
    open_tiff,
    read_images,
    read_mask,
)
from ..errors import DatasetError, PatchmillError, RecipeError, join_names, pluralize
from ..formats.encoders import WORLD_SUFFIXES
from ..formats.json_schema import read_json
from ..grid import Grid, Transform
from ..host import Host
from ..remedies import YOLO_EXPORT, join_messages
from ..report import Report
from ..tasks import yolo
from ..tasks.registry import task_class
from .limbo import is_limbo, verify_limbo
from .result import MAX_PROBLEMS_SHOWN, VerifyResult

REMEDY = (
    "Running the job again restores missing files and rewrites those derived from the "
    "manifest and the split lists. Delete a damaged patch file first."
)

PARSE_ERRORS = (LookupError, TypeError, AttributeError, ValueError)
PIXEL_TOLERANCE = 0.01
# Two PROJ installations can differ by this much in a datum shift.
DATUM_SHIFT_DEGREES = 3 / crs.METRES_PER_DEGREE


def verify(folder: Path, host: Host, *, deep: bool, checksums: bool) -> VerifyResult:
    """Check a dataset, and raise a DatasetError that lists its problems, if it has any.

    `deep` also decodes every patch. `checksums` writes new checksums instead of checking them.
    """
    if is_limbo(folder):
        return verify_limbo(folder, host, deep=deep, checksums=checksums)
    if is_collection(folder):
        return _verify_sites(folder, host, deep=deep, checksums=checksums)
    manifest = Manifest.load(folder)
    manifest.require_complete()
    return _verify_dataset(manifest, host, REMEDY, deep=deep, checksums=checksums)


def _verify_dataset(
    manifest: Manifest, host: Host, remedy: str | None, *, deep: bool, checksums: bool
) -> VerifyResult:
    folder, result = manifest.folder, VerifyResult()
    result.collect(_duplicate_files(manifest))
    result.collect(_patch_problems(manifest, host, deep=deep))
    result.collect(_list_problems(manifest))
    result.collect(_derived_problems(manifest, host))
    if not checksums:
        result.collect(checksum_problems(manifest, host))
    result.raise_for_problems(folder, remedy)

    verb = "decoded" if deep else "checked"
    result.lines.append(f"{folder} is sound: {pluralize(len(manifest.entries), 'patch')} {verb}.")
    if unlisted := _unlisted_files(manifest):
        result.warnings.append(f"Not in the manifest, and so not used: {join_names(unlisted, 5)}.")
    # Only Patchmill writes a manifest's `extension`, and keeps a copy of vector labels.
    has_vectors = "sha256" in manifest.target.labels
    if manifest.extension and has_vectors and not manifest.path(SNAPSHOT_FOLDER).is_dir():
        result.warnings.append(f"{SNAPSHOT_FOLDER}/ is missing. It held the copy of the labels.")
    has_yaml = manifest.path(yolo.YAML_NAME).is_file() and manifest.options.get("formats")
    if has_yaml and not yolo.ultralytics_can_read(manifest):
        result.warnings.append(
            f"Do not train with {yolo.YAML_NAME}: Ultralytics misreads these images. "
            + YOLO_EXPORT
            + " writes images that it reads."
        )
    if checksums:
        with files.lock_folder(folder):
            count = write_checksums(manifest, host, {})
        result.lines.append(f"Wrote the checksums of {count:,} files.")
    return result


def _verify_sites(folder: Path, host: Host, *, deep: bool, checksums: bool) -> VerifyResult:
    collection, result, silent_host = (
        Collection.open(folder, host),
        VerifyResult(),
        SilentHost(host),
    )
    for done, site in enumerate(collection.sites, 1):
        try:
            site_result = _verify_dataset(
                site.manifest, silent_host, None, deep=deep, checksums=checksums
            )
            result.warnings += [f"{site.name}: " + warning for warning in site_result.warnings]
        except DatasetError as error:
            result.problems.append(f"{site.name}: " + str(error))
        host.progress(done, len(collection.sites), None, "sites")
    if problems := result.problems:
        heading = f"{folder} has problems in {pluralize(len(problems), 'site')}:"
        raise DatasetError(join_messages("\n", [heading, *problems[:MAX_PROBLEMS_SHOWN], REMEDY]))
    count = pluralize(sum(len(manifest.entries) for manifest in collection.manifests), "patch")
    verb = "decoded" if deep else "checked"
    result.lines.append(f"{folder} is sound: {count} of {pluralize(done, 'site')} {verb}.")
    if checksums:
        result.lines.append("Wrote the checksums of each site.")
    merged_classes = CollectionManifest.load(folder).classes
    class_names = [name for class_id, name in collection.classes.items() if class_id]
    if new_classes := [name for name in class_names if name not in merged_classes]:
        result.warnings.append(
            f"Classes are new since the merge: {join_names(new_classes, 5)}. "
            "Merge again to give them permanent IDs."
        )
    return result


def _duplicate_files(manifest: Manifest) -> Iterator[str]:
    counts = Counter(manifest.patch_files())
    yield from (
        f"{path} is listed {n} times in the manifest." for path, n in counts.items() if n > 1
    )


def _unlisted_files(manifest: Manifest) -> list[str]:
    listed = set(manifest.patch_files())
    folders = {path.rpartition("/")[0] for path in listed} - {""}
    present = (f"{name}/{p.name}" for name in folders for p in manifest.path(name).glob("[!.]*.*"))
    return sorted(path for path in present if path not in listed and not path.endswith(".aux.xml"))


def _patch_problems(manifest: Manifest, host: Host, *, deep: bool) -> Iterator[str]:
    objects = None
    try:
        objects = task_class(manifest.task).load_objects(manifest) if deep else None
    except DatasetError as error:
        yield str(error)
    check = partial(_check_patch, manifest, objects)
    for problems in map_patches(check, manifest.entries, manifest, host):
        yield from problems


def _check_patch(
    manifest: Manifest, objects: Mapping[str, PatchObjects] | None, entry: Entry
) -> list[str]:
    """Return one patch's problems. Its files are also decoded unless `objects` is None."""
    grid, result = manifest.grid, VerifyResult()
    patch_grid = grid.crop(manifest.window(entry)) if grid and manifest.patch_size else None
    for relative in entry["files"].values():
        try:
            path = manifest.path(relative)
            check_not_truncated(path)
            if problem := _georeferencing_problem(path, patch_grid):
                result.problems.append(f"{relative} {problem}.")
        except PatchmillError as error:
            result.problems.append(str(error))
    if objects is not None and not result.problems:
        patch_objects = objects.get(manifest.name(entry), PatchObjects())
        result.collect(_decoded_problems(manifest, entry, patch_objects))
    return result.problems


def _decoded_problems(manifest: Manifest, entry: Entry, objects: PatchObjects) -> Iterator[str]:
    name, images = manifest.name(entry), read_images(manifest, entry)
    size = manifest.patch_size or next(iter(images.values())).shape[-1]
    shape, task = (size, size), task_class(manifest.task)
    for source in manifest.sources:
        values = images[source.name]
        bands, dtype = len(source.bands or values), source.dtype or values.dtype.name
        if (values.shape, values.dtype.name) != ((bands, *shape), dtype):
            yield (
                f"{name}: its {source.name} is {values.shape} of {values.dtype}, not "
                f"{(bands, *shape)} of {dtype}."
            )
    if "mask" in entry["files"] and (mask_shape := read_mask(manifest, entry).shape) != shape:
        yield f"{name}: its mask is {mask_shape}, not {shape}."
    elif manifest.target and (problem := task.verify_target(manifest, entry, objects)):
        yield f"{name}: {problem}."


def _list_problems(manifest: Manifest) -> Iterator[str]:
    folder, all_names = manifest.folder, set(manifest.names())
    split = split_lists.read_split(folder)
    if split is None:
        return
    counts = Counter(name for names in split.lists.values() for name in names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        yield f"The split lists name {join_names(repeated, 3)} more than once."
    split_of, verdicts = split.by_name(), Decisions.load(manifest).verdicts
    # A moved patch is in no list if it would leak into the split of another moved patch.
    if misplaced := [n for n, target in verdicts.items() if split_of.get(n, target) != target]:
        yield f"The split lists do not follow {REVIEW_NAME} for {join_names(misplaced, 3)}."
    if not split.record:
        yield f"{split_lists.SPLIT_RECORD_PATH} is missing."
    for name, names in split.lists.items():
        if split.record and (count := split.record.get(name)) != len(names):
            yield f"splits/{name}.txt has {len(names):,} patches, but split.json says {count}."
    yield from _unexpected_names(folder, split, all_names)


def _unexpected_names(folder: Path, split: split_lists.Split, all_names: set[str]) -> Iterator[str]:
    """Yield the lists that name unknown patches, or patches of a split that they must not use."""
    split_of = split.by_name()
    for path in split_lists.generated_list_paths(folder):
        name = path.relative_to(folder / "splits").with_suffix("").as_posix()
        names = split_lists.read_list(folder, name) or []
        if unknown := [patch for patch in names if patch not in all_names]:
            examples = join_names(unknown, 3)
            yield f"splits/{name}.txt names patches that the dataset lacks: {examples}."
        elif name not in split.lists:
            allowed = split_lists.allowed_splits(name)
            if leaked := sorted(patch for patch in names if split_of.get(patch) not in allowed):
                where = " and ".join(allowed)
                yield f"splits/{name}.txt names patches outside {where}: {join_names(leaked, 3)}."


def _derived_problems(manifest: Manifest, host: Host) -> Iterator[str]:
    """Compare the derived files with what `publish` would write."""
    task, split = task_class(manifest.task), split_lists.read_split(manifest.folder)
    yield from _footprint_problems(manifest, split.by_name() if split else {})
    stale_paths, rejected = set(derived_paths(manifest)), Decisions.load(manifest).rejected
    objects = task.load_objects(manifest)
    derived_files = task.derived_files(manifest, objects, split, rejected, Report())
    for relative, expected in chain(derived_files, task.label_files(manifest, objects)):
        host.stop_if_cancelled()
        path = manifest.path(relative)
        stale_paths.discard(path)
        try:
            text = path.read_text("utf-8-sig")
            parse = partial(task.parse_derived_file, relative)
            if text != expected and parse(text) != parse(expected):
                yield f"{relative} is stale: it does not match the manifest and the split lists."
        except FileNotFoundError:
            yield f"{relative} is missing."
        except (*PARSE_ERRORS, OSError, csv.Error, RecipeError):
            yield f"{relative} is damaged."
    if not yolo.ultralytics_can_read(manifest):  # reported as a warning instead
        stale_paths.discard(manifest.path(yolo.YAML_NAME))
    for path in sorted(stale_paths):
        if path.stat().st_size:
            yield f"{path.relative_to(manifest.folder).as_posix()} is stale: it should not exist."


def _georeferencing_problem(path: Path, patch_grid: Grid | None) -> str | None:
    """Return how a file's georeferencing differs from its patch's grid, or None."""
    if path.suffix == ".tif":
        with open_tiff(path) as dataset:
            transform, file_crs = dataset.transform[:6], dataset.crs and dataset.crs.to_wkt()
        if patch_grid and file_crs and not _has_crs(patch_grid, file_crs):
            actual, expected = crs.display_name(file_crs), crs.display_name(patch_grid.crs)
            return f"has the CRS {actual}, but the manifest has {expected}"
    elif path.suffix[1:] in WORLD_SUFFIXES.values():
        try:
            a, d, b, e, x, y = map(float, path.read_bytes().split())
        except ValueError:
            return "does not hold six numbers"
        transform = a, b, x - a / 2 - b / 2, d, e, y - d / 2 - e / 2
    else:
        return None
    if patch_grid and _is_shifted(transform, patch_grid):
        return "does not lie where the manifest says"
    return None


def _has_crs(grid: Grid, other_crs: str) -> bool:
    return _same_crs(other_crs, grid.crs) or crs.is_equivalent_at(grid, other_crs)


@lru_cache(maxsize=8)
def _same_crs(first: str, second: str) -> bool:
    return crs.canonical(first) == crs.canonical(second)


def _is_shifted(transform: Transform, patch_grid: Grid) -> bool:
    corners = CORNERS * patch_grid.width
    file_grid = Grid(patch_grid.crs, transform, patch_grid.height, patch_grid.width)
    world_corners = file_grid.to_world(corners)
    return not np.abs(patch_grid.to_pixels(world_corners) - corners).max() < PIXEL_TOLERANCE


def _footprint_problems(manifest: Manifest, split_by_name: Mapping[str, str]) -> Iterator[str]:
    """Yield the ways in which the footprints file disagrees with the manifest and the splits."""
    path, names = manifest.path(FOOTPRINTS_NAME), manifest.names()
    if not path.exists():
        return
    try:
        features = read_json(path)["features"]
        stored_features = {feature["properties"]["filename"]: feature for feature in features}
        if len(features) != len(names) or set(stored_features) != set(names):
            yield f"{FOOTPRINTS_NAME} does not list the patches of the manifest."
            return
        wrong_split = [
            n
            for n in names
            if stored_features[n]["properties"].get("split") != split_by_name.get(n)
        ]
        if wrong_split:
            yield f"{FOOTPRINTS_NAME} and the split lists disagree on {join_names(wrong_split, 3)}."
        if can_have_footprints(manifest) and (
            misplaced := _misplaced_footprints(manifest, stored_features)
        ):
            examples = join_names(misplaced, 3)
            yield f"{FOOTPRINTS_NAME} and the manifest disagree on the position of {examples}."
    except PARSE_ERRORS:
        yield f"{FOOTPRINTS_NAME} is damaged: it is not a collection of footprints."


def _misplaced_footprints(manifest: Manifest, stored_features: Mapping[str, Any]) -> list[str]:
    grid, misplaced = manifest.grid, []
    datum = grid and crs.parse(grid.crs).datum
    tolerance = 0 if datum and "1984" in datum.name else DATUM_SHIFT_DEGREES
    for name, ring in zip(manifest.names(), footprint_rings(manifest), strict=True):
        if np.isfinite(ring).all():
            stored_ring = np.array(stored_features[name]["geometry"]["coordinates"][0])
            # From each true corner to the nearest stored one, since a ring may start anywhere.
            offsets = (stored_ring[None] - ring[:, None] + 180) % 360 - 180
            errors = np.abs(offsets).max(axis=2).min(axis=1)
            pixel_size = np.abs(ring[2] - ring[0]).max() / (manifest.patch_size or 1)
            if not errors.max() <= pixel_size / 2 + tolerance:
                misplaced.append(name)
    return misplaced

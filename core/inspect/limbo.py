"""A folder of Limbo samples: recognising, reading, describing and verifying it.

Limbo is the training data format of the limbo-ml package. A "matte" is the share of each pixel that
one object covers, and a Cryptomatte is an OpenEXR file of mattes. `sample.extension` is the block
that a Patchmill export adds to a sample's JSON.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import crs
from ..dataset.footprints import CORNERS, feature_collection, lonlat_rings
from ..dataset.manifest import MANIFEST_NAME, is_collection
from ..dataset.split_lists import ALL_PATCHES, SPLITS
from ..errors import DatasetError, InputError, join_names, pluralize
from ..formats.limbo.exr import ALPHA, COLOURS, DEPTH, Exr
from ..formats.limbo.sample import CRYPTOMATTE, HDR, PICTURE, Sample, is_tag
from ..grid import Array, Grid
from ..host import Host
from ..parallel.threads import map_with_progress
from ..summaries.tables import Table, class_table, summary_lines
from .result import VerifyResult

# Matched against bytes, so that a truncated sample is still recognised.
SAMPLE_TEXT = re.compile(
    rb'"(?:image|cryptomatte)"\s*:\s*\{[^{}]*"(?:filename|content-type)"'
    rb'|"annotations"\s*:\s*\[\s*\{[^{}]*"(?:category|bbox_mode)"'
)
MAX_PROBED_FOLDERS, MAX_PROBED_FILES, MAX_PROBED_BYTES = 2000, 100, 1 << 20

ROLE_TITLES = {PICTURE: "picture", HDR: "OpenEXR image", CRYPTOMATTE: "Cryptomatte"}
ANNOTATION_KINDS = ("tags", "boxes", "contours", "mattes")
REMEDY = "Copy, download or export these samples again, or delete them."


def is_limbo(folder: Path) -> bool:
    """Return whether a folder holds Limbo samples. Only its first files are probed, for speed."""
    if is_collection(folder):
        return False
    if (folder / MANIFEST_NAME).exists():
        head = _read_head(folder / MANIFEST_NAME).strip()
        is_complete = head.endswith((b"}", b"]"))
        has_dataset_keys = re.search(rb'"(?:version|patches|patchmill)"', head)
        if not is_complete or has_dataset_keys:  # a dataset's manifest, perhaps truncated
            return False
    names = islice(_json_names(folder, MAX_PROBED_FOLDERS), MAX_PROBED_FILES)
    paths = (folder / name for name in names)
    return any(p.with_suffix(".exr").exists() or SAMPLE_TEXT.search(_read_head(p)) for p in paths)


class SampleSummary(NamedTuple):
    """A sample's metadata without its contours, small enough to keep many in memory."""

    name: str
    task: str | None
    split: str | None
    size: tuple[int, int] | None
    grid: Grid | None
    roles: tuple[str, ...]
    class_ids: dict[str, int]
    counts: Counter[tuple[str, str]]  # by kind of annotation and category


def _summarize_samples(folder: Path, host: Host) -> tuple[list[SampleSummary], list[str]]:
    """Return the samples, and the names of the JSON files that are not samples."""
    names = sorted(_json_names(folder))
    summaries = list(map_with_progress(partial(_summarize, folder), names, host))
    other_json = [name for name, summary in zip(names, summaries, strict=True) if summary is None]
    if len(other_json) == len(names):
        raise DatasetError(f"{folder} is not a dataset: it has no {MANIFEST_NAME} and no samples.")
    return list(filter(None, summaries)), other_json


def _summarize(folder: Path, name: str) -> SampleSummary | None:
    if (sample := Sample.load(folder, name)) is None:
        return None
    counts = Counter(("mattes", matte.rpartition("/")[0] or matte) for matte in sample.instances)
    for item in sample.annotations():
        kinds = {"tags": is_tag(item), "boxes": item.get("bbox"), "contours": item.get("contours")}
        counts.update((kind, item["category"]) for kind, is_present in kinds.items() if is_present)
    task, split, classes = map(sample.extension.get, ("task", "split", "classes"))
    roles = tuple(sample.files)
    return SampleSummary(
        sample.name, task, split, sample.size, sample.grid, roles, classes or {}, counts
    )


def _json_names(folder: Path, max_folders: int | None = None) -> Iterator[str]:
    for parent, folders, names in islice(os.walk(folder), max_folders):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        relative = Path(parent).relative_to(folder)
        yield from ((relative / n).as_posix() for n in names if n.endswith(".json") and n[0] != ".")


def _read_head(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(MAX_PROBED_BYTES)
    return b""


class LimboDataset:
    """The samples of one split, indexable and picklable. docs/limbo.md lists an item's keys."""

    task = "limbo"
    ignore_index = None

    def __init__(self, folder: Path, split: str) -> None:
        self._folder = folder.absolute()
        samples, _ = _summarize_samples(self._folder, Host())
        splits = {sample.split for sample in samples if sample.split}
        if split not in (ALL_PATCHES, *splits, *(SPLITS if splits else ())):
            available = join_names([ALL_PATCHES, *sorted(splits)])
            raise DatasetError(f"{folder} has no split '{split}'. It has: {available}.")
        self._names = [sample.name for sample in samples if split in (ALL_PATCHES, sample.split)]
        # An export keeps its dataset's class IDs, unless it has been mixed with others.
        ids = samples[0].class_ids
        ids = dict(ids) if all(sample.class_ids == ids for sample in samples) else {}
        unnumbered = sorted({name for sample in samples for _, name in sample.counts} - ids.keys())
        next_id = max(ids.values(), default=0) + 1
        self._class_ids = ids | {name: number for number, name in enumerate(unnumbered, next_id)}

    @property
    def classes(self) -> dict[int, str]:
        """The category of each ID in `labels`."""
        return dict(sorted((number, name) for name, number in self._class_ids.items()))

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = Sample.load(self._folder, self._names[index])
        if sample is None:
            raise DatasetError(f"{self._names[index]} is no longer a sample.")
        item: dict[str, Any] = {"name": sample.name, **self._annotation_fields(sample)}
        if HDR in sample.files:
            item |= _exr_fields(sample, sample.exr(HDR))
        if CRYPTOMATTE in sample.files:
            item["mattes"] = sample.mattes(sample.exr(CRYPTOMATTE))
        grid = sample.grid
        optional_fields = {
            "image": sample.read_picture() if PICTURE in sample.files else item.get("hdr"),
            "transform": np.array(grid.transform) if grid else None,
            "crs": grid and grid.crs,
            "split": sample.extension.get("split"),
            "provenance": sample.document.get("provenance"),
            "parameters": sample.synthetic.get("parameters"),
        }
        return item | {key: value for key, value in optional_fields.items() if value is not None}

    def _annotation_fields(self, sample: Sample) -> dict[str, Any]:
        annotations, to_corner = sample.annotations(), sample.to_corner_origin
        with_box = [item for item in annotations if item.get("bbox")]
        corners = np.reshape([to_corner(item, item["bbox"][:2]) for item in with_box], (-1, 2))
        sizes = np.reshape([item["bbox"][2:] for item in with_box], (-1, 2))
        return {
            "annotations": annotations,
            "tags": [item["category"] for item in annotations if is_tag(item)],
            "contours": [
                (item["category"], [to_corner(item, ring) for ring in item["contours"]])
                for item in annotations
                if item.get("contours")
            ],
            "target": {
                "boxes": np.hstack([corners, corners + sizes]).astype(np.float32),
                "labels": np.array(
                    [self._class_ids[item["category"]] for item in with_box], np.int64
                ),
            },
        }


def _exr_fields(sample: Sample, image: Exr) -> dict[str, Any]:
    """Return an item's fields for its OpenEXR image: `channels`, `bands`, `hdr` and `depth`.

    An export lists its bands in the dataset's order. In other files the colours come first.
    """
    channels: dict[str, Array] = {
        name: values.astype(np.float32) if values.dtype == np.float16 else values
        for name, values in image.channels.items()
    }
    bands = [(band["name"], band["channel"]) for band in sample.extension.get("bands") or ()]
    if missing := [channel for _, channel in bands if channel not in channels]:
        raise DatasetError(
            f"{sample.relative_path(HDR)} lacks the channels {join_names(missing, 5)}."
        )
    if not bands:
        others = [name for name in channels if name not in (*COLOURS, ALPHA, DEPTH)]
        bands = [(name, name) for name in (*COLOURS, *others) if name in channels]
    fields: dict[str, Any] = {"channels": channels}
    if bands:
        fields["bands"] = [name for name, _ in bands]
        fields["hdr"] = np.stack([channels[channel] for _, channel in bands])
    return fields | ({"depth": channels[DEPTH]} if DEPTH in channels else {})


class LimboFolder:
    """A summary of a folder's samples, for `info` and for the map."""

    def __init__(self, folder: Path, host: Host) -> None:
        self._folder = folder
        self.samples, self._other_json = _summarize_samples(folder, host)

    def info_lines(self) -> list[str]:
        samples = self.samples
        sizes = Counter(f"{s.size[0]} x {s.size[1]}" for s in samples if s.size)
        roles = Counter(role for sample in samples for role in sample.roles)
        splits = Counter(sample.split for sample in samples if sample.split)
        grids = [sample.grid for sample in samples if sample.grid]
        crs_names = join_names(map(_crs_name, dict.fromkeys(grid.crs for grid in grids)), 5)
        ignored_names = join_names(self._other_json, 5)
        rows = {
            "Format": "Limbo",
            "Task": ", ".join(sorted({sample.task for sample in samples if sample.task})),
            "Samples": f"{len(samples):,}"
            + (f" of {join_names(sizes, 5)} pixels" if sizes else ""),
            "Files": join_names(pluralize(n, ROLE_TITLES[role]) for role, n in roles.items()),
            "Placed": f"{len(grids):,}, in {crs_names}" if grids else "none",
            "Splits": join_names(f"{name} {count:,}" for name, count in splits.most_common()),
            "Ignored": f"Other JSON files: {ignored_names}" if self._other_json else "",
        }
        return summary_lines(rows.items(), _category_table(samples))

    def footprints_geojson(self) -> tuple[str, int]:
        """Return the footprints of the georeferenced samples as GeoJSON, and their number."""
        features = [_footprint(s, s.grid) for s in self.samples if s.grid and _is_on_earth(s.grid)]
        if not features:
            raise DatasetError(f"No sample in {self._folder} is georeferenced.")
        return feature_collection(features), len(features)


def _category_table(samples: Sequence[SampleSummary]) -> Table | None:
    totals: Counter[tuple[str, str]] = Counter()
    for sample in samples:
        totals.update(sample.counts)
    names = sorted({name for _, name in totals})
    columns = {kind: {name: totals[kind, name] for name in names} for kind in ANNOTATION_KINDS}
    return class_table(columns) if names else None


def _footprint(sample: SampleSummary, grid: Grid) -> dict[str, Any]:
    corners = grid.to_world(CORNERS * (grid.width, grid.height))
    categories = ", ".join(sorted({name for _, name in sample.counts}))
    properties = {"filename": sample.name, "split": sample.split, "categories": categories}
    rings = lonlat_rings(corners, grid.crs)
    shape = {"type": "Polygon", "coordinates": rings.tolist()} if np.isfinite(rings).all() else None
    return {"type": "Feature", "properties": properties, "geometry": shape}


def _is_on_earth(grid: Grid) -> bool:
    try:
        return crs.is_on_earth(grid.crs)
    except InputError:
        return False


def _crs_name(name: str) -> str:
    try:
        return crs.display_name(name)
    except InputError:
        return "an unknown CRS"


def verify_limbo(folder: Path, host: Host, *, deep: bool, checksums: bool) -> VerifyResult:
    """Check every sample. OpenEXR files are always decoded, since only that shows truncation."""
    if checksums:
        raise DatasetError(f"{folder} is a Limbo folder, which has no file of checksums.")
    names, result, other_json = sorted(_json_names(folder)), VerifyResult(), []
    without_matte: list[str] = []
    sample_results = map_with_progress(partial(_check_sample, folder, deep=deep), names, host)
    for name, sample_result in zip(names, sample_results, strict=True):
        if sample_result is None:
            other_json.append(name)
        else:
            result.problems += sample_result.problems
            without_matte += sample_result.warnings
    if len(other_json) == len(names):
        result.problems.append("None of its JSON files is a sample.")
    result.raise_for_problems(folder, REMEDY)
    count = pluralize(len(names) - len(other_json), "Limbo sample")
    verb = "decoded" if deep else "checked"
    result.lines.append(f"{folder} is sound: {count} {verb}.")
    if without_matte:
        result.warnings.append(
            f"Listed, but not in their Cryptomatte: {join_names(without_matte, 5)}."
        )
    if other_json:
        result.warnings.append(
            "Not samples, though Limbo's own software would read them as samples: "
            f"{join_names(other_json, 5)}."
        )
    return result


def _check_sample(folder: Path, name: str, *, deep: bool) -> VerifyResult | None:
    """Check one sample. Return None if the JSON file is not a sample."""
    try:
        sample = Sample.load(folder, name)
    except DatasetError as error:
        return VerifyResult([str(error)])
    if sample is None:
        return None
    result = VerifyResult()
    for role in sample.files:
        result.collect(_file_problems(sample, role, result.warnings, deep=deep))
    result.collect(_metadata_problems(sample))
    return result


def _file_problems(
    sample: Sample, role: str, without_matte: list[str], *, deep: bool
) -> Iterator[str]:
    """Yield the problems of one file, and add to `without_matte` the instances that lack one."""
    relative = sample.relative_path(role)
    if role == PICTURE:
        height, width = sample.read_picture().shape[1:] if deep else _picture_shape(sample)
    else:
        image = sample.exr(role)
        height, width = image.shape
        if role == HDR:
            _exr_fields(sample, image)
        elif not (mattes := sample.mattes(image)).has_valid_coverage:
            yield f"{relative} holds invalid coverage values."
        elif not sample.extension:  # a renderer may list objects that are not visible
            without_matte += [f"{name} of {sample.name}" for name in mattes.unknown_names()]
        elif unknown := mattes.unknown_names():
            names = join_names(unknown, 3)
            yield f"{relative} has no matte for {names}, which {sample.name} lists."
    if (listed_size := sample.files[role].get("res")) and listed_size != [width, height]:
        yield f"{relative} is {width} x {height} pixels, but {sample.name} says {listed_size}."


def _picture_shape(sample: Sample) -> tuple[int, int]:
    from PIL import Image

    with sample.reading(PICTURE) as path, Image.open(path) as image:
        shape = image.height, image.width
        image.verify()  # checks a PNG's checksums without decoding it
    if image.format != "PNG":
        sample.read_picture()
    return shape


def _metadata_problems(sample: Sample) -> Iterator[str]:
    if CRYPTOMATTE in sample.files and HDR not in sample.files:
        yield f"{sample.name} has a Cryptomatte, but no {HDR}."
    if grid := sample.grid:
        if not grid.pixel_area:
            yield f"{sample.name} has a transform that gives its pixels no area."
        try:
            crs.parse(grid.crs)
        except InputError:
            yield f"{sample.name} has a CRS that is not known: {grid.crs[:60]!r}."

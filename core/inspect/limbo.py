"""The summary, footprints and verification of a Limbo folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import crs
from ..dataset.footprints import CORNERS, feature_collection, lonlat_rings
from ..errors import DatasetError, InputError, join_names, pluralize
from ..formats.limbo.sample import CRYPTOMATTE, HDR, PICTURE, Sample
from ..grid import Grid
from ..host import Host
from ..parallel.threads import map_with_progress
from ..summaries.tables import class_table, table_lines
from .limbo_folder import SampleSummary, json_names, summarize_samples
from .limbo_reader import hdr_keys
from .result import VerifyResult

ROLE_TITLES = {PICTURE: "picture", HDR: "OpenEXR image", CRYPTOMATTE: "Cryptomatte"}
KINDS = ("tags", "boxes", "contours", "mattes")
REMEDY = "Copy, download or export these samples again, or delete them."


class LimboFolder:
    def __init__(self, folder: Path, host: Host) -> None:
        self._folder = folder
        self.samples, self._other_json = summarize_samples(folder, host)

    def info_lines(self) -> list[str]:
        samples = self.samples
        sizes = Counter(f"{s.size[0]} x {s.size[1]}" for s in samples if s.size)
        roles = Counter(role for sample in samples for role in sample.roles)
        splits = Counter(sample.split for sample in samples if sample.split)
        grids = [sample.grid for sample in samples if sample.grid]
        crs_names = join_names(map(_crs_title, dict.fromkeys(grid.crs for grid in grids)), 5)
        ignored = join_names(self._other_json, 5)
        rows = {
            "Format": "Limbo",
            "Task": ", ".join(sorted({sample.task for sample in samples if sample.task})),
            "Samples": f"{len(samples):,}" + f" of {join_names(sizes, 5)} pixels" * bool(sizes),
            "Files": join_names(pluralize(n, ROLE_TITLES[role]) for role, n in roles.items()),
            "Placed": f"{len(grids):,}, in {crs_names}" if grids else "none",
            "Splits": join_names(f"{name} {count:,}" for name, count in splits.most_common()),
            "Ignored": f"JSON that is no sample: {ignored}" if self._other_json else "",
        }
        lines = [f"{name:<9}{text}" for name, text in rows.items() if text]
        return [*lines, *_category_lines(samples)]

    def footprints_geojson(self) -> tuple[str, int]:
        """Return the footprints of the georeferenced samples as GeoJSON, and their number."""
        features = [_footprint(s, s.grid) for s in self.samples if s.grid and _is_on_earth(s.grid)]
        if not features:
            raise DatasetError(f"No sample in {self._folder} says where on Earth it lies.")
        return feature_collection(features), len(features)


def _category_lines(samples: Sequence[SampleSummary]) -> list[str]:
    totals: Counter[tuple[str, str]] = Counter()
    for sample in samples:
        totals.update(sample.counts)
    names = sorted({name for _, name in totals})
    columns = {kind: {name: totals[kind, name] for name in names} for kind in KINDS}
    return ["", *table_lines(class_table(columns))] if names else []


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


def _crs_title(name: str) -> str:
    try:
        return crs.display_name(name)
    except InputError:
        return "an unknown CRS"


def verify_limbo(folder: Path, host: Host, *, deep: bool, checksums: bool) -> VerifyResult:
    """Check every sample. OpenEXR files are always decoded, since only that shows truncation."""
    if checksums:
        raise DatasetError(f"{folder} is a Limbo folder, which has no file of checksums.")
    names, result, other_json = json_names(folder), VerifyResult(), []
    unmatched: list[str] = []
    checked = map_with_progress(partial(_check_sample, folder, deep=deep), names, host)
    for name, sample_result in zip(names, checked, strict=True):
        if sample_result is None:
            other_json.append(name)
        else:
            result.problems += sample_result.problems
            unmatched += sample_result.warnings
    if len(other_json) == len(names):
        result.problems.append("None of its JSON files is a sample.")
    result.raise_for_problems(folder, REMEDY)
    count = pluralize(len(names) - len(other_json), "Limbo sample")
    how = "decoded" if deep else "checked"
    result.lines.append(f"{folder} is sound: {count} {how}.")
    if unmatched:
        result.warnings.append(f"Listed, but not in their Cryptomatte: {join_names(unmatched, 5)}.")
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


def _file_problems(sample: Sample, role: str, unmatched: list[str], *, deep: bool) -> Iterator[str]:
    """Yield the problems of one file, and add to `unmatched` the instances without a matte."""
    relative = sample.relative_path(role)
    if role == PICTURE:
        height, width = sample.read_picture().shape[1:] if deep else _picture_shape(sample)
    else:
        image = sample.exr(role)
        height, width = image.shape
        if role == HDR:
            hdr_keys(sample, image)
        elif not (mattes := sample.mattes(image)).has_valid_coverage:
            yield f"{relative} holds coverages that are not shares of a pixel."
        elif not sample.extension:  # a renderer may list what is out of sight
            unmatched += [f"{name} of {sample.name}" for name in mattes.unknown_names()]
        elif unknown := mattes.unknown_names():
            names = join_names(unknown, 3)
            yield f"{relative} has no matte for {names}, which {sample.name} lists."
    if (recorded := sample.files[role].get("res")) and recorded != [width, height]:
        yield f"{relative} is {width} x {height} pixels, but {sample.name} says {recorded}."


def _picture_shape(sample: Sample) -> tuple[int, int]:
    from PIL import Image

    with sample.reading(PICTURE) as path, Image.open(path) as picture:
        shape = picture.height, picture.width
        picture.verify()  # a PNG's checksums
    if picture.format != "PNG":
        sample.read_picture()
    return shape


def _metadata_problems(sample: Sample) -> Iterator[str]:
    if CRYPTOMATTE in sample.files and HDR not in sample.files:
        yield f"{sample.name} has a Cryptomatte, but no {HDR}."
    if (grid := sample.grid) and not grid.pixel_area:
        yield f"{sample.name} has a transform that gives its pixels no area."
    if grid:
        try:
            crs.parse(grid.crs)
        except InputError:
            yield f"{sample.name} has a CRS that is not known: {grid.crs[:60]!r}."

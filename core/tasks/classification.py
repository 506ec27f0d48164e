"""Classification: the classes that cover each patch, as CSV and JSON tables."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import Objects, PatchObjects
from ..dataset.settings import Sampler
from ..dataset.split_lists import SPLITS, Split
from ..errors import DatasetError, RecipeError
from ..grid import Array
from ..labels.classes import BACKGROUND, BACKGROUND_NAME, UNNAMED_CLASS, class_names
from ..labels.settings import UNDER_FEATURES
from ..remedies import CLASSES_SETTING
from ..report import Reason, Report
from ..settings.blocks import setting
from ..settings.kinds import FRACTION, Choice
from .base import (
    ClassCounts,
    Overlay,
    Patch,
    RecipeBlocks,
    Tables,
    Target,
    Task,
    TaskOptions,
    by_class_name,
    count_values,
)

if TYPE_CHECKING:
    from ..labels.reading import LabelSets

SPLIT_TABLES = {split: f"labels_{split}.csv" for split in SPLITS}
FRAME_SPACING = 0.03  # between the overlay's nested class outlines, as a share of the patch side
CONTROL_CHARACTER = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029]")
# A spreadsheet would run these as a formula. A plain signed number is harmless.
FORMULA_START = re.compile(r"[=@]|[+-](?![\d.]+$)")

_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True, kw_only=True)
class ClassificationOptions(TaskOptions):
    """One or more classes for each patch, from the labels that cover it."""

    mode: str = setting(
        Choice("single", "multi", titles={"single": "One", "multi": "Several"}),
        "Whether a patch gets only its largest class, or every class that reaches min_fraction.",
        "single",
        title="Classes per patch",
        advanced=False,
    )
    min_fraction: float = setting(
        FRACTION,
        "The share of a patch that a class must cover.",
        0.0,
        title="Smallest share of a class",
        advanced=False,
    )
    empty: str = setting(
        Choice("skip", "background", titles={"skip": "Skip", "background": "Background"}),
        "Whether a patch in which no class reaches min_fraction is skipped or labelled background.",
        "skip",
        title="Patches without a class",
    )


class Classification(Task):
    name = "classification"
    title = "Classification"
    tagline = "classes per patch"
    help_text = "Cuts imagery into patches, each labelled with the classes that cover it."
    example = "IMAGERY=ortho.tif LABEL_RASTER=cover.tif PATCH_SIZE=64 MODE=multi OUTPUT=classes"
    hub_category = "image-classification"
    options_class = ClassificationOptions
    separate_sources = False
    max_empty_ratio = 0.5
    has_pixel_targets = False
    has_patch_labels = True
    image_folder = "images"
    mask_formats = ()
    derived_patterns = ("labels.csv", "labels.json", "classes.txt", *SPLIT_TABLES.values())
    mask_dtype = None

    @classmethod
    def check(cls, recipe: RecipeBlocks) -> None:
        super().check(recipe)
        if recipe.options.empty == "background" and recipe.sampler.min_label_ratio > 0:
            raise RecipeError("min_label_ratio would drop patches that empty: background keeps.")

    def __init__(
        self, labels: LabelSets, options: ClassificationOptions, sampler: Sampler, report: Report
    ) -> None:
        super().__init__(labels, options, sampler, report)
        self.class_map = _table_safe_names(self.class_map, options, report)
        has_one_class = len({*self.class_map.values()}) < 2 and options.empty == "skip"
        if has_one_class and labels["labels"].settings.annotated_area != UNDER_FEATURES:
            report.warn(
                "Every sample gets the same class, so a model has nothing to tell apart. Choose a "
                "class field, or set classification.empty to background."
            )
        is_around_point = labels["labels"].context.is_centred and labels["labels"].shapes
        self._is_centred = sampler.mode == "features" or bool(is_around_point)
        if labels["labels"].area_digest:  # a second rasterizer shows the labels beyond the area
            self.rasterizers.append(labels["labels"].rasterizer(beyond_area=True))

    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        masks = self.rasterize(patches)
        targets = list(map(self._target, patches, masks))
        if len(self.rasterizers) == 1:
            return targets
        # The image still shows what lies outside the area to cut. So drop a patch that lies mostly
        # outside, if the labels there would give it other classes.
        rows = zip(patches, masks, self.rasterize(patches, 1), targets, strict=True)
        for patch, mask, unclipped, target in rows:
            is_mostly_outside = 2 * np.count_nonzero(mask != unclipped) > mask.size
            if is_mostly_outside and not target.drop_reason:
                unclipped_labels = self._target(patch, unclipped).summary["labels"]
                if unclipped_labels and unclipped_labels != target.summary["labels"]:
                    target.drop_reason, target.drop_is_final = Reason.PATCHES_MOSTLY_OUTSIDE, False
        return targets

    def _target(self, patch: Patch, mask: Array) -> Target:
        counts = count_values(mask if patch.valid is None else mask[patch.valid])
        total = sum(n for value, n in counts.items() if value != self.ignore_index)
        if not total:
            return Target(drop_reason=Reason.PATCHES_UNANNOTATED)
        pixels = {c: n for c, n in counts.items() if c not in (BACKGROUND, self.ignore_index)}
        labels = [c for c, n in pixels.items() if n / total >= self.options.min_fraction]
        if len(labels) > 1 and self.options.mode == "single" and self._is_centred:
            labels = [_most_central(mask, labels, patch)]
        elif labels and self.options.mode == "single":
            labels = [max(labels, key=pixels.__getitem__)]
        if not labels and self.options.empty == "background":
            labels = [BACKGROUND]
        return Target(
            {"class_coverage": {str(c): n / total for c, n in pixels.items()}, "labels": labels},
            sum(pixels.values()),
            drop_reason=None if labels else Reason.PATCHES_WITHOUT_CLASS,
            drop_is_final=not pixels,  # fewer valid pixels can raise a class's share
        )

    @classmethod
    def derived_files(
        cls,
        manifest: Manifest,
        objects: Objects,
        split: Split | None,
        rejected: Set[str],
        report: Report,
    ) -> Iterator[tuple[str, str]]:
        names = cls.classes(manifest)
        try:
            labels = {
                image: [names[class_id] for class_id in entry["summary"]["labels"]]
                for image, entry in zip(manifest.names(), manifest.entries, strict=True)
                if image not in rejected
            }
        except KeyError as error:
            raise DatasetError(
                f"The manifest in {manifest.folder} is damaged: a patch has no known label."
            ) from error
        yield "classes.txt", "".join(f"{name}\n" for name in names.values())
        images = ",".join(f"\n    {_json(image)}: {_json(row)}" for image, row in labels.items())
        classes = _json(list(names.values()))
        yield "labels.json", f'{{\n  "classes": {classes},\n  "images": {{{images}\n  }}\n}}\n'

        rows = [(image, _escape_formula(" ".join(row))) for image, row in labels.items()]
        if split is None:
            yield "labels.csv", _csv(("image", "labels"), rows)
            return
        split_of = split.by_name()
        with_split = ((image, text, split_of.get(image, "")) for image, text in rows)
        yield "labels.csv", _csv(("image", "labels", "split"), with_split)
        for subset, name in SPLIT_TABLES.items():
            in_subset = ((image, text) for image, text in rows if split_of.get(image) == subset)
            yield name, _csv(("image", "labels"), in_subset)

    @classmethod
    def parse_derived_file(cls, relative: str, text: str) -> Any:
        if relative.endswith(".csv"):
            rows = csv.reader(io.StringIO(text))
            return [[value.removeprefix("'") for value in row] for row in rows if row]
        return json.loads(text) if relative.endswith(".json") else text.splitlines()

    @classmethod
    def read_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Array:
        labels = entry["summary"].get("labels") or [BACKGROUND]
        if manifest.options.get("mode") != "multi":
            return np.array(labels[0], np.int64)
        return np.isin(np.arange(max(cls.classes(manifest)) + 1), labels).astype(np.float32)

    @classmethod
    def overlay(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Overlay:
        return cls.frames(entry["summary"].get("labels", ()), manifest.patch_size or 0)

    @staticmethod
    def frames(labels: Sequence[int], size: int) -> Overlay:
        """Return nested outlines of a patch, one for each of its classes."""
        insets = (min((n + 0.5) * FRAME_SPACING, 0.5) * size for n in range(len(labels)))
        frames = zip(labels, insets, strict=True)
        return Overlay.from_boxes((label, d, d, size - d, size - d) for label, d in frames)

    @classmethod
    def class_counts(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> ClassCounts:
        coverage = entry["summary"].get("class_coverage", {})
        labels = entry["summary"].get("labels", ())
        largest_first = sorted(labels, key=lambda number: -coverage.get(str(number), 0))
        return dict.fromkeys(largest_first, 1), sum(coverage.values())

    @classmethod
    def classes(cls, manifest: Manifest) -> dict[int, str]:
        names = class_names(manifest.class_map) or {1: UNNAMED_CLASS}
        has_background = manifest.options.get("empty") == "background"
        return {BACKGROUND: BACKGROUND_NAME} | names if has_background else names

    @classmethod
    def class_balance(cls, manifest: Manifest, entries: Sequence[Entry]) -> Tables:
        totals = Counter(n for entry in entries for n in entry["summary"].get("labels", ()))
        return {"patches": by_class_name(totals, cls.classes(manifest))}


def _most_central(mask: Array, labels: Sequence[int], patch: Patch) -> int:
    """Return the class nearest to the patch's centre.

    A patch that is centred on a feature gets that feature's class, not a larger neighbour's.
    """
    rows, cols = np.nonzero(np.isin(mask, labels))
    centre = (patch.window.height - 1) / 2
    nearest = np.argmin((rows - centre) ** 2 + (cols - centre) ** 2)
    return int(mask[rows[nearest], cols[nearest]])


def _table_safe_names(
    class_map: dict[str, int], options: ClassificationOptions, report: Report
) -> dict[str, int]:
    """Return the class map with names that the label tables can hold, or raise if one cannot."""
    safe_map: dict[str, int] = {}
    for name, class_id in class_map.items():
        # In multi mode a space separates the labels of a patch.
        safe_name = re.sub(r"\s+", "_", name) if options.mode == "multi" else name
        is_reserved = safe_name == BACKGROUND_NAME and options.empty == "background"
        if CONTROL_CHARACTER.search(safe_name) or is_reserved or safe_name in safe_map:
            problem = f"{name!r} cannot name a class in the label tables."
            raise RecipeError(problem + " Rename it in " + CLASSES_SETTING + ".")
        if safe_name != name:
            report.warn(f"Spaces separate a patch's labels, so '{name}' is written '{safe_name}'.")
        safe_map[safe_name] = class_id
    return safe_map


def _escape_formula(text: str) -> str:
    return f"'{text}" if FORMULA_START.match(text) else text


def _csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()

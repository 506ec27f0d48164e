"""The header of manifest.json: everything but the list of patches.

Each key is declared here once, with its type and the rule that a loaded value must meet. The keys
are those of mapcv, the tool whose dataset format Patchmill writes, except for the `Extension`
under `patchmill`.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..formats.json_schema import (
    BOOLEAN,
    COUNT,
    EXTENSION_KEY,
    INTEGER,
    NUMBER,
    OBJECT,
    TEXT,
    Field,
    JsonObject,
    Nested,
    NestedList,
    NestedMap,
    anything,
    in_range,
    is_safe_path,
    is_transform,
    list_of,
    malformed,
    map_of,
    object_with,
    of_type,
    optional,
)
from ..grid import Grid

PATCH_SIDE, RASTER_SIDE = in_range(1, 1 << 16, int), in_range(0, 1 << 40, int)
CLASS_IDS = map_of(in_range(0, 65_535, int))
WINDOW = list_of(INTEGER, 4)  # row, column, height, width
POINT = list_of(NUMBER, 2)
SKIPPED = map_of(object_with({"count": COUNT, "examples": list_of(TEXT)}))  # a Report as JSON
LIMITS = list_of(of_type(int, float))
SOURCE_NOTES = object_with(
    {
        "stretch": object_with({"min": LIMITS, "max": LIMITS}),
        "archive": object_with({"date": optional(TEXT)}),
    },
    sparse=True,
)


def _is_gap(row: Any) -> bool:
    """Return whether a value is a failed tile's window followed by its error message."""
    return type(row) is list and WINDOW(row[:4]) and list_of(TEXT, 1)(row[4:])


class SourceRecord(JsonObject):
    """One source of imagery."""

    name = Field[str](TEXT, required=True)
    source_type = Field[str](optional(TEXT), "")
    product_id = Field[str](optional(TEXT), "")
    bands = Field[list[str]](optional(list_of(TEXT)), [])
    dtype = Field[str](optional(TEXT), "")
    crs = Field[str](optional(TEXT), "")
    transform = Field[list[float]](optional(is_transform), [])
    patch_shape = Field[list[int]](optional(list_of(PATCH_SIDE, 0, 3, 4)), [])
    width = Field[int](optional(RASTER_SIDE), 0)
    height = Field[int](optional(RASTER_SIDE), 0)
    fingerprint = Field[dict[str, Any]](optional(OBJECT), {})  # its keys depend on source_type
    # This source's pixel size and offset, relative to the first source's grid.
    factor = Field[int](optional(NUMBER), 1)
    offset = Field[list[int]](optional(POINT), [0, 0])

    @property
    def grid(self) -> Grid | None:
        """The source's pixel grid. Its size is 0 where it was not recorded."""
        if not (self.transform and self.crs):
            return None
        a, b, c, d, e, f = self.transform
        return Grid(self.crs, (a, b, c, d, e, f), self.height, self.width)


class TargetRecord(JsonObject):
    """What the patches are labelled with. Empty in a dataset of images only."""

    class_map = Field[dict[str, int]](optional(CLASS_IDS), {})
    ignore_index = Field[int | None](optional(INTEGER))
    dtype = Field[str | None](optional(TEXT))  # of the masks
    labels = Field[dict[str, Any]](  # its keys depend on the kind of labels
        optional(object_with({"before": OBJECT, "after": OBJECT}, sparse=True)), {}
    )
    options = Field[dict[str, Any]](  # its keys depend on the task
        optional(object_with({"formats": list_of(TEXT)}, sparse=True)), {}
    )


class WriterRecord(JsonObject):
    """The file formats of the patches."""

    layout = Field[str | None](optional(TEXT))
    image_format = Field[str | None](optional(TEXT))
    jpg_quality = Field[int | None](optional(INTEGER))
    jpg_subsampling = Field[str | None](optional(TEXT))
    mask_format = Field[str | None](optional(TEXT))
    world_files = Field[bool](optional(BOOLEAN), False)
    stack_sources = Field[bool](optional(BOOLEAN), False)


class SamplerExtension(JsonObject):
    """The sampler's settings that mapcv lacks."""

    origin = Field[list[float] | None](optional(POINT))
    positions = Field[list[list[float]]](optional(list_of(POINT)), [])


class SamplerRecord(JsonObject):
    """The recipe's `sampler` block. Empty in a manifest of version 1."""

    patch_size = Field[int | None](optional(PATCH_SIDE))
    stride = Field[int | None](optional(COUNT))
    mode = Field[str](optional(TEXT), "grid")
    edge_strategy = Field[str | None](optional(TEXT))
    random_seed = Field[int | None](optional(of_type(int)))
    random_count = Field[int](optional(of_type(int)), 0)
    extension = Nested(SamplerExtension, key=EXTENSION_KEY)


class RegionRecord(JsonObject):
    """The file of the area's polygons. Empty if the area is a rectangle."""

    aoi_sha256 = Field[str | None](optional(TEXT))
    name_field = Field[str | None](optional(TEXT))
    layer = Field[str | None](anything)


class ImageryFingerprint(JsonObject):
    """Digests of the settings and files that one source's pixels come from."""

    rules = Field[str](TEXT, required=True)  # a digest of the settings that affect every pixel
    # By the digest of each input file: the window of the dataset that it can affect.
    parts = Field[dict[str, list[int]]](map_of(WINDOW), required=True)
    percentiles = Field[list[float] | None](optional(list_of(NUMBER)), required=True)


class ClassRecord(JsonObject):
    """The class IDs of a label set."""

    ids = Field[dict[str, int]](CLASS_IDS, required=True)  # by the value in the labels
    class_map = Field[dict[str, int]](CLASS_IDS, required=True)  # by class name


class LabelFingerprint(ClassRecord):
    """The digests and settings of one label set."""

    # The digest and the CRS of the annotated area's polygons.
    annotated = Field[list[str] | None](optional(list_of(optional(TEXT), 2)), required=True)
    stac = Field[dict[str, Any] | None](OBJECT)  # the year and the items of a STAC layer
    colours = Field[dict[str, str]](map_of(TEXT), {})  # its colours as #rrggbb, by class name
    # The rest are for vector labels only.
    features = Field[str | None](TEXT)  # a digest of the snapshot's rows
    ranked = Field[bool](BOOLEAN, False)  # `priority` decides which class is drawn on top
    under_features = Field[bool](BOOLEAN, False)  # only the pixels under features are annotated
    together = Field[bool](BOOLEAN, False)  # the parts of a multipart feature are one object
    shift = Field[list[float]](POINT, [])  # the metres east and north by which they were moved


class Fingerprints(JsonObject):
    """What an update compares with its own inputs, to find the patches that it must redo."""

    rules = Field[str](TEXT, required=True)  # a digest of the settings that affect every target
    transform = Field[dict[str, Any] | None](optional(OBJECT))  # the recipe's `transform` block
    anchors = Field[str](TEXT, required=True)  # a digest of the patch positions that are selected
    area_crs = Field[str | None](optional(TEXT), required=True)  # None without area polygons
    covered = Field[list[int]](WINDOW, required=True)  # the area's part of the grid
    is_grown = Field[bool](BOOLEAN, False)  # the grid was extended beyond the area
    imagery = NestedMap(ImageryFingerprint, required=True)  # by source name
    labels = NestedMap(LabelFingerprint, required=True)  # by recipe key
    imagery_settings = Field[str | None](TEXT)  # a digest that needs no access to the imagery


class ProgressRecord(JsonObject):
    """The progress of a run, from which it can be resumed."""

    chunks = Field[int](COUNT, 0, required=True)
    labelled = Field[int](COUNT, 0, required=True)  # patches that hold a label
    skipped = Field[dict[str, Any]](SKIPPED, {}, required=True)  # what the cutting left out


class Extension(JsonObject):
    """Patchmill's additions. Empty in a dataset that another tool made."""

    format = Field[int](anything, 1)  # `Manifest.load` checks it first
    version = Field[str](TEXT, "")  # of Patchmill
    # By source name: its stretch, warp, scales and so on, for which mapcv has no keys.
    source_notes = Field[dict[str, dict[str, Any]]](map_of(SOURCE_NOTES), {}, key="sources")
    input_digests = Field[dict[str, str]](OBJECT, {}, key="inputs")  # must match to resume
    fingerprints = Nested(Fingerprints, key="basis")  # what an update compares
    folders = Field[list[str]](list_of(is_safe_path), [])  # the subfolders that hold patch files
    skipped = Field[dict[str, Any]](SKIPPED, {})  # what the planning left out
    progress = Nested(ProgressRecord)
    credits = Field[list[str]](list_of(TEXT), [])  # the attributions of imagery and labels
    split = Field[dict[str, Any] | None](optional(OBJECT))  # the recipe's split settings
    gaps = Field[list[list[Any]]](list_of(_is_gap), [])  # each failed tile's window and problem
    # Only an update writes the keys below.
    next_patch = Field[int](COUNT, 0)
    next_annotation = Field[int](COUNT, 1)
    earlier_classes = NestedMap(ClassRecord)  # the last IDs of label sets now without classes
    updating = Field[bool](BOOLEAN, False)  # an update is committed, but not finished
    updated = Field[bool](BOOLEAN, False)  # the dataset has been updated at least once

    @property
    def is_from_run(self) -> bool:
        """Whether a Patchmill run cut the patches, and not another tool or a merge."""
        return Extension.input_digests.is_in(self)


class Header(JsonObject):
    """The top-level keys of manifest.json, except `patches`."""

    version = Field[int](anything, 1)  # `Manifest.load` checks it first
    mapcv_version = Field[str | None](anything)
    complete = Field[bool](optional(BOOLEAN), True)
    task = Field[str](optional(TEXT), "segmentation")
    sources = NestedList(SourceRecord)
    target = Nested(TargetRecord, nullable=True)
    writer = Nested(WriterRecord, nullable=True)
    sampler = Nested(SamplerRecord, nullable=True)
    region = Nested(RegionRecord, nullable=True)
    extension = Nested(Extension, key=EXTENSION_KEY)

    def check(self, path: Path, prefix: str = "") -> None:
        super().check(path, prefix)
        if self.extension.is_from_run or self.extension.fingerprints:
            self._check_run(path)

    def _check_run(self, path: Path) -> None:
        """Require the keys that a run always writes, and that a resume or an update relies on."""
        fingerprints = self.extension.fingerprints
        run_fields = Extension.input_digests, Extension.folders, Extension.source_notes
        fields = SourceRecord.bands, SourceRecord.dtype, SourceRecord.width, SourceRecord.height
        self.extension.require(path, f"{EXTENSION_KEY}.", *run_fields, Extension.progress)
        for index, source in enumerate(self.sources):
            source.require(path, f"sources[{index}].", *fields)
            if fingerprints and source.name not in fingerprints.imagery:
                raise malformed(path, f"{EXTENSION_KEY}.basis.imagery.{source.name}")

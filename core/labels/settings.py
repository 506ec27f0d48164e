"""The recipe's `labels` block, in its vector, raster and continuous variants.

`patchmill_only=True` marks a key that Patchmill adds to the recipe format of the mapcv package.
"""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..catalog.layers.registry import label_layers
from ..catalog.layers.settings import LayerSettings, collection_kind
from ..errors import RecipeError
from ..host import VectorRef
from ..settings.blocks import Block, Redo, Variants, required, setting
from ..settings.kinds import (
    POSITIVE,
    Boolean,
    Choice,
    KeyPath,
    Kind,
    ListOf,
    MapOf,
    Number,
    RasterPath,
    Text,
    VectorPath,
    integer,
)
from .classes import BACKGROUND_NAME, MAX_CLASSES, ClassChoice, normalise, table_from_choices
from .osm.settings import CLASS_FIELD, NAME, OsmSettings

UNDER_FEATURES = "features"  # as `annotated_area`: only the pixels under features are known
PER_FILE_KEYS = ("layer", "label_field", "buffer", "id_field", "crs", "encoding")
RASTER_VALUE = (
    "a value of the raster. Write its number, as in 4: forest, or its colour, as in '#00ff00'"
)
COLOUR = re.compile("#[0-9a-fA-F]{6}")
CLASS_ID = integer(0, MAX_CLASSES)
MAX_SHIFT = 10_000  # metres
IDS_BY_NAME = MapOf(integer(1, MAX_CLASSES), normalise, "a class name")


@dataclass(frozen=True)
class LabelRequirements:
    """What a task needs of its labels."""

    needs_objects: bool = False  # separate valid shapes rather than a mask
    has_boxes: bool = False  # whether a point could be given a box
    is_continuous: bool = False  # measurements rather than classes
    point_box: float | None = None  # the side, in pixels, of the square that a point becomes
    background: float = 0  # the value between features
    merges_classes: bool = False  # all classes give the same target


class ClassKind(Kind):
    """Parses one entry of `classes`."""

    def parse(self, value: Any, key_path: KeyPath) -> ClassChoice:
        if isinstance(value, dict):
            if not value or set(value) - {"id", "name"}:
                raise self.invalid(value, key_path)
            class_id, name = value.get("id"), value.get("name")
        elif isinstance(value, str) and not str(normalise(value)).isdecimal():
            class_id, name = None, value
        else:
            class_id, name = value, None
        return ClassChoice(
            None if class_id is None and name else int(CLASS_ID.parse(class_id, key_path)),
            None if name is None else Text().parse(name, key_path).strip(),
        )

    def dump(self, value: Any, folder: Path) -> Any:
        if value.name is None:
            return value.id
        return {key: part for key, part in value._asdict().items() if part is not None}

    def describe(self) -> str:
        return "an ID (0 is background), a name, or {id, name}"


class AnnotatedAreaKind(VectorPath):
    """Parses `annotated_area`: a vector file, or `UNDER_FEATURES`."""

    def parse(self, value: Any, key_path: KeyPath) -> Any:
        return value if value == UNDER_FEATURES else super().parse(value, key_path)

    def dump(self, value: Any, folder: Path) -> Any:
        return value if value == UNDER_FEATURES else super().dump(value, folder)

    def describe(self) -> str:
        return f"a vector file, or the word {UNDER_FEATURES}"


class ShiftKind(ListOf):
    """Parses `shift`. A shift of nothing is the same as none."""

    def __init__(self) -> None:
        super().__init__(Number(-MAX_SHIFT, MAX_SHIFT), unique=False)

    def parse(self, value: Any, key_path: KeyPath) -> Any:
        if not (isinstance(value, list) and len(value) == 2):
            raise self.invalid(value, key_path)
        metres = super().parse(value, key_path)
        return metres if any(metres) else None

    def describe(self) -> str:
        return "metres east and north, such as [2.5, -1]"


def _raster_value(key: Any) -> str | None:
    """Normalise a key of `classes` to an integer or #rrggbb. Return None if it is neither."""
    text = normalise(key) or ""
    if COLOUR.fullmatch(text):
        return text.lower()
    return str(int(text)) if text.removeprefix("-").isdecimal() else None


def _class_ids_setting() -> Any:
    text = "Fixed class IDs, by name. Other classes get unused IDs. An update fills this in."
    return setting(IDS_BY_NAME, text, patchmill_only=True)


def _renumber_setting() -> Any:
    text = "Class IDs, by name, that replace even those of an existing dataset when it is updated."
    return setting(IDS_BY_NAME, text, patchmill_only=True)


def _ignore_index_setting() -> Any:
    text = "The mask value where imagery or labels are missing. Null leaves them unmarked."
    return setting(integer(1, MAX_CLASSES), text, 255, nullable=True, title="Ignore value")


def _annotated_area_setting() -> Any:
    text = "Polygons inside which the labels are complete. Pixels outside are ignored."
    return setting(VectorPath(), text, patchmill_only=True)


def _crs_setting() -> Any:
    text = "The CRS to assume if the file's own is wrong or missing."
    return setting(Text(), text, patchmill_only=True, title="Assume CRS")


def _encoding_setting() -> Any:
    text = "The text encoding of a CSV file, or of a Shapefile that does not declare one."
    return setting(Text(), text, patchmill_only=True, title="Text encoding")


def _id_field_setting() -> Any:
    text = "An integer field to write as each annotation's `source_id`. Default: the feature ID."
    return setting(Text(), text, patchmill_only=True, title="ID field")


def _collection_setting(label_type: str) -> Any:
    text = "A STAC collection, which is read over the imagery instead of a file."
    kind = collection_kind(label_layers(label_type))
    return setting(kind, text, patchmill_only=True)


def _check_raster_source(labels: "RasterLabels | ContinuousLabels") -> None:
    if (labels.path is None) == (labels.collection is None):
        raise RecipeError("give either path or collection.")
    if labels.collection and (labels.crs or labels.nodata is not None or (labels.band or 1) > 1):
        raise RecipeError("band, nodata and crs apply to a file, not to a collection.")
    labels.check_layer_keys()


def _check_renumber(labels: "VectorLabels | RasterLabels") -> None:
    ids = labels.renumber or {}
    if len(set(ids.values())) < len(ids) or BACKGROUND_NAME in ids:
        raise RecipeError("renumber must give each class its own ID, and background none.")


def _check_ignore_index(labels: "VectorLabels | RasterLabels") -> None:
    if labels.ignore_index is None and (labels.annotated_area or labels.unmapped == "ignore"):
        raise RecipeError(
            "ignore_index cannot be null with annotated_area or with unmapped: ignore."
        )


@dataclass(frozen=True, kw_only=True)
class Buffer:
    """Gives lines and points a size on the ground. Polygons are never buffered."""

    line: float | None = setting(
        POSITIVE, "The full width of a line, in metres.", title="Width of lines (metres)"
    )
    point: float | None = setting(
        POSITIVE, "The diameter of a point, in metres.", title="Diameter of points (metres)"
    )
    field: str | None = setting(
        Text(),
        "A field with each feature's width. Where it is empty, `line` or `point` is used.",
        patchmill_only=True,
    )

    def __post_init__(self) -> None:
        if not (self.line or self.point or self.field):
            raise RecipeError("set at least one of line, point and field.")


@dataclass(frozen=True, kw_only=True)
class LabelLayer:
    """One of several label files. Later ones are drawn over earlier ones."""

    path: VectorRef = required(VectorPath(), "The vector file.")
    layer: str | None = setting(Text(), "The layer to read, if the file has several.")
    label_field: str | None = setting(Text(), "The field that holds the class.")
    class_: str | None = setting(Text(), "One class for all features, instead of a field.")
    buffer: Buffer | None = setting(Block(Buffer), "The size of lines and points.")
    id_field: str | None = _id_field_setting()
    crs: str | None = _crs_setting()
    encoding: str | None = _encoding_setting()

    @property
    def ref(self) -> VectorRef:
        return replace(self.path, layer=self.layer or self.path.layer, encoding=self.encoding)

    @property
    def fields(self) -> list[str]:
        """The fields that are read."""
        fields = self.label_field, self.buffer.field if self.buffer else None, self.id_field
        return [name for name in dict.fromkeys(fields) if name]


@dataclass(frozen=True, kw_only=True)
class VectorLabels:
    """Features from any vector file, in any CRS. This is the default type."""

    path: VectorRef | None = setting(
        VectorPath(), "The vector file, unless `files` or `osm` is set."
    )
    layer: str | None = setting(Text(), "The layer to read, if the file has several.")
    label_field: str | None = setting(
        Text(),
        "The field with the class or regression value. Without it, all features are class 1.",
    )
    class_name: str | None = setting(
        Text(), "The name of that class, if there is no `label_field`.", patchmill_only=True
    )
    files: tuple[LabelLayer, ...] | None = setting(
        ListOf(Block(LabelLayer), unique=False), "Several label files, instead of `path`."
    )
    osm: OsmSettings | None = setting(
        Block(OsmSettings), "Features from OpenStreetMap, selected by their tags."
    )
    classes: dict[str, ClassChoice] | None = setting(
        MapOf(ClassKind(), normalise),
        "Selects, merges and numbers the classes. By default, each value is a class.",
    )
    class_ids: dict[str, int] | None = _class_ids_setting()
    renumber: dict[str, int] | None = _renumber_setting()
    names: dict[str, str] | None = setting(
        MapOf(Text(), normalise),
        "Class names for the field's codes, if `classes` is not set. In QGIS, they come from "
        "the field's value map.",
        patchmill_only=True,
    )
    priority: tuple[str, ...] = setting(
        ListOf(Text(), allow_empty=True),
        "Classes that are drawn on top where features overlap, topmost first. By default, "
        "later features are on top.",
        (),
        patchmill_only=True,
        title="Classes that win overlaps",
    )
    unmapped: str = setting(
        Choice(
            "background",
            "ignore",
            "auto",
            titles={
                "background": "Background",
                "ignore": "Ignored",
                "auto": "Background; no class is ignored",
            },
        ),
        "How to treat features that have no class, or a class that is not in `classes`. With "
        "`auto`, the former are ignored and the latter are background.",
        "auto",
        patchmill_only=True,
        title="Skipped classes count as",
    )
    multipart: str = setting(
        Choice(
            "separate",
            "together",
            titles={"separate": "Separate objects", "together": "One object"},
        ),
        "Whether the disjoint parts of a feature are separate objects or one object.",
        "separate",
        patchmill_only=True,
        title="Parts that lie apart are",
    )
    without_width: str = setting(
        Choice("refuse", "skip", titles={"refuse": "Stop the run", "skip": "Skip"}),
        "Whether a line or point without a buffer stops the run or counts as background.",
        "refuse",
        patchmill_only=True,
        title="Lines and points without a width",
    )
    all_touched: bool = setting(
        Boolean(),
        "Fill every pixel that a shape touches, not only those whose centre is inside it.",
        False,
        title="Fill every pixel that is touched",
    )
    ignore_index: int | None = _ignore_index_setting()
    buffer: Buffer | None = setting(Block(Buffer), "The size of lines and points.")
    annotated_area: VectorRef | str | None = setting(
        AnnotatedAreaKind(),
        "Polygons inside which the labels are complete. Pixels outside are ignored. "
        "With `features`, only the pixels under features count as annotated.",
    )
    shift: tuple[float, float] | None = setting(
        ShiftKind(),
        "Moves the labels and their annotated area by these metres east and north, in the dataset "
        "only. The audit estimates them.",
        patchmill_only=True,
        title="Shift (metres east, north)",
        redo=Redo.TARGETS,
    )
    id_field: str | None = _id_field_setting()
    crs: str | None = _crs_setting()
    encoding: str | None = _encoding_setting()
    credit: str | None = setting(
        Text(),
        "The labels' attribution, for the dataset card.",
        patchmill_only=True,
        title="Credit",
    )

    def __post_init__(self) -> None:
        if [self.path, self.files, self.osm].count(None) != 2:
            raise RecipeError("give one of path, files and osm.")
        file_keys = [key for key in PER_FILE_KEYS if getattr(self, key)]
        if self.osm:
            if unused := [key for key in file_keys if key != "buffer"]:
                raise RecipeError(f"{unused[0]} applies to files, and cannot be used with osm.")
            width_field = self.buffer.field if self.buffer else None
            self.osm.check_compatible(self.classes or (), width_field)
        if self.files and file_keys:
            raise RecipeError(f"with files, set {file_keys[0]} in each entry of the list.")
        if any((layer.label_field is None) == (layer.class_ is None) for layer in self.files or ()):
            raise RecipeError("each of the files needs either a label_field or a class.")
        if self.class_name and (self.label_field or self.classes or not self.path):
            raise RecipeError("class_name is for one file, without label_field or classes.")
        if (self.classes or self.priority) and not self.has_classes:
            raise RecipeError("classes and priority need a label_field.")
        if self.renumber and not self.has_classes:
            raise RecipeError("renumber needs a label_field or a class_name.")
        if self.classes:
            table_from_choices(self.classes, is_raster=False)
        _check_renumber(self)
        _check_ignore_index(self)

    @property
    def has_classes(self) -> bool:
        return bool(self.label_field or self.class_name or self.files or self.osm)

    @property
    def shift_distance(self) -> float:
        return math.hypot(*self.shift or ())

    @property
    def layers(self) -> tuple[LabelLayer, ...]:
        if self.osm:  # the path is only a display name
            placeholder = VectorRef(Path(NAME))
            return (LabelLayer(path=placeholder, label_field=CLASS_FIELD, buffer=self.buffer),)
        if self.path is None:
            return self.files or ()
        keys = {key: getattr(self, key) for key in PER_FILE_KEYS}
        return (LabelLayer(path=self.path, class_=self.class_name, **keys),)


@dataclass(frozen=True, kw_only=True)
class RasterLabels(LayerSettings):
    """A raster of class values, on any grid and in any CRS, or land cover from a catalogue."""

    collection: str | None = _collection_setting("raster")
    path: str | None = setting(RasterPath(), "The raster file, unless `collection` is set.")
    band: int | None = setting(
        integer(1),
        "The band that holds the classes. By default, band 1 or the colours of an RGB file.",
        title="Band",
    )
    classes: dict[str, ClassChoice] | None = setting(
        MapOf(ClassKind(), _raster_value, RASTER_VALUE),
        "Selects, merges and numbers the classes. By default, each value found is a class.",
    )
    class_ids: dict[str, int] | None = _class_ids_setting()
    renumber: dict[str, int] | None = _renumber_setting()
    names: dict[str, str] | None = setting(
        MapOf(Text(), _raster_value, RASTER_VALUE),
        "Class names by value, if `classes` is not set. By default, they are read from the file.",
        patchmill_only=True,
    )
    nodata: int | None = setting(integer(), "Replaces the file's NoData value.", title="NoData")
    ignore_values: tuple[int, ...] = setting(
        ListOf(integer(), allow_empty=True),
        "Values besides NoData that mark unlabelled pixels.",
        (),
        title="Also ignored",
    )
    unmapped: str = setting(
        Choice("background", "ignore", titles={"background": "Background", "ignore": "Ignored"}),
        "How to treat values that are not in `classes`.",
        "background",
        title="Skipped classes count as",
    )
    resampling: str = setting(Choice("nearest"), "Classes are never interpolated.", "nearest")
    ignore_index: int | None = _ignore_index_setting()
    annotated_area: VectorRef | None = _annotated_area_setting()
    crs: str | None = _crs_setting()

    def __post_init__(self) -> None:
        _check_raster_source(self)
        if self.classes:
            table_from_choices(self.classes, is_raster=False)  # only validates; keys may be colours
            for value in (self.nodata, *self.ignore_values):
                if str(value) in self.classes:
                    raise RecipeError(f"{value} is both a class and nodata or an ignored value.")
        _check_renumber(self)
        _check_ignore_index(self)


@dataclass(frozen=True, kw_only=True)
class ContinuousLabels(LayerSettings):
    """A raster of measurements, or heights from a catalogue, for regression."""

    collection: str | None = _collection_setting("continuous")
    path: str | None = setting(RasterPath(), "The raster file, unless `collection` is set.")
    band: int = setting(integer(1), "The band that holds the values.", 1, title="Band")
    nodata: float | None = setting(
        Number(nan=True), "Replaces the file's NoData value.", title="NoData"
    )
    scale: float | None = setting(
        Number(),
        "Multiplies the stored values. If neither this nor `offset` is set, the file's are used.",
        title="Scale",
    )
    offset: float | None = setting(Number(), "Added to the values after scaling.", title="Offset")
    resampling: str = setting(
        Choice(
            "average",
            "nearest",
            titles={"average": "Averaged", "nearest": "Read at each pixel's centre"},
        ),
        "How to resample a raster that is finer than the imagery.",
        "average",
        patchmill_only=True,
        title="A finer raster is",
    )
    valid_min: float | None = setting(
        Number(), "Stored values below this count as unlabelled.", title="Lowest valid"
    )
    valid_max: float | None = setting(
        Number(), "Stored values above this count as unlabelled.", title="Highest valid"
    )
    annotated_area: VectorRef | None = _annotated_area_setting()
    crs: str | None = _crs_setting()

    def __post_init__(self) -> None:
        _check_raster_source(self)
        if self.scale == 0:
            raise RecipeError("scale cannot be 0.")
        low, high = self.valid_min, self.valid_max
        if low is not None and high is not None and low > high:
            raise RecipeError("valid_min is above valid_max.")


LabelSettings = VectorLabels | RasterLabels | ContinuousLabels
LABELS = Variants({"vector": VectorLabels, "raster": RasterLabels, "continuous": ContinuousLabels})

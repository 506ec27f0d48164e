"""The recipe's `labels` block, in its vector, raster and continuous variants."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import RecipeError
from ..host import VectorRef
from ..settings.blocks import Block, Variants, required, setting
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
from .classes import MAX_CLASSES, ClassChoice, normalise, table_from_choices
from .osm.settings import CLASS_FIELD, NAME, OsmSettings

UNDER_FEATURES = "features"  # as `annotated_area`: only the pixels under features are known
PER_FILE_KEYS = ("layer", "label_field", "buffer", "id_field", "crs", "encoding")
RASTER_VALUE = (
    "a value of the raster. Write its number, as in 4: forest, or its colour, as '#00ff00'"
)
COLOUR = re.compile("#[0-9a-fA-F]{6}")
CLASS_ID = integer(0, MAX_CLASSES)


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
    def parse(self, value: Any, key_path: KeyPath) -> Any:
        return value if value == UNDER_FEATURES else super().parse(value, key_path)

    def dump(self, value: Any, folder: Path) -> Any:
        return value if value == UNDER_FEATURES else super().dump(value, folder)

    def describe(self) -> str:
        return f"a vector file, or the word {UNDER_FEATURES}"


def _raster_value(key: Any) -> str | None:
    """Normalise a key of `classes` to an integer or #rrggbb. Return None if it is neither."""
    text = normalise(key) or ""
    if COLOUR.fullmatch(text):
        return text.lower()
    return str(int(text)) if text.removeprefix("-").isdecimal() else None


def _class_ids() -> Any:
    text = "IDs that classes keep, by name. Further classes get free ones. An update sets it."
    return setting(MapOf(integer(1, MAX_CLASSES), normalise, "a class name"), text, extension=True)


def _ignore_index() -> Any:
    text = "The mask value where imagery or labels are missing. With null they are not marked."
    return setting(integer(1, MAX_CLASSES), text, 255, nullable=True, title="Ignore value")


def _annotated_area() -> Any:
    text = "Polygons inside which the labels are complete. Outside them a mask is ignored."
    return setting(VectorPath(), text, extension=True)


def _crs() -> Any:
    text = "Replaces the CRS that the file states, or lacks."
    return setting(Text(), text, extension=True, title="Assume CRS")


def _encoding() -> Any:
    text = "The text encoding of a Shapefile that does not state it, or of a CSV file."
    return setting(Text(), text, extension=True, title="Text encoding")


def _id_field() -> Any:
    text = "A field of whole numbers that annotations give as `source_id`. Default: the feature ID."
    return setting(Text(), text, extension=True, title="ID field")


def _check_ignore_index(labels: "VectorLabels | RasterLabels") -> None:
    if labels.ignore_index is None and (labels.annotated_area or labels.unmapped == "ignore"):
        raise RecipeError("annotated_area and unmapped: ignore need an ignore_index.")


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
        "A field with each feature's own width; `line` and `point` fill gaps.",
        extension=True,
    )

    def __post_init__(self) -> None:
        if not (self.line or self.point or self.field):
            raise RecipeError("give line, point or field.")


@dataclass(frozen=True, kw_only=True)
class LabelLayer:
    """One of several label files. Later ones are drawn over earlier ones."""

    path: VectorRef = required(VectorPath(), "The file.")
    layer: str | None = setting(Text(), "The layer, in a file that has several.")
    label_field: str | None = setting(Text(), "The field that holds the class.")
    class_: str | None = setting(Text(), "One class for all its features, instead of a field.")
    buffer: Buffer | None = setting(Block(Buffer), "The size of its lines and points.")
    id_field: str | None = _id_field()
    crs: str | None = _crs()
    encoding: str | None = _encoding()

    @property
    def ref(self) -> VectorRef:
        return replace(self.path, layer=self.layer or self.path.layer, encoding=self.encoding)


@dataclass(frozen=True, kw_only=True)
class VectorLabels:
    """Features from any vector file, in any CRS. This is the default type."""

    path: VectorRef | None = setting(VectorPath(), "The file. Give this, `files` or `osm`.")
    layer: str | None = setting(Text(), "The layer, in a file that has several.")
    label_field: str | None = setting(
        Text(), "The field with the class, or the value for regression. Default: all are class 1."
    )
    files: tuple[LabelLayer, ...] | None = setting(
        ListOf(Block(LabelLayer), unique=False), "Several files at once."
    )
    osm: OsmSettings | None = setting(
        Block(OsmSettings), "Features from OpenStreetMap, by their tags."
    )
    classes: dict[str, ClassChoice] | None = setting(
        MapOf(ClassKind(), normalise), "Picks, merges and numbers the classes. Default: all values."
    )
    class_ids: dict[str, int] | None = _class_ids()
    names: dict[str, str] | None = setting(
        MapOf(Text(), normalise),
        "Class names for the field's codes, when `classes` is left out. In QGIS: its value map.",
        extension=True,
    )
    priority: tuple[str, ...] = setting(
        ListOf(Text(), allow_empty=True),
        "Classes that win where features overlap, strongest first. Otherwise the later one wins.",
        (),
        extension=True,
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
        "What a feature without a class, or of a class not in `classes`, counts as. With auto the "
        "first is ignored and the second is background.",
        "auto",
        extension=True,
        title="Skipped classes count as",
    )
    multipart: str = setting(
        Choice(
            "separate",
            "together",
            titles={"separate": "Separate objects", "together": "One object"},
        ),
        "Whether the parts of a feature that lie apart are separate objects, or one.",
        "separate",
        extension=True,
        title="Parts that lie apart are",
    )
    without_width: str = setting(
        Choice("refuse", "skip", titles={"refuse": "Stop the run", "skip": "Skip"}),
        "What a line or point without a buffer does: stop the run, or count as background.",
        "refuse",
        extension=True,
        title="Lines and points without a width",
    )
    all_touched: bool = setting(
        Boolean(),
        "Fill every pixel that a shape touches, not only centres inside it.",
        False,
        title="Fill every pixel that is touched",
    )
    ignore_index: int | None = _ignore_index()
    buffer: Buffer | None = setting(Block(Buffer), "The size of lines and points.")
    annotated_area: VectorRef | str | None = setting(
        AnnotatedAreaKind(),
        "Polygons inside which the labels are complete. Outside them a mask is ignored. "
        "`features` means only under the features themselves.",
    )
    id_field: str | None = _id_field()
    crs: str | None = _crs()
    encoding: str | None = _encoding()
    credit: str | None = setting(
        Text(), "The labels' credit, for the dataset card.", extension=True, title="Credit"
    )

    def __post_init__(self) -> None:
        if [self.path, self.files, self.osm].count(None) != 2:
            raise RecipeError("give one of path, files and osm.")
        file_keys = [key for key in PER_FILE_KEYS if getattr(self, key)]
        if self.osm:
            if unused := [key for key in file_keys if key != "buffer"]:
                raise RecipeError(f"{unused[0]} is for a file, and has no use with osm.")
            width_field = self.buffer.field if self.buffer else None
            self.osm.check_compatible(self.classes or (), width_field)
        if self.files and file_keys:
            raise RecipeError(f"with files, {file_keys[0]} goes inside each of them.")
        if any((layer.label_field is None) == (layer.class_ is None) for layer in self.files or ()):
            raise RecipeError("each of the files needs either a label_field or a class.")
        if (self.classes or self.priority) and not self.has_classes:
            raise RecipeError("classes and priority need a label_field.")
        if self.classes:
            table_from_choices(self.classes, is_raster=False)
        _check_ignore_index(self)

    @property
    def has_classes(self) -> bool:
        return bool(self.label_field or self.files or self.osm)

    @property
    def layers(self) -> tuple[LabelLayer, ...]:
        if self.osm:  # the path is only a display name
            placeholder = VectorRef(Path(NAME))
            return (LabelLayer(path=placeholder, label_field=CLASS_FIELD, buffer=self.buffer),)
        if self.path is None:
            return self.files or ()
        return (LabelLayer(path=self.path, **{key: getattr(self, key) for key in PER_FILE_KEYS}),)


@dataclass(frozen=True, kw_only=True)
class RasterLabels:
    """A raster of class values, on any grid and in any CRS."""

    path: str = required(RasterPath(), "The raster.")
    band: int | None = setting(
        integer(1),
        "The band that holds the classes. Default: the first, or an RGB file's colours.",
        title="Band",
    )
    classes: dict[str, ClassChoice] | None = setting(
        MapOf(ClassKind(), _raster_value, RASTER_VALUE),
        "Picks, merges and numbers the classes. Default: the values under the imagery.",
    )
    class_ids: dict[str, int] | None = _class_ids()
    names: dict[str, str] | None = setting(
        MapOf(Text(), _raster_value, RASTER_VALUE),
        "Class names, when `classes` is left out. Default: those in the file.",
        extension=True,
    )
    nodata: int | None = setting(integer(), "Replaces the file's NoData value.", title="NoData")
    ignore_values: tuple[int, ...] = setting(
        ListOf(integer(), allow_empty=True),
        "Further values that mean no label.",
        (),
        title="Also ignored",
    )
    unmapped: str = setting(
        Choice("background", "ignore", titles={"background": "Background", "ignore": "Ignored"}),
        "What a value not in `classes` counts as.",
        "background",
        title="Skipped classes count as",
    )
    resampling: str = setting(Choice("nearest"), "Classes are never interpolated.", "nearest")
    ignore_index: int | None = _ignore_index()
    annotated_area: VectorRef | None = _annotated_area()
    crs: str | None = _crs()

    def __post_init__(self) -> None:
        if self.classes:
            table_from_choices(self.classes, is_raster=False)  # only validates; keys may be colours
            for value in (self.nodata, *self.ignore_values):
                if str(value) in self.classes:
                    raise RecipeError(f"{value} is both a class and nodata or an ignored value.")
        _check_ignore_index(self)


@dataclass(frozen=True, kw_only=True)
class ContinuousLabels:
    """A raster of measurements, for regression."""

    path: str = required(RasterPath(), "The raster.")
    band: int = setting(integer(1), "The band that holds the values.", 1, title="Band")
    nodata: float | None = setting(
        Number(nan=True), "Replaces the file's NoData value.", title="NoData"
    )
    scale: float | None = setting(
        Number(),
        "A target is the stored value times this. Without it and `offset`: the file's.",
        title="Scale",
    )
    offset: float | None = setting(Number(), "Added after scaling.", title="Offset")
    resampling: str = setting(
        Choice(
            "average",
            "nearest",
            titles={"average": "Averaged", "nearest": "Read at each pixel's centre"},
        ),
        "A raster finer than the imagery is averaged, or read at each pixel's centre.",
        "average",
        extension=True,
        title="A finer raster is",
    )
    valid_min: float | None = setting(
        Number(), "Lower stored values are no label.", title="Lowest valid"
    )
    valid_max: float | None = setting(
        Number(), "Higher stored values are no label.", title="Highest valid"
    )
    annotated_area: VectorRef | None = _annotated_area()
    crs: str | None = _crs()

    def __post_init__(self) -> None:
        if self.scale == 0:
            raise RecipeError("scale cannot be 0.")
        low, high = self.valid_min, self.valid_max
        if low is not None and high is not None and low > high:
            raise RecipeError("valid_min is above valid_max.")


LabelSettings = VectorLabels | RasterLabels | ContinuousLabels
LABELS = Variants({"vector": VectorLabels, "raster": RasterLabels, "continuous": ContinuousLabels})

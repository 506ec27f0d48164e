"""The options of a prediction. This module loads without rasterio."""

from dataclasses import dataclass

from ..settings.blocks import setting
from ..settings.kinds import Boolean, Choice, Number, integer

NONE, UNIT, STATS = "none", "unit", "stats"
FLOATS = "floats"  # only for the baseline: the patches' values, with NaN for what is missing
NORMALIZE_TITLES = {NONE: "As in the patches", UNIT: "0 to 1", STATS: "Mean 0, deviation 1"}
RASTER_SUFFIXES, FEATURES_SUFFIX = (".tif", ".tiff"), ".gpkg"


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """Each setting is a flag, a keyword of `predict` and a parameter of the algorithm."""

    normalize: str | None = setting(
        Choice(*NORMALIZE_TITLES, titles=NORMALIZE_TITLES),
        "The values that the model expects: those of the patches (none), divided by the largest "
        "of their data type (unit), or standardised by the train split (stats). "
        "Default: what the model's metadata says.",
        title="The model expects values",
        advanced=False,
    )
    overlap: float = setting(
        Number(0, 0.9),
        "The share of a window that overlaps the next. Less is faster, but can show seams.",
        0.5,
        title="Overlap",
    )
    scores: bool = setting(
        Boolean(),
        "Write a band of probabilities for each class, instead of the classes.",
        False,
        title="Write probabilities",
    )
    logits: bool | None = setting(
        Boolean(),
        "Whether the model returns logits, which are turned into probabilities. "
        "Default: detected from its first results.",
        title="The model returns logits",
    )
    min_pixels: int = setting(
        integer(0, 100_000),
        "In the polygons of a class map, a region of fewer pixels joins its largest neighbour. "
        "An object's outline loses smaller specks and holes.",
        8,
        title="Smallest polygon (pixels)",
    )
    simplify: float = setting(
        Number(0, 100),
        "The distance in pixels by which the outline of a polygon may be simplified.",
        1.0,
        title="Simplify outlines (pixels)",
    )
    min_score: float = setting(
        Number(0, 1),
        "Objects with a lower score are left out.",
        0.25,
        title="Lowest score of an object",
    )
    max_iou: float = setting(
        Number(0, 1),
        "Of two boxes of one class that overlap by more, a YOLO model's less confident one is left "
        "out. A model with its own NMS ignores this.",
        0.7,
        title="Most overlap of two boxes (IoU)",
    )
    batch_size: int = setting(
        integer(1, 1024),
        "The number of windows that the model gets at once.",
        4,
        title="Batch size",
    )

"""The recipe's `sampler` and `writer` blocks, which the manifest records."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from ..errors import RecipeError
from ..settings.blocks import Redo, required, setting
from ..settings.kinds import FRACTION, Boolean, Choice, ListOf, LocalPath, Number, integer

MAX_PATCH_SIZE = 16_384
PAD_WITH_IMAGERY = "imagery"
FORMAT_ALIASES = {"jpeg": "jpg", "tiff": "tif", "geotiff": "tif"}
FORMAT_TITLES = {"png": "PNG", "jpg": "JPEG (lossy)", "tif": "GeoTIFF", "npy": "NumPy"}
MODES = {"grid": "A regular grid", "random": "At random", "features": "Around each feature"}
EDGE_STRATEGIES = {
    "pad": "Pad the patch",
    "drop": "Drop the patch",
    "shift": "Shift the patch inside",
}
PAD_MODES = {"zero": "Blank", "reflect": "Mirrored", PAD_WITH_IMAGERY: "The imagery that is there"}


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Where patches are cut, and which are kept."""

    # A setting's `redo` says what a dataset update must recompute when that setting changes.
    default_redo: ClassVar[Redo] = Redo.TARGETS

    patch_size: int = required(
        integer(1, MAX_PATCH_SIZE),
        "The side of a patch, in pixels.",
        title="Patch size (pixels)",
        advanced=False,
        redo=Redo.POSITIONS,
    )
    stride: int = setting(
        integer(0),
        "The step between patches, in pixels. 0 means the patch size.",
        0,
        title="Stride",
        advanced=False,
        redo=Redo.POSITIONS,
    )
    mode: str = setting(
        Choice(*MODES, titles=MODES),
        "Whether patches are cut on a regular grid, at random positions, or around each feature.",
        "grid",
        title="Placement",
        redo=Redo.POSITIONS,
    )
    edge_strategy: str = setting(
        Choice(*EDGE_STRATEGIES, titles=EDGE_STRATEGIES),
        "Whether a patch that extends past the edge is padded, dropped, or shifted inside.",
        "pad",
        title="At the edge",
        redo=Redo.POSITIONS,
    )
    pad_mode: str = setting(
        Choice(*PAD_MODES, titles=PAD_MODES),
        "What a patch shows beyond the area: black, its mirror image, or the imagery that is "
        "there. Boxes, instances and masks without an ignore value get black instead of imagery.",
        PAD_WITH_IMAGERY,
        title="Padding",
        redo=Redo.IMAGES,
    )
    max_empty_ratio: float | None = setting(
        FRACTION,
        "Drop a patch if a larger share of it has no imagery, padding included. The default is "
        "0.5 for classification, and 1 for the other tasks.",
        title="Max. missing share",
    )
    min_label_ratio: float = setting(
        FRACTION,
        "Drop a patch if a smaller share of it is labelled.",
        0.0,
        title="Min. labelled share",
    )
    random_seed: int = setting(
        integer(0),
        "The seed for random positions, and for the patches that background_ratio keeps.",
        42,
        title="Random seed",
        redo=Redo.SELECTION,
    )
    random_count: int = setting(
        integer(0),
        "The number of patches to sample in random mode.",
        100,
        title="Random patches",
        redo=Redo.POSITIONS,
    )
    drop_unannotated: bool = setting(
        Boolean(),
        "Drop a patch if every pixel of its mask has the ignore value.",
        False,
        patchmill_only=True,
        title="Drop patches that are all ignored",
    )
    background_ratio: float = setting(
        FRACTION,
        "The largest share of the kept patches that may have no label. Such patches are "
        "selected evenly across the area.",
        1.0,
        patchmill_only=True,
        title="Max. share without labels",
        redo=Redo.SELECTION,
    )
    origin: tuple[float, ...] | None = setting(
        ListOf(Number(), unique=False),
        "In grid mode, the x and y of a patch's corner, in the dataset's CRS. An update sets it.",
        patchmill_only=True,
        title="A patch's corner (x, y)",
        redo=Redo.POSITIONS,
    )
    positions: tuple[tuple[float, ...], ...] | None = setting(
        ListOf(ListOf(Number(), unique=False)),
        "In random mode, the x and y of each patch's corner, used instead of random "
        "positions. An update sets it.",
        patchmill_only=True,
        redo=Redo.POSITIONS,
    )

    def __post_init__(self) -> None:
        if self.positions and (self.mode != "random" or {*map(len, self.positions)} != {2}):
            raise RecipeError("positions is a list of [x, y], and needs the mode random.")
        if self.origin and (len(self.origin) != 2 or self.mode != "grid"):
            raise RecipeError("origin is two numbers, x and y, and needs the mode grid.")

    @property
    def step(self) -> int:
        return self.stride or self.patch_size


@dataclass(frozen=True, kw_only=True)
class Writer:
    """Where and how the files are written."""

    staging_dir: Path = required(LocalPath(), "The dataset's folder.")
    image_format: str | None = setting(
        Choice("png", "jpg", "npy", "tif", aliases=FORMAT_ALIASES, titles=FORMAT_TITLES),
        "The file format of the images. The default is png for 8-bit imagery with 1 or 3 bands, "
        "and otherwise tif.",
        title="Image format",
        advanced=False,
    )
    mask_format: str | None = setting(
        Choice("png", "npy", "tif", aliases=FORMAT_ALIASES, titles=FORMAT_TITLES),
        "The file format of the masks. The default is png, or tif for regression.",
        title="Mask format",
    )
    jpg_quality: int = setting(integer(1, 100), "The JPEG quality.", 95, title="JPEG quality")
    jpg_subsampling: str = setting(
        Choice("4:2:0", "4:4:4"),
        "Whether JPEG stores colour at half resolution (4:2:0) or at full resolution (4:4:4).",
        "4:2:0",
        title="JPEG colour",
    )
    world_files: bool = setting(
        Boolean(), "Write a world file beside each png and jpg.", False, title="Write world files"
    )
    footprints: bool = setting(
        Boolean(),
        "Write the outline of every patch to patches.geojson.",
        True,
        title="Write patches.geojson",
    )
    stack_sources: bool = setting(
        Boolean(), "Put all sources of a patch in one npy or tif file.", False
    )

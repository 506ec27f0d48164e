"""The recipe's `split` block.

`patchmill_only=True` marks a key that Patchmill adds to the recipe format of the mapcv package.
"""

from dataclasses import dataclass

from ..dataset.split_lists import DEFAULT_LABELED_RATIOS
from ..errors import RecipeError
from ..host import VectorRef
from ..settings.blocks import setting
from ..settings.kinds import FRACTION, Choice, ListOf, Number, Text, VectorPath, integer

BALANCED = "balanced"
MANUAL = "by hand"  # recorded as the strategy of a split by polygons
STRATEGIES = (BALANCED, "spatial", "stratified", "random", "region")


@dataclass(frozen=True, kw_only=True)
class SplitSettings:
    """How patches are divided into train, val and test. Omit for no split; `{}` uses defaults."""

    test_ratio: float = setting(
        FRACTION, "The share of patches for testing.", 0.2, title="Share for test"
    )
    val_ratio: float = setting(
        FRACTION,
        "The share of the remaining patches for validation.",
        0.1,
        title="Share of the rest for val",
    )
    labeled_ratios: tuple[float, ...] = setting(
        ListOf(Number(0, 1, exclusive_minimum=True), allow_empty=True),
        "Shares of train to list as labelled, for semi-supervised training.",
        DEFAULT_LABELED_RATIOS,
        title="Labelled shares",
    )
    seed: int = setting(
        integer(), "The random seed. The same seed gives the same lists.", 42, title="Seed"
    )
    strategy: str = setting(
        Choice(
            *STRATEGIES,
            titles={
                BALANCED: "Blocks, balanced by class",
                "spatial": "Blocks, at random",
                "stratified": "Single patches, by class",
                "random": "At random",
                "region": "By the area's polygons",
            },
        ),
        "How patches are assigned: in blocks that balance the classes, in random blocks, one by "
        "one by class or at random, or by whole regions.",
        BALANCED,
        title="Split",
        advanced=False,
    )
    block_size: int | None = setting(
        integer(1, 10**9),
        "The side of a spatial block in pixels. By default, it depends on the area and the gap.",
        title="Block size in pixels",
    )
    sample_limit: int | None = setting(
        integer(1), "Split only a sample of this many patches.", title="Split at most"
    )
    gap: float = setting(
        Number(0, 10**9),
        "The minimum distance between patches of two splits, in metres.",
        0.0,
        patchmill_only=True,
        title="Gap (metres)",
    )
    folds: int | None = setting(
        integer(2, 50),
        "Also divide train and val into this many spatial folds.",
        patchmill_only=True,
        title="Folds",
    )
    path: VectorRef | None = setting(
        VectorPath(),
        "Polygons that assign the patches in them to a split. The other patches go to the splits "
        "that no polygon names.",
        patchmill_only=True,
    )
    field: str = setting(
        Text(), "The polygons' field that says train, val or test.", "split", patchmill_only=True
    )

    @property
    def shares(self) -> tuple[float, float, float]:
        """The shares of train, val and test."""
        rest = 1 - self.test_ratio
        return rest * (1 - self.val_ratio), rest * self.val_ratio, self.test_ratio

    def __post_init__(self) -> None:
        if len({round(ratio, 6) for ratio in self.labeled_ratios}) < len(self.labeled_ratios):
            raise RecipeError("two labeled_ratios are so close that they would share a folder.")

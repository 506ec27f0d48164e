"""The recipe's `imagery` block with `type: stac_layer`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...catalog.layers.registry import STAC_LAYERS
from ...catalog.layers.settings import YEAR, LayerSettings, collection_kind
from ...errors import RecipeError, join_names
from ...grid import Grid
from ...host import Host
from ...raster.source import Profile
from ...settings.blocks import required, setting
from ...settings.kinds import ListOf, Text
from ..base import Imagery, Probe


@dataclass(frozen=True, kw_only=True)
class LayerImagery(LayerSettings, Imagery):
    """One year of a tiled STAC collection, as a mosaic. As the first source it needs a `region`."""

    is_slow_to_read = True
    needs_area = True
    identical_pair_error = "Before and after are the same year. Give each source its own year."

    collection: str = required(
        collection_kind(STAC_LAYERS), "The collection's ID.", title="Collection"
    )
    until: int | None = setting(
        YEAR, "The latest year to choose, if `year` is not set.", title="Or the latest until"
    )
    bands: tuple[str, ...] | None = setting(
        ListOf(Text()),
        "The bands, in output order. NAIP has red, green, blue and nir. Default: all.",
        title="Bands",
    )
    recorded_grid: Grid | None = None  # that of an existing dataset

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_layer_keys()
        layer = self.stac_layer
        if unknown := [name for name in self.bands or () if name not in layer.bands]:
            raise RecipeError(
                f"{layer.title} has no band '{unknown[0]}'. It has {join_names(layer.bands)}."
            )

    def allows_year(self, year: int) -> bool:
        return year == self.year if self.year else year <= (self.until or year)

    def probe(self, host: Host, output: Path) -> Probe:
        return Probe(needs_stretch=self.stac_layer.dtype != "uint8")

    def image_identity(self, profile: Profile) -> object:
        return profile.product_id

    def with_recorded_grid(self, fingerprint: dict[str, Any], grid: Grid) -> LayerImagery:
        return replace(self, recorded_grid=grid) if self.recorded else self

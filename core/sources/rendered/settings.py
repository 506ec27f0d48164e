"""What tiles and rendered layers share, and the `imagery` block with `type: rendered`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...errors import has_password
from ...settings.blocks import required, setting
from ...settings.kinds import FRACTION, Choice, Text, integer
from ...settings.secrets import Secret, secret_as_variable
from ..settings import Imagery, OpenContext

if TYPE_CHECKING:
    from .source import RenderedLayer


@dataclass(frozen=True, kw_only=True)
class WebImagery(Imagery):
    """Imagery of which a part can fail."""

    credit: str | None = setting(
        Text(), "The provider's credit, for the dataset card.", extension=True, title="Credit"
    )
    max_connections: int = setting(integer(1, 64), "Requests at once.", 16)
    policy: str = setting(
        Choice(
            "lenient",
            "strict",
            "ignore",
            titles={"lenient": "Go on, if they are few", "strict": "Stop", "ignore": "Go on"},
        ),
        "Stop if a chunk's failed tiles exceed `max_failed_ratio`; at the first; or never.",
        "lenient",
        title="If tiles fail",
    )
    max_failed_ratio: float = setting(
        FRACTION, "The share of a chunk that may fail.", 0.05, title="Most failed share"
    )

    @property
    def tolerance(self) -> float:
        """The share of a chunk that may fail."""
        return {"strict": 0, "lenient": self.max_failed_ratio, "ignore": 1}[self.policy]


@dataclass(frozen=True, kw_only=True, repr=False)  # a layer's source can hold a key
class RenderedImagery(WebImagery):
    """A layer or group as QGIS draws it, as RGB on the recipe's `grid`. It runs only in QGIS."""

    layer: str = required(
        Secret(), "A layer or group of the project by name, a file, or a source like `wms://...`."
    )
    max_connections: int = setting(integer(1, 64), "Parts drawn at once.", 4)

    def open(self, opening: OpenContext) -> RenderedLayer:
        from .source import RenderedLayer

        return RenderedLayer(self, opening)

    def without_secrets(self) -> RenderedImagery:
        is_address = "://" in self.layer or has_password(self.layer)
        return (
            replace(self, layer=secret_as_variable(self.layer, self.name, "layer"))
            if is_address
            else self
        )

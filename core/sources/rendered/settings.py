"""The `imagery` block with `type: rendered`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import has_password
from ...host import Host
from ...settings.blocks import Redo, required, setting
from ...settings.kinds import integer
from ...settings.secrets import Secret, secret_as_variable
from ..base import Probe, WebImagery


@dataclass(frozen=True, kw_only=True, repr=False)  # a layer's source can hold an API key
class RenderedImagery(WebImagery):
    """A layer or group as QGIS draws it, as RGB on the recipe's `grid`. It runs only in QGIS."""

    needs_qgis = True

    layer: str = required(
        Secret(),
        "The name of a layer or group in the project, a file, or a source like `wms://...`.",
    )
    max_connections: int = setting(
        integer(1, 64), "The number of tiles to render at once.", 4, redo=Redo.NOTHING
    )

    def probe(self, host: Host, output: Path) -> Probe:
        return Probe(host.layer_renderer(self.layer).info.grid.crs)

    def without_secrets(self) -> RenderedImagery:
        if "://" not in self.layer and not has_password(self.layer):
            return self
        return replace(self, layer=secret_as_variable(self.layer, self.name, "layer"))

"""A complete type of imagery in one module, for testing that the registry is all it needs."""

from dataclasses import dataclass

import numpy as np

from patchmill.core.formats.tiff import Band
from patchmill.core.grid import Grid
from patchmill.core.raster.source import Pixels, Profile, Source
from patchmill.core.settings.blocks import required, setting
from patchmill.core.settings.kinds import integer
from patchmill.core.settings.secrets import Secret
from patchmill.core.sources.base import Imagery
from patchmill.core.sources.registry import SOURCE_TYPES, SourceType

from .inputs import CRS, HEIGHT, TRANSFORM, WIDTH


@dataclass(frozen=True, kw_only=True)
class GradientImagery(Imagery):
    """One band whose values rise from column to column."""

    start: int = required(integer(1, 50), "The value of the first column.", title="First value")
    token: str | None = setting(Secret(), "A key that is not used.", title="Token")


class Gradient(Source):
    def __init__(self, settings, context):
        self._start = settings.start
        grid = Grid(CRS, TRANSFORM[:6], HEIGHT, WIDTH)
        fingerprint = {"start": settings.start}
        self.profile = Profile(
            grid, (Band("value"),), "uint16", None, "gradient", fingerprint, source_type="gradient"
        )

    def read(self, window):
        values = self.profile.new_array(window.shape)
        values[:] = self._start + np.arange(window.col, window.right)
        return Pixels(values, None)


def register(monkeypatch):
    entry = SourceType("A gradient", GradientImagery, Gradient)
    monkeypatch.setitem(SOURCE_TYPES, "gradient", entry)


def assert_first_patch_starts_at(dataset, start):
    np.testing.assert_array_equal(dataset[0]["image"][0], np.tile(start + np.arange(32), (32, 1)))

"""The program that a job runs in. It resolves references and talks to the user.

Layers that only the host can draw.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .errors import CancelledError, RecipeError
from .grid import Array, Grid


@dataclass(frozen=True)
class LayerInfo:
    """What is known of a layer or a group before it is drawn."""

    name: str
    fingerprint: dict[str, str]  # of the sources and the styles; it holds no secret
    grid: Grid  # its own pixels or, if it has none, its extent as one pixel
    has_pixels: bool
    credit: str | None
    remote_layers: tuple[str, ...]  # the names of its layers that come from one
    needs_margin: bool  # for resampling, symbols and collars; else a server is just asked for more
    warnings: tuple[str, ...]


class LayerRenderer(ABC):
    info: LayerInfo

    @abstractmethod
    def draw(self, grid: Grid, is_cancelled: Callable[[], bool]) -> tuple[Array, str | None]:
        """Return RGBA, bands last, on a north-up grid of square pixels. Any thread may call it.

        The grid is in the CRS of `sight`.

        A layer that fails gives a ServiceError. One that lacks only some of its tiles leaves them
        transparent, and the second value then says so.
        """


@dataclass(frozen=True)
class VectorRef:
    """A vector file, or a layer of the host, that `Features` can be read from."""

    path: Path
    layer: str | None = None
    encoding: str | None = None

    def __str__(self) -> str:
        return f"{self.path.name} ({self.layer})" if self.layer else self.path.name


@dataclass(frozen=True)
class Features:
    """The features of one layer, as plain Python values."""

    name: str
    crs: str | None
    wkb: Sequence[bytes | None]
    ids: Sequence[int | None]  # None for a feature that has not been saved yet
    columns: dict[str, Sequence[Any]]
    from_file: bool  # whether the referenced file alone would give these features again
    fields: Sequence[str] = ()  # all the layer's fields, not only those in `columns`

    def describe(self, index: int) -> str:
        number = self.ids[index]
        return f"{self.name} " + ("unsaved feature" if number is None else f"feature {number}")


CANCELLED = "Cancelled. Run the same job again to go on from where it was."


@dataclass(frozen=True, repr=False)  # a proxy's address can hold a password
class NetworkSettings:
    """What is left out comes from the environment, as with HTTPS_PROXY and REQUESTS_CA_BUNDLE."""

    proxy: str | None = None
    no_proxy: tuple[str, ...] = ()  # starts of URLs, or patterns of hosts
    ca_file: str | None = None

    def proxies_for(self, url: str) -> dict[str, str]:
        if not self.proxy:
            return {}
        host = urlsplit(url).hostname or ""
        is_direct = any(url.startswith(item) or fnmatch(host, item) for item in self.no_proxy)
        return dict.fromkeys(("http", "https"), "" if is_direct else self.proxy)


@dataclass(frozen=True)
class ProjectTransforms:
    """How a map converts coordinates."""

    crs: str | None = None
    user_operations: tuple[
        tuple[str, str, str], ...
    ] = ()  # by the user: source, target and PROJ string
    default_operations: tuple[tuple[str, str, str], ...] = ()  # what it takes for the other layers
    grid_folders: tuple[str, ...] = ()  # where its datum grids are
    ask_on_conflict: bool = (
        False  # whether to stop where the map and the direct transformation disagree
    )
    is_direct: bool = False  # whether the user chose the direct transformation


class Host:
    """The default host has no layers, shows nothing and never cancels.

    Only the thread that started the job calls these methods.
    """

    scheduler: str | None = None  # the address of a Dask cluster that is to do the work

    def read_features(self, ref: VectorRef, fields: Sequence[str]) -> Features | None:
        """Return the features of a reference, or None to have its file read with pyogrio."""
        return None

    def project_transforms(self) -> ProjectTransforms:
        """Return the map that labels and areas follow, unless the recipe states a transform."""
        return ProjectTransforms()

    def network(self) -> NetworkSettings:
        return NetworkSettings()

    def stored_login(self, auth_id: str) -> tuple[str, str] | None:
        """Return the name and password that QGIS keeps under an id; None outside QGIS."""
        return None

    def stored_headers(self, auth_id: str) -> dict[str, str]:
        """Return the headers that an authentication of QGIS's adds to a request."""
        raise RecipeError(
            f"Only QGIS can read the authentication {auth_id}. Run the recipe with "
            "patchmill:generate, or put imagery.headers in place of auth_id."
        )

    def layer_renderer(self, layer: str) -> LayerRenderer:
        raise RecipeError(
            "Only QGIS can draw a layer. Open its project, and run the recipe with "
            "patchmill:generate (for qgis_process: --PROJECT_PATH)."
        )

    def progress(
        self, done: int, total: int, seconds_left: float | None, unit: str = "patches"
    ) -> None:
        """Show that `done` of `total` things have been handled."""

    def is_cancelled(self) -> bool:
        return False

    def stop_if_cancelled(self) -> None:
        if self.is_cancelled():
            raise CancelledError(CANCELLED)


def format_progress(done: int, total: int, seconds_left: float | None, unit: str) -> str:
    left = "" if seconds_left is None else f", {_format_duration(seconds_left)} left"
    return f"{done:,} of {total:,} {unit}{left}"


def _format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"

"""The interface to the program that a job runs in, and the values that pass through it.

A host resolves layers and logins, supplies network settings, shows progress and can cancel.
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

CANCELLED = "Cancelled. Run the same job again to resume."

Operation = tuple[str, str, str]  # source CRS, target CRS and PROJ string


class Host:
    """The program that a job runs in, such as QGIS or a terminal.

    This base class has no layers, shows nothing and never cancels. Only the thread that started
    the job calls these methods, except for `show_wait`.
    """

    scheduler: str | None = None  # the address of a Dask scheduler to run the work on
    waits_out_outages = True  # False if nobody would see or cancel a wait of minutes

    def read_features(self, ref: VectorRef, fields: Sequence[str]) -> Features | None:
        """Return a layer's features, or None if its file should be read with pyogrio."""
        return None

    def project_transforms(self) -> ProjectTransforms:
        """Return the project's coordinate operations, which apply if the recipe sets none."""
        return ProjectTransforms()

    def network(self) -> NetworkSettings:
        return NetworkSettings()

    def stored_login(self, auth_id: str) -> tuple[str, str] | None:
        """Return the name and password that QGIS keeps under an id; None outside QGIS."""
        return None

    def stored_headers(self, auth_id: str) -> dict[str, str]:
        """Return the headers that a QGIS authentication configuration adds to a request."""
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
        """Show that `done` of `total` items are finished."""

    def show_wait(self, reason: str) -> None:
        """Show why the job is waiting for a service. Any thread may call this."""

    def is_cancelled(self) -> bool:
        return False

    def stop_if_cancelled(self) -> None:
        if self.is_cancelled():
            raise CancelledError(CANCELLED)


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
    from_file: bool  # whether reading the file without QGIS gives the same features
    fields: Sequence[str] = ()  # all the layer's fields, not only those in `columns`
    of_other_dates: Sequence[int] = ()  # the features that lie outside a site's own dates

    def describe(self, index: int) -> str:
        feature_id = self.ids[index]
        return f"{self.name} " + (
            "unsaved feature" if feature_id is None else f"feature {feature_id}"
        )


@dataclass(frozen=True)
class ProjectTransforms:
    """The coordinate operations of a QGIS project."""

    crs: str | None = None
    user_operations: tuple[Operation, ...] = ()  # chosen by the user
    default_operations: tuple[Operation, ...] = ()  # QGIS's choice where the user made none
    grid_folders: tuple[str, ...] = ()  # where the datum grids are
    ask_on_conflict: bool = False  # stop if the project and the direct transformation disagree
    is_direct: bool = False  # the user chose to transform straight to the imagery's CRS


@dataclass(frozen=True, repr=False)  # a proxy's address can hold a password
class NetworkSettings:
    """A proxy, which replaces HTTPS_PROXY, and certificates to trust besides the system's."""

    proxy: str | None = None
    no_proxy: tuple[str, ...] = ()  # URL prefixes, or glob patterns for hosts
    authorities: str = ""  # PEM text rather than a path, which a Dask worker may not see

    def proxies_for(self, url: str) -> dict[str, str]:
        """Return `proxies` for requests, in which '' forces a direct connection."""
        if not self.proxy:
            return {}
        host = urlsplit(url).hostname or ""
        is_direct = any(url.startswith(item) or fnmatch(host, item) for item in self.no_proxy)
        return dict.fromkeys(("http", "https"), "" if is_direct else self.proxy)


@dataclass(frozen=True)
class LayerInfo:
    """The metadata of a layer or layer group that is to be rendered."""

    name: str
    fingerprint: dict[str, str]  # of the sources and the styles; it holds no secret
    grid: Grid  # its native grid or, if it has none, its extent as one pixel
    has_pixels: bool  # whether it has a native grid
    credit: str | None  # the attribution text
    remote_layers: tuple[str, ...]  # the names of its layers that come from a server
    # Whether to render extra pixels around each window, for resampling, symbols or collars.
    needs_margin: bool
    warnings: tuple[str, ...]


class LayerRenderer(ABC):
    """A layer that only the host can render."""

    info: LayerInfo

    @abstractmethod
    def draw(self, grid: Grid, is_cancelled: Callable[[], bool]) -> tuple[Array, str | None]:
        """Render RGBA pixels, bands last, and return them with an error text or None. Thread-safe.

        `grid` is north-up, with square pixels, and in the CRS of `info.grid`. A layer that fails
        raises a ServiceError. If only some tiles fail, they are transparent and the text says so.
        """


def format_progress(done: int, total: int, seconds_left: float | None, unit: str) -> str:
    time_left = "" if seconds_left is None else f", {format_duration(seconds_left)} left"
    return f"{done:,} of {total:,} {unit}{time_left}"


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"

"""The program that a job runs in. It resolves references and talks to the user."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from urllib.parse import urlsplit

from .drawing import Drawing
from .errors import CancelledError, RecipeError
from .vectors import Features, VectorRef, read_file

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
class Project:
    """How a map converts coordinates."""

    crs: str | None = None
    chosen: tuple[tuple[str, str, str], ...] = ()  # by the user: source, target and PROJ string
    usual: tuple[tuple[str, str, str], ...] = ()  # what it takes for the other layers
    grid_folders: tuple[str, ...] = ()  # where its datum grids are
    asks: bool = False  # whether to stop where the map and the direct transformation disagree
    is_direct: bool = False  # whether the user chose the direct transformation


class Host:
    """The default host reads vectors from files, shows nothing and never cancels.

    Only the thread that started the job calls these methods.
    """

    scheduler: str | None = None  # the address of a Dask cluster that is to do the work

    def read_features(self, ref: VectorRef, fields: Sequence[str]) -> Features:
        return read_file(ref, fields)

    def project(self) -> Project:
        """Return the map that labels and areas follow, unless the recipe states a transform."""
        return Project()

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

    def drawing(self, layer: str) -> Drawing:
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


def progress_text(done: int, total: int, seconds_left: float | None, unit: str) -> str:
    left = "" if seconds_left is None else f", {_duration_text(seconds_left)} left"
    return f"{done:,} of {total:,} {unit}{left}"


def _duration_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"

"""Patchmill's exceptions, and helpers for their messages.

Every message names the cause and, where there is one, the remedy. Passwords are masked.
"""

import difflib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .remedies import map_message

RESUME_HINT = "What was finished is kept, so the same job can be run again."

PASSWORD_MASK = "***"  # nosec B105
QUOTED_VALUE = r"""'(?:\\.|[^'])*'\S*|"(?:\\.|[^"])*"\S*|\{[^}]*\}\S*"""
# Passwords in connection strings and URLs. The first group is the text before the password.
PASSWORD_PATTERNS = (
    re.compile(rf"((?:password|passwd|pwd)(?:\s*=\s*|%3D))(?:{QUOTED_VALUE}|\S+)", re.IGNORECASE),
    re.compile(r"(\b[a-z][a-z0-9+]+://[^\s/:@]*:)[^\s/]+(?=@)", re.IGNORECASE),
    re.compile(r"(\b(?:OCI|ODBC):[^\s/@]+/|\bgeor(?:aster)?:\w+[/,])[^\s@,]+", re.IGNORECASE),
)


class PatchmillError(Exception):
    """A failure that the user can understand from its message alone."""

    subject: str | None = None  # the recipe block that caused the error, such as "labels"

    def __str__(self) -> str:
        # GDAL's messages and layer names can contain a database connection string.
        return map_message(mask_passwords, super().__str__())


class RecipeError(PatchmillError):
    """A setting is missing, misspelt, out of range or in conflict with another."""


class InputError(PatchmillError):
    """Imagery, labels or an area cannot be read, or do not fit together."""


class DatasetError(PatchmillError):
    """A dataset or archive folder cannot be read or written."""


class EmptyError(PatchmillError):
    """The run would give no patches, labels or scenes; `allow_empty` accepts that."""


class ServiceError(PatchmillError):
    """A service cannot be reached, or its response cannot be used."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # of the HTTP response, if there was one


class PassingError(ServiceError):
    """Retrying did not help, but a later run may succeed, as after a network's sign-in page."""


class OutageError(PassingError):
    """The service or the network is unusable for now, whatever is requested."""


class StoppedError(PatchmillError):
    """A fetch stopped because every further scene would fail, as on a refused login."""


class CancelledError(PatchmillError):
    """The user stopped the run."""


@contextmanager
def error_subject(subject: str) -> Iterator[None]:
    """Set `subject` on an error that is raised in the block, unless it has one."""
    try:
        yield
    except PatchmillError as error:
        error.subject = error.subject or subject
        raise


def mask_passwords(text: str) -> str:
    for pattern in PASSWORD_PATTERNS:
        text = pattern.sub(rf"\1{PASSWORD_MASK}", text)
    return text


def has_password(text: str) -> bool:
    return any(pattern.search(text) for pattern in PASSWORD_PATTERNS)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Return ' Did you mean ...?' for the choice nearest to `name`, or '' if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def pluralize(count: int, noun: str) -> str:
    """Return '1 scene' or '2 scenes'."""
    plural = noun + ("es" if noun.endswith(("ch", "ss")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def join_names(names: Iterable[object], limit: int = 40) -> str:
    """Join names with commas for a message, and count those beyond `limit`."""
    texts = [str(name) for name in names]
    joined = ", ".join(texts[:limit]) or "none"
    return f"{joined} and {len(texts) - limit:,} more" if len(texts) > limit else joined


def ignore_library_warnings() -> None:
    """Hide Python warnings that do not concern the user.

    The filters are process-wide, so only the command line and qgis_process call this.
    """
    # rasterio hides these for its temporary rasters, but that is not thread-safe.
    warnings.filterwarnings(
        "ignore", "Dataset has no geotransform|.*Affine.identity", module="rasterio"
    )
    warnings.filterwarnings("ignore", "Best transformation is not available")  # from pyproj
    warnings.filterwarnings("ignore", module="pyogrio")  # about M values and unclosed rings

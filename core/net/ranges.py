"""Parts of one version of a remote file."""

import re

from ..errors import ServiceError
from ..remedies import OVERWRITE_OPTION
from .client import HttpResponse, TransientError, is_web_page

CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")


def stated_size(reply: HttpResponse) -> int | None:
    """Return the size of the whole file."""
    part = CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    stated = part[3] if part else reply.headers.get("Content-Length", "")
    return int(stated) if stated.isdecimal() else None


def version_of(reply: HttpResponse) -> tuple[int | None, str | None]:
    """Return what differs once the file has been replaced."""
    return stated_size(reply), reply.headers.get("ETag") or reply.headers.get("Last-Modified")


def check_part(reply: HttpResponse, start: int, size: int, title: str) -> None:
    """The part may end early where the file does."""
    part = CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    if not part:
        reject_web_page(reply.body, title)
    if not (part and int(part[1]) == start and int(part[2]) - start + 1 == len(reply.body) <= size):
        raise TransientError(f"{title} sent other bytes than those asked for")


def reject_web_page(start: bytes, title: str) -> None:
    if is_web_page(start):
        raise TransientError(f"{title} sent a web page or other XML in place of data")


def replaced_error(title: str) -> ServiceError:
    return ServiceError(
        f"{title} was replaced while it was being read. No patch holds its new pixels. "
        "Make the dataset again with " + OVERWRITE_OPTION + "."
    )

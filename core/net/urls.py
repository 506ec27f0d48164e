"""Addresses of files on servers. No message repeats one, since its login or query can be a key."""

import os
import re
from base64 import b64encode
from urllib.parse import parse_qs, unquote, urlsplit

from ..errors import RecipeError, join_names
from ..remedies import remedy

VARIABLE_PREFIX = "${PATCHMILL_"
# A recipe may come from a stranger, so it cannot ask for any other environment variable.
VARIABLE = re.compile(r"\$\{(PATCHMILL_[A-Z0-9_]+)\}")
REMOTE = re.compile(r"[A-Za-z][A-Za-z0-9+]+://|/vsi(curl|s3|gs|az|adls|oss|swift|hdfs|webhdfs)")
SUPPORTED_SCHEME = re.compile(r"(https?|s3)://", re.IGNORECASE)
URL_PARTS = re.compile(r"(\w+://)?(?:([^/?#]*)@)?([^?#]*)(?:\?([^#]*))?")
CREDENTIAL = re.compile(r"\|credential:(\w+)=[^|]*")  # as QGIS adds it to a layer's source
IGNORED_CREDENTIALS = {"AWS_NO_SIGN_REQUEST", "AWS_REGION", "AWS_DEFAULT_REGION"}


def expand_variables(text: str) -> str:
    """Replace each `${PATCHMILL_...}` with the value of that environment variable."""

    def lookup(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise RecipeError(
                f"The recipe has {match[0]} in place of something secret. Set that environment "
                "variable, or write the value in."
            )
        return value

    return VARIABLE.sub(lookup, text)


def is_url(path: str) -> bool:
    return bool(SUPPORTED_SCHEME.match(path)) or path.startswith(VARIABLE_PREFIX)


def parse_url(text: str) -> str | None:
    """Return the address that a URL or one of GDAL's names for it means; None for a local file."""
    text = text.strip()
    if text.startswith("file://") or not (REMOTE.search(text) or is_url(text)):
        return None
    if re.search(r"\sauthcfg=", text):
        raise RecipeError(
            "a stored authentication cannot be used for a remote raster. Write the login into the "
            "address, or for S3 set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if unused := sorted(set(CREDENTIAL.findall(text)) - IGNORED_CREDENTIALS):
        raise RecipeError(
            f"a layer's own {join_names(unused)} cannot be used. Set it as an environment variable"
            + remedy(cli="", algorithm=" (Options > System)")
            + ", and add the layer without it."
        )
    text = CREDENTIAL.sub("", text)
    if text.startswith("/vsicurl?"):
        text = parse_qs(text.partition("?")[2]).get("url", [""])[0]
    text = re.sub("^/vsis3(_streaming)?/", "s3://", re.sub("^/vsicurl(_streaming)?/", "", text))
    if VARIABLE_PREFIX not in text or not is_url(text):
        check_url(text)
    return text


def check_url(address: str) -> None:
    if not SUPPORTED_SCHEME.match(address):
        raise RecipeError(
            "only https://, http:// and s3:// addresses can be read, and no file inside an archive "
            "there. Download this one first."
        )
    try:
        parts = urlsplit(address)
        is_sound = parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise RecipeError(
            "the address has no proper host. In a password, write / as %2F, ? as %3F and # as %23."
        )
    if parts.scheme == "s3" and (parts.username or not parts.path.strip("/")):
        raise RecipeError("write s3://bucket/key, and put any login in the AWS_* variables.")


def split_url(address: str) -> tuple[str, str, str, str]:
    """Return the scheme with its slashes, the login, the host with the path, and the query."""
    if address.lower().startswith("s3://"):  # where ? and # are part of the name
        return "s3://", "", address[5:], ""
    scheme, login, place, query = next(URL_PARTS.finditer(address)).groups("")
    return scheme, login, place, query


def basic_auth_header(address: str) -> dict[str, str]:
    """Return the header for its `user:password@`."""
    parts = urlsplit(address)
    login = unquote(f"{parts.username}:{parts.password or ''}").encode()
    return {"Authorization": f"Basic {b64encode(login).decode()}"} if parts.username else {}


def public_url(address: str) -> str:
    scheme, _, place, _ = split_url(address)
    return scheme + place


def url_basename(address: str) -> str:
    return public_url(address).rstrip("/").rpartition("/")[2]

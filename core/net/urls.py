"""Parsing and checking URLs. Messages never quote a URL, since it can hold a secret."""

import os
import re
from base64 import b64encode
from urllib.parse import parse_qs, unquote, urlsplit

from ..errors import RecipeError, join_names
from ..remedies import remedy

VARIABLE_PREFIX = "${PATCHMILL_"
# A recipe may be untrusted, so it can read only the environment variables with this prefix.
VARIABLE = re.compile(r"\$\{(PATCHMILL_[A-Z0-9_]+)\}")
REMOTE = re.compile(r"[A-Za-z][A-Za-z0-9+]+://|/vsi(curl|s3|gs|az|adls|oss|swift|hdfs|webhdfs)")
SUPPORTED_SCHEME = re.compile(r"(https?|s3)://", re.IGNORECASE)
URL_PARTS = re.compile(r"(\w+://)?(?:([^/?#]*)@)?([^?#]*)(?:\?([^#]*))?")
# How the name of a query's parameter ends if its value is a secret.
SECRET_PARAMETER = "(sig|signature|token|key|credential)="  # nosec B105
CREDENTIAL = re.compile(r"\|credential:(\w+)=[^|]*")  # as QGIS adds it to a layer's source
IGNORED_CREDENTIALS = {"AWS_NO_SIGN_REQUEST", "AWS_REGION", "AWS_DEFAULT_REGION"}
TRUSTED_HOSTS_VARIABLE = "PATCHMILL_TRUSTED_HOSTS"
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def expand_variables(text: str) -> str:
    """Replace each `${PATCHMILL_...}` with the value of that environment variable."""

    def lookup(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise RecipeError(
                f"The recipe has {match[0]} in place of a secret. Set that environment "
                "variable, or put the value in the recipe."
            )
        return value

    return VARIABLE.sub(lookup, text)


def is_url(path: str) -> bool:
    return bool(SUPPORTED_SCHEME.match(path)) or path.startswith(VARIABLE_PREFIX)


def parse_url(text: str) -> str | None:
    """Convert a URL, /vsicurl/ path or /vsis3/ path to a plain URL; None for a local file."""
    text = text.strip()
    if text.startswith("file://") or not (REMOTE.search(text) or is_url(text)):
        return None
    if re.search(r"\sauthcfg=", text):
        raise RecipeError(
            "a stored authentication cannot be used for a remote raster. Write the login into the "
            "address, or for S3 set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if unsupported := sorted(set(CREDENTIAL.findall(text)) - IGNORED_CREDENTIALS):
        problem = f"a layer's own {join_names(unsupported)} cannot be used. "
        where = remedy(cli="", algorithm=" (Options > System)")
        advice = "Set it as an environment variable" + where + ", and add the layer without it."
        raise RecipeError(problem + advice)
    text = CREDENTIAL.sub("", text)
    if text.startswith("/vsicurl?"):
        text = parse_qs(text.partition("?")[2]).get("url", [""])[0]
    text = re.sub("^/vsis3(_streaming)?/", "s3://", re.sub("^/vsicurl(_streaming)?/", "", text))
    if VARIABLE_PREFIX not in text or not is_url(text):
        check_url(text)
    return text


def check_url(url: str) -> None:
    if not SUPPORTED_SCHEME.match(url):
        raise RecipeError(
            "only https://, http:// and s3:// addresses can be read, and no file inside an archive "
            "there. Download this one first."
        )
    try:
        parts = urlsplit(url)
        has_host = parts.hostname and parts.port != 0
    except ValueError:
        has_host = False
    if not has_host:
        raise RecipeError(
            "the address has no valid host. In a password, write / as %2F, ? as %3F and # as %23."
        )
    if parts.scheme == "s3" and (parts.username or not parts.path.strip("/")):
        raise RecipeError("write s3://bucket/key, and put any login in the AWS_* variables.")


def split_url(url: str) -> tuple[str, str, str, str]:
    """Return the scheme with its slashes, the login, the host with the path, and the query."""
    if url.lower().startswith("s3://"):  # in an S3 key, ? and # are ordinary characters
        return "s3://", "", url[5:], ""
    scheme, login, host_and_path, query = next(URL_PARTS.finditer(url)).groups("")
    return scheme, login, host_and_path, query


def basic_auth_header(url: str) -> dict[str, str]:
    """Return the Authorization header for a URL's `user:password@`, if it has one."""
    parts = urlsplit(url)
    login = unquote(f"{parts.username}:{parts.password or ''}").encode()
    return {"Authorization": f"Basic {b64encode(login).decode()}"} if parts.username else {}


def public_url(url: str) -> str:
    """Return the URL without its login and its query."""
    scheme, _, host_and_path, _ = split_url(url)
    return scheme + host_and_path


def url_basename(url: str) -> str:
    return public_url(url).rstrip("/").rpartition("/")[2]


def require_trusted(url: str, key: str, service: str) -> None:
    """Raise unless the URL in the setting `key` is on this machine or a trusted host.

    A recipe or request may be untrusted, so it must not decide where a login is sent.
    """
    trusted = (*LOCAL_HOSTS, *os.environ.get(TRUSTED_HOSTS_VARIABLE, "").replace(",", " ").split())
    if (host := urlsplit(url).hostname) not in trusted:
        raise RecipeError(
            f"{key} would send your login for {service} to {host}. "
            f"If you mean that, set the environment variable {TRUSTED_HOSTS_VARIABLE}={host}."
        )

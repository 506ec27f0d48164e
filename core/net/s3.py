"""Requests to S3 and to services like it, set up by the usual AWS_* variables."""

import configparser
import hashlib
import hmac
import os
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from ..errors import RecipeError

REQUESTER_PAYS = {"x-amz-request-payer": "requester"}
KEY_NAMES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
YES, NO = ("yes", "true", "on", "1"), ("no", "false", "off", "0")


class Credentials(NamedTuple):
    access_key: str
    secret: str
    session_token: str | None = None


def default_region() -> str:
    return _variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"


def default_credentials() -> Credentials | None:
    if _variable("AWS_NO_SIGN_REQUEST").lower() in YES:
        return None
    keys = Credentials(*map(_variable, KEY_NAMES))
    if keys.access_key and keys.secret:
        return keys
    return _keys_of(profile) if (profile := _variable("AWS_PROFILE")) else None


def object_url(address: str, region: str) -> str:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_S3_ENDPOINT").rstrip("/")
    if endpoint and "://" not in endpoint:
        endpoint = f"{'http' if _variable('AWS_HTTPS').lower() in NO else 'https'}://{endpoint}"
    if not endpoint and "." not in bucket:  # Amazon's certificate covers no further dots
        return f"https://{bucket}.s3.{region}.amazonaws.com/{quote(key)}"
    return f"{endpoint or f'https://s3.{region}.amazonaws.com'}/{quote(f'{bucket}/{key}')}"


def default_headers() -> Mapping[str, str]:
    return REQUESTER_PAYS if _variable("AWS_REQUEST_PAYER").lower() == "requester" else {}


def signed_headers(
    url: str, keys: Credentials, region: str, more: Mapping[str, str]
) -> dict[str, str]:
    """Return the headers of a GET, by AWS Signature Version 4."""
    parts, moment = urlsplit(url), f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}"
    no_body = hashlib.sha256().hexdigest()
    headers = {  # in the order of their names
        "host": parts.netloc,
        "x-amz-content-sha256": no_body,
        "x-amz-date": moment,
        **more,
    } | ({"x-amz-security-token": keys.session_token} if keys.session_token else {})
    names, lines = ";".join(headers), [f"{name}:{value}" for name, value in headers.items()]
    canonical = "\n".join(["GET", parts.path, "", *lines, "", names, no_body])
    scope = f"{moment[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    key = f"AWS4{keys.secret}".encode()
    for step in (*scope.split("/"), text):
        key = hmac.digest(key, step.encode(), "sha256")
    signature = (
        f"Credential={keys.access_key}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    )
    return headers | {"Authorization": f"AWS4-HMAC-SHA256 {signature}"}


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _keys_of(profile: str) -> Credentials | None:
    """A profile that logs in some other way has none, and public buckets need none."""
    path = Path(_variable("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials").expanduser()
    profiles = configparser.RawConfigParser(strict=False)
    try:
        profiles.read(path, "utf-8")
    except (configparser.Error, UnicodeError):
        raise RecipeError(f"AWS_PROFILE is set, but {path} is no file of AWS profiles.") from None
    keys = Credentials(*(profiles.get(profile, name.lower(), fallback="") for name in KEY_NAMES))
    return keys if keys.access_key and keys.secret else None

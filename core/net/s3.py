"""Requests to S3 and compatible services, configured by the standard AWS_* variables."""

import configparser
import hashlib
import hmac
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from ..errors import RecipeError
from .client import Auth, HttpRequest, HttpResponse

REQUESTER_PAYS = {"x-amz-request-payer": "requester"}
KEY_NAMES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
YES, NO = ("yes", "true", "on", "1"), ("no", "false", "off", "0")


class Credentials(NamedTuple):
    access_key: str
    secret: str
    session_token: str | None = None


class S3Access:
    """A bucket's credentials and region. Its requests share them, and update them if wrong."""

    def __init__(self) -> None:
        self.credentials = default_credentials()
        self.region = _getenv("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"


class S3Auth(Auth):
    """Turns one request's s3:// address into a URL, and signs it if there are credentials."""

    # One to correct the region, one to retry unsigned, and one so that `renew` sees the result.
    max_renewals = 3

    def __init__(self, access: S3Access) -> None:
        self._access = access
        self._credentials, self._region = access.credentials, access.region

    def sign(self, request: HttpRequest) -> HttpRequest:
        url, headers = object_url(request.url, self._region), {}
        if credentials := self._credentials:
            extra = REQUESTER_PAYS if _getenv("AWS_REQUEST_PAYER").lower() == "requester" else {}
            headers = signed_headers(url, credentials, self._region, extra)
        return replace(request, url=url, headers=headers)

    def renew(self, signed: HttpRequest, response: HttpResponse) -> bool:
        region = response.headers.get("x-amz-bucket-region", "")
        if response.status >= 300 and region != self._region and re.fullmatch("[a-z0-9-]+", region):
            self._region = self._access.region = region
            return True
        # Credentials that are stale, or meant for another service, must not block a public bucket.
        if response.status in (400, 403) and self._credentials:
            self._credentials = None
            return True
        if response.status < 300 and not self._credentials:  # the bucket is public
            self._access.credentials = None
        return False


def default_credentials() -> Credentials | None:
    """Return the credentials in the environment, or else those of the AWS profile."""
    if _getenv("AWS_NO_SIGN_REQUEST").lower() in YES:
        return None
    credentials = Credentials(*map(_getenv, KEY_NAMES))
    if not (credentials.access_key and credentials.secret):
        credentials = _read_profile(_getenv("AWS_PROFILE"))
    # A profile without keys (such as SSO) is not an error, since public buckets need none.
    return credentials if credentials.access_key and credentials.secret else None


def object_url(address: str, region: str) -> str:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    endpoint = _getenv("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_S3_ENDPOINT").rstrip("/")
    if endpoint and "://" not in endpoint:
        endpoint = f"{'http' if _getenv('AWS_HTTPS').lower() in NO else 'https'}://{endpoint}"
    if not endpoint and "." not in bucket:  # Amazon's certificate does not cover dotted names
        return f"https://{bucket}.s3.{region}.amazonaws.com/{quote(key)}"
    endpoint = endpoint or f"https://s3.{region}.amazonaws.com"
    return f"{endpoint}/{quote(bucket)}/{quote(key)}"


def signed_headers(
    url: str, credentials: Credentials, region: str, extra: Mapping[str, str]
) -> dict[str, str]:
    """Return the headers of a GET request, signed with AWS Signature Version 4."""
    parts, timestamp = urlsplit(url), f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}"
    body_hash = hashlib.sha256().hexdigest()
    headers = {  # sorted by name
        "host": parts.netloc,
        "x-amz-content-sha256": body_hash,
        "x-amz-date": timestamp,
        **extra,
    }
    if credentials.session_token:
        headers["x-amz-security-token"] = credentials.session_token
    names, lines = ";".join(headers), [f"{name}:{value}" for name, value in headers.items()]
    canonical = "\n".join(["GET", parts.path, "", *lines, "", names, body_hash])
    scope = f"{timestamp[:8]}/{region}/s3/aws4_request"
    request_hash = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{credentials.secret}".encode()
    for step in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n{request_hash}"):
        key = hmac.digest(key, step.encode(), "sha256")
    fields = f"Credential={credentials.access_key}/{scope}, SignedHeaders={names}"
    return headers | {"Authorization": f"AWS4-HMAC-SHA256 {fields}, Signature={key.hex()}"}


def _getenv(*names: str) -> str:
    """Return the first of these environment variables that is set, or ''."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _read_profile(profile: str) -> Credentials:
    """Read a profile of the shared credentials file; `[default]` if none is named."""
    path = Path(_getenv("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials").expanduser()
    profiles = configparser.RawConfigParser(strict=False)
    try:
        profiles.read(path, "utf-8")
    except (configparser.Error, UnicodeError):
        if not profile:  # without AWS_PROFILE, a damaged file must not block a public bucket
            return Credentials("", "")
        raise RecipeError(f"AWS_PROFILE is set, but {path} is not an AWS profile file.") from None
    section = profile or "default"
    return Credentials(*(profiles.get(section, name.lower(), fallback="") for name in KEY_NAMES))

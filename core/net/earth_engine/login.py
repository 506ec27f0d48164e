"""The login that Google's client has stored, and tokens for it."""

import json
import threading
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from ...errors import RecipeError, ServiceError, StoppedError
from ...remedies import pip_remedy
from ..client import Client, HttpRequest, HttpResponse, TransientError, is_web_page

TITLE, LOGIN_SERVICE = "Earth Engine", "Google's login service"
SCOPES = [f"https://www.googleapis.com/auth/{name}" for name in ("earthengine", "cloud-platform")]
HOW_TO_LOG_IN = (
    "Run `earthengine authenticate`, or set GOOGLE_APPLICATION_CREDENTIALS to the key file of a "
    "service account."
)


def import_ee() -> Any:
    try:
        return import_module("ee")
    except ImportError:
        raise RecipeError(
            f"{TITLE} needs the Python package earthengine-api. " + pip_remedy("earthengine-api")
        ) from None


class _TokenReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    data: bytes


class EarthEngineLogin:
    """Making one asks no service for a token."""

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._credentials, self.project = _stored_credentials()
        self._refusal: StoppedError | None = None

    def bearer(self, refused: str | None = None) -> str:
        """Return the Authorization header. `refused` is one that has just been denied."""
        from google.auth.exceptions import GoogleAuthError

        with self._lock:
            if self._refusal:
                raise self._refusal
            if not self._credentials.valid or refused == f"Bearer {self._credentials.token}":
                try:
                    self._credentials.refresh(self._send)
                except GoogleAuthError:  # its text can repeat what was sent
                    raise self.refused("it has expired or was revoked") from None
                except (TypeError, ValueError):
                    raise ServiceError(f"{LOGIN_SERVICE} sent no token") from None
            return f"Bearer {self._credentials.token}"

    def refused(self, detail: str, remedy: str = HOW_TO_LOG_IN) -> StoppedError:
        self._refusal = StoppedError(f"{TITLE} refused the login ({detail}). {remedy}")
        return self._refusal

    def _send(
        self, url: str, method: str = "GET", body: Any = None, headers: Any = None, **_: Any
    ) -> _TokenReply:
        """The transport of google-auth, so that our proxy, retries and cancel apply."""
        text = body.decode() if isinstance(body, bytes) else body or ""
        content: Any = (
            {"json": json.loads(text)} if text[:1] == "{" else {"form": dict(parse_qsl(text))}
        )
        call = HttpRequest(url, method, headers or {}, display_name=LOGIN_SERVICE, **content)
        reply = self._client.send(call, accept=(400, 401, 403), check=refuse_web_page)
        return _TokenReply(reply.status, reply.headers, reply.body)


def refuse_web_page(reply: HttpResponse) -> None:
    """Such a page is a proxy's or a gateway's, and says nothing about the login."""
    if is_web_page(reply.body):
        raise TransientError(f"{TITLE} sent a web page in place of data (HTTP {reply.status})")


def _stored_credentials() -> tuple[Any, str | None]:
    """Look where the client looks. Its own function would also go online, past our proxy."""
    oauth = import_ee().oauth
    import google.auth
    from google.oauth2.credentials import Credentials

    try:
        stored = oauth.get_credentials_arguments()
    except (OSError, ValueError, AttributeError):  # absent or damaged
        stored = {}
    try:
        credentials, home = (
            (Credentials(None, **stored), None)
            if stored.get("refresh_token")
            else google.auth.default(SCOPES)
        )
    except google.auth.exceptions.GoogleAuthError:
        raise RecipeError(f"{TITLE} needs a login, and none can be read. {HOW_TO_LOG_IN}") from None
    return credentials, stored.get("quota_project_id") or credentials.quota_project_id or home

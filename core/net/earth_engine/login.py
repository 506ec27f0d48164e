"""The credentials that Google's client has stored, and access tokens for them."""

import json
import threading
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from ...errors import RecipeError, ServiceError, StoppedError
from ...remedies import pip_remedy
from ..client import Auth, Client, HttpRequest, HttpResponse, is_web_page
from ..retry import TransientError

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


class _TokenResponse(NamedTuple):
    """A response in the form that google-auth expects."""

    status: int
    headers: Mapping[str, str]
    data: bytes


class EarthEngineLogin(Auth):
    """Adds a bearer token to requests. The first token is fetched on first use."""

    max_renewals = 1

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._credentials, self.project = _stored_credentials()
        self._failure: StoppedError | None = None
        self._tokens: set[str] = set()  # all that were sent

    def sign(self, request: HttpRequest) -> HttpRequest:
        with self._lock:
            if self._failure:
                raise self._failure
            if not self._credentials.valid:
                self._refresh()
            self._tokens.add(self._credentials.token)
            return replace(request, headers={**request.headers, "Authorization": self._bearer})

    def renew(self, signed: HttpRequest, response: HttpResponse) -> bool:
        if response.status != 401:
            return False
        with self._lock:  # another thread may have renewed it already
            if not self._failure and signed.headers["Authorization"] == self._bearer:
                self._refresh()
        return True

    def fail(self, detail: str, remedy: str = HOW_TO_LOG_IN) -> StoppedError:
        """Return the error for a refused login. Every later request raises it too."""
        self._failure = StoppedError(f"{TITLE} refused the login ({detail}). {remedy}")
        return self._failure

    def redact_tokens(self, text: str) -> str:
        with self._lock:
            for token in sorted(self._tokens, key=len, reverse=True):
                text = text.replace(token, "<redacted>")
        return text

    @property
    def _bearer(self) -> str:
        return f"Bearer {self._credentials.token}"

    def _refresh(self) -> None:
        from google.auth.exceptions import GoogleAuthError

        try:
            self._credentials.refresh(self._transport)
        except GoogleAuthError:  # its text can repeat what was sent
            raise self.fail("it has expired or was revoked") from None
        except (TypeError, ValueError):
            raise ServiceError(f"{LOGIN_SERVICE} sent no token") from None

    def _transport(
        self, url: str, method: str = "GET", body: Any = None, headers: Any = None, **_: Any
    ) -> _TokenResponse:
        """Send a request for google-auth, so that our proxy, retries and cancelling apply."""
        text = body.decode() if isinstance(body, bytes) else body or ""
        content: Any = (
            {"json": json.loads(text)} if text[:1] == "{" else {"form": dict(parse_qsl(text))}
        )
        request = HttpRequest(url, method, headers or {}, display_name=LOGIN_SERVICE, **content)
        response = self._client.send(request, accept=(400, 401, 403), check=reject_web_page)
        return _TokenResponse(response.status, response.headers, response.body)


def reject_web_page(response: HttpResponse) -> None:
    """Retry a web page: it comes from a proxy or a gateway, and says nothing about the login."""
    if is_web_page(response.body):
        raise TransientError(f"{TITLE} sent a web page in place of data (HTTP {response.status})")


def _stored_credentials() -> tuple[Any, str | None]:
    """Return the credentials and the project from where Google's client keeps them.

    The client's own function would also go online, bypassing our proxy.
    """
    oauth = import_ee().oauth
    import google.auth
    from google.oauth2.credentials import Credentials

    try:
        stored = oauth.get_credentials_arguments()
    except (OSError, ValueError, AttributeError):  # absent or damaged
        stored = {}
    try:
        credentials, default_project = (
            (Credentials(None, **stored), None)
            if stored.get("refresh_token")
            else google.auth.default(SCOPES)
        )
    except google.auth.exceptions.GoogleAuthError:
        raise RecipeError(f"{TITLE} needs a login, and none can be read. {HOW_TO_LOG_IN}") from None
    project = stored.get("quota_project_id") or credentials.quota_project_id or default_project
    return credentials, project

"""Requests to Earth Engine. The `ee` package builds the expressions, and `Client` sends them.

`ee.Initialize` is never called: it would replace the login and project of whatever else uses the
client in this process, and its requests can be neither cancelled nor given QGIS's proxy.
"""

import json
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl

from ..errors import RecipeError, ServiceError, StoppedError
from ..grid import Bounds
from ..remedies import pip_remedy
from .client import Auth, Client, HttpRequest, HttpResponse, is_web_page, redact_urls
from .retry import TransientError
from .urls import require_trusted

TITLE, LOGIN_SERVICE = "Earth Engine", "Google's login service"
SCOPES = [f"https://www.googleapis.com/auth/{name}" for name in ("earthengine", "cloud-platform")]
MACHINE_LOGIN_VARIABLE = "PATCHMILL_GEE_MACHINE_LOGIN"
HOW_TO_LOG_IN = (
    "Run `earthengine authenticate`, or set GOOGLE_APPLICATION_CREDENTIALS to the key file of a "
    f"service account. On a Google Cloud machine, {MACHINE_LOGIN_VARIABLE}=1 uses its own identity."
)
URL = "https://earthengine.googleapis.com"
OFFICIAL_URLS = (URL, "https://earthengine-highvolume.googleapis.com")
PROJECT_VARIABLE = "GEE_PROJECT"
STATUSES_WITH_REASON = (400, 401, 403, 404)  # their body says what is wrong
MAX_REASON_LENGTH = 500
HOW_TO_REGISTER = "Check that the project is registered for Earth Engine, and that you may use it."

_initialize_lock = threading.Lock()


class EarthEngineSession:
    """Sends Earth Engine requests for one login and project. Creating it needs no network."""

    def __init__(
        self, client: Client, url: str | None, project: str | None, setting_names: tuple[str, str]
    ) -> None:
        """`setting_names` are the recipe keys of `url` and `project`, for messages."""
        self._client, self.url = client, url or URL
        url_key, project_key = setting_names
        if self.url not in OFFICIAL_URLS:
            require_trusted(self.url, url_key, TITLE)
        self._login = _GoogleAuth(client)
        self._project = project or os.environ.get(PROJECT_VARIABLE) or self._login.project or ""
        if not re.fullmatch(r"[\w.:-]+", self._project, re.ASCII):
            raise RecipeError(
                f"{TITLE} needs the id of a Google Cloud project, like my-project. Set "
                f"{project_key} or the environment variable {PROJECT_VARIABLE}."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "ee"}

    @cached_property
    def ee(self) -> Any:
        """The `ee` module, with the service's list of functions loaded."""
        ee = _import_ee()
        from googleapiclient.errors import Error

        with _initialize_lock:
            with suppress(ee.EEException):  # succeeds if `ee` is already initialized
                ee.ApiFunction.initialize()
                return ee
            try:
                ee.data.initialize(
                    cloud_api_base_url=self.url, project=self._project, http_transport=self
                )
                ee.ApiFunction.initialize()
            except (Error, KeyError, AttributeError):
                raise ServiceError(f"{self.url} does not describe itself as {TITLE}") from None
            finally:
                ee.data.reset()
        return ee

    def request(self, uri: str, method: str = "GET", headers: Any = None, **_: Any) -> Any:
        """Send a request for Google's client, which expects the interface of httplib2."""
        from httplib2 import Response

        request = HttpRequest(uri, method, headers or {}, display_name=TITLE)
        response = self._send(request, _require_json)
        return Response({"status": response.status}), response.body

    def images(self, collection: str, bounds: Bounds) -> Any:
        """Return the images of a collection that intersect a lon/lat bounding box."""
        box = self.ee.Geometry.Rectangle(list(map(float, bounds)), geodesic=False)
        return self.ee.ImageCollection(collection).filterBounds(box)

    def compute_value(self, expression: Any) -> Any:
        return self.post("value:compute", expression).json().get("result")

    def post(
        self,
        method: str,
        expression: Any,
        check: Callable[[HttpResponse], None] | None = None,
        **fields: Any,
    ) -> HttpResponse:
        """Call a method of the REST API. `check` validates a response that is not JSON."""
        url = f"{self.url}/v1/projects/{self._project}/{method}"
        body = {"expression": self.ee.serializer.encode(expression), **fields}
        headers = {"X-Goog-User-Project": self._project}
        request = HttpRequest(url, "POST", headers, body, display_name=TITLE)
        return self._send(request, check or _require_json)

    def _send(self, request: HttpRequest, check: Callable[[HttpResponse], None]) -> HttpResponse:
        def check_success(response: HttpResponse) -> None:
            if response.status < 300:
                _reject_web_page(response)
                check(response)

        response = self._client.send(
            request, auth=self._login, accept=STATUSES_WITH_REASON, check=check_success
        )
        if response.status < 300:
            return response
        reason = self._error_reason(response)
        if response.status == 401:
            raise self._login.record_refusal("HTTP 401")
        if response.status == 403 and reason:
            raise self._login.record_refusal(reason, HOW_TO_REGISTER)
        message = f"{TITLE} answered HTTP {response.status}"
        raise ServiceError(f"{message}: {reason}" if reason else message, response.status)

    def _error_reason(self, response: HttpResponse) -> str:
        """Return the service's own message, since only it knows which band or asset is wrong."""
        try:
            text = str(json.loads(response.body)["error"]["message"])
        except (ValueError, KeyError, TypeError):
            return ""
        return redact_urls(self._login.redact_tokens(text))[:MAX_REASON_LENGTH].rstrip(". ")


class _GoogleAuth(Auth):
    """Adds a bearer token to requests. The first token is fetched on first use."""

    max_renewals = 1

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._credentials, self.project = _stored_credentials(self._transport)
        self._failure: StoppedError | None = None
        self._tokens: set[str] = set()  # every token used, for redacting messages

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

    def record_refusal(self, detail: str, remedy: str = HOW_TO_LOG_IN) -> StoppedError:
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
        except GoogleAuthError:  # its message can contain the credentials
            raise self.record_refusal("it has expired or was revoked") from None
        except (TypeError, ValueError):
            raise ServiceError(f"{LOGIN_SERVICE} sent no token") from None

    def _transport(
        self, url: str, method: str = "GET", body: Any = None, headers: Any = None, **_: Any
    ) -> Any:
        """Send a request for google-auth, so that our proxy, retries and cancelling apply."""
        text = body.decode() if isinstance(body, bytes) else body or ""
        data, form = (json.loads(text), None) if text[:1] == "{" else (None, dict(parse_qsl(text)))
        request = HttpRequest(url, method, headers or {}, data, form, display_name=LOGIN_SERVICE)
        response = self._client.send(request, accept=(400, 401, 403), check=_reject_web_page)
        return SimpleNamespace(status=response.status, headers=response.headers, data=response.body)


def _reject_web_page(response: HttpResponse) -> None:
    """Raise a TransientError for a web page, which comes from a proxy and not from Google."""
    if is_web_page(response.body):
        raise TransientError(f"{TITLE} sent a web page in place of data (HTTP {response.status})")


def _stored_credentials(transport: Any) -> tuple[Any, str | None]:
    """Return the credentials and the project that the `ee` package would use.

    Its own lookup is not used, because that makes requests which bypass our proxy.
    """
    oauth = _import_ee().oauth
    import google.auth
    from google.auth._cloud_sdk import get_application_default_credentials_path as gcloud_file
    from google.oauth2.credentials import Credentials

    try:
        stored = oauth.get_credentials_arguments()
    except (OSError, ValueError, AttributeError):  # absent or damaged
        stored = {}
    key_file = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or gcloud_file()
    no_login = RecipeError(f"{TITLE} needs a login, and none can be read. {HOW_TO_LOG_IN}")
    try:
        if stored.get("refresh_token"):
            credentials, default_project = Credentials(None, **stored), None
        elif Path(key_file).is_file():
            credentials, default_project = google.auth.default(SCOPES, transport)
        elif os.environ.get(MACHINE_LOGIN_VARIABLE) == "1":
            # Without a file, Google's lookup contacts the cloud's metadata server.
            credentials, default_project = google.auth.default(SCOPES)
        else:
            raise no_login
    except google.auth.exceptions.GoogleAuthError:
        raise no_login from None
    project = stored.get("quota_project_id") or credentials.quota_project_id or default_project
    return credentials, project


def _import_ee() -> Any:
    try:
        return import_module("ee")
    except ImportError:
        raise RecipeError(
            f"{TITLE} needs the Python package earthengine-api. " + pip_remedy("earthengine-api")
        ) from None


def _require_json(response: HttpResponse) -> None:
    try:
        response.json()
    except ServiceError:
        raise TransientError(f"the response from {TITLE} is damaged") from None

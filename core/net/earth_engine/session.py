"""Requests to Earth Engine. Google's client builds the expressions, and ours sends them.

`ee.Initialize` is never called: it would replace the login and project of whatever else uses the
client in this process, and its requests can be neither cancelled nor given QGIS's proxy.
"""

import json
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from ...errors import RecipeError, ServiceError
from ...grid import Bounds
from ..client import Client, HttpRequest, HttpResponse, redact_urls
from ..retry import TransientError
from ..trust import require_trusted
from .login import TITLE, EarthEngineLogin, import_ee, reject_web_page

URL = "https://earthengine.googleapis.com"
OFFICIAL_URLS = (URL, "https://earthengine-highvolume.googleapis.com")
PROJECT_VARIABLE = "GEE_PROJECT"
STATUSES_WITH_REASON = (400, 401, 403, 404)  # their body says what is wrong
MAX_REASON_LENGTH = 500
HOW_TO_REGISTER = "Check that the project is registered for Earth Engine, and that you may use it."

_initialize_lock = threading.Lock()


class EarthEngineSession:
    """A login and a project. Creating one sends no request."""

    def __init__(
        self, client: Client, url: str | None, project: str | None, keys: tuple[str, str]
    ) -> None:
        """`keys` names the settings that hold `url` and `project`, for messages."""
        self._client, self.url = client, url or URL
        url_key, project_key = keys
        if self.url not in OFFICIAL_URLS:
            require_trusted(self.url, url_key, TITLE)
        self._login = EarthEngineLogin(client)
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
        ee = import_ee()
        from googleapiclient.errors import Error

        with _initialize_lock:
            with suppress(ee.EEException):  # succeeds if it has the list, or can get it itself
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

    def images(self, collection: str, degrees: Bounds) -> Any:
        """Return the images of a collection that intersect a box."""
        box = self.ee.Geometry.Rectangle(list(map(float, degrees)), geodesic=False)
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
                reject_web_page(response)
                check(response)

        response = self._client.send(
            request, auth=self._login, accept=STATUSES_WITH_REASON, check=check_success
        )
        if response.status < 300:
            return response
        reason = self._error_reason(response)
        if response.status == 401:
            raise self._login.fail("HTTP 401")
        if response.status == 403 and reason:
            raise self._login.fail(reason, HOW_TO_REGISTER)
        message = f"{TITLE} answered HTTP {response.status}"
        raise ServiceError(f"{message}: {reason}" if reason else message, response.status)

    def _error_reason(self, response: HttpResponse) -> str:
        """Return the service's own message, since only it knows which band or asset is wrong."""
        try:
            text = str(json.loads(response.body)["error"]["message"])
        except (ValueError, KeyError, TypeError):
            return ""
        return redact_urls(self._login.redact_tokens(text))[:MAX_REASON_LENGTH].rstrip(". ")


def _require_json(response: HttpResponse) -> None:
    try:
        response.json()
    except ServiceError:
        raise TransientError(f"the reply of {TITLE} is damaged") from None

"""Having Earth Engine compute. Google's client writes the expressions, and ours sends them.

`ee.Initialize` is never called: it would replace the login and project of whatever else uses the
client in this process, and its calls can be neither cancelled nor given QGIS's proxy.
"""

import json
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...errors import RecipeError, ServiceError
from ...grid import Bounds
from ..client import Client, HttpRequest, HttpResponse, TransientError, redact_urls
from ..trust import require_trusted
from .login import TITLE, EarthEngineLogin, import_ee, refuse_web_page

URL = "https://earthengine.googleapis.com"
OFFICIAL_URLS = (URL, "https://earthengine-highvolume.googleapis.com")
PROJECT_VARIABLE = "GEE_PROJECT"
EXPLAINED = (400, 401, 403, 404)  # the body of these says what is wrong
LONGEST_REASON = 500
HOW_TO_REGISTER = "Check that the project is registered for Earth Engine, and that you may use it."

_loading = threading.Lock()


class EarthEngineSession:
    """Making one asks no service. `keys` names the settings of the address and the project."""

    def __init__(
        self, client: Client, url: str | None, project: str | None, keys: tuple[str, str]
    ) -> None:
        self._client, self.url = client, url or URL
        if self.url not in OFFICIAL_URLS:
            require_trusted(self.url, keys[0], TITLE)
        self._login = EarthEngineLogin(client)
        self._project = project or os.environ.get(PROJECT_VARIABLE) or self._login.project or ""
        if not re.fullmatch(r"[\w.:-]+", self._project, re.ASCII):
            raise RecipeError(
                f"{TITLE} needs the id of a Google Cloud project, like my-project. Set {keys[1]} "
                f"or the environment variable {PROJECT_VARIABLE}."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "ee"}

    @cached_property
    def ee(self) -> Any:
        """The client, once it knows the service's functions."""
        ee = import_ee()
        from googleapiclient.errors import Error

        with _loading:
            with suppress(ee.EEException):  # unless it has them already, or can get them itself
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
        """The client's transport, in the manner of httplib2."""
        from httplib2 import Response

        reply = self._send(HttpRequest(uri, method, headers or {}), _require_json)
        return Response({"status": reply.status}), reply.body

    def images(self, collection: str, degrees: Bounds) -> Any:
        """Return the images of a collection that touch a box."""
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
        """`check` judges a reply that is not meant to be JSON."""
        url = f"{self.url}/v1/projects/{self._project}/{method}"
        body = {"expression": self.ee.serializer.encode(expression), **fields}
        call = HttpRequest(url, "POST", {"X-Goog-User-Project": self._project}, body)
        return self._send(call, check or _require_json)

    def _send(self, call: HttpRequest, check: Callable[[HttpResponse], None]) -> HttpResponse:
        def judge(reply: HttpResponse) -> None:
            if reply.status < 300:
                refuse_web_page(reply)
                check(reply)

        bearer = None
        for _ in range(2):  # a token that is denied is renewed once
            bearer = self._login.bearer(refused=bearer)
            signed = replace(
                call, headers={**call.headers, "Authorization": bearer}, display_name=TITLE
            )
            reply = self._client.send(signed, accept=EXPLAINED, check=judge)
            if reply.status < 300:
                return reply
            if reply.status != 401:
                break
        reason = _reason(reply, bearer or "")
        if reply.status == 401:
            raise self._login.refused("HTTP 401")
        if reply.status == 403 and reason:
            raise self._login.refused(reason, HOW_TO_REGISTER)
        answer = f"{TITLE} answered HTTP {reply.status}"
        raise ServiceError(f"{answer}: {reason}" if reason else answer, reply.status)


def _require_json(reply: HttpResponse) -> None:
    try:
        reply.json()
    except ServiceError:
        raise TransientError(f"the reply of {TITLE} is damaged") from None


def _reason(reply: HttpResponse, bearer: str) -> str:
    """Only the service can say which band or asset is wrong, so its words are passed on."""
    try:
        text = str(json.loads(reply.body)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return ""
    text = text.replace(bearer.removeprefix("Bearer "), "<redacted>")
    return redact_urls(text)[:LONGEST_REASON].rstrip(". ")

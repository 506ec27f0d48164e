"""Asking through a proxy. It answers and fails as `Connections` does."""

from __future__ import annotations

import ssl
from collections.abc import Iterator
from http.client import IncompleteRead
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.utils import select_proxy
from urllib3 import Timeout, exceptions

from .connections import CHUNK_BYTES, Answer, ProxyError, Question


def proxy_for(url: str, chosen: dict[str, str]) -> str | None:
    """The environment decides what `chosen` leaves open."""
    with requests.Session() as session:
        found = session.merge_environment_settings(url, chosen, True, True, None)
    proxy = select_proxy(url, found["proxies"])
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class Proxied:
    def __init__(self, proxy: str, trusted: str, connections: int) -> None:
        options: Any = {"ca_cert_dir" if Path(trusted).is_dir() else "ca_certs": trusted}
        self._manager = HTTPAdapter(pool_maxsize=connections).proxy_manager_for(proxy, **options)

    def answer(self, question: Question) -> Answer:
        scheme, place, *_ = question.address
        try:
            response = self._manager.urlopen(
                question.method,
                f"{scheme}://{place.rpartition('@')[2]}{question.target}",  # without the login
                redirect=False,
                body=question.body,
                # Spelt as its own are, ours replace them.
                headers={name.title(): text for name, text in question.headers.items()},
                retries=False,
                timeout=Timeout(connect=question.timeouts[0], read=question.timeouts[1]),
                preload_content=False,
            )
        except exceptions.HTTPError as error:
            raise _plain(error) from None
        return Answer(response.status, response.headers, _chunks(response), response.close)

    def close(self) -> None:
        self._manager.clear()


def _chunks(response: Any) -> Iterator[bytes]:
    try:
        yield from response.stream(CHUNK_BYTES, decode_content=True)
    except exceptions.ProtocolError:
        raise IncompleteRead(b"") from None
    except exceptions.HTTPError as error:
        raise _plain(error) from None
    if response.length_remaining:  # urllib3 before 2 does not check this itself
        raise IncompleteRead(b"")


def _plain(error: Exception) -> Exception:
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE" in str(error):
        return ssl.SSLCertVerificationError()
    if isinstance(error, ValueError):
        return ValueError()
    return ProxyError() if isinstance(error, exceptions.ProxyError) else OSError()

"""Turning a failed request into an error that names the cause and says whether to retry."""

import gzip
import socket
import ssl
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import requests
import urllib3
from urllib3.exceptions import ConnectTimeoutError

from ..errors import OutageError, ServiceError
from .retry import MAX_RETRY_AFTER, UnavailableError, UnreachableError

TRUNCATION_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error, urllib3.exceptions.ProtocolError)
NETWORK_ERRORS = (OSError, ValueError, urllib3.exceptions.HTTPError, *TRUNCATION_ERRORS)
PROXY_LOGIN_REQUIRED, TOO_MANY_REQUESTS, NOT_IMPLEMENTED = 407, 429, 501
PROXY_SETTINGS = "QGIS's Options > Network, or HTTPS_PROXY"
PROXY_LOGIN_MESSAGE = f"the proxy wants a valid login (HTTP 407). Give it in {PROXY_SETTINGS}"
ADD_AUTHORITY = (
    "its authority is unknown. If your network inspects TLS, add the network's authority to the "
    "system's certificates or to QGIS's (Options > Authentication), or name its PEM file in "
    "REQUESTS_CA_BUNDLE"
)
OUT_OF_DATE = "it has expired or is not valid yet. Check this computer's date"
OTHER_HOST = "it is for another host. Check the address, and whether the network wants a sign-in"
NOT_YET_VALID, EXPIRED, HOST_MISMATCH, IP_MISMATCH = 9, 10, 62, 64  # OpenSSL's verification codes
CERTIFICATE_PROBLEMS = {
    NOT_YET_VALID: OUT_OF_DATE,
    EXPIRED: OUT_OF_DATE,
    HOST_MISMATCH: OTHER_HOST,
    IP_MISMATCH: OTHER_HOST,
}


def status_error(
    name: str, status: int, headers: Mapping[str, str], rate_limit_wait: float
) -> ServiceError:
    """Return the error for an HTTP status. `rate_limit_wait` is the least wait after a 429."""
    # The body is left out, since services echo a rejected signature in it.
    text = f"{name} answered HTTP {status}"
    if status == PROXY_LOGIN_REQUIRED:
        return OutageError(PROXY_LOGIN_MESSAGE, status)
    if status == NOT_IMPLEMENTED or (status < 500 and status not in (408, TOO_MANY_REQUESTS)):
        return ServiceError(text, status)
    seconds = 0.0
    with suppress(urllib3.exceptions.InvalidHeader):
        seconds = urllib3.Retry().parse_retry_after(headers.get("Retry-After", "0"))
    if seconds > MAX_RETRY_AFTER:
        text += f", and asks for a wait of {seconds / 60:.0f} minutes"
    error = UnavailableError(text, status)
    error.retry_after = max(seconds, rate_limit_wait if status == TOO_MANY_REQUESTS else 0)
    return error


@contextmanager
def translate_errors(name: str) -> Iterator[None]:
    """Replace the errors of requests and urllib3, whose text holds the URL, with ours."""
    try:
        yield
    except NETWORK_ERRORS as error:
        raise _tls_error(name, error) or _network_error(name, error) from None


def _tls_error(name: str, error: Exception) -> ServiceError | None:
    """Return the error for a TLS failure that another attempt cannot mend."""
    for cause in _causes(error):
        # urllib3 1.26 checks the host's name itself, and has a class of its own for that.
        is_other_host = type(cause).__name__ == "CertificateError"
        if is_other_host or isinstance(cause, ssl.SSLCertVerificationError):
            code = getattr(cause, "verify_code", HOST_MISMATCH)
            problem = CERTIFICATE_PROBLEMS.get(code, ADD_AUTHORITY)
            return OutageError(f"the certificate of {name} is not trusted: {problem}")
        if isinstance(cause, ssl.SSLError) and "WRONG_VERSION_NUMBER" in str(cause):
            return ServiceError(f"{name}, or the proxy, does not speak TLS. Try http:// for it")
    return None


def _network_error(name: str, error: Exception) -> ServiceError:
    if "SOCKS support" in str(error):
        return OutageError("a SOCKS proxy needs the Python package PySocks")
    if isinstance(error, requests.TooManyRedirects):
        return ServiceError(f"{name} redirects in a loop")
    if isinstance(error, ValueError):
        return ServiceError(f"{name} is not an http or https address")
    if isinstance(error, TRUNCATION_ERRORS):
        return UnavailableError(f"the response from {name} was truncated")
    if f"Tunnel connection failed: {PROXY_LOGIN_REQUIRED}" in str(error):
        return OutageError(PROXY_LOGIN_MESSAGE, PROXY_LOGIN_REQUIRED)
    if isinstance(error, requests.exceptions.ProxyError):
        return UnreachableError(f"the proxy could not reach {name}. Check {PROXY_SETTINGS}")
    if any(isinstance(cause, socket.gaierror) for cause in _causes(error)):
        return UnreachableError(f"the host of {name} is unknown, or this computer is offline")
    if any(isinstance(cause, ConnectTimeoutError) for cause in _causes(error)):  # or a refusal
        return UnreachableError(f"{name} did not answer: no connection could be made")
    return UnavailableError(f"{name} did not answer")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and then those that led to it."""
    while error:
        yield error
        error = error.__context__

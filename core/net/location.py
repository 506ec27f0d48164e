"""Locations of remote files, which send the requests and give a name for messages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import IO

from ..errors import RESUME_HINT, ServiceError
from ..remedies import OVERWRITE_OPTION
from .client import Auth, Client, HttpRequest, HttpResponse, is_web_page
from .s3 import S3Access, S3Auth
from .urls import (
    basic_auth_header,
    check_url,
    expand_variables,
    public_url,
    split_url,
    url_basename,
)

DENIED_STATUSES = (401, 403, 409)
S3_RETRY_STATUSES = (301, 400)  # S3 sends these for a wrong region or an expired key
LOGIN_ADVICE = "Check its login or signature, which may have expired."
S3_LOGIN_ADVICE = (
    "Check the name, and for a private bucket AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a "
    "requester-pays bucket, set AWS_REQUEST_PAYER=requester."
)

Check = Callable[[HttpResponse], None]
# Returns a signed request for a file. If passed a rejected request, it renews the login first.
Signer = Callable[[HttpRequest | None], HttpRequest]


class SignerAuth(Auth):
    """Takes the URL and the headers of each request from a signer, such as a STAC provider."""

    def __init__(self, signer: Signer, child: str = "") -> None:
        """`child` is a path below the signed URL, such as a chunk of a Zarr store."""
        self._signer, self._child = signer, child

    def sign(self, request: HttpRequest) -> HttpRequest:
        signed = self._signed_request(None)
        return replace(signed, byte_range=request.byte_range, display_name=request.display_name)

    def renew(self, signed: HttpRequest, response: HttpResponse) -> bool:
        starts_file = response.status == 200 or (signed.byte_range or (0, 0))[0] == 0
        is_login_page = response.status < 300 and starts_file and is_web_page(response.body)
        if response.status not in DENIED_STATUSES and not is_login_page:
            return False
        renewed = self._signed_request(signed)
        return (renewed.url, renewed.headers) != (signed.url, signed.headers)

    def _signed_request(self, rejected: HttpRequest | None) -> HttpRequest:
        request = self._signer(rejected)
        if not self._child:
            return request
        root, separator, query = request.url.partition("?")
        return replace(request, url=f"{root.rstrip('/')}/{self._child}{separator}{query}")


class Location(ABC):
    """A remote file that can be requested."""

    title: str  # for messages; it holds no secret
    name: str  # the file's name

    @abstractmethod
    def get(
        self,
        *,
        byte_range: tuple[int, int] | None = None,
        sink: IO[bytes] | None = None,
        accept: Collection[int] = (),
        check: Check = lambda _: None,
    ) -> HttpResponse:
        """Request the file, as `Client.send` does. `check` sees only successful responses."""

    def replaced_error(self) -> ServiceError:
        return ServiceError(f"{self.title} was replaced while it was being read")


class RemoteAddress(Location):
    """The http, https or s3 URL of a file or a folder."""

    def __init__(
        self, url: str, client: Client, *, from_user: bool = True, signer: Signer | None = None
    ) -> None:
        """Environment variables are expanded only if `from_user`, never in a catalogue's URL."""
        self.title, self.name, self._client = public_url(url), url_basename(url), client
        url = expand_variables(url) if from_user else url
        check_url(url)
        scheme, _, host_and_path, query = split_url(url)
        self._root, self._query = scheme + host_and_path, f"?{query}" if query else ""
        self._headers, self._is_s3 = basic_auth_header(url), scheme == "s3://"
        self._signer, self._s3_access = signer, S3Access() if self._is_s3 else None

    def get(
        self,
        child: str = "",
        *,
        byte_range: tuple[int, int] | None = None,
        sink: IO[bytes] | None = None,
        accept: Collection[int] = (),
        check: Check = lambda _: None,
    ) -> HttpResponse:
        """Request the file, or the one at the path `child` below the address."""
        url = f"{self._root.rstrip('/')}/{child}" if child else self._root
        title = f"{self.title.rstrip('/')}/{child}".removesuffix("/")
        request = HttpRequest(
            url + self._query, headers=self._headers, byte_range=byte_range, display_name=title
        )
        s3_auth = S3Auth(self._s3_access) if self._s3_access else None
        try:
            response = self._client.send(
                request,
                auth=SignerAuth(self._signer, child) if self._signer else s3_auth,
                sink=sink,
                accept=(*accept, *DENIED_STATUSES, *S3_RETRY_STATUSES),
                check=lambda response: check(response) if response.status < 300 else None,
            )
        except ServiceError as error:
            advice = "Check the address." if error.status == 404 else RESUME_HINT
            raise ServiceError(f"Reading failed: {error}. {advice}", error.status) from None
        if (status := response.status) < 300 or status in accept:
            return response
        advice = S3_LOGIN_ADVICE if self._is_s3 else LOGIN_ADVICE
        raise ServiceError(f"{title} is refused (HTTP {status}). {advice}", status)

    def replaced_error(self) -> ServiceError:
        return replaced_imagery_error(self.title)


def replaced_imagery_error(title: str) -> ServiceError:
    return ServiceError(
        f"{title} was replaced while it was being read. No patch holds its new pixels. "
        "Make the dataset again with " + OVERWRITE_OPTION + "."
    )

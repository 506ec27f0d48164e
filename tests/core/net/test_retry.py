"""The real retry schedule, against servers that fail. Only the waits are skipped."""

import socket
from contextlib import closing

import pytest

from patchmill.core.errors import OutageError, RecipeError, ServiceError
from patchmill.core.host import Host
from patchmill.core.net import retry
from patchmill.core.net.client import Auth, Client, HttpRequest
from patchmill.core.parallel.threads import parallel_map
from support.server import Response, Server, free_port

QUICK = [1, 2, 4]


@pytest.fixture
def server():
    with Server({"/": lambda _: Response(200, b"data")}) as server:
        yield server


@pytest.fixture
def client(virtual_waits):
    with closing(Client(Host(), 1)) as client:
        yield client


@pytest.mark.parametrize(
    "fault", [Response(429), Response(500), Response(504), Response(200, b"data", sent=2)]
)
def test_an_outage_is_waited_out_for_five_minutes(server, client, virtual_waits, fault):
    server.fail("short", fault, 30)
    assert client.send(HttpRequest(f"{server.url}/short")).body == b"data"
    virtual_waits.clear()
    server.fail("long", fault)
    with pytest.raises(OutageError):
        client.send(HttpRequest(f"{server.url}/long"))
    assert virtual_waits == QUICK + [10] * 30


def test_requests_stop_waiting_after_one_has_waited_in_vain(server, client, virtual_waits):
    def seconds_until_failure():
        virtual_waits.clear()
        with pytest.raises(OutageError):
            client.send(HttpRequest(f"{server.url}/broken"))
        return sum(virtual_waits)

    server.fail("broken", Response(503))
    assert [seconds_until_failure(), seconds_until_failure()] == [307, 7]
    server.fail("flaky", Response(503), 1)
    client.send(HttpRequest(f"{server.url}/flaky"))
    assert seconds_until_failure() == 307


@pytest.mark.parametrize("status", [400, 404, 407, 501])
def test_a_wrong_request_is_not_repeated(server, client, virtual_waits, status):
    server.fail("", Response(status))
    with pytest.raises(ServiceError, match=f"HTTP {status}"):
        client.send(HttpRequest(server.url))
    assert virtual_waits == []


@pytest.mark.parametrize("cause", ["no connection could be made", "is unknown, or this computer"])
def test_a_wrong_address_fails_soon_but_a_lost_connection_is_awaited(
    server, client, virtual_waits, monkeypatch, cause
):
    def resolve(host, *arguments, real=socket.getaddrinfo):
        if host == "localhost" and "unknown" in cause:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    request = HttpRequest(f"http://localhost:{free_port()}")
    with pytest.raises(OutageError, match=cause):
        client.send(request)
    assert virtual_waits == QUICK
    client.send(HttpRequest(server.url))
    with pytest.raises(OutageError, match=cause):
        client.send(request)
    assert sum(virtual_waits) > 300


def test_a_wait_is_shown_without_the_path_or_query(server, client):
    shown = []
    client.host.show_wait = shown.append
    server.fail("", Response(503), 9)
    client.send(HttpRequest(f"{server.url}/secret/search?key=secret"))
    assert shown == [f"Trying again in 2 s: {server.url} answered HTTP 503."]


def test_the_minutes_can_be_set(server, virtual_waits, monkeypatch):
    server.fail("", Response(503))
    monkeypatch.setenv(retry.MINUTES_VARIABLE, "1")
    with closing(Client(Host(), 1)) as client, pytest.raises(OutageError):
        client.send(HttpRequest(server.url))
    assert sum(virtual_waits) == 67
    monkeypatch.setenv(retry.MINUTES_VARIABLE, "long")
    with pytest.raises(RecipeError, match="must be a whole number"):
        Client(Host(), 1)


def test_a_request_is_signed_only_when_a_connection_is_free(server, client):
    """A token of the Copernicus Data Space can expire while large files use all connections."""

    class Token(Auth):
        def sign(self, request):
            return HttpRequest(request.url, headers={"Issued-After": str(len(server.log))})

        def renew(self, signed, response):
            return False

    server.latency = 0.05
    requests = [HttpRequest(server.url)] * 4
    list(parallel_map(lambda request, _: client.send(request, auth=Token()), requests, Host(), 4))
    assert [request.headers["Issued-After"] for request in server.log] == list("0123")

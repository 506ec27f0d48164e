"""The way from an address to its server, directly and through a proxy."""

import errno
import gzip
import io
import select
import socket
import socketserver
import ssl
import threading
from contextlib import closing, contextmanager, suppress

import pytest
import trustme

from patchmill.core.errors import ServiceError
from patchmill.core.host import Host
from patchmill.core.net import retry
from patchmill.core.net.client import Client, HttpRequest
from support.server import Answer, Server

ECHO = {"/": lambda asked: Answer(200, asked.target.encode())}
TEXT = "".join(map(str, range(200_000)))
PACKED = gzip.compress(TEXT.encode())
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc"


def fetched(url, **options):
    with closing(Client(Host(), 1)) as client:
        return client.send(HttpRequest(url), **options).body.decode()


@pytest.fixture(params=["direct", "proxy"])
def reach(request, monkeypatch):
    """Give the address by which to ask a server, which may be made the proxy."""
    monkeypatch.setattr(retry, "RETRY_WAITS", ())

    def address(url):
        if request.param == "direct":
            return url
        monkeypatch.setenv("http_proxy", url)
        return "http://tiles.test"

    return address


@contextmanager
def hanging_up(*replies):
    """Serve each reply on a connection of its own, and end that without notice."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            for reply in replies:
                with listener.accept()[0] as connection:
                    connection.recv(65_536)
                    connection.sendall(reply)

        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_a_packed_answer_is_unpacked(reach):
    with Server({"/": lambda _: Answer(200, PACKED, {"Content-Encoding": "gzip"})}) as server:
        assert fetched(reach(server.url) + "/") == TEXT


@pytest.mark.parametrize("reply", [CHUNKED, SIZED, b"HTTP/1.0 200 OK\r\n\r\nabc"])
def test_an_answer_is_read_however_its_end_is_marked(reach, reply):
    with hanging_up(reply) as url:
        assert fetched(reach(url)) == "abc"


@pytest.mark.parametrize("reply", [CHUNKED[:-5], CHUNKED[:-14], SIZED[:-1]])
def test_an_answer_that_ends_early_is_refused(reach, reply):
    with hanging_up(reply) as url, pytest.raises(ServiceError, match="cut short"):
        fetched(reach(url))


def test_a_packed_answer_without_a_length_that_ends_early_is_refused(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_WAITS", ())
    reply = b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + PACKED[:999]
    with hanging_up(reply) as url, pytest.raises(ServiceError, match="cut short"):
        fetched(url)


def test_a_kept_connection_that_the_server_has_ended_costs_no_retry(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_WAITS", ())
    with hanging_up(SIZED, CHUNKED, SIZED) as url, closing(Client(Host(), 1)) as client:
        assert [client.send(HttpRequest(url)).body for _ in range(3)] == [b"abc"] * 3


def test_an_answer_that_is_left_unread_does_not_reach_the_next_question(reach):
    routes = {"/long": lambda _: Answer(200, TEXT.encode()), "/": lambda _: Answer(200, b"next")}
    with Server(routes) as server, closing(Client(Host(), 1)) as client:
        url = reach(server.url)
        assert len(client.send(HttpRequest(f"{url}/long", byte_range=(0, 10))).body) < len(TEXT)
        assert client.send(HttpRequest(f"{url}/")).body == b"next"


def test_a_full_disk_is_not_blamed_on_the_server(reach):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left")

    with Server(ECHO) as server, pytest.raises(OSError, match="No space left"):
        fetched(reach(server.url) + "/", sink=Full())


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/a", "http:///a", "http://127.0.0.1:port/", "a/b"])
def test_what_is_no_web_address_is_named(url):
    with pytest.raises(ServiceError, match="not an http or https address"):
        fetched(url)


@pytest.mark.parametrize("has_proxy", [True, False])
@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("", "/"),
        ("?a=1", "/?a=1"),
        ("/100%/[1]", "/100%25/%5B1%5D"),
        ("/x//a%2Fb?q=%2B+#part", "/x//a%2Fb?q=%2B+"),
        ("/Straße 1/2.png?name=é", "/Stra%C3%9Fe%201/2.png?name=%C3%A9"),
    ],
)
def test_an_address_reaches_the_server_encoded_once(monkeypatch, has_proxy, typed, sent):
    for scheme in () if has_proxy else ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{scheme}_proxy")
        monkeypatch.delenv(f"{scheme.upper()}_PROXY")
    with Server(ECHO) as server:
        assert fetched(server.url.replace("//", "//me:secret@") + typed) == sent


def certified(name, authority_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    authority.cert_pem.write_to_path(authority_path)
    return tls


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_the_environment_names_the_trusted_authorities(monkeypatch, tmp_path, variable):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with Server(ECHO, tls=certified("127.0.0.1", tmp_path / "ours.pem")) as server:
        with pytest.raises(ServiceError, match="not trusted"):
            fetched(server.url)
        monkeypatch.setenv(variable, str(tmp_path / "ours.pem"))
        assert fetched(f"{server.url}/a") == "/a"
        with pytest.raises(ServiceError, match="not trusted"):  # it is for another name
            fetched(server.url.replace("127.0.0.1", "localhost"))


def test_a_proxy_gets_each_header_once_and_no_login(monkeypatch):
    with Server(ECHO) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert fetched("http://me:secret@tiles.test/a?b=1") == "http://tiles.test/a?b=1"
    names = [name.lower() for name in proxy.log[0].headers]
    assert names.count("accept") == names.count("host") == 1


@contextmanager
def tunnel_to(server):
    """Yield the port of a proxy that joins every CONNECT to one server, and what it was asked."""
    asked = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(self.request.recv(65_536).decode())
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(server.server_address) as far, suppress(OSError):
                other = {self.request: far, far: self.request}
                while data := (end := select.select(other, [], [])[0][0]).recv(65_536):
                    other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy.server_address[1], asked
        finally:
            proxy.shutdown()


def test_https_goes_through_a_proxys_tunnel_and_is_checked(monkeypatch, tmp_path):
    tls = certified("tiles.test", tmp_path / "ours.pem")
    with Server(ECHO, tls=tls) as server, tunnel_to(server) as (port, asked):
        monkeypatch.setenv("https_proxy", f"http://me:word@127.0.0.1:{port}")
        with pytest.raises(ServiceError, match="not trusted"):
            fetched("https://tiles.test/a")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ours.pem"))
        assert fetched("https://tiles.test/a?key=secret") == "/a?key=secret"
        with pytest.raises(ServiceError, match="not trusted"):
            fetched("https://other.test/a")
    assert asked[1].startswith("CONNECT tiles.test:443 ")
    assert "proxy-authorization" in asked[1].lower()
    assert "secret" not in asked[1]
    assert "Proxy-Authorization" not in server.log[0].headers

"""The HTTP client against real servers, directly and through a proxy."""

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
from patchmill.core.host import Host, NetworkSettings
from patchmill.core.net import retry
from patchmill.core.net.client import Client, HttpRequest
from support.server import Response, Server

ECHO = {"/": lambda request: Response(200, request.target.encode())}
TEXT = "".join(map(str, range(200_000)))
GZIPPED = gzip.compress(TEXT.encode())
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
SIZED = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabc"


def get_text(url, **options):
    with closing(Client(Host(), 1)) as client:
        return client.send(HttpRequest(url), **options).body.decode()


@pytest.fixture(params=["direct", "proxy"])
def url_for(request, monkeypatch):
    """Map a server's URL to the one to request. In one variant the server acts as the proxy."""
    monkeypatch.setattr(retry, "RETRY_WAITS", ())

    def address(url):
        if request.param == "direct":
            return url
        monkeypatch.setenv("http_proxy", url)
        return "http://tiles.test"

    return address


@contextmanager
def raw_server(*replies):
    """Send each reply on a connection of its own, and then close it without notice."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            for reply in replies:
                with listener.accept()[0] as connection:
                    connection.recv(65_536)
                    connection.sendall(reply)

        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_gzip_response_is_decoded(url_for):
    with Server({"/": lambda _: Response(200, GZIPPED, {"Content-Encoding": "gzip"})}) as server:
        assert get_text(url_for(server.url) + "/") == TEXT


@pytest.mark.parametrize("reply", [CHUNKED, SIZED, b"HTTP/1.0 200 OK\r\n\r\nabc"])
def test_chunked_sized_and_unsized_responses_are_read(url_for, reply):
    with raw_server(reply) as url:
        assert get_text(url_for(url)) == "abc"


@pytest.mark.parametrize("reply", [CHUNKED[:-5], CHUNKED[:-14], SIZED[:-1]])
def test_truncated_response_is_an_error(url_for, reply):
    with raw_server(reply) as url, pytest.raises(ServiceError, match="truncated"):
        get_text(url_for(url))


def test_truncated_gzip_response_without_length_is_an_error(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_WAITS", ())
    reply = b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + GZIPPED[:999]
    with raw_server(reply) as url, pytest.raises(ServiceError, match="truncated"):
        get_text(url)


def test_connection_closed_by_server_costs_no_retry(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_WAITS", ())
    with raw_server(SIZED, CHUNKED, SIZED) as url, closing(Client(Host(), 1)) as client:
        assert [client.send(HttpRequest(url)).body for _ in range(3)] == [b"abc"] * 3


def test_unread_body_does_not_leak_into_next_response(url_for):
    routes = {
        "/long": lambda _: Response(200, TEXT.encode()),
        "/": lambda _: Response(200, b"next"),
    }
    with Server(routes) as server, closing(Client(Host(), 1)) as client:
        url = url_for(server.url)
        assert len(client.send(HttpRequest(f"{url}/long", byte_range=(0, 10))).body) < len(TEXT)
        assert client.send(HttpRequest(f"{url}/")).body == b"next"


def test_full_disk_is_not_a_network_error(url_for):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left")

    with Server(ECHO) as server, pytest.raises(OSError, match="No space left"):
        get_text(url_for(server.url) + "/", sink=Full())


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/a", "http:///a", "http://127.0.0.1:port/", "a/b"])
def test_invalid_url_is_reported(url):
    with pytest.raises(ServiceError, match="not an http or https address"):
        get_text(url)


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
def test_url_is_percent_encoded_once(monkeypatch, has_proxy, typed, sent):
    for scheme in () if has_proxy else ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{scheme}_proxy")
        monkeypatch.delenv(f"{scheme.upper()}_PROXY")
    with Server(ECHO) as server:
        assert get_text(server.url.replace("//", "//me:secret@") + typed) == sent


def make_tls_context(name, authority_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    authority.cert_pem.write_to_path(authority_path)
    return tls


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_ca_bundle_comes_from_environment(monkeypatch, tmp_path, variable):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with Server(ECHO, tls=make_tls_context("127.0.0.1", tmp_path / "ours.pem")) as server:
        with pytest.raises(ServiceError, match="not trusted"):
            get_text(server.url)
        monkeypatch.setenv(variable, str(tmp_path / "ours.pem"))
        assert get_text(f"{server.url}/a") == "/a"
        with pytest.raises(ServiceError, match="not trusted"):  # it is for another name
            get_text(server.url.replace("127.0.0.1", "localhost"))


def test_proxy_gets_each_header_once_and_no_login(monkeypatch):
    with Server(ECHO) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert get_text("http://me:secret@tiles.test/a?b=1") == "http://tiles.test/a?b=1"
    names = [name.lower() for name in proxy.log[0].headers]
    assert names.count("accept") == names.count("host") == 1


@contextmanager
def tunnel_to(server):
    """Yield the port of a proxy that tunnels every CONNECT to `server`, and its requests."""
    connects = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            connects.append(self.request.recv(65_536).decode())
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(server.server_address) as upstream, suppress(OSError):
                peers = {self.request: upstream, upstream: self.request}
                while data := (end := select.select(peers, [], [])[0][0]).recv(65_536):
                    peers[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy.server_address[1], connects
        finally:
            proxy.shutdown()


def test_https_is_tunnelled_through_proxy_and_verified(monkeypatch, tmp_path):
    tls = make_tls_context("tiles.test", tmp_path / "ours.pem")
    with Server(ECHO, tls=tls) as server, tunnel_to(server) as (port, connects):
        monkeypatch.setenv("https_proxy", f"http://me:word@127.0.0.1:{port}")
        with pytest.raises(ServiceError, match="not trusted"):
            get_text("https://tiles.test/a")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ours.pem"))
        assert get_text("https://tiles.test/a?key=secret") == "/a?key=secret"
        with pytest.raises(ServiceError, match="not trusted"):
            get_text("https://other.test/a")
    assert connects[1].startswith("CONNECT tiles.test:443 ")
    assert "proxy-authorization" in connects[1].lower()
    assert "secret" not in connects[1]
    assert "Proxy-Authorization" not in server.log[0].headers


def send(request, host=None):
    with closing(Client(host or Host(), 1)) as client:
        return client.send(request)


def redirect(status, location, **headers):
    return lambda _: Response(status, b"moved", {"Location": location, **headers})


def host_with(**settings):
    host = Host()
    host.network = lambda: NetworkSettings(**settings)
    return host


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirected_post_becomes_get_only_after_303(status):
    with Server({"/old": redirect(status, "/new")} | ECHO) as server:
        assert send(HttpRequest(f"{server.url}/old", "POST", json={"a": 1})).body == b"/new"
    expected = ("GET", b"") if status == 303 else ("POST", b'{"a": 1}')
    assert (server.log[1].method, server.log[1].body) == expected


def test_cookie_from_redirect_is_sent_back_but_not_kept():
    def needs_cookie(request):
        if request.headers["Cookie"] == "session=1":
            return Response(200, b"data")
        return Response(302, headers={"Location": "/file", "Set-Cookie": "session=1"})

    with Server({"/file": needs_cookie} | ECHO) as server, closing(Client(Host(), 1)) as client:
        assert client.send(HttpRequest(f"{server.url}/file")).body == b"data"
        client.send(HttpRequest(f"{server.url}/other"))
    assert server.log[-1].headers["Cookie"] is None


@pytest.mark.parametrize("target", ["same host", "allowed host", "other host"])
def test_redirect_carries_headers_only_to_same_or_allowed_host(target):
    secrets = {"Authorization": "Bearer a", "X-Key": "b", "Cookie": "c=d"}
    with Server(ECHO) as first, Server(ECHO) as second:
        final = first if target == "same host" else second
        first.fail("/old", redirect(302, f"{final.url}/hop"))
        final.fail("/hop", redirect(302, "/new"))
        request = HttpRequest(
            f"{first.url}/old",
            headers=secrets,
            byte_range=(0, 10),
            may_forward_headers=lambda _: target == "allowed host",
        )
        assert send(request).body == b"/new"
    for received in final.requests("/hop|/new"):
        sent = {name: received.headers[name] for name in secrets}
        assert sent == (dict.fromkeys(secrets) if target == "other host" else secrets)
        assert received.headers["Range"] == "bytes=0-9"


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_post_body_is_not_sent_to_another_host(status):
    with Server(ECHO) as other, Server({"/": redirect(status, f"{other.url}/?k=secret")}) as server:
        request = HttpRequest(server.url, "POST", form={"password": "secret"})
        with pytest.raises(ServiceError, match=r"has moved to .*<redacted>$"):
            send(request)
    assert other.log == []


def test_303_to_another_host_is_followed_without_body_or_headers():
    with Server(ECHO) as other, Server({"/": redirect(303, f"{other.url}/result")}) as server:
        send(HttpRequest(server.url, "POST", {"X-Key": "secret"}, form={"password": "secret"}))
    (received,) = other.log
    assert (received.method, received.body, received.headers["X-Key"]) == ("GET", b"", None)


def test_redirect_loop_is_reported_without_its_query():
    with Server({"/": redirect(302, "/?key=secret")}) as server:
        with pytest.raises(ServiceError, match="redirects in a loop") as caught:
            get_text(f"{server.url}/?key=secret")
        assert len(server.log) <= 6
    assert "secret" not in str(caught.value)


def test_endless_redirect_body_is_not_read():
    endless = Response(302, bytes(100_000), {"Location": "/new"}, sent=50_000, stalls=True)
    with Server({"/old": lambda _: endless} | ECHO) as server:
        assert get_text(f"{server.url}/old") == "/new"


def test_netrc_is_not_used(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Server({"/old": redirect(302, "/new")} | ECHO) as server:
        get_text(f"{server.url}/old")
    assert [received.headers["Authorization"] for received in server.log] == [None, None]


def test_host_proxy_and_its_exceptions_apply_to_each_redirect():
    with Server(ECHO) as direct, Server({"/": redirect(302, f"{direct.url}/new")}) as proxy:
        proxy_url = proxy.url.replace("//", "//me:word@")
        host = host_with(proxy=proxy_url, no_proxy=(direct.url,))
        assert send(HttpRequest("http://tiles.test/old"), host).body == b"/new"
    assert [received.target for received in proxy.log] == ["http://tiles.test/old"]
    assert proxy.log[0].headers["Proxy-Authorization"]
    assert direct.log[0].headers["Proxy-Authorization"] is None


def test_host_authorities_are_trusted(tmp_path):
    with Server(ECHO, tls=make_tls_context("127.0.0.1", tmp_path / "ours.pem")) as server:
        host = host_with(authorities=(tmp_path / "ours.pem").read_text())
        assert send(HttpRequest(f"{server.url}/a"), host).body == b"/a"

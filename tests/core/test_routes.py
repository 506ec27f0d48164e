"""The way from an address to its server."""

import ssl

import pytest
import trustme

from patchmill.core import ServiceError
from patchmill.core.host import Host
from patchmill.core.network import Call, Client
from support.server import Answer, Server

ECHO = {"/": lambda asked: Answer(200, asked.target.encode())}


def fetched(url):
    client = Client(Host(), 1)
    try:
        return client.send(Call(url)).body.decode()
    finally:
        client.close()


@pytest.mark.parametrize("has_proxy", [True, False])
@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("", "/"),
        ("?a=1", "/?a=1"),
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


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_the_environment_names_the_trusted_authorities(monkeypatch, tmp_path, variable):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with Server(ECHO, tls=tls) as server:
        with pytest.raises(ServiceError, match="not trusted"):
            fetched(server.url)
        monkeypatch.setenv(variable, str(tmp_path / "ours.pem"))
        assert fetched(f"{server.url}/a") == "/a"


def test_a_proxy_gets_each_header_once_and_no_login(monkeypatch):
    with Server(ECHO) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert fetched("http://me:secret@tiles.test/a?b=1") == "http://tiles.test/a?b=1"
    names = [name.lower() for name in proxy.log[0].headers]
    assert names.count("accept") == names.count("host") == 1

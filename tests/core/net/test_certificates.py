"""A network that inspects TLS: a loopback server whose authority is in one store or another."""

import os
import ssl
from contextlib import closing
from datetime import datetime, timezone

import pytest
import trustme

from patchmill.core.errors import PatchmillError, RecipeError, ServiceError
from patchmill.core.host import Host, NetworkSettings
from patchmill.core.install import private_packages
from patchmill.core.net import certificates
from patchmill.core.net.client import Client, HttpRequest
from patchmill.core.parallel.executor import PickledState
from support.server import Response, Server

AUTHORITY = trustme.CA()
PEM = AUTHORITY.cert_pem.bytes().decode()
DAMAGED = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def serve(name="127.0.0.1", **dates):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    AUTHORITY.issue_cert(name, **dates).configure_cert(tls)
    return Server({"/data": lambda _: Response(200, b"data")}, tls=tls)


def client_trusting(authorities=""):
    host = Host()
    host.network = lambda: NetworkSettings(authorities=authorities)
    return Client(host, 1)


def get(url, client):
    with closing(client):
        return client.send(HttpRequest(f"{url}/data")).body


@pytest.mark.parametrize("store", ["OpenSSL's", "the distribution's"])
def test_the_systems_authorities_are_trusted(tmp_path, monkeypatch, store):
    AUTHORITY.cert_pem.write_to_path(path := str(tmp_path / "system.pem"))
    with serve() as server:
        with pytest.raises(ServiceError, match=r"not trusted: .*inspects TLS.*REQUESTS_CA_BUNDLE"):
            get(server.url, client_trusting())
        if store == "OpenSSL's":
            monkeypatch.setenv("SSL_CERT_FILE", path)
        else:
            monkeypatch.setattr(certificates, "LINUX_BUNDLES", ("/no/such/file", path))
        assert get(server.url, client_trusting()) == b"data"


def test_the_hosts_authorities_reach_a_worker_but_no_other_client():
    environment = dict(os.environ)
    with serve() as server:
        on_worker = PickledState.dump(client_trusting(DAMAGED + PEM)).load()
        assert get(server.url, on_worker) == b"data"
        with pytest.raises(ServiceError, match="not trusted"):
            get(server.url, client_trusting())
    assert dict(os.environ) == environment


@pytest.mark.parametrize(
    ("certificate", "text"),
    [
        ({"name": "other.test"}, "for another host"),
        ({"not_after": datetime(2020, 1, 1, tzinfo=timezone.utc)}, "expired.*computer's date"),
    ],
)
def test_a_bad_certificate_is_explained_and_not_retried(virtual_waits, certificate, text):
    with serve(**certificate) as server, pytest.raises(ServiceError, match=text):
        get(server.url, client_trusting(PEM))
    assert virtual_waits == []


def test_https_to_a_plain_server_is_explained():
    with Server() as server, pytest.raises(ServiceError, match="does not speak TLS"):
        get(server.url.replace("http", "https"), client_trusting())


def test_a_missing_bundle_is_named(monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "/no/such.pem")
    with serve() as server, pytest.raises(RecipeError, match=r"REQUESTS_CA_BUNDLE is /no/such"):
        get(server.url, client_trusting(PEM))


def test_pip_trusts_the_same_authorities(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    with serve() as server, monkeypatch.context() as patch:
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        patch.setenv("PIP_RETRIES", "0")
        patch.setenv("PIP_INDEX_URL", server.url)
        network = NetworkSettings(authorities=PEM)
        with pytest.raises(PatchmillError, match="No matching distribution"):
            private_packages.install(["absent"], tmp_path / "packages", network, Host())
    assert server.requests("absent")

"""The guard that keeps tests off the network can fail a test."""

import sys

import pytest
import requests


def test_it_refuses_and_notes_a_socket_to_another_host(guard):
    # Only the interpreter's announcement is made; no socket is opened.
    with pytest.raises(ConnectionRefusedError):
        sys.audit("socket.getaddrinfo", "elsewhere.invalid", 443, 0, 0, 0)
    assert guard.take_attempts() == ["elsewhere.invalid"]


def test_its_proxy_notes_what_it_is_asked_for(guard, stac):
    reply = requests.get(f"{stac.url}/x", proxies={"http": guard.url}, timeout=5)
    assert (reply.ok, stac.log, guard.take_attempts()) == (False, [], [f"{stac.url}/x"])

"""Keeps tests off the network.

An audit hook refuses this process's sockets. Child processes and GDAL are given a proxy that
refuses everything.
"""

import sys

from .server import Server

LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Guard(Server):
    def __init__(self):
        super().__init__()
        self.refused = []
        sys.addaudithook(self._audit)

    @property
    def environment(self):
        values = {"no_proxy": ",".join(LOOPBACK)}
        values |= dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), self.url)
        return values | {name.upper(): value for name, value in values.items()}

    def take_attempts(self):
        attempts = self.refused + [request.target for request in self.log]
        self.refused, self.log = [], []
        return attempts

    def _audit(self, event, arguments):
        if event == "socket.getaddrinfo":
            host = arguments[0]
        elif event == "socket.connect" and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        else:
            return
        if host and host not in LOOPBACK:
            self.refused.append(host)
            raise ConnectionRefusedError(f"tests may not reach {host}")

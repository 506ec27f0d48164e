"""A real Dask scheduler and its worker processes, on loopback."""

import os
import subprocess
import sys
import time

import pytest

from .processes import ON_WINDOWS
from .server import free_port

ON_LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class Cluster:
    """Each worker has a home folder of its own, and no login."""

    def __init__(self, folder):
        if ON_WINDOWS:
            pytest.skip("Dask's workers never register under Wine")
        self._folder, self._port = folder, free_port()
        self.address, self.log = f"tcp://127.0.0.1:{self._port}", folder / "cluster.log"
        self._started, self.workers = 0, []
        self.scheduler = self._start("scheduler", "--port", self._port)

    def with_two_workers(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self._started += 1
            options = "--no-nanny", "--nthreads", 2, "--memory-limit", 0
            self.workers.append(self._start("worker", self.address, *options))
        while self.log.read_text().count("Registered to:") < self._started:
            assert all(process.poll() is None for process in (self.scheduler, *self.workers))
            time.sleep(0.05)
        return self

    def close(self):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def _start(self, role, *options):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("USGS", "CDSE"))}
        environment["HOME"] = str(self._folder / f"home{self._started}")
        command = sys.executable, "-m", f"distributed.cli.dask_{role}", *ON_LOOPBACK, *options
        with self.log.open("ab") as log:
            return subprocess.Popen(
                list(map(str, command)), env=environment, cwd=self._folder, stderr=log
            )

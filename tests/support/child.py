"""Runs the command line in a child process that can be killed at a chosen write, or given limits.

The processes are forked from one that has done the imports, so that each starts at once.
"""

import functools
import itertools
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
from typing import NamedTuple

from patchmill import core
from patchmill.core.cli.main import main
from patchmill.core.cut import commit

WRITE_EVENTS = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "os.link")


@functools.cache
def _context():
    modules = pkgutil.walk_packages(core.__path__, "patchmill.core.")
    module_names = [module.name for module in modules if "__main__" not in module.name]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["patchmill.core.cli.main", *module_names, "pytest"])
    return context


class ChildResult(NamedTuple):
    code: int
    printed: str
    writes: int


def in_child(*arguments, kill_at=None, delay=0.0, **limits):
    """Run `patchmill` with these arguments.

    It is killed `delay` seconds into write number `kill_at`, or at the next write if that comes
    sooner. `limits` are named as in the module `resource`, such as RLIMIT_CPU.
    """
    context = _context()
    (reader, writer), writes = context.Pipe(duplex=False), context.RawValue("i")
    argv = list(map(str, arguments))
    process = context.Process(target=_run, args=(argv, writer, writes, kill_at, delay, limits))
    process.start()
    writer.close()
    try:
        with reader, open(reader.fileno(), errors="replace", closefd=False) as output:
            printed = output.read()
        process.join()
    finally:
        process.kill()
    assert "Traceback" not in printed, printed
    return ChildResult(process.exitcode, printed, writes.value)


def _run(argv, output, writes, kill_at, delay, limits):
    import resource

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def count_write(event, details):
        if event in WRITE_EVENTS or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            writes.value = number = next(numbers)
            if number == kill_at and delay:
                threading.Timer(delay, die).start()
            elif kill_at and number >= kill_at:
                die()

    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115 (the old one believes it is seekable)
    for name, limit in limits.items():
        resource.setrlimit(getattr(resource, name), (limit, limit))
    commit.MIN_SECONDS_BETWEEN_SAVES, commit.SAVE_TIME_SHARE = 0, 1e9  # as in a long run
    numbers, sys.argv, sys.dont_write_bytecode = itertools.count(1), ["patchmill", *argv], True
    sys.addaudithook(count_write)
    main()

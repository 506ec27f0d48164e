"""Runs the command line in a child process that can be killed at a chosen write, or given limits.

The processes are forked from one that has done the imports, so that each starts at once.
Windows cannot fork, and has no such limits.
"""

import ctypes
import functools
import itertools
import mmap
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import threading
from typing import NamedTuple

from patchmill import core
from patchmill.core.cli.main import main
from patchmill.core.cut import commit

from .processes import KILLED, ON_WINDOWS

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
    argv = list(map(str, arguments))
    result = _start(argv, kill_at, delay) if ON_WINDOWS else _fork(argv, kill_at, delay, limits)
    assert "Traceback" not in result.printed, result.printed
    return result


def _start(argv, kill_at, delay):
    writes = _shared_number(name := f"writes-{os.getpid()}")
    writes.value = 0
    call = f"child._run({argv!r}, child._shared_number({name!r}), {kill_at}, {delay})"
    done = subprocess.run(
        [sys.executable, "-c", f"from support import child; {call}"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    return ChildResult(done.returncode, done.stdout + done.stderr, writes.value)


def _shared_number(name):
    return ctypes.c_int.from_buffer(mmap.mmap(-1, ctypes.sizeof(ctypes.c_int), name))


def _fork(argv, kill_at, delay, limits):
    context = _context()
    (reader, writer), writes = context.Pipe(duplex=False), context.RawValue("i")
    arguments = writer, limits, argv, writes, kill_at, delay
    process = context.Process(target=_run_forked, args=arguments)
    process.start()
    writer.close()
    try:
        with reader, open(reader.fileno(), errors="replace", closefd=False) as output:
            printed = output.read()
        process.join()
    finally:
        process.kill()
    return ChildResult(process.exitcode, printed, writes.value)


def _run_forked(output, limits, *arguments):
    import resource

    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115 (the old one believes it is seekable)
    for name, limit in limits.items():
        resource.setrlimit(getattr(resource, name), (limit, limit))
    _run(*arguments)


def _run(argv, writes, kill_at, delay):
    def die():
        os.kill(os.getpid(), abs(KILLED))

    def count_write(event, details):
        if event in WRITE_EVENTS or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            writes.value = number = next(numbers)
            if number == kill_at and delay:
                threading.Timer(delay, die).start()
            elif kill_at and number >= kill_at:
                die()

    commit.MIN_SECONDS_BETWEEN_SAVES, commit.SAVE_TIME_SHARE = 0, 1e9  # as in a long run
    numbers, sys.argv, sys.dont_write_bytecode = itertools.count(1), ["patchmill", *argv], True
    sys.addaudithook(count_write)
    main()

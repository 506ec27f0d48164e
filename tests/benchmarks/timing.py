"""Timing whole processes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

MAIN = "from patchmill.core.cli.main import main; main()"
OPTIONAL_PACKAGES = ("pandas", "pyarrow", "boto3")  # pyogrio and rasterio import them if they can
CHECK = "import sys, pathlib; from support.comparing import assert_same_dataset as same; "
CHECK += "same(*map(pathlib.Path, sys.argv[1:]))"


class Run(NamedTuple):
    seconds: float
    peak_bytes: int


def timed(command, folder):
    os.sync()  # or this run would pay for writing the last one's files
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read().decode()}")
    return Run(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def check_equal(ours, theirs):
    """In a process of its own, because a child's peak memory starts from its parent's."""
    command = [sys.executable, "-c", CHECK, ours.resolve(), theirs.resolve()]
    subprocess.run(command, cwd=Path(__file__).resolve().parents[1], check=True)


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def print_table(rows):
    print()
    for row in (rows[0], ["---", *["--:"] * (len(rows[0]) - 1)], *rows[1:]):
        print(f"| {' | '.join(row)} |", flush=True)


def median(runs):
    return Run(*map(statistics.median, zip(*runs, strict=True)))

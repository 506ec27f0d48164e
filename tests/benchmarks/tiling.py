"""Time cutting from XYZ tiles on loopback beside mapcv, with empty caches."""

import shutil
import subprocess
import sys
from pathlib import Path

from timing import MAIN, check_equal, median, print_table, timed

HERE = Path(__file__).resolve().parent
WORKLOADS = ("xyz1k", "xyz10k", "xyz1k_instant")


def compare(names, folder, options):
    folder = folder.resolve() / "tiling"
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, HERE / "tile_server.py", folder, options.scale, *names]
    rows = [["Tiles", "ratio", "seconds", "mapcv's", "MB of memory", "mapcv's"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline(), "the tile server did not start"
        for name in names:
            theirs, ours = both = measure(name, folder, options.rounds)
            seconds = (f"{run.seconds:.1f}" for run in reversed(both))
            memory = (f"{run.peak_bytes / 1e6:.0f}" for run in reversed(both))
            rows.append([name, f"{ours.seconds / theirs.seconds:.2f}", *seconds, *memory])
    print_table(rows)


def measure(name, folder, rounds):
    print(f"Timing {name}", file=sys.stderr)
    cache = folder / "cache"
    start = "env", f"XDG_CACHE_HOME={cache}", f"PATCHMILL_CACHE={cache}", sys.executable
    contenders = {
        "mapcv": (*start, shutil.which("mapcv"), "-q", "generate", f"{name}.yaml", "-y"),
        "patchmill": (*start, "-c", MAIN, "generate", f"{name}.yaml", "-q"),
    }
    runs = {contender: [] for contender in contenders}
    for _ in range(rounds):
        for contender, command in contenders.items():
            for old in (cache, folder / contender, folder / "out"):
                shutil.rmtree(old, ignore_errors=True)
            runs[contender].append(timed(command, folder))
            assert any(cache.rglob("*")), f"{contender} keeps its cache elsewhere"
            (folder / "out" / name).rename(folder / contender)
    check_equal(folder / "patchmill", folder / "mapcv")
    return [median(times) for times in runs.values()]

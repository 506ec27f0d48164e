"""Time fetching beside odc-stac, from a loopback server that delays every request."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from timing import MAIN, OPTIONAL_PACKAGES, median, print_table, timed

HERE = Path(__file__).resolve().parent
WORKLOADS = ("small", "tiles", "composite")
PEER, OURS, PLAIN = "odc-stac", "patchmill", "plain"
PLAIN_MAIN = f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL_PACKAGES})); {MAIN}"


def compare(names, folder, options):
    folder /= "fetching"
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, HERE / "scene_server.py", folder, options.scale, *names]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline(), "the scene server did not start"
        results = {name: measure(name, folder, options.rounds) for name in names}
    for name in names:
        subprocess.run(
            [sys.executable, HERE / "odc_peer.py", "check", name], cwd=folder, check=True
        )

    def row(title, cell):
        return [title, *(cell(runs) if runs else "" for runs in results.values())]

    def with_peer(cell):
        return lambda runs: cell(runs) if PEER in runs else ""

    print_table(
        [
            ["Fetching", *results],
            row("ratio", with_peer(lambda r: f"{r[OURS].seconds / r[PEER].seconds:.2f}")),
            row("ratio, plain", with_peer(lambda r: f"{r[PLAIN].seconds / r[PEER].seconds:.2f}")),
            row(f"{OURS}, seconds", lambda r: f"{r[OURS].seconds:.1f}"),
            row(f"{PEER}, seconds", with_peer(lambda r: f"{r[PEER].seconds:.1f}")),
            row(f"{OURS}, MB of memory", lambda r: f"{r[OURS].peak_bytes / 1e6:.0f}"),
            row(f"{PEER}, MB of memory", with_peer(lambda r: f"{r[PEER].peak_bytes / 1e6:.0f}")),
        ]
    )


def measure(name, folder, rounds):
    print(f"Timing {name}", file=sys.stderr)
    job = "scenes", "run", "-q", f"{name}.json"
    contenders = {OURS: (sys.executable, "-c", MAIN, *job)}
    if json.loads((folder / f"{name}.json").read_text())["temporal_mode"] == "scene":
        contenders[PLAIN] = (sys.executable, "-c", PLAIN_MAIN, *job)
        contenders[PEER] = (sys.executable, str(HERE / "odc_peer.py"), "load", name)
    else:
        rounds = 1  # it is here for its memory, which does not vary
    runs = {contender: [] for contender in contenders}
    for _ in range(rounds):
        for contender, command in contenders.items():
            shutil.rmtree(folder / name / (PEER if contender == PEER else OURS), ignore_errors=True)
            runs[contender].append(timed(command, folder))
    return {contender: median(times) for contender, times in runs.items()}

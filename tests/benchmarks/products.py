"""Time cutting from a downloaded product beside a rasterio script."""

import shutil
import subprocess
import sys
from pathlib import Path

from timing import MAIN, median, print_table, timed

PEER = sys.executable, str(Path(__file__).resolve().with_name("product_peer.py"))
WORKLOADS = ("safe", "landsat")


def compare(names, folder, options):
    folder = folder.resolve() / "products"
    folder.mkdir(parents=True, exist_ok=True)
    rows = [["Products", "ratio", "seconds", "rasterio's", "only reading", "MB", "rasterio's"]]
    for name in names:
        subprocess.run([*PEER, "make", name, options.scale], cwd=folder, check=True)
        ours, theirs, _ = runs = measure(name, folder, options.rounds)
        subprocess.run([*PEER, "check", name], cwd=folder, check=True)
        seconds = (f"{run.seconds:.1f}" for run in runs)
        memory = (f"{run.peak_bytes / 1e6:.0f}" for run in (ours, theirs))
        rows.append([name, f"{ours.seconds / theirs.seconds:.2f}", *seconds, *memory])
    print_table(rows)


def measure(name, folder, rounds):
    print(f"Timing {name}", file=sys.stderr)
    cache = folder / "cache"
    start = "env", f"PATCHMILL_CACHE={cache}", sys.executable
    contenders = {
        "patchmill": (*start, "-c", MAIN, "generate", f"{name}.yaml", "-y", "-q"),
        "rasterio": (*PEER, "cut", name),
        "reading": (*PEER, "read", name),
    }
    runs = {contender: [] for contender in contenders}
    for _ in range(rounds):
        for contender, command in contenders.items():
            shutil.rmtree(folder / contender, ignore_errors=True)
            shutil.rmtree(cache, ignore_errors=True)  # or only one round would pay for checksums
            runs[contender].append(timed(command, folder))
    return [median(times) for times in runs.values()]

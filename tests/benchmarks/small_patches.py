"""Time the commands that take a dataset of many small patches, beside generating it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from timing import MAIN, median, print_table, timed

ON_REQUEST = "small_patches_200k"  # it takes minutes a round
WORKLOADS = ("small_patches", ON_REQUEST)
PATCH_SIZE = 16
PATCHES_PER_SIDE = {"small_patches": 142, ON_REQUEST: 448}
PIXELS_PER_POLYGON = 8192**2 / 40_000  # as in `seg`
COMMANDS = {
    "generate": ("generate", "recipe.yaml", "-y"),
    "audit": ("audit", "out/dataset"),
    "export": ("export", "out/dataset", "--format", "coco-polygons", "--out", "out/export"),
    "reject one": ("review", "out/dataset", "--reject", "patch_0000100"),
}


def compare(names, folder, options):
    rows = [["Small patches", "patches", "ratio", "seconds", "µs a patch", "MB of memory"]]
    for name in names:
        print(f"Timing {name}", file=sys.stderr)
        per_side = round(PATCHES_PER_SIDE[name] * float(options.scale))
        runs = measure(folder / f"small_patches_{per_side}", per_side, options.rounds)
        for title, (seconds, peak_bytes) in runs.items():
            ratio, each = seconds / runs["generate"].seconds, seconds / per_side**2 * 1e6
            cells = f"{ratio:.2f}", f"{seconds:.2f}", f"{each:.0f}", f"{peak_bytes / 1e6:.0f}"
            rows.append([title, f"{per_side**2:,}", *cells])
    print_table(rows)


def measure(folder, per_side, rounds):
    """Return each command's median run."""
    if not (folder / "recipe.yaml").exists():
        # In a process of its own, because a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, __file__, folder, str(per_side)], check=True)
    runs = {title: [] for title in COMMANDS}
    for _ in range(rounds):
        shutil.rmtree(folder / "out", ignore_errors=True)
        for title, command in COMMANDS.items():
            runs[title].append(timed((sys.executable, "-c", MAIN, "-q", *command), folder))
    return {title: median(times) for title, times in runs.items()}


def write_inputs(folder, per_side):
    import numpy as np
    from make_workloads import write_labels, write_raster

    folder.mkdir(parents=True, exist_ok=True)
    side = per_side * PATCH_SIZE
    write_raster(folder / "rgb.tif", side, 3, "uint8", 0.5, seed=1)
    centres = np.random.default_rng(3).uniform(0, side, (round(side**2 / PIXELS_PER_POLYGON), 2))
    write_labels(folder / "labels.geojson", centres, 0.5, seed=4)
    recipe = {
        "task": "detection",
        "imagery": {"type": "geotiff", "path": "rgb.tif"},
        "labels": {"path": "labels.geojson", "label_field": "class"},
        "sampler": {"patch_size": PATCH_SIZE},
        "writer": {"staging_dir": "out/dataset"},
        "split": {},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]), int(sys.argv[2]))

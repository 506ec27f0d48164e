"""Measure how much a random split overrates the baseline's test score, against the default split.

It needs the real data in PATCHMILL_TEST_DATA, and fills the table of docs/reference/splits.md.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from timing import MAIN, print_table

WORKLOADS = ("splits",)
STRATEGIES = ("balanced", "random")
SEEDS_PER_ROUND = {"raleigh": 2, "banepa": 1}  # raleigh's few polygons give noisy scores
SPARSE = {"label_field": "label", "annotated_area": "features"}
CASES = {
    "raleigh": ("landsat_multiband.tif", "landsat96_polygons.shp", SPARSE, 32),
    "banepa": ("tiles", "buildings.geojson", {}, 256),
}


def compare(_names, folder, options):
    if "PATCHMILL_TEST_DATA" not in os.environ:
        print("The splits are skipped: PATCHMILL_TEST_DATA is not set", file=sys.stderr)
        return
    rows = [["Mean IoU on test", "Default split", "Random split", "Difference"]]
    for name in CASES:
        for overlap in (0, 0.5):
            print(f"Scoring {name} with an overlap of {overlap}", file=sys.stderr)
            dataset = make_dataset(folder, name, overlap)
            seeds = range(options.rounds * SEEDS_PER_ROUND[name])
            ours, random = ([score(dataset, s, seed) for seed in seeds] for s in STRATEGIES)
            differences = [high - low for high, low in zip(random, ours, strict=True)]
            title = f"{name.title()}, {'half overlapping' if overlap else 'no overlap'}"
            rows.append([title, *map(mean_and_error, (ours, random, differences))])
    print_table(rows)


def make_dataset(folder, name, overlap):
    imagery, labels, keys, size = CASES[name]
    data, dataset = Path(os.environ["PATCHMILL_TEST_DATA"], name), folder / f"splits_{name}"
    recipe = {
        "imagery": {"type": "geotiff", "path": str(data / imagery)},
        "labels": {"path": str(data / labels), **keys},
        "sampler": {"patch_size": size, "stride": round(size * (1 - overlap))},
        "writer": {"staging_dir": dataset.name},
    }
    dataset.with_suffix(".yaml").write_text(json.dumps(recipe))
    patchmill("generate", dataset.with_suffix(".yaml"), "--overwrite", "-y")
    return dataset


def score(dataset, strategy, seed):
    patchmill("split", dataset, "--reset", "--strategy", strategy, "--seed", seed)
    return json.loads(patchmill("evaluate", dataset, "--model", "baseline", "--json"))["mean_iou"]


def patchmill(*arguments):
    command = [sys.executable, "-c", MAIN, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def mean_and_error(values):
    error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else float("nan")
    return f"{statistics.mean(values):.3f} ± {error:.3f}"

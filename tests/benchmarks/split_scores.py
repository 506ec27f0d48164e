"""Measure how much a random split overrates the baseline's test score, against the default split.

It needs the real data in PATCHMILL_TEST_DATA, and fills the table of docs/reference/splits.md.
"""

import json
import os
import statistics
import subprocess
import sys
from itertools import product
from pathlib import Path

from timing import print_table

WORKLOADS = ("splits",)
STRATEGIES = ("balanced", "random")
SEEDS_PER_ROUND = {"raleigh": 2, "banepa": 1}  # raleigh's few polygons give noisy scores
OVERLAPS = {"no overlap": 1, "half overlapping": 2}  # the strides in a patch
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
    for name, overlap in product(CASES, OVERLAPS):
        print(f"Scoring {name}, {overlap}", file=sys.stderr)
        # In a process of its own, since a child's peak memory starts from its parent's.
        command = [sys.executable, __file__, str(folder), name, overlap, str(options.rounds)]
        rows.append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    print_table(rows)


def measure(folder, name, overlap, rounds):
    """Return a row of the table."""
    from patchmill import core
    from patchmill.core.host import Host
    from patchmill.core.review.resplit import resplit
    from patchmill.core.splits.settings import SplitSettings

    recipe = core.load_recipe(write_recipe(Path(folder), name, overlap))
    dataset = core.generate(recipe, overwrite=True).folder

    def score(strategy, seed):
        resplit(dataset, SplitSettings(strategy=strategy, seed=seed), Host())
        return core.evaluate(dataset, model="baseline")["mean_iou"]

    seeds = range(int(rounds) * SEEDS_PER_ROUND[name])
    ours, random = ([score(strategy, seed) for seed in seeds] for strategy in STRATEGIES)
    differences = [high - low for high, low in zip(random, ours, strict=True)]
    return [f"{name.title()}, {overlap}", *map(mean_and_error, (ours, random, differences))]


def write_recipe(folder, name, overlap):
    imagery, labels, keys, size = CASES[name]
    data, stride = Path(os.environ["PATCHMILL_TEST_DATA"], name), size // OVERLAPS[overlap]
    path = folder / f"splits_{name}_{stride}.yaml"
    recipe = {
        "imagery": {"type": "geotiff", "path": str(data / imagery)},
        "labels": {"path": str(data / labels), **keys},
        "sampler": {"patch_size": size, "stride": stride},
        "writer": {"staging_dir": path.stem},
    }
    path.write_text(json.dumps(recipe))
    return path


def mean_and_error(values):
    error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else float("nan")
    return f"{statistics.mean(values):.3f} ± {error:.3f}"


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the `patchmill` command has it
    print(json.dumps(measure(*sys.argv[1:])))

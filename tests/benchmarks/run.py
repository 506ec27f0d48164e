"""Time Patchmill beside mapcv and odc-stac: whole processes, interleaved, on the same inputs.

Prints the tables of docs/speed.md, and fails if any output differs from the peer's.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cliffs
import fetching
import interface
import label_faults
import many_sites
import predicting
import products
import shifts
import site_fetching
import small_patches
import split_scores
import tiling
import updating
from timing import MAIN, OPTIONAL_PACKAGES, check_equal, median, print_table, size, timed

HERE = Path(__file__).resolve().parent
WORKLOADS = ("seg", "overlap", "multiband", "sparse", "detection", "instance")
PEER, OURS, PLAIN_ZLIB, QGIS = "mapcv", "patchmill", "without isal", "qgis_process"
DEFAULTS, STOCK_QGIS = "default split and masks", "qgis_process without isal"
MAPCV_CHOICES = ("split", "strategy"), ("sampler", "pad_mode"), ("writer", "mask_format")


def write_default_recipe(folder, name):
    """Write a workload's recipe without the keys that choose mapcv's split and masks."""
    recipe = json.loads((folder / f"{name}.yaml").read_text())
    for block, key in MAPCV_CHOICES:
        recipe[block].pop(key, None)
    (path := folder / f"{name}_defaults.yaml").write_text(json.dumps(recipe))
    return path.name


def commands(name, folder):
    recipe = json.loads((folder / f"{name}.yaml").read_text())
    generate, job = (sys.executable, "-c", MAIN, "generate", "-y", "-q"), f"{name}.yaml"
    without_isal = "env", f"PYTHONPATH={path_without(folder / 'without_isal', ['isal'])}"
    parameters = {
        "IMAGERY": recipe["imagery"]["path"],
        "LABELS": recipe["labels"]["path"],
        "CLASS_FIELD": recipe["labels"]["label_field"],
        "STRIDE": recipe["sampler"]["stride"],
        "EDGE_STRATEGY": recipe["sampler"]["edge_strategy"],
        "MIN_LABEL_RATIO": recipe["sampler"].get("min_label_ratio", 0),
        "MIN_VISIBLE": recipe.get(recipe.get("task"), {}).get("min_visible"),
        "PAD_MODE": None if "task" in recipe else recipe["sampler"]["pad_mode"],
        "IMAGE_FORMAT": recipe["writer"]["image_format"],
        "MASK_FORMAT": recipe["writer"].get("mask_format"),
        "SPLIT_STRATEGY": recipe["split"]["strategy"],
        "OUTPUT": recipe["writer"]["staging_dir"],
    }
    algorithm = f"patchmill:{recipe.get('task', 'segmentation')}"
    arguments = (f"{key}={value}" for key, value in parameters.items() if value)
    qgis_process = "qgis_process", "run", algorithm, "--", *arguments
    return {
        PEER: (sys.executable, shutil.which("mapcv"), "-q", "generate", job, "-y"),
        OURS: (*generate, job),
        DEFAULTS: (*generate, write_default_recipe(folder, name)),
        PLAIN_ZLIB: (*without_isal, *generate, job),
        QGIS: qgis_process,
        STOCK_QGIS: (*without_isal, *qgis_process),
    }


def measure(name, folder, rounds):
    """Return each contender's median run. Its last output is kept, for the comparison."""
    contenders = commands(name, folder)
    runs = {contender: [] for contender in contenders}
    kept = folder / "kept" / name
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    for number in range(1, rounds + 1):
        for contender, command in contenders.items():
            shutil.rmtree(folder / "out", ignore_errors=True)
            runs[contender].append(timed(command, folder))
            if number == rounds:
                (folder / "out" / name).rename(kept / contender)
    return {c: median(times) for c, times in runs.items()}


def report(results, kept):
    def row(title, cell):
        return [title, *(cell(name, runs) for name, runs in results.items())]

    def ratio(contender):
        return row(contender, lambda _, runs: f"{runs[contender].seconds / runs[PEER].seconds:.2f}")

    def memory(contender):
        return row(
            f"{contender}, memory", lambda _, runs: f"{runs[contender].peak_bytes / 1e6:.0f}"
        )

    def disk(contender):
        return row(
            f"{contender}, output", lambda name, _: f"{size(kept / name / contender) / 1e6:.1f}"
        )

    seconds = row(f"{PEER}, seconds", lambda _, runs: f"{runs[PEER].seconds:.2f}")
    ratios = map(ratio, (OURS, DEFAULTS, PLAIN_ZLIB, QGIS, STOCK_QGIS))
    print_table([["Wall time", *results], *ratios, seconds])
    print_table(
        [["MB", *results], *map(memory, (OURS, PEER)), *map(disk, (OURS, PLAIN_ZLIB, PEER))]
    )


def make_inputs(folder, options):
    if not (folder / "sparse.yaml").exists():
        command = [sys.executable, HERE / "make_workloads.py", folder, options.scale]
        subprocess.run(command, check=True)


def cutting(names, folder, options):
    results = {}
    for name in names:
        print(f"Timing {name}", file=sys.stderr)
        results[name] = measure(name, folder, options.rounds)
    report(results, folder / "kept")
    for name in results:
        for contender in (OURS, PLAIN_ZLIB, QGIS, STOCK_QGIS):
            check_equal(folder / "kept" / name / contender, folder / "kept" / name / PEER)


def path_without(folder, packages):
    """Return a PYTHONPATH on which these packages fail to import, as if not installed."""
    folder.mkdir(exist_ok=True)
    for name in packages:
        (folder / f"{name}.py").write_text("raise ImportError")
    return os.pathsep.join([str(folder.resolve()), os.environ["PYTHONPATH"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    with_own_inputs = tiling, small_patches, many_sites, fetching, site_fetching, products
    with_own_inputs += split_scores, shifts, label_faults
    suites = updating, predicting, cliffs, *with_own_inputs
    every = (*WORKLOADS, *(name for suite in suites for name in suite.WORKLOADS), "dock")
    usual = [name for name in every if name != small_patches.ON_REQUEST]
    parser.add_argument("workloads", nargs="*", default=usual, help=", ".join(every))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", default="1", help="multiplies the sides of the rasters")
    parser.add_argument("--folder", type=Path, help="keeps inputs and outputs, for profiling")
    parser.add_argument("--plain", action="store_true", help="hides pandas, pyarrow and boto3")
    options = parser.parse_args()
    if options.plain and set(options.workloads) & set(fetching.WORKLOADS):
        parser.error("odc-stac needs pandas, so fetching has a plain row in place of --plain")
    for package in ("core", "plugin", "processing_provider", "ui"):
        compileall.compile_dir(HERE.parents[1] / package, quiet=1)  # as pip has done for the peers
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        if options.plain:
            os.environ["PYTHONPATH"] = path_without(Path(scratch) / "hidden", OPTIONAL_PACKAGES)
        if set(options.workloads).difference(*(suite.WORKLOADS for suite in with_own_inputs)):
            make_inputs(folder, options)
        for known, compare in ((WORKLOADS, cutting), *((s.WORKLOADS, s.compare) for s in suites)):
            if names := [name for name in options.workloads if name in known]:
                compare(names, folder, options)
        if "dock" in options.workloads:
            interface.report(folder, options.rounds)
    cores = os.cpu_count()
    print(f"\nMedians of {options.rounds} rounds on {cores} cores. Outputs equal the peer's.")


if __name__ == "__main__":
    main()

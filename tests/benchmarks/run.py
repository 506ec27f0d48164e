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
import many_sites
import predicting
import products
import site_fetching
import tiling
import updating
from timing import MAIN, OPTIONAL_PACKAGES, check_equal, median, print_table, size, timed

HERE = Path(__file__).resolve().parent
WORKLOADS = ("seg", "overlap", "multiband", "sparse", "detection", "instance")
PEER, OURS, PLAIN_ZLIB, QGIS = "mapcv", "patchmill", "without isal", "qgis_process"


def commands(name, recipe):
    job = (f"{name}.yaml", "-y", "-q")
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
    return {
        PEER: (sys.executable, shutil.which("mapcv"), "-q", "generate", *job[:2]),
        OURS: (sys.executable, "-c", MAIN, "generate", *job),
        PLAIN_ZLIB: (
            sys.executable,
            "-c",
            f"import sys; sys.modules['isal'] = None; {MAIN}",
            "generate",
            *job,
        ),
        QGIS: ("qgis_process", "run", algorithm, "--", *arguments),
    }


def measure(name, folder, rounds):
    """Return each contender's median run. Its last output is kept, for the comparison."""
    contenders = commands(name, json.loads((folder / f"{name}.yaml").read_text()))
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
    print_table([["Wall time", *results], *map(ratio, (OURS, PLAIN_ZLIB, QGIS)), seconds])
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
        for contender in (OURS, PLAIN_ZLIB, QGIS):
            check_equal(folder / "kept" / name / contender, folder / "kept" / name / PEER)


def hide_optional_packages(folder):
    """Make every contender start as in a plain pip install, which lacks these packages."""
    folder.mkdir()
    for name in OPTIONAL_PACKAGES:
        (folder / f"{name}.py").write_text("raise ImportError")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    suites = tiling, updating, predicting, many_sites, cliffs, fetching, site_fetching, products
    every = (*WORKLOADS, *(name for suite in suites for name in suite.WORKLOADS), "dock")
    parser.add_argument("workloads", nargs="*", default=every, help=", ".join(every))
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
            hide_optional_packages(Path(scratch) / "hidden")
        with_own_inputs = fetching, site_fetching, many_sites, products, tiling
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

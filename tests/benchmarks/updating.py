"""Time an update after ten edits beside mapcv's rebuild, and the splitting of 100,000 patches."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from timing import MAIN, median, print_table, timed

WORKLOADS = ("update", "split")
EDITS, SIDE = 10, 317
SPLITS = {
    "balanced": (),
    "with a gap": ("--gap", "100"),
    "with a gap and five folds": ("--gap", "100", "--folds", "5"),
}


def compare(names, folder, options):
    for name in names:
        print(f"Timing {name}", file=sys.stderr)
        {"update": update, "split": split}[name](folder, options.rounds)


def in_subprocess(function, *arguments):
    """Keep libraries out of this process: a child's peak memory starts from its parent's."""
    subprocess.run([sys.executable, __file__, function.__name__, *map(str, arguments)], check=True)


def update(folder, rounds):
    recipe = json.loads((folder / "seg.yaml").read_text())
    recipe["labels"]["path"] = "edited.gpkg"
    for name in ("ours", "theirs"):
        recipe["writer"]["staging_dir"] = f"updating/{name}"
        (folder / f"{name}.yaml").write_text(json.dumps(recipe))
    shutil.rmtree(folder / "updating", ignore_errors=True)
    in_subprocess(write_labels, folder, 0)
    generate = sys.executable, "-c", MAIN, "generate", "ours.yaml", "-q"
    rebuild = sys.executable, shutil.which("mapcv"), "-q", "generate", "theirs.yaml", "-y"
    timed(generate, folder)
    ours, theirs = [], []
    for number in range(1, rounds + 1):
        in_subprocess(write_labels, folder, number)
        shutil.rmtree(folder / "updating/theirs", ignore_errors=True)
        theirs.append(timed(rebuild, folder))
        ours.append(timed((*generate, "--update"), folder))
    in_subprocess(check_masks, folder)
    ours, theirs = median(ours).seconds, median(theirs).seconds
    cells = f"{ours / theirs:.3f}", f"{ours:.2f}", f"{theirs:.2f}"
    print_table([["", "ratio", "seconds", "mapcv's rebuild"], ["update", *cells]])


def write_labels(folder, rounds):
    """Write the labels of `seg`. Each round has moved six more, deleted two and added two."""
    import numpy as np
    import shapely
    from pyogrio import raw

    meta, _, wkb, columns = raw.read(Path(folder) / "dense.geojson")
    picked = np.random.default_rng(0).permutation(len(wkb))[: EDITS * int(rounds)]
    moved, deleted, copied = (p.ravel() for p in np.hsplit(picked.reshape(-1, EDITS), [6, 8]))
    rows = np.append(np.arange(len(wkb)), copied)
    shapes, ids = shapely.from_wkb(wkb[rows]), np.arange(1, len(rows) + 1)
    moved = np.append(moved, np.arange(len(wkb), len(rows)))
    shapes[moved] = shapely.transform(shapes[moved], lambda xy: xy + 3e-5)
    cells = shapely.to_wkb(shapes), ids, *(column[rows] for column in columns)
    wkb, *columns = (np.delete(column, deleted) for column in cells)
    (path := Path(folder) / "edited.gpkg").unlink(missing_ok=True)
    fields = ["fid", *meta["fields"]]  # as in QGIS, a feature keeps its ID
    raw.write(path, wkb, columns, fields, crs=meta["crs"], geometry_type="Polygon")


def check_masks(folder):
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from support.comparing import pixels

    ours, theirs = (sorted(Path(folder).glob(f"updating/{n}/*s/*.png")) for n in ("ours", "theirs"))
    assert ours
    for first, second in zip(ours, theirs, strict=True):
        assert (pixels(first) == pixels(second)).all(), first


def split(folder, rounds):
    in_subprocess(write_manifest, folder / "many")
    rows = [["Splitting 100,489 patches", "seconds"]]
    for title, flags in SPLITS.items():
        command = sys.executable, "-c", MAIN, "split", "many", "--strategy", "balanced", *flags
        rows.append(
            [title, f"{median([timed(command, folder) for _ in range(rounds)]).seconds:.1f}"]
        )
    print_table(rows)


def write_manifest(folder):
    """Patches that overlap by half, with twelve classes from common to rare, and footprints."""
    import numpy as np

    holds = np.random.default_rng(0).random((SIDE**2, 12)) < np.geomspace(0.5, 0.0002, 12)
    patches = [
        {
            "row": number // SIDE * 128,
            "col": number % SIDE * 128,
            "chunk": 0,
            "files": {"image": f"Images/patch_{number:07d}.png"},
            "summary": {"class_pixels": {str(n + 1): 900 for n in np.flatnonzero(has)}},
        }
        for number, has in enumerate(holds)
    ]
    source = {"name": "image", "crs": "EPSG:32631", "transform": [0.5, 0, 5e5, 0, -0.5, 58e5]}
    head = {"version": 3, "sources": [source], "sampler": {"patch_size": 256, "stride": 128}}
    head["target"] = {"class_map": {f"c{number}": number for number in range(1, 13)}}
    Path(folder).mkdir(exist_ok=True)
    (Path(folder) / "manifest.json").write_text(json.dumps(head | {"patches": patches}))
    (Path(folder) / "patches.geojson").touch()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

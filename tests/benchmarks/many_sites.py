"""Time many small files as sites, beside the same pixels as one image and a tenth of the sites.

Then time how long Review takes to open them.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOADS = ("sites",)
FILES, SIDE, COLUMNS, LABELS_PER_FILE = 1000, 512, 10, 40
SPACING = 5000  # metres between the files
ONE_IMAGE, ALL_SITES, FEW_SITES = "one_image", "all_sites", "few_sites"


def compare(_names, folder, options):
    from timing import MAIN, median, print_table, timed  # not on the path inside QGIS

    print("Timing sites", file=sys.stderr)
    folder, rows = folder / "sites", max(round(FILES * float(options.scale) / COLUMNS**2), 1)
    count = rows * COLUMNS**2
    if not (folder / f"{FEW_SITES}.yaml").exists():
        subprocess.run([sys.executable, __file__, folder, str(count)], check=True)
    runs = {name: [] for name in (ONE_IMAGE, FEW_SITES, ALL_SITES)}
    for _ in range(options.rounds):
        for name, times in runs.items():
            shutil.rmtree(folder / name, ignore_errors=True)
            command = sys.executable, "-c", MAIN, "generate", f"{name}.yaml", "-q"
            times.append(timed(command, folder))
    for kind in ("Images", "Masks"):
        ours, single = (
            sorted(path.stat().st_size for path in (folder / name).rglob(f"{kind}/*"))
            for name in (ALL_SITES, ONE_IMAGE)
        )
        assert ours == single, f"the {kind} of the sites differ from those of the one image"
    one, few, many = (median(times).seconds for times in runs.values())
    opening = time_review(folder / ALL_SITES, options.rounds)
    print_table(
        [
            [f"{count:,} sites of {SIDE} pixels take {many:.1f} s", "ratio", "its seconds"],
            ["beside the same pixels as one image", f"{many / one:.2f}", f"{one:.2f}"],
            ["beside a tenth of the sites", f"{many / few:.2f}", f"{few:.2f}"],
        ]
    )
    rows = (
        [title, f"{statistics.median(times):.2f}", f"{max(times):.2f}", "3"]
        for title, times in opening.items()
    )
    print_table([[f"Review of {count:,} sites, seconds", "median", "worst", "target"], *rows])


def time_review(collection, rounds):
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from support.desktop import in_desktop

    with tempfile.TemporaryDirectory() as folder:
        return in_desktop(__file__, "open_review", Path(folder), collection, rounds, seconds=1200)


def open_review(analyst, _folder, collection, rounds):
    """Runs inside QGIS Desktop."""
    from benchmarks.interface import time_opening

    analyst.open_dock()
    analyst.go_to(analyst.review)
    in_gallery, on_map = [], []
    for _ in range(int(rounds.name)):
        time_opening(analyst, collection, in_gallery, on_map)
    return {"The gallery shows them": in_gallery, "Their footprints are on the map too": on_map}


def write_inputs(folder, count):
    """Write each file's pixels and labels twice: far from the others, and in the one image."""
    import numpy as np
    import rasterio
    import shapely
    from pyogrio import raw
    from rasterio.windows import Window

    def create(path, rows, columns, west, north):
        path.parent.mkdir(parents=True, exist_ok=True)
        transform = rasterio.Affine(1, 0, west, 0, -1, north)
        size = {"width": columns * SIDE, "height": rows * SIDE, "count": 3, "dtype": "uint8"}
        layout = {"tiled": True, "compress": "deflate", "zlevel": 1}
        return rasterio.open(path, "w", "GTiff", crs=crs, transform=transform, **size, **layout)

    crs, random, shapes = "EPSG:32631", np.random.default_rng(1), {"apart": [], "joined": []}
    with create(folder / "one.tif", count // COLUMNS, COLUMNS, 400_000, 5_800_000) as image:
        for number in range(count):
            row, column = divmod(number, COLUMNS)
            coarse = random.integers(30, 200, (3, SIDE // 16, SIDE // 16), "uint8")
            values = coarse.repeat(16, 1).repeat(16, 2)
            values += random.integers(0, 12, values.shape, "uint8")
            image.write(values, window=Window(column * SIDE, row * SIDE, SIDE, SIDE))
            west, north = 400_000 + column * SPACING, 5_800_000 - row * SPACING
            with create(folder / f"files/{number % 10}_{number}.tif", 1, 1, west, north) as file:
                file.write(values)
            x, y = random.integers(2, SIDE - 30, (2, LABELS_PER_FILE)) + 0.25
            for name, step in (("apart", SPACING), ("joined", SIDE)):
                left, top = 400_000 + column * step + x, 5_800_000 - row * step - y
                shapes[name] += shapely.box(left, top - 20, left + 20, top).tolist()
    kinds = np.array(["house", "shed", "tree"], object)[random.integers(0, 3, len(shapes["apart"]))]
    for name, boxes in shapes.items():
        path, wkb = str(folder / f"{name}.gpkg"), shapely.to_wkb(boxes)
        raw.write(path, wkb, [kinds], ["kind"], crs=crs, geometry_type="Polygon")
    for name, imagery, labels, sites in (
        (ONE_IMAGE, "one.tif", "joined.gpkg", None),
        (ALL_SITES, "files", "apart.gpkg", "files"),
        (FEW_SITES, "files/0_*.tif", "apart.gpkg", "files"),
    ):
        recipe = {
            "sites": sites,
            "imagery": {"path": imagery},
            "labels": {"path": labels, "label_field": "kind"},
            "sampler": {"patch_size": 256},
            "writer": {"staging_dir": name},
            "split": {},
        }
        (folder / f"{name}.yaml").write_text(json.dumps(recipe))


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]), int(sys.argv[2]))

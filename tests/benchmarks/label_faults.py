"""Plant faults in real labels, and measure how many of the audit's first findings they are.

It needs the real data in PATCHMILL_TEST_DATA. The labels' own faults count as false alarms.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from timing import MAIN, print_table, timed

WORKLOADS = ("faults", "faults-elsewhere", "faults-growth")
MIN_SHARE = 0.5  # of a missing label that must lie on a deleted building


class Case(NamedTuple):
    imagery: str
    labels: str
    count: int  # of each kind of fault
    patch_size: int = 256
    class_field: str | None = None  # with one, classes are swapped


CASES = {
    "banepa": Case("tiles", "buildings.geojson", 73),
    "kampala": Case("ortho_jpeg.tif", "buildings.geojson", 5),
    "atlanta": Case("pan.tif", "buildings.geojson", 4),
    "raleigh": Case("landsat_multiband.tif", "landsat96_polygons.shp", 3, 64, "label"),
}
COLUMNS = {
    "iou": "IoU, with faults",
    "spurious_label": "spurious",
    "missing_label": "missing",
    "wrong_class": "wrong class",
    "outline": "IoU of outlines",
}


def compare(names, folder, options):
    if "PATCHMILL_TEST_DATA" not in os.environ:
        print("The label faults are skipped: PATCHMILL_TEST_DATA is not set", file=sys.stderr)
        return
    cases = ["banepa"] * ("faults" in names) + [*CASES][1:] * ("faults-elsewhere" in names)
    rows = [["Planted faults", "IoU out of fold", *COLUMNS.values(), "seconds", "MB"]]
    for name in cases:
        print(f"Auditing {name}", file=sys.stderr)
        trials = [trial(folder / f"faults/{name}", name, seed) for seed in range(options.rounds)]
        cells = [spread([t[key] for t in trials if key in t]) for key in COLUMNS]
        costs = (statistics.median(t[key] for t in trials) for key in ("seconds", "megabytes"))
        iou = in_subprocess(unplanted_iou, folder / f"faults/{name}", name)
        rows.append([name, f"{iou:.2f}", *cells, *(f"{cost:.0f}" for cost in costs)])
    if cases:
        print_table(rows)
    if "faults-growth" in names:
        growth(folder / "faults/growth")


def spread(values):
    return f"{statistics.mean(values):.2f} ({min(values):.2f}-{max(values):.2f})" if values else ""


def in_subprocess(function, *arguments):
    """Keep libraries out of this process: a child's peak memory starts from its parent's."""
    command = [sys.executable, __file__, function.__name__, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def timed_audit(folder):
    options = "--model", "baseline", "--layer", "findings.gpkg"
    return timed((sys.executable, "-c", MAIN, "audit", "out", *options), folder)


def trial(folder, name, seed):
    in_subprocess(plant, folder, name, seed)
    run = timed_audit(folder)
    costs = {"seconds": run.seconds, "megabytes": run.peak_bytes / 1e6}
    return in_subprocess(score, folder, name) | costs


def growth(folder):
    rows = [["Growth with the area", "megapixels", "seconds", "MB"]]
    for copies in (1, 2, 4):
        megapixels = in_subprocess(repeat_banepa, folder, copies)
        run = timed_audit(folder)
        cells = megapixels, run.seconds, run.peak_bytes / 1e6
        rows.append([f"banepa x {copies}", *(f"{cell:.0f}" for cell in cells)])
    print_table(rows)


def source(name, file):
    return Path(os.environ["PATCHMILL_TEST_DATA"], name, file)


def cut(folder, imagery, shapes, crs, case, classes=None):
    """Make the dataset `out`. A feature's ID is its index plus 1."""
    import numpy as np
    import shapely
    from pyogrio import raw

    from patchmill import core

    columns = [np.array(["building"] * len(shapes) if classes is None else classes, object)]
    wkb = shapely.to_wkb(shapes)
    raw.write(folder / "labels.gpkg", wkb, columns, ["class"], crs=crs, geometry_type="Unknown")
    known = {"annotated_area": "features"} if case.class_field else {}
    recipe = {
        "imagery": {"type": "geotiff", "path": str(imagery)},
        "labels": {"path": "labels.gpkg", "label_field": "class", **known},
        "sampler": {"patch_size": case.patch_size},
        "writer": {"staging_dir": "out"},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    core.generate(core.load_recipe(folder / "recipe.yaml"))


def read_case(folder, name):
    """Empty the folder. Return the labels, their classes, the imagery's outline and its CRS."""
    import pyproj
    import rasterio
    import shapely
    from pyogrio import raw

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    case, boxes = CASES[name], []
    imagery = source(name, case.imagery)
    for path in sorted(imagery.glob("*.tif")) or [imagery]:
        with rasterio.open(path) as raster:
            boxes.append(shapely.box(*raster.bounds))
            crs = raster.crs.to_wkt()
    meta, _, wkb, columns = raw.read(source(name, case.labels), columns=[case.class_field or ""])
    project = pyproj.Transformer.from_crs(meta["crs"], crs, always_xy=True).transform
    shapes = shapely.transform(shapely.from_wkb(wkb), project, interleaved=False)
    outline = shapely.union_all(boxes).envelope
    is_shown = shapely.intersects(shapes, outline)
    classes = columns[0][is_shown] if columns else None
    return shapely.make_valid(shapes[is_shown]), classes, outline, crs


def plant(folder, name, seed):
    """Delete and invent buildings, or give features another class. Any whole one may be chosen."""
    import numpy as np
    import shapely

    folder, case, random = Path(folder), CASES[name], np.random.default_rng(int(seed))
    shapes, classes, outline, crs = read_case(folder, name)
    whole = random.permutation(np.flatnonzero(shapely.within(shapes, outline)))
    chosen, models = whole[: case.count], whole[case.count : 2 * case.count]
    if case.class_field:
        names = sorted({*classes})
        classes[chosen] = [random.choice([n for n in names if n != own]) for own in classes[chosen]]
        planted = {"wrong_class": (chosen + 1).tolist()}
    else:
        invented = put_on_unlabelled_ground(shapes[models], shapes, outline, random)
        planted = {"missing_label": shapely.to_wkb(shapes[chosen], hex=True).tolist()}
        shapes = np.append(np.delete(shapes, chosen), invented)
        planted["spurious_label"] = list(range(len(shapes) - case.count + 1, len(shapes) + 1))
    cut(folder, source(name, case.imagery), shapes, crs, case, classes)
    (folder / "planted.json").write_text(json.dumps(planted))


def put_on_unlabelled_ground(models, labels, outline, random):
    """Return copies of real shapes, each at a random place where it touches no other."""
    import shapely
    from shapely.affinity import translate

    tree, placed = shapely.STRtree(labels), []
    for model in models:
        for _ in range(100_000):
            place = random.uniform(outline.bounds[:2], outline.bounds[2:])
            shape = translate(model, *(place - model.centroid.coords[0]))
            is_free = not len(tree.query(shape, "intersects"))
            if is_free and shape.within(outline) and not shapely.intersects(placed, shape).any():
                break
        else:
            raise RuntimeError("A shape fits nowhere.")
        placed.append(shape)
    return placed


def precisions(folder, name):
    """Return the share of planted faults in the first findings, as many as were planted.

    If the audit has fewer findings, the absent ones count as false.
    """
    import numpy as np
    import shapely
    from pyogrio import raw

    count, scores = CASES[name].count, {}
    _, _, wkb, (kinds, ids) = raw.read(folder / "findings.gpkg", columns=["kind", "feature_id"])
    for kind, planted in json.loads((folder / "planted.json").read_text()).items():
        first = np.flatnonzero(kinds == kind)[:count]
        if kind != "missing_label":
            scores[kind] = np.isin(ids[first], planted).sum() / count
            continue
        found, deleted = shapely.from_wkb(wkb[first])[:, None], shapely.from_wkb(planted)
        shared = shapely.area(shapely.intersection(found, deleted))
        is_hit = shared >= MIN_SHARE * shapely.area(found)
        scores[kind] = is_hit.any(axis=0).sum() / count  # two pieces of a building count once
        if is_hit.any():
            ious = shared / (shapely.area(found) + shapely.area(deleted) - shared)
            scores["outline"] = np.median(ious[is_hit])
    return scores


def out_of_fold_iou(folder):
    """Return the mean IoU of the classes, without background, against the dataset's labels."""
    import numpy as np

    from patchmill.core.baseline.folds import out_of_fold
    from patchmill.core.baseline.mosaic import channel_classes
    from patchmill.core.collection.collection import Collection
    from patchmill.core.host import Host

    collection = Collection.open(folder / "out")
    ids = np.array(list(channel_classes(collection)))
    shared, united = np.zeros((2, len(ids)))
    for _, scores, labels in out_of_fold(collection, Host()):
        known = ~np.isnan(labels)
        predicted = ids[:, None] == ids[scores[:, known].argmax(axis=0)]
        labelled = ids[:, None] == labels[known]
        shared += (predicted & labelled).sum(axis=1)
        united += (predicted | labelled).sum(axis=1)
    is_class = (ids > 0) & (united > 0)
    return (shared[is_class] / united[is_class]).mean()


def unplanted_iou(folder, name):
    shapes, classes, _, crs = read_case(folder := Path(folder), name)
    cut(folder, source(name, CASES[name].imagery), shapes, crs, CASES[name], classes)
    return out_of_fold_iou(folder)


def score(folder, name):
    return precisions(Path(folder), name) | {"iou": out_of_fold_iou(Path(folder))}


def repeat_banepa(folder, copies):
    """Cut banepa's imagery and labels, repeated side by side. Return the megapixels."""
    import numpy as np
    import rasterio
    import shapely
    from rasterio.merge import merge

    folder, copies = Path(folder), int(copies)
    shapes, _, outline, crs = read_case(folder, "banepa")
    values, transform = merge(sorted(source("banepa", "tiles").glob("*.tif")))
    step = values.shape[2] * transform.a
    # A little noise keeps the copies from being duplicates, which would fail the audit.
    values = np.concatenate([values ^ np.uint8(copy) for copy in range(copies)], axis=2)
    bands, height, width = values.shape
    profile = {"height": height, "width": width, "count": bands, "dtype": "uint8", "tiled": True}
    with rasterio.open(folder / "image.tif", "w", crs=crs, transform=transform, **profile) as out:
        out.write(values)
    shapes = shapes[shapely.within(shapes, outline)]
    moved = [
        shapely.transform(shapes, lambda xy, n=n: np.add(xy, (n * step, 0))) for n in range(copies)
    ]
    cut(folder, folder / "image.tif", np.concatenate(moved), crs, CASES["banepa"])
    return height * width / 1e6


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

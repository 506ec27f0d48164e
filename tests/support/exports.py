"""Datasets to export, and the expected results, computed from their inputs."""

import numpy as np
import shapely
import shapely.affinity

from patchmill import core
from patchmill.core.export import registry
from patchmill.core.export.run import export_dataset
from patchmill.core.host import Host
from patchmill.core.merge.run import merge
from patchmill.core.tasks.registry import TASKS

from .inputs import CLASSES, buildings, on_map, write_vectors
from .running import make, manifest

SIZE = 48
SPLITS = ("train", "val", "test")
FEATURES = buildings(45, seed=5)
KINDS = [CLASSES[number % 3] for number in range(len(FEATURES))]


def dataset(here, task, output=None, imagery="rgb.tif", kinds=KINDS, **keys):
    """Make a dataset whose labels are FEATURES, given in pixel coordinates."""
    output = output or task
    path = write_vectors(here / f"{output}.gpkg", on_map(FEATURES), kind=kinds)
    keys = {
        "labels": {"path": path.name, "label_field": "kind"},
        "sampler": {"patch_size": SIZE},
        "split": {"strategy": "random", "val_ratio": 0.25, "test_ratio": 0.2},
    } | keys
    keys = {key: value for key, value in keys.items() if value is not None}
    return make(here, output, task=task, imagery=imagery, **keys).folder


def sources(**paths):
    return [{"type": "geotiff", "name": name, "path": path} for name, path in paths.items()]


def two_sites(here, task):
    """Make two sites with different class IDs and formats. One name is a suffix of the other."""
    kinds = [kind.replace("house", "well") for kind in KINDS]
    first = dataset(here, task, "ash")
    second = dataset(here, task, "nash", "later.tif", kinds, writer={"image_format": "npy"})
    merge(here / "both", [first, second], Host())
    return here / "both"


def formats_for(task):
    return registry.formats_for(registry.Targets(TASKS[task]))


def export(folder, name, out=None, host=None, **keys):
    out = out or folder.with_name(f"{folder.name}-{name}")
    return export_dataset(folder, name, out, keys, host or Host())


def items(folder, split="all"):
    """Return the items of `open_dataset`, by file stem."""
    return {item["name"].rpartition(".")[0]: item for item in core.open_dataset(folder, split)}


def true_objects(folder, *, together=False):
    """Return each patch's class names and visible shapes, by stem."""
    found = {}
    for entry in manifest(folder)["patches"]:
        col, row = entry["col"], entry["row"]
        frame = shapely.box(col, row, min(col + SIZE, 200), min(row + SIZE, 150))
        stem = entry["files"]["image"].rpartition("/")[2].rpartition(".")[0]
        found[stem] = [
            (kind, shapely.affinity.translate(part, -col, -row))
            for kind, feature in zip(KINDS, FEATURES, strict=True)
            for whole in ([feature] if together else shapely.get_parts(feature))
            if (part := whole & frame).area
        ]
    return found


def centres_in(shape):
    return shapely.contains_xy(shape, *np.meshgrid(*[np.arange(SIZE) + 0.5] * 2))


def ring_area(points):
    return shapely.Polygon(np.reshape(points, (-1, 2))).area

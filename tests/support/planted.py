"""A scene of houses and ponds whose labels have one missing, one spurious and one wrong feature."""

import numpy as np
from rasterio.features import rasterize
from shapely.affinity import translate

from .inputs import TRANSFORM, box, write_raster, write_vectors
from .running import make

SHAPE, IDS = (192, 256), {"house": 1, "pond": 2}
COLOURS = np.array([(90, 120, 80), (200, 70, 60), (40, 60, 190)])
JITTER = iter(np.random.default_rng(0).integers(-3, 4, (70, 2)).tolist())
TRUTH = [
    (translate(box(x, y, x + 12, y + 10), *next(JITTER)), "pond" if (x + y) % 72 == 4 else "house")
    for y in range(2 + 24, 170, 24)
    for x in range(2 + 24, 230, 24)
]
DELETED, RECLASSED = 0, 13  # the first lies on four patches
INVENTED = box(120, 4, 134, 14)
LABELS = [*TRUTH[1:RECLASSED], (TRUTH[RECLASSED][0], "pond"), *TRUTH[RECLASSED + 1 :]]
LABELS.append((INVENTED, "house"))
EXPECTED = {
    "missing_label": (None, None, "house"),
    "spurious_label": (len(LABELS), "house", None),
    "wrong_class": (RECLASSED, "pond", "house"),
}


def burn(features):
    shapes = [(shape, IDS[kind]) for shape, kind in features]
    return rasterize(shapes, SHAPE, transform=TRANSFORM, dtype="uint8")


def write_layer(path, features, **columns):
    shapes, kinds = zip(*features, strict=True)
    return write_vectors(path, shapes, kind=kinds, **columns)


def build(here, task="segmentation", features=LABELS, **keys):
    noise = np.random.default_rng(1).integers(-15, 16, (3, *SHAPE))
    if not (here / "image.tif").exists():
        image = COLOURS[burn(TRUTH)].transpose(2, 0, 1) + noise
        write_raster(here / "image.tif", image.astype("uint8"))
    (here / "own.gpkg").unlink(missing_ok=True)
    write_layer(here / "own.gpkg", features)
    labels = {"path": "own.gpkg", "label_field": "kind"} | keys.pop("labels", {})
    return make(here, **{"task": task, "imagery": "image.tif", "labels": labels} | keys).folder

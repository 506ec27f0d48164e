"""Draw the manual's diagrams, from datasets that Patchmill cuts out of a synthetic village."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from affine import Affine
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from rasterio.features import rasterize
from shapely.affinity import affine_transform, rotate

from patchmill.core import generate, load_recipe, open_dataset

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
CRS, TRANSFORM = "EPSG:32631", Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)
PATCH_SIZE, SPACING = 192, 64
SIDE = 10 * PATCH_SIZE
CAPTION_HEIGHT = 26
CLASS_COLOURS = {"roof": (230, 159, 0), "tree": (86, 180, 233), "change": (213, 94, 0)}
SPLIT_COLOURS = {"train": (60, 55, 150), "val": (128, 128, 0), "test": (0, 110, 100)}

Shapes = list[tuple[shapely.Geometry, str]]  # in pixels, each with its class
Panels = dict[str, Image.Image]  # by caption


def village_shapes() -> Shapes:
    """Return a jittered grid of random roofs and trees."""
    rng = np.random.default_rng(4)
    shapes = []
    for row, col in np.ndindex(SIDE // SPACING, SIDE // SPACING):
        x, y = (np.array([col, row]) + 0.5) * SPACING + rng.uniform(-9, 9, 2)
        if rng.random() < 0.55:
            roof = shapely.box(x - 18, y - 11, x + 18, y + 11)
            shapes.append((rotate(roof, rng.uniform(-40, 40)), "roof"))
        else:
            shapes.append((shapely.Point(x, y).buffer(rng.uniform(10, 18)), "tree"))
    return shapes


def write_image(path: Path, shapes: Shapes) -> None:
    palette = np.array([(150, 160, 115), (150, 85, 70), (50, 95, 55)])
    cover = rasterize([(s, 1 if name == "roof" else 2) for s, name in shapes], (SIDE, SIDE))
    pixels = palette[cover] + np.random.default_rng(0).normal(0, 5, (SIDE, SIDE, 1))
    profile = {"width": SIDE, "height": SIDE, "count": 3, "dtype": "uint8"}
    with rasterio.open(path, "w", crs=CRS, transform=TRANSFORM, **profile) as file:
        file.write(pixels.transpose(2, 0, 1).astype(np.uint8))


def write_labels(path: Path, shapes: Shapes) -> None:
    features = [
        {
            "type": "Feature",
            "geometry": affine_transform(shape, TRANSFORM.to_shapely()).__geo_interface__,
            "properties": {"class": name, "height": 6 if name == "roof" else shape.area / 60},
        }
        for shape, name in shapes
    ]
    crs = {"type": "name", "properties": {"name": CRS}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def cut(folder: Path, labels: dict[str, str] | None = None, **keys: Any) -> Path:
    """Make a dataset of the village with these recipe keys, and return its folder."""
    recipe = {
        "imagery": {"path": "village.tif"},
        "labels": {"path": "labels.geojson", "label_field": "class", **(labels or {})},
        "sampler": {"patch_size": PATCH_SIZE},
        "writer": {"staging_dir": tempfile.mkdtemp(dir=folder)},
        **keys,
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return generate(load_recipe(folder / "recipe.yaml")).folder


def first_patch(folder: Path) -> tuple[Any, dict[int, str]]:
    """Return a dataset's first patch, and its class names by ID."""
    dataset = open_dataset(folder)
    return dataset[0], dataset.classes


def to_picture(bands: NDArray[Any]) -> Image.Image:
    return Image.fromarray(np.ascontiguousarray(bands.transpose(1, 2, 0)))


def draw_mask(patch: Any, classes: dict[int, str]) -> Image.Image:
    """Show classes in their colours, background in black, and ignored pixels striped."""
    mask = patch["target"]
    pixels = np.zeros((*mask.shape, 3), np.uint8)
    for class_id, name in classes.items():
        pixels[mask == class_id] = CLASS_COLOURS.get(name, 0)
    stripes = np.where(np.indices(mask.shape).sum(axis=0) % 8 < 4, 170, 220)
    pixels[mask == 255] = stripes[mask == 255, None]
    return Image.fromarray(pixels)


def task_panels(folder: Path) -> Panels:
    patch, classes = first_patch(cut(folder, task="detection"))
    boxes = to_picture(patch["image"])
    for box, class_id in zip(patch["target"]["boxes"], patch["target"]["labels"], strict=True):
        ImageDraw.Draw(boxes).rectangle(list(box), None, CLASS_COLOURS[classes[class_id]], 2)

    patch, _ = first_patch(cut(folder, task="instance"))
    instances = np.zeros((PATCH_SIZE, PATCH_SIZE, 3), np.uint8)
    for number, mask in enumerate(patch["target"]["masks"]):
        instances[mask > 0] = np.random.default_rng(number).integers(60, 256, 3)

    patch, classes = first_patch(cut(folder, task="classification"))
    captioned = to_picture(patch["image"])
    draw, font = ImageDraw.Draw(captioned), ImageFont.load_default(40)
    centre = (PATCH_SIZE / 2, PATCH_SIZE / 2)
    draw.text(
        centre, classes[int(patch["target"])], "white", font, "mm", stroke_width=3, stroke_fill=0
    )

    regression = {"task": "regression", "regression": {"background": 0}}
    heights = first_patch(cut(folder, {"label_field": "height"}, **regression))[0]["target"]
    return {
        "Segmentation": draw_mask(*first_patch(cut(folder))),
        "Detection": boxes,
        "Instance": Image.fromarray(instances),
        "Classification": captioned,
        "Regression": Image.fromarray((255 * heights / heights.max()).astype(np.uint8)),
    }


def unknown_ground_panels(folder: Path, shapes: Shapes) -> Panels:
    block = shapely.box(0, 0, 2 * SPACING, 2 * SPACING)
    write_labels(folder / "block.geojson", [(block, "roof")])
    write_labels(folder / "some.geojson", [item for item in shapes if block.contains(item[0])])
    answers = {
        "Everywhere": {},
        "Only inside blocks": {"annotated_area": "block.geojson"},
        "Only under the features": {"annotated_area": "features"},
    }
    panels = {"Four of nine labelled": to_picture(first_patch(cut(folder))[0]["image"])}
    for caption, keys in answers.items():
        panels[caption] = draw_mask(*first_patch(cut(folder, {"path": "some.geojson", **keys})))
    return panels


def change_panels(folder: Path, shapes: Shapes) -> Panels:
    new_roofs = [item for item in shapes if item[1] == "roof"][1::2]
    write_image(folder / "before.tif", [item for item in shapes if item not in new_roofs])
    write_labels(folder / "new.geojson", new_roofs)
    imagery = [{"name": "before", "path": "before.tif"}, {"name": "after", "path": "village.tif"}]
    patch, _ = first_patch(cut(folder, {"path": "new.geojson"}, task="change", imagery=imagery))
    return {
        "Before": to_picture(patch["images"]["before"]),
        "After": to_picture(patch["images"]["after"]),
        "Change mask": draw_mask(patch, {1: "change"}),
    }


def split_panels(folder: Path) -> Panels:
    panels, square = {}, 14
    captions = {"Train (blue), val (olive), test (teal)": {}, "With a gap (white)": {"gap": 20}}
    for caption, split in captions.items():
        dataset = cut(folder, split=split, sampler={"patch_size": SPACING})
        panels[caption] = Image.new("RGB", (SIDE // SPACING * square,) * 2, "white")
        draw = ImageDraw.Draw(panels[caption])
        for name, colour in SPLIT_COLOURS.items():
            patches: Any = open_dataset(dataset, name)
            for patch in patches:
                corner = ~TRANSFORM * (patch["transform"][2], patch["transform"][5])
                left, top = (round(value / SPACING) * square for value in corner)
                draw.rectangle((left, top, left + square - 2, top + square - 2), colour)
    return panels


def save(name: str, panels: Panels) -> None:
    """Write the panels side by side, with their captions below."""
    width, height = next(iter(panels.values())).size
    margin = width // 10
    size = (len(panels) * (width + margin) + margin, height + margin + CAPTION_HEIGHT)
    figure = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(figure), ImageFont.load_default(15)
    for column, (caption, panel) in enumerate(panels.items()):
        left = margin + column * (width + margin)
        figure.paste(panel, (left, margin))
        draw.text((left + width / 2, margin + height + 4), caption, "black", font, "ma")
    figure.quantize(128, Image.Quantize.FASTOCTREE).save(IMAGES / f"{name}.png", optimize=True)


def main() -> None:
    shapes = village_shapes()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_image(folder / "village.tif", shapes)
        write_labels(folder / "labels.geojson", shapes)
        save("tasks", task_panels(folder))
        save("unknown-ground", unknown_ground_panels(folder, shapes))
        save("change", change_panels(folder, shapes))
        save("splits", split_panels(folder))


if __name__ == "__main__":
    main()

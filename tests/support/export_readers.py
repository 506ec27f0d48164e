"""Readers for every export format, which use other libraries and only the exported files."""

import io
import json
import tarfile
from typing import Any, NamedTuple
from xml.etree import ElementTree as ET

import numpy as np
import shapely
import yaml
import zarr
from PIL import Image
from pyarrow import parquet
from rasterio import MemoryFile

from .running import read_json


class Sample(NamedTuple):
    part: str | None  # None if in no split
    images: list[Any]  # each (bands, height, width)
    shapes: list[Any] | None = None  # in pixels
    mask: Any = None


def read_export(name, folder):
    return list(READERS[name](folder))


def pixels(content):
    content = content if isinstance(content, bytes) else content.read_bytes()
    if content.startswith(b"II"):
        with MemoryFile(content) as file, file.open() as image:
            return image.read()
    return np.atleast_3d(Image.open(io.BytesIO(content))).transpose(2, 0, 1)


def _polygon(numbers, scale=1):
    return shapely.make_valid(shapely.Polygon(np.array(numbers, float).reshape(-1, 2) * scale))


def _boxes(boxes):
    return [shapely.box(x, y, x + width, y + height) for x, y, width, height in boxes]


def _yolo(folder):
    keys = yaml.safe_load((folder / "dataset.yaml").read_text())
    for part in keys.keys() & {"train", "val", "test"}:
        for path in (folder / keys[part]).iterdir():
            image = pixels(path)
            lines = (folder / "labels" / path.parent.name / f"{path.stem}.txt").read_text()
            shapes = [_yolo_shape(line.split()[1:], image.shape[1]) for line in lines.splitlines()]
            yield Sample(part, [image], shapes)


def _yolo_shape(numbers, size):
    if len(numbers) > 4:
        return _polygon(numbers, size)
    x, y, width, height = (float(number) * size for number in numbers)
    return shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _dota(folder):
    for path in folder.glob("*/images/*"):
        lines = (path.parents[1] / f"labelTxt/{path.stem}.txt").read_text().splitlines()
        yield Sample(path.parts[-3], [pixels(path)], [_polygon(x.split()[:8]) for x in lines])


def _coco(folder):
    for path in folder.glob("annotations/*.json"):
        document, part = read_json(path), path.stem.removeprefix("instances_")
        for image in document["images"]:
            own = (
                a["segmentation"] for a in document["annotations"] if a["image_id"] == image["id"]
            )
            shapes = [shapely.union_all(list(map(_polygon, rings))) for rings in own]
            yield Sample(part, [pixels(folder / part / image["file_name"])], shapes)


def _voc(folder):
    for path in folder.glob("ImageSets/Main/*.txt"):
        for stem in path.read_text().split():
            root = ET.parse(folder / f"Annotations/{stem}.xml")
            edges = ([int(edge.text) for edge in box] for box in root.iter("bndbox"))
            shapes = [shapely.box(x0 - 1, y0 - 1, x1, y1) for x0, y0, x1, y1 in edges]
            image = pixels(folder / "JPEGImages" / root.findtext("filename"))
            yield Sample(path.stem, [image], shapes)


def _folders(folder):
    for home in (path for path in folder.iterdir() if path.is_dir()):
        if not (home / "metadata.jsonl").exists():
            yield from (Sample(home.name, [pixels(path)]) for path in home.glob("*/*"))
            continue
        for row in map(json.loads, (home / "metadata.jsonl").read_text().splitlines()):
            arrays = {k: pixels(home / v) for k, v in row.items() if k.endswith("file_name")}
            mask = arrays.pop("mask_file_name", [None])[0]
            shapes = _boxes(row["objects"]["bbox"]) if "objects" in row else None
            yield Sample(home.name, list(arrays.values()), shapes, mask)


def _parquet(folder):
    for path in folder.glob("data/*.parquet"):
        for row in parquet.read_table(path).to_pylist():
            files = {k: v for k, v in row.items() if isinstance(v, dict) and "bytes" in v}
            arrays = {key: pixels(file["bytes"]) for key, file in files.items()}
            mask = arrays.pop("mask", [None])[0]
            shapes = _boxes(row["objects"]["bbox"]) if "objects" in row else None
            yield Sample(path.name.partition("-")[0], list(arrays.values()), shapes, mask)


def _webdataset(folder):
    for path in folder.glob("*.tar"):
        samples = {}
        with tarfile.open(path) as tar:
            for name in tar.getnames():
                key, _, kind = name.partition(".")
                samples.setdefault(key, {})[kind] = tar.extractfile(name).read()
        for files in samples.values():
            record = json.loads(files.pop("json"))
            arrays = {kind.partition(".")[0]: pixels(data) for kind, data in files.items()}
            mask = arrays.pop("mask", [None])[0]
            found = record.get("annotations")
            shapes = None if found is None else _boxes(item["bbox"] for item in found)
            yield Sample(path.name.partition("-")[0], list(arrays.values()), shapes, mask)


def _zarr(folder):
    store = zarr.open_group(folder, mode="r")
    boxes = {}
    for document in map(read_json, folder.glob("annotations/*.json")):
        for image in document["images"]:
            own = (a["bbox"] for a in document["annotations"] if a["image_id"] == image["id"])
            boxes[image["file_name"]] = _boxes(own)
    for index, name in enumerate(store.attrs["patchmill"]["names"]):
        part = {0: "train", 1: "val", 2: "test", 255: None}[int(store["split"][index])]
        images = [array[index] for _, array in store["images"].arrays()]
        yield Sample(
            part, images, boxes.get(name), store["masks"][index] if "masks" in store else None
        )


def _terratorch(folder):
    keys = yaml.safe_load((folder / "terratorch.yaml").read_text())["data"]["init_args"]
    for part in ("train", "val", "test"):
        if root := keys.get(f"{part}_data_root"):
            for path in (folder / root).glob("*"):
                mask = next((folder / keys[f"{part}_label_data_root"]).glob(f"{path.stem}.*"))
                yield Sample(part, [pixels(path)], None, pixels(mask)[0])


def _limbo(folder):
    for path in folder.glob("*/image_*.json"):
        document = read_json(path)
        contours = [item["contours"] for item in document["annotations"] if "contours" in item]
        shapes = [shapely.union_all(list(map(_polygon, rings))) for rings in contours]
        yield Sample(path.parent.name, [pixels(path.with_suffix(".png"))], shapes)


READERS = {
    "folders": _folders,
    "yolo": _yolo,
    "yolo-seg": _yolo,
    "yolo-obb": _yolo,
    "dota": _dota,
    "coco-polygons": _coco,
    "voc": _voc,
    "hf-parquet": _parquet,
    "webdataset": _webdataset,
    "limbo": _limbo,
    "zarr": _zarr,
    "terratorch": _terratorch,
}

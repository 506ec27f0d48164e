"""The Python script that trains a model on an export's patches, and writes it as ONNX.

It is only shown. Paths and class names enter it as string literals, so they stay text.
"""

from __future__ import annotations

import math
from pathlib import Path
from string import Template
from typing import NamedTuple

from ..dataset.split_lists import ALL_PATCHES
from ..tasks.yolo import YAML_NAME
from .job import Export
from .registry import Targets, has_polygons

TEMPLATES = Path(__file__).parents[2] / "resources" / "training"
YOLO_STRIDE, MIN_YOLO_SIZE = 32, 64
MAX_UNET_DEPTH = 4
BOXES, POLYGONS, CLASSES = "yolo11n.pt", "yolo11n-seg.pt", "yolo11n-cls.pt"
POLYGON_FORMAT = "yolo-seg"
YOLO_WEIGHTS = {
    "yolo": BOXES,
    POLYGON_FORMAT: POLYGONS,
    "yolo-obb": "yolo11n-obb.pt",
}  # by export format

# What the PyTorch script has for each kind of target.
CLASS_PARTS = {
    "constants": "CLASSES = {classes}\nIDS = torch.tensor(list(CLASSES))",
    "metadata": '{"normalize": "stats", "names": repr(CLASSES)}',
    "ending": "model.append(nn.Softmax(1))",
}
MASK_PARTS = CLASS_PARTS | {
    "head": "nn.Conv2d(16, len(IDS), 1)",
    "targets": "targets.flip(flips)",
    "loss": "# An ignored pixel has none of the classes, so it adds nothing.\n        "
    "loss = F.cross_entropy(outputs, (targets[:, None] == IDS[:, None, None]).float())",
}
ONE_LABEL_PARTS = CLASS_PARTS | {
    "head": "nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, len(IDS))",
    "targets": "targets",
    "loss": "loss = F.cross_entropy(outputs, (targets[:, None] == IDS).float())",
}
MULTI_LABEL_PARTS = ONE_LABEL_PARTS | {
    "loss": "loss = F.binary_cross_entropy_with_logits(outputs, targets[:, IDS])",
    "ending": "model.append(nn.Sigmoid())",
}
VALUE_PARTS = {
    "constants": "SPREAD = range(0, len(DATA), len(DATA) // 256 + 1)\n"
    'VALUES = np.stack([DATA[index]["target"] for index in SPREAD])\n'
    "MEAN, STD = float(np.nanmean(VALUES)), float(np.nanstd(VALUES)) or 1",
    "head": "nn.Conv2d(16, 1, 1)",
    "targets": "(targets.flip(flips) - MEAN) / STD",
    "loss": "errors = (outputs[:, 0] - targets)[targets.isfinite()]  # NaN is unknown\n        "
    "loss = errors.square().sum() / targets.numel()",
    "ending": "model[-1].weight.data *= STD  # so that it returns the labels' own unit\n"
    "model[-1].bias.data = model[-1].bias.data * STD + MEAN",
    "metadata": '{"normalize": "stats"}',
}


class TrainingScript(NamedTuple):
    introduction: str
    code: str


def training_script(export: Export, name: str) -> TrainingScript | None:
    """Return the script for a finished export in the format `name`, if it can train a model."""
    targets, dataset, out = (
        Targets.of(export.collection.manifests),
        export.collection.folder,
        export.out,
    )
    if targets.task is None:
        return None
    if weights := YOLO_WEIGHTS.get(name):
        return _ultralytics(export, out / YAML_NAME, weights)
    if name == "folders" and _are_pictures_by_class(export):
        return _ultralytics(export, out, CLASSES)
    if not targets.task.has_objects:
        return _pytorch(export)
    if has_polygons(targets):
        weights = POLYGONS if targets.task.has_object_masks else BOXES
        own_export = Path(f"{out}-ultralytics")  # not a name that the user's own export may have
        return _ultralytics(export, own_export / YAML_NAME, weights, needs_export=True)
    return (
        _ultralytics(export, dataset / YAML_NAME, BOXES)
        if (dataset / YAML_NAME).is_file()
        else None
    )


def _ultralytics(
    export: Export, data: Path, weights: str, *, needs_export: bool = False
) -> TrainingScript:
    folder, first_step = data if data.is_dir() else data.parent, ""
    if needs_export:
        arguments = [
            "export",
            str(export.collection.folder),
            "-f",
            POLYGON_FORMAT,
            "-o",
            str(folder),
        ]
        if bands := getattr(export.options, "bands", None):
            arguments += ["--bands", ",".join(map(str, bands))]
        first_step = f"\n    subprocess.run({['patchmill', *arguments]!r}, check=True)"
    code = _template("ultralytics").substitute(
        imports="import shutil" + "\nimport subprocess" * needs_export,
        data=repr(str(data)),
        model=_model_literal(folder),
        first_step=first_step,
        weights=repr(weights),
        size=max(math.ceil(export.patch_size / YOLO_STRIDE) * YOLO_STRIDE, MIN_YOLO_SIZE),
    )
    what = f"a {POLYGON_FORMAT} export of the same patches" if needs_export else "these patches"
    return TrainingScript(_introduction(what, "ultralytics onnx", folder), code)


def _pytorch(export: Export) -> TrainingScript:
    dataset, parts = export.collection.folder, MASK_PARTS if export.classes else VALUE_PARTS
    if export.task.has_patch_labels:
        parts = MULTI_LABEL_PARTS if _is_multi_label(export) else ONE_LABEL_PARTS
    code = _template("pytorch").substitute(
        parts,
        constants=parts["constants"].format(classes=repr(dict(sorted(export.classes.items())))),
        dataset=repr(str(dataset)),
        split=repr("train" if export.is_split else ALL_PATCHES),
        model=_model_literal(dataset),
        depth=min(max(export.patch_size.bit_length() - 3, 0), MAX_UNET_DEPTH),
    )
    what = "the same patches, which it reads from the dataset"
    return TrainingScript(_introduction(what, "torch onnx", dataset), code)


def _introduction(what: str, packages: str, folder: Path) -> str:
    return (
        f"This Python script trains a model on {what}. It needs `pip install {packages}`. "
        f"To predict, give its ONNX file, and {folder} as the dataset."
    )


def _are_pictures_by_class(export: Export) -> bool:
    """Return whether class folders hold 8-bit grey or RGB images, as Ultralytics needs."""
    sources = export.collection.manifests[0].sources
    is_8_bit = bool(export.channels.stretch) or all(source.dtype == "uint8" for source in sources)
    is_picture = is_8_bit and len(export.channels.indexes) in (1, 3)
    has_one_label = export.task.has_patch_labels and not _is_multi_label(export)
    return has_one_label and is_picture and {"train", "val"} <= export.splits.keys()


def _is_multi_label(export: Export) -> bool:
    return export.collection.manifests[0].is_multi_label


def _model_literal(folder: Path) -> str:
    return repr(f"{folder}.onnx")


def _template(name: str) -> Template:
    return Template((TEMPLATES / f"{name}.txt").read_text("utf-8"))

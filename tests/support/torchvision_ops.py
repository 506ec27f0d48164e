"""Lets torchvision load beside a CPU build of PyTorch.

PyPI's torchvision is compiled for CUDA, so its operators are missing there, and importing it fails.
Ultralytics needs only its transforms and NMS, which is written out here.
"""

from importlib import import_module

import torch

SCHEMA = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"


def nms(boxes, scores, iou_threshold):
    box_iou = import_module("torchvision.ops").box_iou
    order, kept = scores.argsort(descending=True, stable=True), []
    while len(order):
        kept.append(int(order[0]))
        order = order[1:][box_iou(boxes[order[:1]], boxes[order[1:]])[0] <= iou_threshold]
    return torch.tensor(kept, dtype=torch.long)


def load_torchvision():
    try:
        import_module("torchvision")
    except RuntimeError:
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", SCHEMA)
        torch.library.impl("torchvision::nms", "cpu", nms)
        import_module("torchvision.ops.boxes")._assert_has_ops = lambda: None

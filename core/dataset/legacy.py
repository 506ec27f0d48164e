"""Upgrading mapcv's manifests of versions 1 and 2 to version 3.

mapcv is the tool whose dataset format Patchmill writes.
"""

from pathlib import Path
from typing import Any

from ..errors import DatasetError

SOURCE_KEYS = ("product_id", "bands", "dtype", "crs", "transform", "patch_shape")


def upgrade_manifest(old: dict[str, Any], path: Path) -> dict[str, Any]:
    try:
        entries = [_upgrade_entry(patch) for patch in old["patches"]]
        labels = dict(old.get("labels") or {})
        writer = old.get("writer") and _upgrade_writer(old["writer"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DatasetError(
            f"{path} is damaged: it is not a manifest of version {old.get('version', 1)} "
            f"({type(error).__name__}: {error})."
        ) from error
    target = None
    if labels or old.get("class_map") or any("mask" in entry["files"] for entry in entries):
        target = {
            "type": "segmentation",
            "class_map": old.get("class_map") or {},
            "ignore_index": labels.pop("ignore_index", None),
            "dtype": "uint8",
            "labels": labels or None,
            "options": {},
        }
    source = {"name": "image", "source_type": old.get("source_type", "xyz")}
    return {
        "version": 3,
        "mapcv_version": None,
        "task": "segmentation",
        "sources": [source | {key: old.get(key) for key in SOURCE_KEYS}],
        "target": target,
        "writer": writer,
        "sampler": old.get("sampler"),
        "patches": entries,
    }


def _upgrade_writer(old: dict[str, Any]) -> dict[str, Any]:
    subsampling = "4:4:4" if old.get("image_format") == "jpg" else "4:2:0"
    return {"layout": "files", "mask_format": "png", "jpg_subsampling": subsampling, **old}


def _upgrade_entry(old: dict[str, Any]) -> dict[str, Any]:
    files = {"image": "Images/" + old["filename"]}
    if old.get("mask_filename"):
        files["mask"] = "Masks/" + old["mask_filename"]
    counts = old.get("per_class_pixel_counts")
    return {
        "row": old["row"],
        "col": old["col"],
        "padded": old.get("padded", False),
        "chunk": old.get("strip_index", 0),
        "files": files,
        "summary": ({"class_pixels": counts} if counts else {})
        | {"empty_ratio": old.get("empty_ratio", 0.0)},
    }

"""Limbo: for each patch a JSON file, a PNG, an OpenEXR image and a Cryptomatte."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ..dataset.manifest import OURS
from ..encode.png import encode_png
from ..labels.classes import BACKGROUND
from ..limbo import cryptomatte
from ..limbo.coverage import Coverage, coverage, rings_of
from ..limbo.exr import CONTENT_TYPE, DEPTH, Exr, write_exr
from ..limbo.sample import BOX_MODE, CONTOUR_MODE, FROM_CORNER, OUR_FORMAT
from .job import Export
from .limbo_elevation import Elevation
from .limbo_origins import parameters, provenance
from .limbo_pixels import Channels
from .output import put
from .patches import Patch
from .shapes import Shape
from .stored import place

DECIMALS = 9
NOTICEABLE_AREA = 1e-6  # in pixels; neighbours that share an edge overlap by rounding
OVERLAPS = {
    "hide": "Mattes that lose what a later object covers (the overlaps option can keep it)",
    "keep": "Mattes kept whole under a later object (their pixels are counted twice)",
}


def write(export: Export, folder: Path) -> None:
    channels, sites = Channels(export), export.data.sites
    elevation = Elevation(export) if export.options.elevation else None
    origins = {site: (provenance(export, site), parameters(site.manifest)) for site in sites}
    for part in export.parts:
        (folder / part).mkdir()

    def write_sample(member: Patch) -> None:
        # limbo-lint deletes a sample whose files are named in any other way.
        stem = "image_" + member.stem.removeprefix("patch_").replace(".", "_")
        matte_name = f"{stem.replace('image', 'cryptomatte')}.cryptomatte.exr"
        home, size = folder / export.part_of(member), export.size
        picture, planes, about = channels.of(member)
        if elevation:
            planes[DEPTH], about["z"] = elevation.of(member), elevation.about
        annotations, mattes = _annotated(export, member)
        put(home / f"{stem}.png", encode_png(picture))
        write_exr(home / f"{stem}.exr", Exr(planes, {}))
        write_exr(home / matte_name, cryptomatte.encode(mattes, size, size))

        def reference(name: str, content_type: str = CONTENT_TYPE) -> dict[str, Any]:
            return {"content-type": content_type, "filename": name, "res": [size, size]}

        document = {
            "image": reference(f"{stem}.png", "image/png"),
            "provenance": origins[member.site][0],
            OURS: _facts(export, member) | about,
            "synthetic": {
                "image": reference(f"{stem}.exr"),
                "cryptomatte": reference(matte_name) | {"manifest": list(mattes)},
                "parameters": origins[member.site][1],
            },
            "annotations": annotations,
        }
        put(home / f"{stem}.json", json.dumps(document) + "\n")  # ASCII suits every locale

    # Neighbours come together, since they share what is read of the elevation.
    position = {site: number for number, site in enumerate(sites)}
    in_rows = sorted(export.members, key=lambda m: (position[m.site], m.entry["row"]))
    for _ in export.map(write_sample, in_rows):
        pass
    if elevation:
        elevation.require_used()


def _facts(export: Export, member: Patch) -> dict[str, Any]:
    data = export.data
    facts = {
        "format": OUR_FORMAT,
        "name": member.name,
        "site": member.site.name or None,
        "task": data.task if data.has_targets else None,
        "split": member.split,
        "classes": {name: number for number, name in data.classes.items()},
        "ignore_index": data.ignore_index,
        **place(member),
    }
    return {key: value for key, value in facts.items() if value is not None}


def _annotated(export: Export, member: Patch) -> tuple[list[dict[str, Any]], dict[str, Coverage]]:
    def category(number: int) -> str:
        return export.data.classes.get(number) or f"class_{number}"

    shapes = [shape for shape in export.shapes(member) if shape.polygon.area]
    present = sorted({shape.class_id for shape in shapes} - {BACKGROUND})
    annotations = [{"category": category(n)} for n in member.summary.get("labels", present)]
    names = cryptomatte.instance_names([category(shape.class_id) for shape in shapes])
    for name, shape in zip(names, shapes, strict=True):
        annotations += _outline_and_box(shape, category(shape.class_id), name)
    outlined = {name: s.polygon for name, s in zip(names, shapes, strict=True) if not s.is_box}
    shown = _shown(export, list(outlined.values()))
    mattes = (coverage(polygon, export.size, export.size) for polygon in shown)
    return annotations, dict(zip(outlined, mattes, strict=True))


def _outline_and_box(shape: Shape, category: str, name: str) -> list[dict[str, Any]]:
    common = {"category": category, "instance": name, "truncated": shape.is_truncated}
    left, top, right, bottom = shape.polygon.bounds
    box = np.round([left, top, right - left, bottom - top], DECIMALS).tolist()
    rings = [ring.round(DECIMALS).tolist() for ring in rings_of(shape.polygon)]
    outline = [] if shape.is_box else [{"contour_mode": CONTOUR_MODE, "contours": rings}]
    return [common | FROM_CORNER | own for own in (*outline, {"bbox_mode": BOX_MODE, "bbox": box})]


def _shown(export: Export, polygons: Sequence[Any]) -> Sequence[Any]:
    """In a Cryptomatte a pixel's shares add up to 1 at most, so later objects hide earlier ones."""
    whole = np.array(polygons, object)
    shown = whole.copy()
    for lower, upper in shapely.STRtree(whole).query(whole, "intersects").T:
        if lower < upper:
            shown[lower] = shown[lower].difference(whole[upper])
    hidden = shapely.area(whole) - shapely.area(shown) > NOTICEABLE_AREA
    export.count(OVERLAPS[export.options.overlaps], int(hidden.sum()))
    return polygons if export.options.overlaps == "keep" else list(shown)

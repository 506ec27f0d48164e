"""Limbo: a JSON file, a PNG, an OpenEXR image and a Cryptomatte for each patch.

Limbo is the training data format of the limbo-ml package. A "matte" is the share of each pixel that
one object covers, and a Cryptomatte is an OpenEXR file of mattes. A "site" is one dataset of a
merged collection; a lone dataset is one unnamed site.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ...collection.sites import Site
from ...dataset.manifest import Manifest
from ...formats.json_schema import EXTENSION_KEY
from ...formats.limbo import cryptomatte
from ...formats.limbo.coverage import Coverage, coverage, rings_of
from ...formats.limbo.exr import CONTENT_TYPE, DEPTH, Exr, write_exr
from ...formats.limbo.sample import BOX_MODE, CONTOUR_MODE, EXTENSION_FORMAT, FROM_CORNER
from ...formats.png import encode_png
from ...labels.classes import BACKGROUND
from ...net.urls import public_url
from ..job import Export
from ..output import write_file
from ..patches import ExportPatch, saved_recipe
from ..redact import redact_location, redact_locations
from ..shapes import Shape
from .limbo_channels import Channels, Elevation

DECIMALS = 9
MIN_OVERLAP_AREA = 1e-6  # in pixels; polygons that share an edge can overlap by a rounding error
OVERLAP_WARNINGS = {
    "hide": "Mattes that lose what a later object covers (the overlaps option can keep it)",
    "keep": "Mattes kept whole under a later object (their pixels are counted twice)",
}


def write(export: Export, folder: Path) -> None:
    channels, sites = Channels(export), export.collection.sites
    elevation = Elevation(export) if export.options.elevation else None
    provenance = {site: _provenance(export, site) for site in sites}
    parameters = {site: _parameters(site.manifest) for site in sites}
    for split in export.splits:
        (folder / split).mkdir()

    def write_sample(patch: ExportPatch) -> None:
        # limbo-lint deletes samples whose files do not follow this naming scheme.
        stem = "image_" + patch.stem.removeprefix("patch_").replace(".", "_")
        matte_name = f"{stem.replace('image', 'cryptomatte')}.cryptomatte.exr"
        split_folder, size = folder / patch.split_name, export.patch_size
        rgb, planes, metadata = channels.read(patch)
        if elevation:
            planes[DEPTH], metadata["z"] = elevation.read(patch), elevation.metadata
        annotations, mattes = _annotations_and_mattes(export, patch)
        write_file(split_folder / f"{stem}.png", encode_png(rgb))
        write_exr(split_folder / f"{stem}.exr", Exr(planes, {}))
        write_exr(split_folder / matte_name, cryptomatte.encode(mattes, size, size))

        def file_record(name: str, content_type: str = CONTENT_TYPE) -> dict[str, Any]:
            return {"content-type": content_type, "filename": name, "res": [size, size]}

        document = {
            "image": file_record(f"{stem}.png", "image/png"),
            "provenance": provenance[patch.site],
            EXTENSION_KEY: _extension(export, patch) | metadata,
            "synthetic": {
                "image": file_record(f"{stem}.exr"),
                "cryptomatte": file_record(matte_name) | {"manifest": list(mattes)},
                "parameters": parameters[patch.site],
            },
            "annotations": annotations,
        }
        # json.dumps writes ASCII, which reads the same in every locale.
        write_file(split_folder / f"{stem}.json", json.dumps(document) + "\n")

    # Going row by row lets neighbouring patches share cached elevation blocks.
    site_order = {site: number for number, site in enumerate(sites)}
    by_row = sorted(export.patches, key=lambda patch: (site_order[patch.site], patch.entry["row"]))
    for _ in export.map(write_sample, by_row):
        pass
    if elevation:
        elevation.check_overlap()


def _extension(export: Export, patch: ExportPatch) -> dict[str, Any]:
    """Return the `patchmill` block of a sample."""
    collection = export.collection
    block = {
        "format": EXTENSION_FORMAT,
        "name": patch.name,
        "site": patch.site.name or None,
        "task": collection.task if collection.has_targets else None,
        "split": patch.split,
        "classes": {name: number for number, name in collection.classes.items()},
        "ignore_index": collection.ignore_index,
        **patch.georeference(),
    }
    return {key: value for key, value in block.items() if value is not None}


def _annotations_and_mattes(
    export: Export, patch: ExportPatch
) -> tuple[list[dict[str, Any]], dict[str, Coverage]]:
    """Return a sample's annotations, and the coverage of each instance by name."""

    def category(number: int) -> str:
        return export.collection.classes.get(number) or f"class_{number}"

    shapes = [shape for shape in export.shapes(patch) if shape.polygon.area]
    class_ids = sorted({shape.class_id for shape in shapes} - {BACKGROUND})
    annotations = [{"category": category(n)} for n in patch.summary.get("labels", class_ids)]
    names = cryptomatte.instance_names([category(shape.class_id) for shape in shapes])
    for name, shape in zip(names, shapes, strict=True):
        annotations += _outline_and_box(shape, category(shape.class_id), name)
    polygons = {name: s.polygon for name, s in zip(names, shapes, strict=True) if not s.is_box}
    visible = _resolve_overlaps(export, list(polygons.values()))
    mattes = (coverage(polygon, export.patch_size, export.patch_size) for polygon in visible)
    return annotations, dict(zip(polygons, mattes, strict=True))


def _outline_and_box(shape: Shape, category: str, name: str) -> list[dict[str, Any]]:
    """Return a shape's contour annotation, if it has one, and its box annotation."""
    common = {"category": category, "instance": name, "truncated": shape.is_truncated}
    box = {"bbox_mode": BOX_MODE, "bbox": np.round(shape.box, DECIMALS).tolist()}
    rings = [ring.round(DECIMALS).tolist() for ring in rings_of(shape.polygon)]
    outline = [] if shape.is_box else [{"contour_mode": CONTOUR_MODE, "contours": rings}]
    return [common | FROM_CORNER | keys for keys in (*outline, box)]


def _resolve_overlaps(export: Export, polygons: Sequence[Any]) -> Sequence[Any]:
    """Subtract later polygons from earlier ones, unless the `overlaps` option is `keep`.

    In a Cryptomatte, the coverages of one pixel add up to 1 at most.
    """
    originals = np.array(polygons, object)
    visible = originals.copy()
    for lower, upper in shapely.STRtree(originals).query(originals, "intersects").T:
        if lower < upper:
            visible[lower] = visible[lower].difference(originals[upper])
    is_hidden = shapely.area(originals) - shapely.area(visible) > MIN_OVERLAP_AREA
    export.count_data_loss(OVERLAP_WARNINGS[export.options.overlaps], int(is_hidden.sum()))
    return polygons if export.options.overlaps == "keep" else list(visible)


def _provenance(export: Export, site: Site) -> dict[str, str]:
    """Return a site's `provenance` block: owner, licence and source."""
    options, manifest = export.options, site.manifest
    owners = [options.copyright, *manifest.extension.credits]
    sources = (source.product_id or source.name for source in manifest.sources)
    if not options.license:
        export.warn("The samples name no licence. Give one with the license option before sharing.")
    fields = {
        "copyright": "; ".join(dict.fromkeys(filter(None, owners))),
        "license": options.license,
        "license-uri": options.license_uri,
        "source": ", ".join(dict.fromkeys(redact_location(str(source)) for source in sources)),
        "uri": options.source_uri and public_url(options.source_uri),
    }
    return {key: text for key, text in fields.items() if text}


def _parameters(manifest: Manifest) -> dict[str, Any]:
    """Return the dataset's settings by path, such as /sampler/patch_size."""
    manifest_settings = {
        "task": manifest.task,
        manifest.task: manifest.options,
        "labels": manifest.target.labels or None,
        "sampler": {k: v for k, v in manifest.sampler.data.items() if k != EXTENSION_KEY},
        "writer": manifest.writer.data,
    }
    settings = dict(_flatten(redact_locations(manifest_settings)))
    settings |= _flatten(redact_locations(saved_recipe(manifest.folder)))
    # JSON has no dates and no NaN.
    return dict(json.loads(json.dumps(settings, default=str), parse_constant=str))


def _flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, f"{path}/{key}")
    elif path and value is not None:
        yield path, value

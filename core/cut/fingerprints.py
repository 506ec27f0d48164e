"""The manifest of a new dataset, with the fingerprints that a later update compares.

A fingerprint is a record, mostly digests, of the settings and inputs that the patches came from. It
is kept in `manifest.extension`, the part of manifest.json that only Patchmill writes.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..dataset import header
from ..dataset.manifest import EXTENSION_FORMAT, MANIFEST_VERSION, Manifest
from ..raster.identity import part_identities
from ..raster.source import Source
from ..raster.warp import footprint
from ..settings.blocks import Block, Redo, patchmill_values, settings_of
from ..sources.base import Imagery
from ..version import version
from . import layout
from .digests import digest, non_default_values, sampler_values
from .pinning import RecordedSource, pin_recipe
from .plan import DatasetPlan, has_ignore_index, sampler_record
from .recorded_transform import dump_transform

INTERPOLATION_MARGIN = 3  # source pixels


def new_manifest(plan: DatasetPlan, folder: Path) -> Manifest:
    """Return the manifest of a plan, without patches. Keys are saved in the order set here."""
    manifest = Manifest(folder, {}, [])
    manifest.version = MANIFEST_VERSION
    manifest.mapcv_version = None
    manifest.complete = False
    manifest.task = plan.recipe.task
    manifest.sources = plan.source_records()
    manifest.target = header.TargetRecord(plan.task.manifest_block())
    manifest.writer = layout.writer_record(plan.writer, plan.task)
    manifest.sampler = sampler_record(plan.recipe.sampler)
    if plan.area and plan.area.polygons:
        region = header.RegionRecord()
        region.aoi_sha256 = plan.area.polygons.sha256
        region.name_field = plan.area.settings.name_field
        region.layer = plan.area.polygons.ref.layer
        manifest.region = region.without_empty()
    manifest.extension = _extension(plan)
    manifest.extension.fingerprints.imagery_settings = imagery_settings_digest(plan, manifest)
    return manifest


def imagery_settings_digest(plan: DatasetPlan, manifest: Manifest) -> str:
    """Digest the settings that affect the images. Of a path, only the file name is included."""
    recipe, blocks = pin_recipe(plan.recipe, manifest), []
    for block in (block.without_secrets() for block in recipe.imagery):
        keys = Block(type(block)).dump(block, Path(recipe.folder.anchor))
        settings = settings_of(block)
        paths = keys.pop("path", None) or []
        names = [Path(path).name for path in ([paths] if isinstance(paths, str) else paths)]
        relevant = {key: v for key, v in keys.items() if settings[key].redo is not Redo.NOTHING}
        blocks.append([names, relevant])
    grid = recipe.grid and Block(type(recipe.grid)).dump(recipe.grid, Path())
    area = plan.area and [plan.area.box, plan.area.box_crs]
    return digest([blocks, grid, area, [recipe.sampler.edge_strategy, *_image_settings(plan)]])


def _extension(plan: DatasetPlan) -> header.Extension:
    progress = header.ProgressRecord()
    progress.chunks, progress.labelled, progress.skipped = 0, 0, {}
    extension = header.Extension()
    extension.format = EXTENSION_FORMAT
    extension.version = version()
    extension.source_notes = {name: notes for name, notes in plan.source_notes().items() if notes}
    extension.input_digests = plan.input_digests
    extension.fingerprints = _fingerprints(plan)
    extension.folders = [output.folder for output in plan.layout.outputs]
    extension.skipped = plan.report.to_json()
    extension.progress = progress
    attributions = [item.source.profile.credit for item in plan.imagery]
    attributions += [labels.attribution for labels in plan.labels.values()]
    if lines := [*dict.fromkeys(filter(None, attributions))]:
        extension.credits = lines
    return extension


def _fingerprints(plan: DatasetPlan) -> header.Fingerprints:
    recipe, covered = plan.recipe, plan.imagery[0].covered
    selection = [
        *sampler_values(recipe, Redo.SELECTION),
        *non_default_values(recipe, Redo.SELECTION),
    ]
    fingerprints = header.Fingerprints()
    fingerprints.rules = digest(_target_settings(plan))
    fingerprints.transform = dump_transform(recipe.transform)
    fingerprints.anchors = digest([plan.positions_digest, *selection])
    fingerprints.area_crs = plan.area.polygons.crs if plan.area and plan.area.polygons else None
    fingerprints.covered = list(covered or plan.grid.window)
    fingerprints.is_grown = covered is not None
    fingerprints.imagery = {
        item.name: _imagery_fingerprint(item.source, block, plan)
        for item, block in zip(plan.imagery, recipe.imagery, strict=True)
    }
    fingerprints.labels = {key: labels.fingerprint() for key, labels in plan.labels.items()}
    return fingerprints


def _target_settings(plan: DatasetPlan) -> list[Any]:
    """Return everything whose change makes an update redo the target of every patch."""
    recipe, task, label_sets = plan.recipe, plan.task, plan.labels.values()
    options, filters = patchmill_values(recipe.options), sampler_values(recipe, Redo.TARGETS)
    settings = [task.options_block, task.ignore_index, options, filters]
    settings += [labels.fixed_content() for labels in label_sets]
    if "transitions" in options:
        settings += [labels.table.class_map for labels in label_sets]
    if transform := dump_transform(recipe.transform):
        settings.append(transform)
    return [*settings, *non_default_values(recipe, Redo.TARGETS)]


def _image_settings(plan: DatasetPlan) -> list[Any]:
    """Return the settings whose change makes an update read every image again.

    The ignore index is one of them: without it, a patch shows no imagery beyond the area.
    """
    recipe = plan.recipe
    padding = [*sampler_values(recipe, Redo.IMAGES), has_ignore_index(recipe)]
    return [*padding, *non_default_values(recipe, Redo.IMAGES)]


def _imagery_fingerprint(
    source: Source, block: Imagery, plan: DatasetPlan
) -> header.ImageryFingerprint:
    """Digest a source's settings, and record the window that each of its files affects."""
    if isinstance(source, RecordedSource):
        return source.fingerprint
    profile, file_windows, margin = source.profile, {}, plan.recipe.sampler.patch_size
    padded = profile.grid.crop(profile.grid.window.padded(margin))  # patches reach past the area
    for identity, part_grid in part_identities(profile, margin):
        if "warped" in profile.notes:
            extent = part_grid.crop(part_grid.window.padded(INTERPOLATION_MARGIN))
            window = footprint(extent, padded).shifted(-margin, -margin)
        else:
            window = profile.grid.window_covering(part_grid.bounds)
        key = digest([identity, part_grid.transform if profile.parts else None])
        file_windows[key] = list(window)
    properties = [profile.notes, profile.bands, repr(profile.nodata), block.resampling]
    fingerprint = header.ImageryFingerprint()
    fingerprint.rules = digest([*properties, *_image_settings(plan)])
    fingerprint.parts = file_windows
    fingerprint.percentiles = list(block.stretch.percentiles) if block.stretch else None
    return fingerprint

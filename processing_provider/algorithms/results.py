"""The outputs that describe a dataset or a collection, and their values."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from qgis.core import QgsProcessingOutputFolder, QgsProcessingOutputVectorLayer, QgsProcessingUtils

from ...core.dataset.split_lists import SPLITS
from ...core.errors import join_names
from ...core.files import write_atomic
from ..host import QgisHost
from .base import Outputs, Results, number_outputs

if TYPE_CHECKING:
    from ...core.collection.collection import Collection

FOLDER_OUTPUT: Outputs = (("OUTPUT", "Dataset folder", QgsProcessingOutputFolder),)
PATCH_OUTPUTS: Outputs = (
    ("FOOTPRINTS", "Patch footprints", QgsProcessingOutputVectorLayer),
    *number_outputs(PATCH_COUNT="Patches"),
)
SPLIT_OUTPUTS = number_outputs(
    **{f"{split.upper()}_COUNT": f"Patches in {split}" for split in SPLITS}
)
SITE_OUTPUTS: Outputs = (
    ("FAILED_SITES", "Sites without patches", QgsProcessingOutputVectorLayer),
    *number_outputs(SITE_COUNT="Sites with patches", FAILED_COUNT="Sites without patches"),
)


def dataset_results(folder: Path, patches: int, footprints: str | None = None) -> Results:
    """Return the folder, footprints and patch count. `footprints` is GeoJSON for a temp file."""
    from ...core.dataset.footprints import FOOTPRINTS_NAME

    path = folder / FOOTPRINTS_NAME
    if footprints is not None:
        path = _write_temporary(folder, FOOTPRINTS_NAME, footprints)
    footprints_path = str(path) if path.is_file() else None
    return {"OUTPUT": str(folder), "FOOTPRINTS": footprints_path, "PATCH_COUNT": patches}


def collection_results(collection: Collection, patches: int, host: QgisHost) -> Results:
    """Return `dataset_results` for one or many sites."""
    from ...core.dataset.footprints import can_have_footprints
    from ...core.summaries.tables import collection_footprints

    if collection.is_single:
        return dataset_results(collection.folder, patches)
    if names := [site.name for site in collection.sites if not can_have_footprints(site.manifest)]:
        host.warn(f"These sites have no georeferencing: {join_names(names, 5)}.")
    # The footprints are not stored, since a review in any site would make them stale.
    footprints = collection_footprints(collection)
    return dataset_results(collection.folder, patches, footprints)


def site_results(folder: Path) -> Results:
    """Return the values of SITE_OUTPUTS, and as FAILED the reason of each failed site."""
    from ...core.dataset.collection_manifest import CollectionManifest
    from ...core.dataset.manifest import is_collection

    listing = CollectionManifest.load(folder) if is_collection(folder) else None
    failed, path = listing.failed if listing else [], None
    features = [
        {
            "type": "Feature",
            "properties": {"site": site.name, "reason": site.reason},
            "geometry": site.outline and {"type": "Polygon", "coordinates": [site.outline]},
        }
        for site in failed
    ]
    if features:
        text = json.dumps({"type": "FeatureCollection", "features": features})
        path = str(_write_temporary(folder, "failed_sites.geojson", text))
    return {
        "SITE_COUNT": len(listing.sites) if listing else 1,
        "FAILED_COUNT": len(failed),
        "FAILED_SITES": path,
        "FAILED": {site.name: site.reason for site in failed},
    }


def _write_temporary(dataset: Path, name: str, text: str) -> Path:
    """Write a file in a temporary folder that is named like the dataset, as its layer will be."""
    path = Path(QgsProcessingUtils.generateTempFilename(dataset.name)) / name
    write_atomic(path, text)
    return path

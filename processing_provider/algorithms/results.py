"""The outputs that describe a dataset or a collection, and their values."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

from qgis.core import QgsProcessingOutputFolder, QgsProcessingOutputVectorLayer, QgsProcessingUtils

from ...core.dataset.split_lists import SPLITS
from ...core.errors import join_names
from ...core.files import write_atomic
from ...core.remedies import text_for
from ..bridge.profile import profile_folder
from ..host import QgisHost
from .base import Outputs, Results, is_headless, number_outputs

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
    """Return the folder, footprints and patch count. `footprints` is GeoJSON, if not stored."""
    from ...core.dataset.footprints import FOOTPRINTS_NAME

    path = folder / FOOTPRINTS_NAME
    if footprints is not None:
        path = _write_layer(folder, FOOTPRINTS_NAME, footprints)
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


def site_results(folder: Path, host: QgisHost) -> Results:
    """Return the values of SITE_OUTPUTS, and as FAILED the reason of each failed site."""
    from ...core.dataset.collection_manifest import CollectionManifest
    from ...core.dataset.manifest import is_collection

    listing = CollectionManifest.load(folder) if is_collection(folder) else None
    failed, path = listing.failed if listing else [], None
    reasons = {site.name: text_for(site.reason, host.front_end) for site in failed}
    features = [
        {
            "type": "Feature",
            "properties": {"site": site.name, "reason": reasons[site.name]},
            "geometry": site.outline and {"type": "Polygon", "coordinates": [site.outline]},
        }
        for site in failed
    ]
    if features:
        text = json.dumps({"type": "FeatureCollection", "features": features})
        path = str(_write_layer(folder, "failed_sites.geojson", text))
    return {
        "SITE_COUNT": len(listing.sites) if listing else 1,
        "FAILED_COUNT": len(failed),
        "FAILED_SITES": path,
        "FAILED": reasons,
    }


def _write_layer(dataset: Path, name: str, text: str) -> Path:
    """Write a file outside the dataset, in a folder of the same name, which its layer takes."""
    if is_headless():  # qgis_process deletes its temporary files before a script can read them
        key = hashlib.sha256(bytes(dataset.resolve())).hexdigest()[:8]
        folder = profile_folder() / "footprints" / key / dataset.name
    else:
        folder = Path(QgsProcessingUtils.generateTempFilename(dataset.name))
    write_atomic(folder / name, text)
    return folder / name

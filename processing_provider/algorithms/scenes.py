"""The algorithms that search for scenes, fetch them and show them.

An "archive" is a folder of fetched satellite scenes, with a manifest that lists them. The
DataLoader named in the help is another tool that writes such archives, not PyTorch's class.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingOutputFolder,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterNumber,
)
from qgis.PyQt.QtCore import QDate

from ...core.errors import PatchmillError, RecipeError
from ...core.files import write_atomic
from ..bridge.profile import profile_folder
from ..host import DockFeedback, QgisHost
from ..parameters import define
from ..parameters.base import Inputs, ParameterValues
from ..parameters.define import Parameter, advanced
from ..parameters.layers import vector_ref
from ..parameters.scene_request import (
    fetch_inputs,
    limit_to_scenes,
    request_file_inputs,
    scene_request,
    search_inputs,
)
from ..styling.footprints import outline_renderer, show_scene_footprints
from ..styling.scenes import SceneLayer, scene_layers, show_scenes, site_layers
from .base import Algorithm, Outputs, PolygonLayer, Results, Work, is_headless, number_outputs

TOOLBOX_GROUP = ("scenes", "Get scenes")
EXAMPLE = "PROVIDER=aws_earth_search AOI=area.gpkg START=2023-06-01 END=2023-08-31 MAX_CLOUD=20"
SEARCH_FIELDS = (
    "id:string date:date platform:string cloud:double sensor:string mb_per_band:double orbit:string"
)
STATUSES = ("acquired", "failed", "pending", "filtered")


class SearchScenes(Algorithm):
    key, title, toolbox_group = "searchscenes", "Search for scenes", TOOLBOX_GROUP
    help_text = (
        "Finds satellite scenes, and returns their footprints. Nothing is downloaded.\n"
        "Cloud cover is the catalogue's figure for the whole scene. To fetch only some scenes, "
        "select them and pass the layer to Fetch scenes."
    )
    example = f"{EXAMPLE} OUTPUT=found.gpkg"
    outputs = number_outputs(SCENE_COUNT="Scenes")

    def inputs(self) -> Inputs:
        return [*search_inputs(), *request_file_inputs(), define.output_polygons("Scenes")]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        request = scene_request(params, host, Path.cwd())

        def work() -> Results:
            from ...core.archive.plan import search

            scenes, summary = search(request, host)
            host.show(*summary)
            rows = (_search_row(scene, size) for scene, size in scenes)
            layer = PolygonLayer(SEARCH_FIELDS.split(), "EPSG:4326", rows, outline_renderer)
            return {"OUTPUT": layer, "SCENE_COUNT": len(scenes)}

        return work


def _search_row(scene: Any, bytes_per_band: float) -> tuple[list[Any], Any]:
    """Return a scene's values for SEARCH_FIELDS, and its footprint."""
    day, megabytes = QDate(*scene.date.timetuple()[:3]), round(bytes_per_band / 1e6, 2)
    values = [scene.id, day, scene.platform_key, scene.cloud, scene.sensor.name, megabytes]
    return [*values, scene.orbit_direction], scene.footprint or None


class ArchiveAlgorithm(Algorithm):
    """The base of the algorithms that add an archive's scenes to the map."""

    toolbox_group = TOOLBOX_GROUP
    outputs: ClassVar[Outputs] = (
        ("FOOTPRINTS", "Scene footprints", QgsProcessingOutputVectorLayer),
        *number_outputs(**{f"{status.upper()}_COUNT": status.capitalize() for status in STATUSES}),
        *number_outputs(EMPTY_SITE_COUNT="Sites without imagery"),
    )
    _layers: Sequence[SceneLayer] = ()
    _footprints_layer: tuple[Path, str] | None = None
    _has_sites = False

    def archive_results(self, folder: Path, limit: int, host: QgisHost) -> Results:
        """Return an archive's counts, and choose at most `limit` scenes to show.

        The footprints go in the QGIS profile, so that viewing an archive does not change it.
        """
        from ...core.archive.reader import Archive, footprints_geojson
        from ...core.archive.store import failed_sources

        archive = Archive(folder)
        status = archive.status()
        counts, self._has_sites = status["byStatus"], "emptySites" in status
        results = {f"{name.upper()}_COUNT": counts.get(name, 0) for name in STATUSES}
        results["EMPTY_SITE_COUNT"] = len(status.get("emptySites", ()))
        results["FAILED_COUNT"] += len(failed_sources(archive.items()))
        if is_headless():
            return results | {"OUTPUT": str(folder), "FOOTPRINTS": None}
        name = f"scenes-{hashlib.sha256(bytes(archive.folder)).hexdigest()[:8]}.geojson"
        path = profile_folder() / "footprints" / name
        write_atomic(path, footprints_geojson(archive))
        self._footprints_layer = (
            path,
            f"{folder.name} {'sites' if self._has_sites else 'footprints'}",
        )
        if self._has_sites:
            self._layers = site_layers(archive, path.with_suffix("")) if limit else ()
        else:
            self._layers, total = scene_layers(archive, limit)
            if total > limit:
                host.show(
                    [f"The latest {limit:,} of {total:,} are shown; MOST_LAYERS sets how many."]
                )
        return results | {"OUTPUT": str(folder), "FOOTPRINTS": str(path)}

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: Any) -> Any:
        show_scenes(self._layers, context)
        # The dock shows the scenes' footprints from its own search.
        if self._footprints_layer and (self._has_sites or not isinstance(feedback, DockFeedback)):
            show_scene_footprints(*self._footprints_layer, context)
        return {}


def _max_layers_input() -> Parameter:
    integer, label = QgsProcessingParameterNumber.Type.Integer, "Most scenes to show"
    parameter = QgsProcessingParameterNumber("MOST_LAYERS", label, integer, 24, minValue=0)
    return advanced(define.with_help(parameter, "The latest scenes are added to the map."))


class FetchScenes(ArchiveAlgorithm):
    key, title = "fetchscenes", "Fetch scenes"
    help_text = (
        "Fetches an area from Sentinel-2, Landsat, HLS, Sentinel-1 or any other STAC collection "
        "into an archive, and shows it.\n"
        "With sites, each gets its own grid and its own clearest dates.\n"
        "Cloud cover is measured over the area. Run it again to resume, or to add scenes. "
        "To cut patches, give the folder to a dataset algorithm in place of its imagery."
    )
    example = f"{EXAMPLE} BANDS=red,green,blue OUTPUT=summer"

    def inputs(self) -> Inputs:
        retry_help = "This includes scenes that have reached their retry limit."
        folder_help = "A new or empty folder, or an archive to continue. A request file can set it."
        return [
            *search_inputs(),
            *fetch_inputs(),
            advanced(
                define.flag("RETRY_FAILED", "Try failed scenes again", retry_help, default=True)
            ),
            advanced(
                define.flag("ALLOW_EMPTY", "Accept that no scene matches", "Meant for scripts.")
            ),
            define.scheduler(),
            _max_layers_input(),
            *request_file_inputs(),
            define.output_folder("Archive folder", folder_help, optional=True),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        folder = params.destination("OUTPUT")
        is_temporary = "TEMPORARY_OUTPUT" in str(params.raw.get("OUTPUT"))
        if params.has("REQUEST") and is_temporary:
            folder = None
        elif not (folder or params.has("REQUEST")):
            raise RecipeError("Choose a folder for the archive, as OUTPUT.")
        elif is_temporary:
            host.warn("The archive is in a temporary folder, which QGIS deletes on exit.")
        request = scene_request(params, host, folder)
        retry_failed, allow_empty = params.flag("RETRY_FAILED"), params.flag("ALLOW_EMPTY")
        scenes_ref = vector_ref(params, "SCENES", host) if params.has("SCENES") else None
        max_layers = params.read("Int", "MOST_LAYERS")

        def work() -> Results:
            from ...core.archive.fetch import fetch

            to_fetch = limit_to_scenes(request, scenes_ref, host) if scenes_ref else request
            result = fetch(to_fetch, host, retry_failed=retry_failed, allow_empty=allow_empty)
            host.show(result.lines, result.warnings)
            # The desktop shows a partial result, but a script must fail on one.
            if not result.complete and (is_headless() or not result.counts["acquired"]):
                reason = next(iter(result.failures), "")
                raise PatchmillError(f"{result.failed:,} failed. Run again to retry. " + reason)
            return self.archive_results(result.folder, max_layers, host)

        return work


class LoadScenes(ArchiveAlgorithm):
    key, title = "loadscenes", "Show a scene archive on the map"
    help_text = (
        "Adds an archive's footprints, coloured by status, and its scenes in true colour.\n"
        "The scenes have dates for the temporal controller."
    )
    example = "ARCHIVE=scenes"
    outputs = (("OUTPUT", "Archive folder", QgsProcessingOutputFolder), *ArchiveAlgorithm.outputs)

    def inputs(self) -> Inputs:
        folder = define.folder("ARCHIVE", "Archive folder", "Made by Patchmill or by DataLoader.")
        return [folder, _max_layers_input()]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        folder, max_layers = params.path("ARCHIVE"), params.read("Int", "MOST_LAYERS")

        def work() -> Results:
            from ...core.archive.reader import Archive, status_lines

            host.show(status_lines(Archive(folder)))
            return self.archive_results(folder, max_layers, host)

        return work

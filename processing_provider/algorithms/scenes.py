"""The algorithms that search for scenes, fetch them and show them."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingOutputDefinition,
    QgsProcessingOutputFolder,
    QgsProcessingOutputNumber,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
)
from qgis.PyQt.QtCore import QDate

from ...core.errors import PatchmillError, RecipeError
from ...core.host import VectorRef
from ..bridge.profile import profile_folder
from ..host import DockFeedback, QgisHost
from ..parameters import scene_request as inputs
from ..parameters.base import (
    Parameter,
    ParameterValues,
    SettingParameter,
    scheduler_parameter,
    with_help,
)
from ..styling.footprints import outline_renderer, show_scene_footprints
from ..styling.scenes import SceneLayer, scene_layers, show_scenes
from ..versions import POLYGONS
from .base import Algorithm, Results, Work, is_headless

if TYPE_CHECKING:
    from ...core.archive.settings import Request

TOOLBOX_GROUP = ("scenes", "Get scenes")
SEARCH_FIELDS = (
    *("id:string", "date:date", "platform:string", "cloud:double", "sensor:string"),
    "mb_per_band:double",
)
STATUSES = ("acquired", "failed", "pending", "filtered")


class SearchScenes(Algorithm):
    key, title, toolbox_group = "searchscenes", "Search for scenes", TOOLBOX_GROUP
    help_text = (
        "Finds Landsat or Sentinel-2 scenes, and returns their footprints. Nothing is downloaded.\n"
        "The cloud is the catalogue's figure for the whole scene. To fetch only some, select them "
        "and give the layer to Fetch scenes."
    )

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        sink = QgsProcessingParameterFeatureSink("OUTPUT", "Scenes", POLYGONS)
        return [*inputs.search_inputs(), *inputs.request_file_inputs(), sink]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [QgsProcessingOutputNumber("SCENE_COUNT", "Scenes")]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        return partial(self._search, inputs.scene_request(params, host, Path.cwd()), host)

    def _search(self, request: Request, host: QgisHost) -> Results:
        from ...core.archive.plan import search

        self._scenes, summary = search(request, host)
        host.show(*summary)
        return {"SCENE_COUNT": len(self._scenes)}

    def write_outputs(
        self, results: Results, parameters: Any, context: QgsProcessingContext
    ) -> Results:
        return results | self.write_polygons(
            parameters,
            context,
            fields=SEARCH_FIELDS,
            crs="EPSG:4326",
            rows=(_search_row(scene, size) for scene, size in self._scenes),
            renderer=outline_renderer(),
        )


def _search_row(scene: Any, bytes_per_band: float) -> tuple[list[Any], Any]:
    """Return a scene's values for SEARCH_FIELDS, and its footprint."""
    day, megabytes = QDate(*scene.date.timetuple()[:3]), round(bytes_per_band / 1e6, 2)
    values = [scene.id, day, scene.platform_key, scene.cloud, scene.sensor.name, megabytes]
    return values, scene.footprint or None


class ArchiveAlgorithm(Algorithm):
    """The base of the algorithms that add an archive's scenes to the map."""

    toolbox_group = TOOLBOX_GROUP
    _layers: Sequence[SceneLayer] = ()
    _footprints_layer: tuple[Path, str] | None = None

    def max_layers_parameter(self) -> Parameter:
        integer = QgsProcessingParameterNumber.Type.Integer
        parameter = QgsProcessingParameterNumber(
            "MOST_LAYERS", "Most scenes to show", integer, 24, minValue=0
        )
        return with_help(parameter, "The latest are added to the map.", advanced=True)

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        counts = (QgsProcessingOutputNumber(f"{n.upper()}_COUNT", n.capitalize()) for n in STATUSES)
        return [QgsProcessingOutputVectorLayer("FOOTPRINTS", "Scene footprints"), *counts]

    def archive_results(self, folder: Path, max_layers: int, host: QgisHost) -> Results:
        """Return an archive's counts, and choose the layers to show.

        The footprints go in the QGIS profile, so that viewing an archive does not change it.
        """
        from ...core.archive.reader import Archive, footprints_geojson
        from ...core.archive.store import failed_sources
        from ...core.files import write_atomic

        archive = Archive(folder)
        name = f"scenes-{hashlib.sha256(bytes(archive.folder)).hexdigest()[:8]}.geojson"
        path = profile_folder() / "footprints" / name
        if not is_headless():
            write_atomic(path, footprints_geojson(archive))
        self._footprints_layer, (self._layers, total) = (
            (path, folder.name),
            scene_layers(archive, max_layers),
        )
        if total > max_layers and not is_headless():
            host.show(
                [f"The latest {max_layers:,} of {total:,} are shown; MOST_LAYERS sets how many."]
            )
        counts = archive.status()["byStatus"]
        results = {f"{name.upper()}_COUNT": counts.get(name, 0) for name in STATUSES}
        results["FAILED_COUNT"] += len(failed_sources(archive.items()))
        return results | {"OUTPUT": str(folder), "FOOTPRINTS": None if is_headless() else str(path)}

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: Any) -> Any:
        if self._footprints_layer and not is_headless():
            show_scenes(self._layers, context)
        if self._footprints_layer and not (is_headless() or isinstance(feedback, DockFeedback)):
            show_scene_footprints(*self._footprints_layer, context)
        return {}


class FetchScenes(ArchiveAlgorithm):
    key, title = "fetchscenes", "Fetch scenes"
    help_text = (
        "Fetches Landsat or Sentinel-2 imagery of an area into an archive, and shows it.\n"
        "Cloud is judged over the area. The same run resumes, and may add other dates or scenes. "
        "To cut patches, give the folder to a dataset algorithm in place of its imagery."
    )

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        retry = QgsProcessingParameterBoolean("RETRY_FAILED", "Try failed scenes again", True)
        empty = QgsProcessingParameterBoolean("ALLOW_EMPTY", "Accept that no scene matches", False)
        folder = QgsProcessingParameterFolderDestination("OUTPUT", "Archive folder", optional=True)
        return [
            *inputs.search_inputs(),
            *inputs.fetch_inputs(),
            with_help(retry, "Also those that have used up their attempts.", advanced=True),
            with_help(empty, "For scripts.", advanced=True),
            scheduler_parameter(),
            self.max_layers_parameter(),
            *inputs.request_file_inputs(),
            with_help(
                folder, "A new or empty folder, or this archive. Default: the request file's."
            ),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        chosen = params.read("FileOutput", "OUTPUT") if params.has("OUTPUT") else None
        is_temporary = "TEMPORARY_OUTPUT" in str(params.raw.get("OUTPUT"))
        if params.has("REQUEST") and is_temporary:
            chosen = None
        elif not (chosen or params.has("REQUEST")):
            raise RecipeError("Choose a folder for the archive, as OUTPUT.")
        elif is_temporary:
            host.show(
                [], ["The archive is in a temporary folder, which QGIS deletes as it closes."]
            )
        request = inputs.scene_request(params, host, Path(chosen).expanduser() if chosen else None)
        flags = {
            "retry_failed": params.flag("RETRY_FAILED"),
            "allow_empty": params.flag("ALLOW_EMPTY"),
        }
        scenes, max_layers = (
            inputs.scenes_parameter(params, host),
            params.read("Int", "MOST_LAYERS"),
        )
        return partial(self._fetch, request, scenes, flags, max_layers, host)

    def _fetch(
        self,
        request: Request,
        scenes: VectorRef | None,
        flags: dict[str, bool],
        max_layers: int,
        host: QgisHost,
    ) -> Results:
        from ...core.archive.fetch import fetch

        fetched = fetch(
            inputs.limit_to_scenes(request, scenes, host) if scenes else request, host, **flags
        )
        host.show(fetched.lines, fetched.warnings)
        # The desktop shows a partial result, but a script must not go on with one.
        if not fetched.complete and (is_headless() or not fetched.counts["acquired"]):
            first = next(iter(fetched.failures), "")
            raise PatchmillError(f"{fetched.failed:,} failed. Run again to retry. {first}")
        return self.archive_results(fetched.folder, max_layers, host)


class LoadScenes(ArchiveAlgorithm):
    key, title = "loadscenes", "Show a scene archive on the map"
    help_text = (
        "Adds an archive's footprints, coloured by status, and its scenes in true colour.\n"
        "The scenes have dates for the temporal controller."
    )

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        is_folder = QgsProcessingParameterFile.Behavior.Folder
        folder = QgsProcessingParameterFile("ARCHIVE", "Archive folder", is_folder)
        return [
            with_help(folder, "Made by Patchmill or by DataLoader."),
            self.max_layers_parameter(),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [QgsProcessingOutputFolder("OUTPUT", "Archive folder"), *super().outputs()]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        return partial(self._load, params.path("ARCHIVE"), params.read("Int", "MOST_LAYERS"), host)

    def _load(self, folder: Path, max_layers: int, host: QgisHost) -> Results:
        from ...core.archive.reader import Archive, status_lines

        host.show(status_lines(Archive(folder)))
        return self.archive_results(folder, max_layers, host)


ALGORITHMS = (SearchScenes, FetchScenes, LoadScenes)

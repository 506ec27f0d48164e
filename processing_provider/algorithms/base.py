"""The base class of all algorithms: parameter checks, error messages, Ctrl-C and footprints."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    QgsApplication,
    QgsFeature,
    QgsFeatureRenderer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputDefinition,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QIcon

from ...core.errors import (
    DatasetError,
    EmptyError,
    PatchmillError,
    RecipeError,
    did_you_mean,
    ignore_library_warnings,
    join_names,
    mask_passwords,
)
from ...core.install.doctor import require_packages
from ...core.parallel.signals import cancel_on_signals, exit_on_signals
from ...core.remedies import FrontEnd, worded
from ..bridge.features import crs_from_string, to_qgs_geometry
from ..host import DockFeedback, QgisHost
from ..parameters.base import Parameter, ParameterValues, SettingParameter
from ..parameters.layers import is_unloaded_path
from ..styling.footprints import show_footprints, style_on_loading
from ..versions import ProcessingError
from .examples import example_command

Results = dict[str, Any]
Work = Callable[[], Results]


class Algorithm(QgsProcessingAlgorithm):
    """A subclass lists its `inputs` and `outputs`, and returns its work from `prepare_work`."""

    key: ClassVar[str]
    title: ClassVar[str]
    help_text: ClassVar[str]
    toolbox_group: ClassVar[tuple[str, str]] = ("tools", "Work with a dataset")
    front_end: ClassVar[FrontEnd] = FrontEnd.ALGORITHM

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        raise NotImplementedError

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        raise NotImplementedError

    @property
    def setting_parameters(self) -> Sequence[SettingParameter]:
        return self._setting_parameters

    def parameter_values(
        self, parameters: dict[str, Any], context: QgsProcessingContext
    ) -> ParameterValues:
        self._check_parameters(parameters)
        return ParameterValues(self, self._setting_parameters, parameters, context)

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        """Read the layers on the main thread, and return the work to run in the background."""
        raise NotImplementedError

    def write_outputs(
        self, results: Results, parameters: Any, context: QgsProcessingContext
    ) -> Results:
        """Write feature sinks and the like. QGIS objects must be made on the algorithm's thread."""
        return results

    def write_polygons(
        self,
        parameters: Any,
        context: QgsProcessingContext,
        *,
        fields: Sequence[str],
        crs: str | None,
        rows: Iterable[tuple[list[Any], Any]],
        renderer: QgsFeatureRenderer,
    ) -> Results:
        """Write the OUTPUT sink, if one was asked for, and return its entry in the results.

        Each field is "name:type". Each row is its attributes, and a shapely geometry or None.
        """
        # A memory layer's URI defines fields in the same way in every version of QGIS.
        template = QgsVectorLayer(f"MultiPolygon?field={'&field='.join(fields)}", "", "memory")
        sink, name = self.parameterAsSink(
            parameters,
            "OUTPUT",
            context,
            template.fields(),
            template.wkbType(),
            crs_from_string(crs),
        )
        if sink is None:  # an optional sink; QGIS raises for one that it cannot create
            return {}
        features = []
        for attributes, shape in rows:
            feature = QgsFeature(template.fields())
            feature.setAttributes(attributes)
            if shape is not None:
                geometry = to_qgs_geometry(shape)
                geometry.convertToMultiType()
                feature.setGeometry(geometry)
            features.append(feature)
        if not sink.addFeatures(features):
            raise DatasetError("OUTPUT cannot be written.")
        style_on_loading(name, renderer, context)
        return {"OUTPUT": name}

    def name(self) -> str:
        return self.key

    def displayName(self) -> str:
        return self.title

    def groupId(self) -> str:
        return self.toolbox_group[0]

    def group(self) -> str:
        return self.toolbox_group[1]

    def shortDescription(self) -> str:
        return self.help_text.partition("\n")[0]

    def shortHelpString(self) -> str:
        return f"{self.help_text}\nExample: {example_command(self.key)}"

    def icon(self) -> QIcon:
        provider = self.provider()
        return provider.icon() if provider else QIcon()

    def createInstance(self) -> Algorithm:
        return type(self)()

    def initAlgorithm(self, configuration: Any = None) -> None:
        inputs = self.inputs()
        self._setting_parameters = [item for item in inputs if isinstance(item, SettingParameter)]
        for item in inputs:
            self.addParameter(item.definition() if isinstance(item, SettingParameter) else item)
        for output in self.outputs():
            self.addOutput(output)

    def checkParameterValues(
        self, parameters: Any, context: QgsProcessingContext
    ) -> tuple[bool, str]:
        with _interruptible():
            try:
                self._check_parameters(parameters)
            except PatchmillError as error:
                return False, worded(error, self.front_end)
            # Hide plain paths from QGIS's own check, which would load them as layers.
            unloaded = {
                item.name(): QgsRasterLayer() if item.type() == "raster" else None
                for item in self.parameterDefinitions()
                if item.type() in ("raster", "source")
                and is_unloaded_path(
                    parameters.get(item.name()), context, is_raster=item.type() == "raster"
                )
            }
            is_valid, message = super().checkParameterValues(parameters | unloaded, context)
        return is_valid, mask_passwords(message or "")

    def prepareAlgorithm(
        self, parameters: Any, context: QgsProcessingContext, feedback: Any
    ) -> bool:
        self._footprints: str | None = None
        self._work: Work | PatchmillError
        if is_headless():
            ignore_library_warnings()
        try:
            with _interruptible():
                params = self.parameter_values(parameters, context)
                require_packages()
                host = QgisHost(feedback or QgsProcessingFeedback(), self.front_end)
                host.scheduler = params.text("SCHEDULER")
                self._work = self.prepare_work(params, host)
        except PatchmillError as error:
            self._work = error  # raised later: from here a script sees only "There were errors"
        return True

    def processAlgorithm(
        self, parameters: Any, context: QgsProcessingContext, feedback: Any
    ) -> Any:
        try:
            if isinstance(self._work, PatchmillError):
                raise self._work
            with cancel_on_signals(feedback.cancel) if is_headless() else nullcontext():
                results = self.write_outputs(_run_on_python_thread(self._work), parameters, context)
        except PatchmillError as error:
            front_end = self.front_end
            if isinstance(feedback, DockFeedback):
                feedback.error, front_end = error, FrontEnd.DOCK
            raise ProcessingError(self._error_text(error, front_end)) from None
        except MemoryError:
            raise ProcessingError("Out of memory. Use smaller patches or fewer bands.") from None
        self._footprints = results.get("FOOTPRINTS")
        return results

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: Any) -> Any:
        if self._footprints and not (is_headless() or isinstance(feedback, DockFeedback)):
            show_footprints(Path(self._footprints), context)
        return {}

    def _error_text(self, error: PatchmillError, front_end: FrontEnd) -> str:
        text = worded(error, front_end)
        can_accept = isinstance(error, EmptyError) and self.parameterDefinition("ALLOW_EMPTY")
        if can_accept and front_end is not FrontEnd.DOCK:
            return f"{text}\nALLOW_EMPTY accepts this."
        return text

    def _check_parameters(self, parameters: dict[str, Any]) -> None:
        """Refuse unknown names and bad values.

        QGIS ignores a misspelt name, and does not say what is wrong with a value.
        """
        names = [definition.name() for definition in self.parameterDefinitions()]
        for name in parameters:
            if name not in names:
                hint = did_you_mean(name, names) or f" It takes: {join_names(names, 99)}."
                raise RecipeError(f"{self.id()} has no parameter '{name}'.{hint}")
        for parameter in self._setting_parameters:
            parameter.check(parameters.get(parameter.name))


def is_headless() -> bool:
    return QgsApplication.platform() == "qgis_process"


def _run_on_python_thread(work: Work) -> Results:
    """Run `work` on a thread that Python owns.

    Python drops a pooled Qt thread's state between two tasks, and pyproj then crashes QGIS on it.
    """
    if threading.current_thread() is threading.main_thread():
        return work()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def _interruptible() -> AbstractContextManager[None]:
    """Let Ctrl-C end qgis_process, whose event loop cannot handle it while we run."""
    return exit_on_signals() if is_headless() else nullcontext()

"""The base class of all algorithms: parameter checks, error messages, Ctrl-C and footprints."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from qgis.core import (
    QgsApplication,
    QgsFeature,
    QgsFeatureRenderer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingMultiStepFeedback,
    QgsProcessingOutputDefinition,
    QgsProcessingOutputNumber,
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
from ...core.remedies import FrontEnd, text_for
from ..bridge.features import crs_from_string, to_qgs_geometry
from ..bridge.profile import TEMPORARY_WARNING, is_temporary
from ..host import DockFeedback, QgisHost
from ..parameters.base import Inputs, ParameterValues, SettingParameter
from ..styling.footprints import show_footprints, style_on_loading
from ..styling.review import can_review, review_on_completion
from ..styling.sites import show_failed_sites
from ..versions import ProcessingError

Results = dict[str, Any]
Work = Callable[[], Results]
# Each output's name, title and class.
Outputs = tuple[tuple[str, str, Callable[[str, str], QgsProcessingOutputDefinition]], ...]


def number_outputs(**titles: str) -> Outputs:
    """Declare numeric outputs, given as NAME="Title"."""
    return tuple((name, title, QgsProcessingOutputNumber) for name, title in titles.items())


class PolygonLayer(NamedTuple):
    """A result for the OUTPUT sink. Its QGIS objects are made later, on the algorithm's thread."""

    fields: Sequence[str]  # each as "name:type"
    crs: str | None
    rows: Iterable[tuple[list[Any], Any]]  # attributes, and a shapely geometry or None
    make_renderer: Callable[[], QgsFeatureRenderer]
    name: str = ""  # of the layer, if it is a temporary one


class Algorithm(QgsProcessingAlgorithm):
    """A subclass lists its `inputs` and `outputs`, and returns its work from `prepare_work`."""

    key: ClassVar[str]
    title: ClassVar[str]
    help_text: ClassVar[str]
    example: ClassVar[str]  # qgis_process parameters, shown in the help and run by the tests
    outputs: ClassVar[Outputs]
    toolbox_group: ClassVar[tuple[str, str]] = ("tools", "Work with a dataset")
    front_end: ClassVar[FrontEnd] = FrontEnd.ALGORITHM

    def inputs(self) -> Inputs:
        raise NotImplementedError

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        """Read the layers on the main thread, and return the work to run in the background."""
        raise NotImplementedError

    def check_values(self, params: ParameterValues) -> None:
        """Raise for values that do not fit together, so that a dialog says so before the run."""

    def show_results(self, results: Results, context: QgsProcessingContext) -> None:
        """Add layers to the map, after a run that neither the dock nor qgis_process started."""
        if footprints := results.get("FOOTPRINTS"):
            show_footprints(Path(footprints), context)
        if failed_sites := results.get("FAILED_SITES"):
            show_failed_sites(Path(failed_sites), context)

    def parameter_values(self, parameters: Any, context: QgsProcessingContext) -> ParameterValues:
        """Validate and wrap the parameters. QGIS's own check misses misspelt names."""
        names = [definition.name() for definition in self.parameterDefinitions()]
        for name in parameters:
            if name not in names:
                hint = did_you_mean(name, names) or f" It takes: {join_names(names, 99)}."
                raise RecipeError(f"{self.id()} has no parameter '{name}'.{hint}")
        for parameter in self.setting_parameters:
            parameter.check(parameters.get(parameter.name))
        params = ParameterValues(self, parameters, context)
        self.check_values(params)
        return params

    def name(self) -> str:
        return self.key

    def displayName(self) -> str:
        return self.title

    def groupId(self) -> str:
        return self.toolbox_group[0]

    def group(self) -> str:
        return self.toolbox_group[1]

    def tags(self) -> list[str]:
        return ["patchmill"]  # QGIS's locator does not search the provider's name

    def shortDescription(self) -> str:
        return self.help_text.partition("\n")[0]

    def shortHelpString(self) -> str:
        command = f"qgis_process run patchmill:{self.key} -- {self.example}"
        return f"{self.help_text}\nExample: {command}"

    def icon(self) -> QIcon:
        provider = self.provider()
        return provider.icon() if provider else QIcon()

    def createInstance(self) -> Algorithm:
        return type(self)()

    def initAlgorithm(self, configuration: Any = None) -> None:
        inputs = self.inputs()
        self.setting_parameters = [item for item in inputs if isinstance(item, SettingParameter)]
        for item in inputs:
            self.addParameter(item.definition() if isinstance(item, SettingParameter) else item)
        for name, title, output_class in self.outputs:
            self.addOutput(output_class(name, title))

    def checkParameterValues(
        self, parameters: Any, context: QgsProcessingContext
    ) -> tuple[bool, str]:
        with _interruptible():
            try:
                self.parameter_values(parameters, context)
            except PatchmillError as error:
                return False, text_for(error, self.front_end)
            is_valid, message = super().checkParameterValues(parameters, context)
        return is_valid, mask_passwords(message or "")

    def validateInputCrs(self, parameters: Any, context: QgsProcessingContext) -> bool:
        return True  # inputs can be in any CRS, and QGIS's check would load every path as a layer

    def prepareAlgorithm(
        self, parameters: Any, context: QgsProcessingContext, feedback: Any
    ) -> bool:
        self._results: Results = {}
        self._sink_layer: PolygonLayer | None = None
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
            # Defer it to processAlgorithm. Raised here, a script sees only "There were errors".
            self._work = error
        return True

    def processAlgorithm(
        self, parameters: Any, context: QgsProcessingContext, feedback: Any
    ) -> Any:
        try:
            if isinstance(self._work, PatchmillError):
                raise self._work
            with cancel_on_signals(feedback.cancel) if is_headless() else nullcontext():
                results = _run_on_python_thread(self._work)
                if isinstance(results.get("OUTPUT"), PolygonLayer):
                    results |= self._write_sink(results.pop("OUTPUT"), parameters, context)
        except PatchmillError as error:
            front_end = self.front_end
            if isinstance(feedback, DockFeedback):
                feedback.error, front_end = error, FrontEnd.DOCK
            text = text_for(error, front_end)
            can_allow_empty = isinstance(error, EmptyError) and self.parameterDefinition(
                "ALLOW_EMPTY"
            )
            if can_allow_empty and front_end is not FrontEnd.DOCK:
                text += "\nSet ALLOW_EMPTY to accept an empty result."
            raise ProcessingError(text) from None
        except MemoryError:
            raise ProcessingError("Out of memory. Use smaller patches or fewer bands.") from None
        self._warn_if_temporary(results, feedback)
        self._results = results
        return results

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: Any) -> Any:
        results = self._results
        if not results or is_headless() or isinstance(feedback, DockFeedback):
            return {}
        if layer := self._sink_layer:  # styled only now, since a task's own context is discarded
            style_on_loading(results["OUTPUT"], layer.make_renderer(), context, layer.name)
        is_one_of_many = isinstance(feedback, QgsProcessingMultiStepFeedback)  # a batch or a model
        if results.get("FOOTPRINTS") and not is_one_of_many and can_review(Path(results["OUTPUT"])):
            review_on_completion(Path(results["OUTPUT"]), Path(results["FOOTPRINTS"]), context)
        else:
            self.show_results(results, context)
        return {}

    def _warn_if_temporary(self, results: Results, feedback: Any) -> None:
        output, path = self.parameterDefinition("OUTPUT"), Path(results.get("OUTPUT") or "")
        if output and output.type() == "folderDestination" and is_temporary(path):
            feedback.pushWarning(TEMPORARY_WARNING.format(path.name))

    def _write_sink(
        self, layer: PolygonLayer, parameters: Any, context: QgsProcessingContext
    ) -> Results:
        # A memory layer's URI defines fields in the same way in every version of QGIS.
        template = QgsVectorLayer(
            f"MultiPolygon?field={'&field='.join(layer.fields)}", "", "memory"
        )
        fields, wkb_type, crs = template.fields(), template.wkbType(), crs_from_string(layer.crs)
        sink, name = self.parameterAsSink(parameters, "OUTPUT", context, fields, wkb_type, crs)
        if sink is None:  # an optional sink; QGIS raises for one that it cannot create
            return {}
        features = []
        for attributes, shape in layer.rows:
            feature = QgsFeature(fields)
            feature.setAttributes(attributes)
            if shape is not None:
                geometry = to_qgs_geometry(shape)
                geometry.convertToMultiType()
                feature.setGeometry(geometry)
            features.append(feature)
        if not sink.addFeatures(features):
            raise DatasetError("OUTPUT cannot be written.")
        self._sink_layer = layer
        return {"OUTPUT": name}


def is_headless() -> bool:
    return QgsApplication.platform() == "qgis_process"


def _run_on_python_thread(work: Work) -> Results:
    """Run `work` on a thread that Python owns.

    Python discards a pooled Qt thread's state between tasks, which makes pyproj crash QGIS.
    """
    if threading.current_thread() is threading.main_thread():
        return work()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def _interruptible() -> AbstractContextManager[None]:
    """Let Ctrl-C end qgis_process, whose own handler cannot run while Python is busy."""
    return exit_on_signals() if is_headless() else nullcontext()

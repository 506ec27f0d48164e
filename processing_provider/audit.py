"""The audit as an algorithm: a layer of findings, and a report."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qgis.core import (
    QgsFeature,
    QgsProcessingContext,
    QgsProcessingOutputDefinition,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFeatureSink,
    QgsVectorLayer,
)

from ..core.errors import DatasetError
from .algorithm import Results, Work
from .dataset_tools import DatasetTool
from .features import crs_named, geometry_of
from .footprints import findings_renderer, style_on_loading
from .host import QgisHost
from .making import report_input, report_path
from .parameters import Given, explained
from .task_inputs import Inputs
from .versions import POLYGONS

if TYPE_CHECKING:
    from ..core.review.audit.run import Results as Findings


class AuditDataset(DatasetTool):
    key = "audit"
    title = "Audit"
    about = (
        "Looks for leaks between the splits, and for faulty patches and labels.\n"
        "Splits that share pixels or images are errors, and so are masks that all hold one value. "
        "All else is a warning."
    )
    _audit: Findings

    def tool_inputs(self) -> Inputs:
        fail = QgsProcessingParameterBoolean("FAIL_ON_ERRORS", "Fail if there are errors", False)
        return [
            explained(fail, "For scripts. The report is written all the same.", advanced=True),
            QgsProcessingParameterFeatureSink("OUTPUT", "Findings", POLYGONS, optional=True),
            report_input(by_default=True),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        titles = {"ERROR_COUNT": "Errors", "WARNING_COUNT": "Warnings"}
        return [QgsProcessingOutputNumber(*pair) for pair in titles.items()]

    def gather(self, given: Given, host: QgisHost) -> Work:
        fails = given.flag("FAIL_ON_ERRORS")
        return partial(self._run, given.path("DATASET"), report_path(given), host, fails=fails)

    def _run(self, folder: Path, report: Path | None, host: QgisHost, *, fails: bool) -> Results:
        from ..core.review.audit.across import audit_of
        from ..core.review.audit.report import write_report

        self._audit = audit = audit_of(folder, host)
        host.show(audit.lines())
        if report:
            write_report(audit, report, host)
        if fails and audit.errors:
            raise DatasetError(audit.failure())
        counts = {kind.key: count for kind, count in audit.counts.items()}
        results = {"ERROR_COUNT": audit.errors, "WARNING_COUNT": audit.warnings, "COUNTS": counts}
        return results | {"REPORT": report and str(report), "NOTES": audit.notes()}

    def deliver(self, results: Results, parameters: Any, context: QgsProcessingContext) -> Results:
        from ..core.review.audit.run import FIELDS

        audit = self._audit
        fields = "&".join(f"field={name}:string(0)" for name in FIELDS)
        model = QgsVectorLayer(f"MultiPolygon?{fields}", "", "memory")
        sink, name = self.parameterAsSink(
            parameters, "OUTPUT", context, model.fields(), model.wkbType(), crs_named(audit.crs)
        )
        if sink is None:
            return results
        for finding, shape in zip(audit.findings, audit.shapes(), strict=True):
            feature, (*cells, patches) = QgsFeature(model.fields()), audit.cells(finding)
            feature.setAttributes([*cells, " ".join(patches)])
            feature.setGeometry(geometry_of(shape))
            sink.addFeature(feature)
        style_on_loading(name, findings_renderer(), context)
        return results | {"OUTPUT": name}

"""The audit algorithm, which writes a layer of findings and a report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingOutputDefinition,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFeatureSink,
)

from ...core.errors import DatasetError
from ..host import QgisHost
from ..parameters.base import ParameterValues, with_help
from ..parameters.task_inputs import Inputs
from ..styling.footprints import findings_renderer
from ..versions import POLYGONS
from .base import Results, Work
from .dataset_tools import DatasetTool
from .generate import report_input, report_path

if TYPE_CHECKING:
    from ...core.audit.run import AuditResult


class AuditDataset(DatasetTool):
    key = "audit"
    title = "Audit"
    help_text = (
        "Looks for leaks between the splits, and for faulty patches and labels.\n"
        "Splits that share pixels or images are errors, and so are masks that all hold one value. "
        "All else is a warning."
    )
    _audit: AuditResult

    def tool_inputs(self) -> Inputs:
        fail = QgsProcessingParameterBoolean("FAIL_ON_ERRORS", "Fail if there are errors", False)
        return [
            with_help(fail, "For scripts. The report is written all the same.", advanced=True),
            QgsProcessingParameterFeatureSink("OUTPUT", "Findings", POLYGONS, optional=True),
            report_input(by_default=True),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        titles = {"ERROR_COUNT": "Errors", "WARNING_COUNT": "Warnings"}
        return [QgsProcessingOutputNumber(*pair) for pair in titles.items()]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        fails = params.flag("FAIL_ON_ERRORS")
        return partial(self._run, params.path("DATASET"), report_path(params), host, fails=fails)

    def _run(self, folder: Path, report: Path | None, host: QgisHost, *, fails: bool) -> Results:
        from ...core.audit.collection import run_audit
        from ...core.audit.report import write_report

        self._audit = audit = run_audit(folder, host)
        host.show(audit.lines())
        if report:
            write_report(audit, report, host)
        if fails and audit.errors:
            raise DatasetError(audit.failure_message())
        counts = {kind.key: count for kind, count in audit.counts.items()}
        results = {"ERROR_COUNT": audit.errors, "WARNING_COUNT": audit.warnings, "COUNTS": counts}
        return results | {"REPORT": report and str(report), "NOTES": audit.notes()}

    def write_outputs(
        self, results: Results, parameters: Any, context: QgsProcessingContext
    ) -> Results:
        from ...core.audit.run import FIELDS

        audit = self._audit
        return results | self.write_polygons(
            parameters,
            context,
            fields=[f"{name}:string(0)" for name in FIELDS],
            crs=audit.crs,
            rows=_findings_rows(audit),
            renderer=findings_renderer(),
        )


def _findings_rows(audit: AuditResult) -> Iterator[tuple[list[Any], Any]]:
    for finding, shape in zip(audit.findings, audit.shapes(), strict=True):
        *values, patches = audit.field_values(finding)
        yield [*values, " ".join(patches)], shape

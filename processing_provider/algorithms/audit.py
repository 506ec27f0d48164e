"""The audit algorithm, which writes a layer of findings and a report."""

from ...core.errors import DatasetError
from ...core.remedies import text_for
from ..host import QgisHost
from ..parameters import define
from ..parameters.base import Inputs, ParameterValues
from ..styling.footprints import findings_renderer
from .base import PolygonLayer, Results, Work, number_outputs
from .dataset_tools import DatasetTool
from .generate import report_input
from .scoring import prediction_input, reading_inputs, source_inputs

FIELD_TYPES = {str: "string(0)", int: "long", float: "double"}


class AuditDataset(DatasetTool):
    key, title = "audit", "Audit"
    help_text = (
        "Looks for leaks between the splits, and for faulty patches and labels.\n"
        "Splits that share pixels or images are errors, and so are masks that all hold one value. "
        "Everything else is a warning. With predictions or the baseline, it also lists the labels "
        "that may be missing, spurious or of the wrong class. About half of those are false alarms."
    )
    example = "DATASET=dataset OUTPUT=findings.gpkg REPORT=audit.html"
    outputs = number_outputs(ERROR_COUNT="Errors", WARNING_COUNT="Warnings")

    def tool_inputs(self) -> Inputs:
        fail_help = "This is meant for scripts. The report is still written."
        return [
            *source_inputs("It checks the labels of each place by what it has learned elsewhere."),
            *reading_inputs(),
            define.advanced(define.flag("FAIL_ON_ERRORS", "Fail if there are errors", fail_help)),
            define.output_polygons("Findings", optional=True),
            report_input(by_default=True),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        folder, report_path = params.path("DATASET"), params.destination("REPORT")
        fail_on_errors = params.flag("FAIL_ON_ERRORS")
        has_model = params.flag("BASELINE") or params.at_most_one(
            "PREDICTIONS", "PREDICTIONS_FOLDER"
        )
        given = prediction_input(params, host) if has_model else None

        def work() -> Results:
            from ...core.audit.report import write_report
            from ...core.audit.result import LAYER_FIELDS
            from ...core.audit.run import Audit

            audit = Audit(folder, host, given)
            host.show(audit.lines())
            if report_path:
                write_report(audit, report_path, host)
            if fail_on_errors and audit.errors:
                raise DatasetError(audit.failure_message())

            rows = zip(audit.layer_rows(), audit.shapes(), strict=True)
            fields = [f"{name}:{FIELD_TYPES[kind]}" for name, kind in LAYER_FIELDS.items()]
            return {
                "OUTPUT": PolygonLayer(
                    fields, audit.crs, rows, findings_renderer, f"{folder.name} findings"
                ),
                "ERROR_COUNT": audit.errors,
                "WARNING_COUNT": audit.warnings,
                "COUNTS": {kind.key: count for kind, count in audit.counts.items()},
                "LINES": {kind.key: audit.kind_lines(kind) for kind in audit.counts},
                "REPORT": report_path and str(report_path),
                "NOTES": [text_for(note, host.front_end) for note in audit.notes()],
                "SHIFTS": audit.alignment.recipe_shifts(),
            }

        return work

"""The export algorithm, with a parameter for each option of the export formats."""

from pathlib import Path

from qgis.core import QgsProcessingOutputString

from ...core.export.registry import FORMATS, formats_by_option
from ...core.remedies import text_for
from ...core.settings.blocks import settings_of
from ..host import QgisHost
from ..parameters import define
from ..parameters.base import Inputs, ParameterValues, SettingParameter
from .base import Results, number_outputs
from .dataset_tools import DatasetTool


def option_parameters() -> list[SettingParameter]:
    """Return one parameter for each option that any export format takes."""
    return [
        SettingParameter(key.upper(), formats[0].options, key)
        for key, formats in formats_by_option().items()
    ]


class ExportDataset(DatasetTool):
    key, title = "export", "Export"
    help_text = (
        "Writes a dataset or a collection in the form that a trainer loads.\n"
        "It applies the splits and review decisions, and reports what the format cannot store."
    )
    example = "DATASET=dataset FORMAT=webdataset OUTPUT=shards"
    outputs = (
        *number_outputs(PATCH_COUNT="Patches exported"),
        ("WARNINGS", "What the format could not hold", QgsProcessingOutputString),
        ("TRAINING_SCRIPT", "A Python script that trains a model", QgsProcessingOutputString),
    )

    def tool_inputs(self) -> Inputs:
        titles = {name: entry.title for name, entry in FORMATS.items()}
        format_help = " ".join(f"{name}: {title}." for name, title in titles.items())
        folder_help = (
            "A new folder, or an earlier export. For terratorch it can be a YAML file, by default "
            "terratorch.yaml in the dataset."
        )
        return [
            define.choice("FORMAT", "Format", titles, format_help),
            *option_parameters(),
            define.output_folder("Folder", folder_help, optional=True),
        ]

    def run_tool(self, folder: Path, params: ParameterValues, host: QgisHost) -> Results:
        from ...core.export.run import export_dataset

        # QGIS's dialog fills in every default, so a default value is treated as unset.
        options = {
            key: value
            for block in {parameter.block for parameter in self.setting_parameters}
            for key, value in params.recipe_keys(block).items()
            if str(value) != str(settings_of(block)[key].default)
        }
        format_name = str(params.raw["FORMAT"]) if params.has("FORMAT") else next(iter(FORMATS))
        out = Path(params.read("FileOutput", "OUTPUT")) if params.has("OUTPUT") else None
        result = export_dataset(folder, format_name, out, options, host)
        host.show(result.lines, result.warnings)
        warnings = "\n".join(text_for(text, host.front_end) for text in result.warnings)
        if script := result.script:
            host.show([script.introduction])
            host.show_code(script.code)
        return {
            "OUTPUT": str(result.path),
            "PATCH_COUNT": result.patches,
            "WARNINGS": warnings,
            "TRAINING_SCRIPT": script.code if script else "",
        }

"""A new task and a new export each need only one module and one registry entry."""

import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from support.desktop import in_desktop

ROOT = Path(__file__).parents[2]
TASK_MODULE = '''
from dataclasses import dataclass

from ..settings.blocks import setting
from ..settings.kinds import integer
from .base import TaskOptions
from .segmentation import Segmentation


@dataclass(frozen=True, kw_only=True)
class PresenceOptions(TaskOptions):
    """One value for all labelled pixels."""

    level: int = setting(integer(1, 9), "The mask value.", 1, title="Level", advanced=False)


class Presence(Segmentation):
    name, title, tagline = "presence", "Presence", "anything or nothing"
    help_text, example = "Marks every label alike.", "IMAGERY=ortho.tif OUTPUT=out"
    options_class = PresenceOptions

    def masks(self, patches):
        return [(mask > 0).astype("uint8") * self.options.level for mask in super().masks(patches)]
'''
WRITER_MODULE = """
def write(export, folder):
    (folder / "names.txt").write_text(" ".join(patch.stem for patch in export.patches))
"""


def copy_of_plugin(folder):
    """Copy the plugin, and add the task and the export to it."""
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("core", "plugin", "processing_provider", "resources", "ui"):
        shutil.copytree(ROOT / name, folder / name, ignore=ignore)
    for name in ("__init__.py", "metadata.txt"):
        shutil.copy(ROOT / name, folder)

    def register(registry, before, line):
        path = folder / "core" / registry
        assert before in path.read_text()
        path.write_text(path.read_text().replace(before, line + before, 1))

    (folder / "core/tasks/presence.py").write_text(TASK_MODULE)
    register("tasks/registry.py", "from .regression", "from .presence import Presence\n")
    register("tasks/registry.py", "    Regression,\n", "    Presence,\n")
    (folder / "core/export/writers/names.py").write_text(WRITER_MODULE)
    entry = '    ExportFormat("names", "Patch names", "names:write"),\n'
    register("export/registry.py", '    ExportFormat("zarr"', entry)


def use_the_copy(analyst, folder):
    from qgis import processing, utils

    utils.unloadPlugin("patchmill")
    for name in [name for name in sys.modules if name.partition(".")[0] == "patchmill"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder / "plugins"))
    assert utils.loadPlugin("patchmill")
    assert utils.startPlugin("patchmill")
    analyst.plugin = utils.plugins["patchmill"]

    analyst.project.setPresetHomePath(str(folder))
    analyst.add(folder / "rgb.tif", folder / "buildings.geojson")
    analyst.open_dock()
    analyst.settle()
    analyst.set(analyst.build.form, task="presence")
    analyst.set(analyst.build.form, presence__level=7)
    analyst.answer("everywhere")
    analyst.run()
    dataset = analyst.review.table.manifest.folder

    parameters = {"IMAGERY": "rgb.tif", "LABELS": "buildings.geojson", "OUTPUT": "by_algorithm"}
    parameters = {name: str(folder / path) for name, path in parameters.items()}
    processing.run("patchmill:presence", parameters | {"LEVEL": 3})
    export = {"DATASET": str(dataset), "FORMAT": "names", "OUTPUT": str(folder / "names")}
    processing.run("patchmill:export", export)
    formats = analyst.review.export.form.widget("format")
    return {
        "dataset": str(dataset),
        "recipe": sys.modules["patchmill.core"].load_recipe(dataset / "recipe.yaml").options.level,
        "formats": [formats.itemData(index) for index in range(formats.count())],
    }


def mask_values(dataset):
    return set(np.unique(Image.open(Path(dataset) / "Masks/patch_0000000.png")).tolist())


def test_new_task_and_export_appear_in_recipe_algorithms_and_dock(here):
    copy_of_plugin(here / "plugins" / "patchmill")
    result = in_desktop(__file__, "use_the_copy", here)
    assert result["recipe"] == 7
    assert mask_values(result["dataset"]) == {0, 7, 255}
    assert mask_values(here / "by_algorithm") == {0, 3, 255}
    assert {"names", "terratorch", "yolo-seg"} <= set(result["formats"])
    assert "voc" not in result["formats"]
    assert (here / "names/names.txt").read_text() == "patch_0000000"

"""The rows that say how to read annotations, which importing and evaluating share."""

from __future__ import annotations

from ..context import PluginContext
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import tr
from ..widgets.form import Form, Rows


class AnnotationRows:
    def __init__(self, plugin: PluginContext, form: Form, rows: Rows) -> None:
        self._plugin, self._form = plugin, form
        tip = tr("The georeferenced images, or the dataset or export that they come from.")
        self._pickers = {
            "IMAGES": controls.folder(tr("The folder of the images")),
            "CLASSES": controls.file(tr("Class names")),
        }
        images, classes = (controls.stored_path(item, plugin) for item in self._pickers.values())
        form.add(rows, "images", tr("Images"), images, tip=tip)
        tip = tr("The COCO dataset, dataset.yaml or classes.txt that names the class numbers.")
        form.add(rows, "classes", tr("Class names"), classes, tip=tip)
        classes.widget.lineEdit().setPlaceholderText(tr("Automatic"))
        tip = tr("What has a lower score is left out.")
        form.add(
            rows, "min_score", tr("Least score"), controls.number(0, 1, 0, decimals=2), tip=tip
        )

    def fill_job(self, job: AlgorithmJob) -> None:
        for name, picker in self._pickers.items():
            if picker.get() and self._form.is_shown(name.lower()):
                job.set_parameters(**{name: str(self._plugin.resolve(picker.get()))})
        job.set_parameters(**self._form.parameters("min_score"))

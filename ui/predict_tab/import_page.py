"""The Import page: puts a trainer's predictions, or another dataset's labels, on the map."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ...core.prediction.settings import FEATURES_SUFFIX
from ...core.review.colours import Colour
from ..context import PluginContext
from ..jobs import AlgorithmJob, IncompleteFormError
from ..widgets import controls
from ..widgets.basic import PlainLabel, button, tr
from ..widgets.form import FileRow, Rows
from .annotation_rows import AnnotationRows
from .page import WritingPage


class ImportPage(WritingPage):
    def __init__(self, plugin: PluginContext, colours: Callable[[], dict[str, Colour]]) -> None:
        super().__init__(plugin, colours)
        form, rows = self.form, Rows()
        purpose = tr("Puts COCO, YOLO, DOTA or Pascal VOC annotations, or masks, on the map.")
        self.picker = controls.file(tr("The annotations"))
        self.picker.widget.lineEdit().setPlaceholderText(tr("A file, or a folder"))
        title = tr("Choose a folder of label files or masks")
        browse = self._browse_button(title, self.picker.set, is_folder=True)
        control = controls.stored_path(self.picker, plugin)
        form.add(rows, "annotations", tr("Annotations"), control, browse)
        self._details = AnnotationRows(plugin, form, rows)
        self.output = FileRow(plugin, form, rows, "output", tr("The layer"))
        self.run_button = button(tr("Import"), self.run, "mActionSharingImport")
        self._lay_out([PlainLabel(purpose), rows], None, self.replace_button, self.run_button)
        self.refresh()

    def refresh(self, changed: str = "") -> None:
        with self.form.batch(notify=False):
            stem = self._plugin.resolve(self.picker.get() or "annotations").stem
            self.output.suggest(self._plugin.unused_path(stem, FEATURES_SUFFIX))
        images = self.form.widget("images").lineEdit()
        images.setPlaceholderText(tr("The dataset") if self.facts else tr("Beside the annotations"))

    def _output_path(self) -> Path:
        return self.output.path_with(FEATURES_SUFFIX, [FEATURES_SUFFIX])

    def _job(self) -> AlgorithmJob:
        if not self.picker.get():
            raise IncompleteFormError(tr("Choose the annotations: a file, or a folder."))
        job = AlgorithmJob("import", self._plugin.processing_context())
        job.set_parameters(ANNOTATIONS=str(self._plugin.resolve(self.picker.get())))
        job.set_parameters(IMAGES=self.facts and str(self.facts.folder))
        self._details.fill_job(job)
        return job

"""The combo boxes that filter and sort the gallery."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from qgis.PyQt.QtWidgets import QGridLayout, QWidget

from ...core.dataset.decisions import REJECTED
from ...core.dataset.split_lists import SPLITS
from ...core.grid import Array, Bools
from ...core.review.table import NO_CLASS, NO_SPLIT, PatchTable
from ..widgets import controls
from ..widgets.basic import SPACING, tr
from ..widgets.form import Form
from .renderers import status_titles


class Filters(QWidget):
    def __init__(self, in_area: Callable[[], Bools]) -> None:
        super().__init__()
        self.form, self._in_area = Form(self), in_area
        splits = {split: status_titles()[split] for split in (*SPLITS, NO_SPLIT)}
        statuses = {
            "kept": tr("Not rejected"),
            REJECTED: tr("Rejected"),
            "moved": tr("Moved"),
            "area": tr("Inside the area"),
        }
        orders = {
            "number": tr("By number"),
            "-label": tr("Most labelled first"),
            "label": tr("Least labelled first"),
            "-missing": tr("Most missing first"),
            "missing": tr("Least missing first"),
        }
        choices: dict[str, tuple[str, dict[Any, str]]] = {
            "split": (tr("Filter by split"), {None: tr("All splits"), **splits}),
            "class": (tr("Filter by class"), {None: tr("All classes")}),
            "status": (tr("Filter by status"), {None: tr("Any status"), **statuses}),
            "order": (tr("Order"), orders),
        }
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(SPACING)
        for index, (name, (title, items)) in enumerate(choices.items()):
            combo = self.form.register(name, controls.choice(items))
            combo.setAccessibleName(title)
            combo.setToolTip(title)
            grid.addWidget(combo, *divmod(index, 2))

    def set_classes(self, table: PatchTable) -> None:
        no_class = {NO_CLASS: tr("Without any class")} if table.classes else {}
        controls.set_items(
            self.form.widget("class"), {None: tr("All classes"), **table.classes, **no_class}
        )

    def patches(self, table: PatchTable) -> Array:
        """Return the indices of the patches that pass the filters, in the chosen order."""
        form, mask = self.form, np.ones(len(table), bool)
        if form["split"] is not None:
            mask &= table.splits == form["split"]
        if form["class"] is not None:
            mask &= table.has_class(form["class"])
        if form["status"] == "area":
            mask &= self._in_area()
        elif form["status"] == "moved":
            mask &= np.isin(table.verdicts, SPLITS)
        elif form["status"]:
            mask &= (table.verdicts == REJECTED) == (form["status"] == REJECTED)
        patches, order = np.flatnonzero(mask), form["order"]
        if order == "number":
            return patches
        shares = (table.label_shares if "label" in order else table.missing_shares)[patches]
        return patches[np.argsort(-shares if order.startswith("-") else shares, kind="stable")]

"""The rows for `labels.shift`, which moves the labels onto the imagery."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from qgis.core import QgsVectorLayer
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QWidget

from ...core.labels.settings import MAX_SHIFT, ShiftKind, VectorLabels
from ...core.settings.blocks import settings_of
from ...core.settings.kinds import KeyPath
from ...core.settings.yaml_text import parse_yaml, to_yaml
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import row, set_column_layout, tr
from ..widgets.form import Form, Rows

CONTROLS = {"labels": "shift", "before": "shift", "after": "shift_after"}  # by label block


class ShiftBox(QWidget):
    """Two spin boxes, for metres east and north. Its value is None while both are 0."""

    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self._axes = []
        for unit in (tr("m east"), tr("m north")):
            axis = controls.number(-MAX_SHIFT, MAX_SHIFT, 0, decimals=2, unit=unit)
            axis.widget.setAccessibleName(tr("Shift, {}").format(unit))
            axis.changed.connect(self.changed)
            self._axes.append(axis)
        set_column_layout(self, row(*(axis.widget for axis in self._axes)), margin=0)

    @property
    def control(self) -> controls.Control:
        return controls.Control(self, self._get, self._set, self.changed)

    def _get(self) -> list[float] | None:
        metres = [axis.get() for axis in self._axes]
        return metres if any(metres) else None

    def _set(self, metres: Sequence[float] | None) -> None:
        for axis, value in zip(self._axes, metres or (0, 0), strict=True):
            axis.set(value)


class ShiftRows:
    """A shift for the labels and, in change detection, one for the labels after."""

    def __init__(self, form: Form, rows: Rows) -> None:
        self._form = form
        tip = tr(settings_of(VectorLabels)["shift"].help)
        for name, title in (("shift", tr("Shift")), ("shift_after", tr("Shift after"))):
            form.add(rows, name, title, ShiftBox().control, tip=tip)

    def refresh(self, layers: Sequence[Any]) -> None:
        """Show a row for each of the label `layers` that has features."""
        for name, layer in zip_longest(("shift", "shift_after"), layers):
            self._form.show(name, isinstance(layer, QgsVectorLayer))

    def fill_job(self, job: AlgorithmJob) -> None:
        shift = self._form.value_if_shown("shift")
        job.set_parameters(SHIFT=_as_text(shift))
        if self._form.is_shown("shift_after") and self._form["shift_after"] != shift:
            job.set_parameters(SHIFT_AFTER=_as_text(self._form["shift_after"] or (0, 0)))

    def value(self) -> Sequence[float]:
        """Return the shift of the only label layer, from Other settings if they override it."""
        other: Any = parse_yaml(self._form["yaml"], tr("Other settings"))
        labels = other.get("labels") if isinstance(other, dict) else None
        if isinstance(labels, dict) and labels.get("shift"):
            return ShiftKind().parse(labels["shift"], KeyPath("labels.shift", Path())) or ()
        return self._form.value_if_shown("shift") or ()

    def set_shifts(self, shifts: Mapping[str, Sequence[float]]) -> None:
        """Set the shift of some label blocks, in Other settings if those would override it."""
        form = self._form
        other: Any = parse_yaml(form["yaml"], tr("Other settings")) or {}
        with form.batch():
            for key, metres in shifts.items():
                form[CONTROLS[key]] = metres
                parent = other if key == "labels" else other.get(form["task"]) or {}
                overrides = {*(parent.get(key) or ()), *(other.get("labels") or ())}
                if "shift" in overrides or not form.is_shown(CONTROLS[key]):
                    parent = other if key == "labels" else other.setdefault(form["task"], {})
                    parent.setdefault(key, {})["shift"] = list(metres)
                    form["yaml"] = to_yaml(other)


def _as_text(metres: Sequence[float] | None) -> str | None:
    return ",".join(map(str, metres)) if metres else None

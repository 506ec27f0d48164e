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
from ...processing_provider.parameters.base import deep_merge
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import set_column_layout, tr
from ..widgets.form import Form, Rows

CONTROLS = {"labels": "shift", "before": "shift", "after": "shift_after"}  # by label block
INPUT_CONTROLS = ("labels", "labels_after", "imagery")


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
        set_column_layout(self, *(axis.widget for axis in self._axes), margin=0)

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
        self._inputs: dict[str, tuple[str, str]] = {}  # each control's last layer and imagery
        tip = tr(settings_of(VectorLabels)["shift"].help)
        for name, title in (("shift", tr("Shift")), ("shift_after", tr("Shift after"))):
            form.add(rows, name, title, ShiftBox().control, tip=tip)

    def refresh(self, changed: str, layers: Sequence[Any], imagery_id: str) -> None:
        """Show a row for each of the label `layers` that has features.

        A shift fits one layer to one image, so choosing another of either clears it.
        """
        for name, layer in zip_longest(("shift", "shift_after"), layers):
            self._form.show(name, isinstance(layer, QgsVectorLayer))
            if layer is not None and imagery_id:
                inputs = layer.id(), imagery_id
                if changed in INPUT_CONTROLS and self._inputs.get(name, inputs) != inputs:
                    self._form[name] = None
                self._inputs[name] = inputs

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

    def set_shifts(self, shifts: Mapping[str, Sequence[float]]) -> bool:
        """Set the shift of some label blocks. Return False if the form lacks their labels."""
        form = self._form
        other: Any = parse_yaml(form["yaml"], tr("Other settings")) or {}
        in_yaml = {"labels": other.get("labels")} | (other.get(form["task"]) or {})
        if not all(form.is_shown(CONTROLS[key]) or in_yaml.get(key) for key in shifts):
            return False
        with form.batch():
            for key, metres in shifts.items():
                form[CONTROLS[key]] = metres
                is_overridden = any("shift" in (in_yaml.get(k) or ()) for k in (key, "labels"))
                if is_overridden or not form.is_shown(CONTROLS[key]):
                    block = {key: {"shift": list(metres)}}
                    other = deep_merge(other, block if key == "labels" else {form["task"]: block})
                    form["yaml"] = to_yaml(other)
        return True


def _as_text(metres: Sequence[float] | None) -> str | None:
    return ",".join(map(str, metres)) if metres else None

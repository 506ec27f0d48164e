"""Controls made from the recipe's own declarations, for all settings that need no more."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...core.dataset.settings import Sampler, Writer
from ...core.labels.settings import ContinuousLabels, RasterLabels, VectorLabels
from ...core.recipe import Recipe
from ...core.settings.blocks import Setting, settings_of, values_of
from ...core.settings.kinds import Boolean, Choice, ListOf, Number
from ...core.sources.archive.settings import ArchiveImagery
from ...core.sources.rendered.settings import WebImagery
from ...core.sources.settings import Imagery, RasterImagery, Region, Stretch, TargetGrid
from ...core.splits.settings import SplitSettings
from ...core.tasks.registry import TASKS
from ...processing_provider.parameters.base import SettingParameter
from ...processing_provider.parameters.task_inputs import NO_SPLIT
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import tr
from ..widgets.form import Form, Rows
from .titles import choice_titles

# By the name that the form gives a block: where it stands in a recipe, and its class.
BLOCKS: dict[str, tuple[str, type[Any]]] = {
    "recipe": ("", Recipe),
    "region": ("region", Region),
    "imagery": ("imagery", Imagery),
    "file": ("imagery", RasterImagery),
    "archive": ("imagery", ArchiveImagery),
    "web": ("imagery", WebImagery),
    "stretch": ("imagery.stretch", Stretch),
    "grid": ("grid", TargetGrid),
    "vector": ("labels", VectorLabels),
    "raster": ("labels", RasterLabels),
    "continuous": ("labels", ContinuousLabels),
    "sampler": ("sampler", Sampler),
    "writer": ("writer", Writer),
    "split": ("split", SplitSettings),
    **{name: (name, options) for name, options in TASKS.items()},
}
# Where the form starts from another value than a recipe, whatever the algorithm.
INITIAL_VALUES = {"sampler.patch_size": 256, "raster.unmapped": "ignore"}
# A setting that has a use only beside certain values of another control.
SHOWN_WHEN: dict[str, tuple[str, Collection[Any]]] = {
    "sampler.stride": ("sampler.mode", ["grid"]),
    "sampler.random_count": ("sampler.mode", ["random"]),
    "sampler.origin": ("sampler.mode", ["grid"]),
    "split.block_size": ("split.strategy", ["balanced", "spatial"]),
    "web.max_failed_ratio": ("web.policy", ["lenient"]),
    "writer.jpg_quality": ("format", ["jpg"]),
    "writer.jpg_subsampling": ("format", ["jpg"]),
    **dict.fromkeys(
        ("archive.min_valid_steps", "archive.fill", "archive.mark_gaps"),
        ("archive.step", ["year", "season", "month", "week"]),
    ),
}
# These have a use only for the tasks whose algorithm has the parameter.
REQUIRED_PARAMETER = {
    "sampler.pad_mode": "PAD_MODE",
    "sampler.drop_unannotated": "DROP_UNANNOTATED",
    "writer.mask_format": "MASK_FORMAT",
    "vector.ignore_index": "ONLY_UNDER_FEATURES",
    "archive.step": "TIME_STEP",
}


class SettingField(NamedTuple):
    block: str
    key: str
    setting: Setting

    @property
    def path(self) -> str:
        return f"{BLOCKS[self.block][0]}.{self.key}".lstrip(".")


class SettingControls:
    """A value reaches the job only where it differs from what the algorithm would take anyway."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self.fields: dict[str, SettingField] = {}
        self.defaults: dict[str, Any] = {}
        self._parameters: dict[str, SettingParameter] = {}

    def add(self, rows: Rows, titles: Mapping[str, str]) -> None:
        for name, title in titles.items():
            block, key = name.split(".")
            field = self.fields[name] = SettingField(block, key, settings_of(BLOCKS[block][1])[key])
            default = INITIAL_VALUES.get(name, field.setting.default)
            control = _control(name, field.setting, title, default)
            control.set(_control_value(default, field.setting))
            self.defaults[name] = control.get()
            is_flag = isinstance(field.setting.kind, Boolean)
            self._form.add(
                rows, name, None if is_flag else title, control, tip=tr(field.setting.help)
            )

    def set_algorithm(self, algorithm: Any, *, keep_values: bool = False) -> None:
        """Take another algorithm's defaults, where the user has left those of the last."""
        knobs = {(knob.block, knob.key): knob for knob in algorithm.setting_parameters}
        found = ((name, knobs.get((BLOCKS[f.block][1], f.key))) for name, f in self.fields.items())
        earlier, self._parameters = self._parameters, {name: knob for name, knob in found if knob}
        for name, knob in (earlier | self._parameters).items():
            if knob.default is not None:
                default = knob.default if name in self._parameters else knob.setting.default
                if self._form[name] == self.defaults[name] and not keep_values:
                    self._form[name] = default
                self.defaults[name] = default

    def refresh(self, algorithm: Any, blocks: Collection[str | None]) -> None:
        form = self._form
        for name, field in self.fields.items():
            other, values = SHOWN_WHEN.get(name, (name, [form[name]]))
            is_used = field.block in blocks and form[other] in values
            if name in REQUIRED_PARAMETER:
                is_used &= algorithm.parameterDefinition(REQUIRED_PARAMETER[name]) is not None
            if field.block == "split" and field.key != "strategy":
                is_used &= form["split.strategy"] != NO_SPLIT
            form.show(name, is_used)
        form.show("grid.resolution", not form.is_shown("pixel_size"))
        form.show("vector.all_touched", "vector" in blocks and algorithm.name() != "detection")
        has_labels = bool({"vector", "raster", "continuous"} & {*blocks})
        form.show("sampler.background_ratio", has_labels)
        is_capped = has_labels and form["sampler.background_ratio"] < 1
        form.show("sampler.random_seed", is_capped or form["sampler.mode"] == "random")
        if "instance" in blocks:
            form.show("writer.mask_format", form["instance.id_mask"])

    def fill_job(self, job: AlgorithmJob) -> None:
        for name, field in self.fields.items():
            value = self._form[name]
            is_default = value == self.defaults[name] and name != "sampler.patch_size"
            if is_default or not self._form.is_shown(name):
                continue
            if name in self._parameters and value is not None:
                job.parameters[self._parameters[name].name] = value
            elif isinstance(field.setting.kind, ListOf):
                job.set(field.path, str(value or "").replace(",", " ").split())
            else:
                job.set(field.path, value)
        if self._form.is_shown("sampler.random_seed") and "SEED" in job.parameters:
            job.set("sampler.random_seed", self._form["sampler.random_seed"])
        if self._form.value_if_shown("archive.step"):
            job.parameters.pop("DATE", None)

    def load_blocks(self, blocks: Mapping[str, Any]) -> None:
        """Show the values of a recipe's blocks, given by the form's names for them."""
        for name, field in self.fields.items():
            if (block := blocks.get(field.block)) is not None:
                self._form[name] = _control_value(values_of(block)[field.key], field.setting)


def _control(name: str, setting: Setting, title: str, default: Any) -> controls.Control:
    kind, unset = setting.kind, tr("Not set") if setting.nullable else None
    if isinstance(kind, Boolean):
        return controls.checkbox(title)
    if isinstance(kind, Choice):
        options = [*kind.options, NO_SPLIT] if name == "split.strategy" else kind.options
        known = choice_titles()
        titles: dict[str | None, str] = {None: tr("Default")} if default is None else {}
        return controls.choice(
            titles | {key: known.get(f"{name}.{key}", known.get(key, key)) for key in options}
        )
    if name == "sampler.stride":
        control = controls.number(0, math.inf, 0)
        control.widget.setSpecialValueText(tr("The patch size"))
        return control
    if isinstance(kind, Number) and kind.is_integer and (kind.minimum > -math.inf or not unset):
        return controls.number(kind.minimum, kind.maximum, default, unset=unset)
    if isinstance(kind, Number) and (kind.maximum < math.inf or name == "split.gap"):
        return controls.number(kind.minimum, kind.maximum, default, decimals=2, unset=unset)
    return controls.crs(tr("Not set")) if name.endswith(".crs") else controls.text(unset or "")


def _control_value(value: Any, setting: Setting) -> Any:
    if value is None:
        return None
    dumped = setting.kind.dump(value, Path())
    return ", ".join(map(str, dumped)) if isinstance(dumped, list) else dumped

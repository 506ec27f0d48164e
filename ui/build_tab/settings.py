"""Form controls generated from the declarations of the recipe's settings.

A recipe is a job's YAML file, and a block is the class for one section of it, such as `sampler`.
A setting with a title gets a row without any code here. The tables below hold only the exceptions.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...core.dataset.settings import Sampler, Writer
from ...core.labels.settings import ContinuousLabels, RasterLabels, VectorLabels
from ...core.recipe import Recipe
from ...core.settings.blocks import Setting, settings_of, values_of
from ...core.settings.kinds import Boolean, Choice, ListOf, Number, RasterPath
from ...core.sources.archive.settings import ArchiveImagery
from ...core.sources.base import Imagery, WebImagery
from ...core.sources.geotiff.settings import QualityMask, RasterImagery
from ...core.sources.settings import Region, Stretch, TargetGrid
from ...core.splits.settings import SplitSettings
from ...core.tasks.registry import TASKS
from ...processing_provider.parameters.base import SettingParameter
from ...processing_provider.parameters.task_inputs import DEFAULT_PATCH_SIZE, NO_SPLIT
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import tr
from ..widgets.form import Form, Rows

# The recipe path and class of each settings block, in row order. A control is named
# "block.key". Projects store these names, so they must not change.
BLOCKS: dict[str, tuple[str, type[Any]]] = {
    **{name: (name, task.options_class) for name, task in TASKS.items()},
    "sampler": ("sampler", Sampler),
    "recipe": ("", Recipe),
    "split": ("split", SplitSettings),
    "grid": ("grid", TargetGrid),
    "stretch": ("imagery.stretch", Stretch),
    "file": ("imagery", RasterImagery),
    "quality": ("imagery.quality", QualityMask),
    "web": ("imagery", WebImagery),
    "archive": ("imagery", ArchiveImagery),
    "imagery": ("imagery", Imagery),
    "vector": ("labels", VectorLabels),
    "region": ("region", Region),
    "raster": ("labels", RasterLabels),
    "continuous": ("labels", ContinuousLabels),
    "writer": ("writer", Writer),
}
# The collapsed group for an advanced setting, by its recipe path or the path's first key. Unlisted
# settings, such as a task's own, go in the "labels" group.
GROUPS = {
    "sampler": "sampling",
    "allow_empty": "sampling",
    "split": "splitting",
    "region.name_field": "splitting",
    "grid": "imagery",
    "imagery": "imagery",
    "writer": "files",
}
# Settings that go in a collapsed group though not declared advanced. The Imagery group already
# has a Pixel size row.
ALWAYS_ADVANCED = {"grid.resolution"}
# Settings that other modules give a custom control.
CUSTOM_CONTROLS = {
    "file.bands",
    "archive.bands",
    "archive.date",
    "vector.priority",
    "vector.shift",
    "raster.year",
    "continuous.year",
    *(f"{name}.point_box_size" for name in TASKS),
    "split.path",
    "split.field",
    "writer.image_format",
}
# Initial values that differ from the recipe's defaults for every task.
INITIAL_VALUES = {"sampler.patch_size": DEFAULT_PATCH_SIZE, "raster.unmapped": "ignore"}
# Settings that are shown only while another control has one of certain values.
SHOWN_WHEN: dict[str, tuple[str, Collection[Any]]] = {
    "sampler.stride": ("sampler.mode", ["grid"]),
    "sampler.random_count": ("sampler.mode", ["random"]),
    "sampler.origin": ("sampler.mode", ["grid"]),
    "split.block_size": ("split.strategy", ["balanced", "spatial"]),
    "web.max_failed_ratio": ("web.policy", ["lenient"]),
    "writer.jpg_quality": ("format", ["jpg"]),
    "writer.jpg_subsampling": ("format", ["jpg"]),
    **dict.fromkeys(
        ("archive.min_valid_steps", "archive.fill", "archive.max_gap_days", "archive.mark_gaps"),
        ("archive.step", ["year", "season", "month", "week"]),
    ),
}
# Settings of label rasters, by whether they apply only to a STAC collection or only to a file.
NEEDS_COLLECTION = {
    f"{block}.{key}": key == "catalog"
    for block in ("raster", "continuous")
    for key in ("catalog", "band", "nodata", "crs")
}
# The settings of an archive that apply only if it is radar, and those that then do not.
RADAR = "radar"
RADAR_ONLY = ("archive.orbit", "archive.backscatter")
OPTICAL_ONLY = ("archive.mask_clouds", "archive.cloud_buffer", "archive.mask_snow")
# Settings that are shown only if the task's algorithm has a certain parameter.
REQUIRED_PARAMETER = {
    "sampler.pad_mode": "PAD_MODE",
    "sampler.drop_unannotated": "DROP_UNANNOTATED",
    "writer.mask_format": "MASK_FORMAT",
    "vector.ignore_index": "ONLY_UNDER_FEATURES",
    "archive.step": "TIME_STEP",
}


class SettingField(NamedTuple):
    """A setting, with its key and the name of its block in BLOCKS."""

    block: str
    key: str
    setting: Setting

    @property
    def path(self) -> str:
        """The dotted key in a recipe."""
        return f"{BLOCKS[self.block][0]}.{self.key}".lstrip(".")

    @property
    def group(self) -> str:
        """The name of the form's group that has this setting's row."""
        if not self.setting.advanced and self.path not in ALWAYS_ADVANCED:
            return "patches"
        return GROUPS.get(self.path) or GROUPS.get(self.path.partition(".")[0], "labels")


class SettingControls:
    """The generated rows. Only values that differ from the algorithm's defaults go into a job."""

    def __init__(self, form: Form, groups: Mapping[str, Rows]) -> None:
        """Add the rows to `groups`, which must have "patches", "labels" and those in GROUPS."""
        self._form = form
        self.fields = dict(_declared_fields())
        self.defaults: dict[str, Any] = {}
        self._parameters: dict[str, SettingParameter] = {}
        for name, field in self.fields.items():
            setting = field.setting
            default = INITIAL_VALUES.get(name, setting.default)
            control = setting_control(name, setting, default)
            self.defaults[name] = control.get()
            title = None if isinstance(setting.kind, Boolean) else tr(setting.title)
            form.add(groups[field.group], name, title, control, tip=tr(setting.help))

    def set_algorithm(self, algorithm: Any, *, keep_values: bool = False) -> None:
        """Switch to an algorithm's defaults, in the controls that the user has not changed."""
        previous, self._parameters = self._parameters, {}
        for name, field in self.fields.items():
            for parameter in algorithm.setting_parameters:
                if parameter.key == field.key and issubclass(
                    BLOCKS[field.block][1], parameter.block
                ):
                    self._parameters[name] = parameter
        for name, parameter in (previous | self._parameters).items():
            if parameter.default is None:
                continue
            default = parameter.default if name in self._parameters else parameter.setting.default
            if self._form[name] == self.defaults[name] and not keep_values:
                self._form[name] = default
            self.defaults[name] = default

    def refresh(self, algorithm: Any, blocks: Collection[str | None]) -> None:
        """Show the settings that apply to the algorithm and to the blocks that are in use."""
        form = self._form
        for name, field in self.fields.items():
            is_used = field.block in blocks
            is_used &= name not in (OPTICAL_ONLY if RADAR in blocks else RADAR_ONLY)
            if name in SHOWN_WHEN:
                controlling_name, values = SHOWN_WHEN[name]
                is_used &= form[controlling_name] in values
            if name in NEEDS_COLLECTION:
                is_used &= NEEDS_COLLECTION[name] == ("collection" in blocks)
            if name in REQUIRED_PARAMETER:
                is_used &= algorithm.parameterDefinition(REQUIRED_PARAMETER[name]) is not None
            if field.block == "split" and field.key != "strategy":
                is_used &= form["split.strategy"] != NO_SPLIT
            form.show(name, is_used)
        form.show("grid.resolution", not form.is_shown("pixel_size"))
        task = TASKS[algorithm.name()]
        form.show("vector.all_touched", "vector" in blocks and task.accepts_all_touched)
        has_labels = bool({"vector", "raster", "continuous"} & {*blocks})
        form.show("sampler.background_ratio", has_labels)
        limits_background = has_labels and form["sampler.background_ratio"] < 1
        form.show("sampler.random_seed", limits_background or form["sampler.mode"] == "random")
        if task.mask_option:
            form.show("writer.mask_format", form[f"{task.name}.{task.mask_option}"])

    def fill_job(self, job: AlgorithmJob) -> None:
        for name, field in self.fields.items():
            value = self._form[name]
            # A recipe has no default patch size, so the job always sets it.
            is_default = value == self.defaults[name] and name != "sampler.patch_size"
            if is_default or not self._form.is_shown(name):
                continue
            if name in self._parameters and value is not None:
                job.parameters[self._parameters[name].name] = value
            elif isinstance(field.setting.kind, ListOf):
                job.set(field.path, controls.split_list(value))
            else:
                job.set(field.path, value)
        # Set the sampler's seed explicitly, or the split's SEED parameter would apply to it too.
        if self._form.is_shown("sampler.random_seed") and "SEED" in job.parameters:
            job.set("sampler.random_seed", self._form["sampler.random_seed"])
        if self._form.value_if_shown("archive.step"):  # a time stack has no single date
            job.parameters.pop("DATE", None)

    def load_blocks(self, blocks: Collection[Any]) -> None:
        """Show the values of a recipe's blocks."""
        for name, field in self.fields.items():
            for block in blocks:
                if isinstance(block, BLOCKS[field.block][1]):
                    self._form[name] = _control_value(values_of(block)[field.key], field.setting)


def _declared_fields() -> Iterator[tuple[str, SettingField]]:
    """Yield the settings that get a generated control, with the control's name."""
    for block, (_, cls) in BLOCKS.items():
        # Settings common to all sources get one control, in the "imagery" block.
        is_source = cls is not Imagery and issubclass(cls, Imagery)
        shared = settings_of(Imagery) if is_source else {}
        for key, setting in settings_of(cls).items():
            name = f"{block}.{key}"
            if setting.title and key not in shared and name not in CUSTOM_CONTROLS:
                yield name, SettingField(block, key, setting)


def setting_control(name: str, setting: Setting, default: Any) -> controls.Control:
    """Return a control that suits the setting's type, set to `default`."""
    control = _new_control(name, setting, default)
    control.set(_control_value(default, setting))
    return control


def _new_control(name: str, setting: Setting, default: Any) -> controls.Control:
    kind = setting.kind
    unset = tr("Not set") if setting.nullable else None
    if isinstance(kind, Boolean):
        return controls.checkbox(tr(setting.title))
    if isinstance(kind, Choice):
        titles: dict[str | None, str] = {None: tr("Default")} if default is None else {}
        titles |= {option: tr(kind.title(option)) for option in kind.options}
        if name == "split.strategy":
            titles[NO_SPLIT] = tr("None")
        return controls.choice(titles)
    if isinstance(kind, RasterPath):
        return controls.file(tr(setting.title))
    if name == "sampler.stride":
        control = controls.number(0, math.inf, 0)
        control.widget.setSpecialValueText(tr("The patch size"))
        return control
    # Numbers whose range does not suit a spin box get a text box.
    if isinstance(kind, Number) and kind.is_integer and (kind.minimum > -math.inf or not unset):
        return controls.number(kind.minimum, kind.maximum, default, unset=unset)
    if isinstance(kind, Number) and (kind.maximum < math.inf or name == "split.gap"):
        return controls.number(kind.minimum, kind.maximum, default, decimals=2, unset=unset)
    return controls.crs(tr("Not set")) if name.endswith(".crs") else controls.text(unset or "")


def _control_value(value: Any, setting: Setting) -> Any:
    """Convert a setting's value to what its control holds. A list becomes text."""
    if value is None or isinstance(setting.kind, RasterPath):  # a path stays absolute
        return value
    dumped = setting.kind.dump(value, Path())
    return ", ".join(map(str, dumped)) if isinstance(dumped, list) else dumped

"""Parameters come from the settings' declarations."""

from dataclasses import dataclass

from patchmill.core.settings.blocks import setting
from patchmill.core.settings.kinds import Number, Text
from patchmill.processing_provider.parameters.base import block_parameters
from patchmill.processing_provider.provider import GROUPS
from patchmill.processing_provider.versions import ADVANCED


@dataclass(frozen=True)
class Options:
    blur: float = setting(Number(0, 9), "The radius.", 2.0, title="Blur", advanced=False)
    prefix: str = setting(Text(), "Starts each name.", "patch", title="Prefix")
    untitled: float = setting(Number(0, 9), "Only a recipe sets this.", 1.0)


def test_each_titled_setting_gets_a_parameter(qgis_app):
    blur, prefix = (parameter.definition() for parameter in block_parameters(Options))
    assert (blur.name(), blur.description(), blur.help()) == ("BLUR", "Blur", "The radius.")
    assert (blur.defaultValue(), blur.maximum(), prefix.defaultValue()) == (2, 9, "patch")
    assert not blur.flags() & ADVANCED
    assert prefix.flags() & ADVANCED


def test_every_setting_with_a_parameter_declares_a_title(qgis_app):
    algorithms = [algorithm().create() for group in GROUPS for algorithm in group]
    parameters = [item for algorithm in algorithms for item in algorithm.setting_parameters]
    assert [item.name for item in parameters if not item.setting.title] == []

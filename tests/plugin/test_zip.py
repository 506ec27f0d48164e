"""The zip, installed by QGIS's own installer into an empty profile."""

import os
import sys
from pathlib import Path

from support.desktop import in_desktop

ROOT = Path(__file__).parents[2]


def install_and_run(analyst, folder):
    import pyplugin_installer
    from qgis import utils
    from qgis.core import QgsSettings

    assert "patchmill" not in utils.available_plugins
    pyplugin_installer.instance().installFromZipFile(str(next(folder.glob("dist/*.zip"))))
    analyst.plugin = utils.plugins["patchmill"]
    analyst.project.setPresetHomePath(str(folder))
    analyst.add(folder / "rgb.tif", folder / "buildings.geojson")
    analyst.open_dock()
    analyst.settle()
    analyst.set(analyst.build.form, sampler__patch_size=64)
    analyst.answer("everywhere")
    analyst.run()
    QgsSettings().sync()
    return [len(analyst.review.table), sys.modules["patchmill"].__file__]


def test_the_zip_installs_and_makes_a_dataset_in_the_dock_and_in_a_script(here):
    from support.running import manifest, qgis_command, run  # needs the package at hand

    run(sys.executable, ROOT / "scripts/package.py", here / "dist")
    checkout = os.environ["QGIS_PLUGINPATH"]
    default_settings = Path(checkout).parent / "profiles/default/QGIS/QGIS3.ini"
    (settings := here / "profiles/default/QGIS").mkdir(parents=True)
    (settings / default_settings.name).write_text(
        default_settings.read_text().replace("patchmill=true\n", "")
    )
    paths = [path for path in os.environ["PYTHONPATH"].split(os.pathsep) if path != checkout]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    del environment["QGIS_PLUGINPATH"]

    patches, module = in_desktop(__file__, "install_and_run", here, env=environment)
    assert (patches, Path(module).is_relative_to(here / "profiles")) == (12, True)
    job = {"IMAGERY": "rgb.tif", "LABELS": "buildings.geojson", "PATCH_SIZE": 64, "OUTPUT": "out"}
    command = qgis_command("segmentation", **job)
    command[1] = f"QGIS_CUSTOM_CONFIG_PATH={here}"
    run(*command, cwd=here, env=environment)
    assert len(manifest(here / "out")["patches"]) == 12

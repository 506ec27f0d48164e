"""Running a function inside the real QGIS Desktop, with a new profile."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

SCREEN = (1366, 768)
START = """
import sys
sys.path.append({tests!r})
from support.desktop import _run_in_qgis
_run_in_qgis({path!r}, {name!r}, {arguments!r}, {report!r})
"""


def in_desktop(path, name, folder, *arguments, on_screen=False, theme=None, env=None, seconds=200):
    """Call `name(analyst, folder, *arguments)` of the file `path`, and return what it returns.

    `on_screen` uses a virtual X screen, which has the desktop's fonts.
    """
    profile = folder / "profiles" / "default" / "QGIS"
    if not profile.exists():
        template = Path(os.environ["QGIS_PLUGINPATH"]).parent / "profiles" / "default" / "QGIS"
        shutil.copytree(template, profile)
        with (profile / "QGIS3.ini").open("a") as settings:
            settings.write(f"\n[UI]\nUITheme={theme}\n" if theme else "")
    report, start = folder / "report.json", folder / "start.py"
    report.unlink(missing_ok=True)
    names = {"path": str(path), "name": name, "report": str(report)}
    start.write_text(
        START.format(
            tests=str(Path(__file__).parents[1]),
            arguments=list(map(str, (folder, *arguments))),
            **names,
        )
    )
    command = ["qgis", "--nologo", "--noversioncheck", "--profiles-path", folder, "--code", start]
    environment = (env or os.environ) | {"QT_QPA_PLATFORM": "offscreen", "PROJ_NETWORK": "OFF"}
    environment["QGIS_CUSTOM_CONFIG_PATH"] = str(folder)
    environment["DISPLAY"] = ""  # QGIS will not start without the variable
    if on_screen or _needs_a_screen():
        command = ["xvfb-run", "-a", "-s", "-dpi 96 -screen 0 {}x{}x24".format(*SCREEN), *command]
        del environment["QT_QPA_PLATFORM"]
    process = subprocess.run(
        ["timeout", str(seconds), *command],
        env=environment,
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert report.exists(), f"QGIS ended with {process.returncode}:\n{process.stderr[-3000:]}"
    contents = json.loads(report.read_text())
    assert not contents["errors"], "\n".join(contents["errors"])
    return contents["result"]


def _needs_a_screen():
    """Return whether QGIS cannot run offscreen: 3.22 crashes at startup without a clipboard."""
    from qgis.core import Qgis

    return Qgis.versionInt() < 32800


def _run_in_qgis(path, name, arguments, report):
    """Call the function once QGIS has started, write its result to `report`, and exit."""
    from qgis import utils
    from qgis.PyQt.QtCore import QTimer

    from .analyst import Analyst, pause

    errors, result = [], None

    def work():
        nonlocal result
        sys.excepthook = lambda *error: errors.append("".join(traceback.format_exception(*error)))
        try:
            utils.iface.mainWindow().setGeometry(0, 0, *SCREEN)
            utils.iface.newProject()
            pause(300)
            analyst = Analyst(utils.iface, utils.plugins.get("patchmill"))
            result = runpy.run_path(path)[name](analyst, *map(Path, arguments))
        except BaseException:  # noqa: BLE001
            errors.append(traceback.format_exc())
            utils.iface.mainWindow().grab().save(str(Path(report).with_name("failure.png")))
        Path(report).write_text(json.dumps({"errors": errors, "result": result}))
        os._exit(0)  # QGIS would ask about saving

    QTimer.singleShot(500, work)

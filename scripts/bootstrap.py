"""Build what `scripts/run` needs: an environment, and a QGIS profile for this checkout.

Runs on the machine's own Python, so it uses only the standard library.
"""

from __future__ import annotations

import fcntl
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REQUIREMENTS = ROOT / "scripts" / "requirements"
WINE_FILES = ROOT / "scripts" / "wine"
WINDOWS_PYTHON = "3.12"  # that of QGIS for Windows
WINDOWS_LINKER = "x86_64-w64-mingw32-ld"
CONDA_CREATE = ("create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge")
SEARCH_PATHS = {"PATH", "PYTHONPATH", "QT_PLUGIN_PATH"}

Variables = dict[str, str]

# The plugin is enabled, and QGIS makes no network requests of its own.
PROFILE_SETTINGS = r"""[PythonPlugins]
patchmill=true
processing=true

[qgis]
checkVersion=false

[core]
httpsfeedqgisorg\disabled=true
NewsFeed\httpsfeedqgisorg\disabled=true

[plugins]
automatically-check-for-updates=false

[plugin-manager]
automatically-check-for-updates=false

[fonts]
downloadMissingFonts=false
"""

PATCHMILL_COMMAND = """#!/usr/bin/env python
import sys

from patchmill.core.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
"""

INSTALL_MICROMAMBA = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main():
    machine = VirtualPackage.detect()
    records = await solve(["conda-forge"], ["micromamba>=2,<3"], virtual_packages=machine)
    await install(records, target_prefix=sys.argv[1], show_progress=False)

asyncio.run(main())
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
"""

# pip on Linux writes no .exe for a package's commands.
WRITE_LAUNCHERS = """
import sys, sysconfig
from importlib.metadata import entry_points
from distlib.scripts import ScriptMaker

for name in sys.argv[1:]:
    target = entry_points(group="console_scripts")[name].value
    ScriptMaker(None, sysconfig.get_path("scripts")).make(f"{name} = {target}")
"""


def run(*command: str | Path) -> None:
    # The child inherits the lock, and so still holds it if this process is killed.
    subprocess.run(command, check=True, close_fds=False)


def output_of(*command: str | Path, env: Variables | None = None) -> str:
    return subprocess.check_output(command, env=env, text=True).strip()


def pip_install(prefix: Path, *arguments: str | Path) -> None:
    run(prefix / "bin" / "python", "-I", "-m", "pip", "install", "--quiet", *arguments)


def fetch_micromamba(folder: Path) -> Path:
    """Install micromamba with py-rattler, a conda client on PyPI, and return its path."""
    client = folder / "client"
    run(sys.executable, "-m", "venv", client)
    pip_install(client, "py-rattler>=0.9,<1")
    run(client / "bin" / "python", "-I", "-c", INSTALL_MICROMAMBA, folder / "micromamba")
    return folder / "micromamba" / "bin" / "micromamba"


def activation_variables(micromamba: str | Path, prefix: Path) -> Variables:
    """Return the variables that conda's activation sets, so that later runs can skip it."""
    code = "import json, os; print(json.dumps({**os.environ}))"
    print_env = (prefix / "bin/python", "-I", "-c", code)
    base_env = {"PATH": os.defpath, "HOME": str(prefix)}
    before = json.loads(output_of("bash", "-c", '"$@"', "bash", *print_env, env=base_env))
    after = json.loads(output_of(micromamba, "run", "--prefix", prefix, *print_env, env=base_env))
    # conda turns PROJ_NETWORK on, which would make results depend on being online.
    return {
        name: value
        for name, value in after.items()
        if name not in before and not name.startswith(("_", "LC_", "MAMBA_", "PROJ_NETWORK"))
    }


def download_wheels(prefix: Path) -> None:
    download = ("download", "--quiet", "--no-deps", "--only-binary", ":all:")
    paths = ("-r", REQUIREMENTS / "wheels.txt", "--dest", prefix / "wheels")
    run(prefix / "bin" / "python", "-I", "-m", "pip", *download, *paths)


@contextmanager
def scratch_folder(prefix: Path) -> Iterator[Path]:
    """Yield a folder beside an environment. A fetched micromamba may not find room in /tmp."""
    scratch = prefix.with_suffix(".scratch")
    shutil.rmtree(scratch, ignore_errors=True)
    yield scratch
    shutil.rmtree(scratch, ignore_errors=True)


def build_conda(prefix: Path) -> Variables:
    with scratch_folder(prefix) as scratch:
        micromamba = shutil.which("micromamba") or fetch_micromamba(scratch)
        run(micromamba, *CONDA_CREATE, "--prefix", prefix, "--file", ROOT / "environment.yml")
        variables = activation_variables(micromamba, prefix)
    pip_install(prefix, "-r", REQUIREMENTS / "test.txt")
    download_wheels(prefix)
    # Packages in the user's home would otherwise hide the environment's own.
    return {**variables, "PYTHONNOUSERSITE": "1"}


def build_system(prefix: Path) -> Variables:
    # Debian's `qgis_process` is a wrapper that passes an option which the program rejects.
    qgis_process = shutil.which("qgis_process.bin") or shutil.which("qgis_process")
    if qgis_process is None:
        sys.exit(
            "No QGIS is installed here: qgis_process is not on PATH. On Debian or Ubuntu:\n"
            "  apt-get install qgis python3-qgis python3-pyproj python3-rasterio python3-venv"
        )
    system = Path(qgis_process).resolve().parents[1]
    python = system / "bin" / "python3"
    run(python, "-m", "venv", "--system-site-packages", prefix)
    # QGIS's compiled modules work only with the numpy that they were built for.
    numpy = output_of(python, "-I", "-c", "import numpy; print(numpy.__version__)")
    requirements = ("-r", REQUIREMENTS / "system.txt", "-r", REQUIREMENTS / "test.txt")
    arrow = "pyarrow<21" if numpy.startswith("1.") else "pyarrow"  # later ones need numpy 2
    pip_install(prefix, f"numpy=={numpy}", arrow, *requirements)
    download_wheels(prefix)
    if subprocess.run([python, "-I", "-c", "import pyproj"], check=False).returncode == 0:
        # mapcv asks for a newer one, whose own copy of PROJ crashes QGIS as it exits.
        run(prefix / "bin" / "python", "-I", "-m", "pip", "uninstall", "--quiet", "--yes", "pyproj")
    (prefix / "bin" / "qgis_process").symlink_to(qgis_process)
    # The Python inside QGIS does not use the virtual environment.
    packages = next(prefix.glob("lib/python*/site-packages"))
    qgis_python = system / "share" / "qgis" / "python"
    return {
        "PYTHONPATH": f"{packages}:{qgis_python}:{qgis_python / 'plugins'}",
        "PROJ_DATA": str(system / "share" / "proj"),  # pyproj looks only under its own prefix
    }


def build_lint(prefix: Path) -> Variables:
    run(sys.executable, "-m", "venv", prefix)
    pip_install(prefix, "-r", REQUIREMENTS / "lint.txt")
    pip_install(prefix, "--no-deps", "-r", REQUIREMENTS / "lint-no-deps.txt")
    return {}


def build_trainers(prefix: Path) -> Variables:
    run(sys.executable, "-m", "venv", prefix)
    pip_install(prefix, "-r", REQUIREMENTS / "system.txt", "-r", REQUIREMENTS / "trainers.txt")
    pip_install(prefix, "--no-deps", "-r", REQUIREMENTS / "trainers-no-deps.txt")
    cpu_check = (prefix / "bin/python", "-I", "-c", "import torch; assert not torch.version.cuda")
    if subprocess.run(cpu_check, check=False).returncode:
        sys.exit("pip found no CPU build of PyTorch. Set PIP_EXTRA_INDEX_URL to an index of those.")
    return {}


def build_windows(prefix: Path) -> Variables:
    """Install Python for Windows, and a `python` command that runs it under Wine."""
    if not (shutil.which("wine") and shutil.which(WINDOWS_LINKER)):
        sys.exit(
            "The Windows tests need Wine and a linker for Windows. On Debian or Ubuntu:\n"
            "  apt-get install wine wine64 binutils-mingw-w64-x86-64"
        )
    home, python = prefix / "python", prefix / "bin" / "python"
    packages = home / "Lib" / "site-packages"
    with scratch_folder(prefix) as scratch:
        micromamba = shutil.which("micromamba") or fetch_micromamba(scratch)
        wanted = ("--platform", "win-64", f"python={WINDOWS_PYTHON}")
        run(micromamba, *CONDA_CREATE, "--prefix", home, *wanted)
        shutil.rmtree(home / "lib", ignore_errors=True)  # pip, laid out for Linux; it hides Lib

        python.parent.mkdir()
        shutil.copy(WINE_FILES / "python", python)
        shutil.copy(WINE_FILES / "sitecustomize.py", packages)
        library = ("--dll", "--entry", "0", "-o", home / "bcryptprimitives.dll")
        run(WINDOWS_LINKER, *library, WINE_FILES / "bcryptprimitives.def")
        run(python, "-c", "import os; os.system('winecfg -v win10')")

        run(sys.executable, "-m", "venv", scratch / "pip")
        wheels = "--platform=win_amd64", f"--python-version={WINDOWS_PYTHON}", "--only-binary=:all:"
        lists = [f"-r{REQUIREMENTS / name}.txt" for name in ("system", "test", "windows")]
        pip_install(scratch / "pip", *wheels, "--no-compile", "--target", packages, *lists)
        run(python, "-c", WRITE_LAUNCHERS, "mapcv", "rustac")
    return {}


BUILDERS = {
    "conda": build_conda,
    "system": build_system,
    "lint": build_lint,
    "trainers": build_trainers,
    "windows": build_windows,
}


def export_line(name: str, value: str) -> str:
    if name in SEARCH_PATHS:
        # An empty entry would mean the working directory.
        entries = shlex.quote(":".join(filter(None, value.split(":"))))
        return f"export {name}={entries}${{{name}:+:${name}}}\n"
    return f"export {name}={shlex.quote(value)}\n"


def build_environment(kind: str, prefix: Path) -> None:
    """Build the environment, unless `activate.sh`, which is written last, exists."""
    activate = prefix / "activate.sh"
    if activate.exists():
        return
    print(f"Building the {kind} environment in {prefix}. This happens once and can take minutes.")
    if prefix.exists():
        shutil.rmtree(prefix)
    variables = {**BUILDERS[kind](prefix), "PATH": str(prefix / "bin")}
    command = prefix / "bin" / "patchmill"
    command.write_text(PATCHMILL_COMMAND)
    command.chmod(0o755)
    temporary = activate.with_suffix(".draft")
    temporary.write_text("".join(export_line(*variable) for variable in sorted(variables.items())))
    temporary.replace(activate)


def build_profile(folder: Path) -> None:
    """Build the QGIS profile, unless the link to the checkout, which is made last, exists."""
    link = folder / "plugins" / "patchmill"
    if link.is_symlink():
        return
    settings = folder / "profiles" / "default" / "QGIS"
    settings.mkdir(parents=True, exist_ok=True)
    for name in ("QGIS3.ini", "QGIS4.ini"):
        (settings / name).write_text(PROFILE_SETTINGS)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(ROOT)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        os.set_inheritable(lock.fileno(), True)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another run to finish building {folder}.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def main() -> None:
    kind, environment, profile = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    if ROOT in profile.resolve().parents:
        sys.exit("PATCHMILL_ENV_HOME must be outside the checkout, since it holds a link to it.")
    try:
        with locked(environment):
            build_environment(kind, environment)
        with locked(profile):
            build_profile(profile)
    except (subprocess.CalledProcessError, OSError) as error:
        hint = ", or set PATCHMILL_ENV=system to use an installed QGIS" if kind == "conda" else ""
        sys.exit(f"{error}\nCould not build the {kind} environment. Fix that and run again{hint}.")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

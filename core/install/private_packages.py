"""Packages that QGIS lacks, installed with pip into a folder of our own.

The folder comes last on the path and never holds NumPy, so it changes nothing that QGIS or
another plugin has. Dependencies are listed here, since pip would fetch a second NumPy for them.
"""

import ctypes
import importlib
import os
import shutil
import subprocess  # nosec B404
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ..errors import PatchmillError
from ..host import Host, NetworkSettings
from .doctor import diagnose, missing_packages

BY_MODULE = {"PIL": "pillow", "pyproj": "pyproj", "shapely": "shapely>=2,<3"}
FOR_RASTERIO = {
    "affine": "affine<3",  # version 3 fails with an old attrs, which QGIS may have
    **{name: name for name in ("attrs", "certifi", "click", "pyparsing")},
}
PIP = ("-m", "pip", "install", "--no-deps", "--only-binary", ":all:", "--no-input", "--quiet")
WITH_OWN_LIBRARIES = ("shapely", "rasterio", "pyproj")
POLL_SECONDS, LINES_SHOWN = 0.1, 3


def requirements() -> list[str]:
    """Return what to install; nothing if a package that is too old would come before ours."""
    lacking = missing_packages()
    if any(find_spec(module) or module not in (*BY_MODULE, "rasterio") for module in lacking):
        return []
    wanted = [BY_MODULE[module] for module in lacking if module in BY_MODULE]
    if "rasterio" in lacking:
        # Its later versions need NumPy 2.
        wanted += ["rasterio>=1.3.9,<1.5"]
        wanted += [its for module, its in FOR_RASTERIO.items() if not find_spec(module)]
    return wanted


def install(wanted: Sequence[str], folder: Path, network: NetworkSettings, host: Host) -> None:
    """Install, load and try the packages. A download that fails leaves nothing behind."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / "packages"
        _run_pip([*PIP, "--no-cache-dir", "--target", str(draft), *wanted], network, host)
        if folder.exists():
            shutil.copytree(draft, folder, dirs_exist_ok=True)
        else:
            draft.rename(folder)
    activate(folder)
    if problems := diagnose()["problems"]:
        raise PatchmillError(f"The packages are in {folder}, but do not work: {problems[0]}")


def activate(folder: Path) -> None:
    if folder.is_dir() and str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    for module in WITH_OWN_LIBRARIES:
        _bind_to_own_libraries(module)
    found, own_data = find_spec("rasterio"), folder / "rasterio" / "proj_data"
    if found and Path(found.origin or "").parent == own_data.parent and own_data.is_dir():
        _use_own_proj_data(own_data)


def _bind_to_own_libraries(module: str) -> None:
    """Keep a package from pip to the GEOS, GDAL or PROJ that it brings.

    Linux would give it QGIS's functions where QGIS has them and its own elsewhere, which crashes.
    """
    found = find_spec(module)
    if sys.platform == "linux" and found and found.origin:
        package = Path(found.origin).parent
        for extension in package.glob("*.so") if package.with_suffix(".libs").is_dir() else ():
            with suppress(OSError):  # importing it will say what is wrong
                ctypes.CDLL(str(extension), os.RTLD_DEEPBIND)


def _use_own_proj_data(own_data: Path) -> None:
    """The wheel follows PROJ_DATA, where QGIS's database is of another version of PROJ.

    The variable must stay as it is for QGIS, so rasterio is told afterwards.
    """
    try:
        import rasterio
    except ImportError:
        return  # it then counts as lacking
    with rasterio.Env():  # its first one reads the variable again
        rasterio.env.set_proj_data_search_path(str(own_data))


def _run_pip(arguments: list[str], network: NetworkSettings, host: Host) -> None:
    chosen = {"PIP_PROXY": network.proxy, "PIP_CERT": network.ca_file}
    environment = os.environ | {name: value for name, value in chosen.items() if value}
    with subprocess.Popen(  # nosec B603
        [_python(), *arguments],
        env=environment | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    ) as pip:
        while True:
            try:
                printed, _ = pip.communicate(timeout=POLL_SECONDS)
                break
            except subprocess.TimeoutExpired:
                if host.is_cancelled():
                    pip.kill()
    host.stop_if_cancelled()
    if pip.returncode:
        last = "\n".join(printed.strip().splitlines()[-LINES_SHOWN:])
        raise PatchmillError(f"Nothing was installed. pip says:\n{last}")


def _python() -> str:
    """Inside QGIS, `sys.executable` is often QGIS itself."""
    own, name = Path(sys.executable), f"python{sys.version_info[0]}.{sys.version_info[1]}"
    places = (Path(sys.prefix, "python.exe"), Path(sys.prefix, "bin", name), own.with_name(name))
    return str(next((path for path in places if path.is_file()), name))

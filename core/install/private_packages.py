"""Installs the packages that QGIS lacks, with pip, into a private folder.

The folder comes last on the path and never holds NumPy, so it shadows no package of QGIS or
another plugin. Dependencies are listed here, since pip's resolver would add a second NumPy.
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

import numpy as np

from ..errors import PatchmillError
from ..files_in_use import move
from ..host import Host, NetworkSettings
from .doctor import diagnose, missing_packages

PIP_REQUIREMENTS = {
    "PIL": "pillow",
    "pyproj": "pyproj",
    "shapely": "shapely>=2,<3",
    "rasterio": "rasterio>=1.3.9,<1.5",  # later versions need NumPy 2
}
RASTERIO_DEPENDENCIES = {
    "affine": "affine<3",  # version 3 fails with an old attrs, which QGIS may have
    **{name: name for name in ("attrs", "certifi", "click", "pyparsing")},
}
HAS_NUMPY_1 = np.__version__.startswith("1.")
# By optional feature: the pip requirement of each module that it imports.
EXTRAS = {
    "predict": {"onnxruntime": "onnxruntime>=1.17"},
    "evaluate": {"pycocotools": "pycocotools>=2.0.6"},
    "baseline": {  # later versions would need a newer NumPy than QGIS has
        "sklearn": "scikit-learn>=1.3,<1.7" if HAS_NUMPY_1 else "scikit-learn>=1.5,<1.8",
        "scipy": "scipy<1.12" if HAS_NUMPY_1 else "scipy<1.17",
        **{name: name for name in ("joblib", "threadpoolctl")},
    },
}
PIP = ("-m", "pip", "install", "--no-deps", "--only-binary", ":all:", "--no-input", "--quiet")
WHEELS_WITH_LIBRARIES = ("shapely", "rasterio", "pyproj")
POLL_SECONDS, MAX_ERROR_LINES = 0.1, 3


def requirements() -> list[str]:
    """Return the pip requirements for the missing packages, or [] if pip cannot fix them all."""
    missing = missing_packages()
    would_be_shadowed = any(find_spec(module) for module in missing)  # by an outdated version
    if would_be_shadowed or any(module not in PIP_REQUIREMENTS for module in missing):
        return []
    specs = [spec for module, spec in PIP_REQUIREMENTS.items() if module in missing]
    if "rasterio" in missing:
        specs += [spec for module, spec in RASTERIO_DEPENDENCIES.items() if not find_spec(module)]
    return specs


def extra_requirements(extra: str) -> list[str]:
    """Return the pip requirements for what is missing of an optional feature in EXTRAS."""
    return [spec for module, spec in EXTRAS[extra].items() if not find_spec(module)]


def install(specs: Sequence[str], folder: Path, network: NetworkSettings, host: Host) -> None:
    """Install, import and check the packages. A download that fails leaves nothing behind."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as scratch:
        target = Path(scratch) / "packages"
        environment = _pip_environment(network, Path(scratch) / "authorities.pem")
        _run_pip([*PIP, "--no-cache-dir", "--target", str(target), *specs], environment, host)
        if folder.exists():
            shutil.copytree(target, folder, dirs_exist_ok=True)
        else:
            move(target, folder)
    activate(folder)
    if problems := diagnose()["problems"]:
        raise PatchmillError(f"The packages are in {folder}, but do not work: {problems[0]}")


def activate(folder: Path) -> None:
    """Make the packages in `folder` importable, after all others."""
    if folder.is_dir() and str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    for module in WHEELS_WITH_LIBRARIES:
        _bind_bundled_libraries(module)
    spec, proj_data = find_spec("rasterio"), folder / "rasterio" / "proj_data"
    if spec and Path(spec.origin or "").parent == proj_data.parent and proj_data.is_dir():
        _use_bundled_proj_data(proj_data)


def _bind_bundled_libraries(module: str) -> None:
    """Make a wheel use the GEOS, GDAL or PROJ that it bundles.

    Linux would otherwise mix QGIS's symbols with the bundled ones, which crashes.
    """
    spec = find_spec(module)
    if sys.platform == "linux" and spec and spec.origin:
        package = Path(spec.origin).parent
        for extension in package.glob("*.so") if package.with_suffix(".libs").is_dir() else ():
            with suppress(OSError):  # importing it will say what is wrong
                ctypes.CDLL(str(extension), os.RTLD_DEEPBIND)


def _use_bundled_proj_data(proj_data: Path) -> None:
    """Point rasterio at its bundled PROJ database.

    Otherwise the wheel reads PROJ_DATA, which points at QGIS's database for a different PROJ
    version. QGIS needs that variable, so it cannot be changed.
    """
    try:
        import rasterio
    except ImportError:
        return  # `diagnose` reports it as missing
    with rasterio.Env():  # the first Env reads the variable again
        rasterio.env.set_proj_data_search_path(str(proj_data))


def _pip_environment(network: NetworkSettings, bundle: Path) -> dict[str, str]:
    """Return the variables that give pip our proxy and authorities, which go into `bundle`."""
    from ..net.certificates import trusted_pem  # this module must load without requests

    bundle.write_text(trusted_pem(network.authorities), "ascii")
    # This variable overrides pip's own settings. The bundle includes the file that it named.
    ours = {"REQUESTS_CA_BUNDLE": str(bundle), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return os.environ | ours | ({"PIP_PROXY": network.proxy} if network.proxy else {})


def _run_pip(arguments: list[str], environment: dict[str, str], host: Host) -> None:
    with subprocess.Popen(  # nosec B603
        [python_executable(), *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    ) as pip:
        while True:
            try:
                output, _ = pip.communicate(timeout=POLL_SECONDS)
                break
            except subprocess.TimeoutExpired:
                if host.is_cancelled():
                    pip.kill()
    host.stop_if_cancelled()
    if pip.returncode:
        last_lines = "\n".join(output.strip().splitlines()[-MAX_ERROR_LINES:])
        raise PatchmillError(f"Nothing was installed. pip says:\n{last_lines}")


def python_executable() -> str:
    """Return the Python interpreter. Inside QGIS, `sys.executable` is often QGIS itself."""
    if Path(sys.executable).name.lower().startswith("python"):
        return sys.executable
    prefix, name = Path(sys.prefix), f"python{sys.version_info[0]}.{sys.version_info[1]}"
    candidates = prefix / "python.exe", prefix / "bin" / name, Path(sys.executable).with_name(name)
    return str(next((path for path in candidates if path.is_file()), name))

"""Checking that the required packages work. This module loads even if they are missing."""

import platform
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from ..errors import PatchmillError, join_names
from ..parallel.threads import worker_count
from ..version import version

# The package name and minimum version, by module name.
REQUIRED = {
    "numpy": ("numpy", ()),
    "PIL": ("pillow", ()),
    "pyproj": ("pyproj", ()),
    "rasterio": ("rasterio", (1, 3)),
    "requests": ("requests", ()),
    "shapely": ("shapely", (2,)),
    "yaml": ("pyyaml", ()),
}
# What each optional module is for. The text completes "missing; it ...".
OPTIONAL = {
    "ee": "is the package earthengine-api, for Earth Engine",
    "isal": "writes patches faster",
    "onnxruntime": "runs ONNX models",
    "pyogrio": "reads vector files outside QGIS",
    "sklearn": "is the package scikit-learn, for the baseline",
    "tensorstore": "reads EOPF Zarr products",
}
HOW_TO_INSTALL = {
    "win32": "Run the OSGeo4W setup, choose Advanced Install and tick {packages}.",
    "linux": "Install {packages} with the system's package manager, or the same from conda-forge.",
    "darwin": "Use a current QGIS, whose bundle has them, or QGIS from conda-forge.",
}


def missing_packages() -> list[str]:
    """Return the modules that are missing or too old."""
    return [
        module
        for module, (_, minimum) in REQUIRED.items()
        if not find_spec(module) or (minimum and _major_minor(_version_of(module)) < minimum)
    ]


def missing_message(modules: Sequence[str]) -> str:
    """Return instructions for installing these modules on this platform."""
    packages = [REQUIRED[module] for module in modules]
    names = (
        f"{name} {'.'.join(map(str, minimum))} or newer" if minimum else name
        for name, minimum in packages
    )
    instruction = HOW_TO_INSTALL.get(sys.platform, HOW_TO_INSTALL["linux"])
    steps = [instruction.format(packages=join_names(f"python3-{name}" for name, _ in packages))]
    outdated = filter(_version_of, modules)
    steps += [f"{m} {_version_of(m)} is installed: upgrade or remove it." for m in outdated]
    return f"Patchmill needs {join_names(names)}. {' '.join(steps)} Then start QGIS again."


def require_packages() -> None:
    if missing := missing_packages():
        hint = "Raster > Patchmill > Patchmill Panel can also install what is missing."
        raise PatchmillError(f"{missing_message(missing)} {hint}")


def diagnose() -> dict[str, Any]:
    """Return the versions and problems that `patchmill doctor` shows."""
    packages = {name: _version_of(module) for module, (name, _) in REQUIRED.items()}
    packages |= {module: _version_of(module) for module in OPTIONAL}
    problems = []
    try:
        require_packages()
        packages |= _native_libraries()
    except (PatchmillError, ImportError, ValueError, RuntimeError) as error:
        problems.append(str(error))
    return {
        "patchmill": version(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "workers": worker_count(),
        "packages": packages,
        "problems": problems,
    }


def format_diagnosis(diagnosis: dict[str, Any]) -> list[str]:
    rows = {key: diagnosis[key] for key in ("patchmill", "python", "platform", "workers")}
    for name, installed in diagnosis["packages"].items():
        missing = f"missing; it {OPTIONAL[name]}" if name in OPTIONAL else "missing"
        rows[name] = installed or missing
    return [f"{name:<12}{text}" for name, text in rows.items()]


def _native_libraries() -> dict[str, str]:
    """Return the versions of GDAL, PROJ and GEOS. Raise if PROJ's database is unusable."""
    import pyproj
    import rasterio
    import shapely

    # These fail if PROJ_DATA points at the database of another PROJ version.
    rasterio.CRS.from_epsg(32631).to_wkt()
    pyproj.CRS.from_epsg(32631)
    return {
        "GDAL": rasterio.__gdal_version__,
        "PROJ": pyproj.proj_version_str,
        "GEOS": shapely.geos_version_string,
    }


def _version_of(module: str) -> str | None:
    try:
        if module == "onnxruntime":  # importing it beside Qt can crash, and its builds' names vary
            builds = (item for item in metadata.distributions() if module in (item.name or ""))
            return next((build.version for build in builds), None)
        return str(getattr(import_module(module), "__version__", None) or metadata.version(module))
    except ImportError:
        return None


def _major_minor(text: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in (text or "").split(".")[:2] if part.isdecimal())

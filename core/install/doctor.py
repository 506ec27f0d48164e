"""What is installed, and whether it works. Nothing here needs the packages that it looks for."""

import platform
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..errors import PatchmillError, join_names
from ..parallel.threads import worker_count
from ..version import version

# By module: the package's name, and the oldest version that will do.
REQUIRED = {
    "numpy": ("numpy", ()),
    "PIL": ("pillow", ()),
    "pyproj": ("pyproj", ()),
    "rasterio": ("rasterio", (1, 3)),
    "requests": ("requests", ()),
    "shapely": ("shapely", (2,)),
    "yaml": ("pyyaml", ()),
}
OPTIONAL = {
    "ee": "is the package earthengine-api, for Earth Engine",
    "isal": "writes patches faster",
    "numcodecs": "reads EOPF Zarr products",
    "pyogrio": "reads vector files outside QGIS",
}
HOW_TO_INSTALL = {
    "win32": "Run the OSGeo4W setup, choose Advanced Install and tick {system}.",
    "linux": "Install {system} with the system's package manager, or the same from conda-forge.",
    "darwin": "Use a current QGIS, whose bundle has them, or QGIS from conda-forge.",
}


def missing_packages() -> list[str]:
    """Return the modules that are missing or too old."""
    return [
        module
        for module, (_, oldest) in REQUIRED.items()
        if not find_spec(module) or (oldest and _numbers(_version_of(module)) < oldest)
    ]


def missing_message(lacking: Sequence[str]) -> str:
    needs = [REQUIRED[module] for module in lacking]
    titles = (f"{name} {'.'.join(map(str, v))} or newer" if v else name for name, v in needs)
    how = HOW_TO_INSTALL.get(sys.platform, HOW_TO_INSTALL["linux"])
    steps = [how.format(system=join_names(f"python3-{name}" for name, _ in needs))]
    too_old = {module: _version_of(module) for module in lacking}
    steps += [f"{name} {v} is installed: upgrade or remove it." for name, v in too_old.items() if v]
    return f"Patchmill needs {join_names(titles)}. {' '.join(steps)} Then start QGIS again."


def require_packages() -> None:
    if lacking := missing_packages():
        offer = "Raster > Patchmill > Patchmill Panel can also install what is missing."
        raise PatchmillError(f"{missing_message(lacking)} {offer}")


def diagnose() -> dict[str, Any]:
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


def format_diagnosis(found: dict[str, Any]) -> list[str]:
    rows = {key: found[key] for key in ("patchmill", "python", "platform", "workers")}
    for name, number in found["packages"].items():
        rows[name] = number or "missing" + (f"; it {OPTIONAL[name]}" if name in OPTIONAL else "")
    return [f"{name:<11}{text}" for name, text in rows.items()]


def _native_libraries() -> dict[str, str]:
    import pyproj
    import rasterio
    import shapely

    # These fail where PROJ_DATA points at the database of another PROJ.
    rasterio.CRS.from_epsg(32631).to_wkt()
    pyproj.CRS.from_epsg(32631)
    return {
        "GDAL": rasterio.__gdal_version__,
        "PROJ": pyproj.proj_version_str,
        "GEOS": shapely.geos_version_string,
    }


def _version_of(module: str) -> str | None:
    try:
        return str(import_module(module).__version__)
    except ImportError:
        return None


def _numbers(text: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in (text or "").split(".")[:2] if part.isdecimal())

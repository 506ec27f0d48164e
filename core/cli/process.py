"""Starting and ending the command's own process quickly. Inside QGIS none of this may be done."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

# pyogrio and rasterio import these if they find them, which takes longer than many a job.
UNUSED_PACKAGES = ("pandas", "geopandas", "pyarrow", "boto3")
# pyproj imports these for functions that we never call, and they import a whole web client.
UNUSED_PARTS = ("pyproj.sync", "pyproj._show_versions")
OBJECTS_BETWEEN_COLLECTIONS = 200_000  # imports and jobs make many objects and hardly any cycles
REUSED_BYTES = 16 << 20


class _Hollow(ModuleType):
    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


def prepare() -> None:
    """Call this before NumPy loads."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads compete with our workers
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    bytes(REUSED_BYTES)  # once it has freed such a block, glibc stops remapping smaller ones


def spare_imports() -> None:
    if "export" not in sys.argv:  # Parquet needs them
        sys.modules.update(dict.fromkeys(UNUSED_PACKAGES))  # type: ignore[arg-type]
    for name in UNUSED_PARTS:
        sys.modules.setdefault(name, _Hollow(name))


@contextmanager
def quick_exit() -> Iterator[None]:
    """After success, do not take each module apart. Handlers registered inside still run."""
    atexit.register(os._exit, 0)
    try:
        yield
    except BaseException as end:
        if not isinstance(end, SystemExit) or end.code:
            atexit.unregister(os._exit)
            gc.freeze()  # spares the exit a last search through every label
        raise

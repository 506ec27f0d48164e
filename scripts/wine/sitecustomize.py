"""Makes up for the Windows functions that Wine 8 lacks or gets wrong."""

import _winapi
import ntpath
import os
import sys
from functools import partial

MORE_DATA = 234  # Windows' error code

sys.modules["_wmi"] = None  # it aborts; `platform` then reads the registry
del _winapi.CopyFile2  # it aborts; `shutil` then copies the bytes itself


def _final_path(function, path):
    """Resolve a path, also one of more than 260 characters."""
    try:
        return function(path)
    except OSError as error:
        if error.winerror != MORE_DATA:
            raise
        return f"\\\\?\\{ntpath.abspath(path)}"


def _rename(function, source, target):
    """Rename a file, also if only the case changes."""
    old, new = os.fspath(source), os.fspath(target)
    if old != new and old.lower() == new.lower():
        function(source, source := f"{old}~")
    function(source, target)


ntpath._getfinalpathname = partial(_final_path, ntpath._getfinalpathname)
os.rename, os.replace = partial(_rename, os.rename), partial(_rename, os.replace)

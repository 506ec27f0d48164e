"""Expand the folders and globs of `imagery.path` to raster files."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from ...archive.store import is_archive
from ...errors import InputError
from ...net.urls import is_url, url_basename

# A VRT in a folder of tiles usually repeats them, so it counts only when a glob matches it.
RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".img", ".png", ".jpg", ".jpeg", ".asc", ".ecw", ".sid")
SIDECAR_SUFFIXES = (
    *(".xml", ".aux", ".ovr", ".msk", ".prj", ".hdr", ".qml", ".dbf", ".cpg", ".txt", ".json"),
    *(".tfw", ".tifw", ".pgw", ".pngw", ".jgw", ".jpgw", ".j2w", ".wld", ".db"),
)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")  # beside other rasters, these are usually previews
DATE = re.compile(
    r"(?<!\d)(\d\d[-_.]?\d\d[-_.]?)?(19[7-9]|20[0-4])\d([-_.]?\d{2,3}){0,2}(T?\d{4,6})?(?!\d)"
    r"|(?<!\d)\d\d(0[1-9]|1[0-2])[0-3]\d(?!\d)"
    r"|(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|(nov|dec)(ember)?|spring|summer|autumn|fall|winter|before|after|pre|post|old|new"
    r"|(t|date|day|doy|week|month|year)_?\d{1,3}(?!\d))(?![a-z])",
    re.IGNORECASE,
)


def expand_path(pattern: str, output: Path) -> list[str]:
    """Return the rasters of a folder or glob, except those in the dataset's folder, `output`.

    Any other path, and a URL, is returned as it is.
    """
    if is_url(pattern):
        if "*" in url_basename(pattern):
            raise InputError("A glob cannot search a server. List the URLs in imagery.path.")
        return [pattern]
    path = Path(pattern)
    if is_archive(path):
        raise InputError(f"{path} is a scene archive. Set imagery.type to archive.")
    if path.is_dir():
        files = rasters_in([path])
        if not files and (path / "hdr.adf").exists():
            return [pattern]  # an ArcInfo grid is a folder
        message = (
            f"The folder {path} holds no rasters or satellite products. For the rasters in its "
            f"subfolders write {path}/**/*.tif."
        )
    elif (matches := glob_matches(pattern)) is not None:
        files = [file for file in matches if file.suffix.lower() not in SIDECAR_SUFFIXES]
        message = f"No raster matches {pattern}."
    else:
        return [pattern]
    rasters = [
        str(file)
        for file in files
        if file.is_file() and not file.name.startswith(".") and output not in file.parents
    ]
    if not rasters and any(output in file.parents for file in files):
        raise InputError(f"The rasters lie in the dataset's folder, {output}. Choose a new folder.")
    if not rasters:
        raise InputError(message)
    return sorted(rasters)


def glob_matches(pattern: str) -> list[Path] | None:
    """Return the files and folders that a glob matches, or None if the path is no glob."""
    path = Path(pattern)
    if path.exists() or not (glob.has_magic(pattern) and path.is_absolute()):
        return None
    # Brackets in the name of an existing folder are not a pattern.
    root = next(parent for parent in path.parents if parent.is_dir())
    names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(root / name for name in names)


def rasters_in(paths: Iterable[Path]) -> list[Path]:
    """Return the rasters among some paths, and those directly in the folders among them."""
    files = (file for path in paths for file in (path.iterdir() if path.is_dir() else [path]))
    return [file for file in files if file.suffix.lower() in RASTER_SUFFIXES]


def dates_in_name(name: str) -> tuple[str, ...]:
    """Return the parts of a file's name that tell one date from another."""
    return tuple(match[0].lower() for match in DATE.finditer(name))

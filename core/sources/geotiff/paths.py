"""Expand the folders and globs of `imagery.path` to raster files."""

import glob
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
        files = [file for file in path.iterdir() if file.suffix.lower() in RASTER_SUFFIXES]
        if not files and (path / "hdr.adf").exists():
            return [pattern]  # an ArcInfo grid is a folder
        message = f"The folder {path} holds no rasters. For its subfolders write {path}/**/*.tif."
    elif not path.exists() and glob.has_magic(pattern) and path.is_absolute():
        # Brackets in the name of an existing folder are not a pattern.
        root = next(parent for parent in path.parents if parent.is_dir())
        sub_pattern = str(path.relative_to(root))
        names = glob.glob(sub_pattern, root_dir=root, recursive=True)  # noqa: PTH207
        matches = (root / name for name in names)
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

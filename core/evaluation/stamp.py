"""Noticing that predictions have changed since they were scored."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

from ..files import sqlite_read_only_uri
from ..importing.images import IMAGE_SUFFIXES, list_files
from ..importing.read import FILE_SUFFIXES
from ..settings.kinds import LAYER_SEPARATOR


def predictions_stamp(source: Path) -> str | None:
    """Return a text that changes with the predictions, or None if they are not in a file now."""
    text, _, layer = str(source).partition(LAYER_SEPARATOR)
    path = Path(text)
    try:
        state = _table_times(path, layer) if path.suffix.lower() == ".gpkg" else _file_times(path)
    except (OSError, sqlite3.Error):
        return None
    return hashlib.sha256(ascii(state).encode()).hexdigest()


def _table_times(path: Path, layer: str) -> object:
    """Return when the layers were edited. The file's own time changes when QGIS saves a style."""
    # Edits can still be in SQLite's log. Without one, `immutable` avoids locks and side files.
    uri = sqlite_read_only_uri(path) + ("" if Path(f"{path}-wal").exists() else "&immutable=1")
    query = "SELECT table_name, last_change FROM gpkg_contents WHERE data_type != 'attributes'"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        return sorted(row for row in database.execute(query) if layer in ("", row[0]))


def _file_times(path: Path) -> object:
    if path.is_dir():
        suffixes = (*FILE_SUFFIXES, *IMAGE_SUFFIXES)
        paths = [
            file
            for file in list_files(path)
            if file.suffix.lower() in suffixes and not file.name.endswith(".aux.xml")
        ]
    else:  # a shapefile's classes and scores are in its .dbf
        paths = [path, *filter(Path.exists, [path.with_suffix(".dbf")])]
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]

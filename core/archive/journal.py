"""The rows of a run. What is recorded here survives a kill at any moment."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from . import store
from .records import update_totals
from .store import Row

CHECKPOINT_ROWS, CHECKPOINT_SECONDS = 200, 600


class Journal:
    def __init__(self, folder: Path, manifest: dict[str, Any], rows: dict[str, Row]) -> None:
        self.folder, self.manifest, self.rows = folder, manifest, rows
        self._lock = threading.RLock()
        self._unsaved, self._saved_at = 0, time.monotonic()

    def is_on_disk(self, key: str) -> bool:
        return store.is_on_disk(self.folder, self.rows.get(key, {}))

    def record(self, row: Row) -> None:
        """Any thread may call this."""
        with self._lock:
            _append(self.folder / store.JOURNAL_PATH, row)
            self.rows[row["key"]] = row
            self._unsaved += 1
            is_late = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
            if is_late or self._unsaved >= max(CHECKPOINT_ROWS, len(self.rows) // 20):
                self.checkpoint()

    def checkpoint(self) -> None:
        with self._lock:
            update_totals(self.manifest, self.rows.values())
            # The manifest first: without one, the folder would not be known as an archive.
            store.write_manifest(self.folder, self.manifest)
            store.write_rows(self.folder, self.manifest, self.rows)
            self._unsaved, self._saved_at = 0, time.monotonic()


class ResultCache:
    """Work that has no row of its own, kept by key so that a later run need not repeat it."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        lines, _ = store.read_jsonl(path)
        self.results = {line["key"]: line for line in lines}

    def record(self, key: str, note: Row) -> None:
        with self._lock:
            self.results[key] = {"key": key, "status": "acquired"} | note
            _append(self._path, self.results[key])


def _append(path: Path, row: Row) -> None:
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        is_torn = file.read(1) not in (b"", b"\n")  # by a kill, or a full disk
        file.write(b"\n" * is_torn + json.dumps(row).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())

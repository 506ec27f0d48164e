"""Append-only records of a run's progress, which survive the process being killed."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from ..files_in_use import remove_file
from . import store
from .records import update_totals
from .store import Row

CHECKPOINT_ROWS, CHECKPOINT_SECONDS = 200, 600


class Journal:
    """The rows of an archive's items.jsonl, one per scene or composite.

    A change is appended to a journal file at once, and merged into items.jsonl at a checkpoint.
    """

    def __init__(self, folder: Path, manifest: dict[str, Any], rows: dict[str, Row]) -> None:
        self.folder, self.manifest, self.rows = folder, manifest, rows
        self._lock = threading.RLock()
        self._unsaved_rows, self._saved_at = 0, time.monotonic()

    def is_on_disk(self, key: str) -> bool:
        return store.is_on_disk(self.folder, self.rows.get(key, {}))

    def record(self, row: Row) -> None:
        """Save a row. This is thread-safe."""
        with self._lock:
            _append(self.folder / store.JOURNAL_PATH, row)
            self.rows[row["key"]] = row
            self._unsaved_rows += 1
            is_overdue = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
            if is_overdue or self._unsaved_rows >= max(CHECKPOINT_ROWS, len(self.rows) // 20):
                self.checkpoint()

    def checkpoint(self) -> None:
        """Write the manifest and items.jsonl, and empty the journal file."""
        with self._lock:
            update_totals(self.manifest, self.rows.values())
            # The manifest first: without one, the folder would not be recognised as an archive.
            store.write_manifest(self.folder, self.manifest)
            store.write_rows(self.folder, self.manifest, self.rows)
            self._unsaved_rows, self._saved_at = 0, time.monotonic()

    def checkpoint_renamed(self) -> None:
        """Write rows whose sites have new names, so that they and the manifest change at once.

        They go to a file that the old manifest does not name, and end in items.jsonl again. The
        journal file must be empty, since its rows would have the old names.
        """
        update_totals(self.manifest, self.rows.values())
        for name in (store.RENAMED_ITEMS_NAME, store.ITEMS_NAME):
            if self.manifest["items"] != name:
                self.manifest["items"] = name
                store.write_rows(self.folder, self.manifest, self.rows)
                store.write_manifest(self.folder, self.manifest)
        remove_file(self.folder / store.RENAMED_ITEMS_NAME)


class ResultCache:
    """Intermediate results, such as cloud cover, saved by key for later runs to reuse."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        lines, _ = store.read_jsonl(path)
        self.results = {line["key"]: line for line in lines}

    def record(self, key: str, result: Row) -> None:
        with self._lock:
            # `read_jsonl` accepts only lines that have a status, like the rows of items.jsonl.
            self.results[key] = {"key": key, "status": "acquired"} | result
            _append(self._path, self.results[key])


def _append(path: Path, row: Row) -> None:
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):  # a crash or a full disk truncated the last line
            file.write(b"\n")
        file.write(json.dumps(row).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())

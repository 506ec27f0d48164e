"""Changing the splits or decisions of a dataset or a collection, under its locks.

A collection joins several datasets, called its sites. A plain dataset is its own only site.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from .. import files
from ..collection.collection import Collection
from ..collection.sites import Site
from ..dataset.manifest import Manifest, is_collection
from ..host import Host
from ..report import Report
from ..summaries.refresh import find_collections, refresh_collections, refresh_summaries


@dataclass
class Editor:
    collection: Collection
    report: Report = field(default_factory=Report)
    changed_folders: list[Path] = field(default_factory=list)

    @contextmanager
    def changing(self, site: Site) -> Iterator[Manifest]:
        """Yield a site's manifest under the site's lock, and then refresh its summaries."""
        manifest = site.manifest
        with site.named_errors(), ExitStack() as stack:
            if not self.collection.is_single:
                stack.enter_context(files.lock_folder(manifest.folder))
                manifest = Manifest.load(manifest.folder)  # a run may have changed it meanwhile
                manifest.require_complete()
            yield manifest
            self.changed_folders.append(manifest.folder)
            refresh_summaries(manifest, self.report, collections=False)


@contextmanager
def open_for_editing(folder: Path, host: Host) -> Iterator[Editor]:
    """Lock and open a dataset or collection. Afterwards, refresh each collection that changed."""
    own = [folder.resolve()] if is_collection(folder) else []
    if not own:
        Manifest.require_exists(folder)  # check first, since locking would create a missing folder
    editor = None
    try:
        with files.lock_folder(folder):
            yield (editor := Editor(Collection.open(folder, host)))
    finally:  # the sites that were changed before an error stay changed
        if editor and editor.changed_folders:
            collections = {*own, *find_collections(editor.changed_folders)}
            refresh_collections(sorted(collections), editor.report)

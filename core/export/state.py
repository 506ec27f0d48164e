"""Making sure that all of an export comes from one state of its dataset."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..contents.collection import Collection
from ..cut.publish import WRITING_LISTS_NAME
from ..dataset.decisions import REVIEW_NAME
from ..dataset.manifest import COLLECTION_NAME, MANIFEST_NAME, is_collection
from ..dataset.roster import Roster
from ..errors import CancelledError, DatasetError, PatchmillError

Stamps = dict[Path, tuple[int, ...]]


class State:
    """The size and time of the files that every update, split, decision and merge writes.

    A lock would do too, but it would refuse decisions meanwhile, and needs a writable dataset.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stamps = _stamps(folder)

    def require_unchanged(self) -> None:
        if _stamps(self._folder) != self._stamps:
            raise DatasetError(
                f"{self._folder} was updated, split or reviewed during the export, so nothing was "
                "exported. Export it again."
            )

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Name a change as the cause of an error, such as a patch that is gone."""
        try:
            yield
        except CancelledError:
            raise
        except PatchmillError:
            self.require_unchanged()
            raise


def require_settled(data: Collection) -> None:
    """Refuse a dataset in which some lists may be old and others new."""
    for site in data.sites:
        folder = site.manifest.folder
        if site.decisions.is_pending or (folder / WRITING_LISTS_NAME).exists():
            raise DatasetError(
                f"A split or a decision in {folder} is under way, or was stopped part-way. Wait "
                "for it, or run it again. Then export."
            )


def _stamps(folder: Path) -> Stamps:
    stamps = _stamps_of([folder / COLLECTION_NAME])
    sites = Roster.load(folder).sites if is_collection(folder) else ()
    for home in [site.folder(folder) for site in sites] or [folder]:
        names = MANIFEST_NAME, REVIEW_NAME, WRITING_LISTS_NAME
        stamps |= _stamps_of([*(home / name for name in names), *home.glob("splits/**/[!.]*.*")])
    return stamps


def _stamps_of(paths: list[Path]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_size, status.st_mtime_ns, status.st_ino
    return stamps

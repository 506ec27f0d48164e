"""Running an export, for the command line and for QGIS alike.

Making sure that all of an export comes from one state of its dataset.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ..collection.collection import Collection
from ..cut.publish import SPLITTING_MARKER_NAME
from ..dataset.collection_manifest import CollectionManifest
from ..dataset.decisions import REVIEW_NAME
from ..dataset.manifest import COLLECTION_NAME, MANIFEST_NAME, is_collection
from ..errors import (
    CancelledError,
    DatasetError,
    PatchmillError,
    RecipeError,
    join_names,
    pluralize,
)
from ..host import Host
from ..remedies import pip_remedy, remedy
from ..settings.blocks import Block, settings_of
from ..settings.kinds import Choice, KeyPath, Kind, ListOf
from . import output
from .job import Export
from .registry import BOXES_ONLY, FORMATS, IMAGES_ONLY, ExportFormat, formats_for, task_of

Stamps = dict[Path, tuple[int, ...]]


class _ChangeDetector:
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


def _require_no_pending_split(data: Collection) -> None:
    """Refuse a dataset in which some lists may be old and others new."""
    for site in data.sites:
        folder = site.manifest.folder
        if site.decisions.is_pending or (folder / SPLITTING_MARKER_NAME).exists():
            raise DatasetError(
                f"A split or a decision in {folder} is under way, or was stopped part-way. Wait "
                "for it, or run it again. Then export."
            )


def _stamps(folder: Path) -> Stamps:
    stamps = _stamps_of([folder / COLLECTION_NAME])
    sites = CollectionManifest.load(folder).sites if is_collection(folder) else ()
    for home in [site.folder(folder) for site in sites] or [folder]:
        names = MANIFEST_NAME, REVIEW_NAME, SPLITTING_MARKER_NAME
        stamps |= _stamps_of([*(home / name for name in names), *home.glob("splits/**/[!.]*.*")])
    return stamps


def _stamps_of(paths: list[Path]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_size, status.st_mtime_ns, status.st_ino
    return stamps


FILE_SUFFIXES = (".yaml", ".yml")
LACKS = {IMAGES_ONLY: "has no labels", BOXES_ONLY: "has only upright boxes where mapcv made it"}


class ExportResult(NamedTuple):
    path: Path
    patches: int
    lines: list[str]
    warnings: list[str]  # what the format could not hold


def export_dataset(
    folder: Path, name: str, out: Path | None, keys: Mapping[str, Any], host: Host
) -> ExportResult:
    """`keys` holds the options that were given, as text or as values."""
    chosen = FORMATS[Choice(*FORMATS).parse(name, KeyPath("format", folder))]
    declared = settings_of(chosen.options)
    own = {key: _parsable(declared[key].kind, keys[key]) for key in keys.keys() & declared}
    options = Block(chosen.options).parse(own, KeyPath("", Path.cwd()))
    _require_packages(chosen)
    state = _ChangeDetector(folder.absolute())
    try:
        with state.explaining_errors():
            data = Collection.open(folder.absolute(), host)
            _require_no_pending_split(data)
            _require_compatible(chosen, data)
            is_file = bool(chosen.file_name) and (not out or out.suffix.lower() in FILE_SUFFIXES)
            out = _destination(chosen, data, out, is_file=is_file)
            blanks = task_of(data.manifests) in chosen.blanked_tasks
            export = Export(data, out, options, host, blanks=blanks)
            for key in keys.keys() - own.keys():
                export.warn(f"{chosen.name} has no use for the option {key}.")
            if is_file:
                text = chosen.module.text(export)
                state.require_unchanged()
                output.write_signed_yaml(out, text)
            else:
                with output.atomic_folder(out, chosen.name, host) as draft:
                    chosen.module.write(export, draft)
                    state.require_unchanged()
    except CancelledError:
        raise CancelledError("Cancelled. Nothing was exported.") from None
    export.count_loss("Patches left out for being in no split", export.unassigned_count)
    total, parts = len(export.patches), export.splits.items()
    lines = [f"Exported {pluralize(total, 'patch')} as {chosen.name} to {export.out}."]
    lines += [f"Splits: {join_names(f'{p} {len(its):,}' for p, its in parts)}"] * export.is_split
    lines += [f"Rejected in review, and left out: {export.rejected_count:,}"] * bool(
        export.rejected_count
    )
    return ExportResult(export.out, total, lines, export.warnings)


def _parsable(kind: Kind, value: Any) -> Any:
    is_typed_list = isinstance(kind, ListOf) and isinstance(value, str)
    return value.replace(",", " ").split() if is_typed_list else value


def _require_packages(chosen: ExportFormat) -> None:
    for package in chosen.packages:
        try:
            import_module(package)
        except ImportError as error:
            raise RecipeError(
                f"{chosen.name} needs the Python package {package} ({error}). "
                + pip_remedy(" ".join(chosen.packages))
            ) from None


def _require_compatible(chosen: ExportFormat, data: Collection) -> None:
    task = task_of(data.manifests)
    if task not in chosen.tasks:
        holds = LACKS.get(task, f"is for {task}")
        raise RecipeError(
            f"{chosen.name} does not fit this dataset, which {holds}. These do: "
            f"{join_names(entry.name for entry in formats_for(task))}."
        )


def _destination(
    chosen: ExportFormat, data: Collection, out: Path | None, *, is_file: bool
) -> Path:
    if out is None:
        if not chosen.file_name:
            raise RecipeError(
                f"{chosen.name} needs a folder to write to"
                + remedy(cli=": --out.", algorithm=": OUTPUT.", dock=".")
            )
        return data.folder.resolve() / chosen.file_name
    out = out.expanduser().resolve()
    for source in () if is_file else (data.folder, *(m.folder for m in data.manifests)):
        if out.is_relative_to(source.resolve()):
            raise RecipeError(f"{out} is in the dataset {source}. Choose a folder outside it.")
    return out

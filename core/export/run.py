"""Run an export. The command line and the QGIS algorithm both call `export_dataset`."""

from collections.abc import Mapping
from contextlib import suppress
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
from .registry import FORMATS, ExportFormat, Targets, formats_for, load_writer
from .source import write_source
from .training_script import TrainingScript, training_script

FILE_SUFFIXES = (".yaml", ".yml")
Stamps = dict[Path, tuple[int, ...]]  # each file's size, modification time and inode


class ExportResult(NamedTuple):
    path: Path
    patches: int
    lines: list[str]
    warnings: list[str]  # such as data that the format cannot store
    script: TrainingScript | None


def export_dataset(
    folder: Path, name: str, out: Path | None, user_options: Mapping[str, Any], host: Host
) -> ExportResult:
    """Export a dataset or collection in the format `name`.

    The values of `user_options` may be text or already parsed.
    """
    export_format = FORMATS[Choice(*FORMATS).parse(name, KeyPath("format", folder))]
    settings = settings_of(export_format.options)
    supported_keys = user_options.keys() & settings
    values = {
        key: _split_list_text(settings[key].kind, user_options[key]) for key in supported_keys
    }
    options = Block(export_format.options).parse(values, KeyPath("", Path.cwd()))
    _check_packages(export_format)
    folder = folder.absolute()
    stamps = _file_stamps(folder)
    try:
        collection = Collection.open(folder, host)
        _check_no_pending_split(collection)
        targets = Targets.of(collection.manifests)
        _check_compatible(export_format, targets)
        is_yaml = out is None or out.suffix.lower() in FILE_SUFFIXES
        file_writer = export_format.file_writer if is_yaml else None
        out = _destination(export_format, collection, out, is_file=bool(file_writer))
        blank_unknown = export_format.blanks_unknown(targets)
        export = Export(collection, out, options, host, blank_unknown=blank_unknown)
        for key in user_options.keys() - supported_keys:
            export.warn(f"{export_format.name} does not use the option {key}.")
        if file_writer:
            text = load_writer(file_writer)(export)
            _check_unchanged(folder, stamps)
            output.write_signed_yaml(out, text)
        else:
            with output.atomic_folder(out, export_format.name, host) as draft:
                load_writer(export_format.writer)(export, draft)
                write_source(draft, out, collection, export.classes, export.channels)
                _check_unchanged(folder, stamps)
    except CancelledError:
        raise CancelledError("Cancelled. Nothing was exported.") from None
    except PatchmillError:
        _check_unchanged(folder, stamps)  # a change would be the real cause of the error
        raise
    export.count_data_loss("Patches left out for being in no split", export.unassigned_count)
    count = len(export.patches)
    lines = [f"Exported {pluralize(count, 'patch')} as {export_format.name} to {out}."]
    if export.is_split:
        counts = (f"{split} {len(patches):,}" for split, patches in export.splits.items())
        lines.append(f"Splits: {join_names(counts)}")
    if export.rejected_count:
        lines.append(f"Rejected in review, and left out: {export.rejected_count:,}")
    return ExportResult(
        out, count, lines, export.warnings, training_script(export, export_format.name)
    )


def _split_list_text(kind: Kind, value: Any) -> Any:
    """Split a list that was typed as text, such as `4,3,2`."""
    is_list_text = isinstance(kind, ListOf) and isinstance(value, str)
    return value.replace(",", " ").split() if is_list_text else value


def _check_packages(export_format: ExportFormat) -> None:
    for package in export_format.packages:
        try:
            import_module(package)
        except ImportError as error:
            raise RecipeError(
                f"{export_format.name} needs the Python package {package} ({error}). "
                + pip_remedy(" ".join(export_format.packages))
            ) from None


def _check_compatible(export_format: ExportFormat, targets: Targets) -> None:
    if export_format.fits(targets):
        return
    if targets.task is None:
        reason = "has no labels"
    elif targets.has_only_boxes:
        reason = "contains mapcv data with only upright boxes"
    else:
        reason = f"is for {targets.task.name}"
    raise RecipeError(
        f"{export_format.name} does not fit this dataset, which {reason}. These do: "
        f"{join_names(other.name for other in formats_for(targets))}."
    )


def _destination(
    export_format: ExportFormat, collection: Collection, out: Path | None, *, is_file: bool
) -> Path:
    """Return the absolute output path. An output folder must be outside the dataset."""
    if out is None:
        if not export_format.file_name:
            raise RecipeError(
                f"{export_format.name} needs a folder to write to"
                + remedy(cli=": --out.", algorithm=": OUTPUT.", dock=".")
            )
        return collection.folder.resolve() / export_format.file_name
    out = out.expanduser().resolve()
    for source in () if is_file else (collection.folder, *(m.folder for m in collection.manifests)):
        if out.is_relative_to(source.resolve()):
            raise RecipeError(f"{out} is in the dataset {source}. Choose a folder outside it.")
    return out


def _check_no_pending_split(collection: Collection) -> None:
    """Raise if a site's split lists are being rewritten, and so may be inconsistent."""
    for site in collection.sites:
        folder = site.manifest.folder
        if site.decisions.is_pending or (folder / SPLITTING_MARKER_NAME).exists():
            raise DatasetError(
                f"A split or a decision in {folder} is in progress, or was interrupted. Wait "
                "for it, or run it again. Then export."
            )


def _file_stamps(folder: Path) -> Stamps:
    """Return the size, time and inode of the files that an update, split, review or merge writes.

    They detect a change during the export. A lock would block review decisions meanwhile, and needs
    a writable dataset.
    """
    paths, stamps = [folder / COLLECTION_NAME], Stamps()
    sites = CollectionManifest.load(folder).sites if is_collection(folder) else ()
    for dataset in [site.folder(folder) for site in sites] or [folder]:
        paths += [dataset / name for name in (MANIFEST_NAME, REVIEW_NAME, SPLITTING_MARKER_NAME)]
        paths += dataset.glob("splits/**/[!.]*.*")
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = status.st_size, status.st_mtime_ns, status.st_ino
    return stamps


def _check_unchanged(folder: Path, stamps: Stamps) -> None:
    if _file_stamps(folder) != stamps:
        raise DatasetError(
            f"{folder} was updated, split or reviewed during the export, so nothing was exported. "
            "Export it again."
        )

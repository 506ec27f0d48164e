"""Running an export, for the command line and for QGIS alike."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ..contents.collection import Collection
from ..errors import CancelledError, RecipeError, counted, listing
from ..host import Host
from ..settings.blocks import Block, settings_of
from ..settings.kinds import Choice, Kind, ListOf, Place
from . import output
from .job import Export
from .registry import BOXES_ONLY, FORMATS, IMAGES_ONLY, Format, formats_for, task_of
from .state import State, require_settled

FILE_SUFFIXES = (".yaml", ".yml")
LACKS = {IMAGES_ONLY: "has no labels", BOXES_ONLY: "has only upright boxes where mapcv made it"}


class Exported(NamedTuple):
    path: Path
    patches: int
    lines: list[str]
    warnings: list[str]  # what the format could not hold


def export_dataset(
    folder: Path, name: str, out: Path | None, keys: Mapping[str, Any], host: Host
) -> Exported:
    """`keys` holds the options that were given, as text or as values."""
    chosen = FORMATS[Choice(*FORMATS).parse(name, Place("format", folder))]
    declared = settings_of(chosen.options)
    own = {key: _parsable(declared[key].kind, keys[key]) for key in keys.keys() & declared}
    options = Block(chosen.options).parse(own, Place("", Path.cwd()))
    _require_packages(chosen)
    state = State(folder.absolute())
    try:
        with state.explaining_errors():
            data = Collection.open(folder.absolute(), host)
            require_settled(data)
            _require_fit(chosen, data)
            is_file = bool(chosen.file_name) and (not out or out.suffix.lower() in FILE_SUFFIXES)
            out = _destination(chosen, data, out, is_file=is_file)
            blanks = task_of(data.manifests) in chosen.blanked_tasks
            export = Export(data, out, options, host, blanks=blanks)
            for key in keys.keys() - own.keys():
                export.note(f"{chosen.name} has no use for the option {key}.")
            if is_file:
                text = chosen.module.text(export)
                state.require_unchanged()
                output.write_file(out, text)
            else:
                with output.new_folder(out, chosen.name, host) as draft:
                    chosen.module.write(export, draft)
                    state.require_unchanged()
    except CancelledError:
        raise CancelledError("Cancelled. Nothing was exported.") from None
    export.count("Patches left out for being in no split", export.unlisted)
    total, parts = len(export.members), export.parts.items()
    lines = [f"Exported {counted(total, 'patch')} as {chosen.name} to {export.out}."]
    lines += [f"Splits: {listing(f'{p} {len(its):,}' for p, its in parts)}"] * export.is_split
    lines += [f"Rejected in review, and left out: {export.rejected:,}"] * bool(export.rejected)
    return Exported(export.out, total, lines, export.warnings)


def _parsable(kind: Kind, value: Any) -> Any:
    is_typed_list = isinstance(kind, ListOf) and isinstance(value, str)
    return value.replace(",", " ").split() if is_typed_list else value


def _require_packages(chosen: Format) -> None:
    for package in chosen.packages:
        try:
            import_module(package)
        except ImportError as error:
            raise RecipeError(
                f"{chosen.name} needs the Python package {package} ({error}). Run `pip install "
                f"{' '.join(chosen.packages)}`; for QGIS, with the Python that QGIS uses."
            ) from None


def _require_fit(chosen: Format, data: Collection) -> None:
    task = task_of(data.manifests)
    if task not in chosen.tasks:
        holds = LACKS.get(task, f"is for {task}")
        raise RecipeError(
            f"{chosen.name} does not fit this dataset, which {holds}. These do: "
            f"{listing(entry.name for entry in formats_for(task))}."
        )


def _destination(chosen: Format, data: Collection, out: Path | None, *, is_file: bool) -> Path:
    if out is None:
        if not chosen.file_name:
            raise RecipeError(
                f"{chosen.name} needs a folder to write to: --out, or OUTPUT in QGIS."
            )
        return data.folder.resolve() / chosen.file_name
    out = out.expanduser().resolve()
    for source in () if is_file else (data.folder, *(m.folder for m in data.manifests)):
        if out.is_relative_to(source.resolve()):
            raise RecipeError(f"{out} is in the dataset {source}. Choose a folder outside it.")
    return out

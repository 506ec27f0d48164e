"""The public surface, one fact a line. Run as a script, it adds what is new to surface.txt."""

import dataclasses
import inspect
from pathlib import Path

import click

from patchmill import core
from patchmill.core.archive.fetch import Fetched
from patchmill.core.archive.reader import Archive
from patchmill.core.archive.settings import Request
from patchmill.core.cli.main import cli
from patchmill.core.collection.reader import Dataset
from patchmill.core.cut.estimate import Estimate
from patchmill.core.cut.generate import Outcome
from patchmill.core.export.registry import FORMATS
from patchmill.core.recipe import Recipe
from patchmill.core.settings.blocks import Block, Variants, settings_of
from patchmill.core.settings.kinds import Kind
from patchmill.core.tasks.registry import TASKS
from patchmill.processing_provider.provider import GROUPS

PINNED = Path(__file__).with_name("surface.txt")
# These classes hold more than their functions' docstrings promise.
RESULTS = {
    Estimate: "patches disk_bytes memory_bytes",
    Outcome: "folder patches splits skipped warnings",
    Fetched: "folder counts new complete warnings",
}


def of_function(path, function):
    yield path
    for place, item in enumerate(inspect.signature(function).parameters.values()):
        yield f"{path} {item.name}"
        if item.kind is item.POSITIONAL_OR_KEYWORD:
            yield f"{path} {item.name} at {place}"
        if item.default is not item.empty:
            yield f"{path} {item.name} optional"


def of_python():
    for name in core.__all__:
        value = getattr(core, name)
        if inspect.isclass(value):
            yield from (f"python {name} is {base.__name__}" for base in value.__mro__[:-3])
        else:
            yield from of_function(f"python {name}", value)
    for kind in (Dataset, Archive):
        for name, value in vars(kind).items():
            if name in ("__len__", "__getitem__") or not name.startswith("_"):
                path = f"python {kind.__name__}.{name}"
                yield from of_function(path, value) if callable(value) else [path]
    for kind, names in RESULTS.items():
        present = {*dir(kind), *inspect.get_annotations(kind)}
        yield from (f"python {kind.__name__}.{name}" for name in present & {*names.split()})


def of_command(path, command):
    yield path
    for place, item in enumerate(p for p in command.params if isinstance(p, click.Argument)):
        yield f"{path} argument {place}"
        yield from [f"{path} argument {place} optional"] * (not item.required)
    for item in (p for p in command.params if isinstance(p, click.Option)):
        yield from (f"{path} {flag}" for flag in (*item.opts, *item.secondary_opts))
        yield from (f"{path} {item.opts[-1]} = {x}" for x in getattr(item.type, "choices", ()))
        yield from [f"{path} {item.opts[-1]} optional"] * (not item.required)
    for name, inner in getattr(command, "commands", {}).items():
        yield from of_command(f"{path} {name}", inner)


def of_algorithm(algorithm):
    yield (path := f"algorithm {algorithm.name()}")
    for item in algorithm.parameterDefinitions():
        yield f"{path} {item.name()} takes {item.type()}"
        if item.type() == "enum":
            yield from (f"{path} {item.name()} = {option}" for option in item.options())
    for item in algorithm.outputDefinitions():
        yield f"{path} {item.name()} gives {item.type()}"


def of_kind(path, kind):
    if isinstance(kind, Block):
        for key, about in settings_of(kind.cls).items():
            yield f"{path} {key}"
            yield from of_kind(f"{path} {key}", about.kind)
    elif isinstance(kind, Variants):
        for name, block in kind.types.items():
            yield f"{path} ({name})"
            yield from of_kind(f"{path} ({name})", Block(block))
    else:
        yield from (f"{path} = {option}" for option in getattr(kind, "options", ()))
        parts = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        for inner in (getattr(kind, part.name) for part in parts):
            yield from of_kind(path, inner) if isinstance(inner, Kind) else ()


def current():
    facts = {*of_python(), *of_command("command patchmill", cli)}
    facts |= {f"command patchmill export --format = {name}" for name in FORMATS}
    facts |= {*of_kind("recipe", Block(Recipe)), *of_kind("request", Block(Request))}
    for name, task in TASKS.items():
        facts |= {*of_kind(f"recipe {name}", Block(task.options_class))}
    return facts.union(*(of_algorithm(kind().create()) for group in GROUPS for kind in group))


def pinned():
    return set(PINNED.read_text("utf-8").splitlines())


if __name__ == "__main__":
    new = current() - pinned()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | new)), "utf-8")
    print(f"{len(new)} added")

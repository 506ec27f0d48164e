"""Messages whose remedy depends on the front end that shows them.

A remedy is a flag on the command line, a parameter in Processing and a button in the dock. The
core puts all these wordings in one `Message`, and each front end picks its own with `text_for`.

Combine messages with `+` or `join_messages`, which keep all the wordings, as does `str(error)`.
An f-string returns a plain string, which has only the wording for the Python API.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto


class FrontEnd(Enum):
    PYTHON = auto()
    COMMAND_LINE = auto()
    ALGORITHM = auto()
    RECIPE_ALGORITHM = auto()  # patchmill:generate, whose settings are keys in a file
    DOCK = auto()


class Message(str):
    """A string with one wording per front end. As a plain str, it is the Python API's wording."""

    wordings: dict[FrontEnd, str]

    def __add__(self, other: str) -> str:
        return join_messages("", [self, other])

    def __radd__(self, other: str) -> str:
        return join_messages("", [other, self])

    def __str__(self) -> str:
        return self


def text_for(text: str | Exception, front_end: FrontEnd) -> str:
    """Return a message or an error as the plain string that `front_end` shows."""
    text = str(text)
    return text.wordings[front_end] if isinstance(text, Message) else text


def remedy(
    *,
    cli: str,
    algorithm: str,
    python: str | None = None,
    recipe_algorithm: str | None = None,
    dock: str | None = None,
) -> str:
    """Build a Message from the wording for each front end.

    `python` defaults to `cli`. `recipe_algorithm` and `dock` default to `algorithm`.
    """
    wordings = {
        FrontEnd.PYTHON: cli if python is None else python,
        FrontEnd.COMMAND_LINE: cli,
        FrontEnd.ALGORITHM: algorithm,
        FrontEnd.RECIPE_ALGORITHM: algorithm if recipe_algorithm is None else recipe_algorithm,
        FrontEnd.DOCK: algorithm if dock is None else dock,
    }
    return _message(wordings.__getitem__)


def setting_name(key: str, *, dock: str, parameter: str | None = None) -> str:
    """Name a setting by its recipe key, its Processing parameter or its label in the dock.

    In Processing, a setting without its own parameter is given as YAML in SETTINGS.
    """
    block, _, name = key.partition(".")
    in_settings = f"{{{block}: {{{name}: ...}}}} in SETTINGS"
    return remedy(cli=key, recipe_algorithm=key, algorithm=parameter or in_settings, dock=dock)


def tool_name(command: str, algorithm_title: str) -> str:
    """Name a tool by its `patchmill` command, or by the title of its algorithm."""
    return remedy(cli=f"`patchmill {command}`", algorithm=f"the algorithm '{algorithm_title}'")


def crs_remedy(block: str | None) -> str:
    """Say how to set an input's CRS. `block` is its recipe block, if that has a `crs` key."""
    in_recipe = f"Set {block}.crs in the recipe." if block else "Save the file with its true CRS."
    on_layer = "Set the layer's true CRS"
    in_settings = f", or {{{block}: {{crs: ...}}}} in SETTINGS." if block else "."
    return remedy(
        cli=in_recipe,
        recipe_algorithm=in_recipe,
        algorithm=on_layer + in_settings,
        dock=f"{on_layer}.",
    )


def pip_remedy(requirements: str) -> str:
    """Say how to install packages. QGIS must keep its NumPy, which pip might else replace."""
    from numpy import __version__ as numpy_version

    command = f"pip install {requirements}"
    return remedy(
        cli=f"Run `{command}`.",
        algorithm=f"Run `{command} numpy=={numpy_version}` with the Python that QGIS uses.",
    )


def join_messages(separator: str, parts: Iterable[str]) -> str:
    """Join like `str.join`, but keep every wording."""
    texts = list(parts)
    return _message(lambda front_end: separator.join(text_for(text, front_end) for text in texts))


def map_message(function: Callable[[str], str], text: str) -> str:
    """Apply a function to every wording."""
    if not isinstance(text, Message):
        return function(text)
    return _message(lambda front_end: function(text_for(text, front_end)))


def other_wordings(text: str) -> dict[str, str]:
    """Return the wordings that differ from a message's plain text, by front end, for storing."""
    wordings = {front_end.name.lower(): text_for(text, front_end) for front_end in FrontEnd}
    return {name: wording for name, wording in wordings.items() if wording != text}


def with_wordings(text: str, wordings: Mapping[str, str]) -> str:
    """Rebuild a message from its plain text and its `other_wordings`."""
    return _message(lambda front_end: wordings.get(front_end.name.lower(), text))


def _message(wording_for: Callable[[FrontEnd], str]) -> str:
    """Return a Message, or a plain string if all wordings are the same."""
    wordings = {front_end: wording_for(front_end) for front_end in FrontEnd}
    if len(set(wordings.values())) == 1:
        return wordings[FrontEnd.PYTHON]
    message = Message(wordings[FrontEnd.PYTHON])
    message.wordings = wordings
    return message


# Remedies that several modules use.
UPDATE_OPTION = remedy(
    cli="--update", python="update=True", algorithm="IF_EXISTS=update", dock="Run"
)
OVERWRITE_OPTION = remedy(
    cli="--overwrite",
    python="overwrite=True",
    algorithm="IF_EXISTS=overwrite",
    dock="'Make the Dataset Anew'",
)
FORCED_UPDATE_OPTION = remedy(
    cli="--update --overwrite",
    python="update=True, overwrite=True",
    algorithm="IF_EXISTS=update_overwrite",
    dock="'Remove Them'",
)
RUN_UPDATE = _message(
    lambda front_end: (
        "click Run."
        if front_end is FrontEnd.DOCK
        else f"run the job with {text_for(UPDATE_OPTION, front_end)}."
    )
)
WRITE_CHECKSUMS = remedy(
    cli="`patchmill verify --write-checksums`.",
    algorithm="WRITE_CHECKSUMS in the algorithm 'Verify'.",
)
CHECK_NETWORK = (
    remedy(cli="`patchmill doctor --network`", algorithm="'Check Network' in the Scenes tab")
    + " tests the connection."
)
YOLO_EXPORT = remedy(
    cli="`patchmill export --format yolo`",
    algorithm="An export as yolo",
    dock="'YOLO boxes' on the Export page",
)
FILES_AS_SITES = remedy(
    cli="`sites: files`",
    recipe_algorithm="`sites: files`",
    algorithm="FILES_AS=sites",
    dock="'Each is a site' under 'Several images'",
)
FEATURES_AS_SITES = setting_name(
    "sites.path", parameter="SITES", dock="sites, with 'Each feature is a site'"
)
RESOLUTION_SETTING = setting_name("grid.resolution", parameter="RESOLUTION", dock="'Pixel size'")
CLASSES_SETTING = setting_name("labels.classes", parameter="CLASSES", dock="the class table")
LINE_WIDTH = setting_name("labels.buffer.line", parameter="LINE_WIDTH", dock="'Line width'")
POINT_DIAMETER = setting_name(
    "labels.buffer.point", parameter="POINT_DIAMETER", dock="'Point diameter'"
)
POINT_BOX_SIZE = setting_name(
    "detection.point_box_size", parameter="POINT_BOX_SIZE", dock="'Box around points'"
)
WITHOUT_WIDTH = setting_name(
    "labels.without_width", parameter="WITHOUT_WIDTH", dock="'Lines and points without a width'"
)

"""Read and write YAML, with size limits and helpful errors for common typing mistakes."""

import re
from pathlib import Path
from typing import Any

import yaml

from ..errors import RecipeError
from .kinds import WINDOWS_PATH_HINT

MAX_BYTES = 2_000_000
MAX_NODES = 200_000  # counted with aliases expanded
MAX_DEPTH = 50
MERGE_TAG = "tag:yaml.org,2002:merge"
# YAML 1.1 reads these as booleans, octal or base-60 numbers; we keep them as text.
AMBIGUOUS_SCALAR = re.compile(r"yes|no|on|off|=|0\d+|\d+(:\d+)+|\d{4}-\d\d?-\d\d?.*", re.IGNORECASE)
NO_BREAK_SPACE = re.compile(r"^[ -]*(\w+:)?\xa0", re.MULTILINE)  # where YAML needs a plain space


class _Loader(yaml.SafeLoader):
    """A safe loader that limits size and depth, and keeps ambiguous scalars as text."""

    def __init__(self, text: bytes | str, name: str) -> None:
        super().__init__(text)
        self._name, self._depth, self._node_count = name, 0, 0
        if match := NO_BREAK_SPACE.search(self.buffer):
            line = self.buffer.count("\n", 0, match.end()) + 1
            raise RecipeError(
                f"{name}, line {line}: a no-break space, probably pasted from a web page. "
                "Replace it with a plain space."
            )

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Check the limits while parsing, so that the rest of a huge document is not read."""
        self._depth, self._node_count = self._depth + 1, self._node_count + 1
        if self._depth > MAX_DEPTH:
            raise RecipeError(f"{self._name} is nested too deeply: over {MAX_DEPTH} levels.")
        _check_size(self._name, nodes=self._node_count)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and AMBIGUOUS_SCALAR.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]


def read_settings_file(path: Path, noun: str) -> bytes:
    try:
        with path.open("rb") as handle:
            text = handle.read(MAX_BYTES + 1)
    except OSError as error:
        raise RecipeError(f"The {noun} {path} cannot be read: {error.strerror}.") from error
    _check_size(path.name, length=len(text))
    return text


def parse_yaml(text: bytes | str, name: str) -> Any:
    """Parse one YAML document. `name` identifies it in error messages."""
    _check_size(name, length=len(text))
    try:
        loader = _Loader(text, name)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root, name)
        return loader.construct_document(root)
    except yaml.reader.ReaderError as error:
        raise RecipeError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        mark, problem = error.problem_mark, error.problem or ""
        hint = ""
        if "escape" in problem:
            hint = WINDOWS_PATH_HINT
        elif "\\t" in problem:
            hint = " Indent with spaces, not tabs."
        line = f", line {mark.line + 1}" if mark else ""
        raise RecipeError(f"{name}{line}: not valid YAML: {problem}.{hint}") from error
    except (RecursionError, ValueError, LookupError, AttributeError) as error:  # e.g. `!!bool 3`
        raise RecipeError(f"{name} holds a malformed value.") from error


def to_yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=100)


def _check_size(name: str, *, length: int = 0, nodes: int = 0) -> None:
    if length > MAX_BYTES:
        raise RecipeError(f"{name} holds more than {MAX_BYTES:,} bytes. Is it the right file?")
    if nodes > MAX_NODES:
        raise RecipeError(f"{name} holds more than {MAX_NODES:,} values, aliases included.")


def _check_nodes(root: yaml.Node, name: str) -> None:
    """Check the size with aliases expanded, and that no mapping repeats a key."""
    stack, count, length = [root], 0, 0
    while stack:
        node = stack.pop()
        if isinstance(node, yaml.SequenceNode):
            children = node.value
        elif isinstance(node, yaml.MappingNode):
            _check_unique_keys(node, name)
            children = [child for pair in node.value for child in pair]
        else:
            children, length = [], length + len(node.value)
        count += len(children)
        _check_size(name, length=length, nodes=count)
        stack.extend(children)


def _check_unique_keys(node: yaml.MappingNode, name: str) -> None:
    keys = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != MERGE_TAG:
            if key.value in keys:
                line = key.start_mark.line + 1
                raise RecipeError(f"{name}, line {line}: the key '{key.value}' is given twice.")
            keys.add(key.value)

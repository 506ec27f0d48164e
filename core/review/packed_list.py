"""A list of JSON values that the garbage collector does not have to visit."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..formats.json_schema import compact_json

BATCH_SIZE = 64


class PackedList(Sequence[Any]):
    """Holds JSON values in a few strings, and decodes them on access.

    A full garbage collection visits every dict and list in the process. With the entries of a
    large dataset in memory, each collection would freeze QGIS for a quarter of a second.
    """

    def __init__(self, items: Sequence[Any]) -> None:
        self._length = len(items)
        starts = range(0, len(items), BATCH_SIZE)
        self._batches = [compact_json(items[start : start + BATCH_SIZE]) for start in starts]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        position = range(self._length)[index]
        if isinstance(position, range):
            return [self[n] for n in position]
        batch, offset = divmod(position, BATCH_SIZE)
        return json.loads(self._batches[batch])[offset]

    def __iter__(self) -> Iterator[Any]:
        for batch in self._batches:
            yield from json.loads(batch)

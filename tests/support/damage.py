"""Seeded damage to a JSON or YAML document: one value at a time, and then examples bytes."""

import copy
import json
import math
import os
import random
import traceback
from functools import reduce
from operator import getitem

from patchmill import core

SCALE = float(os.environ.get("PATCHMILL_TEST_DAMAGE", "1"))  # times the usual number of cases
DELETED, HUGE, LONE_SURROGATE, LONG = object(), 10**400, "\ud800", "x" * 5000
# No text here can name another host, or a path outside the test's folder.
BAD_VALUES = (
    *(DELETED, None, True, 0, -1, 0.5, 1e-300, 1e300, 2**63, HUGE, math.nan, math.inf),
    *("", "x", "a\0b", LONE_SURROGATE, LONG, "9999-12-31", "[", "²"),
    *([], [None], [[]], ["x"], [0] * 6, {}, {"x": None}, {"1": {}}),
)
# Tried every time, by the end of their path: each needs a check of examples own.
ALWAYS_TRIED = {
    ("imagery", "crs"): LONE_SURROGATE,
    ("labels", "path"): LONG,
    ("basis", "labels"): HUGE,
    ("progress", "chunks"): None,
    ("split", "strategy"): LONE_SURROGATE,
    ("labels", 0): HUGE,
    ("settings",): HUGE,
    ("patchmill",): None,
    ("validFraction",): HUGE,
    ("aoi", "resolutionM"): DELETED,
    (0, "id"): LONE_SURROGATE,
}


def key_paths(value, path=()):
    """Yield the path of every value. Only the first item of a list is visited."""
    is_list = isinstance(value, list)
    for key in range(len(value))[:1] if is_list else value if isinstance(value, dict) else ():
        yield (*path, key)
        yield from key_paths(value[key], (*path, key))


def damaged(document, count, dump=json.dumps):
    """Yield a description of each damage, and the damaged file's bytes."""
    rng = random.Random(0)
    cases = [(path, bad_value) for path in key_paths(document) for bad_value in BAD_VALUES]
    count = min(int(count * SCALE), len(cases))
    chosen = [
        (path, bad_value)
        for path, bad_value in cases
        if ALWAYS_TRIED.get(path[-2:], ...) is bad_value
    ]
    for path, bad_value in chosen + rng.sample(cases, count):
        changed = copy.deepcopy(document)
        parent = reduce(getitem, path[:-1], changed)
        if bad_value is DELETED:
            del parent[path[-1]]
        else:
            parent[path[-1]] = bad_value
        yield (
            f"{path} = {'gone' if bad_value is DELETED else ascii(bad_value)[:20]}",
            dump(changed).encode(),
        )
    intact = dump(document).encode()
    for _ in range(count // 20):
        at = rng.randrange(len(intact))
        yield f"cut at byte {at}", intact[:at]
        yield f"byte {at} corrupted", intact[:at] + b"\xff" + intact[at + 1 :]
    yield "deep", b"[" * 100_000


def assert_only_clear_errors(cases, *readers):
    """Check that each reader accepts a file's bytes or raises a PatchmillError."""
    crashes, refusals = {}, 0
    for description, content in cases:
        for read in readers:
            try:
                read(content)
            except core.PatchmillError:
                refusals += 1
            except Exception as error:  # noqa: BLE001 (all are reported together)
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "patchmill/core" in frame.filename][-1]
                where = f"{last.filename.rpartition('/core/')[2]}:{last.lineno}"
                crashes.setdefault(f"{where} {type(error).__name__}", []).append(description)
    assert not crashes, "\n".join(
        f"{where}: {examples[:3]}" for where, examples in sorted(crashes.items())
    )
    assert refusals

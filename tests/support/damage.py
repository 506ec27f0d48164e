"""Seeded damage to a JSON or YAML document: one value at a time, and then its bytes."""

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
GONE, HUGE, HALF_A_CHARACTER, LONG = object(), 10**400, "\ud800", "x" * 5000
# No text here can name another host, or a path outside the test's folder.
ODD = (
    *(GONE, None, True, 0, -1, 0.5, 1e-300, 1e300, 2**63, HUGE, math.nan, math.inf),
    *("", "x", "a\0b", HALF_A_CHARACTER, LONG, "9999-12-31", "[", "²"),
    *([], [None], [[]], ["x"], [0] * 6, {}, {"x": None}, {"1": {}}),
)
# Tried every time, by the end of their path: each needs a check of its own.
HARD = {
    ("imagery", "crs"): HALF_A_CHARACTER,
    ("labels", "path"): LONG,
    ("basis", "labels"): HUGE,
    ("progress", "chunks"): None,
    ("split", "strategy"): HALF_A_CHARACTER,
    ("labels", 0): HUGE,
    ("settings",): HUGE,
    ("patchmill",): None,
    ("validFraction",): HUGE,
    ("aoi", "resolutionM"): GONE,
    (0, "id"): HALF_A_CHARACTER,
}


def places(value, path=()):
    """Of a list, the first item stands for all."""
    is_list = isinstance(value, list)
    for key in range(len(value))[:1] if is_list else value if isinstance(value, dict) else ():
        yield (*path, key)
        yield from places(value[key], (*path, key))


def damaged(document, count, dump=json.dumps):
    """Yield what was done, and the file's bytes."""
    chance = random.Random(0)
    cases = [(path, odd) for path in places(document) for odd in ODD]
    count = min(int(count * SCALE), len(cases))
    chosen = [(path, odd) for path, odd in cases if HARD.get(path[-2:], ...) is odd]
    for path, odd in chosen + chance.sample(cases, count):
        changed = copy.deepcopy(document)
        parent = reduce(getitem, path[:-1], changed)
        if odd is GONE:
            del parent[path[-1]]
        else:
            parent[path[-1]] = odd
        yield f"{path} = {'gone' if odd is GONE else ascii(odd)[:20]}", dump(changed).encode()
    whole = dump(document).encode()
    for _ in range(count // 20):
        at = chance.randrange(len(whole))
        yield f"cut at byte {at}", whole[:at]
        yield f"byte {at} spoilt", whole[:at] + b"\xff" + whole[at + 1 :]
    yield "deep", b"[" * 100_000


def assert_only_clear_errors(cases, *readers):
    """Each reader takes a file's bytes, and either copes or raises one of our errors."""
    crashes, refusals = {}, 0
    for what, content in cases:
        for read in readers:
            try:
                read(content)
            except core.PatchmillError:
                refusals += 1
            except Exception as error:  # noqa: BLE001 (all are reported together)
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "patchmill/core" in frame.filename][-1]
                where = f"{last.filename.rpartition('/core/')[2]}:{last.lineno}"
                crashes.setdefault(f"{where} {type(error).__name__}", []).append(what)
    assert not crashes, "\n".join(f"{where}: {its[:3]}" for where, its in sorted(crashes.items()))
    assert refusals

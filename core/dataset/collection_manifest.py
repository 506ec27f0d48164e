"""collection.json: which datasets a collection refers to, and what must stay as sites are added."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .. import files
from ..errors import DatasetError
from ..formats.json_schema import (
    INTEGER,
    OBJECT,
    TEXT,
    Rule,
    check_object,
    in_range,
    list_of,
    optional,
)
from .manifest import COLLECTION_NAME, check_version, read_json
from .split_lists import SPLITS

COLLECTION_FORMAT = 2  # in 1, the sites' splits and values were not compared
SITE_SPLIT_KEYS = ("test_ratio", "val_ratio", "seed")
SITE_SEPARATOR = "__"  # between a site's name, which never holds it, and the name of a patch
SITE_NAME = re.compile(r"[^\W_]+(?:[-_][^\W_]+)*")
SHARE = in_range(0, 1, int, float)
RULES: dict[str, Rule] = {
    "classes": lambda value: (
        OBJECT(value)
        and all(INTEGER(number) and number > 0 for number in value.values())
        and len(set(value.values())) == len(value)
    ),
    "ignore_index": optional(in_range(1, 255, int)),
    "dealing": optional(
        lambda value: (
            OBJECT(value)
            and set(value) == set(SITE_SPLIT_KEYS)
            and SHARE(value["test_ratio"])
            and SHARE(value["val_ratio"])
            and INTEGER(value["seed"])
        )
    ),
    "sites": lambda value: list_of(OBJECT)(value) and len(value) > 0,
}
SITE_RULES: dict[str, Rule] = {
    "name": lambda value: TEXT(value) and bool(SITE_NAME.fullmatch(value)),
    "path": lambda value: TEXT(value) and "\0" not in value,
    "split": lambda value: value in (None, *SPLITS),
}


@dataclass(frozen=True)
class SiteEntry:
    name: str
    path: str  # from the collection's folder
    split: str | None = None  # of the whole site; None leaves it to the site's own lists

    def folder(self, collection: Path) -> Path:
        return Path(os.path.normpath(collection.resolve() / self.path))


@dataclass
class CollectionManifest:
    format: int = COLLECTION_FORMAT
    classes: dict[str, int] = field(default_factory=dict)
    ignore_index: int | None = None
    dealing: dict[str, Any] | None = None  # how whole sites are dealt; None if splits are kept
    sites: list[SiteEntry] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> CollectionManifest:
        path = folder / COLLECTION_NAME
        document = read_json(path)
        if not isinstance(document, dict) or "sites" not in document:
            raise DatasetError(f"{path} does not describe a collection of datasets.")
        check_version(path, document.get("format"), COLLECTION_FORMAT)

        def checked(block: Any, rules: dict[str, Rule], where: str = "") -> dict[str, Any]:
            check_object(path, block, rules, where)
            return {key: block.get(key) for key in rules}

        values = checked(document, RULES)
        blocks = enumerate(values.pop("sites"))
        sites = [SiteEntry(**checked(block, SITE_RULES, f"sites[{n}].")) for n, block in blocks]
        if len({site.name.casefold() for site in sites}) < len(sites):
            raise DatasetError(f"{path} is damaged: two sites have the same name.")
        if values["ignore_index"] in values["classes"].values():
            raise DatasetError(f"{path} is damaged: its ignore_index is the ID of a class.")
        return cls(document["format"], **values, sites=sites)

    def save(self, folder: Path) -> None:
        text = json.dumps(asdict(self), indent=2, ensure_ascii=False)
        files.write_atomic(folder / COLLECTION_NAME, text + "\n", durable=True)

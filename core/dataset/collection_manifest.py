"""collection.json: the sites of a collection, and the classes and splits that they share.

A collection joins several datasets, called its sites, without copying them.
"""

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
    SIZE,
    TEXT,
    Rule,
    check_object,
    check_version,
    in_range,
    list_of,
    map_of,
    object_with,
    optional,
    read_json,
)
from .manifest import COLLECTION_NAME
from .split_lists import SPLITS

COLLECTION_FORMAT = 2  # format 1 was written without comparing sites' splits and pixel values
SITE_SPLIT_KEYS = ("test_ratio", "val_ratio", "seed")
STORED_KEYS = {"split_options": "dealing"}  # the JSON key, where it differs from the field name
SITE_SEPARATOR = "__"  # between a site's name, which never contains it, and a patch's name
SITE_NAME = re.compile(r"[^\W_]+(?:[-_][^\W_]+)*")
RATIO = in_range(0, 1, int, float)
SITE_SPLIT = object_with({"test_ratio": RATIO, "val_ratio": RATIO, "seed": INTEGER})
COLLECTION_RULES: dict[str, Rule] = {
    "classes": lambda value: map_of(SIZE)(value) and len(set(value.values())) == len(value),
    "ignore_index": optional(in_range(1, 255, int)),
    "dealing": optional(lambda value: SITE_SPLIT(value) and len(value) == len(SITE_SPLIT_KEYS)),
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
    path: str  # relative to the collection's folder
    split: str | None = None  # of the whole site; None if the site's own split lists apply

    def folder(self, collection: Path) -> Path:
        return Path(os.path.normpath(collection.resolve() / self.path))


@dataclass
class CollectionManifest:
    """The content of collection.json."""

    format: int = COLLECTION_FORMAT
    classes: dict[str, int] = field(default_factory=dict)
    ignore_index: int | None = None
    split_options: dict[str, Any] | None = None  # set if whole sites are assigned to splits
    sites: list[SiteEntry] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> CollectionManifest:
        path = folder / COLLECTION_NAME
        document = read_json(path)
        if not isinstance(document, dict) or "sites" not in document:
            raise DatasetError(f"{path} does not describe a collection of datasets.")
        check_version(path, document.get("format"), COLLECTION_FORMAT)

        def read_fields(value: Any, rules: dict[str, Rule], prefix: str = "") -> dict[str, Any]:
            check_object(path, value, rules, prefix)
            return {key: value.get(key) for key in rules}

        values = read_fields(document, COLLECTION_RULES)
        sites = [
            SiteEntry(**read_fields(site, SITE_RULES, f"sites[{index}]."))
            for index, site in enumerate(values.pop("sites"))
        ]
        if len({site.name.casefold() for site in sites}) < len(sites):
            raise DatasetError(f"{path} is damaged: two sites have the same name.")
        if values["ignore_index"] in values["classes"].values():
            raise DatasetError(f"{path} is damaged: its ignore_index is the ID of a class.")
        options = values.pop("dealing")
        return cls(document["format"], **values, split_options=options, sites=sites)

    def save(self, folder: Path) -> None:
        document = {STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}
        text = json.dumps(document, indent=2, ensure_ascii=False)
        files.write_atomic(folder / COLLECTION_NAME, text + "\n", durable=True)

"""collection.json: the sites of a collection, and the classes and splits that they share.

A collection joins several datasets, called its sites. `merge` makes one from existing datasets, and
a recipe with `sites` makes one that holds its sites.
"""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from .. import files
from ..errors import DatasetError
from ..formats.json_schema import (
    COUNT,
    INTEGER,
    NUMBER,
    OBJECT,
    SIZE,
    TEXT,
    Rule,
    check_object,
    check_version,
    in_range,
    list_of,
    malformed,
    map_of,
    object_with,
    of_type,
    optional,
    read_json,
)
from ..remedies import other_wordings, with_wordings
from .manifest import COLLECTION_NAME
from .site_names import is_safe_name
from .split_lists import DEFAULT_LABELED_RATIOS, SPLITS

COLLECTION_FORMAT = 2  # format 1 was written without comparing sites' splits and pixel values
STORED_KEYS = {"split_options": "dealing"}  # the JSON key, where it differs from the field name
SITE_SEPARATOR = "__"  # between a site's name, which never contains it, and a patch's name
RATIO = in_range(0, 1, int, float)
# The settings of a split that apply to whole sites. Those with a default are stored only if set.
SITE_SPLIT_DEFAULTS = {"gap": 0.0, "folds": None, "labeled_ratios": DEFAULT_LABELED_RATIOS}
SITE_SPLIT_RULES: dict[str, Rule] = {
    "test_ratio": RATIO,
    "val_ratio": RATIO,
    "seed": INTEGER,
    "gap": optional(in_range(0, 1e9, int, float)),
    "folds": optional(in_range(2, 50, int)),
    "labeled_ratios": optional(list_of(RATIO)),
}
SITE_SPLIT_KEYS = tuple(SITE_SPLIT_RULES)
COLLECTION_RULES: dict[str, Rule] = {
    "classes": lambda value: map_of(SIZE)(value) and len(set(value.values())) == len(value),
    "ignore_index": optional(in_range(1, 255, int)),
    "dealing": optional(lambda value: OBJECT(value) and value.keys() <= SITE_SPLIT_RULES.keys()),
    "sites": list_of(OBJECT),
    "failed": optional(list_of(OBJECT)),
    "job": optional(OBJECT),
}
SITE_RULES: dict[str, Rule] = {
    "name": lambda value: TEXT(value) and is_safe_name(value),
    "path": lambda value: TEXT(value) and "\0" not in value,
    "split": lambda value: value in (None, *SPLITS),
    "fold": optional(COUNT),
}
FAILED_RULES: dict[str, Rule] = {
    "name": SITE_RULES["name"],
    "reason": TEXT,
    "wordings": optional(map_of(TEXT)),
    "outline": optional(list_of(list_of(NUMBER, 2))),
    "split": SITE_RULES["split"],
    "fold": SITE_RULES["fold"],
}
STRETCH = object_with(dict.fromkeys(("percentiles", "min", "max"), list_of(NUMBER)))
JOB_RULES: dict[str, Rule] = {
    "complete": of_type(bool),
    "keys": map_of(TEXT),
    "stretch": map_of(STRETCH),
    "classes": map_of(object_with({"ids": map_of(INTEGER), "class_map": map_of(INTEGER)})),
    "split": optional(OBJECT),
}


@dataclass(frozen=True)
class SiteEntry:
    name: str
    path: str  # relative to the collection's folder
    split: str | None = None  # of the whole site; None if the site's own split lists apply
    fold: int | None = None  # the fold in which the whole site is val, counted from 0

    def folder(self, collection: Path) -> Path:
        return Path(os.path.normpath(collection.resolve() / self.path))


@dataclass(frozen=True)
class FailedSite:
    """A site of a recipe that gave no patches, and so has no dataset."""

    name: str
    reason: str  # its advice may have a wording for each front end
    outline: list[list[float]] | None = None  # a closed ring of longitudes and latitudes, if known
    split: str | None = None  # those that it had, and gets again if it returns
    fold: int | None = None

    @classmethod
    def from_json(cls, reason: str, wordings: Any, **fields: Any) -> FailedSite:
        return cls(reason=with_wordings(reason, wordings or {}), **fields)

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self) | {"wordings": other_wordings(self.reason) or None}
        return {key: v for key, v in fields.items() if v is not None or key == "outline"}


@dataclass(frozen=True)
class JobRecord:
    """What a recipe with `sites` chose for all of them, so that later runs keep it."""

    complete: bool = False
    keys: dict[str, str] = field(default_factory=dict)  # by site name; see `unique_names`
    stretch: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by source name
    classes: dict[str, dict[str, Any]] = field(default_factory=dict)  # by label block
    split: dict[str, Any] | None = None  # the recipe's split settings


@dataclass
class CollectionManifest:
    """The content of collection.json."""

    format: int = COLLECTION_FORMAT
    classes: dict[str, int] = field(default_factory=dict)
    ignore_index: int | None = None
    split_options: dict[str, Any] | None = None  # set if whole sites are assigned to splits
    sites: list[SiteEntry] = field(default_factory=list)
    failed: list[FailedSite] = field(default_factory=list)
    job: JobRecord | None = None  # None unless a recipe made the collection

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
        values["failed"] = [
            FailedSite.from_json(**read_fields(site, FAILED_RULES, f"failed[{index}]."))
            for index, site in enumerate(values["failed"] or ())
        ]
        if values["job"] is not None:
            values["job"] = JobRecord(**read_fields(values["job"], JOB_RULES, "job."))
        if (options := values.pop("dealing")) is not None:
            stored = read_fields(options, SITE_SPLIT_RULES, "dealing.")
            options = stored | {k: v for k, v in SITE_SPLIT_DEFAULTS.items() if stored[k] is None}
            options["labeled_ratios"] = tuple(options["labeled_ratios"])
        listing = cls(document["format"], **values, split_options=options, sites=sites)
        if listing.complete and not sites:
            raise malformed(path, "sites")
        return listing

    @property
    def complete(self) -> bool:
        return self.job is None or self.job.complete

    def require_complete(self, folder: Path) -> None:
        if not self.complete:
            raise DatasetError(f"{folder} is unfinished. Run the job that makes it again.")

    def clear_splits(self) -> None:
        """Take each site out of its split and fold, so that all are assigned anew."""
        self.sites = [replace(site, split=None, fold=None) for site in self.sites]
        self.failed = [replace(site, split=None, fold=None) for site in self.failed]

    def save(self, folder: Path) -> None:
        document = {STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}
        for key, default in SITE_SPLIT_DEFAULTS.items() if self.split_options else ():
            if document["dealing"][key] == default:
                del document["dealing"][key]
        for site in document["sites"]:
            if site["fold"] is None:
                del site["fold"]
        document["failed"] = [site.to_json() for site in self.failed]
        if self.job is None:
            del document["failed"], document["job"]
        text = json.dumps(document, indent=2, ensure_ascii=False)
        files.write_atomic(folder / COLLECTION_NAME, text + "\n", durable=True)

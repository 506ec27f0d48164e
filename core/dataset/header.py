"""The shape of our own additions to a manifest, on which a resume, an update and an audit rely."""

from typing import Any

from ..formats.json_schema import (
    COUNT,
    INTEGER,
    NUMBER,
    OBJECT,
    TEXT,
    Rule,
    in_range,
    is_safe_path,
    list_of,
    map_of,
    object_with,
    of_type,
    optional,
)

CLASS_IDS, WINDOW = map_of(in_range(0, 65_535, int)), list_of(INTEGER, 4)
LIMITS = list_of(of_type(int, float))
SKIPPED = map_of(object_with({"count": COUNT, "examples": list_of(TEXT)}))
NOTES = {
    "stretch": object_with({"min": LIMITS, "max": LIMITS}),
    "archive": object_with({"date": optional(TEXT)}),
}


def _complete(rules: dict[str, Rule]) -> Rule:
    """An object in which even a null is written out."""
    return lambda value: object_with(rules)(value) and rules.keys() <= value.keys()


def _is_gap(row: Any) -> bool:
    return type(row) is list and WINDOW(row[:4]) and list_of(TEXT, 1)(row[4:])


IMAGERY = {"rules": TEXT, "parts": map_of(WINDOW), "percentiles": optional(list_of(NUMBER))}
LABELS = {
    **dict.fromkeys(("ids", "class_map"), CLASS_IDS),
    "annotated": optional(list_of(optional(TEXT), 2)),
}
BASIS = {
    **dict.fromkeys(("rules", "anchors"), TEXT),
    "area_crs": optional(TEXT),
    "covered": WINDOW,
    "imagery": map_of(_complete(IMAGERY)),
    "labels": map_of(_complete(LABELS)),
}
LATER_BASIS = {"imagery_settings": TEXT, "is_grown": of_type(bool)}  # since format 2
OF_A_RUN: dict[str, Rule] = {
    "inputs": OBJECT,
    "folders": list_of(is_safe_path),
    "sources": map_of(object_with(NOTES, sparse=True)),
    "progress": object_with({"chunks": COUNT, "labelled": COUNT, "skipped": SKIPPED}),
}
OURS: dict[str, Rule] = {
    **OF_A_RUN,
    "basis": lambda value: _complete(BASIS)(value) and object_with(LATER_BASIS, sparse=True)(value),
    "skipped": SKIPPED,
    "earlier_classes": map_of(_complete(dict.fromkeys(("ids", "class_map"), CLASS_IDS))),
    "gaps": list_of(_is_gap),
    "credits": list_of(TEXT),
    **dict.fromkeys(("next_patch", "next_annotation"), COUNT),
}

"""Patchmill's version, read from metadata.txt."""

import configparser
from functools import cache
from pathlib import Path


@cache
def version() -> str:
    metadata = configparser.ConfigParser()
    metadata.read(Path(__file__).parents[1] / "metadata.txt", encoding="utf-8")
    return metadata["general"]["version"]

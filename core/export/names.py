"""Names for formats that cannot hold every character."""

import re
from collections.abc import Mapping
from typing import TypeVar

from .job import Export

Key = TypeVar("Key")

MAX_NAME_LENGTH = 60  # in characters of up to 4 bytes, where a file name has 255
# Windows refuses most of these; loaders pass over a folder that starts with "." or "__".
NOT_IN_FOLDER_NAMES = (
    r'(?i)[<>:"/\\|?*\x00-\x1f]|^[. ]|(?<=^_)_+|[. ]$|(?<=^con)$|(?<=^prn)$|(?<=^aux)$|(?<=^nul)$'
    r"|(?<=^com\d)$|(?<=^lpt\d)$"
)


def safe_class_names(
    export: Export, names: Mapping[Key, str], unfit: str, filler: str
) -> dict[Key, str]:
    """Replace what `unfit` matches. The results differ even where case is ignored."""
    fitted = {
        key: re.sub(unfit, filler, name[:MAX_NAME_LENGTH]) or filler for key, name in names.items()
    }
    taken: set[str] = set()
    for key in sorted(names, key=lambda key: fitted[key] != names[key]):
        start, number = fitted[key], 1
        while fitted[key].casefold() in taken:
            number += 1
            fitted[key] = f"{start}{filler}{number}"
        taken.add(fitted[key].casefold())
        if fitted[key] != names[key]:
            export.warn(f"The class {names[key]!r} is written {fitted[key]!r}.")
    return fitted

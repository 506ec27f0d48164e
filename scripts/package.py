"""Build the zip that QGIS's "Install from ZIP" takes.

The plugin repository also asks for an email address and three working links.
"""

from __future__ import annotations

import re
import sys
from argparse import ArgumentParser
from configparser import ConfigParser
from io import StringIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

ROOT = Path(__file__).resolve().parents[1]
CONTENTS = (
    "__init__.py",
    "metadata.txt",
    "LICENSE",
    "core/**/*.py",
    "plugin/**/*.py",
    "processing_provider/**/*.py",
    "ui/**/*.py",
    "resources/**/[!.]*",
)
LINK = r"https?://[^\s/]+\S*"
CONTACTS = {"email": r"[^\s@]+@[^\s@]+", "homepage": LINK, "repository": LINK, "tracker": LINK}


def build_zip(folder: Path, metadata: ConfigParser) -> Path:
    target = folder / f"patchmill-{metadata['general']['version']}.zip"
    paths = sorted(path for pattern in CONTENTS for path in ROOT.glob(pattern) if path.is_file())
    files = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in paths}
    metadata.write(text := StringIO(), space_around_delimiters=False)
    files["metadata.txt"] = text.getvalue().encode()
    folder.mkdir(parents=True, exist_ok=True)
    with ZipFile(target, "w") as archive:
        for name, content in files.items():
            # With a fixed date and mode, the same sources give the same zip.
            entry = ZipInfo(f"patchmill/{name}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, ZIP_DEFLATED)
    return target


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for key in CONTACTS:
        parser.add_argument(f"--{key}")
    arguments = parser.parse_args()

    metadata = ConfigParser()
    metadata.optionxform = str  # type: ignore[assignment,method-assign]  # keeps the case of keys
    metadata.read(ROOT / "metadata.txt", encoding="utf-8")
    for key, pattern in CONTACTS.items():
        if value := getattr(arguments, key):
            if not re.fullmatch(pattern, value):
                parser.error(f"--{key}: '{value}' is not a complete address.")
            metadata["general"][key] = value.replace("%", "%%")
    print(build_zip(arguments.folder, metadata))
    if missing := [f"--{key}" for key in CONTACTS if key not in metadata["general"]]:
        print(f"An upload to the plugin repository needs {', '.join(missing)}.", file=sys.stderr)


if __name__ == "__main__":
    main()

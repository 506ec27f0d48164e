"""The `card` command."""

from pathlib import Path

from ..contents.card import save_card
from ..contents.collection import Collection
from ..contents.renewal import describing
from ..dataset.manifest import CARD_NAME, inside
from ..errors import DatasetError


def write_card(folder: Path, *, force: bool) -> Path:
    Collection.open(folder)  # before the lock, which would create the folder
    path = inside(folder, CARD_NAME)
    if path.exists() and not force:
        raise DatasetError(f"{path} exists. Replace it with --force (in QGIS: FORCE).")
    with describing(folder) as dataset:
        save_card(dataset)
    return path

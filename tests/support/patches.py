"""The contents of a dataset's patches, independent of their names."""

from pathlib import Path

from support.comparing import pixels
from support.running import manifest, read_json


def contents(folder):
    """Return each patch's pixels, summary and objects, by its row and column."""
    objects = {}
    for path in folder.glob("annotations/objects/*.json"):
        objects |= read_json(path)["patches"]
    return {
        (entry["row"], entry["col"]): (
            [pixels(folder / path).tobytes() for path in entry["files"].values()],
            entry["summary"],
            [entry["patchmill"].get(key) for key in ("missing", "blanked")],
            objects.get(Path(next(iter(entry["files"].values()))).name),
        )
        for entry in manifest(folder)["patches"]
    }

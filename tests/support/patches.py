"""What the patches of a dataset hold, whatever they are called."""

from pathlib import Path

from support.comparing import pixels
from support.running import manifest, read_json


def contents(folder):
    """Return each patch's pixels, summary and objects, by its place in the grid."""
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

"""positions.json: where an export's images lie, so that annotations on them can be mapped."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from ..collection.collection import Collection
from ..errors import DatasetError
from ..formats.json_schema import compact_json, is_transform, read_json
from ..grid import Grid
from ..labels.classes import BACKGROUND
from ..tasks.base import Task
from ..tasks.registry import TASKS

POSITIONS_NAME = "positions.json"

# An object in a patch: a number from 1 that all pieces of its feature share, and its box's centre.
Piece = tuple[int, float, float]


@dataclass(frozen=True)
class Positions:
    """The place of each patch, and the dataset's classes. Empty for other images."""

    task: type[Task] | None = None
    classes: dict[int, str] = field(default_factory=dict)  # without background
    ignore_index: int | None = None
    grids: dict[str, Grid] = field(default_factory=dict)  # by file name without suffix
    coco_names: dict[int, str] = field(default_factory=dict)  # the same names, by COCO image ID
    pieces: dict[str, list[Piece]] = field(default_factory=dict)  # each patch's objects, in order

    @classmethod
    def of(cls, collection: Collection) -> Positions:
        """Describe all patches of a dataset or a collection, even the rejected ones."""
        grids, coco_names, pieces, coco_ids = {}, {}, {}, collection.coco_image_ids()
        features: dict[tuple[str, int], int] = {}  # by site and row in its snapshot
        for site in collection.sites:
            for patch in map(site.patch, site.manifest.entries):
                if (grid := patch.grid) and grid.window.area:
                    grids[patch.stem], coco_names[coco_ids[patch.name]] = grid, patch.stem
                rows, links, *_ = patch.objects()
                pieces[patch.stem] = [
                    (
                        features.setdefault((site.name, link[0]), len(features) + 1),
                        round(x + width / 2, 1),
                        round(y + height / 2, 1),
                    )
                    for (_, x, y, width, height, *_), link in zip(rows, links, strict=False)
                ]
        names = collection.model_classes
        classes = {number: name for number, name in names.items() if number != BACKGROUND}
        task = collection.sites[0].task
        return cls(task, classes, collection.ignore_index, grids, coco_names, pieces)

    @classmethod
    def load(cls, folder: Path) -> Positions:
        document, grids, coco_names, pieces = read_json(path := folder / POSITIONS_NAME), {}, {}, {}
        try:
            for item in document["patches"]:
                if not is_transform(item["transform"]):
                    raise ValueError(item["transform"])
                name, size = str(item["name"]), int(item["size"])
                grids[name] = Grid(str(item["crs"]), tuple(item["transform"]), size, size)
                coco_names[int(item["id"])] = name
                pieces[name] = [(int(n), float(x), float(y)) for n, x, y in item["objects"]]
            classes = {int(number): str(name) for number, name in document["classes"].items()}
            task = TASKS[document["task"]]
            return cls(task, classes, document["ignore_index"], grids, coco_names, pieces)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise DatasetError(f"{path} is damaged. Export the dataset again.") from error

    def to_json(self, names: set[str]) -> str:
        """Return the file's text, for the patches of these names."""
        patches = [
            {
                "name": name,
                "id": n,
                "crs": grid.crs,
                "transform": grid.transform,
                "size": grid.width,
                "objects": self.pieces[name],
            }
            for n, name in self.coco_names.items()
            if name in names and (grid := self.grids[name])
        ]
        header = {"task": self.task and self.task.name, "ignore_index": self.ignore_index}
        return compact_json(header | {"classes": self.classes, "patches": patches}) + "\n"

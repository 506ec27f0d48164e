"""Coordinate operations that are given as PROJ strings."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyproj
from pyproj import datadir, network
from pyproj.transformer import TransformerGroup

from .. import crs
from ..errors import InputError
from ..grid import Floats

GRID_FILES = re.compile(r"((?:grids|file)=)(\S+)")
DATUM_SHIFT = re.compile(r"grids=|file=|towgs84|helmert|molo|geogoffset|affine|horner|unavailable")


@dataclass(frozen=True)
class OperationStep:
    """One operation between two CRSs. Without a pipeline, PROJ chooses one for each point."""

    source: str
    target: str
    pipeline: str | None = None
    is_inverse: bool = False  # the pipeline goes from `target` to `source`
    grid_folders: tuple[str, ...] = ()  # searched for datum grids before PROJ's folders

    @property
    def inverse(self) -> "OperationStep":
        is_inverse = bool(self.pipeline) and not self.is_inverse
        return OperationStep(self.target, self.source, self.pipeline, is_inverse, self.grid_folders)

    @property
    def keeps_datum(self) -> bool:
        """Whether the operation is free of datum shifts."""
        definition = self.pipeline or crs.operation_definition(self.source, self.target)
        return not DATUM_SHIFT.search(definition)

    def __call__(self, xy: Floats) -> Floats:
        """Transform (n, 2) coordinates. Those that cannot be transformed become infinite."""
        if self.pipeline is None:
            return crs.project(xy, self.source, self.target)
        transformer = _transformer(self.pipeline, self.grid_folders)
        direction = "INVERSE" if self.is_inverse else "FORWARD"
        converted = crs.apply_transformer(transformer, xy, direction)
        if GRID_FILES.search(self.pipeline):
            # Beyond a datum grid's edge, QGIS lets PROJ choose another operation.
            failed = ~np.isfinite(converted).all(axis=1)
            converted[failed] = crs.project(xy[failed], self.source, self.target)
        return converted


@lru_cache(maxsize=64)
def default_operation(source: str, target: str) -> str | None:
    """Return the operation that QGIS uses by default: PROJ's first, regardless of area."""
    candidates = TransformerGroup(crs.parse(source), crs.parse(target), always_xy=True).transformers
    return candidates[0].to_proj4() if candidates else None


@lru_cache(maxsize=64)
def _transformer(pipeline: str, grid_folders: tuple[str, ...]) -> pyproj.Transformer:
    def with_grid_paths(match: re.Match[str]) -> str:
        paths = ",".join(_grid_path(name, grid_folders) for name in match[2].split(","))
        return f'{match[1]}"{paths}"' if " " in paths else match[1] + paths

    try:
        return pyproj.Transformer.from_pipeline(GRID_FILES.sub(with_grid_paths, pipeline))
    except pyproj.exceptions.ProjError as error:
        raise InputError(
            f"PROJ cannot use the coordinate operation '{pipeline}'. Check transform.operations."
        ) from error


def _grid_path(name: str, grid_folders: Sequence[str]) -> str:
    """Return a datum grid's path, or just its name if it is optional or PROJ may download it."""
    user_folder = datadir.get_user_data_dir()  # type: ignore[attr-defined]
    for folder in (*grid_folders, *datadir.get_data_dir().split(os.pathsep), user_folder):
        if (path := Path(folder, name.lstrip("@"))).is_file():
            return path.as_posix()
    can_download = network.is_network_enabled()  # type: ignore[attr-defined]
    if name.startswith("@") or name == "null" or can_download:
        return name
    raise InputError(
        f"The coordinate operation needs the datum grid {name}, which is not installed. Copy it "
        f"from QGIS's proj folder or from cdn.proj.org into {user_folder}."
    )

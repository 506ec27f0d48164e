"""The baseline's out-of-fold probabilities, as predictions."""

import zlib
from collections.abc import Mapping

import numpy as np

from ...baseline.folds import out_of_fold
from ...baseline.mosaic import channel_classes
from ...collection.sites import Site
from ...evaluation.ground import Ground
from ...evaluation.predictions import Prediction, Predictions
from ...grid import Array, Bools
from ...host import Host
from ...vector.shift import GroundShift

LEVELS = 50  # of a pixel's stored probability; few levels compress well


class OutOfFoldPredictions(Predictions):
    """Each place as scored by a model that has not seen it."""

    has_patch_probabilities = True

    def __init__(self, ground: Ground, shifts: Mapping[Site, GroundShift], host: Host) -> None:
        """`shifts` brings each site's labels onto its imagery."""
        super().__init__(ground)
        self._channels = [self.class_ids.index(n) for n in channel_classes(ground.collection)]
        self._of_pixels: dict[str, bytes] = {}
        self._of_patches: dict[str, Array] = {}  # not rounded, or the likeliest faults would tie
        in_pixels = {site.name: _rows_and_columns(shift) for site, shift in shifts.items() if shift}
        for patch, scores, _ in out_of_fold(ground.collection, host, in_pixels):
            if ground.task.has_patch_labels:
                self._of_patches[patch.name] = scores
            else:
                levels = np.rint(np.nan_to_num(scores) * LEVELS).astype(np.uint8)
                self._of_pixels[patch.name] = zlib.compress(levels.tobytes(), 1)

    def probabilities(self, index: int) -> tuple[Array, Bools]:
        scores, shape = self._scores(index), self.ground.windows[index].shape
        values = np.zeros((len(self.class_ids), *scores.shape[1:]), np.float32)
        values[self._channels] = scores
        pixels = np.broadcast_to(values, (len(values), *shape))
        return pixels, np.asarray(pixels.any(axis=0) | self.ground.task.has_patch_labels)

    def pixels(self, index: int) -> tuple[Array, Bools]:
        values, covered = self.probabilities(index)
        return np.take(self.class_ids, values.argmax(axis=0)), covered

    def objects(self, index: int) -> list[Prediction]:
        return []  # it scores pixels, and cannot tell neighbouring objects apart

    def _scores(self, index: int) -> Array:
        name, size = self.ground.patches[index].name, self.ground.size
        if name in self._of_patches:
            return self._of_patches[name][:, None, None]
        levels = np.frombuffer(zlib.decompress(self._of_pixels[name]), np.uint8)
        return levels.reshape(-1, size, size) / np.float32(LEVELS)


def _rows_and_columns(shift: GroundShift) -> tuple[int, int]:
    grid = shift.grid
    centre = np.array([[grid.width / 2, grid.height / 2]])
    ((cols, rows),) = grid.to_pixels(shift.apply(grid.to_world(centre))) - centre
    return round(rows), round(cols)

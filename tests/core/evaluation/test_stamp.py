"""Noticing that predictions have changed."""

import pytest
import shapely

from patchmill.core.evaluation.stamp import predictions_stamp
from support.inputs import noise, on_map, write_raster, write_vectors


def write_labels(folder, number):
    folder.mkdir(exist_ok=True)
    (folder / "a.txt").write_text("0 0.5 0.5 0.1 0.1\n" * number)


def write_layer(path, number):
    write_vectors(path, on_map([shapely.box(0, 0, 5, 5)] * number), kind=["house"] * number)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("map.tif", lambda path, number: write_raster(path, noise(number))),
        ("found.gpkg", write_layer),
        ("found.shp", write_layer),
        ("labels", write_labels),
    ],
)
def test_the_stamp_follows_the_predictions_alone(tmp_path, name, write):
    path = tmp_path / name
    assert predictions_stamp(path) is None
    write(path, 1)
    first = predictions_stamp(path)
    (path if path.is_dir() else tmp_path).joinpath("map.tif.aux.xml").write_text("<PAMDataset/>")
    assert predictions_stamp(path) == first
    write(path, 2)
    assert predictions_stamp(path) not in (first, None)

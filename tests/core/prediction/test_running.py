"""Progress, cancelling, resuming, clusters, and the user's files."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import shapely

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.prediction.run import predict
from support.cluster import Cluster
from support.inputs import noise, write_raster
from support.models import per_pixel, read_map, write_onnx
from support.processes import KILLED
from support.running import make
from support.server import Response
from support.tiles import TileServer, region, tile_at, write_tile_labels

SHAPE = 1100, 300
WINDOWS = 45 * 12
KILLED_RUN = """
import os, sys
from patchmill import core
from support.models import per_pixel
from support.processes import KILLED
from support.running import make
from support.server import Response
from support.tiles import TileServer, region, tile_at, write_tile_labels

def model(batch, calls=[]):
    calls.append(None)
    if len(calls) == 70:
        os.kill(os.getpid(), abs(KILLED))
    return per_pixel(4)(batch)

core.predict(sys.argv[1], model, "map.tif", "tall.tif", scores=True)
"""


@pytest.fixture
def tall(folder, roofs, monkeypatch):
    write_raster(folder / "tall.tif", noise(shape=SHAPE))
    monkeypatch.setenv("PATCHMILL_WORKERS", "1")
    return roofs


def counting(function, windows):
    def model(batch):
        windows.append(len(batch))
        return function(batch)

    return model


def test_a_killed_run_resumes_to_the_same_bytes(folder, tall, monkeypatch):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, tall], env=environment, check=False)
    assert killed.returncode == KILLED
    assert not (folder / "map.tif").exists()
    model = counting(per_pixel(4), windows := [])
    result = core.predict(tall, model, "map.tif", "tall.tif", scores=True)
    assert result.lines[0] == "Resumed an interrupted prediction."
    assert sum(windows) < 0.6 * WINDOWS
    monkeypatch.setenv("PATCHMILL_WORKERS", "3")
    core.predict(tall, model, "whole.tif", "tall.tif", scores=True)
    assert (folder / "map.tif").read_bytes() == (folder / "whole.tif").read_bytes()
    assert not list(folder.glob(".*"))


class CancelsHalfway(Host):
    cancelled_at = None

    def progress(self, done, total, seconds_left, unit="patches"):
        assert (unit, done < total) == ("windows", True)
        if done > total / 2:
            self.cancelled_at = self.cancelled_at or time.monotonic()

    def is_cancelled(self):
        return self.cancelled_at is not None


@pytest.mark.parametrize("change", ["model", "imagery", "overlap"])
def test_a_cancelled_run_is_not_resumed_by_another_job(folder, tall, change):
    def slow(batch):
        time.sleep(0.005)
        return per_pixel(4)(batch)

    host, out = CancelsHalfway(), folder / "map.tif"
    with pytest.raises(core.CancelledError):
        predict(tall, counting(slow, []), out, {}, host, imagery="tall.tif")
    assert time.monotonic() - host.cancelled_at < 2
    assert list(folder.glob(".map.tif.partial/*/*"))
    image, sign = noise(shape=SHAPE), -1 if change == "model" else 1
    if change == "imagery":
        image[:, 3, 3] = 1
        write_raster(folder / "tall.tif", image)
    model = counting(lambda batch: sign * per_pixel(4)(batch), [])
    result = core.predict(tall, model, out, "tall.tif", overlap=0 if change == "overlap" else 0.5)
    assert len(result.lines) == 1
    assert (read_map(out)[0] == model(image[None])[0].argmax(axis=0)).mean() > 0.9999


def test_no_file_is_replaced_unasked_and_no_input_at_all(folder, roofs):
    (folder / "mine.tif").write_text("my work")
    (folder / "mine.tif.ovr").write_text("its overviews")
    with pytest.raises(core.DatasetError, match=r"already exists.*overwrite=True"):
        core.predict(roofs, per_pixel(4), "mine.tif")
    with pytest.raises(core.InputError):
        core.predict(roofs, per_pixel(2), "mine.tif", overwrite=True)
    assert (folder / "mine.tif").read_text() == "my work"
    core.predict(roofs, per_pixel(4), "mine.tif", overwrite=True)
    assert sorted(path.name for path in folder.glob("mine*")) == ["mine.tif", "mine.tif.aux.xml"]
    for name in ("rgb.tif", "later.tif", "segmentation.gpkg", next(roofs.glob("snapshot/*.gpkg"))):
        with pytest.raises(core.RecipeError, match="is one of the inputs"):
            core.predict(roofs, per_pixel(4), name, "later.tif", overwrite=True)
    with pytest.raises(core.RecipeError, match=r"must end in \.tif"):
        core.predict(roofs, per_pixel(4), "map.shp")


def test_a_cluster_gives_the_same_bytes(folder, tall):
    def function(batch):
        return np.eye(4)[batch[:, 0] // 64].transpose(0, 3, 1, 2)

    pytest.importorskip("distributed")
    cluster = Cluster(folder)
    try:
        address = cluster.with_two_workers().address
        for model in (function, write_onnx(folder / "m.onnx", normalize="unit")):
            for name, scheduler in (("here.tif", None), ("there.tif", address)):
                core.predict(tall, model, name, "tall.tif", overwrite=True, scheduler=scheduler)
            assert (folder / "here.tif").read_bytes() == (folder / "there.tif").read_bytes()
    finally:
        cluster.close()


def test_web_tiles_that_fail_stop_the_run_and_absent_ones_stay_missing(folder, monkeypatch):
    write_tile_labels(folder / "l.gpkg", [shapely.box(10, 10, 60, 60)])
    with TileServer() as server:
        monkeypatch.setenv("PATCHMILL_URL_TEMPLATE", server.template)
        keys = {"imagery": server.imagery(cache=False), "region": region(1, 1, 127, 127)}
        data = make(folder, labels={"path": "l.gpkg"}, sampler={"patch_size": 64}, **keys).folder
        arguments = data, per_pixel(2), "map.tif", None, region(1, 1, 767, 255)
        server.fail(tile_at(1, 0), Response(404))
        server.fail(tile_at(2, 0), Response(400))
        with pytest.raises(core.ServiceError, match=r"400.*can be run again"):
            core.predict(*arguments)
        is_missing = (
            read_map(core.predict(*arguments[:3], {"policy": "ignore"}, arguments[4])) == 255
        )
    assert is_missing[0].mean(axis=0)[[100, 400, 700]].tolist() == [0, 1, 1]

"""Write this version's dataset, archive and project, which later ones must keep accepting.

Run once for a release, on the oldest QGIS, so that all can read the project:
`PATCHMILL_ENV=system scripts/run python tests/released/record.py`
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from patchmill.core.version import version
from support.desktop import in_desktop
from support.inputs import box, noise, write_raster, write_vectors
from support.running import patchmill
from support.scenes import CLEAR, CLOUD, corners, pixels, sentinel, uniform_sentinel
from support.stac_server import StacServer


def build_and_save(analyst, _, job):
    analyst.project.write(str(job / "project.qgs"))
    analyst.add(job / "image.tif", job / "labels.geojson")
    analyst.open_dock()
    analyst.settle()
    analyst.set(analyst.build.form, sampler__patch_size=16, output=str(job / "dataset"))
    analyst.answer("everywhere")
    analyst.run()
    assert analyst.project.write()


def record(scratch):
    job = scratch / "job"
    write_raster(job / "image.tif", noise(shape=(32, 64)))
    shapes = [box(left, 4, left + 9, 27) for left in (3, 19, 35, 51)]
    write_vectors(job / "labels.geojson", shapes, kind=["house", "shed"] * 2)
    in_desktop(__file__, "build_and_save", scratch, job)
    decisions = ("--reject", "patch_0000001", "--move", "patch_0000002", "--to", "test")
    patchmill("review", job / "dataset", *decisions)
    with StacServer(scratch) as stac:
        sentinel(stac, "2023-08-01", side=64)
        output = {"encoding": "native", "qa_band": True}
        options = {"stac_url": stac.stub_catalogue}
        area = corners(pixels(10, 10, 40, 40))
        fetched = stac.fetch("archive", aoi=area, output=output, provider_options=options)
        shutil.move(fetched.folder, job)
        scl = np.where(np.arange(64)[:, None] < 20, CLOUD, CLEAR)
        stac.items.clear()
        uniform_sentinel(stac, "2023-08-01", red=np.where(scl == CLOUD, 8000, 300), scl=scl)
        keys = {"aoi": area, "output": {"bands": ["red"]}, "provider_options": options}
        for name, mode in (("default-archive", "scene"), ("default-composites", "composite")):
            shutil.move(stac.fetch(name, temporal_mode=mode, **keys).folder, job)
    for manifest in job.glob("*/manifest.json"):
        manifest.write_text(manifest.read_text().replace(str(scratch), ""))
    leftovers = shutil.ignore_patterns("*.aux.xml", "*~", "*_attachments.zip")
    shutil.copytree(job, Path(__file__).with_name(version()), ignore=leftovers)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        record(Path(folder))

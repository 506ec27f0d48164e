"""Fixtures that run the algorithms inside QGIS."""

import gc

import pytest
from qgis.core import QgsApplication, QgsProject

from patchmill.processing_provider.provider import Provider


@pytest.fixture
def algorithm(qgis_processing, here, monkeypatch):
    """Runs an algorithm in the test's folder, with an empty project."""
    from qgis import processing

    def run(name, *, context=None, **parameters):
        if "DATASET" not in parameters and "RECIPE" not in parameters:
            parameters = {"PATCH_SIZE": 32, "OUTPUT": str(here / "out")} | parameters
        return processing.run(f"patchmill:{name}", parameters, context=context)

    monkeypatch.chdir(here)
    provider = Provider()
    QgsApplication.processingRegistry().addProvider(provider)
    yield run
    QgsProject.instance().clear()
    gc.collect()  # while relative paths still lead here: a closing raster saves its statistics
    QgsApplication.processingRegistry().removeProvider(provider)

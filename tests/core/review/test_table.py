"""The patch table that the dock keeps in memory."""

import gc

import pytest

from patchmill.core.dataset.manifest import Manifest
from patchmill.core.host import Host
from patchmill.core.review.packed_list import BATCH_SIZE, PackedList
from patchmill.core.review.table import PatchTable
from support.running import make


def test_packed_list_reads_like_a_list():
    items = [{"number": n, "name": "é"} for n in range(2 * BATCH_SIZE + 3)]
    packed = PackedList(items)
    assert list(packed) == [packed[n] for n in range(len(packed))] == items
    assert (packed[-1], packed[60:70]) == (items[-1], items[60:70])
    with pytest.raises(IndexError):
        packed[len(items)]


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_table_holds_no_container_per_patch(here, task):
    labels, sampler = {"path": "buildings.geojson"}, {"patch_size": 8}
    folder = make(here, task=task, imagery="rgb.tif", labels=labels, sampler=sampler).folder
    PatchTable.open(folder, Host())  # imports and caches are not the table's
    gc.collect()
    before = len(gc.get_objects())
    table = PatchTable.open(folder, Host())
    gc.collect()
    assert len(gc.get_objects()) - before < 100 < len(table) / 4
    assert list(table.manifest.entries) == Manifest.load(folder).entries

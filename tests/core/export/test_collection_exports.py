"""A collection is exported as one dataset, with one set of class IDs."""

import io
import tarfile

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from patchmill import core
from patchmill.core.export.run import export_dataset
from patchmill.core.host import Host
from patchmill.core.merge.run import merge
from patchmill.core.review.decide import review
from support.exports import formats_for
from support.sites import make_site

KINDS = {"a": ["house", "tree"] * 2, "b": ["tree", "barn", "pond", "house"], "c": ["pond"] * 4}
WANTED = {
    f"{s}__patch_000000{n}": k
    for s, kinds in KINDS.items()
    for n, k in enumerate(kinds)
    if n < 3 or s != "b"
}


def export_all(folder, task):
    sites = [
        make_site(folder / name, kinds, n, task=task, crs=f"EPSG:3263{n + 1}")
        for n, (name, kinds) in enumerate(KINDS.items())
    ]
    merge(folder / "all", sites, Host(), by_site=True)
    review(sites[1], {"patch_0000003.png": "rejected"}, Host())
    for entry in formats_for(task):
        out = folder / entry.name
        assert export_dataset(folder / "all", entry.name, out, {}, Host()).patches == len(WANTED)
    return core.open_dataset(folder / "all")


def test_masks_are_renumbered(tmp_path):
    dataset = export_all(tmp_path, "segmentation")
    masks = {path.stem: path for path in tmp_path.glob("folders/*/masks/*.png")}
    assert {n: dataset.classes[Image.open(p).getpixel((8, 8))] for n, p in masks.items()} == WANTED
    assert len({(name[0], path.parts[-3]) for name, path in masks.items()}) == len(KINDS)
    packed = {}
    for shard in tmp_path.glob("webdataset/**/*.tar"):
        with tarfile.open(shard) as tar:
            for name in (name for name in tar.getnames() if ".mask." in name):
                mask = np.array(Image.open(io.BytesIO(tar.extractfile(name).read())))
                packed[name.partition(".")[0]] = dataset.classes[mask[8, 8]]
    assert packed == WANTED


@pytest.mark.parametrize("task", ["detection", "instance"])
def test_objects_are_renumbered(tmp_path, task):
    export_all(tmp_path, task)
    found = {}
    for path in tmp_path.glob("coco-polygons/**/instances_*.json"):
        coco = COCO(path)
        for item in coco.anns.values():
            assert item["bbox"] == pytest.approx([4, 4, 10, 10])
            name = coco.imgs[item["image_id"]]["file_name"].rpartition("/")[2].partition(".")[0]
            found[name] = coco.cats[item["category_id"]]["name"]
    assert found == WANTED
    names = yaml.safe_load(next(tmp_path.glob("yolo-seg/*.yaml")).read_text())["names"]
    labels = tmp_path.glob("yolo-seg/labels/*/*.txt")
    assert {path.stem: names[int(path.read_text().split()[0])] for path in labels} == WANTED

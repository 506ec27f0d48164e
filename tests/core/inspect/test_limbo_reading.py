"""Reading Limbo folders from other programs, intact and damaged."""

import pickle
import sys

import numpy as np
import OpenEXR
import pytest

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.inspect.verify import verify
from support.limbo import HEIGHT, WIDTH, matte_channels, photograph, rendered_sample, save_exr
from support.running import edit_json, make, patchmill

MATTE = "cryptomatte_0.cryptomatte.exr"
BOX = {"category": "drum", "bbox": [1, 2, 3, 4], "bbox_mode": "XYWH_ABS"}
CONTOUR = {"category": "drum", "contour_mode": "XY_ABS", "contours": [[[0, 0], [0, 2], [2, 0]]]}


def test_samples_are_found_at_any_depth_and_read_whole(tmp_path):
    folder = tmp_path / "campaign [1]"
    colours, depth, mattes = rendered_sample(folder / "a" / "b")
    photograph(folder / "real", {"category": "day"}, BOX, CONTOUR, CONTOUR)
    rendered_sample(folder / ".hidden")
    (folder / "manifest.json").write_text('{"made": "today"}')
    (folder / "coco.json").write_text('{"images": [], "annotations": [{"category_id": 1}]}')

    dataset = pickle.loads(pickle.dumps(core.open_dataset(folder)))
    rendered, photo = dataset
    assert dataset.classes == {1: "day", 2: "drum", 3: "pallet/wood"}
    assert np.array_equal(rendered["hdr"], colours)
    assert np.array_equal(rendered["image"], colours)
    assert np.array_equal(rendered["depth"], depth)
    assert np.array_equal([*rendered["mattes"].values()], [*mattes.values()])
    assert rendered["parameters"] == {"/camera/focal": 50}
    assert (photo["name"], photo["image"].shape) == ("real/any name.json", (3, 10, 20))
    assert (photo["tags"], len(photo["contours"])) == (["day"], 1)
    assert photo["target"]["boxes"].tolist() == [[1, 2, 4, 6]]
    assert photo["target"]["labels"].tolist() == [2]
    assert not photo.keys() & {"mattes", "depth", "crs"}

    output = " ".join(patchmill("info", folder).split())
    assert "Samples 2 of 16 x 12, 20 x 10 pixels" in output
    assert "drum 0 1 1 1" in output
    checked = patchmill("verify", folder, "--deep")
    assert "2 Limbo samples decoded" in checked
    assert "coco.json, manifest.json" in checked
    with pytest.raises(core.DatasetError, match="no split 'train'"):
        core.open_dataset(folder, "train")


def test_reads_tiled_cropped_and_multi_layer_files(tmp_path):
    _, _, mattes = rendered_sample(tmp_path)
    ones = np.ones((HEIGHT, WIDTH))
    channels = matte_channels("Asset", {"x": ones, "y": ones})
    channels |= matte_channels("Crypto.Object", mattes, ("red", "green", "blue", "alpha"))
    tiles = OpenEXR.TileDescription()
    tiles.xSize = tiles.ySize = 8
    corners = np.array([(2, 1), (13, 8), (0, 0), (WIDTH - 1, HEIGHT - 1)], "int32")
    save_exr(
        tmp_path / MATTE,
        {name: values[1:9, 2:14] for name, values in channels.items()},
        **{"cryptomatte/a/name": "Asset", "cryptomatte/b/name": "Crypto.Object"},
        type=OpenEXR.tiledimage,
        tiles=tiles,
        dataWindow=tuple(corners[:2]),
        displayWindow=tuple(corners[2:]),
    )
    assert np.array_equal([*core.open_dataset(tmp_path)[0]["mattes"].values()], [*mattes.values()])


def cut(name, length):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:length])


def edited(change):
    return lambda folder: edit_json(folder / "image_0.json", change)


def with_mattes(dtype, names, value=1):
    channels = {f"C00.{slot}": np.full((HEIGHT, WIDTH), value, dtype) for slot in names}
    return lambda folder: save_exr(folder / MATTE, channels, **{"cryptomatte/abc1234/name": "C"})


def image_key(**keys):
    return edited(lambda sample: sample["synthetic"]["image"].update(keys))


def annotated(annotation):
    return edited(lambda sample: sample.update(annotations=[annotation]))


UNREADABLE = {
    "image_0.json is damaged: it is not valid JSON": cut("image_0.json", 30),
    "image_0.exr cannot be read: it is truncated": cut("image_0.exr", -5),
    "image_0.exr cannot be read: its header": cut("image_0.exr", 40),
    "not an OpenEXR file": cut(MATTE, 0),
    f"{MATTE} is missing": lambda folder: (folder / MATTE).unlink(),
    "names no Cryptomatte": lambda folder: (folder / MATTE).write_bytes(
        (folder / "image_0.exr").read_bytes()
    ),
    "not 32-bit floats": with_mattes("float16", "RGBA"),
    "lacks channels": with_mattes("float32", "RGB"),
    "synthetic.image.filename cannot be '../x.exr'": image_key(filename="../x.exr"),
    r"annotations\[0\].category is missing": annotated({"bbox": [1, 2, 3, 4]}),
    r"annotations\[0\].bbox cannot be": annotated(BOX | {"bbox": [1, 2, float("nan"), 4]}),
    "bbox_mode cannot be 'XYXY_ABS'": annotated(BOX | {"bbox_mode": "XYXY_ABS"}),
    "contours cannot be": annotated(CONTOUR | {"contours": [[1, 2]]}),
    "Upgrade Patchmill": edited(lambda sample: sample.update(patchmill={"format": 2})),
}
INCONSISTENT = {
    "is 16 x 12 pixels, but": image_key(res=[12, 16]),
    "invalid coverage values": with_mattes("float32", "RGBA", np.nan),
    "no synthetic.image": edited(lambda sample: sample["synthetic"].pop("image")),
    "CRS that is not known": edited(
        lambda sample: sample.update(patchmill={"crs": "x", "transform": [1, 0, 0, 0, 1, 0]})
    ),
}


@pytest.mark.parametrize("message", UNREADABLE | INCONSISTENT)
def test_damaged_sample_is_reported(tmp_path, message):
    rendered_sample(tmp_path)
    (UNREADABLE | INCONSISTENT)[message](tmp_path)
    with pytest.raises(core.DatasetError, match=message):
        verify(tmp_path, Host(), deep=False, checksums=False)
    if message in UNREADABLE:
        with pytest.raises(core.DatasetError, match=message):
            core.open_dataset(tmp_path)[0]


def test_instance_without_matte_is_an_error_only_in_own_exports(tmp_path):
    rendered_sample(tmp_path)
    edited(lambda sample: sample["synthetic"]["cryptomatte"]["manifest"].append("van/0"))(tmp_path)
    assert "van/0" in verify(tmp_path, Host(), deep=False, checksums=False).warnings[0]
    edited(lambda sample: sample.update(patchmill={"format": 1}))(tmp_path)
    with pytest.raises(core.DatasetError, match="no matte for van/0"):
        verify(tmp_path, Host(), deep=False, checksums=False)


def test_verify_lists_every_damaged_sample(tmp_path):
    rendered_sample(tmp_path)
    photograph(tmp_path)
    cut("image_0.json", 30)(tmp_path)
    cut("shot.jpg", -20)(tmp_path)
    printed = patchmill("verify", tmp_path, code=1)
    assert "2 problems" in printed
    assert "shot.jpg cannot be read" in printed


def test_a_dataset_that_lost_its_manifest_is_not_taken_for_limbo(here):
    labels = {"path": "buildings.geojson", "label_field": "kind"}
    folder = make(here, imagery="rgb.tif", labels=labels, task="detection", split={}).folder
    (folder / "manifest.json").unlink()
    with pytest.raises(core.DatasetError, match=r"it has no manifest\.json\.$"):
        core.open_dataset(folder)


def test_only_openexr_files_need_the_extra(tmp_path, monkeypatch):
    rendered_sample(tmp_path)
    photograph(tmp_path)
    monkeypatch.setitem(sys.modules, "OpenEXR", None)
    dataset = core.open_dataset(tmp_path)
    assert dataset[0]["provenance"] == {"license": "CC0"}
    with pytest.raises(core.PatchmillError, match="pip install"):
        dataset[1]

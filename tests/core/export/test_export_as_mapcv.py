"""The four exports that mapcv also has, compared with its output and read by their loaders."""

import glob
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import webdataset
import yaml
import zarr
from mapcv.data import MapcvDataset
from pyarrow import parquet

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.review.decide import review
from support.exports import SPLITS, dataset, export, items, sources, two_sites
from support.inputs import lon_lat_box, noise, write_raster, write_vectors
from support.running import all_bytes, make, mapcv, patchmill, read_json, write_recipe
from support.scenes import CRS, pixels, sentinel


def made_by_mapcv(here, task, **keys):
    keys |= {"task": task, "imagery": "rgb.tif", "region": lon_lat_box(1, 1, 190, 140)}
    keys |= {"labels": {"path": "buildings.geojson", "label_field": "kind"}, "split": {}}
    mapcv("generate", write_recipe(here, keys), "-y")
    return here / "out"


def tar_members(path):
    with tarfile.open(path) as tar:
        found = [(m.name, m.mode, m.mtime, tar.extractfile(m).read()) for m in tar]
    return [(*head, json.loads(data) if ".json" in head[0] else data) for *head, data in found]


@pytest.mark.parametrize("task", ["segmentation", "instance", "classification"])
def test_exports_match_mapcv(here, task):
    source = made_by_mapcv(here, task)
    for name in ("webdataset", "hf-parquet", "zarr"):
        mapcv("export", source, "--format", name, "--out", here / name)
        export(source, name)
    expected, actual = here / "webdataset", here / "out-webdataset"
    assert read_json(expected / "shards.json").items() <= read_json(actual / "shards.json").items()
    for split in SPLITS:
        shard = f"{split}-000000.tar"
        assert tar_members(actual / shard) == tar_members(expected / shard)
        file = f"hf-parquet/data/{split}-00000-of-00001.parquet"
        table = parquet.read_table(here / file)
        assert parquet.read_table(here / f"out-{file}", columns=table.column_names).equals(table)
        stores = [list(MapcvDataset(here / name, split)) for name in ("zarr", "out-zarr")]
        np.testing.assert_equal(*stores)
    expected, actual = (zarr.open_group(here / name, "r") for name in ("zarr", "out-zarr"))
    for name in ("images/image", "row", "col", "split", *["masks"] * (task == "segmentation")):
        np.testing.assert_array_equal(actual[name][:], expected[name][:], strict=True)


def test_shards_respect_size_limit_and_hold_every_patch(here):
    write_raster(here / "deep.tif", noise(40, "uint16"))
    source = dataset(here, "segmentation", imagery="deep.tif", writer={"image_format": "npy"})
    shards, tables = (export(source, n, shard_mb="1").path for n in ("webdataset", "hf-parquet"))
    assert all(path.stat().st_size <= 1_000_000 for path in shards.glob("*.tar"))
    index = read_json(shards / "shards.json")["splits"]
    assert len(index["train"]) == len(list(tables.glob("data/train-0000?-of-00003.parquet"))) == 3
    for split in SPLITS:
        paths = [str(shards / shard["file"]) for shard in index[split]]
        samples = list(webdataset.WebDataset(paths, shardshuffle=False).decode("pil"))
        stored = items(source, split)
        assert [sample["__key__"] for sample in samples] == list(stored)
        assert sum(shard["samples"] for shard in index[split]) == len(stored)
        for sample, item in zip(samples, stored.values(), strict=True):
            np.testing.assert_array_equal(sample["npy"], item["image"])
            np.testing.assert_array_equal(np.array(sample["mask.png"])[..., 0], item["target"])
        rows = parquet.read_table(sorted(tables.glob(f"data/{split}-*")), columns=["name"])
        assert rows["name"].to_pylist() == [item["name"] for item in stored.values()]


@pytest.mark.parametrize("kind", ["sites", "stack", "objects"])
def test_zarr_matches_open_dataset(here, kind):
    if kind == "stack":
        writer = {"stack_sources": True, "image_format": "npy"}
        imagery = sources(may="rgb.tif", june="later.tif")
        source = dataset(here, "segmentation", imagery=imagery, writer=writer)
        review(source, {"patch_0000002.npy": "rejected"}, Host())
    else:
        source = two_sites(here, "segmentation" if kind == "sites" else "detection")
    out = export(source, "zarr").path
    store, stored = zarr.open_group(out, "r"), list(core.open_dataset(source))
    for name, key in {"images/image": "image", "transform": "transform"}.items():
        np.testing.assert_array_equal(store[name][:], [item[key] for item in stored])
    val = {item["name"] for item in items(source, "val").values()}
    assert (names := store.attrs["patchmill"]["names"]) == [item["name"] for item in stored]
    assert set(np.array(names)[store["split"][:] == 1]) == val
    if kind != "objects":
        np.testing.assert_array_equal(store["masks"][:], [item["target"] for item in stored])
        return
    documents = [read_json(out / f"annotations/instances_{s}.json") for s in (*SPLITS, "none")]
    names = {
        image["id"]: image["file_name"] for document in documents for image in document["images"]
    }
    found = {a["id"]: a for document in documents for a in document["annotations"]}.values()
    for item in stored:
        own = [a["category_id"] for a in found if names[a["image_id"]] == item["name"]]
        assert own == item["target"]["labels"].tolist()


def terratorch_reads(config, split):
    """Follow TerraTorch 1.2: sorted patterns, lists by substring, NoData replaced, dates first."""
    keys = yaml.safe_load(config.read_text("utf-8"))["data"]["init_args"]

    def read(root, pattern, replacement):
        paths = sorted(glob.glob(f"{keys[f'{split}_{root}']}/{keys[pattern]}"))  # noqa: PTH207
        if listed := keys.get(f"{split}_split"):
            stems = [Path(line).stem for line in Path(listed).read_text().split()]
            paths = [path for path in paths if any(stem in Path(path).stem for stem in stems)]
        for path in paths:
            with rasterio.open(path) as file:
                values = file.read(masked=True).astype("float32")
            yield Path(path).stem, values.filled(keys.get(replacement, np.nan))

    images = read("data_root", "img_grep", "no_data_replace")
    masks, found = read("label_data_root", "label_grep", "no_label_replace"), {}
    for (stem, values), (_, mask) in zip(images, masks, strict=True):
        by_date = values.reshape(-1, len(keys.get("dataset_bands", values)), *mask.shape[1:])
        image = by_date.swapaxes(0, 1) if keys.get("expand_temporal_dimension") else values
        assert len(image) == len(keys["means"]) == len(keys["stds"])
        found[stem] = image, mask[0]
    return keys, found


def test_terratorch_config_matches_mapcv_and_keeps_edited_file(here):
    source = made_by_mapcv(here, "segmentation")
    mapcv("export", source, "-f", "terratorch", "-o", here / "theirs.yaml")
    before, config = all_bytes(source), source / "terratorch.yaml"
    for _ in range(2):
        patchmill("export", source, "-f", "terratorch")
    assert all_bytes(source) == before | {config.name: config.read_bytes()}
    assert yaml.safe_load(config.read_text()) == yaml.safe_load((here / "theirs.yaml").read_text())
    config.write_text(config.read_text().replace("batch_size: 8", "batch_size: 2"))
    assert "has been edited" in patchmill("export", source, "-f", "terratorch", code=1)


@pytest.mark.parametrize("kind", ["in place", "sites", "regression"])
def test_terratorch_config_pairs_each_image_with_its_mask(here, kind):
    if kind == "sites":
        source = two_sites(here, "segmentation")
        with pytest.raises(core.RecipeError, match="is a collection"):
            export(source, "terratorch", here / "x.yaml")
        config = export(source, "terratorch").path / "terratorch.yaml"
    else:
        heights = {"labels": {"type": "continuous", "path": "height.tif"}}
        writer = {"writer": {"world_files": True, "mask_format": "tif"}}
        task, keys = ("regression", heights) if kind == "regression" else ("segmentation", writer)
        source = dataset(here, task, "run [2]", **keys)
        review(source, {"patch_0000002.png": "rejected"}, Host())
        config = export(source, "terratorch", here / "x.yaml").path
    for split in SPLITS:
        expected = {stem: (i["image"], i["target"]) for stem, i in items(source, split).items()}
        if kind == "in place":
            assert "ignore_index to -1" in config.read_text()
            expected = {k: (i, np.where(m == 255, -1.0, m)) for k, (i, m) in expected.items()}
        np.testing.assert_equal(terratorch_reads(config, split)[1], expected)


@pytest.mark.parametrize("writer", [{"stack_sources": True}, {"image_format": "npy"}])
def test_terratorch_config_treats_sources_as_dates(here, writer):
    imagery = sources(may="rgb.tif", june="later.tif")
    source = dataset(here, "segmentation", imagery=imagery, writer=writer)
    config = export(source, "terratorch").path / "terratorch.yaml"
    (keys, found), stored = terratorch_reads(config, "train"), items(source, "train")
    expected = {stem: np.stack(list(i["images"].values()), axis=1) for stem, i in stored.items()}
    np.testing.assert_equal({stem: image for stem, (image, _) in found.items()}, expected)
    values = np.hstack([image.reshape(3, -1) for image in expected.values()])
    values = values[:, values[0] > 0]
    np.testing.assert_allclose([keys["means"], keys["stds"]], [values.mean(1), values.std(1)])


def test_terratorch_config_splits_a_time_stack_into_dates(stac):
    days = ("2023-06-10", "2023-07-10", "2023-08-10")
    scenes = [sentinel(stac, day, side=64, bands=["red", "nir"]) for day in days]
    area = write_vectors(stac.folder / "area.gpkg", [pixels(0, 0, 64, 64)], CRS)
    time = {"start_date": "2023-06-01", "end_date": "2023-08-31"}
    archive = stac.fetch(aoi={"path": area}, time=time).folder
    imagery = {"type": "archive", "path": archive, "step": "month"}
    source = make(stac.folder, imagery=imagery, labels={"path": area}, sampler={"patch_size": 64})
    result = export(source.folder, "terratorch", stac.folder / "x.yaml")
    keys, found = terratorch_reads(result.path, "train")
    assert keys["dataset_bands"] == keys["output_bands"] == ["red", "nir"]
    expected = [[scene.arrays[band] / 10_000 for scene in scenes] for band in ("red", "nir")]
    np.testing.assert_allclose(found["patch_0000000"][0], expected, atol=1e-6)
    assert any("not split" in line for line in result.warnings)

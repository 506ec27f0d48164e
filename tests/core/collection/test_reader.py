"""`open_dataset` gives names, dates, validity, a time axis and normalised images."""

import json
import pickle

import numpy as np
import pytest
import yaml
from pyarrow import parquet

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.merge.run import merge
from support.exports import dataset, export, two_sites
from support.inputs import write_vectors
from support.running import make, patchmill, read_json
from support.scenes import CRS, pixels, sentinel
from support.stacks import MONTHS, optical_radar_and_heights

BANDS = ["s2_red", "s2_ndvi", "s1_vv", "s1_vh", "dem_b1"]


def images(reader, key="image"):
    return np.array([item[key] for item in reader])


def test_two_sensors_and_heights_share_one_time_axis(stac):
    keys = optical_radar_and_heights(stac)
    folder = make(stac.folder, writer={"stack_sources": True}, **keys).folder
    flat, series = core.open_dataset(folder), core.open_dataset(folder, time_axis=True)
    assert (series.bands, series.dates, flat.bands[2]) == (BANDS, MONTHS, "s2_2023-06_red")
    assert (series.sources["s1"].bands, series.sources["dem"].dates) == (["vv", "vh"], [])
    item, stored = series[0], dict(zip(flat.bands, flat[0]["image"], strict=True))
    assert item["dates"].tolist() == [[2023, month, 1] for month in (5, 6, 7, 8)]
    assert (~item["valid"]).sum() == 16
    assert item["valid_steps"][:, 0, 0].tolist() == [False, False, False, True]
    for month, step in zip(MONTHS, item["image"], strict=True):
        expected = [stored.get(name, stored.get(name.replace("_", f"_{month}_"))) for name in BANDS]
        np.testing.assert_equal(step, np.where(item["valid"], expected, np.nan))

    raw = images(series)
    mean, std = (f(raw, axis=(0, 1, 3, 4), keepdims=True) for f in (np.nanmean, np.nanstd))
    ready = core.open_dataset(folder, time_axis=True, normalize=True)
    found = images(pickle.loads(pickle.dumps(ready)))
    np.testing.assert_allclose(found, np.nan_to_num((raw - mean) / std), atol=1e-4)
    patchmill("stats", folder)
    pooled = read_json(folder / "stats.json")["sources"]["s1"]["pooled"]
    assert (pooled["bands"], pooled["mean"]) == (["vv", "vh"], pytest.approx(mean.flat[2:4], 1e-4))
    config = (export(folder, "terratorch").path / "terratorch.yaml").read_text()
    arguments = yaml.safe_load(config)["data"]["init_args"]
    assert arguments["output_bands"] == flat.bands
    assert arguments["means"][:8] == pytest.approx([*mean.flat[:2]] * 4, abs=1e-5)


@pytest.mark.parametrize("step", ["week", "season"])
def test_another_sensor_takes_the_steps_of_the_first(stac, step):
    keys = optical_radar_and_heights(stac)
    keys["imagery"][1] |= {"step": step, "fill": "none"}
    item = core.open_dataset(make(stac.folder, **keys).folder, time_axis=True)[0]
    own = item["images"]["s1"]
    # The weeks start on 1 May. 3 June is in the fifth, which began in May.
    expected = (
        [own[0], own[1]] if step == "season" else [own[[0, 3, 4]].mean(0), own[[4, 7]].mean(0)]
    )
    np.testing.assert_allclose(item["image"][:2, 2:4], expected, rtol=1e-5)
    assert item["images"]["dem"].shape == (1, 1, 32, 32)


def test_a_stretched_stack_has_one_scale_for_all_steps_and_keeps_its_gaps(stac):
    keys = optical_radar_and_heights(stac)
    optical = {key: value for key, value in keys["imagery"][0].items() if key != "name"}
    folder = make(stac.folder, **keys | {"imagery": optical | {"stretch": {}}}).folder
    limits = read_json(folder / "manifest.json")["patchmill"]["sources"]["image"]["stretch"]
    assert limits["min"] == limits["min"][:2] * 4
    is_gap = np.zeros((4, 2, 32, 32), bool)
    is_gap[:3, :, :8] = True
    np.testing.assert_equal(np.isnan(core.open_dataset(folder, time_axis=True)[0]["image"]), is_gap)


def test_sites_keep_their_own_dates(stac):
    area = write_vectors(stac.folder / "area.gpkg", [pixels(0, 0, 32, 32)], CRS)
    for year in (2022, 2023):
        sentinel(stac, f"{year}-06-10", side=32)
    archive = stac.fetch(aoi={"path": area}, time={"years": [2022, 2023]}).folder

    def site(name, start, end, **keys):
        imagery = {"type": "archive", "path": archive, "step": "month", "start": start, "end": end}
        return make(stac.folder, name, imagery=imagery | keys, labels={"path": area}).folder

    sites = [site(f"y{year}", f"{year}-06-01", f"{year}-07-31") for year in (2022, 2023)]
    merge(stac.folder / "both", sites, Host())
    reader = core.open_dataset(stac.folder / "both", time_axis=True, normalize=True)
    assert images(reader, "dates")[:, 0, 0].tolist() == [2022, 2023]
    np.testing.assert_allclose(images(reader).std(axis=(0, 1, 3, 4)), 1, atol=1e-4)

    longer = site("longer", "2023-05-01", "2023-08-31", bands=["red"])
    merge(stac.folder / "odd", [sites[0], longer], Host())
    with pytest.raises(core.DatasetError, match="different numbers of time steps"):
        core.open_dataset(stac.folder / "odd", normalize=True)


@pytest.mark.parametrize("prefix", ["", "fold_1/", "sites"])
def test_val_is_normalised_by_its_train(here, prefix):
    if prefix == "sites":
        folder, prefix = two_sites(here, "segmentation"), ""
    else:
        folder = dataset(here, "segmentation", split={"strategy": "random", "folds": 2})
    train, val = (core.open_dataset(folder, prefix + name) for name in ("train", "val"))
    values = np.hstack([item["image"][:, item["valid"]] for item in train]).T
    item = core.open_dataset(folder, f"{prefix}val", normalize=True)[0]
    expected = (val[0]["image"][:, item["valid"]].T - values.mean(0)) / values.std(0)
    np.testing.assert_allclose(item["image"][:, item["valid"]].T, expected, atol=1e-5)
    assert not (folder / "stats.json").exists()


def test_exports_carry_the_band_names(stac):
    sentinel(stac, "2023-06-10", side=32)
    area = write_vectors(stac.folder / "area.gpkg", [pixels(0, 0, 32, 32)], CRS)
    imagery = {"type": "archive", "path": stac.fetch(aoi={"path": area}).folder}
    imagery["bands"], labels = ["nir", "ndvi", "red"], {"path": area}
    folder = make(stac.folder, task="instance", imagery=imagery, labels=labels).folder
    assert core.open_dataset(folder).dates == ["2023-06-10"]
    expected = {"image": imagery["bands"]}
    for name in ("yolo-seg", "dota", "voc", "coco-polygons", "folders"):
        assert read_json(export(folder, name).path / "bands.json") == expected
    assert read_json(export(folder, "dota", bands=[3]).path / "bands.json") == {"image": ["red"]}
    assert read_json(export(folder, "webdataset").path / "shards.json")["bands"] == expected
    assert read_json(export(folder, "zarr").path / ".zattrs")["patchmill"]["bands"] == expected
    (shard,) = export(folder, "hf-parquet").path.glob("data/*")
    assert json.loads(parquet.read_schema(shard).metadata[b"bands"]) == expected

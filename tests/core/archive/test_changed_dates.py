"""Dates over New Year, and an archive that grows by other dates, with the provider local."""

import numpy as np
import pytest
import rasterio
from rasterio.warp import transform_bounds

from patchmill import core
from support.products import CRS, LANDSAT_CLEAR, LEFT, SIDE, TOP, write_band
from support.running import make

WINTER = {"start_date": "2022-11-01", "end_date": "2023-02-28"}
RED = {"20220610": 0.02, "20221015": 0.13, "20221205": 0.24, "20230110": 0.35, "20230215": 0.57}
RED["20231205"] = 0.68


@pytest.fixture
def fetch(tmp_path):
    """Return a function that fetches, and gives the red value of each of the archive's rows."""
    for day, red in RED.items():
        product = f"downloads/LC08_L2SP_190027_{day}_20240101_02_T1"
        for part, value in (("SR_B4", round((red + 0.2) / 2.75e-5)), ("QA_PIXEL", LANDSAT_CLEAR)):
            values = np.full((SIDE, SIDE), value, "uint16")
            write_band(tmp_path / f"{product}_{part}.TIF", values, 30)
    bounds = LEFT + 90, TOP - 600, LEFT + 600, TOP - 90
    west, south, east, north = transform_bounds(CRS, "EPSG:4326", *bounds)

    def fetch(time, mode="composite"):
        request = {
            "version": 1,
            "provider": "local",
            "provider_options": {"path": "downloads"},
            "sensors": [{"name": "landsat"}],
            "aoi": {"upper_left": [west, north], "lower_right": [east, south]},
            "time": time,
            "temporal_mode": mode,
            "output": {"dir": "archive", "bands": ["red"]},
        }
        (tmp_path / "request.yaml").write_text(str(request))
        core.fetch_scenes(core.load_request(tmp_path / "request.yaml"))
        values = {}
        for path, row, _ in core.open_archive(tmp_path / "archive").files():
            with rasterio.open(path) as file:
                values[row["key"].rpartition("/")[2]] = round(float(file.read(1)[5, 5]), 3)
        return values

    return fetch


def steps(folder, step):
    imagery = {"type": "archive", "path": "archive", "step": step}
    outcome = make(folder, imagery=imagery, sampler={"patch_size": 16}, overwrite=True)
    dataset = core.open_dataset(outcome.folder, time_axis=True)
    values = dataset[0]["image"][:, 0, 5, 5].astype(float).round(3)
    return dict(zip(dataset.dates, values.tolist(), strict=True))


def test_a_winter_is_one_composite_and_stays_so_when_the_archive_grows(fetch, tmp_path):
    assert fetch(WINTER) == {"2022": 0.35}
    assert fetch({"start_date": "2022-10-01", "end_date": "2024-02-28"}) == {
        "2022": 0.295,
        "2023": 0.68,
    }
    assert steps(tmp_path, "year") == {"2022": 0.295, "2023": 0.68}


def test_a_winter_of_scenes_is_one_step(fetch, tmp_path):
    fetch(WINTER, "scene")
    assert steps(tmp_path, "year") == {"2022": 0.35}


def test_the_months_of_a_winter_keep_their_calendar_years(fetch):
    assert fetch(WINTER | {"window": "month"}) == {
        "2022-12": 0.24,
        "2023-01": 0.35,
        "2023-02": 0.57,
    }


def test_a_year_from_june_is_one_composite(fetch):
    assert fetch({"start_date": "2022-06-01", "end_date": "2023-05-31"}) == {"2022": 0.24}


def test_an_archive_of_calendar_years_keeps_them(fetch):
    assert fetch({"start_date": "2022-11-01", "end_date": "2022-12-31"}) == {"2022": 0.24}
    assert fetch(WINTER) == fetch(WINTER | {"year_start": "01-01"}) == {"2022": 0.24, "2023": 0.46}
    with pytest.raises(core.PatchmillError, match='year_start is "01-01" there and "07-01" here'):
        fetch(WINTER | {"year_start": "07-01"})


def test_later_dates_add_to_a_composite(fetch):
    assert fetch({"start_date": "2022-06-01", "end_date": "2022-06-30"}) == {"2022": 0.02}
    assert fetch({"start_date": "2022-10-01", "end_date": "2022-12-31"}) == {"2022": 0.13}


def test_a_stack_has_the_dates_of_every_run(fetch, tmp_path):
    fetch({"start_date": "2022-06-01", "end_date": "2022-06-30"}, "scene")
    fetch({"start_date": "2023-01-01", "end_date": "2023-02-28"}, "scene")
    assert steps(tmp_path, "month") == {"2022-06": 0.02, "2023-01": 0.35, "2023-02": 0.57}


def test_a_year_that_gave_nothing_is_forgotten(fetch, tmp_path):
    fetch({"start_year": 2020, "end_year": 2022}, "scene")
    fetch({"start_year": 2023, "end_year": 2023}, "scene")
    assert steps(tmp_path, "year") == {"2022": 0.13, "2023": 0.57}

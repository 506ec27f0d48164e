"""Composites, against NumPy."""

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from patchmill.core.raster.time_series import median
from support.running import all_bytes, make, patchmill
from support.scenes import CLEAR, sentinel
from support.server import Answer
from support.sky import paths, rows

pytestmark = pytest.mark.filterwarnings("ignore:All-NaN slice", "ignore:Mean of empty slice")

COMPOSITE = {"temporal_mode": "annual_composite", "filters": {"pixel_cloud_mask": True}}


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def masked(made, path, offset=0.0):
    numbers = np.array([made.under(path, key) for key in ("red", "nir")], "float32")
    return np.where(
        made.under(path, "scl") == CLEAR, numbers * np.float32(1e-4) + np.float32(offset), np.nan
    )


@given(
    arrays(
        "float32",
        array_shapes(min_dims=3, max_dims=3, max_side=7),
        elements=st.floats(-2, 2, width=32) | st.just(np.nan),
    )
)
def test_our_median_is_numpys(stack):
    np.testing.assert_array_equal(median(list(stack)), np.nanmedian(stack, axis=0))


@pytest.mark.parametrize("reduce", ["median", "mean"])
def test_it_reduces_masked_reflectance_across_baselines(sky, reduce):
    everywhere = np.s_[300:320, 300:320]
    scenes = [
        sentinel(
            sky, f"2023-0{n + 4}-01", clouds=[np.s_[100 + 40 * n : 220 + 40 * n, :250], everywhere]
        )
        for n in range(3)
    ]
    esa = {"earthsearch:boa_offset_applied": None}
    shifted = sentinel(sky, "2023-09-01", clouds=[everywhere], empty=np.s_[:, 350:], properties=esa)
    fetched = sky.fetch(**COMPOSITE, reduce=reduce, output={"indices": ["ndvi"]})

    (path,), (row,) = paths(fetched), rows(fetched)
    stack = [*(masked(made, path) for made in scenes), masked(shifted, path, -0.1)]
    red, nir = expected = getattr(np, f"nan{reduce}")(stack, axis=0)
    np.testing.assert_allclose(read(path), expected, atol=0 if reduce == "median" else 1e-7, rtol=0)
    assert np.isnan(red).sum() == 400
    usual = np.abs(nir + red) > 0.01
    np.testing.assert_allclose(
        read(paths(fetched, "indices")[0])[0][usual], ((nir - red) / (nir + red))[usual], atol=1e-4
    )
    assert (row["key"], path.name) == ("sentinel2/aoi/composite/2023", f"2023_{reduce}_bands.tif")
    assert (
        row["candidateItems"]
        == [source["itemId"] for source in row["sources"]]
        == [m.id for m in (*scenes, shifted)]
    )
    assert not list(fetched.folder.glob(".state/**/*.tif"))


@pytest.mark.parametrize(
    ("window", "labels"),
    [("month", ["2022-12", "2023-01", "2023-03", "2023-04"]), ("season", ["2022-12", "2023-03"])],
)
def test_windows_within_a_year(sky, window, labels):
    for day in ("2022-12-20", "2023-01-05", "2023-03-01", "2023-04-30"):
        sentinel(sky, day)
    time = {"start_date": "2022-12-01", "end_date": "2023-06-30", "window": window}
    fetched = sky.fetch(**COMPOSITE, time=time)
    assert [row["key"] for row in rows(fetched, None)] == [
        f"sentinel2/aoi/composite/{n}" for n in labels
    ]
    assert [path.name for path in paths(fetched)] == [f"{n}_median_bands.tif" for n in labels]


def test_a_failed_source_is_tried_again_and_the_others_are_not_fetched_twice(sky):
    scenes = [sentinel(sky, f"2023-08-0{day}") for day in (1, 2, 3)]
    sky.fail(scenes[1].id, Answer(404))
    fetched = sky.fetch(**COMPOSITE)
    assert [source["itemId"] for source in rows(fetched)[0]["failedSources"]] == [scenes[1].id]
    assert any("The next run tries again" in line for line in fetched.warnings)
    assert not fetched.complete
    assert scenes[1].id in patchmill("scenes", "status", fetched.folder)
    assert "To fetch: 1 of 1" in patchmill("scenes", "plan", fetched.folder / "request.yaml")
    cut = make(sky.folder, imagery={"type": "archive", "path": fetched.folder})
    assert any("lack scenes that failed" in line for line in cut.warnings)

    sky.faults.clear()
    sky.log.clear()
    (path,) = paths(fetched := sky.fetch(**COMPOSITE))
    assert rows(fetched)[0]["failedSources"] == []
    assert sky.log == sky.asked(scenes[1].id)
    np.testing.assert_array_equal(
        read(path), np.median([masked(made, path) for made in scenes], axis=0)
    )


def test_a_new_scene_rebuilds_only_its_own_window(sky):
    sentinel(sky, "2022-08-01")
    scenes = [sentinel(sky, "2023-08-01")]
    keys = COMPOSITE | {"time": {"start_year": 2022}}
    before = all_bytes(sky.fetch(**keys).folder / "sentinel2")
    assert sky.fetch(**keys).new == 0
    scenes.append(sentinel(sky, "2023-08-11"))
    fetched = sky.fetch(**keys)

    old, new = paths(fetched)
    assert (fetched.new, old.read_bytes()) == (1, before[f"aoi/composites/{old.name}"])
    np.testing.assert_array_equal(
        read(new), np.median([masked(made, new) for made in scenes], axis=0)
    )


def test_a_window_of_only_cloudy_scenes_has_their_rows_and_no_composite(sky):
    sentinel(sky, "2022-08-01", clouds=[np.s_[:, :]])
    sentinel(sky, "2023-08-01")
    fetched = sky.fetch(
        temporal_mode="composite", time={"years": [2022, 2023]}, filters={"max_cloud_percent": 50}
    )
    assert [(row["type"], row["status"]) for row in rows(fetched, None)] == [
        ("scene", "filtered"),
        ("composite", "acquired"),
    ]

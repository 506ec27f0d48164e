"""Composites, compared with NumPy."""

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from patchmill.core.raster.time_series import median
from support.running import all_bytes, make, patchmill
from support.scenes import CLEAR, sentinel
from support.server import Response
from support.stac_server import paths, rows

pytestmark = pytest.mark.filterwarnings("ignore:All-NaN slice", "ignore:Mean of empty slice")

COMPOSITE = {"temporal_mode": "annual_composite"}


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def masked(scene, path, offset=0):
    raw = np.array([scene.values_on(path, key) for key in ("red", "nir")], "float32")
    return np.where(
        scene.values_on(path, "scl") == CLEAR, (raw + offset) * np.float32(1e-4), np.nan
    )


@given(
    arrays(
        "float32",
        array_shapes(min_dims=3, max_dims=3, max_side=7),
        elements=st.floats(-2, 2, width=32) | st.just(np.nan),
    )
)
def test_median_equals_numpy_nanmedian(stack):
    np.testing.assert_array_equal(median(list(stack)), np.nanmedian(stack, axis=0))


@pytest.mark.parametrize("reduce", ["median", "mean"])
def test_composite_reduces_masked_reflectance_across_baselines(stac, reduce):
    everywhere = np.s_[300:320, 300:320]
    scenes = [
        sentinel(
            stac, f"2023-0{n + 4}-01", clouds=[np.s_[100 + 40 * n : 220 + 40 * n, :250], everywhere]
        )
        for n in range(3)
    ]
    esa = {"earthsearch:boa_offset_applied": None}
    shifted = sentinel(
        stac, "2023-09-01", clouds=[everywhere], empty=np.s_[:, 350:], properties=esa
    )
    fetched = stac.fetch(**COMPOSITE, reduce=reduce, output={"indices": ["ndvi"]})

    (path,), (row,) = paths(fetched), rows(fetched)
    stack = [*(masked(scene, path) for scene in scenes), masked(shifted, path, -1000)]
    expected = getattr(np, f"nan{reduce}")(stack, axis=0)
    np.testing.assert_allclose(read(path), expected, atol=0 if reduce == "median" else 1e-7, rtol=0)
    assert np.isnan(expected[0]).sum() == 400
    red, nir = expected.clip(min=0.0001)
    np.testing.assert_allclose(
        read(paths(fetched, "indices")[0])[0], (nir - red) / (nir + red), atol=1e-4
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
def test_composites_by_month_and_season(stac, window, labels):
    for day in ("2022-12-20", "2023-01-05", "2023-03-01", "2023-04-30"):
        sentinel(stac, day)
    time = {"start_date": "2022-12-01", "end_date": "2023-06-30", "window": window}
    fetched = stac.fetch(**COMPOSITE, time=time)
    assert [row["key"] for row in rows(fetched, None)] == [
        f"sentinel2/aoi/composite/{n}" for n in labels
    ]
    assert [path.name for path in paths(fetched)] == [f"{n}_median_bands.tif" for n in labels]


def test_a_failed_source_is_tried_again_and_the_others_are_not_fetched_twice(stac):
    scenes = [sentinel(stac, f"2023-08-0{day}") for day in (1, 2, 3)]
    stac.fail(scenes[1].id, Response(404))
    fetched = stac.fetch(**COMPOSITE)
    assert [source["itemId"] for source in rows(fetched)[0]["failedSources"]] == [scenes[1].id]
    assert any("The next run tries again" in line for line in fetched.warnings)
    assert not fetched.complete
    assert scenes[1].id in patchmill("scenes", "status", fetched.folder)
    assert "To fetch: 1 of 1" in patchmill("scenes", "plan", fetched.folder / "request.yaml")
    cut = make(stac.folder, imagery={"type": "archive", "path": fetched.folder})
    assert any("lack scenes that failed" in line for line in cut.warnings)

    stac.faults.clear()
    stac.log.clear()
    (path,) = paths(fetched := stac.fetch(**COMPOSITE))
    assert rows(fetched)[0]["failedSources"] == []
    assert stac.log == stac.requests(scenes[1].id)
    np.testing.assert_array_equal(
        read(path), np.median([masked(scene, path) for scene in scenes], axis=0)
    )


def test_a_new_scene_rebuilds_only_its_own_window(stac):
    sentinel(stac, "2022-08-01")
    scenes = [sentinel(stac, "2023-08-01")]
    keys = COMPOSITE | {"time": {"start_year": 2022}}
    before = all_bytes(stac.fetch(**keys).folder / "sentinel2")
    assert stac.fetch(**keys).new == 0
    scenes.append(sentinel(stac, "2023-08-11"))
    fetched = stac.fetch(**keys)

    old, new = paths(fetched)
    assert (fetched.new, old.read_bytes()) == (1, before[f"aoi/composites/{old.name}"])
    np.testing.assert_array_equal(
        read(new), np.median([masked(scene, new) for scene in scenes], axis=0)
    )


def test_fully_cloudy_window_has_filtered_rows_and_no_composite(stac):
    sentinel(stac, "2022-08-01", clouds=[np.s_[:, :]])
    sentinel(stac, "2023-08-01")
    fetched = stac.fetch(
        temporal_mode="composite", time={"years": [2022, 2023]}, filters={"max_cloud_percent": 50}
    )
    assert [(row["type"], row["status"]) for row in rows(fetched, None)] == [
        ("scene", "filtered"),
        ("composite", "acquired"),
    ]

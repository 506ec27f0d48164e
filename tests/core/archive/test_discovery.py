"""Which scenes a request selects: dates, platforms, versions and cloud; and their offset."""

from datetime import date

import numpy as np
import pytest
import rasterio

from patchmill import core
from support.running import manifest
from support.scenes import landsat, sentinel
from support.stac_server import paths, rows

OVER_THE_AREA, BESIDE_IT = np.s_[80:420, 80:420], np.s_[:, 420:]


def dates(fetched, status="acquired"):
    return [row["date"] for row in rows(fetched, status)]


def test_only_listed_years_and_platforms_are_fetched(stac):
    for day, number in (("1995-07-01", 5), ("2005-07-01", 5), ("2020-07-01", 7), ("2020-07-09", 8)):
        landsat(stac, day, number=number)
    sensor = {"name": "landsat", "platforms": ["landsat-5", "LANDSAT_8"]}
    fetched = stac.fetch(
        provider="planetary_computer", sensors=[sensor], time={"years": [2020, 1995]}
    )
    assert dates(fetched, None) == ["1995-07-01", "2020-07-09"]
    assert "Records of other platforms: 1" in fetched.lines


def test_a_season_over_new_year_belongs_to_the_year_it_starts_in(stac):
    for day in ("2020-01-15", "2020-11-01", "2021-02-28", "2021-03-01"):
        sentinel(stac, day, bands=["red", "nir"])
    time = {"start_year": 2020, "end_year": 2020, "season": {"start": "11-01", "end": "02-29"}}
    fetched = stac.fetch(time=time)
    assert [(row["date"], row["seasonYear"]) for row in rows(fetched, None)] == [
        ("2020-11-01", 2020),
        ("2021-02-28", 2020),
    ]
    assert paths(fetched)[1].parent.name == "2021"


def test_dates_clip_the_seasons_and_an_open_end_is_today(stac):
    sentinel(stac, "2021-02-01")
    season = {"start": "11-01", "end": "02-28"}
    fetched = stac.fetch(
        time={"start_date": "2021-01-15", "end_date": "2021-12-15", "season": season}
    )
    assert manifest(fetched.folder)["coverage"]["timeWindows"] == [
        {"seasonYear": 2020, "start": "2021-01-15", "end": "2021-02-28"},
        {"seasonYear": 2021, "start": "2021-11-01", "end": "2021-12-15"},
    ]
    coverage = manifest(stac.fetch("open", time={"start_year": 2021}).folder)["coverage"]
    assert coverage["discoveredThrough"] == date.today().isoformat()  # noqa: DTZ011


def test_cloud_is_measured_over_the_area_before_other_bands_are_fetched(stac):
    sentinel(stac, "2023-08-10", clouds=[BESIDE_IT], properties={"eo:cloud_cover": 90})
    cloudy = sentinel(
        stac, "2023-08-13", clouds=[np.s_[100:240, :]], properties={"eo:cloud_cover": 1}
    )
    fetched = stac.fetch(filters={"max_cloud_percent": 20})

    assert dates(fetched) == ["2023-08-10"]
    assert (
        rows(fetched, "filtered")[0]["reason"]
        == "cloud over the area is 50.0%, above the limit of 20%"
    )
    assert {request.path.rpartition("/")[2] for request in stac.requests(cloudy.id)} == {"scl.tif"}
    stac.log.clear()
    assert (stac.fetch(filters={"max_cloud_percent": 20}).new, stac.log) == (0, [])
    by_scene = stac.fetch("other", filters={"max_cloud_percent": 20, "cloud_over": "scene"})
    assert dates(by_scene) == ["2023-08-13"]


def test_clearest_date_per_month_counts_missing_pixels_as_not_clear(stac):
    sentinel(stac, "2023-07-01", clouds=[np.s_[100:300, :]])
    sentinel(stac, "2023-07-11", clouds=[np.s_[100:200, :]])
    sentinel(stac, "2023-08-01", empty=np.s_[:, 200:])
    sentinel(stac, "2023-08-11", clouds=[np.s_[100:140, :]])
    sentinel(stac, "2023-08-21", clouds=[OVER_THE_AREA])
    fetched = stac.fetch(time={"years": [2023], "window": "month"}, filters={"clearest": 1})
    assert dates(fetched) == ["2023-07-11", "2023-08-11"]
    assert len(dates(fetched, "filtered")) == 3


def test_when_all_is_filtered_the_run_fails_and_says_why(stac):
    sentinel(stac, "2023-08-10", clouds=[OVER_THE_AREA])
    with pytest.raises(core.EmptyError, match=r"cloud over the area above the limit of 20%\): 1"):
        stac.fetch(filters={"max_cloud_percent": 20})


def version(stac, number, baseline, strip="S20230813T100031", **options):
    properties = {
        "s2:processing_baseline": baseline,
        "s2:datatake_id": f"GS2A_20230813T100031_042523_N{baseline}",
        "s2:datastrip_id": f"S2A_OPER_MSI_L2A_DS_2APS_20230813T160000_{strip}_N{baseline}",
    }
    return sentinel(
        stac,
        "2023-08-13",
        name=f"S2A_33TWM_20230813_{number}_L2A",
        properties=properties,
        **options,
    ).id


@pytest.mark.parametrize(
    ("policy", "kept"),
    [("any", [1]), ("latest", [1]), ("pinned:04.00", [0]), ("allow_mixed", [0, 1])],
)
def test_version_policy_selects_processing_versions(stac, policy, kept):
    ids = [version(stac, 0, "04.00"), version(stac, 1, "05.10")]
    fetched = stac.fetch(sensors=[{"name": "sentinel2", "processing_version_policy": policy}])
    assert [row["itemId"] for row in rows(fetched, None)] == [ids[n] for n in kept]
    excluded = manifest(fetched.folder)["coverage"]["excludedProcessingVersions"].get(
        "sentinel2", []
    )
    assert [item["provider_item_id"] for item in excluded] == [
        i for n, i in enumerate(ids) if n not in kept
    ]


def test_both_parts_of_a_split_granule_are_kept_but_not_a_true_duplicate(stac):
    version(stac, 0, "05.09", "S20230813T100000", empty=np.s_[260:, :])
    north = version(stac, 1, "05.09", "S20230813T100031", empty=np.s_[260:, :])
    south = version(stac, 2, "05.09", "S20230813T100512", empty=np.s_[:220, :])
    assert [row["itemId"] for row in rows(stac.fetch(), None)] == [north, south]


def test_later_processing_supersedes_a_fetched_scene(stac):
    old = version(stac, 0, "04.00")
    stac.fetch()
    new = version(stac, 1, "05.10")
    assert {row["itemId"]: row.get("supersededBy") for row in rows(stac.fetch())} == {
        old: new,
        new: None,
    }


@pytest.mark.parametrize(
    ("baseline", "flag", "lowest", "offset", "by_pixels"),
    [
        ("02.14", False, 200, 0, False),
        ("05.09", True, 200, 0, False),
        ("05.09", True, 1200, 0, False),
        ("04.00", False, 1200, -0.1, True),
        ("04.00", False, 200, 0, True),
        ("05.10", None, 1200, -0.1, False),
    ],
)
def test_offset_comes_from_metadata_or_pixels(stac, baseline, flag, lowest, offset, by_pixels):
    properties = {"s2:processing_baseline": baseline, "earthsearch:boa_offset_applied": flag}
    scene = sentinel(stac, "2023-08-13", lowest=lowest, properties=properties)
    fetched = stac.fetch(output={"bands": ["nir"]})

    with rasterio.open(path := paths(fetched)[0]) as file:
        np.testing.assert_allclose(
            file.read(1), scene.values_on(path, "nir") / 10_000 + offset, atol=1e-7
        )
    extra = rows(fetched)[0]["provenance"]["extra"]
    assert (extra["sr_offset"], "sr_offset_decision" in extra) == (offset, by_pixels)
    assert any("leave the offset unclear" in line for line in fetched.warnings) == by_pixels


def test_a_scene_without_a_wanted_band_is_listed_as_filtered(stac):
    sentinel(stac, "2023-08-10", bands=["red"])
    sentinel(stac, "2023-08-13")
    assert [row["reason"] for row in rows(stac.fetch(), "filtered")] == ["it has no band nir"]


def test_custom_catalogue_with_custom_asset_keys(stac):
    scene = sentinel(stac, "2023-08-13")
    scene.item["collection"] = "mine"
    scene.item["assets"]["band_8"] = scene.item["assets"].pop("nir")
    options = {"collection": "mine", "bands": {"nir": "band_8"}, "scale": 0.001, "offset": 1}
    (path,) = paths(stac.fetch(provider="stac", provider_options=options))
    with rasterio.open(path) as file:
        np.testing.assert_allclose(file.read(2), scene.values_on(path, "nir") / 1000 + 1, rtol=1e-6)


def test_archive_without_imagery_accepts_a_different_request(stac):
    sentinel(stac, "2023-08-01", clouds=[np.s_[:300, :]])
    with pytest.raises(core.EmptyError):
        stac.fetch(filters={"max_cloud_percent": 1})
    assert stac.fetch(filters={"max_cloud_percent": 99}).counts["acquired"] == 1


def test_earlier_dates_and_more_scene_ids_add_to_an_archive(stac):
    first, second = (sentinel(stac, day) for day in ("2023-08-01", "2023-08-20"))
    late = {"start_date": "2023-08-10", "end_date": "2023-08-31"}
    (path,) = paths(stac.fetch(time=late, filters={"scenes": [second.id]}))
    folder = stac.fetch(filters={"scenes": [first.id]}).folder
    path.unlink()
    again = core.fetch_scenes(core.load_request(folder / "request.yaml"))
    assert (again.counts["acquired"], again.new, path.exists()) == (2, 1, True)

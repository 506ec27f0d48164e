"""Bad spells of a service, under the real retry schedule. Only the waits are skipped."""

import random

import pytest

from patchmill.core.errors import OutageError
from support.remote import after
from support.running import all_bytes, patchmill
from support.scenes import sentinel
from support.server import Response
from support.stac_server import rows

TIMEOUT = Response(504, b"The request exceeded the maximum allowed time")


def summers(stac, first):
    time = {"start_year": first, "end_year": 2023, "season": {"start": "06-01", "end": "08-31"}}
    return {"time": time, "provider_options": {"stac_url": stac.stub_catalogue}}


def scenes(stac, *days):
    return [sentinel(stac, day, bands=["red", "nir"]) for day in days]


def searched_years(stac):
    return sorted({request.json["datetime"][:4] for request in stac.requests("search")})


def test_forty_summers_are_searched_while_most_calls_time_out(stac, virtual_waits):
    scenes(stac, "2019-07-01", "2023-08-01")
    chance = random.Random(1)
    stac.fail("search", lambda response: TIMEOUT if chance.random() < 0.7 else response)
    assert stac.fetch(**summers(stac, 1984)).new == 2
    assert len(searched_years(stac)) == 40
    assert virtual_waits.count(10) > 10


def test_finished_searches_are_kept_until_a_run_ends(stac, cache):
    scenes(stac, "2021-07-01", "2023-08-01")
    stac.fail("search", after(3, TIMEOUT))
    with pytest.raises(OutageError, match=r"HTTP 504.*continues the search.*doctor --network"):
        stac.fetch(**summers(stac, 2020))
    stac.faults.clear()
    stac.log.clear()
    assert stac.fetch(**summers(stac, 2020)).new == 2
    assert (searched_years(stac), all_bytes(cache)) == (["2022", "2023"], {})
    scenes(stac, "2020-07-01")
    assert stac.fetch(**summers(stac, 2020)).new == 1


def test_a_page_with_signed_links_is_not_kept(stac, cache):
    (scene,) = scenes(stac, "2023-08-01")
    scene.item["assets"]["red"]["href"] += "?sig=secret"
    stac.fail("search", after(1, TIMEOUT))
    with pytest.raises(OutageError):
        stac.fetch(**summers(stac, 2023))
    assert (len(stac.log), all_bytes(cache)) == (5, {})


def test_a_bad_spell_of_reads_is_waited_out(stac, virtual_waits):
    scenes(stac, "2023-08-01")
    stac.fail("red.tif", Response(503), 25)
    assert [row["attempts"] for row in rows(stac.fetch(**summers(stac, 2023)))] == [1]
    assert sum(virtual_waits) > 200


@pytest.mark.parametrize(
    ("fault", "text", "filters"),
    [
        (Response(503), "HTTP 503", {"max_cloud_percent": 50}),
        (lambda response: response._replace(sent=9), "truncated", {}),
    ],
)
def test_an_outage_that_lasts_uses_up_no_attempt(stac, fault, text, filters):
    _, unlucky = scenes(stac, "2023-08-01", "2023-08-02")
    stac.fail(unlucky.id, fault)
    keys = summers(stac, 2023) | {"max_attempts": 1, "filters": filters}
    fetched = stac.fetch(**keys)
    assert [(row["itemId"], row["attempts"]) for row in rows(fetched, "failed")] == [
        (unlucky.id, 0)
    ]
    assert text in fetched.failures[0]
    stac.faults.clear()
    assert [row["attempts"] for row in rows(stac.fetch(**keys))] == [1, 1]


def test_a_deprecated_item_is_left_out(stac):
    scenes(stac, "2023-08-01", "2023-08-02")[0].item["properties"]["deprecated"] = True
    fetched = stac.fetch(**summers(stac, 2023))
    assert (fetched.new, fetched.lines[-1]) == (1, "Records that are deprecated: 1")


def test_the_terminal_says_why_it_waits(stac):
    scenes(stac, "2023-08-01")
    stac.fail("search", Response(429, headers={"Retry-After": 2}), 1)
    printed = patchmill("scenes", "plan", stac.request(**summers(stac, 2023)))
    assert f"Trying again in 2 s: {stac.url} answered HTTP 429." in printed

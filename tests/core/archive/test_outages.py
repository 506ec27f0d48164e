"""Bad spells of a service, under the real retry schedule. Only the waits are skipped."""

import random
from contextlib import closing

import pytest
import shapely

from patchmill.core.catalog.saved_pages import SavedPages
from patchmill.core.catalog.stac import search as search_catalogue
from patchmill.core.errors import OutageError, PassingError
from patchmill.core.host import Host
from patchmill.core.net.client import Client
from support.fake_providers import LOGIN_PAGE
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


def test_a_sign_in_page_is_retried_and_costs_no_finished_search(stac):
    scenes(stac, "2021-07-01", "2023-08-01")
    stac.fail("search", LOGIN_PAGE, 2)
    stac.fail("search", after(3, LOGIN_PAGE))
    with pytest.raises(PassingError, match="sent a web page"):
        stac.fetch(**summers(stac, 2020))
    stac.faults.clear()
    stac.log.clear()
    assert stac.fetch(**summers(stac, 2020)).new == 2
    assert searched_years(stac) == ["2022", "2023"]


def test_a_search_that_continues_after_a_smaller_page_skips_no_scene(stac):
    (scene,) = scenes(stac, "2023-08-01")
    items = [scene.item | {"id": f"copy-{number}"} for number in range(150)]

    def numbered_page(request):
        number, size = request.json.get("page", 0), request.json["limit"]
        link = {"rel": "next", "href": "search", "method": "POST", "merge": True}
        links = [link | {"body": {"page": number + 1}}] * ((number + 1) * size < len(items))
        return Response(200, {"features": items[number * size :][:size], "links": links})

    def search():
        with closing(Client(Host(), 1)) as client, SavedPages() as saved:
            arguments = stac.stub_catalogue, "any", "2023-01-01/..", shapely.box(0, 0, 1, 1)
            return list(search_catalogue(client, *arguments, saved=saved))

    stac.routes["/stac/search"] = numbered_page
    stac.fail("search", Response(502), 1)
    stac.fail("search", after(1, TIMEOUT))
    with pytest.raises(OutageError):
        search()
    stac.faults.clear()
    assert len(search()) == len(items)


@pytest.mark.parametrize("query", ["?sig=secret", "?Token=secret", "?a=b&api_key=secret"])
def test_a_page_whose_links_could_hold_a_key_is_not_kept(stac, cache, query):
    (scene,) = scenes(stac, "2023-08-01")
    scene.item["assets"]["red"]["href"] += query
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
        (LOGIN_PAGE, "web page", {}),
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

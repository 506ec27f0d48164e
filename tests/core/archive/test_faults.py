"""Services that fail, and runs that are stopped."""

import errno
import signal
import subprocess
import threading
import time

import pytest

from patchmill import core
from patchmill.core.archive.fetch import fetch
from patchmill.core.formats.tiled_tiff import TiledTiffWriter
from patchmill.core.host import Host
from support.running import PATCHMILL, all_bytes, manifest, patchmill
from support.scenes import corners, pixels, sentinel
from support.server import Answer, free_port
from support.sky import rows
from support.stand_ins import LOGIN_PAGE

WHOLE = corners(pixels(5, 5, 595, 595))


def series(sky, count, **options):
    return [
        sentinel(sky, f"2023-08-{day + 1:02}", bands=["red", "nir"], **options)
        for day in range(count)
    ]


def own(sky):
    return {"provider_options": {"stac_url": sky.own_catalogue}}


def imagery(fetched):
    return all_bytes(fetched.folder / "sentinel2")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stalled(answer):
    return answer._replace(sent=100, stalls=True)


def with_link(**changes):
    return lambda a: a._replace(
        body=a.body | {"links": [link | changes for link in a.body["links"]]}
    )


def test_every_page_of_a_real_server_is_followed(sky):
    (made,) = series(sky, 1)
    for day in range(229):
        moment = {"datetime": f"2023-01-01T10:{day // 60:02}:{day % 60:02}Z", "s2:datatake_id": day}
        sky.items.append(
            made.item | {"id": f"copy-{day}", "properties": made.item["properties"] | moment}
        )
    assert "230 scenes on 2 dates" in patchmill("scenes", "plan", sky.request())


def test_links_that_merge_or_use_get(sky):
    series(sky, 8)
    sky.fail("search", with_link(merge=True, body={"next": 3}), 1)
    sky.fail("search", with_link(method="GET", href="../page?token=6", body=None), 1)
    sky.routes["/page"] = lambda asked: Answer(
        200, {"features": sky.items[int(asked.query["token"]) :]}
    )
    assert sky.fetch(**own(sky)).new == 8
    assert sky.log[0].json["datetime"] == "2023-01-01T00:00:00Z/2023-12-31T23:59:59.999Z"


def test_a_page_that_is_too_large_is_asked_for_in_smaller_ones(sky):
    series(sky, 2)
    search = sky.routes["/stac/search"]
    sky.routes["/stac/search"] = lambda asked: (
        Answer(500) if asked.json["limit"] > 40 else search(asked)
    )
    assert sky.fetch(**own(sky)).new == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Answer(503), "answered HTTP 503"),
        (Answer(504, b"The request exceeded the maximum allowed time"), "answered HTTP 504"),
        (Answer(422, {"detail": "collection is required"}), "answered HTTP 422"),
        (Answer(429, headers={"Retry-After": 3600}), "asks for a wait of 60 minutes"),
        (LOGIN_PAGE, "sent a web page"),
        (Answer(200, {"message": "hello"}), "sent no list of STAC items"),
        (lambda answer: answer._replace(sent=50), "cut short"),
        (with_link(merge=True, body={"next": 0}), "in a loop"),
        (with_link(href=7), "malformed link"),
    ],
)
def test_a_failing_search_is_not_taken_for_no_match(sky, fault, message):
    series(sky, 1)
    sky.fail("search", fault)
    with pytest.raises(core.ServiceError, match=f"The search service failed: .*{message}"):
        sky.fetch(**own(sky))
    assert len(sky.log) < 10
    assert not (sky.folder / "scenes").exists()


def test_no_match_and_a_dead_service_have_their_own_words_and_codes(sky):
    series(sky, 1)
    assert "No scenes match" in patchmill(
        "scenes", "run", sky.request(time={"years": [2019]}), code=2
    )
    with pytest.raises(core.ServiceError, match="did not answer"):
        sky.fetch(provider_options={"stac_url": f"http://127.0.0.1:{free_port()}"})


def test_a_malformed_record_is_reported_and_the_others_go_on(sky):
    _, bad = series(sky, 2)
    bad.item["assets"]["red"]["href"] = 7
    fetched = sky.fetch(**own(sky))
    assert (fetched.new, fetched.warnings) == (
        1,
        [f"The catalogue's records of these scenes are malformed: {bad.id}."],
    )


@pytest.mark.parametrize("where", ["search", "red.tif"])
def test_retry_after_is_honoured(sky, where):
    series(sky, 1)
    sky.fail(where, Answer(429, headers={"Retry-After": 1}), 1)
    assert rows(sky.fetch(**own(sky)))[0]["attempts"] == 1
    first, second, *_ = sky.asked(where)
    assert second.time - first.time >= 1


@pytest.mark.parametrize("fault", [Answer(500), Answer(503), lambda a: a._replace(sent=10)])
def test_a_passing_fault_changes_no_byte(sky, fault):
    series(sky, 2)
    clean = sky.fetch("clean")
    sky.fail("red.tif", fault, 3)
    assert imagery(sky.fetch()) == imagery(clean)


def flipped(answer):
    return answer._replace(body=answer.body[:-9] + bytes(9)) if answer.status == 200 else answer


def garbled(answer):
    is_head = answer.headers["Content-Range"].startswith("bytes 0-")
    return answer if is_head else answer._replace(body=answer.body[::-1])


def replaced(answer):
    return answer._replace(headers=answer.headers | {"ETag": time.monotonic_ns()})


@pytest.mark.parametrize(
    ("fault", "whole", "message"),
    [
        (Answer(404), False, "answered HTTP 404"),
        (Answer(503), False, "answered HTTP 503"),
        (Answer(403), False, "denied access"),
        (LOGIN_PAGE, False, "sent a web page"),
        (Answer(302, headers={"Location": "/login"}), False, "sent a web page"),
        (Answer(200, b""), False, "cut short"),
        (Answer(200, b"not a raster at all" * 9), False, "damaged"),
        (lambda a: a._replace(sent=len(a.body) // 2), False, "cut short"),
        (lambda a: a._replace(body=a.body[:-1]), False, "cut short"),
        (garbled, False, "pixels are damaged"),
        (replaced, False, "was replaced"),
        (flipped, True, "checksum"),
    ],
)
def test_a_bad_file_fails_its_scene_alone_and_leaves_no_pixels(sky, fault, whole, message):
    _, bad, _ = series(sky, 3, checksums=whole)
    sky.routes["/login"] = lambda _: LOGIN_PAGE
    sky.fail(f"{bad.id}/nir", fault)
    fetched = sky.fetch(aoi=WHOLE, max_attempts=2)

    (row,) = rows(fetched, "failed")
    assert (row["itemId"], row["attempts"], fetched.counts["acquired"]) == (bad.id, 2, 2)
    assert row["error"].startswith("band nir: ")
    assert message in row["error"]
    assert len(imagery(fetched)) == 2
    assert (fetched.complete, manifest(fetched.folder)["dataset"]["complete"]) == (False, False)
    assert ("sourceIntegrity" in rows(fetched)[0]) == whole


def test_attempts_add_up_over_runs(sky):
    series(sky, 1)
    sky.fail("red", Answer(404))
    assert "1 failed" in patchmill("scenes", "run", sky.request(max_attempts=1), code=3)
    assert rows(sky.fetch(max_attempts=3), "failed")[0]["attempts"] == 3
    sky.faults.clear()
    assert sky.fetch(max_attempts=3).new == 0
    assert sky.fetch(max_attempts=3, retry_failed=True).complete


def test_when_everything_fails_the_run_stops_and_blames_no_scene(sky):
    series(sky, 6)
    sky.fail("files", Answer(404))
    request = sky.request(max_consecutive_failures=3, workers=1)
    assert "3 scenes failed in a row" in patchmill("scenes", "run", request, code=5)
    archive = core.open_archive(sky.folder / "scenes")
    assert [(row["status"], row["attempts"]) for row in archive.items(None)] == [("pending", 0)] * 6
    assert "in a row" in archive.manifest["dataset"]["runs"][0]["stopped"]


def test_a_full_disk_stops_the_run_and_the_next_one_finishes(sky, monkeypatch):
    series(sky, 2)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(TiledTiffWriter, "finish", full)
        with pytest.raises(core.StoppedError, match="is full"):
            sky.fetch()
    assert all_bytes(sky.folder / "scenes/sentinel2") == {}
    assert [row["attempts"] for row in rows(sky.fetch())] == [1, 1]


@pytest.mark.parametrize("where", ["search", "red.tif"])
@pytest.mark.parametrize("fault", [stalled, Answer(429, headers={"Retry-After": 290})])
def test_cancel_ends_a_download_or_a_wait(sky, where, fault):
    """Without cancel, either would outlast the time that a test is given."""
    series(sky, 1)
    sky.fail(where, fault)

    class Impatient(Host):
        def is_cancelled(self):
            return any(time.monotonic() - asked.time > 0.2 for asked in sky.asked(where))

    with pytest.raises(core.CancelledError):
        fetch(core.load_request(sky.request(**own(sky))), Impatient())
    assert not [t for t in threading.enumerate() if t.name.startswith("patchmill_")]
    sky.faults.clear()
    runs = manifest(sky.fetch(**own(sky)).folder)["dataset"]["runs"]
    assert [run.get("interrupted") for run in runs] == [True] * (where != "search") + [None]


@pytest.mark.parametrize("mode", ["scene", "annual_composite"])
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_resumes_and_fetches_nothing_twice(sky, mode, stop, code):
    *_, stuck, last = series(sky, 4)
    clean = imagery(sky.fetch("clean", temporal_mode=mode))
    sky.log.clear()
    sky.fail(f"{stuck.id}/nir", stalled, 1)
    request, folder = sky.request(workers=1, temporal_mode=mode), sky.folder / "scenes"
    with subprocess.Popen(
        [*PATCHMILL, "scenes", "run", request], stderr=subprocess.PIPE
    ) as process:
        wait_until(lambda: sky.asked(f"{stuck.id}/nir"))
        so_far = {"acquired": 2, "pending": 2} if mode == "scene" else {"pending": 1}
        assert core.open_archive(folder).status()["byStatus"] == so_far
        assert "has not finished" in patchmill("scenes", "status", folder)
        patchmill("scenes", "verify", folder)
        assert "Another run is writing" in patchmill("scenes", "run", request, code=2)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == code

    sky.log.clear()
    patchmill("scenes", "run", request)
    assert {asked.path.split("/")[2] for asked in sky.log} == {stuck.id, last.id}
    assert all_bytes(folder / "sentinel2") == clean
    assert (manifest(folder)["dataset"]["runs"][0]["finished"] is None) == (code == -9)


@pytest.mark.parametrize("wrong", ["crs", "pixel size"])
def test_a_file_is_believed_over_its_record(sky, wrong):
    (made,) = series(sky, 1)
    if wrong == "crs":
        made.item["properties"]["proj:epsg"] = 32632
    else:
        made.item["assets"]["red"]["proj:transform"][0] = 20
    fetched = sky.fetch(**own(sky))
    assert len(rows(fetched)) == 1
    assert any("though the catalogue says" in warning for warning in fetched.warnings)

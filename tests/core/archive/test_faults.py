"""Services that fail, and runs that are stopped."""

import errno
import subprocess
import threading
import time

import pytest

from patchmill import core
from patchmill.core.archive.fetch import fetch
from patchmill.core.formats.tiled_tiff import TiledTiffWriter
from patchmill.core.host import Host
from support.fake_providers import LOGIN_PAGE
from support.processes import KILLED, kill, press_ctrl_c, start
from support.running import PATCHMILL, all_bytes, manifest, patchmill
from support.scenes import corners, pixels, sentinel
from support.server import Response, free_port
from support.stac_server import rows

WHOLE = corners(pixels(5, 5, 595, 595))


def series(stac, count, **options):
    return [
        sentinel(stac, f"2023-08-{day + 1:02}", bands=["red", "nir"], **options)
        for day in range(count)
    ]


def stub_options(stac):
    return {"provider_options": {"stac_url": stac.stub_catalogue}}


def imagery(fetched):
    return all_bytes(fetched.folder / "sentinel2")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def stalled(response):
    return response._replace(sent=100, stalls=True)


def with_link(**changes):
    return lambda a: a._replace(
        body=a.body | {"links": [link | changes for link in a.body["links"]]}
    )


def test_every_page_of_a_real_server_is_followed(stac):
    (scene,) = series(stac, 1)
    for day in range(229):
        moment = {"datetime": f"2023-01-01T10:{day // 60:02}:{day % 60:02}Z", "s2:datatake_id": day}
        stac.items.append(
            scene.item | {"id": f"copy-{day}", "properties": scene.item["properties"] | moment}
        )
    assert "230 scenes on 2 dates" in patchmill("scenes", "plan", stac.request())


def test_next_links_with_merge_or_get_are_followed(stac):
    series(stac, 8)
    stac.fail("search", with_link(merge=True, body={"next": 3}), 1)
    stac.fail("search", with_link(method="GET", href="../page?token=6", body=None), 1)
    stac.routes["/page"] = lambda request: Response(
        200, {"features": stac.items[int(request.query["token"]) :]}
    )
    assert stac.fetch(**stub_options(stac)).new == 8
    assert stac.log[0].json["datetime"] == "2023-01-01T00:00:00Z/2023-12-31T23:59:59.999Z"


def test_page_size_is_reduced_after_server_error(stac):
    series(stac, 2)
    search = stac.routes["/stac/search"]
    stac.routes["/stac/search"] = lambda request: (
        Response(500) if request.json["limit"] > 40 else search(request)
    )
    assert stac.fetch(**stub_options(stac)).new == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Response(503), "answered HTTP 503"),
        (Response(504, b"The request exceeded the maximum allowed time"), "answered HTTP 504"),
        (Response(422, {"detail": "collection is required"}), "answered HTTP 422"),
        (Response(429, headers={"Retry-After": 3600}), "asks for a wait of 60 minutes"),
        (LOGIN_PAGE, "sent a web page"),
        (Response(200, {"message": "hello"}), "sent no list of STAC items"),
        (lambda response: response._replace(sent=50), "truncated"),
        (with_link(merge=True, body={"next": 0}), "in a loop"),
        (with_link(href=7), "malformed link"),
    ],
)
def test_failed_search_is_a_service_error_not_an_empty_result(stac, fault, message):
    series(stac, 1)
    stac.fail("search", fault)
    with pytest.raises(core.ServiceError, match=f"The search service failed: .*{message}"):
        stac.fetch(**stub_options(stac))
    assert len(stac.log) < 10
    assert not (stac.folder / "scenes").exists()


def test_no_match_and_unreachable_service_give_different_errors(stac):
    series(stac, 1)
    assert "No scenes match" in patchmill(
        "scenes", "run", stac.request(time={"years": [2019]}), code=2
    )
    with pytest.raises(core.ServiceError, match="did not answer"):
        stac.fetch(provider_options={"stac_url": f"http://127.0.0.1:{free_port()}"})


def test_malformed_item_is_reported_and_skipped(stac):
    _, bad = series(stac, 2)
    bad.item["assets"]["red"]["href"] = 7
    fetched = stac.fetch(**stub_options(stac))
    assert (fetched.new, fetched.warnings) == (
        1,
        [f"The catalogue's records of these scenes are malformed: {bad.id}."],
    )


@pytest.mark.parametrize("where", ["search", "red.tif"])
def test_retry_after_is_honoured(stac, where):
    series(stac, 1)
    stac.fail(where, Response(429, headers={"Retry-After": 1}), 1)
    assert rows(stac.fetch(**stub_options(stac)))[0]["attempts"] == 1
    first, second, *_ = stac.requests(where)
    assert second.time - first.time >= 1


@pytest.mark.parametrize("fault", [Response(500), Response(503), lambda a: a._replace(sent=10)])
def test_transient_error_does_not_change_the_files(stac, fault):
    series(stac, 2)
    clean = stac.fetch("clean")
    stac.fail("red.tif", fault, 3)
    assert imagery(stac.fetch()) == imagery(clean)


def zeroed_tail(response):
    return (
        response._replace(body=response.body[:-9] + bytes(9))
        if response.status == 200
        else response
    )


def garbled(response):
    is_head = response.headers["Content-Range"].startswith("bytes 0-")
    return response if is_head else response._replace(body=response.body[::-1])


def replaced(response):
    return response._replace(headers=response.headers | {"ETag": time.monotonic_ns()})


@pytest.mark.parametrize(
    ("fault", "message", "is_the_files_fault"),
    [
        (Response(404), "answered HTTP 404", True),
        (Response(403), "denied access", True),
        (LOGIN_PAGE, "sent a web page", False),
        (Response(302, headers={"Location": "/login"}), "sent a web page", False),
        (Response(200, b""), "truncated", True),
        (Response(200, b"not a raster at all" * 9), "damaged", True),
        (lambda a: a._replace(body=a.body[:-1]), "truncated", False),
        (garbled, "pixels are damaged", True),
        (replaced, "was replaced", True),
        (zeroed_tail, "checksum", True),
    ],
)
def test_bad_file_fails_only_its_scene_and_leaves_no_file(stac, fault, message, is_the_files_fault):
    whole = message == "checksum"
    _, bad, _ = series(stac, 3, checksums=whole)
    stac.routes["/login"] = lambda _: LOGIN_PAGE
    stac.fail(f"{bad.id}/nir", fault)
    fetched = stac.fetch(aoi=WHOLE, max_attempts=2)

    (row,) = rows(fetched, "failed")
    assert (row["itemId"], fetched.counts["acquired"]) == (bad.id, 2)
    assert row["attempts"] == (2 if is_the_files_fault else 0)
    assert row["error"].startswith("band nir: ")
    assert message in row["error"]
    assert len(imagery(fetched)) == 4  # the bands and the quality band of the other two
    assert (fetched.complete, manifest(fetched.folder)["dataset"]["complete"]) == (False, False)
    assert ("sourceIntegrity" in rows(fetched)[0]) == whole


def test_attempts_add_up_over_runs(stac):
    series(stac, 1)
    stac.fail("red", Response(404))
    assert "1 failed" in patchmill("scenes", "run", stac.request(max_attempts=1), code=3)
    assert rows(stac.fetch(max_attempts=3), "failed")[0]["attempts"] == 3
    stac.faults.clear()
    assert stac.fetch(max_attempts=3).new == 0
    assert stac.fetch(max_attempts=3, retry_failed=True).complete


def test_outage_stops_the_run_without_using_attempts(stac):
    series(stac, 6)
    stac.fail("files", Response(404))
    request = stac.request(max_consecutive_failures=3, workers=1)
    assert "3 scenes failed in a row" in patchmill("scenes", "run", request, code=5)
    archive = core.open_archive(stac.folder / "scenes")
    assert [(row["status"], row["attempts"]) for row in archive.items(None)] == [("pending", 0)] * 6
    assert "in a row" in archive.manifest["dataset"]["runs"][0]["stopped"]


def test_a_full_disk_stops_the_run_and_the_next_one_finishes(stac, monkeypatch):
    series(stac, 2)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(TiledTiffWriter, "finish", full)
        with pytest.raises(core.StoppedError, match="is full"):
            stac.fetch()
    assert all_bytes(stac.folder / "scenes/sentinel2") == {}
    assert [row["attempts"] for row in rows(stac.fetch())] == [1, 1]


@pytest.mark.parametrize("where", ["search", "red.tif"])
@pytest.mark.parametrize("fault", [stalled, Response(429, headers={"Retry-After": 290})])
def test_cancel_ends_a_download_or_a_wait(stac, where, fault):
    """Without cancel, either would outlast the time that a test is given."""
    series(stac, 1)
    stac.fail(where, fault)

    class CancellingHost(Host):
        def is_cancelled(self):
            return any(time.monotonic() - request.time > 0.2 for request in stac.requests(where))

    with pytest.raises(core.CancelledError):
        fetch(core.load_request(stac.request(**stub_options(stac))), CancellingHost())
    assert not [t for t in threading.enumerate() if t.name.startswith("patchmill_")]
    stac.faults.clear()
    runs = manifest(stac.fetch(**stub_options(stac)).folder)["dataset"]["runs"]
    assert [run.get("interrupted") for run in runs] == [True] * (where != "search") + [None]


@pytest.mark.parametrize("mode", ["scene", "annual_composite"])
@pytest.mark.parametrize(("stop", "code"), [(kill, KILLED), (press_ctrl_c, 130)])
def test_a_stopped_run_resumes_and_fetches_nothing_twice(stac, mode, stop, code):
    *_, stuck, last = series(stac, 4)
    clean = imagery(stac.fetch("clean", temporal_mode=mode))
    stac.log.clear()
    stac.fail(f"{stuck.id}/nir", stalled, 1)
    request, folder = stac.request(workers=1, temporal_mode=mode), stac.folder / "scenes"
    with start([*PATCHMILL, "scenes", "run", request], stderr=subprocess.PIPE) as process:
        wait_until(lambda: stac.requests(f"{stuck.id}/nir"))
        so_far = {"acquired": 2, "pending": 2} if mode == "scene" else {"pending": 1}
        assert core.open_archive(folder).status()["byStatus"] == so_far
        assert "has not finished" in patchmill("scenes", "status", folder)
        patchmill("scenes", "verify", folder)
        assert "Another run is writing" in patchmill("scenes", "run", request, code=2)
        stop(process)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == code

    stac.log.clear()
    patchmill("scenes", "run", request)
    assert {sent.path.split("/")[2] for sent in stac.log} == {stuck.id, last.id}
    assert all_bytes(folder / "sentinel2") == clean
    assert (manifest(folder)["dataset"]["runs"][0]["finished"] is None) == (code == KILLED)


@pytest.mark.parametrize("wrong", ["crs", "pixel size"])
def test_file_georeferencing_overrides_the_catalogue(stac, wrong):
    (scene,) = series(stac, 1)
    if wrong == "crs":
        scene.item["properties"]["proj:epsg"] = 32632
    else:
        scene.item["assets"]["red"]["proj:transform"][0] = 20
    fetched = stac.fetch(**stub_options(stac))
    assert len(rows(fetched)) == 1
    assert any("though the catalogue says" in warning for warning in fetched.warnings)

"""When requests to S3 are signed, and for which region."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Barrier

import pytest

from patchmill.core.errors import ServiceError
from patchmill.core.host import Host
from patchmill.core.net.client import Client
from patchmill.core.net.location import RemoteAddress
from support.server import Response, Server


@pytest.fixture
def bucket(monkeypatch):
    """Serve a bucket whose responses come from a function of the object's name and signature."""

    @contextmanager
    def serve(respond):
        def route(request):
            return respond(request.path.rpartition("/")[2], request.headers["Authorization"])

        with Server({"/": route}) as server, closing(Client(Host(), 2)) as client:
            monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", "name")
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
            yield RemoteAddress("s3://bucket/store", client), server

    return serve


def test_denied_object_does_not_spoil_later_ones(bucket):
    def respond(name, signature):
        return Response(200, b"pixels") if signature and name == "allowed" else Response(403)

    with bucket(respond) as (store, _):
        with pytest.raises(ServiceError, match="HTTP 403"):
            store.get("denied")
        assert store.get("allowed").body == b"pixels"


def test_public_bucket_is_sent_rejected_credentials_only_once(bucket):
    with bucket(lambda _, signature: Response(403 if signature else 200)) as (store, server):
        assert [store.get(name).status for name in "ab"] == [200, 200]
    assert [bool(r.headers["Authorization"]) for r in server.log] == [True, False, False]


def test_concurrent_requests_all_follow_the_buckets_region(bucket):
    both = Barrier(2, timeout=10)

    def respond(_, signature):
        if "/eu-west-3/" in signature:
            return Response(200)
        both.wait()
        return Response(301, headers={"x-amz-bucket-region": "eu-west-3"})

    with bucket(respond) as (store, _), ThreadPoolExecutor(2) as pool:
        assert [response.status for response in pool.map(store.get, "ab")] == [200, 200]

"""Fakes of the providers' logins and URL signing, as routes of a `StacServer`.

They follow the services' published behaviour; none was recorded from the service itself.
"""

import threading
import time
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qsl

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from patchmill.core.catalog.providers import planetary_computer

from .server import Response

NAME, SECRET = "analyst", "s3cr3t-Pa55"
LOGIN_PAGE = Response(200, b"<!DOCTYPE html><html><title>Sign in</title></html>")


class PlanetaryComputer:
    ROOT = "https://sentinel2l2a01.blob.core.windows.net/sentinel2-l2"

    def __init__(self, stac, lifetime=timedelta(minutes=45)):
        self.stac, self.lifetime, self.tokens = stac, lifetime, {}
        self.options = {"token_url": f"{stac.url}/sas", "files_url": stac.url}
        stac.routes |= {"/sas/token/": self.token, "/sentinel2-l2/": self.blob}
        stac.routes["/landsat-c2/"] = self.blob

    def replace_real_service(self, monkeypatch):
        """Make the stub catalogue count as Microsoft's, for a recipe, which has no options."""
        provider = planetary_computer.PlanetaryComputer
        monkeypatch.setattr(provider, "stac_url", self.stac.stub_catalogue)
        monkeypatch.setattr(planetary_computer, "TOKEN_URL", self.options["token_url"])
        monkeypatch.setattr(planetary_computer, "BLOB_DOMAIN", "127.0.0.1")

    def token(self, request):
        expiry = (datetime.now(timezone.utc) + self.lifetime).replace(microsecond=0)
        signature = f"{SECRET}{len(self.stac.log)}+="
        self.tokens[signature] = request.path.rpartition("/")[2], expiry
        token = f"st=2023&sp=rl&sig={signature.replace('+=', '%2B%3D')}"
        return Response(200, {"msft:expiry": f"{expiry:%Y-%m-%dT%H:%M:%SZ}", "token": token})

    def blob(self, request):
        if "sig" not in request.query:
            return Response(409)
        container, expiry = self.tokens.get(request.query["sig"], (None, None))
        if container != request.path.split("/")[1] or expiry < datetime.now(timezone.utc):
            return Response(403, f"<Error>AuthenticationFailed {request.target}</Error>".encode())
        return self.stac.file(request)


class RequesterPays:
    """A requester-pays bucket, whose signatures botocore checks."""

    ROOT = "s3://usgs-landsat/collection02"

    def __init__(self, stac, session=None):
        self.stac, self.credentials = stac, Credentials(NAME, SECRET, session)
        self.options = {"files_url": stac.url}
        stac.routes["/usgs-landsat/"] = self.object

    def object(self, request):
        given = request.headers.get("Authorization", "")
        if not given or request.headers["x-amz-request-payer"] != "requester":
            return Response(403)
        names = given.partition("SignedHeaders=")[2].partition(",")[0].split(";")
        expected = AWSRequest(
            "GET", self.stac.url + request.target, {n: request.headers[n] for n in names}
        )
        expected.context["timestamp"] = request.headers["x-amz-date"]
        signer = S3SigV4Auth(self.credentials, "s3", "us-west-2")
        text = signer.string_to_sign(expected, signer.canonical_request(expected))
        is_signed = given.endswith(f"Signature={signer.signature(text, expected)}")
        has_session = request.headers["x-amz-security-token"] == self.credentials.token
        return self.stac.file(request) if is_signed and has_session else Response(403)


class Copernicus:
    def __init__(self, stac):
        self.stac, self.grants, self.valid = stac, [], set()
        self.options = {"token_url": f"{stac.url}/openid/token", "files_url": stac.url}
        stac.routes |= {"/openid/token": self.token, "/odata/": self.download}
        stac.routes["/zipper/"] = self.download

    def token(self, request):
        form = dict(parse_qsl(request.body.decode()))
        self.grants.append(form["grant_type"])
        is_known = (form.get("username"), form.get("password")) == (NAME, SECRET)
        if form["client_id"] != "cdse-public" or not (is_known or form.get("refresh_token") == "r"):
            return Response(401, {"error": "invalid_grant"})
        token = f"{SECRET}{len(self.grants)}"
        self.valid.add(f"Bearer {token}")
        return Response(200, {"access_token": token, "expires_in": 600, "refresh_token": "r"})

    def download(self, request):
        if request.headers["Authorization"] not in self.valid:
            return Response(401)
        if request.path.startswith("/odata/"):
            return Response(302, headers={"Location": request.path.replace("odata", "zipper")})
        return self.stac.file(request)


class M2m:
    """The USGS M2M API. A call made while another is running gets RATE_LIMIT, and is counted."""

    OLI, TM = (2, 3, 4, 5, 6, 7), (1, 2, 3, 4, 5, 7)
    KEYS = ("blue", "green", "red", "nir08", "swir16", "swir22")

    def __init__(self, stac):
        self.stac, self.busy, self.collisions = stac, threading.Lock(), 0
        self.keys, self.signatures, self.orders = set(), set(), {}
        self.retired, self.prepares = set(), False
        self.options = {"m2m_url": f"{stac.url}/m2m"}
        stac.routes |= {"/m2m/": self.call, "/tile/": self.tile, "/ers": lambda _: LOGIN_PAGE}

    def call(self, request):
        if not self.busy.acquire(blocking=False):
            self.collisions += 1
            return error("RATE_LIMIT")
        try:
            time.sleep(0.02)
            endpoint = request.path.rpartition("/")[2]
            if endpoint != "login-token" and request.headers["X-Auth-Token"] not in self.keys:
                return error("AUTH_KEY_INVALID")
            data = getattr(self, endpoint.replace("-", "_"))(**request.json)
            return (
                data
                if isinstance(data, Response)
                else Response(200, {"data": data, "errorCode": None})
            )
        finally:
            self.busy.release()

    def login_token(self, username, token):
        if (username, token) != (NAME, SECRET):
            return error("AUTH_INVALID", 200)
        self.keys.add(key := f"{SECRET}{len(self.stac.log)}")
        return key

    def download_options(self, **body):
        assert body["datasetName"] == "landsat_ard_tile_c2"
        (entity,) = body["entityIds"]
        files = [{"id": f"id-{name}", "entityId": name} for name in self._files(entity)]
        bundle = {"productCode": "D773", "secondaryDownloads": []}
        single = {"productCode": "D771", "secondaryDownloads": files}
        return None if entity in self.retired else [bundle, single]

    def download_request(self, downloads, label):
        if len(label) > 50 or any(d["productId"] != f"id-{d['entityId']}" for d in downloads):
            return error("INPUT_INVALID")
        self.signatures.add(signature := f"{SECRET}{len(self.stac.log)}")
        self.orders[label] = ready = [
            {"entityId": name, "url": f"{self.stac.url}/tile/{name}?requestSignature={signature}"}
            for name in (download["entityId"] for download in downloads)
        ]
        waiting = [{"downloadId": n} for n, _ in enumerate(ready) if self.prepares]
        return {"availableDownloads": [] if waiting else ready, "preparingDownloads": waiting}

    def download_retrieve(self, label):
        return {"available": [{"url": file["url"]} for file in self.orders[label]], "requested": []}

    def tile(self, request):
        if request.query.get("requestSignature") not in self.signatures:
            return Response(302, headers={"Location": "/ers"})
        name = request.path.rpartition("/")[2]
        entity = name[: len("LC08_CU_003004_20230909_20230914_02")]
        return self.stac.file(
            request._replace(target=f"/{entity}_SR/{self._files(entity)[name]}.tif")
        )

    def _files(self, entity):
        numbers = self.OLI if entity.startswith("LC") else self.TM
        bands = {f"{entity}_SR_B{n}.TIF": key for n, key in zip(numbers, self.KEYS, strict=True)}
        return bands | {f"{entity}_QA_PIXEL.TIF": "qa_pixel"}


def error(code, status=500):
    return Response(status, {"data": None, "errorCode": code, "errorMessage": code})

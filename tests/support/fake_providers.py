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

from .server import Answer

NAME, SECRET = "analyst", "s3cr3t-Pa55"
LOGIN_PAGE = Answer(200, b"<!DOCTYPE html><html><title>Sign in</title></html>")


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

    def token(self, asked):
        expiry = (datetime.now(timezone.utc) + self.lifetime).replace(microsecond=0)
        signature = f"{SECRET}{len(self.stac.log)}+="
        self.tokens[signature] = asked.path.rpartition("/")[2], expiry
        token = f"st=2023&sp=rl&sig={signature.replace('+=', '%2B%3D')}"
        return Answer(200, {"msft:expiry": f"{expiry:%Y-%m-%dT%H:%M:%SZ}", "token": token})

    def blob(self, asked):
        if "sig" not in asked.query:
            return Answer(409)
        container, expiry = self.tokens.get(asked.query["sig"], (None, None))
        if container != asked.path.split("/")[1] or expiry < datetime.now(timezone.utc):
            return Answer(403, f"<Error>AuthenticationFailed {asked.target}</Error>".encode())
        return self.stac.file(asked)


class RequesterPays:
    """A requester-pays bucket, whose signatures botocore checks."""

    ROOT = "s3://usgs-landsat/collection02"

    def __init__(self, stac, session=None):
        self.stac, self.credentials = stac, Credentials(NAME, SECRET, session)
        self.options = {"files_url": stac.url}
        stac.routes["/usgs-landsat/"] = self.object

    def object(self, asked):
        given = asked.headers.get("Authorization", "")
        if not given or asked.headers["x-amz-request-payer"] != "requester":
            return Answer(403)
        names = given.partition("SignedHeaders=")[2].partition(",")[0].split(";")
        request = AWSRequest(
            "GET", self.stac.url + asked.target, {n: asked.headers[n] for n in names}
        )
        request.context["timestamp"] = asked.headers["x-amz-date"]
        signer = S3SigV4Auth(self.credentials, "s3", "us-west-2")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        is_signed = given.endswith(f"Signature={signer.signature(text, request)}")
        has_session = asked.headers["x-amz-security-token"] == self.credentials.token
        return self.stac.file(asked) if is_signed and has_session else Answer(403)


class Copernicus:
    def __init__(self, stac):
        self.stac, self.grants, self.valid = stac, [], set()
        self.options = {"token_url": f"{stac.url}/openid/token", "files_url": stac.url}
        stac.routes |= {"/openid/token": self.token, "/odata/": self.download}
        stac.routes["/zipper/"] = self.download

    def token(self, asked):
        form = dict(parse_qsl(asked.body.decode()))
        self.grants.append(form["grant_type"])
        is_known = (form.get("username"), form.get("password")) == (NAME, SECRET)
        if form["client_id"] != "cdse-public" or not (is_known or form.get("refresh_token") == "r"):
            return Answer(401, {"error": "invalid_grant"})
        token = f"{SECRET}{len(self.grants)}"
        self.valid.add(f"Bearer {token}")
        return Answer(200, {"access_token": token, "expires_in": 600, "refresh_token": "r"})

    def download(self, asked):
        if asked.headers["Authorization"] not in self.valid:
            return Answer(401)
        if asked.path.startswith("/odata/"):
            return Answer(302, headers={"Location": asked.path.replace("odata", "zipper")})
        return self.stac.file(asked)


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

    def call(self, asked):
        if not self.busy.acquire(blocking=False):
            self.collisions += 1
            return error("RATE_LIMIT")
        try:
            time.sleep(0.02)
            endpoint = asked.path.rpartition("/")[2]
            if endpoint != "login-token" and asked.headers["X-Auth-Token"] not in self.keys:
                return error("AUTH_KEY_INVALID")
            data = getattr(self, endpoint.replace("-", "_"))(**asked.json)
            return (
                data if isinstance(data, Answer) else Answer(200, {"data": data, "errorCode": None})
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

    def tile(self, asked):
        if asked.query.get("requestSignature") not in self.signatures:
            return Answer(302, headers={"Location": "/ers"})
        name = asked.path.rpartition("/")[2]
        entity = name[: len("LC08_CU_003004_20230909_20230914_02")]
        return self.stac.file(
            asked._replace(target=f"/{entity}_SR/{self._files(entity)[name]}.tif")
        )

    def _files(self, entity):
        numbers = self.OLI if entity.startswith("LC") else self.TM
        bands = {f"{entity}_SR_B{n}.TIF": key for n, key in zip(numbers, self.KEYS, strict=True)}
        return bands | {f"{entity}_QA_PIXEL.TIF": "qa_pixel"}


def error(code, status=500):
    return Answer(status, {"data": None, "errorCode": code, "errorMessage": code})

"""Earth Search on AWS: Sentinel-2 is public, and Landsat is in a requester-pays bucket."""

import os
from typing import ClassVar

from ...net import s3
from ...net.client import HttpRequest
from ..stac import Asset
from .base import Provider

REGION = "us-west-2"
REQUESTER_PAYS_BUCKET = "s3://usgs-landsat/"


class EarthSearch(Provider):
    title = "Earth Search"
    stac_url = "https://earth-search.aws.element84.com/v1"
    collections: ClassVar = {
        "sentinel2": "sentinel-2-l2a",
        "landsat": "landsat-c2-l2",
        "custom": "",
    }
    extra_options = ("auth_id",)
    login_variables = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")

    @classmethod
    def takes_login(cls, sensor: str) -> bool:
        return sensor == "landsat"

    def check_login(self) -> None:
        super().check_login()
        if self.needs_login():
            self.require_trusted_urls("files_url")

    def sign(self, asset: Asset, rejected: HttpRequest | None) -> HttpRequest:
        url = self.file_url(asset.href, REGION)
        if not (asset.href.startswith(REQUESTER_PAYS_BUCKET) and self.needs_login()):
            return HttpRequest(url)
        token = None if self._stored_login else os.environ.get("AWS_SESSION_TOKEN")
        keys = s3.Credentials(*self.login(), token)
        return HttpRequest(url, headers=s3.signed_headers(url, keys, REGION, s3.REQUESTER_PAYS))

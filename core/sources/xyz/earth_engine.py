"""Create an Earth Engine map and serve it as XYZ tiles."""

import re
from contextlib import closing
from datetime import date
from typing import Any

from ...errors import InputError, ServiceError
from ...grid import Bounds
from ...host import Host
from ...net.client import Client
from ...net.earth_engine import EarthEngineSession
from .service import TileService
from .settings import LANDSAT, EarthEngineMap

SETTING_KEYS = ("imagery.earth_engine.url", "imagery.earth_engine.project")
CLOUD_SCORES, SCORE_BAND = "GOOGLE/CLOUD_SCORE_PLUS/V1/S2_HARMONIZED", "cs_cdf"
# Defaults for an open date range. Earth Engine reads a range without an end as a single instant.
EARLIEST, LATEST = date(1800, 1, 1), date(2200, 1, 1)
ATTRIBUTIONS = {
    "COPERNICUS/S": "Contains modified Copernicus Sentinel data. ",
    LANDSAT: "Landsat imagery courtesy of the U.S. Geological Survey. ",
}


def map_service(settings: EarthEngineMap, bounds: Bounds, host: Host) -> TileService:
    """Create the map and return its tile service.

    `bounds`, in degrees, must span whole tiles, so that a cached tile does not depend on the area.
    The map's URL changes on each run and gives anyone access, so it is kept out of the fingerprint.
    """
    asset = settings.asset
    with closing(Client(host, 1)) as client:
        session = EarthEngineSession(client, settings.url, settings.project, SETTING_KEYS)
        try:
            if settings.image:
                image = session.ee.Image(asset)
            else:
                image = _composite(settings, bounds, session)
            rgb = image.visualize(**settings.vis.to_manifest())
            reply = session.post("maps?fields=name", rgb, fileFormat="AUTO_JPEG_PNG").json()
            if not re.fullmatch(r"projects/[\w.:-]+/maps/[^\s/{}]+", str(reply.get("name"))):
                raise ServiceError("the response names no map")
        except ServiceError as error:
            raise ServiceError(f"No map of {asset} could be made: {error}.", error.status) from None
    attribution = "".join(text for prefix, text in ATTRIBUTIONS.items() if asset.startswith(prefix))
    return TileService(
        f"{session.url}/v1/{reply['name']}/tiles/{{z}}/{{x}}/{{y}}",
        f"earth-engine:{asset}",
        {"earth_engine": settings.to_manifest()},
        f"{attribution}{asset}, rendered by Google Earth Engine",
    )


def _composite(settings: EarthEngineMap, bounds: Bounds, session: EarthEngineSession) -> Any:
    ee, images = session.ee, session.images(settings.asset, bounds)
    if settings.start or settings.end:
        images = images.filterDate(str(settings.start or EARLIEST), str(settings.end or LATEST))
    if settings.max_cloud is not None:
        images = images.filter(ee.Filter.lte(settings.cloud_field, settings.max_cloud))
    # For an empty collection, Earth Engine's own error would misleadingly be about missing bands.
    if session.compute_value(images.limit(1).size()) == 0:
        raise InputError(
            f"{settings.asset} has no image of this area that passes start, end and max_cloud."
        )
    if min_score := settings.cloud_score_plus:
        images = images.linkCollection(ee.ImageCollection(CLOUD_SCORES), [SCORE_BAND])
        images = images.map(lambda image: image.updateMask(image.select(SCORE_BAND).gte(min_score)))
    return getattr(images, settings.reducer)()

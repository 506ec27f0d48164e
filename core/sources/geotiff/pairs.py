"""Check that unchanged ground has the same values in both files of a change pair."""

import re

from ...catalog.downloaded.sentinel2 import FIRST_DAY_WITH_OFFSET
from ...errors import RecipeError
from ...raster.source import Profile

SENTINEL2_BAND = re.compile(r"T\d\d[A-Z]{3}_(\d{4})(\d\d)(\d\d)T\d{6}_B(?:\d\d|8A)")
SET_SCALE = (
    "Set imagery.scale and offset: for Sentinel-2, 0.0001 and -0.1 from baseline 04.00 on, else "
    "0.0001 and 0. If the values already agree, set imagery.values to stored."
)


def require_same_scaling(before: Profile, after: Profile) -> None:
    """Raise if a renamed copy of a product's band would differ from the other image."""
    for product, other in ((before, after), (after, before)):
        is_reflectance = product.fingerprint.get("kind") == "product" and product.dtype == "float32"
        if is_reflectance and _has_stored_values(other):
            raise RecipeError(
                f"{product.product_id} is read as reflectance, but {other.product_id} has no "
                f"scale, which would look like change. {SET_SCALE}"
            )
    matches = (
        SENTINEL2_BAND.search(p.product_id) for p in (before, after) if _has_stored_values(p)
    )
    if len({"-".join(m.groups()) >= FIRST_DAY_WITH_OFFSET for m in matches if m}) > 1:
        raise RecipeError(
            f"{before.product_id} and {after.product_id} are from before and after Sentinel-2's "
            f"values rose by 1000, which would look like change. {SET_SCALE}"
        )


def _has_stored_values(profile: Profile) -> bool:
    return profile.notes.get("widened_from", profile.dtype) in ("uint16", "int16")

"""The parameters that make each feature of a layer a site, and the `sites` block that they give."""

from ...core.errors import RecipeError, error_subject
from ...core.vector.site_settings import FeatureSites
from ..host import QgisHost
from . import define
from .base import Inputs, Keys, ParameterValues, SettingParameter
from .layers import vector_path


def site_inputs() -> Inputs:
    sites_help = "Each polygon, or the square around each point, is a site with its own grid."
    name_help = "If empty, the sites are named by their feature IDs."
    return [
        define.features("SITES", "Or sites: polygons or points", sites_help),
        define.field("SITE_NAME_FIELD", "Field that names the sites", "SITES", name_help),
        SettingParameter("SITE_SIZE", FeatureSites, "size"),
    ]


def site_keys(params: ParameterValues, host: QgisHost) -> Keys | None:
    """Return the `sites` block of a recipe or a request, or None if SITES is not given."""
    with error_subject("sites"):
        if params.at_most_one("AOI", "EXTENT", "SITES") != "SITES":
            if name := next(filter(params.has, ("SITE_NAME_FIELD", "SITE_SIZE")), None):
                raise RecipeError(f"{name} is given, but SITES is not.")
            return None
        path, name_field = vector_path(params, "SITES", host), params.text("SITE_NAME_FIELD")
        return params.recipe_keys(FeatureSites) | {"path": path, "name_field": name_field}

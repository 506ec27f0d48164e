"""The rows for labels from a catalogue: their years, and the imagery to fetch with them."""

from __future__ import annotations

from collections.abc import Sequence

from qgis.PyQt.QtCore import QDate

from ...core.catalog.layers.registry import STAC_LAYERS, StacLayer
from ...core.errors import InputError
from ...core.tasks.registry import TASKS
from ...processing_provider.bridge.features import crs_from_string
from ..area import AreaBox
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import HINT, tr
from ..widgets.form import Form, Rows
from ..widgets.layer_box import LayerBox
from .imagery import ImageryGroup

SENTINEL_2, NAIP = "stac_cog", "stac_layer"  # their types of imagery
DATES = f"source.{SENTINEL_2}.search.datetime"
ALL_YEARS = sorted({year for layer in STAC_LAYERS.values() for year in layer.years})
TROPIC = 23.5  # degrees of latitude
# When the ground is likeliest to be green and free of snow, from south to north.
SEASONS = ("{0}-01-01/{0}-03-31", "{0}-01-01/{0}-12-31", "{0}-06-01/{0}-09-30")


class CollectionRows:
    """Shown while `box` holds a STAC collection instead of a map layer."""

    def __init__(self, form: Form, rows: Rows, box: LayerBox, area: AreaBox) -> None:
        self._form, self._box, self._area = form, box, area
        self._area_revision = area.revision
        for name, title in (("label_year", tr("Year")), ("label_year_after", tr("Year after"))):
            form.add(rows, name, title, controls.choice(_year_titles(ALL_YEARS)))
        titles = {
            None: tr("The imagery above"),
            SENTINEL_2: tr("Sentinel-2, online"),
            NAIP: tr("NAIP, online (USA)"),
        }
        form.add(rows, "label_imagery", tr("Goes with"), controls.choice(titles))
        self._hint = rows.add_message()

    @property
    def _layer(self) -> StacLayer | None:
        return STAC_LAYERS.get(self._box.collection or "")

    def suggest_imagery(self, imagery: ImageryGroup, changed: str) -> bool:
        """Choose online imagery of the labels' year if needed. Return whether its type changed."""
        form, layer, old_type = self._form, self._layer, self._form["imagery_type"]
        has_area_moved = self._area_revision != self._area.revision
        self._area_revision = self._area.revision
        if layer is None or TASKS[form["task"]].detects_change:
            return False
        needs_imagery = not imagery.is_chosen and "imagery" not in form["yaml"]
        if changed == "label_imagery":
            form["imagery_type"] = form["label_imagery"]
        elif changed == "labels" and needs_imagery:
            form["imagery_type"] = SENTINEL_2
        is_new_type = form["imagery_type"] != old_type
        year = None
        if is_new_type or changed in ("labels", "label_year"):
            latest = layer.years[-1] if layer.years else QDate.currentDate().year() - 1
            year = form["label_year"] if form["label_year"] in layer.years else latest
        if form["imagery_type"] == SENTINEL_2 and (year or has_area_moved):
            self._suggest_dates(year)
        if form["imagery_type"] == NAIP and year:
            form[f"source.{NAIP}.until"] = year
        if is_new_type and form["imagery_type"] == NAIP:
            form[f"source.{NAIP}.collection"] = "naip"
        return bool(is_new_type)

    def refresh(self, task: str) -> None:
        form, layer, is_change = self._form, self._layer, TASKS[task].detects_change
        has_years = layer and layer.years
        form.show("label_year", has_years, tr("Year before") if is_change else tr("Year"))
        form.show("label_year_after", has_years and is_change)
        years = layer.years if layer else ALL_YEARS  # a project may restore any of them
        for name in ("label_year", "label_year_after"):
            controls.set_items(form.widget(name), _year_titles(years))
        form.show("label_imagery", layer and not is_change)
        form["label_imagery"] = form["imagery_type"]
        is_sentinel = form.value_if_shown("label_imagery") == SENTINEL_2 and form[DATES]
        hint = tr("The clearest scene of {}. The dates are under More about imagery.")
        dates = str(form[DATES]).replace("/", tr(" to "))
        self._hint.set_message(hint.format(dates) if is_sentinel else "", HINT)

    def fill_job(self, job: AlgorithmJob) -> None:
        layer = self._layer
        if layer and layer.label_type not in TASKS[job.name].label_types:
            raise InputError(tr("{} cannot be the labels of this task.").format(layer.title))
        job.set_parameters(
            LABEL_COLLECTION=self._box.collection,
            **self._form.parameters("label_year", "label_year_after"),
        )

    def _suggest_dates(self, year: int | None) -> None:
        """Set the dates to the area's summer, in `year` or else their own. Keep typed dates."""
        dates = self._form[DATES] or ""
        if dates and dates not in (season.format(dates[:4]) for season in SEASONS):
            return
        latitude = self._area.shape_in(crs_from_string("EPSG:4326")).boundingBox().center().y()
        season = SEASONS[1 + (latitude > TROPIC) - (latitude < -TROPIC)]
        if year or dates:
            self._form[DATES] = season.format(year or dates[:4])


def _year_titles(years: Sequence[int]) -> dict[int | None, str]:
    return {None: tr("As the imagery"), **{year: str(year) for year in reversed(years)}}

"""The form of the Scenes tab, and the algorithm parameters made from it."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from qgis.gui import QgsAuthConfigSelect
from qgis.PyQt.QtCore import QDate
from qgis.PyQt.QtWidgets import QComboBox

from ...core.catalog.indices import INDEX_BANDS, input_bands
from ...core.catalog.registry import PROVIDER_TITLES, provider_class
from ...core.catalog.sensors import DEFAULT_BANDS, MIXED_ORBITS, SENSORS, Sensor
from ...core.errors import InputError, RecipeError, error_subject
from ...core.settings.yaml_text import parse_yaml
from ..area import AreaBox
from ..jobs import AlgorithmJob
from ..widgets import controls
from ..widgets.basic import HINT, PlainLabel, allow_shrinking, tr
from ..widgets.controls import Control
from ..widgets.form import Form, Group, Rows
from ..widgets.layer_box import FieldBox

MAPPING_EXAMPLE = "red: B04\nnir: {asset: B08, scale: 0.0001}"
QUALITY_EXAMPLE = "asset: qa\nencoding: bitmask\ncloud: [3, 4]"
LEAP_YEAR = 2024  # so that a season can end on 29 February


class QueryForm:
    """The controls that say which scenes to search for, and how to store them."""

    def __init__(self, form: Form, area: AreaBox) -> None:
        self._form, self._area = form, area
        self.rows = Rows()
        self.more_group = Group(tr("More"), collapsed=True)
        add, today = partial(form.add, self.rows), QDate.currentDate()
        providers = {name: tr(title) for name, title in PROVIDER_TITLES.items()}
        add("provider", tr("Provider"), controls.choice(providers))
        tip = tr("A folder of Sentinel-2, Landsat or HLS downloads. They may be zips or tars.")
        add("products", tr("Products in"), controls.folder(tr("Downloaded products")), tip=tip)
        tip = tr("A Basic authentication with your user name and your password, token or key.")
        add("login", tr("Login"), _login_control(), tip=tip)
        self.login_note = self.rows.add_message()
        tip = tr("A project that is registered for Earth Engine. Log in with Google's client.")
        add("project", tr("Cloud project"), controls.text(tr("From the login")), tip=tip)
        add("sensor", tr("Sensor"), controls.choice({n: s.title for n, s in SENSORS.items()}))
        tip = tr(
            "A field with each site's own day, month or year, in place of the same dates for all."
        )
        add("site_date_field", tr("Dates from"), FieldBox(area.layer_box).control, tip=tip)
        tip = tr("Automatic is 15 days around a single day, and none around a month or a year.")
        margin = controls.number(0, 3660, None, unit=tr("days"), unset=tr("Automatic"))
        add("site_margin_days", tr("Give or take"), margin, tip=tip)
        end = form.register("end", controls.date(today))
        end.setAccessibleName(tr("Last day"))
        add("start", tr("Dates"), controls.date(today.addMonths(-3)), _inline_label(tr("to")), end)
        add("has_season", None, controls.checkbox(tr("Only in one season of each year")))
        season_end = form.register("season_end", controls.date(QDate(LEAP_YEAR, 8, 31), "d MMM"))
        season_end.setAccessibleName(tr("End of the season"))
        season_start = controls.date(QDate(LEAP_YEAR, 6, 1), "d MMM")
        add("season_start", tr("Season"), season_start, _inline_label(tr("to")), season_end)
        tip = tr("The catalogue's figure for the whole scene. For sites, it is measured over each.")
        add("cloud", tr("Max. cloud"), controls.number(0, 100, 30, unit="%"), tip=tip)
        tip = tr("How many dates each site keeps in each year. A time stack needs all.")
        add("clearest", tr("Clearest dates"), controls.number(1, 999, 1, unset=tr("All")), tip=tip)
        orbits = {
            "": tr("Both, kept apart"),
            "ascending": tr("Ascending"),
            "descending": tr("Descending"),
            MIXED_ORBITS: tr("Both, mixed"),
        }
        tip = tr("The two directions see the ground from opposite sides, so their values differ.")
        add("orbit", tr("Orbit"), controls.choice(orbits), tip=tip)
        bands = controls.multi_choice({}, tr("Choose bands"))
        bands.set(DEFAULT_BANDS)
        add("bands", tr("Bands"), bands)
        tip = tr("Otherwise the values are linear power. Composites average the power either way.")
        add("decibels", None, controls.checkbox(tr("Store backscatter in dB")), tip=tip)

        add = partial(form.add, self.more_group.rows)
        store_titles = {
            "scene": tr("Each scene"),
            "year": tr("A composite per year"),
            "season": tr("A composite per season"),
            "month": tr("A composite per month"),
        }
        add("store", tr("Store"), controls.choice(store_titles))
        indices = controls.multi_choice({name: name for name in INDEX_BANDS}, tr("None"))
        add("indices", tr("Indices"), indices)
        add("platforms", tr("Satellites"), controls.multi_choice({}, tr("All")))
        size = controls.number(1, 1e4, None, unit="m", unset=tr("Sensor default"))
        add("resolution", tr("Pixel size"), size)
        add("catalogue", tr("Catalogue"), controls.text(tr("Provider default")))
        add("collection", tr("Collection"), controls.text(tr("Provider default")))
        tip = tr(
            "A line for each band: its name and its asset. Add band, scale, offset or nodata where "
            "neither the catalogue nor the file states them."
        )
        add("band_mapping", tr("Band mapping"), controls.multiline_text(MAPPING_EXAMPLE), tip=tip)
        tip = tr("The asset that marks cloud, if there is one, and the bits or classes of cloud.")
        add("quality_band", tr("Quality band"), controls.multiline_text(QUALITY_EXAMPLE), tip=tip)
        tip = tr("Further settings, in the YAML format of a request file.")
        add("yaml", None, controls.multiline_text("grid: {crs: EPSG:3035}"), tip=tip)

    @property
    def band_count(self) -> int:
        """The number of bands to download, including the quality band."""
        form = self._form
        has_quality = self._sensor.quality or form.value_if_shown("quality_band")
        return len(input_bands([*self._bands(), *self._indices])) + bool(has_quality)

    @property
    def _sensor(self) -> Sensor:
        return SENSORS[self._form["sensor"]]

    @property
    def _indices(self) -> list[str]:
        return self._form.value_if_shown("indices") or []

    def _bands(self) -> list[str]:
        """Return the chosen bands, or those of the band mapping as far as it is valid."""
        if self._form.is_shown("bands"):
            return list(self._form["bands"])
        with suppress(RecipeError, TypeError):
            return list(map(str, parse_yaml(self._form["band_mapping"], "")))
        return []

    def refresh(self, changed: str) -> None:
        """Offer only the sensors that the provider has, and the rows that apply to them."""
        form = self._form
        provider = provider_class(form["provider"])
        sensors = {n: sensor.title for n, sensor in SENSORS.items() if n in provider.collections}
        controls.set_items(form.widget("sensor"), sensors)
        sensor = self._sensor
        controls.set_items(form.widget("bands"), {n: n for n in sensor.bands})
        if changed in ("provider", "sensor") and not form["bands"]:
            form["bands"] = sensor.default_bands
        controls.set_items(form.widget("platforms"), {n: n.title() for n in sensor.platforms})
        form.show("login", provider.takes_login(sensor.name))
        self.login_note.set_message(provider.login_note, HINT)
        form.show("project", "gee_project" in provider.extra_options)
        form.show("products", "path" in provider.extra_options)
        form.show("catalogue", "stac_url" in provider.common_options)
        form.show("collection", "collection" in provider.common_options)
        has_site_dates = self._area.has_sites and form["site_date_field"]
        form.show("site_date_field", self._area.has_sites)
        form.show("site_margin_days", has_site_dates)
        form.show("start", not has_site_dates)
        form.show("clearest", self._area.has_sites and form["store"] == "scene")
        form.show("season_start", form["has_season"])
        for name in ("orbit", "decibels"):
            form.show(name, sensor.is_radar)
        for name in ("cloud", "indices"):
            form.show(name, not sensor.is_radar)
        for name in ("band_mapping", "quality_band"):
            form.show(name, sensor.takes_mapping)
        for name in ("bands", "platforms"):
            form.show(name, not sensor.takes_mapping)
        needs_collection = not provider.collections[sensor.name]
        hint = tr("Required") if needs_collection else tr("Provider default")
        form.widget("collection").setPlaceholderText(hint)
        if changed in ("provider", "sensor") and needs_collection:
            self.more_group.setCollapsed(False)

    def fill_search(self, job: AlgorithmJob) -> None:
        """Set the parameters of a search job."""
        form = self._form
        if form.is_shown("start") and form["start"] > form["end"]:
            raise InputError(tr("The first day is later than the last."))
        if form.is_shown("products") and not form["products"]:
            raise InputError(tr("Choose the folder that holds the products."))
        if self._sensor.takes_mapping and not (form["collection"] and form["band_mapping"].strip()):
            raise InputError(tr("Under More, give the collection and its band mapping."))
        job.set_parameters(
            **form.parameters("provider", "sensor", "start", "collection"),
            **form.parameters("site_date_field", "site_margin_days"),
            END=form["end"] if form.is_shown("start") else None,
            **form.parameters("orbit", "band_mapping", "quality_band", "resolution"),
            PLATFORMS=",".join(form["platforms"]),
            PATH=form.value_if_shown("products"),
            STAC_URL=form.value_if_shown("catalogue"),
            GEE_PROJECT=form.value_if_shown("project"),
        )
        if form["has_season"]:  # as MM-DD, without the controls' year
            first, last = form["season_start"][5:], form["season_end"][5:]
            job.set_parameters(SEASON_START=first, SEASON_END=last)
        with error_subject("yaml"):
            job.merge_yaml(form["yaml"])

    def fill_fetch(self, job: AlgorithmJob) -> None:
        """Set the parameters of a fetch job, which include those of a search."""
        form = self._form
        if not (self._bands() or self._indices):
            raise InputError(tr("Choose some bands."))
        self.fill_search(job)
        job.parameters["BANDS"] = ",".join(self._bands())
        job.set_parameters(
            **form.parameters("decibels"),
            INDICES=",".join(self._indices),
            AUTH=form.value_if_shown("login"),
        )
        if self._area.has_sites:
            job.set_parameters(
                MAX_CLOUD=form.value_if_shown("cloud"), **form.parameters("clearest")
            )
        if form["store"] != "scene":
            job.set_parameters(MODE="composite", WINDOW=form["store"])


def _inline_label(word: str) -> PlainLabel:
    label = PlainLabel(word)
    label.setWordWrap(False)
    label.setFixedWidth(label.sizeHint().width())
    return label


def _login_control() -> Control:
    """Return a selector of QGIS authentications. The project stores only the chosen ID."""
    selector = QgsAuthConfigSelect()
    allow_shrinking(selector.findChild(QComboBox))
    selector.setMinimumWidth(1)
    return Control(
        selector, selector.configId, selector.setConfigId, selector.selectedConfigIdChanged
    )

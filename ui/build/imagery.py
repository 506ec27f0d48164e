"""The imagery: a layer, a group, a folder of tiles or an archive, with bands and format."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from qgis.PyQt.QtWidgets import QFileDialog

from ...core.encode.formats import PICTURE_FORMATS
from ...core.errors import PatchmillError, concerning
from ...core.imagery.band_contents import alpha_is_mask
from ...core.imagery.raster_file import tagged_alpha
from ...core.imagery.storage import Storage
from ...core.report import Report
from ...core.scenes.store import ITEMS_NAME, is_archive
from ...core.sources.archive_selection import Selection
from ...core.sources.archive_settings import ArchiveImagery
from ...core.tasks.registry import TASKS
from ...processing_provider.scene_layers import TRUE_COLOUR
from ...processing_provider.shown import groups_of, ticked_layers
from ...processing_provider.web_layers import safe_name
from .. import controls
from ..desk import Desk
from ..form import Form, Group
from ..layer_box import LayerBox, checked_id
from ..running import Job, NextStepError
from ..versions import BYTE, RASTER_LAYERS
from ..widgets import tool_button, tr
from .defaults import likely_imagery, shown_bands, shown_stretch
from .web_rows import WebRows

ALL, SHOWN, LISTED = "all", "shown", "listed"
UNSTRETCHED, PERCENTILES = "none", "percentiles"
ARCHIVE_DEPTH = 5  # of the folders between an archive and its scenes


class Shelf(NamedTuple):
    """What an archive has to offer."""

    folder: str
    bands: list[str]
    dates: dict[Path, str]  # by file


class ImageryGroup(Group):
    def __init__(self, desk: Desk, form: Form) -> None:
        super().__init__(tr("Imagery"))
        self._desk, self._form, rows = desk, form, self.rows
        self.box = LayerBox(desk, RASTER_LAYERS, tr("Choose a raster"))
        self.after_box = LayerBox(desk, RASTER_LAYERS, tr("Choose a raster"))
        browse = tool_button(
            "mActionFileOpen", tr("Use a folder of tiles, or a scene archive"), self._browse
        )
        form.add(rows, "imagery", tr("Image"), self.box.control, browse)
        form.add(rows, "date", tr("Date"), _late_choice())
        form.add(rows, "imagery_after", tr("After"), self.after_box.control)
        form.add(rows, "date_after", tr("Date after"), _late_choice())
        self.web = WebRows(form, rows)
        form.add(rows, "bands", tr("Bands"), _late_choice())
        form.add(rows, "band_list", tr("In this order"), controls.text("4, 3, 2"))
        formats = {
            "auto": tr("Automatic"),
            "png": "PNG",
            "jpg": tr("JPEG (lossy)"),
            "tif": "GeoTIFF",
            "npy": "NumPy",
        }
        self._formats = formats
        form.add(rows, "format", tr("Save as"), controls.choice(formats))
        form.add(rows, "stretch", tr("Values"), _late_choice())
        self.message = rows.note()
        self.shelf: Shelf | None = None

    @property
    def layers(self) -> list[Any]:
        group = groups_of(self._desk.project).get(self.box.group or "")
        first = list(ticked_layers(group)) if group is not None else [self.box.layer]
        after = self.after_box.layer if self._form.is_shown("imagery_after") else None
        return [layer for layer in (*first, after) if layer is not None]

    @property
    def is_chosen(self) -> bool:
        return bool(self.box.layer or self.box.folder or self.box.group)

    @property
    def block(self) -> str:
        """The form's name for the block of settings that this imagery has."""
        return "web" if self.web.is_picture else "archive" if self.shelf else "file"

    @property
    def name(self) -> str:
        path = self.shelf.folder if self.shelf else self.box.folder or self.box.group
        return Path(path).name if path else safe_name(self.box.layer) if self.box.layer else ""

    @property
    def is_stretched_by_percentiles(self) -> bool:
        return bool(self._form.shown("stretch") == PERCENTILES)

    def use_archive(self, folder: str, date: str | None) -> None:
        self.box.choose_folder(folder)
        self.box.is_users_choice = True
        with self._form.at_once():
            self._form["date"] = date

    def bands_to_show(self) -> list[int]:
        """Return the map's bands by their numbers in the dataset, if it has them all."""
        layer = self.box.layer
        has_all = layer and not self.shelf and self._form.shown("bands") == ALL
        return shown_bands(layer) if has_all else []

    def suggest(self) -> None:
        if not (self.box.is_users_choice or self.is_chosen):
            self.box.set_layer(likely_imagery(self.box.candidates()))

    def adapt(self, task: str, changed: str) -> None:
        form, layer, is_pair = self._form, self.box.layer, bool(TASKS[task].source_names)
        self.box.offer_groups(groups_of(self._desk.project))
        is_file = layer is not None and layer.providerType() == "gdal" and not form["as_shown"]
        self.shelf = shelf = _shelf_of(self.box.folder or (layer.source() if is_file else ""))
        form.show("imagery", True, tr("Before") if is_pair else tr("Image"))
        form.show("date", shelf, tr("Date before") if is_pair else tr("Date"))
        form.show("imagery_after", is_pair and not shelf)
        form.show("date_after", is_pair and shelf)
        if shelf:
            self._offer_dates(shelf, is_pair=is_pair, is_new=changed in ("imagery", "task"))
        self.web.adapt(self.layers, is_group=bool(self.box.group))
        has_values = not self.web.is_picture and (is_file or layer is None)
        for name in ("bands", "band_list", "stretch"):
            form.show(name, has_values)
        if has_values:
            self._adapt_values(changed)

    def _adapt_values(self, changed: str) -> None:
        form, layer, shelf = self._form, self.box.layer, self.shelf
        self._offer_bands()
        if changed in ("imagery", "format"):
            self._suit_format()
        form.show("band_list", form["bands"] == LISTED)

        is_bytes = layer is not None and not shelf and layer.dataProvider().dataType(1) == BYTE
        stretches = (
            {}
            if form["format"] in PICTURE_FORMATS and not is_bytes
            else {UNSTRETCHED: tr("As they are")}
        )
        stretches |= {SHOWN: tr("8 bits, stretched as on the map")} if self._map_stretch() else {}
        stretches |= {PERCENTILES: tr("8 bits, stretched by percentiles")}
        controls.offer(form.widget("stretch"), stretches)
        if changed in ("imagery", "format"):
            form["stretch"] = next(iter(stretches))
        form.show("stretch", not is_bytes or form["stretch"] != UNSTRETCHED)

    def show_format(self, resolved: str) -> None:
        title = tr("Automatic: {}").format(self._formats[resolved])
        self._form.widget("format").setItemText(
            0, title if self._form["format"] == "auto" else tr("Automatic")
        )

    def fill(self, job: Job) -> None:
        form, layer = self._form, self.box.layer
        with concerning("imagery"):
            if self.shelf or self.box.folder:
                job.give(IMAGERY_PATH=self.shelf.folder if self.shelf else self.box.folder)
            elif self.box.group:
                job.give(IMAGERY_GROUP=self.box.group)
            elif layer is not None:
                job.give(IMAGERY=checked_id(layer))
            elif "imagery" not in job.settings:
                raise NextStepError(tr("Add imagery to the map, or fetch some in the Scenes tab."))
            if form.is_shown("imagery_after") and self.is_chosen:
                if self.after_box.layer is None:
                    raise NextStepError(tr("Choose the image after the change."))
                job.give(IMAGERY_AFTER=checked_id(self.after_box.layer))
        job.give(DATE=form.shown("date"), DATE_AFTER=form.shown("date_after"))
        self.web.fill(job)
        job.give(BANDS=",".join(map(str, self._bands())) if form.is_shown("bands") else None)
        job.give(IMAGE_FORMAT=None if form["format"] == "auto" else form["format"])
        if form.shown("stretch") in (SHOWN, PERCENTILES):
            job.set("imagery.stretch", self._map_stretch() if form["stretch"] == SHOWN else {})

    def _shown(self) -> list[Any]:
        if self.shelf:
            return list(TRUE_COLOUR) if set(TRUE_COLOUR) <= set(self.shelf.bands) else []
        return shown_bands(self.box.layer) if self.box.layer else []

    def _bands(self) -> list[Any]:
        """Return none for all."""
        if self._form["bands"] == LISTED:
            return str(self._form["band_list"] or "").replace(",", " ").split()
        return self._shown() if self._form["bands"] == SHOWN else []

    def _every_band(self) -> list[Any]:
        if self.shelf:
            return self.shelf.bands
        layer = self.box.layer
        alpha = _transparency_band(layer) if layer else None
        return [n for n in range(1, layer.bandCount() + 1) if n != alpha] if layer else []

    def _map_stretch(self) -> dict[str, list[float]] | None:
        bands = [int(n) for n in self._bands() or self._every_band() if str(n).isdecimal()]
        return shown_stretch(self.box.layer, bands) if self.box.layer and not self.shelf else None

    def _offer_bands(self) -> None:
        every, shown = self._every_band(), self._shown()
        titles = {ALL: tr("All {}").format(len(every)) if len(every) > 1 else tr("All")}
        if shown and shown != every:
            as_shown = tr("As on the map: {}").format(", ".join(map(str, shown)))
            titles[SHOWN] = tr("True colour") if self.shelf else as_shown
        controls.offer(self._form.widget("bands"), titles | {LISTED: tr("Other…")})
        self._form.widget("band_list").setPlaceholderText(", ".join(map(str, every)))

    def _suit_format(self) -> None:
        """A picture holds one band or three."""
        count = len(self._bands() or self._every_band())
        if self._form["format"] in PICTURE_FORMATS and count not in (0, 1, 3):
            self._form["bands"] = SHOWN

    def _offer_dates(self, shelf: Shelf, *, is_pair: bool, is_new: bool) -> None:
        form, dates = self._form, sorted(set(shelf.dates.values()))
        titles: dict[str | None, str] = {date: date for date in dates}
        controls.offer(
            form.widget("date"), titles if is_pair else {None: tr("The clearest")} | titles
        )
        controls.offer(form.widget("date_after"), titles)
        if is_new and dates:
            form["date_after"] = dates[-1]
            if self.box.layer is not None:
                form["date"] = shelf.dates.get(Path(self.box.layer.source()))
            if is_pair and form["date"] == dates[-1]:
                form["date"] = dates[0]

    def _browse(self) -> None:
        title = tr("A folder of tiles, or a scene archive")
        if folder := QFileDialog.getExistingDirectory(self, title, str(self._desk.home)):
            self.box.choose_folder(folder)


def _late_choice() -> controls.Control:
    """A choice whose items hang on a layer, and which a project may set before they are there."""
    control = controls.choice({})

    def choose(value: Any) -> None:
        if control.widget.findData(value) < 0:
            control.widget.addItem(str(value or ""), value)
        control.set(value)

    return control._replace(set=choose)


def _transparency_band(layer: Any) -> int | None:
    """Of a remote file the map's word is taken, since sampling it would hold up the interface."""
    try:
        return _read_transparency_band(layer.source(), Path(layer.source()).stat().st_mtime_ns)
    except (OSError, ValueError, PatchmillError):
        return layer.renderer().alphaBand() if layer.renderer() else None


@lru_cache(maxsize=16)
def _read_transparency_band(path: str, _changed_at: int) -> int | None:
    with (storage := Storage(path)).opened() as dataset:
        band = tagged_alpha(dataset)
    return None if alpha_is_mask(storage) is False else band


def _shelf_of(source: str) -> Shelf | None:
    """A scene's layer stands for its archive, which knows its scale and its clouds."""
    folders = [Path(source), *Path(source).parents][:ARCHIVE_DEPTH] if source else []
    try:
        folder = next((f for f in folders if (f / ITEMS_NAME).is_file() and is_archive(f)), None)
        return _read_shelf(folder, (folder / ITEMS_NAME).stat().st_mtime_ns) if folder else None
    except OSError:
        return None


@lru_cache(maxsize=4)
def _read_shelf(folder: Path, _changed_at: int) -> Shelf:
    try:
        found = Selection(ArchiveImagery(path=folder), Report())
    except PatchmillError:
        return Shelf(str(folder), [], {})  # the preview says why
    rows = ((date, row) for date, its in found.dates.items() for row in its)
    dates = {folder / file["path"]: date for date, row in rows for file in row["files"]}
    return Shelf(str(folder), found.bands, dates)

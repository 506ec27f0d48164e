"""The Imagery group: a layer, layer group, folder, product or archive, with bands and format.

An archive is a local folder of dated satellite scenes, as the Scenes tab downloads them.
"""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from qgis.PyQt.QtWidgets import QFileDialog, QToolButton

from ...core.archive.store import ITEMS_NAME, is_archive
from ...core.catalog.downloaded.listing import PACKED_NAME
from ...core.catalog.sensors import MIXED_ORBITS
from ...core.dataset.settings import FORMAT_TITLES
from ...core.errors import PatchmillError, error_subject
from ...core.formats.encoders import PICTURE_FORMATS
from ...core.raster.band_contents import alpha_is_mask
from ...core.raster.raster_file import alpha_band_index
from ...core.raster.storage import Storage
from ...core.report import Report
from ...core.sources.archive.index import read_index
from ...core.sources.archive.selection import ArchiveSelection
from ...core.sources.archive.settings import ArchiveImagery
from ...core.sources.geotiff.images import is_product_layer
from ...core.tasks.registry import TASKS
from ...processing_provider.bridge.web_layers import safe_name
from ...processing_provider.rendering.layers import checked_layers, layer_groups
from ...processing_provider.styling.scenes import TRUE_COLOUR
from ...processing_provider.versions import BYTE, RASTER_LAYERS
from ..context import PluginContext
from ..jobs import AlgorithmJob, IncompleteFormError
from ..widgets import controls
from ..widgets.basic import HINT, tool_button, tr
from ..widgets.form import Form, Group, Rows
from ..widgets.layer_box import LayerBox, valid_layer_id
from ..widgets.messages import Banner
from .folder_layers import FolderLayers
from .layer_defaults import guess_imagery_layer, rendered_bands, rendered_stretch
from .several_images import SeveralImagesRows
from .source_types import SourceTypeRows
from .web_imagery import WebImageryRows

ALL, AS_ON_MAP, LISTED = "all", "shown", "listed"
UNSTRETCHED, PERCENTILES = "none", "percentiles"
PRODUCT_FILES = "*.zip *.ZIP *.tar *.TAR *.tar.gz *.tgz MTD_MSIL*.xml *_MTL.* *_02.xml *.cmr.xml"
MAX_ARCHIVE_DEPTH = 5  # folder levels from an archive down to its scene files


class ArchiveInfo(NamedTuple):
    """The bands and dates in a scene archive."""

    folder: str
    bands: list[str]
    dates: dict[Path, str]  # the date of each scene file
    is_radar: bool = False


class ImageryGroup(Group):
    def __init__(self, plugin: PluginContext, form: Form, advanced_rows: Rows) -> None:
        """Build the group. Imagery types that are not layers get their rows in `advanced_rows`."""
        super().__init__(tr("Imagery"))
        self._plugin, self._form, rows = plugin, form, self.rows
        self.box = LayerBox(plugin, RASTER_LAYERS, tr("Choose a raster"))
        self.after_box = LayerBox(plugin, RASTER_LAYERS, tr("Choose a raster"))
        self.source_type = SourceTypeRows(form, advanced_rows)
        self._source_hint = rows.add_message()
        form.add(rows, "imagery", tr("Image"), self.box.control, *self._browse_buttons(self.box))
        self.several = SeveralImagesRows(plugin, form, rows)
        form.add(rows, "date", tr("Date"), _lazy_choice())
        after_buttons = self._browse_buttons(self.after_box)
        form.add(rows, "imagery_after", tr("After"), self.after_box.control, *after_buttons)
        form.add(rows, "date_after", tr("Date after"), _lazy_choice())
        self.web = WebImageryRows(form, rows)
        self.output_rows = rows = Rows()  # these have defaults, so they come after the questions
        form.add(rows, "bands", tr("Bands"), _lazy_choice())
        form.add(rows, "band_list", tr("In this order"), controls.text("4, 3, 2"))
        titles = {"auto": "Automatic", **FORMAT_TITLES}
        self._format_titles = {key: tr(title) for key, title in titles.items()}
        form.add(rows, "format", tr("Save as"), controls.choice(self._format_titles))
        form.add(rows, "stretch", tr("Values"), _lazy_choice())
        self.message = Banner()
        self.archive: ArchiveInfo | None = None
        self._folder_layers = FolderLayers(plugin)

    @property
    def layer(self) -> Any:
        return None if self.source_type.type_name else self.box.layer

    @property
    def only_layer(self) -> Any:
        """The chosen layer, unless it is one of several images."""
        return None if self.several.layers else self.layer

    @property
    def folder(self) -> str | None:
        return None if self.source_type.type_name else self.box.folder

    @property
    def group(self) -> str | None:
        """The path of the chosen layer group in the legend."""
        return None if self.source_type.type_name else self.box.group

    @property
    def source_id(self) -> str:
        """An identifier of the chosen imagery, for remembering its output folder."""
        suffix = " and similar" if self._form.value_if_shown("similar_images") else ""
        return self.source_type.type_name or self.folder or f"{self._form['imagery']}{suffix}"

    @property
    def layers(self) -> list[Any]:
        """The chosen layers or the group's checked layers, then the "after" layer, if any."""
        main_layers = self.several.layers or self._group_layers or [self.layer]
        after = self.after_box.layer if self._form.is_shown("imagery_after") else None
        return [layer for layer in (*main_layers, after) if layer is not None]

    @property
    def is_chosen(self) -> bool:
        return bool(self.source_type.type_name or self.layer or self.folder or self.group)

    @property
    def settings_block(self) -> str:
        """The name, as in settings.BLOCKS, of the block of settings for the chosen imagery."""
        if self.source_type.type_name:
            return "imagery"
        if self.web.is_rgb_only:
            return "web"
        return "archive" if self.archive else "file"

    @property
    def name(self) -> str:
        """A short name of the chosen imagery, or "" if there is none."""
        if self.source_type.type_name:
            return self.source_type.type_name
        path = self._folder_path or self.group
        if self.several.layers and not path:
            path = str(Path(self.layer.source().partition("?")[0]).parent)
        if path:
            return PACKED_NAME.sub("", Path(path).name)
        return safe_name(self.layer) if self.layer else ""

    @property
    def _group_layers(self) -> list[Any]:
        group = layer_groups(self._plugin.project).get(self.group or "")
        return [] if group is None else list(checked_layers(group))

    @property
    def _folder_path(self) -> str | None:
        return self.archive.folder if self.archive else self.folder

    @property
    def is_folder_of_files(self) -> bool:
        return bool(self.folder and Path(self.folder).is_dir() and not _find_archive(self.folder))

    @property
    def is_stretched_by_percentiles(self) -> bool:
        return bool(self._form.value_if_shown("stretch") == PERCENTILES)

    def use_archive(self, folder: str, date: str | None) -> None:
        self.box.choose_folder(folder)
        self.box.is_users_choice = True
        with self._form.batch():
            self._form["imagery_type"], self._form["date"] = None, date
            with suppress(PatchmillError):  # the preview reports it
                if side := read_index(Path(folder)).site_pixels:  # more would be mostly padding
                    self._form["sampler.patch_size"] = min(side, self._form["sampler.patch_size"])

    def bands_to_show(self) -> list[int]:
        """Return the bands displayed on the map, or [] unless the dataset has all bands."""
        layer = self.layer
        keeps_all_bands = layer and not self.archive and self._form.value_if_shown("bands") == ALL
        return rendered_bands(layer) if keeps_all_bands else []

    def suggest(self) -> None:
        """Preselect the likeliest imagery layer, unless imagery is already chosen."""
        if not (self.box.is_users_choice or self.is_chosen):
            self.box.set_layer(guess_imagery_layer(self.box.candidates()))

    def refresh(self, task: str, changed: str) -> None:
        form = self._form
        layer = self.layer
        has_two_images = bool(TASKS[task].source_names)
        self.box.set_groups(layer_groups(self._plugin.project))
        is_file = layer is not None and layer.providerType() == "gdal" and not form["as_shown"]
        self.archive = archive = _find_archive(self.folder or (layer.source() if is_file else ""))
        self.source_type.refresh()
        hint = tr("The imagery comes from Source, under More about imagery.")
        self._source_hint.set_message(hint if self.source_type.type_name else "", HINT)
        title = tr("Before") if has_two_images else tr("Image")
        form.show("imagery", not self.source_type.type_name, title)
        form.show("date", archive, tr("Date before") if has_two_images else tr("Date"))
        form.show("imagery_after", has_two_images and not archive)
        form.show("date_after", has_two_images and archive)
        if archive:
            self._populate_date_choices(
                archive,
                has_two_images=has_two_images,
                reset_selection=changed in ("imagery", "task"),
            )
        folders = self.folder, self.after_box.folder if form.is_shown("imagery_after") else None
        self._folder_layers.show([] if archive else [Path(path) for path in folders if path])
        is_plain_file = is_file and not (archive or has_two_images)
        self.several.refresh_layers(layer if is_plain_file else None, self._group_layers, changed)
        is_rendered_group = bool(self.group and not self.several.layers)
        self.web.refresh([] if self.several.layers else self.layers, is_group=is_rendered_group)
        has_raw_bands = not self.web.is_rgb_only and (is_file or layer is None)
        for name in ("bands", "band_list", "stretch"):
            form.show(name, has_raw_bands)
        if has_raw_bands:
            self._refresh_bands_and_stretch("imagery" if changed == "imagery_type" else changed)
        if self.source_type.type_name:  # SourceTypeRows has its own band setting
            form.show("bands", False)
            form.show("band_list", False)

    def _refresh_bands_and_stretch(self, changed: str) -> None:
        form, layer, archive = self._form, self.layer, self.archive
        self._populate_band_choices()
        if changed in ("imagery", "format"):
            self._fit_bands_to_format()
        form.show("band_list", form["bands"] == LISTED)

        is_8_bit = layer is not None and not archive and layer.dataProvider().dataType(1) == BYTE
        stretch_titles = {}
        if is_8_bit or form["format"] not in PICTURE_FORMATS:
            stretch_titles[UNSTRETCHED] = tr("As they are")
        if self._renderer_stretch():
            stretch_titles[AS_ON_MAP] = tr("8 bits, stretched as on the map")
        stretch_titles[PERCENTILES] = tr("8 bits, stretched by percentiles")
        controls.set_items(form.widget("stretch"), stretch_titles)
        if changed in ("imagery", "format"):
            form["stretch"] = next(iter(stretch_titles))
        form.show("stretch", not is_8_bit or form["stretch"] != UNSTRETCHED)

    def show_automatic_choices(self, zoom: int | None, image_format: str | None) -> None:
        controls.show_automatic(self._form.widget("zoom"), zoom)
        if image_format:
            controls.show_automatic(self._form.widget("format"), self._format_titles[image_format])

    def fill_job(self, job: AlgorithmJob) -> None:
        form = self._form
        with error_subject("imagery"):
            self._set_source(job)
            if form.is_shown("imagery_after") and self.is_chosen:
                after = self.after_box
                if after.layer is None and not after.folder:
                    raise IncompleteFormError(tr("Choose the image after the change."))
                job.set_parameters(IMAGERY_AFTER=after.folder or valid_layer_id(after.layer))
        job.set_parameters(**form.parameters("date", "date_after"))
        self.web.fill_job(job)
        self.several.fill_job(job)
        if form.is_shown("bands"):
            job.set_parameters(BANDS=",".join(map(str, self._chosen_bands())))
        job.set_parameters(IMAGE_FORMAT=None if form["format"] == "auto" else form["format"])
        if form.value_if_shown("stretch") in (AS_ON_MAP, PERCENTILES):
            job.set(
                "imagery.stretch", self._renderer_stretch() if form["stretch"] == AS_ON_MAP else {}
            )

    def _set_source(self, job: AlgorithmJob) -> None:
        if self.source_type.type_name:
            self.source_type.fill_job(job)
        elif self._folder_path:
            job.set_parameters(IMAGERY_PATH=self._folder_path)
        elif self.several.layers:
            job.set_parameters(IMAGERY_LAYERS=list(map(valid_layer_id, self.several.layers)))
        elif self.group:
            job.set_parameters(IMAGERY_GROUP=self.group)
        elif self.layer is not None:
            job.set_parameters(IMAGERY=valid_layer_id(self.layer))
        elif "imagery" not in job.settings:
            message = tr(
                "Add imagery to the map, or fetch some in the Scenes tab. Or choose online "
                "labels, which come with imagery."
            )
            raise IncompleteFormError(message)

    def _displayed_bands(self) -> list[Any]:
        if self.archive:
            return list(TRUE_COLOUR) if set(TRUE_COLOUR) <= set(self.archive.bands) else []
        return rendered_bands(self.layer) if self.layer else []

    def _chosen_bands(self) -> list[Any]:
        """Return the chosen bands. An empty list means all."""
        if self._form["bands"] == LISTED:
            return controls.split_list(self._form["band_list"])
        return self._displayed_bands() if self._form["bands"] == AS_ON_MAP else []

    def _all_bands(self) -> list[Any]:
        if self.archive:
            return self.archive.bands
        if self.layer is None:
            return []
        return sorted({*range(1, self.layer.bandCount() + 1)} - {_alpha_band(self.layer)})

    def _renderer_stretch(self) -> dict[str, list[float]] | None:
        """Return the min and max that the layer's renderer uses for the chosen bands, if any."""
        bands = [int(n) for n in self._chosen_bands() or self._all_bands() if str(n).isdecimal()]
        if self.layer is None or self.archive or is_product_layer(self.layer.source()):
            return None  # the map shows stored values, and the patches hold reflectance
        is_rescaled = any(self._form[f"file.{key}"] for key in ("scale", "offset", "values"))
        return None if is_rescaled else rendered_stretch(self.layer, bands)

    def _populate_band_choices(self) -> None:
        all_bands, displayed = self._all_bands(), self._displayed_bands()
        titles = {ALL: tr("All {}").format(len(all_bands)) if len(all_bands) > 1 else tr("All")}
        if displayed and displayed != all_bands:
            map_title = tr("As on the map: {}").format(", ".join(map(str, displayed)))
            titles[AS_ON_MAP] = tr("True colour") if self.archive else map_title
        controls.set_items(self._form.widget("bands"), titles | {LISTED: tr("Other…")})
        example = ", ".join(map(str, all_bands)) or tr("4, 3, 2 or red, nir, ndvi")
        self._form.widget("band_list").setPlaceholderText(example)

    def _fit_bands_to_format(self) -> None:
        """Switch to the displayed bands if PNG or JPEG output cannot hold the chosen bands."""
        count = len(self._chosen_bands() or self._all_bands())
        if self._form["format"] in PICTURE_FORMATS and count not in (0, 1, 3):
            self._form["bands"] = AS_ON_MAP

    def _populate_date_choices(
        self, archive: ArchiveInfo, *, has_two_images: bool, reset_selection: bool
    ) -> None:
        form, dates = self._form, sorted(set(archive.dates.values()))
        titles: dict[str | None, str] = {date: date for date in dates}
        auto_item: dict[str | None, str] = {} if has_two_images else {None: tr("The clearest")}
        controls.set_items(form.widget("date"), auto_item | titles)
        controls.set_items(form.widget("date_after"), titles)
        if reset_selection and dates:
            form["date_after"] = dates[-1]
            if self.layer is not None:
                form["date"] = archive.dates.get(Path(self.layer.source()))
            if has_two_images and form["date"] == dates[-1]:
                form["date"] = dates[0]

    def _browse_buttons(self, box: LayerBox) -> list[QToolButton]:
        folder = tr("Use a folder: images, tiles, bands, a downloaded product or a scene archive")
        packed = tr("Use a downloaded product's zip or tar")
        return [
            tool_button("mActionFileOpen", folder, lambda: self._browse_folder(box)),
            tool_button("mIconZip", packed, lambda: self._browse_product(box)),
        ]

    def _browse_folder(self, box: LayerBox) -> None:
        title = tr("Images, tiles, bands, a downloaded product or a scene archive")
        if folder := QFileDialog.getExistingDirectory(self, title, str(self._plugin.home)):
            box.choose_folder(folder)

    def _browse_product(self, box: LayerBox) -> None:
        title = tr("A Sentinel-2, Landsat or HLS product")
        kinds = tr("Products and their metadata") + f" ({PRODUCT_FILES})"
        path, _ = QFileDialog.getOpenFileName(self, title, str(self._plugin.home), kinds)
        if path:
            box.choose_folder(path)


def _lazy_choice() -> controls.Control:
    """Return a combo box whose value a saved project may set before its items are added."""
    control = controls.choice({})

    def set_value(value: Any) -> None:
        if control.widget.findData(value) < 0:
            control.widget.addItem(str(value or ""), value)
        control.set(value)

    return control._replace(set=set_value)


def _alpha_band(layer: Any) -> int | None:
    """Return the alpha band. For a remote file, ask the renderer: reading it would block."""
    try:
        return _read_alpha_band(layer.source(), Path(layer.source()).stat().st_mtime_ns)
    except (OSError, ValueError, PatchmillError):
        return layer.renderer().alphaBand() if layer.renderer() else None


@lru_cache(maxsize=16)
def _read_alpha_band(path: str, _mtime_ns: int) -> int | None:
    storage = Storage(path)
    with storage.open() as dataset:
        band = alpha_band_index(dataset)
    return None if alpha_is_mask(storage) is False else band


def _find_archive(source: str) -> ArchiveInfo | None:
    """Return the archive that contains a folder or scene file, if any.

    A scene is read through its archive, which has its scale factors and cloud mask.
    """
    folders = [Path(source), *Path(source).parents][:MAX_ARCHIVE_DEPTH] if source else []
    with suppress(OSError):
        for folder in folders:
            if (folder / ITEMS_NAME).is_file() and is_archive(folder):
                return _read_archive_info(folder, (folder / ITEMS_NAME).stat().st_mtime_ns)
    return None


@lru_cache(maxsize=4)
def _read_archive_info(folder: Path, _mtime_ns: int) -> ArchiveInfo:
    try:
        selection = ArchiveSelection(ArchiveImagery(path=folder, orbit=MIXED_ORBITS), Report())
    except PatchmillError:
        return ArchiveInfo(str(folder), [], {})  # the preview reports the error
    scenes = ((date, scene) for date, group in selection.dates.items() for scene in group)
    dates = {folder / file["path"]: date for date, scene in scenes for file in scene["files"]}
    return ArchiveInfo(str(folder), selection.bands, dates, selection.orbit is not None)

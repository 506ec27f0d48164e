"""Labels from vector features.

The snapshot is the dataset's GeoPackage copy of the features, in drawing order. An update compares
it with the current labels. `peers` are the label sets that share a class table, such as before and
after. An unknown pixel is one that training should ignore.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from .. import files
from ..dataset.header import LabelFingerprint
from ..errors import InputError, RecipeError, did_you_mean, join_names
from ..formats.geopackage import Geometries, to_wkb
from ..grid import Array, Bools, Floats
from ..host import VectorRef
from ..parallel.threads import DaemonPool
from ..remedies import join_messages, remedy
from ..report import Reason
from ..vector import geometry
from . import classes
from .checks import find_hidden_class, require_widths
from .label_set import OFF_IMAGERY, LabelContext, LabelSet, PreviousSnapshot
from .layer import ProjectedLayer
from .osm.settings import attribution_for
from .rasterize import LabelShapes, Rasterizer, ShapeRasterizer, UnknownAreaRasterizer
from .settings import UNDER_FEATURES, LabelLayer, VectorLabels
from .snapshot import LabelDifference, LabelSnapshot

SAVED_BACKGROUND = "(background)"  # in the snapshot, the class of features mapped to ID 0


class VectorLabelSet(LabelSet[VectorLabels]):
    """Labels from one or more vector layers."""

    def __init__(self, key: str, settings: VectorLabels, context: LabelContext) -> None:
        super().__init__(key, settings, context)
        if self.annotated_area:  # it says where the features are complete, so it moves with them
            self.annotated_area = replace(self.annotated_area, shift=settings.shift)
        self.layers = self._read_layers()
        if settings.multipart == "separate":
            for layer in self.layers:
                layer.separate_parts()
        hasher = DaemonPool(1, idle_seconds=0)
        self._file_hashes = hasher.submit(self._hash_files) if self._is_from_files else None
        self.attribution = attribution_for(
            [layer.features for layer in self.layers], settings.credit
        )
        usable_values = (compress(layer.values, layer.usable.tolist()) for layer in self.layers)
        self.counts = Counter(filter(None, chain(*usable_values)))
        self.values, self.names = set(self.counts), settings.names or {}

    def assign_classes(self, peers: Sequence[LabelSet[Any]]) -> None:
        settings = self.settings
        self.table = self._class_table(peers)
        self.keep_ids(settings)
        if not self.context.requirements.needs_objects:
            classes.check_not_ignored(self.table, self.ignore_index)
        self._check_drafts_can_be_ignored()
        self._collect_shapes()
        self._check_line_and_point_widths()
        self._check_no_class_hidden()
        self._warn_if_mostly_tiny()
        if settings.annotated_area == UNDER_FEATURES and len(peers) == 1:
            self._warn_if_single_value()

    def _collect_shapes(self) -> None:
        """Gather the shapes of all layers in drawing order, which is also the snapshot's order."""
        layers, is_continuous = self.layers, self.context.requirements.is_continuous
        # One value per shape on the imagery. NaN means that it has no class.
        values = np.concatenate([self._target_values(layer)[layer.index] for layer in layers])
        geometries = np.concatenate([layer.geometries for layer in layers])
        bounds = np.concatenate([layer.bounds for layer in layers])
        is_drawn = ~np.isnan(values) | self._unknown_shape_mask(values)
        withheld = np.concatenate([layer.is_withheld[layer.index] for layer in layers])
        if self.marks_unknown and withheld.any():
            # The ground under any other feature is known, even if that counts as background.
            background = geometries[~is_drawn & ~withheld]
            geometries[withheld] = geometry.subtract(geometries[withheld], background)
            bounds[withheld] = geometry.ring_bounds(geometries[withheld])
            is_drawn[withheld] = ~shapely.is_empty(geometries[withheld])
        order = np.argsort(self._drawing_ranks(values), kind="stable")
        self._snapshot_order = order[is_drawn[order]]
        self._shape_values = values[self._snapshot_order]
        self._has_class = ~np.isnan(self._shape_values)
        self._bounds = bounds[self._snapshot_order]
        pixel_values = np.where(self._has_class, self._shape_values, self.unknown_value)
        self._all_shapes = LabelShapes.on_grid(
            self.context.grid,
            geometries[self._snapshot_order],
            pixel_values.astype(np.float32 if is_continuous else np.uint8),
            self._bounds,
        )
        is_labelled = self._has_class & (is_continuous | (self._shape_values != 0))
        is_empty = np.isnan(self._bounds[:, 0])
        self.shapes = self._all_shapes.take(is_labelled & ~is_empty)

    def _warn_if_mostly_tiny(self) -> None:
        tiny_count = sum(layer.tiny_count for layer in self.layers)
        total = sum(len(layer.index) for layer in self.layers)
        if 2 * tiny_count > total and not self.settings.all_touched:
            self.context.report.warn(
                "Most features are smaller than a pixel, so many cover no pixel. Use finer imagery "
                "or a wider buffer or, for masks, labels.all_touched."
            )

    def _warn_if_single_value(self) -> None:
        values = self._shape_values[self._has_class]
        targets = values != 0 if self.context.requirements.merges_classes else values
        if len(np.unique(targets)) == 1:
            self.context.report.warn(
                "Only the pixels under features are annotated, and all have the same value, so a "
                "model has nothing to tell apart. Add a class, or set an annotated area."
            )

    def explain_empty(self) -> str | None:
        if self.shapes:
            return None
        names = join_names(layer.features.name for layer in self.layers)
        extents = [text for layer in self.layers if (text := layer.extents_text())]
        if extents and not any(len(layer.index) for layer in self.layers):
            return join_messages("\n", [OFF_IMAGERY, *extents])
        if not any(len(layer.usable) for layer in self.layers):
            return f"{names} holds no features."
        lines = [f"No feature of {names} on the imagery can be used as a label."]
        lines += [f"  {line}" for line in self.context.report.lines("features")]
        if self.settings.classes:
            lines.append(f"  The values in the labels are: {join_names(sorted(self.values))}.")
        return join_messages("\n", [*lines, *self.context.report.remedies()])

    @cached_property
    def source_ids(self) -> list[int | None]:
        """Each snapshot row's feature ID in its source layer."""
        ids = (geometry.object_array(layer.features.ids)[layer.index] for layer in self.layers)
        return list(self._in_snapshot_order(ids).tolist())

    def fixed_content(self) -> Any:
        content, area_content = super().fixed_content()
        content |= {"features": None, "class_map": None}
        return content, area_content, repr(self.unknown_value)

    def fingerprint(self) -> LabelFingerprint:
        fingerprint = super().fingerprint()
        fingerprint.features = self._snapshot.digest
        fingerprint.ranked = bool(self.settings.priority)
        fingerprint.under_features = self.settings.annotated_area == UNDER_FEATURES
        fingerprint.together = self.settings.multipart == "together"
        if self.settings.shift:
            fingerprint.shift = list(self.settings.shift)
        return fingerprint

    def difference(self, previous: PreviousSnapshot) -> LabelDifference | None:
        area_difference = super().difference(previous)
        digest = previous.fingerprints.get(self.key, LabelFingerprint()).features
        match = self._snapshot.match_saved(self._snapshot_path(previous.folder), digest)
        if area_difference is None or match is None:
            return None
        new_rows, removed_shapes, changed_rows = match
        changed_shapes = self._all_shapes.geometries[changed_rows]
        return LabelDifference(
            shapes=np.concatenate([area_difference.shapes, removed_shapes, changed_shapes]),
            removed=len(removed_shapes),
            added=len(self._all_shapes) - int((new_rows >= 0).sum()),
            new_rows=new_rows,
        )

    def is_saved_in(self, folder: Path) -> bool:
        path = self._snapshot_path(folder)
        # A layer's name changes with unsaved edits, which must not outdate the other sites.
        has_features = self._is_read_from(folder) or self._snapshot.is_saved_as(
            path, compare_layer_names=self._is_from_files
        )
        return has_features and super().is_saved_in(folder)

    def save(self, folder: Path) -> None:
        super().save(folder)
        self._snapshot.save(self._snapshot_path(folder))

    def needs_snapshot(self, folder: Path) -> bool:
        return self._is_read_from(folder) or not self._is_from_files

    def reproducible_settings(self, folder: Path, *, from_snapshot: bool) -> VectorLabels:
        settings = super().reproducible_settings(folder, from_snapshot=from_snapshot)
        if not from_snapshot:
            return settings
        choices = {name: classes.ClassChoice(n, None) for name, n in self.table.class_map.items()}
        if choices and 0 in self.table.ids.values():
            choices[SAVED_BACKGROUND] = classes.ClassChoice(0, None)
        field = "value" if self.context.requirements.is_continuous else "class"
        return VectorLabels(
            path=VectorRef(self._snapshot_path(folder)),
            label_field=field if settings.has_classes else None,
            classes=choices or None,
            id_field="source_id",
            unmapped=settings.unmapped,
            multipart=settings.multipart,
            all_touched=settings.all_touched,
            ignore_index=settings.ignore_index,
            annotated_area=settings.annotated_area,
            shift=settings.shift,
            credit=self.attribution,
        )

    @property
    def _is_from_files(self) -> bool:
        return all(layer.features.from_file for layer in self.layers)

    def _is_read_from(self, folder: Path) -> bool:
        return any(layer.path.path.parent == folder for layer in self.settings.layers)

    def _snapshot_path(self, folder: Path) -> Path:
        return folder / f"{self.key}.gpkg"

    @cached_property
    def _snapshot(self) -> LabelSnapshot:
        layers, is_continuous = self.layers, self.context.requirements.is_continuous
        layer_numbers = (np.full(len(layer.index), n) for n, layer in enumerate(layers))
        return LabelSnapshot(
            shapes=Geometries(to_wkb(self._all_shapes.geometries), self._bounds),
            crs=self.context.grid.crs,
            values=self._shape_values,
            class_names=None if is_continuous else {0: SAVED_BACKGROUND} | self.table.names,
            layer_names=[layer.features.name for layer in layers],
            layers=self._in_snapshot_order(layer_numbers),
            ids=self.source_ids,
            was_invalid=self._in_snapshot_order(~layer.is_valid for layer in layers),
            is_draft=self._in_snapshot_order(layer.is_draft[layer.index] for layer in layers),
            was_draft=self._in_snapshot_order(layer.was_draft[layer.index] for layer in layers),
            shift=self.settings.shift,
        )

    def _rasterizer(self) -> Rasterizer:
        """Return the rasterizer. For objects, which need no mask, it marks only unknown pixels."""
        requirements, all_touched = self.context.requirements, self.settings.all_touched
        if requirements.needs_objects:
            # Labelled features are drawn last, so no unknown feature hides them.
            values = np.where(self._has_class, 0, self.unknown_value).astype(np.uint8)
            return UnknownAreaRasterizer(replace(self._all_shapes, values=values), 0, all_touched)
        if self.settings.annotated_area == UNDER_FEATURES:
            return ShapeRasterizer(self._all_shapes, self.unknown_value, all_touched)
        return ShapeRasterizer(self._all_shapes, requirements.background, all_touched)

    def _unknown_shape_mask(self, values: Floats) -> Bools:
        """Return which shapes have no value and mark their pixels as unknown."""
        has_no_value, unmapped = np.isnan(values), self.settings.unmapped
        if unmapped == "background" or not (self.marks_unknown and has_no_value.any()):
            return np.zeros(len(values), bool)
        if unmapped == "ignore" or self.context.requirements.is_continuous:
            return has_no_value
        field_values = (layer.values[i] for layer in self.layers for i in layer.index.tolist())
        return np.array([value is None for value in field_values], bool)

    def _check_drafts_can_be_ignored(self) -> None:
        for layer in () if self.marks_unknown else self.layers:
            if layer.is_draft[layer.index].any():
                raise InputError(
                    f"{layer.features.name} has drafts, whose ground would count as background. "
                    "Accept or discard them, or set " + classes.IGNORE_SETTING + "."
                )

    def _check_line_and_point_widths(self) -> None:
        """Raise for labels without a width, which a model would otherwise learn as background."""
        settings, background = self.settings, self.context.requirements.background
        has_background = settings.annotated_area != UNDER_FEATURES and not np.isnan(background)
        if settings.without_width == "skip" or not has_background:
            return
        for layer in self.layers:
            field_values = (layer.values[i] for i in layer.without_width_index.tolist())
            is_label = np.array([self._is_label(value) for value in field_values], bool)
            if is_label.any():
                require_widths(layer, is_label, self.known_areas(), self.context)

    def _is_label(self, value: str | None) -> bool:
        """Return whether a feature with this value should appear in the targets."""
        if value is None:
            return False
        takes_any_value = self.context.requirements.is_continuous or self.settings.classes is None
        return takes_any_value or self.table.ids.get(value, 0) != 0

    def _check_no_class_hidden(self) -> None:
        """Raise if one class mostly lies under another, unless `priority` ranks either of them."""
        requirements = self.context.requirements
        has_several_classes = (
            len(set(self.table.ids.values())) > 1 and not requirements.merges_classes
        )
        if requirements.needs_objects or not has_several_classes:
            return
        unranked = self._all_shapes.take(
            self._has_class & (self._drawing_ranks(self._shape_values) == 0)
        )
        if class_pair := find_hidden_class(unranked, self.table.names, self.known_areas()):
            names = {0: classes.BACKGROUND_NAME} | self.table.names
            hidden, covering = (names[class_id] for class_id in class_pair)
            raise InputError(
                f"Most features of the class '{hidden}' lie wholly under later ones of "
                f"'{covering}', so most would be missing from the masks. Choose which is on top, "
                + remedy(
                    cli=f"as in labels.priority: [{hidden}].",
                    recipe_algorithm=f"as in labels.priority: [{hidden}].",
                    algorithm=f"as in PRIORITY={hidden}.",
                    dock="by the order of the classes.",
                )
            )

    def _read_layers(self) -> list[ProjectedLayer]:
        settings = self.settings
        return [ProjectedLayer(layer, self.context, settings.shift) for layer in settings.layers]

    def _auto_class_table(
        self, values: set[str], peers: Sequence[LabelSet[Any]]
    ) -> classes.ClassTable:
        """Number the classes of all `peers`, for a recipe without `classes`."""
        counts, names = Counter(dict.fromkeys(values, 0)), dict[str, str]()
        for peer in (peer for peer in peers if isinstance(peer, VectorLabelSet)):
            counts.update(peer.counts)
            names |= peer.names
        existing = self.settings.class_ids or ()
        return classes.table_from_features(counts, names, existing, self.context.report)

    def _class_table(self, peers: Sequence[LabelSet[Any]]) -> classes.ClassTable:
        values = {value for peer in peers for value in peer.values}
        if self.context.requirements.is_continuous or not self.settings.has_classes:
            return classes.ClassTable({"1": 1}, {})
        if self.settings.classes is None:
            return self._auto_class_table(values, peers)
        existing, report = self.settings.class_ids or (), self.context.report
        return classes.table_from_feature_choices(self.settings.classes, values, existing, report)

    def _target_values(self, layer: ProjectedLayer) -> Floats:
        """Return each feature's class ID or continuous value, and report those that have none."""
        if self.context.requirements.is_continuous:
            field, field_values = layer.label_field, enumerate(layer.values)
            targets = np.array(
                [layer.parse_number(index, value, field) for index, value in field_values]
            )
            is_blank = np.isnan(targets)
        else:
            ids = {value: self.table.ids.get(value or "", np.nan) for value in set(layer.values)}
            targets = np.fromiter(map(ids.__getitem__, layer.values), float)
            is_blank = np.isnan(targets)
            rows = np.flatnonzero(is_blank).tolist()
            is_blank[rows] = [layer.values[row] is None for row in rows]
        unmapped = ~is_blank & np.isnan(targets)
        for reason, applies in (
            (Reason.FEATURES_WITHOUT_CLASS, is_blank & ~layer.is_withheld),
            (Reason.FEATURES_IN_DRAFT, layer.is_draft),
            (Reason.FEATURES_OF_OTHER_CLASSES, unmapped),
            (Reason.FEATURES_OF_OTHER_DATES, layer.is_of_other_date),
        ):
            layer.report_features(reason, layer.index[applies[layer.index]])
        return targets

    def _in_snapshot_order(self, by_layer: Iterable[Array]) -> Array:
        """Concatenate one array per layer, and sort the result into snapshot order."""
        return np.asarray(np.concatenate(list(by_layer))[self._snapshot_order])

    def _drawing_ranks(self, values: Floats) -> Array:
        """Return each shape's drawing rank: unknown features first, the highest priority last."""
        ranks = np.where(np.isnan(values), -1, 0)
        ids = self.table.ids | self.table.class_map
        for rank, name in enumerate(reversed(self.settings.priority), 1):
            class_id = classes.find_id(classes.normalise(name) or "", ids)
            if class_id is None:
                raise RecipeError(
                    f"labels.priority names '{name}', which is not a class."
                    f"{did_you_mean(name, ids)} "
                    f"The classes are: {join_names(self.table.class_map)}."
                )
            ranks[values == class_id] = rank
        return ranks

    def _content(self) -> dict[str, Any]:
        return {
            "features": self._snapshot.digest,
            "class_map": self.table.class_map,
            "all_touched": self.settings.all_touched,
            "under_features": self.settings.annotated_area == UNDER_FEATURES,
        }

    def _manifest_block(self) -> dict[str, Any]:
        settings = self.settings
        block: dict[str, Any] = {
            "label_field": settings.label_field,
            "classes": self.table.ids if settings.classes else None,
            "all_touched": settings.all_touched,
        }
        if settings.files:
            block["files"] = [_layer_block(layer) for layer in settings.files]
        else:
            block |= _layer_block(replace(settings.layers[0], label_field=None))
        return block | {"sha256": self._sha256()}

    def _hash_files(self) -> list[str]:
        paths = [layer.path.path for layer in self.settings.layers]
        if not all(map(Path.is_file, paths)):
            return []
        return [files.vector_sha256(path) for path in paths]

    def _sha256(self) -> str:
        """Return the hash of the source files, or of the features if they are not from files."""
        if not (hashes := self._file_hashes and self._file_hashes.result()):
            return self._snapshot.digest
        if not self.settings.files:
            return hashes[0]
        return hashlib.sha256("".join(f"{digest}\n" for digest in hashes).encode()).hexdigest()


def _layer_block(layer: LabelLayer) -> dict[str, Any]:
    block = {
        "layer": layer.ref.layer,
        "label_field": layer.label_field,
        "class": classes.normalise(layer.class_),
        "buffer": layer.buffer and {"line": layer.buffer.line, "point": layer.buffer.point},
    }
    return {key: value for key, value in block.items() if value is not None}

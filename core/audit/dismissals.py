"""Dismissing suspected label faults for good.

A dismissal says that the labels are right at a place. It is kept in the site's review.json and
matched by location, since patches are renumbered and each model draws its own outlines.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import shapely

from .. import crs
from ..collection.sites import Site
from ..dataset.checksums import invalidate_checksums
from ..dataset.decisions import REVIEW_NAME, Decisions
from ..errors import DatasetError
from ..formats.json_schema import malformed
from ..host import Host
from ..review.editing import open_for_editing
from ..vector.geometry import object_array, repair
from .label_fault import LabelFault

MIN_SHARE = 0.5  # of a missing label, that must lie on dismissed ground
MIN_IOU = 0.5  # of a feature with its dismissed outline, which it may have been edited from


def dismiss(folder: Path, faults: Sequence[LabelFault], host: Host, *, undo: bool = False) -> None:
    """Leave faults out of all later audits of a dataset or collection, or `undo` that."""
    with open_for_editing(folder, host) as editor:
        sites = {site.name: site for site in editor.collection.sites}
        if unknown := {fault.site for fault in faults} - sites.keys():
            raise DatasetError(f"{folder} has no site '{min(unknown)}'. Run the audit again.")
        for name in dict.fromkeys(fault.site for fault in faults):
            records = [_record(fault) for fault in faults if fault.site == name]
            with editor.changing(sites[name]) as manifest:
                decisions = Decisions.load(manifest)
                others = [record for record in decisions.dismissed if record not in records]
                decisions.dismissed = others if undo else others + records
                invalidate_checksums(manifest, if_intact=(REVIEW_NAME,))
                decisions.save(manifest)


def not_dismissed(site: Site, faults: Sequence[LabelFault]) -> list[LabelFault]:
    """Return those of a site's faults that were not dismissed. They must share one CRS."""
    records = site.decisions.dismissed
    if not (records and faults):
        return list(faults)
    try:
        outlines = repair(object_array([_outline(record, faults[0].crs) for record in records]))
    except shapely.errors.GEOSException:
        raise malformed(site.manifest.path(REVIEW_NAME), "dismissed") from None
    tree = shapely.STRtree(outlines)

    def is_dismissed(fault: LabelFault) -> bool:
        shape = fault.shape
        near = outlines[
            [n for n in tree.query(shape) if records[n]["class"] == fault.present_class]
        ]
        if fault.feature_id is None:
            return bool((shapely.union_all(near) & shape).area >= MIN_SHARE * shape.area)
        shared = shapely.area(shapely.intersection(near, shape))
        return bool((shared >= MIN_IOU * (shapely.area(near) + shape.area - shared)).any())

    return [fault for fault in faults if not is_dismissed(fault)]


def _record(fault: LabelFault) -> dict[str, Any]:
    outline = shapely.to_wkt(fault.shape, rounding_precision=9)
    return {"class": fault.present_class, "crs": fault.crs, "outline": outline}


def _outline(record: dict[str, Any], target_crs: str) -> Any:
    shape = shapely.from_wkt(record["outline"])
    return shapely.transform(shape, lambda xy: crs.project(xy, record["crs"], target_crs))

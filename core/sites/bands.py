"""Making a pixel value mean the same in all sites: the same bands, stretch and NoData."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from statistics import mode
from typing import Any

from ..catalog.sensors import TOP_OF_ATMOSPHERE
from ..collection.bands import source_nodata
from ..cut.plan import OpenImagery
from ..errors import InputError, join_names, pluralize
from ..grid import Array
from ..host import Host
from ..raster.convert import common_nodata
from ..raster.sampling import spread_order
from ..raster.source import UNNAMED_BAND, Profile
from ..raster.stretch import MAX_SAMPLED_WINDOWS, limits_for_bands, sample_values
from ..recipe import Recipe
from ..remedies import setting_name
from ..sources.aligned import apply_stretch, stretch_groups
from ..sources.base import Imagery
from ..sources.geotiff.band_selection import colours_of
from .layers import SiteHost
from .site_job import SiteJob, for_each_site

Limits = dict[str, list[float]]  # percentiles, min and max
BANDS_SETTING = setting_name("imagery.bands", parameter="BANDS", dock="'Bands'")


def match_bands(sites: Sequence[SiteJob], reopen: Callable[[SiteJob], None], host: Host) -> None:
    """Put each site's bands in the order of most sites, or fail it if it has other bands.

    If some sites already have a dataset in their file's band order, only they count. So new files
    never displace them, or change the order.
    """
    profiles = {site: _profiles(site.opened) for site in sites if site.opened}
    voters = [site for site in profiles if _was_cut_as_stored(site, profiles[site])] or profiles
    kinds = {s: tuple((_describe(p), *_names(p), *p.colours) for p in profiles[s]) for s in voters}
    commonest = mode(tuple(source[0] for source in kind) for kind in kinds.values())
    alike = [site for site in voters if tuple(source[0] for source in kinds[site]) == commonest]
    kind = mode(kinds[site] for site in alike)
    reference = next(site for site in alike if kinds[site] == kind)

    def match(site: SiteJob) -> None:
        triples = zip(site.recipe.imagery, profiles[site], profiles[reference], strict=True)
        blocks = tuple(_matching_block(*triple, reference.name) for triple in triples)
        if blocks != site.recipe.imagery:
            site.recipe = replace(site.recipe, imagery=blocks)
            reopen(site)

    others = [site for site in profiles if kinds.get(site) != kind]
    for_each_site(match, others, host, "sites compared")


def _profiles(opened: OpenImagery) -> list[Profile]:
    return [item.source.profile for item in opened.imagery]


def _was_cut_as_stored(site: SiteJob, profiles: Sequence[Profile]) -> bool:
    """Return whether a site has a dataset, for which its bands were not reordered."""
    recorded = site.old and [record.fingerprint.get("bands") for record in site.old.sources]
    return recorded == [profile.fingerprint.get("bands") for profile in profiles]


def _names(profile: Profile) -> list[str]:
    """Return the band names. Those of a time stack are left undated, as sites' dates may differ."""
    names = profile.notes.get("time_stack", {}).get("bands") or [b.name for b in profile.bands]
    return [name.casefold() for name in names]


def _describe(profile: Profile) -> str:
    """Return what must be equal in all sites, as in "4 bands of uint16"."""
    text = f"{pluralize(len(profile.bands), 'band')} of {profile.dtype}"
    units = {f"scale {band.scale:.7g} and offset {band.offset + 0.0:.7g}" for band in profile.bands}
    if units != {"scale 1 and offset 0"}:
        text += f" with {join_names(sorted(units))}"
    is_level_1 = profile.notes.get("archive", profile.notes).get("unit") == TOP_OF_ATMOSPHERE
    return f"{text} at Level 1" if is_level_1 else text


def _matching_block(block: Imagery, profile: Profile, expected: Profile, site: str) -> Imagery:
    """Return the block that gives a source the expected bands, or raise if there is none."""
    if _describe(profile) != _describe(expected):
        has_other_count = len(profile.bands) != len(expected.bands)
        advice = "Choose bands that all have, with " + BANDS_SETTING
        raise InputError(
            f"It has {_describe(profile)}, but {site} has {_describe(expected)}. "
            + (advice if has_other_count else "Convert the files to one type and unit")
            + "."
        )
    if getattr(block, "match_bands", "name") == "position":
        return block
    names, wanted = _names(profile), _names(expected)
    numbers = profile.fingerprint.get("bands") if block.can_be_mosaic else None
    if numbers and all(map(UNNAMED_BAND.fullmatch, (*names, *wanted))):
        colours, wanted_colours = colours_of(profile), colours_of(expected)
        if colours == wanted_colours or sorted(colours) != sorted(wanted_colours):
            return block
        order = [numbers[colours.index(colour)] for colour in wanted_colours]
        return _with_keys(block, bands=tuple(order), band_names=tuple(wanted))
    is_named = not any(map(UNNAMED_BAND.fullmatch, (*names, *wanted)))
    if names == wanted or not (is_named and {*names} & {*wanted}):
        return block
    if sorted(names) != sorted(wanted) or not numbers:
        raise InputError(
            f"It has the bands {join_names(names, 12)}, but {site} has {join_names(wanted, 12)}."
        )
    return _with_keys(block, bands=tuple(numbers[names.index(name)] for name in wanted))


def _with_keys(block: Any, **keys: Any) -> Imagery:
    changed: Imagery = replace(block, **keys)
    return changed


def share_stretch(
    recipe: Recipe, sites: Sequence[SiteJob], earlier: Mapping[str, Limits], host: Host
) -> dict[str, Limits]:
    """Stretch the imagery of all sites alike. Return the limits that were found, by source name.

    Limits in `earlier` are kept, so that adding a site changes no other.
    """
    opened = {site: site.opened for site in sites if site.opened and not site.error}
    first, found = next(iter(opened.values())), dict[str, Limits]()
    names = [item.name for item in first.imagery]
    for (stretch, _, band_count), indexes in stretch_groups(first.imagery, recipe.imagery).items():
        if stretch.min:
            continue
        limits, percentiles = earlier.get(names[indexes[0]]), list(stretch.percentiles)
        if not (
            limits and (limits["percentiles"], len(limits["min"])) == (percentiles, band_count)
        ):
            samples = _sample_sites(opened, indexes, host)
            low, high = limits_for_bands(samples, percentiles, band_count)
            limits = {"percentiles": percentiles, "min": low, "max": high}
        found |= {names[index]: limits for index in indexes}
    if any(block.stretch for block in recipe.imagery):
        for site, item in opened.items():
            blocks = [_with_limits(b, found.get(b.name or "image")) for b in site.recipe.imagery]
            site.recipe = replace(site.recipe, imagery=tuple(blocks))
            apply_stretch(item.imagery, blocks, None, host)
    return found


def share_nodata(sites: Sequence[SiteJob], *, keeps_old: bool) -> None:
    """Give each source one NoData value in all sites, if their files have different ones.

    With `keeps_old`, the datasets of sites that cannot be opened count too, since they will stay.
    """
    imagery = {
        site: site.opened.with_common_nodata(site.recipe).imagery
        for site in sites
        if site.opened and not site.error
    }
    kept = [site.old for site in sites if site.old and site.error and keeps_old]
    for number, first in enumerate(next(iter(imagery.values()))):
        own = {site: items[number].source.profile.nodata for site, items in imagery.items()}
        values = [*own.values()]
        values += [source_nodata(m, s) for m in kept for s in m.sources if s.name == first.name]
        if all(_is_same_value(value, values[0]) for value in values):
            continue
        shared = common_nodata(values, first.source.profile.dtype)
        for site, value in own.items():
            if (current := site.recipe.site) and not _is_same_value(value, shared):
                current = current._replace(nodata=(*current.nodata, (first.name, shared)))
                site.recipe = replace(site.recipe, site=current)


def _is_same_value(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return first == second or (math.isnan(first) and math.isnan(second))


def _with_limits(block: Imagery, limits: Limits | None) -> Imagery:
    if not (block.stretch and limits):
        return block
    stretch = replace(block.stretch, min=tuple(limits["min"]), max=tuple(limits["max"]))
    return replace(block, stretch=stretch)


def _sample_sites(
    opened: Mapping[SiteJob, OpenImagery], indexes: Sequence[int], host: Host
) -> list[list[Array]]:
    """Return each band's values in some sources, sampled from the sites by their size."""
    sites = list(opened)
    sites = [sites[n] for n in sorted(spread_order(len(sites))[:MAX_SAMPLED_WINDOWS])]
    total_area = sum(opened[site].grid.window.area for site in sites)
    samples: dict[SiteJob, list[list[Array]]] = {}

    def sample(site: SiteJob) -> None:
        area, imagery, grid = opened[site].area, opened[site].imagery, opened[site].grid
        count = math.ceil(MAX_SAMPLED_WINDOWS * grid.window.area / total_area)
        sources, polygons = (
            [imagery[n].source for n in indexes],
            area.in_pixels(grid) if area else None,
        )
        samples[site] = sample_values(sources, polygons, SiteHost(host), count)

    for_each_site(sample, sites, host, "sites sampled")
    if not samples:
        raise next(site.error for site in sites if site.error)
    return [list(chain(*parts)) for parts in zip(*samples.values(), strict=True)]

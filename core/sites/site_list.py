"""Listing the sites of a recipe, each with a recipe that cuts it alone."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from ..dataset.settings import Sampler
from ..dataset.site_names import unique_names
from ..errors import InputError, RecipeError, error_subject
from ..host import Host
from ..net.urls import is_url
from ..parallel.threads import worker_count
from ..recipe import CurrentSite, Recipe
from ..report import Report
from ..sources.base import Imagery, WebImagery
from ..sources.geotiff.images import ImagePath
from ..vector.site_settings import FeatureSites
from ..vector.sites import KEY_LENGTH, FeatureSite, read_sites
from .file_index import FileIndex, images_of, with_paths
from .imagery_sites import imagery_sites
from .outlines import feature_outline
from .site_job import SITES_FOLDER, SiteJob


def list_sites(
    recipe: Recipe, earlier: Mapping[str, str], host: Host, report: Report
) -> list[SiteJob]:
    """Return a recipe's sites. `earlier` has the keys of the last run's sites, by name."""
    if isinstance(recipe.sites, FeatureSites):
        features = read_sites(recipe.sites, host, report, earlier=earlier)
    elif recipe.sites and not recipe.imagery[0].has_sites:
        with error_subject("imagery"):
            return _file_sites(recipe, earlier, host, report)
    else:
        features = imagery_sites(recipe, host)
    sites = [_site_job(recipe, f.name, f.key, f) for f in features]
    with error_subject("imagery"):
        indexes = _file_indexes(recipe.imagery, recipe, host, report)
    for site in sites:
        _narrow_imagery(site, indexes, None)
    return sites


def _file_sites(
    recipe: Recipe, earlier: Mapping[str, str], host: Host, report: Report
) -> list[SiteJob]:
    """Return a site for each file of the first source, paired with the other sources' files."""
    first, *others = recipe.imagery
    if not first.can_be_mosaic:
        raise RecipeError(
            "Only raster files can each be a site. For other imagery, give the sites as a layer "
            "of polygons or points."
        )
    images = images_of(first, recipe.folder)
    name_counts = Counter(image.name.casefold() for image in images)
    full_names = list(map(_name_with_folder, images))
    texts = [
        image.name if name_counts[image.name.casefold()] == 1 else full_name
        for image, full_name in zip(images, full_names, strict=True)
    ]
    keys = [hashlib.sha256(ascii(name).encode()).hexdigest()[:KEY_LENGTH] for name in full_names]
    indexes = {n + 1: i for n, i in _file_indexes(tuple(others), recipe, host, report).items()}
    is_narrowed = indexes or any(block.has_sites for block in others)
    outlines = (
        FileIndex(first, images, recipe.folder, host, Report()).outlines if is_narrowed else {}
    )
    sites = []
    for name, key, image in zip(unique_names(texts, keys, earlier), keys, images, strict=True):
        own_recipe = replace(recipe, imagery=(with_paths(first, [image.path]), *others))
        sites.append(site := _site_job(own_recipe, name, key, None))
        site.outline = outlines.get(image.path)
        _narrow_imagery(site, indexes, image.name)
    return sites


def _name_with_folder(image: ImagePath) -> str:
    path = image.path.partition("?")[0] if is_url(image.path) else image.path
    return f"{PurePath(path).parent.name}_{image.name}"


def _site_job(recipe: Recipe, name: str, key: str, feature: FeatureSite | None) -> SiteJob:
    own_recipe = replace(
        recipe,
        sites=None,
        site=CurrentSite(name, feature),
        imagery=tuple(map(_share_connections, recipe.imagery)),
        sampler=_with_own_seed(recipe.sampler, name),
        writer=replace(recipe.writer, staging_dir=recipe.folder / SITES_FOLDER / name),
        split=None,  # the collection is split as a whole
        allow_empty=False,  # a site without patches has failed
    )
    return SiteJob(name, key, own_recipe, feature and feature_outline(feature))


def _with_own_seed(sampler: Sampler, name: str) -> Sampler:
    """Vary the seed by site, or sites of one size would all be sampled at the same pixels."""
    if sampler.mode != "random" and sampler.background_ratio == 1:
        return sampler
    return replace(sampler, random_seed=zlib.crc32(f"{sampler.random_seed} {name}".encode()))


def _share_connections(block: Imagery) -> Imagery:
    """Divide a server's connections among the sites that are cut at once."""
    if not isinstance(block, WebImagery):
        return block
    return replace(block, max_connections=max(block.max_connections // worker_count(), 1))


def _file_indexes(
    blocks: tuple[Imagery, ...], recipe: Recipe, host: Host, report: Report
) -> dict[int, FileIndex]:
    """Return an index for each source that has several files, by its position in `blocks`."""
    return {
        number: FileIndex(block, images, recipe.folder, host, report)
        for number, block in enumerate(blocks)
        if block.can_be_mosaic and len(images := images_of(block, recipe.folder)) > 1
    }


def _narrow_imagery(site: SiteJob, indexes: Mapping[int, FileIndex], name: str | None) -> None:
    """Limit each source to its files, or to its own site, under the site."""
    blocks = list(site.recipe.imagery)
    try:
        for number, index in indexes.items():
            blocks[number] = index.block_for(site.outline, name)
        blocks = [b.at_site(site.outline, site.name) if b.has_sites else b for b in blocks]
    except InputError as error:
        site.error = error
    if blocks != list(site.recipe.imagery):
        site.recipe = replace(site.recipe, imagery=tuple(blocks))

"""Where a site's samples come from, and the settings that they were made with."""

import json
from collections.abc import Iterator
from typing import Any

from ..contents.collection import Site
from ..dataset.manifest import OURS, Manifest
from ..settings.addresses import public_part
from .addresses import shortened, without_addresses
from .job import Export
from .known import saved_recipe


def provenance(export: Export, site: Site) -> dict[str, str]:
    options, manifest = export.options, site.manifest
    owners = [options.copyright, *manifest.ours.get("credits", ())]
    sources = (source.get("product_id") or source["name"] for source in manifest.sources)
    if not options.license:
        export.note("The samples name no licence. Give one with the license option before sharing.")
    found = {
        "copyright": "; ".join(dict.fromkeys(filter(None, owners))),
        "license": options.license,
        "license-uri": options.license_uri,
        "source": ", ".join(dict.fromkeys(shortened(str(source)) for source in sources)),
        "uri": options.source_uri and public_part(options.source_uri),
    }
    return {key: text for key, text in found.items() if text}


def parameters(manifest: Manifest) -> dict[str, Any]:
    """Return settings by path, like /sampler/patch_size."""
    stated = {
        "task": manifest.task,
        manifest.task: manifest.options,
        "labels": manifest.target.get("labels"),
        "sampler": {key: value for key, value in manifest.sampler.items() if key != OURS},
        "writer": manifest.writer,
    }
    settings = dict(_by_path(without_addresses(stated)))
    settings |= _by_path(without_addresses(saved_recipe(manifest)))
    # JSON has no dates and no NaN.
    return dict(json.loads(json.dumps(settings, default=str), parse_constant=str))


def _by_path(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _by_path(item, f"{path}/{key}")
    elif path and value is not None:
        yield path, value

"""Running Patchmill and mapcv as their users do."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import yaml

from patchmill import core

PATCHMILL = (sys.executable, "-m", "patchmill.core.cli")


def write_recipe(folder, keys, output="out"):
    """Write a recipe whose dataset goes to `folder / output`. Paths may be Path objects."""
    defaults = {"sampler": {"patch_size": 32}, "writer": {"staging_dir": output}}
    recipe = keys | {block: values | keys.get(block, {}) for block, values in defaults.items()}
    if isinstance(recipe.get("imagery"), str | Path):
        recipe["imagery"] = {"type": "geotiff", "path": recipe["imagery"]}
    path = folder / f"{output}.yaml"
    path.write_text(yaml.safe_dump(json.loads(json.dumps(recipe, default=str)), sort_keys=False))
    return path


def make(folder, output="out", *, overwrite=False, update=False, **keys):
    return core.generate(
        core.load_recipe(write_recipe(folder, keys, output)), overwrite=overwrite, update=update
    )


def with_mapcv_defaults(keys):
    """Return a recipe's keys with mapcv's value stated wherever our default is another."""
    keys = json.loads(json.dumps(keys, default=str))

    def state(block, **values):
        block.update(values | block)

    state(keys.setdefault("sampler", {}), pad_mode="zero", max_empty_ratio=1)
    if (task := keys.get("task")) in ("detection", "instance"):
        state(keys.setdefault(task, {}), min_visible=0.3)
    if keys.get("split") is not None:
        state(keys["split"], strategy="spatial")
    if isinstance(imagery := keys.get("imagery"), dict) and imagery.get("type") == "stac_cog":
        state(imagery, encoding="native", scl_mask=[])
    if "path" in keys.get("region", {}):
        state(keys["region"], clip=False)
    for labels in (keys.get("labels"), *map(keys.get("change", {}).get, ("before", "after"))):
        if labels and labels.get("type", "vector") == "vector":
            state(labels, multipart="together", unmapped="background", without_width="skip")
        elif labels and labels["type"] == "continuous":
            state(labels, scale=1, resampling="nearest")
    return keys


def run(*command, code=0, **options):
    """Run a command, check values exit code, and return all that it printed."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    printed = done.stdout + done.stderr
    assert done.returncode == code, printed
    assert "Traceback" not in printed, printed
    return printed


def patchmill(*arguments, **options):
    return run(*PATCHMILL, *arguments, **options)


def mapcv(*arguments, **options):
    return run("mapcv", *arguments, encoding="utf-8", **options)


def read_json(path):
    return json.loads(Path(path).read_bytes())


def manifest(folder):
    return read_json(folder / "manifest.json")


def edit_json(path, change):
    document = read_json(path)
    change(document)
    path.write_text(json.dumps(document))


def all_bytes(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, "the run ended first"
        time.sleep(0.005)


def qgis_command(algorithm, **parameters):
    """A list as a value repeats values parameter."""
    lists = {
        name: value if isinstance(value, list) else [value] for name, value in parameters.items()
    }
    pairs = (f"{name}={value}" for name, values in lists.items() for value in values)
    # pytest-qgis has put an empty profile in place of the one that scripts/run made.
    profile = f"QGIS_CUSTOM_CONFIG_PATH={Path(os.environ['QGIS_PLUGINPATH']).parent}"
    return ["env", profile, "qgis_process", "--json", "run", f"patchmill:{algorithm}", "--", *pairs]


def qgis_process(folder, algorithm, **parameters):
    """Run an algorithm in `folder`, and return values results."""
    command = qgis_command(algorithm, **parameters)
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert not re.search(r"Traceback|\.py:\d+: \w*Warning", done.stderr), done.stderr
    return json.loads(done.stdout)["results"]

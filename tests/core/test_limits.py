"""Past a limit the refusal is clear, and needs little memory and processor time."""

import gzip
import sys
from pathlib import Path

import pytest

from support.child import in_child
from support.inputs import CRS, NORTH, WEST, lon_lat_box
from support.running import write_recipe
from support.server import Answer, Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")

CAPS = {"RLIMIT_DATA": 1 << 30, "RLIMIT_CPU": 60}
MANUAL = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text("utf-8")
NOWHERE = "http://127.0.0.1:1/{z}/{x}/{y}.png"
FINE = {"grid": {"resolution": 1e-6}}
JOBS = {
    "patch side": ({"sampler": {"patch_size": 16_385}}, "to 16384"),
    "patch bytes": ({"imagery": "huge.vrt", "sampler": {"patch_size": 16_384}}, "2 GiB"),
    "patches": ({"imagery": "huge.vrt"}, "3,000,000"),
    "shifted patches": (
        FINE | {"sampler": {"patch_size": 2, "edge_strategy": "shift"}},
        "3,000,000",
    ),
    "random patches": (FINE | {"sampler": {"mode": "random", "random_count": 10**12}}, "3,000,000"),
    "pixels": ({"grid": {"resolution": 1e-300}}, "2,000,000,000"),
    "tiles": (
        {
            "region": {"west": -170, "south": -80, "east": 170, "north": 80},
            "imagery": {"type": "xyz", "zoom": 20, "url_template": NOWHERE},
        },
        "12,000,000",
    ),
}


def aliased(first, form):
    levels = (f"a{n + 1}: &a{n + 1} {form % (f'*a{n}, ' * 9)}\n" for n in range(20))
    return f"a0: &a0 {first}\n" + "".join(levels)


TEXTS = {
    "nesting": ("[" * 1_000_000, "50 levels"),
    "aliases": (aliased("[]", "[%s]"), "200,000 values"),
    "merges": (aliased("{a: 1}", "{<<: [%s]}"), "200,000 values"),
    "an alias in itself": ("imagery: &a [*a]", "200,000 values"),
    "aliases of a long text": (f"imagery: [&a {'x' * 50_000}{', *a' * 100}]", "2,000,000 bytes"),
}


def assert_refused(limit, *command):
    ended = in_child(*command, **CAPS)
    assert ended.code > 0
    assert limit in ended.printed
    assert len(ended.printed) < 500
    assert limit.removeprefix("to ") in MANUAL.replace("16,384", "16384")


@pytest.mark.parametrize("command", ["plan", "generate"])
@pytest.mark.parametrize("name", JOBS)
def test_a_job_that_is_too_large(here, name, command):
    bands = '<VRTRasterBand dataType="Float64"/>' * 2
    (here / "huge.vrt").write_text(
        f'<VRTDataset rasterXSize="200000" rasterYSize="200000"><SRS>{CRS}</SRS>'
        f"<GeoTransform>{WEST}, 1, 0, {NORTH}, 0, -1</GeoTransform>{bands}</VRTDataset>"
    )
    keys, limit = JOBS[name]
    assert_refused(limit, command, write_recipe(here, {"imagery": "rgb.tif"} | keys))
    assert not (here / "out").exists()


@pytest.mark.parametrize("name", TEXTS)
def test_yaml_that_would_grow(tmp_path, name):
    text, limit = TEXTS[name]
    (tmp_path / "a.yaml").write_text(text)
    assert_refused(limit, "validate", tmp_path / "a.yaml")


@pytest.mark.parametrize("command", ["validate a.yaml", "scenes validate a.json"])
def test_a_huge_file_is_not_read(tmp_path, command):
    *words, name = command.split()
    with (tmp_path / name).open("wb") as file:
        file.truncate(5 << 30)
    assert_refused("2,000,000 bytes", *words, tmp_path / name)


def test_a_reply_that_unpacks_to_gigabytes(here):
    reply = Answer(200, gzip.compress(b" " * (1 << 24)) * 200, {"Content-Encoding": "gzip"})
    with Server({"/": lambda _: reply}) as server:
        imagery = {"type": "stac_cog", "search": {"catalog": server.url, "datetime": "2023-06-01"}}
        recipe = write_recipe(here, {"region": lon_lat_box(0, 0, 9, 9), "imagery": imagery})
        assert_refused("100,000,000 bytes", "generate", recipe)

"""Input beyond a limit is rejected with a clear message, using little memory and CPU time."""

import gzip
import sys
from pathlib import Path

import pytest

from support.child import in_child
from support.inputs import CRS, NORTH, WEST, lon_lat_box
from support.running import write_recipe
from support.server import Response, Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")

RESOURCE_LIMITS = {"RLIMIT_DATA": 1 << 30, "RLIMIT_CPU": 60}
MANUAL = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text("utf-8")
UNREACHABLE_TEMPLATE = "http://127.0.0.1:1/{z}/{x}/{y}.png"
TINY_PIXELS = {"grid": {"resolution": 1e-6}}
JOBS = {
    "patch side": ({"sampler": {"patch_size": 16_385}}, "to 16384"),
    "patch bytes": ({"imagery": "huge.vrt", "sampler": {"patch_size": 16_384}}, "2 GiB"),
    "patches": ({"imagery": "huge.vrt"}, "3,000,000"),
    "shifted patches": (
        TINY_PIXELS | {"sampler": {"patch_size": 2, "edge_strategy": "shift"}},
        "3,000,000",
    ),
    "random patches": (
        TINY_PIXELS | {"sampler": {"mode": "random", "random_count": 10**12}},
        "3,000,000",
    ),
    "pixels": ({"grid": {"resolution": 1e-300}}, "2,000,000,000"),
    "tiles": (
        {
            "region": {"west": -170, "south": -80, "east": 170, "north": 80},
            "imagery": {"type": "xyz", "zoom": 20, "url_template": UNREACHABLE_TEMPLATE},
        },
        "12,000,000",
    ),
}


def nested_aliases(first, form):
    levels = (f"a{n + 1}: &a{n + 1} {form % (f'*a{n}, ' * 9)}\n" for n in range(20))
    return f"a0: &a0 {first}\n" + "".join(levels)


YAML_BOMBS = {
    "nesting": ("[" * 1_000_000, "50 levels"),
    "aliases": (nested_aliases("[]", "[%s]"), "200,000 values"),
    "merges": (nested_aliases("{a: 1}", "{<<: [%s]}"), "200,000 values"),
    "an alias in itself": ("imagery: &a [*a]", "200,000 values"),
    "aliases of a long text": (f"imagery: [&a {'x' * 50_000}{', *a' * 100}]", "2,000,000 bytes"),
}


def assert_rejected(limit, *command):
    result = in_child(*command, **RESOURCE_LIMITS)
    assert result.code > 0
    assert limit in result.printed
    assert len(result.printed) < 500
    assert limit.removeprefix("to ") in MANUAL.replace("16,384", "16384")


@pytest.mark.parametrize("command", ["plan", "generate"])
@pytest.mark.parametrize("name", JOBS)
def test_oversized_job_is_rejected(here, name, command):
    bands = '<VRTRasterBand dataType="Float64"/>' * 2
    (here / "huge.vrt").write_text(
        f'<VRTDataset rasterXSize="200000" rasterYSize="200000"><SRS>{CRS}</SRS>'
        f"<GeoTransform>{WEST}, 1, 0, {NORTH}, 0, -1</GeoTransform>{bands}</VRTDataset>"
    )
    keys, limit = JOBS[name]
    assert_rejected(limit, command, write_recipe(here, {"imagery": "rgb.tif"} | keys))
    assert not (here / "out").exists()


@pytest.mark.parametrize("name", YAML_BOMBS)
def test_yaml_bomb_is_rejected(tmp_path, name):
    text, limit = YAML_BOMBS[name]
    (tmp_path / "a.yaml").write_text(text)
    assert_rejected(limit, "validate", tmp_path / "a.yaml")


@pytest.mark.parametrize("command", ["validate a.yaml", "scenes validate a.json"])
def test_huge_settings_file_is_not_read(tmp_path, command):
    *words, name = command.split()
    with (tmp_path / name).open("wb") as file:
        file.truncate(5 << 30)
    assert_rejected("2,000,000 bytes", *words, tmp_path / name)


def test_gzip_bomb_response_is_rejected(here):
    reply = Response(200, gzip.compress(b" " * (1 << 24)) * 200, {"Content-Encoding": "gzip"})
    with Server({"/": lambda _: reply}) as server:
        imagery = {"type": "stac_cog", "search": {"catalog": server.url, "datetime": "2023-06-01"}}
        recipe = write_recipe(here, {"region": lon_lat_box(0, 0, 9, 9), "imagery": imagery})
        assert_rejected("100,000,000 bytes", "generate", recipe)

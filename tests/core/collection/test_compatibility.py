"""Sites that cannot be trained on together are refused."""

import re

import pytest
import yaml
from rasterio import Affine

from patchmill import core
from support.inputs import TRANSFORM, noise, write_raster
from support.running import all_bytes, edit_json, make
from support.sites import FIRST, make_site, merge_pair, run_cli, site_recipe

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def pair(tmp_path):
    return merge_pair(tmp_path)


def test_incompatible_sites_are_named(pair, tmp_path):
    make_site(tmp_path / "five", FIRST, 2, bands=5, writer={"image_format": "tif"})
    make_site(tmp_path / "boxes", FIRST, 3, task="detection", sampler={"patch_size": 16})
    for name, bands in (("a", ["r", "g", "b"]), ("b", ["b", "g", "r"])):
        edit_json(
            tmp_path / name / "manifest.json", lambda d, b=bands: d["sources"][0].update(bands=b)
        )
    before = all_bytes(pair)
    with pytest.raises(core.DatasetError) as caught:
        run_cli("merge", "all", "five", "boxes")
    assert str(caught.value).splitlines()[1:-1] == [
        "  five: number of bands 5, not 3",
        "  boxes: task detection, not segmentation",
        "  boxes: patch size 16, not 32",
        "  b: bands b, g, r, not r, g, b",
    ]
    assert all_bytes(pair) == before
    assert "1 site (1 new)" in run_cli("merge", "new", "five", "boxes", "--remove", "five")


def make_16_bit_site(tmp_path, name, number, top, *, edit=None, **imagery):
    keys = site_recipe(tmp_path / name, FIRST, number, writer={"image_format": "tif"})
    values = (noise(3, "uint16", (64, 64), number) % top).astype("uint16")
    write_raster(
        keys["imagery"], values, TRANSFORM * Affine.translation(1000 * number, 0), edit=edit
    )
    make(tmp_path, name, overwrite=True, **keys | {"imagery": {"path": keys["imagery"]} | imagery})


def test_sites_with_other_stretches_are_refused_until_made_as_the_message_says(tmp_path):
    for number, top in enumerate((2000, 9000)):
        make_16_bit_site(tmp_path, f"s{number}", number, top, stretch={})
    with pytest.raises(
        core.DatasetError, match=r"(?s)stretched to 8 bits.*s0: min.*s1: min"
    ) as caught:
        run_cli("merge", "all", "s0", "s1")
    assert not (tmp_path / "all").exists()
    stretch = yaml.safe_load(re.search(r"imagery.stretch: ({.*})", str(caught.value))[1])
    for number, top in enumerate((2000, 9000)):
        make_16_bit_site(tmp_path, f"s{number}", number, top, stretch=stretch)
    assert "2 sites" in run_cli("merge", "all", "s0", "s1")
    make_site(tmp_path / "plain", FIRST, 2)
    with pytest.raises(core.DatasetError, match="plain: no stretch"):
        run_cli("merge", "all", "plain")

    make_16_bit_site(tmp_path, "s1", 1, 9000, stretch={})
    with pytest.raises(core.DatasetError, match="stretched to 8 bits"):
        core.open_dataset("all")
    edit_json(tmp_path / "all/collection.json", lambda document: document.update(format=1))
    assert len(core.open_dataset("all")) == 8


@pytest.mark.parametrize("stretch", [None, {"min": 0, "max": 9000}])
def test_sites_with_other_scales_or_offsets_are_refused(tmp_path, stretch):
    for number, offset in enumerate((0, 0, -0.1)):

        def declare(file, offset=offset):
            file.scales, file.offsets = [1e-4] * 3, [offset] * 3

        make_16_bit_site(
            tmp_path, f"s{number}", number, 9000, edit=declare, stretch=stretch, values="stored"
        )
    assert "2 sites" in run_cli("merge", "all", "s0", "s1")
    with pytest.raises(core.DatasetError, match=r"s2: scale \[0.0001\], offset \[-0.1\]"):
        run_cli("merge", "all", "s2")

"""An export detects concurrent changes, redacts URLs, and suits its trainer."""

import shutil

import pytest
from pyarrow import parquet

from patchmill import core
from patchmill.core.dataset import split_lists
from patchmill.core.export.redact import redact_location, redact_locations
from patchmill.core.host import Host
from patchmill.core.inspect.describe import write_card, write_stats
from patchmill.core.inspect.verify import verify
from patchmill.core.merge.run import merge
from patchmill.core.review.decide import review
from patchmill.core.review.resplit import resplit
from patchmill.core.splits.settings import SplitSettings
from support.exports import KINDS, dataset, export, formats_for, two_sites
from support.remote import FileServer
from support.running import all_bytes


class Meanwhile(Host):
    """A host that runs an action once, when the export starts on the patches."""

    def __init__(self, act):
        self.acts = [act]

    def progress(self, done, total, seconds_left, unit="patches"):
        while unit == "patches" and self.acts:
            self.acts.pop()()


def reject(folder):
    review(folder, {"patch_0000001": "rejected"}, Host())


def split_again(folder):
    resplit(folder, SplitSettings(strategy="random", seed=7), Host())


def update(folder):
    (folder.parent / f"{folder.name}.gpkg").unlink()
    dataset(folder.parent, "segmentation", folder.name, kinds=KINDS[::-1], update=True)


@pytest.mark.parametrize("change", [reject, split_again, update])
@pytest.mark.parametrize("is_site", [False, True])
def test_dataset_change_during_export_fails_export_and_is_kept(here, change, is_site):
    source = two_sites(here, "segmentation") if is_site else dataset(here, "segmentation", "ash")
    earlier = all_bytes(out := export(source, "folders").path)
    with pytest.raises(core.DatasetError, match="during the export, so nothing was exported"):
        export(source, "folders", host=Meanwhile(lambda: change(here / "ash")))
    assert all_bytes(out) == earlier
    assert all_bytes(export(source, "folders").path) != earlier


def test_change_is_detected_for_merge_and_for_config_only_export(here):
    both = two_sites(here, "segmentation")
    with pytest.raises(core.DatasetError, match="during the export"):
        export(both, "zarr", host=Meanwhile(lambda: merge(both, [], Host(), remove=["nash"])))
    with pytest.raises(core.DatasetError, match="during the export"):
        export(here / "ash", "terratorch", here / "t.yaml", Meanwhile(lambda: reject(here / "ash")))
    assert not (here / "t.yaml").exists()


def test_statistics_and_a_card_do_not_disturb_an_export(here):
    source = dataset(here, "segmentation")
    host = Meanwhile(lambda: (write_stats(source, None, Host()), write_card(source, force=True)))
    assert export(source, "folders", host=host).patches == 20
    assert (source / "stats.json").exists()


def test_interrupted_split_is_not_exported(here, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    source = dataset(here, "segmentation")
    with monkeypatch.context() as patched:
        patched.setattr(split_lists, "write_split", stop)
        with pytest.raises(KeyboardInterrupt):
            split_again(source)
    with pytest.raises(core.DatasetError, match="was interrupted"):
        export(source, "folders")
    split_again(source)
    assert export(source, "folders").patches == 20


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_exported_urls_keep_only_host_and_file_name(here, task):
    (home := here / "hiddenfolder").mkdir()
    for name in ("rgb.tif", "height.tif", "done.geojson", "buildings.geojson"):
        shutil.copy(here / name, home)
    with FileServer(here) as server:
        start = server.url.replace("://", "://hiddenuser:hiddenword@") + "/hiddenfolder"
        labels = {"path": home / "buildings.geojson", "annotated_area": home / "done.geojson"}
        source = dataset(here, task, imagery=f"{start}/rgb.tif?sig=hiddenkey", labels=labels)
        options = {"elevation": f"{start}/height.tif?sig=hiddenkey"}
        options["source_uri"] = "https://hiddenuser@example.org/about?key=hiddenkey"
        results = [export(source, entry.name, **options) for entry in formats_for(task)]
    assert b"hiddenfolder" in (source / "recipe.yaml").read_bytes()
    for result in results:
        for name, content in all_bytes(result.path).items():
            if name.endswith(".parquet"):
                table = parquet.read_table(result.path / name)
                assert "hidden" not in f"{table.schema.metadata} {table.to_pylist()}"
            assert b"hidden" not in content, result.path / name
    settings = core.open_dataset(here / f"{task}-limbo")[0]["parameters"]
    assert f"{server.url}/rgb.tif" in settings.values()
    assert settings["/labels/path"] == "buildings.geojson"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ann:pw@host.org:8443/KEY/a.tif?sig=KEY#KEY", "https://host.org:8443/a.tif"),
        (
            "https://${PATCHMILL_LOGIN}@host.org/KEY/a.zarr/?${PATCHMILL_Q}",
            "https://host.org/a.zarr",
        ),
        ("https://host.org/a/b.tif;session=KEY", "https://host.org/b.tif"),
        ("https://host.org?key=KEY", "https://host.org"),
        ("s3://bucket/client/a.tif", "s3://bucket/a.tif"),
        ("/vsicurl/https://host.org/KEY/a.tif", "https://host.org/a.tif"),
        (
            "/vsicurl?url=https%3A%2F%2Fhost.org%2FKEY%2Fa.tif&header.x=KEY",
            "https://host.org/a.tif",
        ),
        ("/home/ann/client/a.tif", "a.tif"),
        ("C:\\Users\\ann\\a.tif", "a.tif"),
        ("../client/tiles/", "tiles"),
        ("custom-xyz:host.org", "custom-xyz:host.org"),
        ("COPERNICUS/S2_SR", "COPERNICUS/S2_SR"),
    ],
)
def test_urls_and_paths_are_redacted(text, expected):
    assert redact_location(text) == expected


def test_credits_and_class_names_are_not_redacted():
    settings = {
        "credit": "CC BY, https://creativecommons.org/licenses/by/4.0/",
        "classes": {"https://example.org/codes/cover/forest": {"name": "/trees/shrubs"}},
    }
    assert redact_locations(settings) == settings


@pytest.mark.parametrize(
    ("imagery", "writer", "is_offered"),
    [
        ("rgb.tif", {}, True),
        ("rgb.tif", {"image_format": "jpg"}, True),
        ("rgb.tif", {"image_format": "tif"}, True),
        ("rgb.tif", {"image_format": "npy"}, False),
        ({"path": "six.tif", "bands": [1, 2, 3]}, {}, False),
        ("float.tif", {}, False),
    ],
)
def test_dataset_yaml_is_only_for_images_that_ultralytics_reads(here, imagery, writer, is_offered):
    source = dataset(here, "detection", imagery=imagery, writer=writer)
    assert (source / "dataset.yaml").exists() == is_offered
    assert not verify(source, Host(), deep=False, checksums=False).warnings
    warnings = core.generate(core.load_recipe(here / "detection.yaml")).warnings
    assert any("--format yolo`" in text for text in warnings) != is_offered


def test_verify_accepts_a_dataset_yaml_of_an_earlier_release(here):
    source = dataset(here, "detection", imagery="six.tif")
    shutil.copy(dataset(here, "detection", "plain") / "dataset.yaml", source)
    [warning] = verify(source, Host(), deep=False, checksums=True).warnings
    assert "Ultralytics misreads" in warning
    reject(source)
    assert not (source / "dataset.yaml").exists()
    verify(source, Host(), deep=False, checksums=False)

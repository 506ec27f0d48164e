"""Exporting from the Review tab, and from qgis_process."""

import numpy as np
from qgis.PyQt.QtWidgets import QApplication

from patchmill import core
from support.exports import dataset, export, items
from support.limbo import LABELS
from support.running import all_bytes, make, qgis_process


def test_export_leaves_out_rejected_patch_and_reports_dropped_bands(analyst, here):
    source, review = dataset(here, "instance", imagery="six.tif"), analyst.review
    analyst.go_to(review)
    review.picker.set(str(source))
    analyst.settle()
    analyst.click_row(review.browser.gallery, 0)
    analyst.click(review.browser.decision_bar.buttons["rejected"])
    page = review.export
    review.pages.setCurrentIndex(review.pages.count() - 1)
    assert page.form.widget("format").findData("terratorch") == -1

    analyst.set(page.form, format="yolo-seg")
    assert not page.form.is_shown("shard_mb")
    analyst.set(page.form, bands="9")
    analyst.click(page.run_button)
    analyst.settle()
    assert "There is no band 9" in page.message.message
    assert not page.open_button.isEnabled()

    analyst.set(page.form, bands="4, 3, 2")
    analyst.click(page.run_button)
    analyst.settle()
    assert page.message.message.startswith("Exported 19 patches as yolo-seg")
    assert "These bands are left out: b1, b5, b6." in page.warning_label.message
    written = {path.stem for path in here.glob("instance-yolo-seg/images/*/*.png")}
    assert written == set(items(source))
    analyst.click(page.script.copy_button)
    assert QApplication.clipboard().text() == export(source, "yolo-seg").script.code


def test_qgis_process_export_matches_cli_export(here):
    source = dataset(here, "segmentation")
    given = {"DATASET": source.name, "FORMAT": "hf-parquet", "SHARD_MB": 2, "OUTPUT": "hub"}
    results = qgis_process(here, "export", **given)
    assert results.pop("TRAINING_SCRIPT") == export(source, "hf-parquet").script.code
    assert results == {"OUTPUT": str(here / "hub"), "PATCH_COUNT": 20, "WARNINGS": ""}
    assert all_bytes(here / "hub") == all_bytes(export(source, "hf-parquet").path)
    results = qgis_process(here, "export", DATASET=source.name, FORMAT="terratorch")
    assert results["OUTPUT"] == str(source / "terratorch.yaml")


def test_limbo_options_are_passed_to_the_export(analyst, here):
    folder = make(here, imagery="rgb.tif", labels=LABELS, task="instance").folder
    analyst.go_to(analyst.review)
    analyst.review.picker.set(str(folder))
    analyst.settle()
    page = analyst.review.export
    analyst.review.pages.setCurrentIndex(analyst.review.pages.count() - 1)
    analyst.set(page.form, format="limbo")
    analyst.set(page.form, elevation=str(here / "height.tif"), overlaps="keep", license="CC0")
    analyst.click(page.run_button)
    analyst.settle()
    assert "kept whole" in page.warning_label.message
    sample = core.open_dataset(here / "out-limbo")[0]
    assert np.isfinite(sample["depth"]).any()
    assert sample["provenance"]["license"] == "CC0"

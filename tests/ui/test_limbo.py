"""The Limbo export from the Review tab."""

import numpy as np

from patchmill import core
from support.limbo import LABELS
from support.running import make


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
    assert "kept whole" in page.losses.message
    sample = core.open_dataset(here / "out-limbo")[0]
    assert np.isfinite(sample["depth"]).any()
    assert sample["provenance"]["license"] == "CC0"

"""Fixtures for the Predict tab."""

import pytest


@pytest.fixture
def open_in_review(analyst, here):
    """Return a function that opens a dataset in Review, and goes to the Predict tab."""

    def open_dataset(folder):
        (analyst.image,) = analyst.add(here / "rgb.tif")
        analyst.go_to(analyst.review)
        analyst.review.picker.set(str(folder))
        analyst.settle()
        analyst.go_to(analyst.predict)
        return folder

    return open_dataset

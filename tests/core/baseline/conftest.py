import pytest

from patchmill.core.baseline import sample

pytest.importorskip("sklearn")


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """These scenes are easy, and training on all their pixels would take ten times as long."""
    monkeypatch.setattr(sample, "MAX_PIXELS", 6000)

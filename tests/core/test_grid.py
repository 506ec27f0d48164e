"""Windows."""

import copy
import pickle

import pytest

from patchmill.core.grid import Window


def test_window_takes_only_keywords():
    with pytest.raises(TypeError):
        Window(1, 2, 3, 4)


def test_window_survives_pickling_copying_and_storing_as_list():
    window = Window(row=1, col=2, height=3, width=4)
    assert list(window) == [1, 2, 3, 4]
    for same in pickle.loads(pickle.dumps(window)), copy.deepcopy(window), Window.from_list(window):
        assert (type(same), same) == (Window, window)

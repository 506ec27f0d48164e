"""What a run does, for each state of its folder."""

import pytest

from patchmill.core.cut.state import Action, FolderState, choose_action

IF_EXISTS = ("resume", "update", "update_overwrite", "overwrite")
ACTIONS = {
    "EMPTY": "CREATE CREATE CREATE CREATE",
    "UNFINISHED": "RESUME RESUME RESUME RESUME",
    "CURRENT": "RESUME RESUME RESUME REPLACE",
    "CURRENT_VIA_UPDATE": "UPDATE UPDATE UPDATE REPLACE",
    "OUTDATED": "REFUSE UPDATE UPDATE REPLACE",
    "INCOMPATIBLE": "REFUSE REFUSE REFUSE REPLACE",
    "LEGACY": "KEEP UPDATE UPDATE REPLACE",
    "LEGACY_UNFINISHED": "REPLACE REPLACE REPLACE REPLACE",
}


def actions(state, *, is_disposable):
    return [choose_action(state, mode, is_disposable=is_disposable) for mode in IF_EXISTS]


@pytest.mark.parametrize("state", FolderState)
def test_action_follows_state_and_if_exists(state):
    expected = [Action[name] for name in ACTIONS[state.name].split()]
    assert actions(state, is_disposable=False) == expected


@pytest.mark.parametrize("state", FolderState)
def test_dataset_without_patches_is_replaced_instead_of_refused(state):
    expected = [Action[name] for name in ACTIONS[state.name].replace("REFUSE", "REPLACE").split()]
    assert actions(state, is_disposable=True) == expected

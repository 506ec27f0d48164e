"""The states of an output folder, and what a run does in each."""

from enum import Enum, auto

from ..recipe import OVERWRITE, UPDATES


class FolderState(Enum):
    """What the output folder holds, compared with the job that is about to run."""

    EMPTY = auto()  # no dataset
    UNFINISHED = auto()  # a stopped run of this job
    CURRENT = auto()  # this job's finished dataset
    # Like CURRENT, but only an update can check and repair it: an update has renumbered its
    # patches, or tiles had failed, or the imagery is offline.
    CURRENT_VIA_UPDATE = auto()
    OUTDATED = auto()  # made from other inputs or settings, and can be updated
    INCOMPATIBLE = auto()  # another job's unfinished dataset, or one that another tool made
    LEGACY = auto()  # this job's finished dataset, made by Patchmill 0.1
    LEGACY_UNFINISHED = auto()  # a stopped run of this job, by Patchmill 0.1


class Action(Enum):
    CREATE = auto()
    RESUME = auto()  # cut the patches that are still missing, or whose files are lost
    UPDATE = auto()
    REPLACE = auto()  # build a new dataset, and then swap it in
    KEEP = auto()  # write nothing
    REFUSE = auto()  # raise an error, because data would be lost


def choose_action(state: FolderState, if_exists: str, *, is_disposable: bool) -> Action:
    """Return what a run does. `is_disposable` means that the dataset has no patches yet."""
    if state is FolderState.EMPTY:
        return Action.CREATE
    if state is FolderState.UNFINISHED:
        return Action.RESUME
    if if_exists == OVERWRITE or state is FolderState.LEGACY_UNFINISHED:
        return Action.REPLACE
    if state is FolderState.CURRENT:
        return Action.RESUME
    if state is FolderState.CURRENT_VIA_UPDATE:
        return Action.UPDATE
    if if_exists in UPDATES and state is not FolderState.INCOMPATIBLE:
        return Action.UPDATE
    if state is FolderState.LEGACY:
        return Action.KEEP
    return Action.REPLACE if is_disposable else Action.REFUSE

"""Checks of the answers that a dataset needs. They read no layer, so a dialog can make them."""

from ...core.errors import RecipeError
from .base import AUTO, ParameterValues
from .task_inputs import EVERYWHERE, IN_BLOCKS, UNANSWERED

IMAGERY_PARAMETERS = ("IMAGERY", "IMAGERY_PATH", "IMAGERY_LAYERS", "IMAGERY_GROUP", "SETTINGS")
NO_IMAGERY = "Choose the imagery: IMAGERY, or IMAGERY_PATH for a folder or product."


def check_required(params: ParameterValues) -> None:
    """Raise for a missing answer that QGIS cannot require, since it has alternatives."""
    if not any(map(params.has, IMAGERY_PARAMETERS)) and params.choice("IMAGERY_TYPE") == AUTO:
        raise RecipeError(NO_IMAGERY)
    _check_completeness(params)


def _check_completeness(params: ParameterValues) -> None:
    """Raise if LABELS_COMPLETE lacks an answer that is needed, or contradicts another parameter."""
    if not params.has("LABELS_COMPLETE"):
        return
    answer, has_blocks = params.choice("LABELS_COMPLETE"), params.has("ANNOTATED_AREA")
    is_samples = params.flag("ONLY_UNDER_FEATURES")
    if answer == UNANSWERED:
        if params.has("LABELS") and not (has_blocks or is_samples):
            raise RecipeError(
                "Say where the labels are complete (LABELS_COMPLETE). An object that you have not "
                "labelled would be learned as background."
            )
    elif answer == IN_BLOCKS and not has_blocks:
        raise RecipeError("Choose the blocks that are fully labelled (ANNOTATED_AREA).")
    elif answer != IN_BLOCKS and has_blocks:
        raise RecipeError(
            "Blocks are chosen (ANNOTATED_AREA), but the labels are not said to be complete only "
            "inside them (LABELS_COMPLETE=blocks). Change one of the two."
        )
    elif answer == EVERYWHERE and is_samples:
        raise RecipeError(
            "Give either LABELS_COMPLETE=everywhere or ONLY_UNDER_FEATURES, not both."
        )

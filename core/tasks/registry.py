"""The list of tasks. The first is the default."""

from ..errors import DatasetError, join_names
from .base import Task
from .change import Change
from .classification import Classification
from .detection import Detection
from .instance import Instance
from .regression import Regression
from .segmentation import Segmentation

_CLASSES: tuple[type[Task], ...] = (
    Segmentation,
    Detection,
    Instance,
    Classification,
    Change,
    Regression,
)
TASKS = {task.name: task for task in _CLASSES}


def task_class(name: str) -> type[Task]:
    """Return the task class for the name in a dataset's manifest."""
    if name not in TASKS:
        raise DatasetError(f"The dataset's task '{name}' is unknown. Known: {join_names(TASKS)}.")
    return TASKS[name]

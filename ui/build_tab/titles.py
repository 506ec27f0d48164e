"""The titles of the tasks."""

from ..widgets.basic import tr


def task_titles() -> dict[str, str]:
    return {
        "segmentation": tr("Segmentation: a class per pixel"),
        "detection": tr("Detection: a box per object"),
        "instance": tr("Instances: a mask per object"),
        "classification": tr("Classification: classes per patch"),
        "change": tr("Change: before and after"),
        "regression": tr("Regression: a number per pixel"),
    }

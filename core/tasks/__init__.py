"""The tasks: what a patch's target is, and which files describe the targets.

To add one, subclass `base.Task` in a new module, list it in `registry`, and add an example recipe
to `resources/recipes/`. The recipe, the Processing algorithm, the dock and the exports are built
from the class.

QGIS shows a task's settings even where rasterio, shapely or pyproj is missing, so a task's module
imports those inside its methods.
"""

"""Plant shifts in real labels and see what the audit finds, also where it should find nothing.

It needs the real data in PATCHMILL_TEST_DATA.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from timing import print_table

WORKLOADS = ("shifts",)
PLANTED_PER_ROUND, MIN_PIXELS, MAX_PIXELS = 4, 4, 20
CASES = {  # the imagery, the labels and the patch size
    "banepa": ("banepa/tiles/*.tif", "banepa/buildings.geojson", 256),
    "kampala": ("kampala/ortho_jpeg.tif", "kampala/buildings.geojson", 256),
    "atlanta": ("atlanta/pan.tif", "atlanta/buildings.geojson", 128),
    "raleigh": ("raleigh/landsat_multiband.tif", "raleigh/landsat96_polygons.shp", 64),
}
COLUMNS = "own shift", "found", "worst error", "less own shift", "false findings"


def compare(_names, folder, options):
    if "PATCHMILL_TEST_DATA" not in os.environ:
        print("The shifts are skipped: PATCHMILL_TEST_DATA is not set", file=sys.stderr)
        return
    # In a process of its own, because a later child's peak memory starts from its parent's.
    count = options.rounds * PLANTED_PER_ROUND
    subprocess.run([sys.executable, __file__, folder / "shifts", str(count)], check=True)


class Case:
    """Real imagery with its labels, which are held in its pixels."""

    def __init__(self, name, folder):
        import pyproj
        import rasterio
        import shapely
        from pyogrio import raw

        from patchmill.core.grid import Grid

        data, (imagery, labels, self.size) = Path(os.environ["PATCHMILL_TEST_DATA"]), CASES[name]
        self.folder, self.images = folder, sorted(map(str, data.glob(imagery)))
        with rasterio.open(self.images[0]) as image:
            self.grid = Grid(image.crs.to_wkt(), image.transform[:6], *image.shape)
        meta, _, wkb, _ = raw.read(data / labels)
        project = pyproj.Transformer.from_crs(meta["crs"], self.grid.crs, always_xy=True).transform
        shapes = shapely.transform(shapely.from_wkb(wkb), project, interleaved=False)
        self.shapes = shapely.transform(shapes, self.grid.to_pixels)

    def audit(self, move):
        """Audit the labels after `move`. Return the shift, and whether it is a finding."""
        import numpy as np
        import shapely
        from pyogrio import raw

        from patchmill import core
        from patchmill.core.audit.run import Audit
        from patchmill.core.crs import pixel_metres
        from patchmill.core.host import Host

        shapes = shapely.transform(self.shapes, lambda xy: self.grid.to_world(move(xy)))
        (labels := self.folder / "labels.gpkg").unlink(missing_ok=True)
        raw.write(
            labels, shapely.to_wkb(shapes), [], [], crs=self.grid.crs, geometry_type="Unknown"
        )
        recipe = {
            "imagery": {"type": "geotiff", "path": self.images},
            "labels": {"path": labels.name},
            "sampler": {"patch_size": self.size},
            "writer": {"staging_dir": "out", "image_format": "npy"},
        }
        (path := self.folder / "recipe.yaml").write_text(json.dumps(recipe))
        dataset = core.generate(core.load_recipe(path), overwrite=True)
        result = Audit(dataset.folder, Host()).to_json()
        shift = result["shift"] or {"east": np.nan, "north": np.nan}
        pixels = np.divide((shift["east"], -shift["north"]), pixel_metres(self.grid, (0, 0)))
        return pixels, "shifted_labels" in result["counts"]


def measure(name, folder, count):
    import numpy as np
    import shapely

    case, rng = Case(name, folder), np.random.default_rng(0)
    own, is_flagged = case.audit(lambda xy: xy)
    centre = np.median(shapely.get_coordinates(case.shapes), axis=0)
    misplacings = [(-1, 0), (0, 1)], [(1, 0), (0, -1)], [(-1, 0), (0, -1)], [(0, 1), (1, 0)]
    controls = [case.audit(lambda xy, m=m: (xy - centre) @ m + centre)[1] for m in misplacings]
    false_findings = f"{is_flagged + sum(controls)} of {1 + len(controls)}"
    if np.isnan(own).any():
        return [name, "cannot tell", "", "", "", false_findings]
    lengths, angles = rng.uniform((MIN_PIXELS, 0), (MAX_PIXELS, 2 * np.pi), (count, 2)).T
    planted = np.column_stack([np.cos(angles), np.sin(angles)]) * lengths[:, None]
    found, flags = zip(*(case.audit(lambda xy, p=p: xy + p) for p in planted), strict=True)
    worst = (f"{np.hypot(*(found + planted - zero).T).max():.2f}" for zero in (0, own))
    return [name, f"{np.hypot(*own):.2f}", f"{sum(flags)} of {count}", *worst, false_findings]


if __name__ == "__main__":
    (scratch := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    rows = [measure(name, scratch, int(sys.argv[2])) for name in CASES]
    print_table([["Planted shifts, in pixels", *COLUMNS], *rows])

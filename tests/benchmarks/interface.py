"""Benchmark the dock's responsiveness. `measure` runs inside QGIS Desktop."""

import json
import shutil
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

HUGE_VRT = """<VRTDataset rasterXSize="256000" rasterYSize="256000"><SRS>EPSG:32631</SRS>
<GeoTransform>400000, 0.5, 0, 5900000, 0, -0.5</GeoTransform>
<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>"""
TARGETS = {
    "Longest block during a run": 300,
    "Longest block during a run of 100,000 patches": 300,
    "Longest block while scrolling them": 300,
    "Review shows them in the gallery": 3000,
    "Their footprints are on the map too": 3000,
    "Preview of a million patches": 300,
    "The same in a drawn polygon": 300,
}


def report(folder, rounds):
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from timing import print_table

    from support.desktop import in_desktop

    print("Timing the dock", file=sys.stderr)
    shutil.rmtree(folder / "dock", ignore_errors=True)  # Run would ask before replacing a dataset
    (folder / "dock").mkdir()
    timings = in_desktop(__file__, "measure", folder / "dock", folder, rounds, seconds=1200)
    rows = (
        [
            title,
            *(f"{1000 * statistic(timings[title]):,.0f}" for statistic in (statistics.median, max)),
            f"{target:,}",
        ]
        for title, target in TARGETS.items()
    )
    print_table([["Dock, ms", "median", "worst", "target"], *rows])


@contextmanager
def longest_block(results):
    """Append the longest time for which the event loop was blocked, measured with a 5 ms timer."""
    from qgis.PyQt.QtCore import QTimer

    ticks, timer = [time.perf_counter()], QTimer()
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start(5)
    yield
    timer.stop()
    results.append(max(later - earlier for earlier, later in zip(ticks, ticks[1:], strict=False)))  # noqa: RUF007


def time_opening(analyst, dataset, in_gallery, on_map):
    """Open a dataset in Review, and append the times until the gallery and the map show it."""
    from support.analyst import until

    review = analyst.review
    review.close_dataset()
    analyst.canvas.waitWhileRendering()
    started = time.perf_counter()
    review.open(dataset)
    until(lambda: review.table is not None and review.browser.gallery.thumbnail(0) is not None)
    in_gallery.append(time.perf_counter() - started)
    until(lambda: review.map_layers.footprints is not None)
    on_map.append(time.perf_counter() - started)
    analyst.settle(seconds=300)  # Review goes on to look for changed inputs


def measure(analyst, folder, inputs, rounds):
    from qgis.core import QgsGeometry, QgsRasterLayer

    from support.analyst import pause, until

    timings, rounds = {title: [] for title in TARGETS}, range(int(rounds.name))
    run, long_run, scrolling, opening, on_map, preview, in_polygon = timings.values()
    recipe = json.loads((inputs / "seg.yaml").read_text())
    analyst.project.setPresetHomePath(str(folder))
    image, _ = analyst.add(inputs / recipe["imagery"]["path"], inputs / recipe["labels"]["path"])
    analyst.open_dock()
    build, review = analyst.build, analyst.review
    analyst.set(build.form, field=recipe["labels"]["label_field"])
    analyst.answer("everywhere")
    for size, results in [*((256, run) for _ in rounds), (image.width() // 317, long_run)]:
        analyst.go_to(build)
        analyst.set(build.form, sampler__patch_size=size, output=str(folder / f"run_{len(run)}"))
        analyst.canvas.waitWhileRendering()
        with longest_block(results):
            analyst.run(seconds=600)
    assert len(review.table) >= 100_000

    bar = review.browser.gallery.verticalScrollBar()
    dataset = review.table.folder
    for _ in rounds:
        time_opening(analyst, dataset, opening, on_map)
        with longest_block(scrolling):
            for step in range(200):  # mouse wheel steps, then scroll bar drags
                bar.setValue(bar.value() + 100 if step < 100 else bar.maximum() * step // 200)
                pause(16)

    analyst.project.removeAllMapLayers()
    (folder / "million.vrt").write_text(HUGE_VRT)
    layer = QgsRasterLayer(
        str(folder / "million.vrt"), "million", "gdal", QgsRasterLayer.LayerOptions(False)
    )
    analyst.project.addMapLayer(layer)
    analyst.go_to(build)
    analyst.canvas.setExtent(layer.extent())
    for results in (preview, in_polygon):
        for number in rounds:
            analyst.set(build.form, sampler__patch_size=512)
            size, started = 220 + number, time.perf_counter()
            build.form["sampler.patch_size"] = size
            until(lambda size=size: build.preview.estimate.patch_size == size)
            results.append(time.perf_counter() - started)
            assert build.preview.estimate.patch_count > 1_000_000
        circle = QgsGeometry.fromPointXY(layer.extent().center()).buffer(64_000, 8)
        analyst.area.set_shape(circle, layer.crs())
    return timings

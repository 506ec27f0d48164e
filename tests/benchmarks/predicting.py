"""Time `predict` beside mapcv's `predict_raster`, with a model that costs almost nothing."""

import json
import subprocess
import sys
from pathlib import Path

from timing import MAIN, median, print_table, timed

WORKLOADS = ("predict",)
COPIES = 2, 5  # of the image, down and across, for ten times the area


def compare(_names, folder, options):
    print("Timing predict", file=sys.stderr)
    recipe = json.loads((folder / "seg.yaml").read_text())
    recipe["writer"]["staging_dir"] = "predicting"
    (folder / "predicting.yaml").write_text(json.dumps(recipe))
    timed([sys.executable, "-c", MAIN, "generate", "predicting.yaml", "-q"], folder)
    subprocess.run(command(repeat_image), cwd=folder, check=True)
    runs = {contender: [] for contender in (ours, theirs)}
    for _ in range(options.rounds):
        for contender, times in runs.items():
            times.append(timed(command(contender), folder))
    own, peer = map(median, runs.values())
    large = timed(command(ours_tenfold), folder)
    subprocess.run(command(check_equal), cwd=folder, check=True)
    rows = [["`predict`", "Seconds", "Ratio", "MB", "Ratio"]]
    for title, run, other in (("mapcv", peer, peer), ("Patchmill", own, peer)):
        rows.append([title, *cells(run, other)])
    print_table([*rows, ["Ten times the area, to Patchmill's", *cells(large, own)]])


def cells(run, other):
    time = f"{run.seconds:.1f}", f"{run.seconds / other.seconds:.2f}"
    return *time, f"{run.peak_bytes / 1e6:.0f}", f"{run.peak_bytes / other.peak_bytes:.2f}"


def command(function):
    return [sys.executable, str(Path(__file__).resolve()), function.__name__]


def model(batch):
    """Score three classes by a band each, and the fourth by a constant."""
    import numpy as np

    scores = np.empty((len(batch), 4, *batch.shape[2:]), np.float32)
    scores[:, :3], scores[:, 3] = batch, 127.5
    return scores


def ours():
    from patchmill.core import predict

    predict("predicting", model, "ours.tif", overwrite=True)


def ours_tenfold():
    from patchmill.core import predict

    predict("predicting", model, "ours_tenfold.tif", "tenfold.tif", overwrite=True)


def theirs():
    import mapcv

    mapcv.predict_raster(mapcv.MapcvConfig.from_yaml("seg.yaml"), model, "theirs.tif")


def repeat_image():
    """Write a TIFF whose tiles are those of rgb.tif, each listed several times."""
    import numpy as np

    from patchmill.core.formats import tiff_tags as tags

    data = Path("rgb.tif").read_bytes()
    directory = next(tags.read_directories(lambda start, size: data[start : start + size]))
    side, tile = (directory[number].numbers[0] for number in (tags.WIDTH, tags.TILE_WIDTH))
    count = -(-side // tile)
    for number in (tags.TILE_OFFSETS, tags.TILE_BYTE_COUNTS):
        table = directory[number].numbers.reshape(count, count)
        directory[number] = tags.Tag.from_numbers(np.tile(table, COPIES))
    for number, copies in zip((tags.HEIGHT, tags.WIDTH), COPIES, strict=True):
        directory[number] = tags.Tag.from_number(count * tile * copies)
    start = len(data) + len(data) % 2
    parts = tags.encode_header(start), data[8:], bytes(len(data) % 2)
    Path("tenfold.tif").write_bytes(b"".join([*parts, tags.encode_directory(directory, start)]))


def check_equal():
    import numpy as np
    import rasterio

    with rasterio.open("ours.tif") as own, rasterio.open("theirs.tif") as peer:
        if own.transform != peer.transform or not np.array_equal(own.read(), peer.read()):
            sys.exit("The predicted map differs from mapcv's.")


if __name__ == "__main__":
    globals()[sys.argv[1]]()

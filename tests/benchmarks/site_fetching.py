"""Time fetching for many sites, beside a tenth of them, from a server that delays requests."""

import shutil
import subprocess
import sys
from pathlib import Path

WORKLOADS = ("fetch_sites",)
SITES, ZONES, LATENCY = 1000, 5, 0.03
BANDS = ("blue", "green", "red", "nir")
FEW_SITES, ALL_SITES = "few_sites", "all_sites"


def compare(_names, folder, options):
    from timing import MAIN, median, print_table, timed

    print("Timing fetch_sites", file=sys.stderr)
    folder, count = folder / "fetch_sites", max(round(SITES * float(options.scale) / 10), 1) * 10
    folder.mkdir(parents=True, exist_ok=True)
    runs = {FEW_SITES: [], ALL_SITES: []}
    command = [sys.executable, __file__, folder, str(count)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline(), "the scene server did not start"
        for _ in range(options.rounds):
            for name, times in runs.items():
                shutil.rmtree(folder / name, ignore_errors=True)
                command = sys.executable, "-c", MAIN, "scenes", "run", "-q", f"{name}.yaml"
                times.append(timed(command, folder))
    few, many = (median(times).seconds for times in runs.values())
    archive = folder / ALL_SITES
    assert len(list(archive.rglob("*_bands.tif"))) == count
    stored = sum(path.stat().st_size for path in archive.rglob("*") if path.is_file())
    needed = count * 64**2 * len(BANDS) * 2
    print_table(
        [
            [f"Fetching {count:,} sites takes {many:.1f} s", "ratio", "target"],
            [f"beside a tenth of the sites, {few:.1f} s", f"{many / few:.2f}", "11"],
            ["the archive, beside the bytes of its pixels", f"{stored / needed:.2f}", "3"],
        ]
    )


def serve(folder, count):
    """Write both requests, and serve their scenes until standard input closes."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from support.plots import serve_plots, write_plots
    from support.stac_server import StacServer

    with StacServer(folder, latency=LATENCY) as stac:
        stac.page_size = 100
        plots = serve_plots(stac, count, ZONES, bands=BANDS)
        for name, size in ((FEW_SITES, count // 10), (ALL_SITES, count)):
            sites = write_plots(folder, dict(list(plots.items())[:size]))
            stac.request(
                name,
                aoi=None,
                sites=sites | {"path": sites["path"].replace(folder / f"{name}.gpkg")},
                filters={"clearest": 1},
                output={"bands": BANDS, "encoding": "native"},
                provider_options={"stac_url": stac.stub_catalogue},
            )
        print("ready", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))

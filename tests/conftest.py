"""Fixtures for every test."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from patchmill.core.archive import attempts
from patchmill.core.net import retry

pytest.register_assert_rewrite("support")

from support.earth_engine import EarthEngine  # noqa: E402
from support.guard import Guard  # noqa: E402
from support.inputs import write_scene  # noqa: E402
from support.overpass import OverpassServer, town  # noqa: E402
from support.processes import ON_WINDOWS  # noqa: E402
from support.stac_layers import LayerService  # noqa: E402
from support.stac_server import StacServer  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REAL_WAITS = retry.RETRY_WAITS
LOGIN_VARIABLES = ("AWS_", "CDSE_", "USGS_", "PC_SDK_", "GEE_", "GOOGLE_", "CLOUDSDK_")
os.environ["NO_GCE_CHECK"] = "true"  # or Google's client would look for a login on the network
# No test or child process waits out an outage. Those of the real schedule use `virtual_waits`.
os.environ[retry.MINUTES_VARIABLE] = "0"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that fails for want of onnxruntime, on a Python for which there is none."""
    try:
        return (yield)
    except Exception as error:
        is_lacking = sys.version_info >= (3, 15) and not find_spec("onnxruntime")
        if is_lacking and "onnxruntime" in str(error):
            pytest.skip("onnxruntime has no wheel for this Python")
        raise


@pytest.fixture(scope="session")
def guard():
    with Guard() as guard, pytest.MonkeyPatch.context() as patch:
        for name, value in guard.environment.items():
            patch.setenv(name, value)
        for name in [name for name in os.environ if name.startswith(LOGIN_VARIABLES)]:
            patch.delenv(name)
        yield guard


@pytest.fixture(autouse=True)
def offline(guard):
    yield
    assert guard.take_attempts() == [], "the test tried another host"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty download cache of its own."""
    monkeypatch.setenv("PATCHMILL_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def quick_retries(monkeypatch):
    """In this process, the waits between tries are short."""
    monkeypatch.setattr(retry, "RETRY_WAITS", (0.01,) * len(retry.RETRY_WAITS))


@pytest.fixture
def virtual_waits(monkeypatch):
    """The real retry schedule, whose waits take no time. Returns the list of their seconds."""
    waits = []
    monkeypatch.delenv(retry.MINUTES_VARIABLE)
    monkeypatch.setattr(retry, "RETRY_WAITS", REAL_WAITS)
    monkeypatch.setattr(retry.Retrier, "sleep", lambda _, seconds: waits.append(seconds))
    return waits


@pytest.fixture
def stac(tmp_path, monkeypatch, quick_retries):
    """Scene services on loopback."""
    monkeypatch.setattr(attempts, "RETRY_PASS_SECONDS", 0.01)
    with StacServer(tmp_path) as stac:
        yield stac


@pytest.fixture
def layers(stac, monkeypatch):
    """Planetary Computer's tiled collections on loopback."""
    return LayerService(stac, monkeypatch)


@pytest.fixture
def overpass(monkeypatch, quick_retries):
    """A map of the scene on loopback, in place of the public server."""
    with OverpassServer() as server:
        monkeypatch.setenv("PATCHMILL_OVERPASS_URL", server.address)
        town(server)
        yield server


@pytest.fixture
def engine(stac, monkeypatch):
    """Earth Engine on loopback, with the only login that its client can find."""
    import ee

    with EarthEngine() as engine:
        for name, value in engine.environment(stac.folder / "home").items():
            monkeypatch.setenv(name, value)
        yield engine
    ee.Reset()


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """A folder of inputs that tests only read."""
    folder = tmp_path_factory.mktemp("scene")
    write_scene(folder)
    return folder


@pytest.fixture
def here(scene, tmp_path):
    """A folder to work in, where the scene's files are at hand by name."""
    if ON_WINDOWS:  # where a link needs a privilege
        return shutil.copytree(scene, tmp_path, dirs_exist_ok=True)
    for path in scene.iterdir():
        (tmp_path / path.name).symlink_to(path)
    return tmp_path


@pytest.fixture(params=sorted(path.name for path in Path(__file__).parent.glob("released/[0-9]*")))
def released(request, tmp_path):
    """A copy of the dataset, archive and project that a release wrote."""
    folder = Path(__file__).parent / "released" / request.param
    return shutil.copytree(folder, tmp_path / "released", copy_function=shutil.copy)


@pytest.fixture(scope="session")
def data():
    """The folder of real imagery and labels, which is not part of the repository."""
    if "PATCHMILL_TEST_DATA" not in os.environ:
        pytest.skip("PATCHMILL_TEST_DATA is not set")
    return Path(os.environ["PATCHMILL_TEST_DATA"])

"""The trainers' libraries, kept off the network and out of the user's home."""

import atexit
import json
import os
import shutil
import tempfile
from pathlib import Path

import matplotlib as mpl
import pytest

from support.torchvision_ops import load_torchvision

load_torchvision()

# They read these as they are imported.
HOME = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(HOME)}
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(HOME / "hub")}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

(HOME / "Ultralytics").mkdir()
(HOME / "Ultralytics/settings.json").write_text(json.dumps({"sync": False}))
for name in ("Arial.ttf", "Arial.Unicode.ttf"):  # or it fetches them, offline or not
    shutil.copy(Path(mpl.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), HOME / "Ultralytics" / name)


@pytest.fixture
def working_here(here, monkeypatch):
    """Ultralytics writes its runs and its exports to the working directory."""
    monkeypatch.chdir(here)

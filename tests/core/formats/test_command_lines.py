"""A copied command gives the program the same words in the system's real shell."""

import json
import subprocess
import sys

import pytest

from patchmill.core.formats.command_lines import join_command, join_for_cmd
from support.processes import ON_WINDOWS

WORDS = [
    "IMAGERY=C:\\Données de Zoë\\ortho (2023).tif",
    'LABELS=D:\\R&D\\roofs.gpkg|layername=roofs|subset="height" > 3 AND "use" < 2',
    'SETTINGS={"labels": {"names": {"1": "trees & shrubs", "2": "a<b^c"}}}',
    'ODD=5" pipe',
    "AFTER=a&b",
    "OUTPUT=C:\\my folder\\",
    "ŁÓDŹ=東京!",
    "",
]
ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"


def paste(words):
    command = join_command(list(map(str, words)))
    return json.loads(subprocess.run(command, shell=True, capture_output=True, check=True).stdout)


def test_a_program_gets_the_words(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    assert paste([sys.executable, tmp_path / "echo.py", *WORDS]) == WORDS


@pytest.mark.skipif(not ON_WINDOWS, reason="needs cmd.exe")
def test_a_batch_file_like_that_of_qgis_passes_them_on(tmp_path):
    (folder := tmp_path / "QGIS 3.44").mkdir()
    (folder / "echo.py").write_text(ECHO)
    (folder / "process.bat").write_text(f'@"{sys.executable}" "%~dp0echo.py" %*\n')
    assert paste([folder / "process.bat", *WORDS]) == WORDS


def test_a_percent_sign_gets_a_caret_outside_the_quotes():
    """Wine cannot check this: unlike Windows, it removes carets before it expands variables."""
    assert join_for_cmd(["A=%TEMP%", "B=5% grey"]) == 'A=^%TEMP^% "B=5"^%" grey"'


def test_an_ordinary_command_for_cmd_is_readable():
    words = ["run", r"IMAGERY=C:\My Data\a.tif", "LABELS=b.gpkg|layername=b", "SIZE=64"]
    expected = r'run "IMAGERY=C:\My Data\a.tif" "LABELS=b.gpkg|layername=b" SIZE=64'
    assert join_for_cmd(words) == expected

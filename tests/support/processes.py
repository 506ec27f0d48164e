"""Stopping a command as a user does, on Linux and on Windows."""

import os
import signal
import subprocess
import sys

ON_WINDOWS = sys.platform == "win32"
KILLED = 9 if ON_WINDOWS else -signal.SIGKILL  # the exit code after `kill`
# Windows sends Ctrl-C to all programs of a console, and only from one of them.
PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def start(command, **options):
    """Start a command that `press_ctrl_c` can stop. On Windows it gets a console of its own."""
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    return subprocess.Popen(command, creationflags=flags, **options)


def press_ctrl_c(process):
    if ON_WINDOWS:
        subprocess.run([sys.executable, "-c", PRESS_CTRL_C, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)


def kill(process):
    os.kill(process.pid, abs(KILLED))  # on Windows, `Popen.kill` would look like an error

"""A command that a test can press Ctrl-C in, on any system."""

import signal
import subprocess
import sys
from contextlib import contextmanager

# Windows' console calls the handler on a thread of its own, as this does. A real Ctrl-C would hit the tests too.
_ON_WINDOWS = """
import os, signal, sys, threading, time
from octa_rt.cli.main import main

def press():
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.05)
    signal.raise_signal(signal.SIGINT)

threading.Thread(target=press, daemon=True).start()
sys.exit(main(sys.argv[2:]))
"""

# A shell's background job starts with Ctrl-C ignored.
_ELSEWHERE = """
import signal, sys
from octa_rt.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(sys.argv[2:]))
"""


@contextmanager
def interruptible(folder, *arguments, **streams):
    """The process of `octa-rt ARGUMENTS`, and a function that presses Ctrl-C and returns the exit status."""
    key, on_windows = folder / "ctrl-c", sys.platform == "win32"

    def press():
        key.touch() if on_windows else process.send_signal(signal.SIGINT)
        return process.wait(120)

    command = [sys.executable, "-c", _ON_WINDOWS if on_windows else _ELSEWHERE, key, *arguments]
    with subprocess.Popen(command, **streams) as process:
        try:
            yield process, press
        finally:
            process.kill()

"""The time of a call, and the time and memory of a whole command."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

# The child reports its own peak. On Linux that of getrusage would include the parent's.
_MEASURED_COMMAND = """
import pathlib, re, sys, psutil
from octa_rt.cli.main import main
if status := main():
    sys.exit(status)
if sys.platform == "linux":
    print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
elif sys.platform == "win32":
    print(psutil.Process().memory_info().peak_wset)
else:
    import resource
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """The median of `repeats` calls."""

    def once() -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


def as_installed() -> dict[str, str]:
    """The environment in which Python keeps a checkout's bytecode, as an installed package has its own."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def time_command(*arguments: object, checkout: Path | None = None) -> tuple[float, float]:
    """The seconds and the peak resident GiB of `octa-rt` in a new process, by default this one's code."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURED_COMMAND, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, cwd=checkout, env=as_installed()
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / 2**30

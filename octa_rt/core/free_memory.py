"""How much memory the system has left for this process."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil


def available_bytes() -> int:
    """What this process can still allocate, under a container's or a shell's limit too."""
    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - taken)
        free += [limit - used.rss for limit in _cgroup_limits()]
    return max(int(min(free)), 0)


def _cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Of this process's groups and all above them. A container's is the top one, a cluster job's lies deeper."""
    groups = {PurePosixPath("/")}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                groups |= {PurePosixPath(group), *PurePosixPath(group).parents}
    for place in groups:
        for name in (f".{place}/memory.max", f"memory{place}/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # Absent, or "max".
                yield int((root / "sys/fs/cgroup" / name).read_text())


def return_freed_memory() -> None:
    """glibc keeps what each thread has freed for that thread, where it would count against a limit."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)

"""How much memory a job may take, and the refusal of one that needs more."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from octa_rt.core.errors import InputError

GIB = 2**30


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


def spare_bytes(needed: float, budget_gib: float | None, what: str) -> float:
    """What is left beside the `needed` bytes, of the free memory and the caller's budget."""
    free = available_bytes()
    limit = free if budget_gib is None else min(free, budget_gib * GIB)
    if not needed <= limit:
        cause, remedy = (
            ("is free", "Close other programs") if limit == free else ("is allowed", "Raise --memory")
        )
        raise InputError(
            f"{what} needs about {needed / GIB:.2f} GiB of memory, but only {limit / GIB:.2f} GiB {cause}. "
            f"{remedy}, or save a part of the scan as a file of its own."
        )
    return limit - needed

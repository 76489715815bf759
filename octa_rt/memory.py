"""How much memory a job may take, and the refusal of one that needs more."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from octa_rt.errors import InputError

GIB = 2**30


def available_bytes() -> int:
    """What this process can still allocate, under a container's or a shell's limit too."""
    free = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used, address_space = process.memory_info(), process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            free.append(address_space - used.vms)
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # Absent, or "max".
                free.append(int(Path("/sys/fs/cgroup", name).read_text()) - used.rss)
    return max(int(min(free)), 0)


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

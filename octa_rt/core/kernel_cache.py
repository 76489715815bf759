"""Where compiled kernels are kept.

This extends a part of numba that is not public, since `cache=True` does not do. It takes 0.25 s of processor time to
load the first kernel, against 0.07 s here (numba 0.68). It raises where no
folder is writable. And it reads only the first writable folder, so that it ignores what `octa-rt doctor` compiled
beside the package as soon as the install is read-only.
"""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys


def _probe(locator: Any) -> None:
    """numba tries a folder with `tempfile`, which on Windows retries a forbidden one for hours (bpo-22107)."""
    file = Path(locator.get_cache_path(), uuid.uuid4().hex)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    file.unlink()


def _cache_in(places: Sequence[type], probe: Callable[[Any], None]) -> Any:
    """numba's cache class, for the first of `places` that passes `probe`."""
    locators = [type(place.__name__, (place,), {"ensure_cache_path": probe}) for place in places]
    storage = type("Storage", (caching.CompileResultCacheImpl,), {"_locator_classes": locators})
    return type("Cache", (caching.FunctionCache,), {"_impl_class": storage})


_Installed = _cache_in([caching.InTreeCacheLocator], lambda locator: None)
_Writable = _cache_in(
    [caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, caching.UserWideCacheLocator], _probe
)


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """numba's cache, then the one beside the package. No fault of either stops a run: it compiles instead."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._own = self._installed = caching.NullCache()
        with suppress(RuntimeError):  # No folder is writable, or the package has no source files.
            self._installed = _Installed(function)
            self._own = _Writable(function)

    @property
    def cache_path(self) -> str | None:
        """Where new kernels are written. None if nowhere."""
        return None if isinstance(self._own, caching.NullCache) else str(self._own.cache_path)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba's own method first imports the whole compiler, and SciPy with it.
        rtsys.initialize(target_context)  # The allocator is all that compiled code needs.
        for cache in (self._own, self._installed):
            with suppress(Exception):  # There is no such cache, or its file is damaged.
                if (kernel := cache._load_overload(sig, target_context)) is not None:
                    return kernel
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError):  # A full disk.
            try:
                self._own.save_overload(sig, cres)
            except (EOFError, UnpicklingError):  # An index as a power cut leaves it.
                self._own.flush()
                self._own.save_overload(sig, cres)

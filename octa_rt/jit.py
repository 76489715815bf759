"""How every kernel is compiled.

Kernels are serial and release the GIL; `Job.map` spreads them over threads. numba's own `parallel=True`
would abort a host program that calls from two threads or forks.

numba's cache watches only the kernel's own file, so a kernel's helpers belong in that file.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """numba's own cache first imports the whole compiler, and SciPy with it: a quarter of a small scan's time."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # The allocator is all that compiled code needs.
        with suppress(OSError):
            return self._load_overload(signature, context)


def _compile(function: F, **options: Any) -> F:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # No folder is writable: compile in each process instead.
        dispatcher._cache = _QuickCache(function)
    return cast(F, dispatcher)


def kernel(function: F) -> F:
    """Compile `function` on its first call, with IEEE arithmetic."""
    return _compile(function)


def vector_kernel(function: F) -> F:
    """Like `kernel`, for loops over finite numbers that vectorise only if they may be reordered."""
    return _compile(function, fastmath=True)


def inline(function: F) -> F:
    """Compile a small helper into each kernel that calls it."""
    return cast(F, numba.njit(inline="always")(function))

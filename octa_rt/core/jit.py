"""How every kernel is compiled.

Kernels are serial and release the GIL; `Job.map` spreads them over threads. numba's own `parallel=True`
would abort a host program that calls from two threads or forks.

numba's cache watches only the kernel's own file, so a kernel's helpers belong in that file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from octa_rt.core.errors import loading_libraries

with loading_libraries():
    import numba

    from octa_rt.core.kernel_cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


def _compile(function: F, **options: Any) -> F:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    dispatcher._cache = KernelCache(function)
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

"""Where compiled kernels are kept: one file for each, named by a digest of all that its machine code depends on.

This uses parts of numba that are not public, since `cache=True` does not do:

- It takes 0.25 s of processor time to load the first kernel, against 0.07 s here (numba 0.68).
- It raises where no folder is writable, and ignores what was compiled beside the package once that is read-only.
- Its index has no lock, so that processes that compile at once can mix up their kernels.
- It finds nothing in a frozen program, or in an install that has been moved.
"""

import hashlib
import io
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, compiler, environment, serialize
from numba.core.codegen import ll as llvm
from numba.core.runtime import rtsys

from octa_rt.version import __version__

BESIDE_THE_PACKAGE = Path(__file__).parents[1] / "__pycache__"


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """No fault of the cache stops a run: the kernel is compiled instead."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba's own method first imports the whole compiler, and SciPy with it.
        rtsys.initialize(target_context)  # The allocator is all that compiled code needs.
        name = self._file_name(sig, target_context.codegen())
        tried: list[Path] = []
        for folder in _folders():
            with suppress(Exception):  # There is no such file, or it is damaged.
                content = (folder / name).read_bytes()
                kernel = _rebuilt(target_context, content)
                if BESIDE_THE_PACKAGE in tried:  # An install that can be written to gets all of its own.
                    _write(name, content, tried)
                return kernel
            tried.append(folder)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # Those are addresses in this process.
            _write(self._file_name(sig, cres.codegen), serialize.dumps(cres._reduce()), _folders())

    def _file_name(self, sig: Any, codegen: Any) -> str:
        function = self._function
        facts = (
            (__version__, numba.__version__, sys.implementation.cache_tag, codegen.magic_tuple()),
            (
                function.__module__,
                function.__code__.co_firstlineno,
                _digest(function.__globals__["__file__"]),
            ),
            (sig, [serialize.dumps(cell.cell_contents) for cell in function.__closure__ or ()]),
        )
        return f"{function.__name__}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:20]}.kernel"


def _rebuilt(context: Any, content: bytes) -> Any:
    """A kernel's bitcode takes longer to load than its machine code, and is left until a new caller is compiled."""
    (name, kind, (machine_code, bitcode)), names, *rest = _KernelUnpickler(io.BytesIO(content)).load()
    entries = names.llvm_func_name, names.llvm_cpython_wrapper_name, names.llvm_cfunc_wrapper_name
    context.codegen()._engine._defined_symbols.update(entries)
    library = name, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
    kernel = compiler.CompileResult._rebuild(context, library, names, *rest)
    kernel.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
    return kernel


class _KernelUnpickler(pickle.Unpickler):
    """Loads a kernel without importing numba's versions of NumPy's functions, which bring in SciPy's linear algebra.

    A kernel names the module of each one that it calls, though only object mode would read its globals.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is environment._rebuild_env:
            return lambda home, *rest: found("numba" if home.startswith("numba.np.") else home, *rest)
        return found


def writable_folder() -> Path | None:
    """Where new kernels are kept, if anywhere."""
    if file := _write(uuid.uuid4().hex, b"", _folders()):
        file.unlink()
    return file.parent if file else None


def _folders() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen)
    yield BESIDE_THE_PACKAGE
    yield platformdirs.user_cache_path("octa_rt", appauthor=False) / "kernels"


@cache
def _digest(module_file: str) -> str | None:
    """None in an install without sources, where the version stands for them."""
    with suppress(OSError):
        return hashlib.sha256(Path(module_file).with_suffix(".py").read_bytes()).hexdigest()
    return None


def _write(name: str, content: bytes, folders: Iterable[Path]) -> Path | None:
    """Whole or not at all, in the first of `folders` that takes it."""
    for folder in folders:
        # Not by `tempfile`, which on Windows retries a forbidden folder for hours (bpo-22107).
        draft = folder / f"{uuid.uuid4().hex}.partial"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(content)
            return draft.replace(folder / name)
        except OSError:
            with suppress(OSError):
                draft.unlink()
    return None

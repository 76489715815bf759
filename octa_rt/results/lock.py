"""One writer at a time, across threads, processes and the computers that share a drive."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock file `path`, which exists only meanwhile. The system frees the lock of a process that dies.

    Without `wait`, a lock that another holds raises `TimeoutError`.
    """
    from filelock import FileLock, SoftFileLock

    def check_still_there(descriptor: int) -> None:
        # The last holder may have removed the file after we opened it, and a third may hold a new one.
        if not os.path.samestat(os.fstat(descriptor), path.stat()):
            raise FileNotFoundError(errno.ENOENT, "The lock file was replaced")

    def remove() -> None:
        if sys.platform != "win32":  # There, filelock removes it on release.
            with suppress(OSError):
                path.unlink()

    with ExitStack() as held:
        while True:
            try:
                held.enter_context(FileLock(path, blocking=wait, on_acquired=check_still_there))
                held.callback(remove)
                break
            except OSError as error:
                if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):  # A share without locks.
                    remove()
                    held.enter_context(SoftFileLock(path.with_suffix(".marker"), blocking=wait))
                    break
                if error.errno not in (errno.ENOENT, errno.ESTALE) or not path.parent.is_dir():
                    raise
        yield

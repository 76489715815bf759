"""What the pipelines share: a model set on a device, and the limits of each run."""

import os
from collections.abc import Sequence
from typing import Self

from octa_rt.core.errors import InputError
from octa_rt.core.job import thread_count
from octa_rt.inference.engine import Engine
from octa_rt.inference.model_set import ModelSet


class LoadedModels:
    def __init__(
        self,
        models: str | os.PathLike[str] | None = None,
        device: str = "auto",
        precision: str = "exact",
        threads: int | None = None,
        memory_gib: float | None = None,
        tile: int | Sequence[int] | None = None,
    ) -> None:
        self._threads, self._memory_gib = thread_count(threads), memory_gib
        if memory_gib is not None and not memory_gib > 0:
            raise InputError(f"The memory budget must be a positive number of GiB, not {memory_gib}.")
        self.models = self._load(models or "bundled")
        self._engine: Engine | None = Engine(self.models, device, precision, tile)
        self.device, self.why_not_cuda = self._engine.device, self._engine.why_not_cuda

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the networks, once the runs in progress have ended."""
        self._engine = None

    def _load(self, models: str | os.PathLike[str]) -> ModelSet:
        """The model set of this name or folder, if it suits the pipeline."""
        raise NotImplementedError

    def _open_engine(self) -> Engine:
        if self._engine is None:
            raise RuntimeError("This Pipeline has been closed.")
        return self._engine

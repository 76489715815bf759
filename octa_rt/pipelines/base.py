"""What every pipeline offers, so that batches, the worker and the benchmark serve them all alike."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from importlib import import_module
from typing import Any, ClassVar, Self, TypeVar

from octa_rt.core.devices import checked_device
from octa_rt.core.errors import InputError
from octa_rt.core.job import Event, Progress, thread_count
from octa_rt.core.settings import Settings
from octa_rt.io.options import ReadOptions, split_keywords
from octa_rt.io.scan import Source
from octa_rt.pipelines.progress import overall_progress
from octa_rt.results.result import Result

S = TypeVar("S", bound=Settings)

PIPELINES = {"cortex": "Pipeline", "retina": "RetinaPipeline", "mask": "MaskPipeline"}
"""Each is the name of a module here, with that of its class."""

COMPANIONS = ("oct", "layers", "arteries", "veins", "enface_mask", "faz", "image")
"""The keywords of `run` that name a further file of one scan."""
FILE_KEYWORDS = (*COMPANIONS, "region", "exclude")
"""With those whose file may serve many scans."""


def pipeline_class(name: str) -> type["BasePipeline"]:
    if name not in PIPELINES:
        raise InputError(f"The pipeline must be {' or '.join(PIPELINES)}, not {name!r}.")
    found: type[BasePipeline] = getattr(import_module(f"{__package__}.{name}"), PIPELINES[name])
    return found


class BasePipeline(ABC):
    """Loaded once to analyse many scans. Several threads may use it at once."""

    name: ClassVar[str]
    settings_class: ClassVar[type[Settings]] = Settings
    unused_settings: ClassVar[tuple[str, ...]] = ()
    """These are refused, so that none is ignored without a word."""

    default_models: ClassVar[str | None] = None

    def __init__(
        self,
        models: str | os.PathLike[str] | None = None,
        device: str = "auto",
        precision: str = "exact",
        threads: int | None = None,
        memory_gib: float | None = None,
        tile: int | Sequence[int] | None = None,
    ) -> None:
        if memory_gib is not None and not memory_gib > 0:
            raise InputError(f"The memory budget must be a positive number of GiB, not {memory_gib}.")
        self.threads, self.memory_gib = thread_count(threads), memory_gib
        self.device = "cpu"
        self.why_not_cuda: str | None = None
        self._load(
            self.default_models if models in (None, "", "bundled") else models,
            checked_device(device),
            precision,
            tile,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def run(
        self,
        source: Source,
        spacing_um: Sequence[float] | None = None,
        *,
        axes: str | None = None,
        progress: Progress | None = None,
        cancel: Event | None = None,
        **options: Any,
    ) -> Result:
        """Analyse a file or an array. `options` are the fields of the settings and the keywords of `read_volume`."""

    @abstractmethod
    def close(self) -> None:
        """Free the networks, once the runs in progress have ended."""

    def overall_progress(self, show: Callable[[float], object]) -> AbstractContextManager[Progress]:
        """Gives a `progress` for `run` that calls `show` with one fraction for all stages, 1 when the block ends."""
        return overall_progress(self.name, show)

    @classmethod
    def keywords(cls) -> set[str]:
        """The names by which `run` is told about a scan."""
        named = {
            name for name, p in inspect.signature(cls.run).parameters.items() if p.kind is p.KEYWORD_ONLY
        }
        settings = {field.name for field in fields(cls.settings_class)}
        return {"spacing_um", *named, *settings, *ReadOptions.__annotations__} - {"progress", "cancel"}

    @abstractmethod
    def _load(self, models: Any, device: str, precision: str, tile: int | Sequence[int] | None) -> None: ...

    def _split(self, options: Mapping[str, Any], settings_class: type[S]) -> tuple[ReadOptions, S]:
        reading, rest = split_keywords(options)
        for name in self.unused_settings:
            if rest.get(name):
                raise InputError(f"{name} does not apply to a {self.name} analysis. Leave it out.")
        return reading, settings_class(**rest)

"""The pipelines that run a model set."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from octa_rt.inference.engine import Engine
from octa_rt.inference.model_set import ModelSet, load_model_set
from octa_rt.pipelines.base import BasePipeline


class NetworkPipeline(BasePipeline):
    def close(self) -> None:
        self._engine: Engine | None = None

    @abstractmethod
    def _check_models(self, models: ModelSet) -> None:
        """Refuse a model set that does not suit this pipeline."""

    def _load(self, models: Any, device: str, precision: str, tile: int | Sequence[int] | None) -> None:
        self.models = load_model_set(models)
        self._check_models(self.models)
        self._engine = Engine(self.models, device, precision, tile)
        self.device, self.why_not_cuda = self._engine.device, self._engine.why_not_cuda

    def _open_engine(self) -> Engine:
        if self._engine is None:
            raise RuntimeError("This Pipeline has been closed.")
        return self._engine

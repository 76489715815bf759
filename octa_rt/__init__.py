"""From a 3D OCT angiogram to a measured vessel graph.

Arrays and spacings are (z, y, x), with z the depth along the beam. Lengths are in µm.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from octa_rt.core.errors import Cancelled, DeviceError, InputError
from octa_rt.version import __version__

if TYPE_CHECKING:
    from octa_rt.io.read import read_volume
    from octa_rt.pipelines.cortex import Pipeline, analyze
    from octa_rt.pipelines.mask import extract_graph
    from octa_rt.pipelines.retina import RetinaPipeline, analyze_retina
    from octa_rt.results.loading import load_result
    from octa_rt.results.result import Result
    from octa_rt.review.editor import Review
    from octa_rt.skeleton.thinning import skeletonize
    from octa_rt.study.compare.study import compare_groups
    from octa_rt.study.track.tracking import Tracking, track

# Imported on first use, so that a host program pays for numba and ONNX Runtime only when it needs them.
_HOMES = {
    "Pipeline": "pipelines.cortex",
    "Result": "results.result",
    "RetinaPipeline": "pipelines.retina",
    "Review": "review.editor",
    "Tracking": "study.track.tracking",
    "analyze": "pipelines.cortex",
    "analyze_retina": "pipelines.retina",
    "compare_groups": "study.compare.study",
    "extract_graph": "pipelines.mask",
    "load_result": "results.loading",
    "read_volume": "io.read",
    "skeletonize": "skeleton.thinning",
    "track": "study.track.tracking",
}
__all__ = [
    "Cancelled",
    "DeviceError",
    "InputError",
    "Pipeline",
    "Result",
    "RetinaPipeline",
    "Review",
    "Tracking",
    "__version__",
    "analyze",
    "analyze_retina",
    "compare_groups",
    "extract_graph",
    "load_result",
    "read_volume",
    "skeletonize",
    "track",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'octa_rt' has no attribute {name!r}")
    return getattr(import_module(f"octa_rt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

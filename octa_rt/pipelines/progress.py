"""One fraction for a whole run, from the fractions of its stages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from octa_rt.core.job import Progress

_GRAPH = {"thinning": 5, "tracing": 1, "centrelines": 4, "fitting": 2, "measuring": 3, "write": 5}
STAGE_COSTS = {
    "cortex": {
        "read": 2,
        "preprocess": 10,
        "enhvess": 40,
        "segvess": 8,
        "convess": 5,
        "diameters": 3,
        **_GRAPH,
    },
    "retina": {"read": 1, "layers": 5, "projections": 2, "network": 10, "densities": 3, **_GRAPH},
    "mask": {"read": 2, **_GRAPH},
}
"""Each pipeline's longer stages, in rough proportion to their times on a CPU."""


@contextmanager
def overall_progress(pipeline: str, show: Callable[[float], object]) -> Iterator[Progress]:
    """A `progress` that tells `show` the share of the whole. It never falls, and is 1 once the block has succeeded."""
    costs = STAGE_COSTS[pipeline]
    done = dict.fromkeys(costs, 0.0)
    total = sum(costs.values()) + 1  # Only the end of the block says that nothing is left.

    def progress(stage: str, fraction: float) -> None:
        if stage in costs:
            done[stage] = max(done[stage], fraction * costs[stage])
        show(sum(done.values()) / total)

    yield progress
    show(1.0)

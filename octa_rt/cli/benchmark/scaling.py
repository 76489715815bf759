"""How much of a job is serial, and what that leaves for more cores to gain."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from unittest import mock

from octa_rt.cli.benchmark.record import Scaling
from octa_rt.core.job import Job
from octa_rt.pipelines.base import pipeline_class

CORES = (1, 2, 8, 16)


def measure_scaling(
    name: str, scan: Any, configuration: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Scaling:
    """Run on one thread, and time each piece of the work that threads would share. Call it in a process of its own.

    On more cores, such work takes its share of the total, or as long as its longest piece. All else is serial.
    """
    shared: list[tuple[str, list[float]]] = []
    plain_map, stage, depth = Job.map, "", 0

    def progress(current: str, _: float) -> None:
        nonlocal stage
        stage = current

    def timed_map(
        job: Job, function: Callable[[Any], Any], items: Iterable[Any], **options: Any
    ) -> list[Any]:
        nonlocal depth
        pieces: list[float] = []

        def timed(item: Any) -> Any:
            start, result = time.process_time(), function(item)
            pieces.append(time.process_time() - start)
            return result

        if not depth:
            shared.append((stage, pieces))
        depth += 1
        results = plain_map(job, timed, items, **options)
        depth -= 1
        return results

    with pipeline_class(name)(**{**configuration, "threads": 1}) as pipeline:
        pipeline.run(scan, **keywords)  # It loads the kernels.
        with mock.patch.object(Job, "map", timed_map):
            start = time.process_time()
            networks = (
                pipeline.run(scan, progress=progress, **keywords).summary.get("models", {}).get("files", ())
            )
            total = time.process_time() - start
    in_networks = [stage in (*networks, "network") for stage, _ in shared]
    networks_s = sum(sum(pieces) for (_, pieces), is_net in zip(shared, in_networks, strict=True) if is_net)
    others = [
        pieces for (_, pieces), is_net in zip(shared, in_networks, strict=True) if pieces and not is_net
    ]
    serial = total - networks_s - sum(sum(pieces) for pieces in others if len(pieces) > 1)
    host_s = {
        cores: serial + sum(max(sum(pieces) / cores, *pieces) for pieces in others if len(pieces) > 1)
        for cores in CORES
    }
    return Scaling(serial / host_s[1], host_s, {cores: host_s[cores] + networks_s / cores for cores in CORES})

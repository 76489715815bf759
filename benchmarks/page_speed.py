"""What the report costs, and how fast the review's server answers: python -m benchmarks.page_speed RESULT

The result is copied first, so its own journal is left alone. Times are of the processor, in ms.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from octa_rt.core.errors import InputError
from octa_rt.output.report.page import write_report
from octa_rt.review.editor import Review
from octa_rt.review.server import ReviewServer
from octa_rt.review.volumes import projection


def show(name: str, action: Callable[[], object], repeats: int = 15) -> None:
    times = []
    for _ in range(repeats):
        with suppress(InputError):  # A random edit may be refused, which is not the work to be timed.
            start = time.process_time()
            action()
            times.append(1000 * (time.process_time() - start))
    print(
        f"{name:32}{statistics.median(times):8.1f}{max(times):8.1f}" if times else f"{name:32} not possible"
    )


def measure(folder: Path) -> None:
    review, random = Review(folder, threads=1), np.random.default_rng(0)
    volumes = review.volumes
    gaps = itertools.cycle(
        (doubt.segment_id, doubt.partner_id or 0) for doubt in review.queue() if doubt.kind == "gap"
    )

    def draw() -> None:
        start, heading = random.uniform(0.3, 0.7, 3) * volumes.lumen.corner, random.normal(size=3)
        review.draw(volumes.origin + np.array([start, start + 100 * heading / np.linalg.norm(heading)]))

    with ReviewServer(review):
        print(f"{review.automatic}\n{'':32}{'median':>8}{'most':>8}")
        show("Writing report.html", partial(write_report, review.automatic, folder / "report.html"), 3)
        for axis, name in enumerate("zyx"):
            slices = min(round(30 / volumes.lumen.spacing[axis]), volumes.lumen.mask.shape[axis])
            show(f"A slab of 30 µm along {name}", partial(projection, volumes.layer("mask"), axis, 0, slices))
        show("Join", lambda: review.join(*next(gaps, (0, 0))))
        show("Delete", lambda: review.delete(random.choice(list(review.network.segments))))
        show("Draw 100 µm", draw)
        show("Undo", review.undo)
        show("Remaking tables and report", review.save, 2)
    print(f"report.html has {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    source = parser.parse_args().result
    with tempfile.TemporaryDirectory() as scratch:
        measure(shutil.copytree(source, Path(scratch, "result"), ignore=shutil.ignore_patterns("reviewed*")))

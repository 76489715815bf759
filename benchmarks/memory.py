"""The memory plan against the truth, on Linux. Run it after any change to a pipeline's arrays.

Each case runs in a fresh process with the least limit that is not refused, and is saved with every export.
"""

import argparse
import multiprocessing
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from octa_rt.core.errors import InputError
from octa_rt.core.memory import GIB, MIB
from octa_rt.output.exports import EXPORTS
from octa_rt.pipelines.base import pipeline_class

CORTEX_UM, EYE_UM = (1.5, 1.5, 1.5), (3.125, 12.0, 12.0)


def limit_and_peak(
    name: str, source: Path, spacing_um: Sequence[float], threads: int, **options: Any
) -> tuple[float, float]:
    """In bytes: the least limit under which the pipeline `name` runs, and what it and the save then add."""
    limit_gib = 0.01
    while True:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                return limit_gib * GIB, pool.submit(
                    _peak, name, source, spacing_um, threads, limit_gib, options
                ).result()
            except InputError as error:
                if not (stated := re.search(r"needs about ([\d.]+) GiB.* is allowed", str(error))):
                    raise
                limit_gib = float(stated[1])


def _peak(
    name: str, source: Path, spacing_um: Any, threads: int, limit_gib: float, options: dict[str, Any]
) -> int:
    def status(entry: str) -> int:
        return 1024 * int(Path("/proc/self/status").read_text().partition(f"{entry}:")[2].split()[0])

    with (
        pipeline_class(name)(None, "cpu", "exact", threads, limit_gib) as pipeline,
        TemporaryDirectory() as folder,
    ):
        before = status("VmRSS")
        pipeline.run(source, spacing_um, axes="zyx", **options).save(Path(folder, "out"), exports=EXPORTS)
        return status("VmHWM") - before


def _cases(stored: Callable[[str, Any], Path]) -> Iterator[tuple[str, Path, Sequence[float], dict[str, Any]]]:
    from scipy.ndimage import gaussian_filter

    from octa_rt.simulate import simulate_scan
    from octa_rt.simulate.retina import simulate_eye

    rng, truth = np.random.default_rng(0), simulate_scan((128, 256, 256), CORTEX_UM, 0)
    scan, grain = stored("scan", truth.scan), gaussian_filter(rng.random(truth.scan.shape, np.float32), 1.5)
    yield "cortex", scan, CORTEX_UM, {}
    yield "cortex", stored("speckled", truth.scan + truth.scan.max() * (grain > 0.535)), CORTEX_UM, {}
    yield "cortex", stored("coarse", truth.scan[:48, :128, :128]), (4.0, 4.0, 4.0), {}
    yield "cortex", stored("fine", truth.scan.astype(float)), (1.0, 0.7, 0.7), {}
    yield "mask", stored("mask", np.tile(truth.mask, (1, 2, 2))), CORTEX_UM, {}
    yield "mask", stored("with image", truth.mask), CORTEX_UM, {"image": scan, "bridge_gap_um": 10}
    yield "mask", stored("blobs", grain[:64] > 0.52), CORTEX_UM, {}
    yield "mask", stored("flat", gaussian_filter(rng.random((1, 1024, 1024)), 1.2) > 0.5), CORTEX_UM, {}
    for share in (0.05, 0.1, 0.3):
        yield "mask", stored(f"noise {share:.0%}", rng.random((60, 128, 128)) < share), CORTEX_UM, {}
    eye = simulate_eye((320, 256, 256), EYE_UM)
    yield "retina", stored("eye", eye.octa), EYE_UM, {"oct": stored("oct", eye.oct)}
    yield "retina", stored("en face", np.tile(eye.octa.max(0), (3, 3))), EYE_UM[1:], {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="CASE")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:

        def stored(name: str, array: Any) -> Path:
            np.save(path := Path(folder, f"{name}.npy"), array)
            return path

        for name, source, spacing_um, options in _cases(stored):
            if source.stem in args.only or not args.only:
                limit, peak = limit_and_peak(name, source, spacing_um, args.threads, **options)
                print(f"{name:<8}{source.stem:<12}{peak / MIB:6.0f} of {limit / MIB:5.0f} MiB", flush=True)


if __name__ == "__main__":
    main()

"""Time a pipeline's job from file to result folder, on each device and precision."""

import multiprocessing
import platform
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

import numpy as np
import psutil

from octa_rt.cli.benchmark.record import Computer, Record, Scan, Timing
from octa_rt.cli.benchmark.scaling import measure_scaling
from octa_rt.core.arrays import Array
from octa_rt.core.job import thread_count
from octa_rt.core.memory import GIB
from octa_rt.inference import cuda
from octa_rt.pipelines.base import pipeline_class


def describe_computer(device: str = "auto") -> Computer:
    card = device if device.startswith("cuda") else "cuda"
    return Computer(
        cpu=_processor_name() or platform.machine(),
        cores=thread_count(None),
        memory_gib=psutil.virtual_memory().total / GIB,
        gpu=None if cuda.cuda_problem(card) else cuda.gpu_name(card),
        why_not_cuda=cuda.cuda_problem(card),
        system=platform.platform(),
    )


def _processor_name() -> str | None:
    if sys.platform == "win32":
        import winreg

        with winreg.OpenKey(
            winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        ) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    if sys.platform == "darwin":
        return subprocess.check_output(
            ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True
        ).strip()
    found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text("utf-8"))
    return found[1] if found else None


def measure(
    name: str,
    scan: Path,
    scratch: Path,
    configurations: Sequence[Mapping[str, Any]],
    keywords: Mapping[str, Any],
    repeats: int,
    announce: Callable[[str], object],
) -> Record:
    """Run `scan` with each of `configurations`, the arguments of the pipeline `name`. The first gives the true mask.

    Each runs in a new process, so that its first run and its peak of memory owe nothing to the one before.
    """
    rows, masks = [], []
    for configuration in configurations:
        announce(f"{configuration['device']} {configuration['precision']}, {1 + repeats} runs")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            row, summary, mask = pool.submit(
                _time, name, scan, scratch, configuration, keywords, repeats
            ).result()
        masks.append(mask)
        both, first, own = (int(np.bitwise_count(bits).sum()) for bits in (mask & masks[0], masks[0], mask))
        rows.append(Timing(**row, dice_with_exact=2 * both / (first + own) if first + own else 1.0))
    announce("cpu exact on one thread")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        scaling = pool.submit(measure_scaling, name, scan, configurations[0], keywords).result()
    described = Scan(
        summary["shape"], summary["spacing_um"], summary.get("vessel_volume_fraction"), scan.name
    )
    models = summary.get("models", {}).get("name", "no")
    computer = describe_computer(rows[-1].device)
    return Record(1, computer, summary["versions"], described, models, rows, name, scaling)


def _time(
    name: str,
    scan: Path,
    scratch: Path,
    configuration: Mapping[str, Any],
    keywords: Mapping[str, Any],
    repeats: int,
) -> tuple[dict[str, Any], Mapping[str, Any], Array]:
    runs = []
    with _peaks(configuration["device"]) as peaks:
        start = time.perf_counter()
        pipeline = pipeline_class(name)(**configuration)
        load_s = time.perf_counter() - start
        for _ in range(1 + repeats):
            start = time.perf_counter()
            result = pipeline.run(scan, **keywords)
            analysed = time.perf_counter()
            result.save(scratch / "result")
            end = time.perf_counter()
            summary, mask = result.summary, np.packbits(result.mask)
            runs.append({**summary["timings_s"], "write": end - analysed, "total": end - start})
            del result
            shutil.rmtree(scratch / "result")
    warm = {stage: [run[stage] for run in runs[1:]] for stage in runs[0]}
    total = statistics.median(warm["total"])
    row = {
        **{key: summary.get(key, configuration[key]) for key in ("device", "precision", "threads")},
        "model_files": summary.get("models", {}).get("files", {}),
        "load_s": load_s,
        "repeats": repeats,
        "first_run_s": runs[0],
        "median_s": {stage: statistics.median(times) for stage, times in warm.items()},
        "spread_s": {stage: max(times) - min(times) for stage, times in warm.items()},
        "voxels_per_s": float(np.prod(summary["shape"]) / total),
        "volumes_per_hour": 3600 / total,
        **peaks,
    }
    return row, summary, mask


@contextmanager
def _peaks(device: str) -> Iterator[dict[str, float | None]]:
    """Filled in at the end. The GPU's figure is the fall in its free memory beyond CUDA's own context, whoever
    caused it."""
    process, finished, on_gpu = psutil.Process(), Event(), device != "cpu"
    peaks: dict[str, float | None] = {}
    before = cuda.free_gpu_bytes(device) if on_gpu else 0

    def sample() -> None:
        host, least = 0, before
        while not finished.wait(0.02):
            host = max(host, process.memory_info().rss)
            least = min(least, cuda.free_gpu_bytes(device)) if on_gpu else 0
        peaks.update(peak_host_gib=host / GIB, peak_gpu_gib=(before - least) / GIB if on_gpu else None)

    sampler = Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield peaks
    finally:
        finished.set()
        sampler.join()

"""Say what is installed and which device works, and compile the kernels so that no later run has to."""

import argparse
import itertools
import platform

from octa_rt.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-warm-up", action="store_true", help="only report")


def run(args: argparse.Namespace) -> int:
    import time

    from octa_rt.cli.warm_up import warm_up
    from octa_rt.core.free_memory import available_bytes
    from octa_rt.core.job import thread_count
    from octa_rt.core.kernel_cache import writable_folder
    from octa_rt.core.memory import GIB
    from octa_rt.inference import cuda
    from octa_rt.inference.engine import Engine
    from octa_rt.inference.model_set import load_model_set
    from octa_rt.results.provenance import versions

    def line(topic: str, text: str) -> None:
        print(f"{topic:<18}{text}", flush=True)

    line("system", platform.platform())
    for name, version in versions().items():
        line(name, str(version))
    line("cpu", f"works: {thread_count(None)} threads, {available_bytes() / GIB:.1f} GiB free")
    status = 0
    for name in ("bundled", "retina", "published"):
        try:
            line(f"models {name}", str(Engine(load_model_set(name), "cpu", "exact").models.folder))
        except InputError as error:
            line(f"models {name}", str(error))
            status = status if name == "published" else 1

    def start_networks(card: str) -> None:
        Engine(load_model_set("bundled"), "cpu", "exact").start_gpu(card)

    problems = {card: cuda.card_problem(card, start_networks) for card in cuda.cards() or ["cuda"]}
    for card, problem in problems.items():
        if problem:
            line(card, f"does not work: {problem}")
        else:
            line(card, f"works: {cuda.gpu_name(card)}, {cuda.free_gpu_bytes(card) / GIB:.1f} GiB free")
    working = [card for card, problem in problems.items() if not problem]
    line("--device auto", "cuda" if "cuda:0" in working else "cpu")
    line(
        "compiled kernels",
        str(writable_folder() or "cannot be kept, as no folder is writable. Set NUMBA_CACHE_DIR to one."),
    )
    if not (args.no_warm_up or status):
        line("warm-up", "compiling what is not cached yet, which can take a minute or two")
        start = time.perf_counter()
        warm_up()
        line("warm-up", f"done in {time.perf_counter() - start:.1f} s")
        for card, precision in itertools.product(working, ("exact", "fast")):
            line(f"{card} {precision}", _against_the_cpu(card, precision))
    return status


def _against_the_cpu(card: str, precision: str) -> str:
    from octa_rt.pipelines.cortex import analyze
    from octa_rt.simulate import simulate_scan

    spacing = (1.5, 1.5, 1.5)
    scan = simulate_scan((64, 96, 96), spacing, 0).scan
    cpu = analyze(scan, spacing, axes="zyx", device="cpu").mask
    try:
        gpu = analyze(scan, spacing, axes="zyx", device=card, precision=precision).mask
    except Exception as error:  # ONNX Runtime's errors share no base class.
        return f"the networks fail, so use --device cpu: {error}"
    return f"Dice with the CPU's mask {2 * (cpu & gpu).sum() / (cpu.sum() + gpu.sum()):.4f}"

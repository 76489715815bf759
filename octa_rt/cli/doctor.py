"""Say what is installed and which device works, and compile the kernels so that no later run has to."""

import argparse
import platform

from octa_rt.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-warm-up", action="store_true", help="only report")


def run(args: argparse.Namespace) -> int:
    import time

    from octa_rt.inference import cuda
    from octa_rt.inference.engine import Engine
    from octa_rt.inference.model_set import load_model_set
    from octa_rt.io.summary import versions
    from octa_rt.job import thread_count
    from octa_rt.memory import GIB, available_bytes
    from octa_rt.warm_up import warm_up

    def line(topic: str, text: str) -> None:
        print(f"{topic:<18}{text}", flush=True)

    line("system", platform.platform())
    for name, version in versions().items():
        line(name, str(version))
    line("cpu", f"works: {thread_count(None)} threads, {available_bytes() / GIB:.1f} GiB free")
    if problem := cuda.cuda_problem():
        line("cuda", f"does not work: {problem}")
    else:
        line("cuda", f"works: {cuda.gpu_name()}, {cuda.free_gpu_bytes() / GIB:.1f} GiB free")
    line("--device auto", "cpu" if problem else "cuda")
    for name in ("bundled", "published"):
        try:
            line(f"models {name}", str(Engine(load_model_set(name), "cpu", "exact").models.folder))
        except InputError as error:
            line(f"models {name}", str(error))
    if not args.no_warm_up:
        line("warm-up", "compiling what is not cached yet, which can take a minute or two")
        start = time.perf_counter()
        warm_up()
        line("warm-up", f"done in {time.perf_counter() - start:.1f} s")
    return 0

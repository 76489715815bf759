"""ONNX Runtime sessions that run where they were asked to, and never phone home."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from threading import Event, Thread
from typing import Any

import numpy as np

from octa_rt.core.devices import split_device
from octa_rt.core.errors import Cancelled, DeviceError, loading_libraries
from octa_rt.core.job import Job

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this once, as it loads.
with loading_libraries():
    import onnxruntime as ort

ort.disable_telemetry_events()

__all__ = ["Session", "cancellable", "glue_model", "has_int8_instructions", "open_session", "ort"]

Session = Any
CUDA_PROVIDER = "CUDAExecutionProvider"


def open_session(model: bytes, device: str, precision: str = "exact") -> Session:
    """A session that computes on the thread that calls it: whole tiles in parallel scale best."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a block of memory for each shape of tile.
    options.log_severity_level = 4
    providers: list[Any] = ["CPUExecutionProvider"]
    kind, number = split_device(device)
    if kind == "cuda":
        cuda_options = {
            "use_tf32": int(precision == "fast"),
            "cudnn_conv_algo_search": "HEURISTIC",
            "arena_extend_strategy": "kSameAsRequested",
        }
        if number:
            cuda_options["device_id"] = number
            ort.set_default_logger_severity(3)  # Or this option prints a needless warning for each session.
        providers.insert(0, (CUDA_PROVIDER, cuda_options))
    session = ort.InferenceSession(model, options, providers=providers, enable_fallback=0)
    if kind == "cuda" and session.get_providers()[0] != CUDA_PROVIDER:
        raise DeviceError("ONNX Runtime could not start its CUDA provider")
    return session


def glue_model(name: str) -> bytes:
    """One of the small graphs that `export_tools.glue` writes."""
    return (resources.files(__package__) / "glue" / f"{name}.onnx").read_bytes()


def has_int8_instructions() -> bool:
    """Without VNNI or its like, 8-bit products saturate in pairs: the result would be wrong, and hardly faster."""
    full = np.full((1, 64, 4, 4), 255, np.uint8)
    return bool((open_session(glue_model("int8_probe"), "cpu").run(None, {"input": full})[0] == 200).all())


@contextmanager
def cancellable(job: Job) -> Iterator[Any]:
    """Run options that stop a network in mid-tile when the job is cancelled."""
    options, finished = ort.RunOptions(), Event()
    options.log_severity_level = 4

    def watch() -> None:
        try:
            while not finished.wait(0.05):
                job.check()
        except Cancelled:
            options.terminate = True

    watcher = Thread(target=watch, name="octa_rt-cancel", daemon=True)
    watcher.start()
    try:
        yield options
    except Exception:
        job.check()  # ONNX Runtime reports the stop as a failure of its own.
        raise
    finally:
        finished.set()
        watcher.join()

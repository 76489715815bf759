"""A GPU is used only once it has computed what the CPU computes."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.core.errors import DeviceError
from octa_rt.core.job import Job
from octa_rt.inference import cuda
from octa_rt.inference.blocks import Block
from octa_rt.inference.gpu_memory import Gpu
from octa_rt.inference.host_runner import HostRunner, LoadedNetwork
from octa_rt.inference.model_set import home_folder

_SHAPE = (16, 48, 48)
_HOST_BYTES = 2**27

_MOST_ERROR = {"exact": 0.01, "fast": 0.1}
"""The RMS difference from the CPU's float32, as a share of its RMS output. Rounding gives far less than this."""


def try_card(gpu: Gpu, precision: str, load_on_cpu: Callable[[], Mapping[str, LoadedNetwork]]) -> None:
    """Run each network on the card and on the CPU, and raise a `DeviceError` if they differ.

    A pass is remembered for this card, these libraries and these networks. A failure is not, since it may be mended.
    """
    facts = cuda.identity(gpu.device), precision, [loaded.file.sha256 for loaded in gpu.networks.values()]
    passed = home_folder() / "tried_cards" / hashlib.sha256(repr(facts).encode()).hexdigest()
    if passed.exists():
        return
    job = Job(threads=1)
    runners = gpu.runner(_SHAPE, _HOST_BYTES, job), HostRunner(load_on_cpu(), _HOST_BYTES, 1, job)
    for name, loaded in gpu.networks.items():
        channels = [Block.whole(_tubes()) for _ in loaded.network.inputs]
        found, expected = (runner.apply(name, channels, channels[0].box).values for runner in runners)
        error, size = float(np.linalg.norm(found - expected)), float(np.linalg.norm(expected))
        if not error <= _MOST_ERROR[precision] * size:
            raise DeviceError(
                f"the card computes wrongly: its output of the network {name} differs from the CPU's by "
                f"{error / max(size, 1e-9):.0%}. Update the driver and NVIDIA's libraries"
            )
    with suppress(OSError):  # The trial is then repeated.
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.write_text(repr(facts), "utf-8")


def _tubes() -> Array:
    """Bright, slanting tubes on a noisy ground, between 0 and 1, so that every network has something to find."""
    z, y, x = np.indices(_SHAPE)
    distance = np.hypot(z - 7.5, (y + x / 4) % 20 - 10)
    noise = np.random.default_rng(0).random(_SHAPE)
    return np.asarray(0.8 * (4.5 - distance).clip(0, 1) + 0.2 * noise, np.float32)

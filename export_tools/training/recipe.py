"""A whole training run: EnhVess with SegVess, then ConVess, then the export."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from export_tools.training import objectives
from export_tools.training.batches import Crops, crops_at
from export_tools.training.bundle import WEIGHTS, export_model_set
from export_tools.training.examples import Simulator
from export_tools.training.labelled import Labelled
from export_tools.training.loop import Schedule, optimise
from export_tools.training.networks import Networks
from octa_rt.core.errors import InputError
from octa_rt.inference.model_set import ModelSet
from octa_rt.simulate import VesselNetwork
from octa_rt.version import __version__

_RATE, _NARROWING_RATE, _FINE_TUNING_RATE = 0.0035, 0.002, 0.001
_INT8_SAMPLES = 48
"""Enough crops for the int8 ranges to meet both faint capillaries and wide vessels."""
_FULL_POOL_STEP = 10_000
"""Early steps draw their crops from only a few scans."""


@dataclass(frozen=True)
class Run:
    steps: int
    gap_steps: int
    seed: int
    start: ModelSet | None
    """The set to fine-tune, or None to train from scratch."""
    real_graphs: Sequence[tuple[str, VesselNetwork]]
    """With their files' names."""
    labelled: Sequence[Labelled]
    narrow: bool = False
    """Whether `start`, a set of release 0.2, is first cut down to this release's layers."""

    def origin(self) -> dict[str, object]:
        return {
            "made_by": "octa-rt-export train",
            "seed": self.seed,
            "fine_tuned_from": self.start.name if self.start else None,
            "real_graphs": [name for name, _ in self.real_graphs],
            "labelled_volumes": [volume.name for volume in self.labelled],
            "narrowed": self.narrow,
        }


def _claim(checkpoints: Path, run: Run) -> None:
    """Refuse to resume from another run's checkpoints."""
    start = run.start and [network.files["cpu"].sha256 for network in run.start.networks.values()]
    record, claim = checkpoints / "run.json", run.origin() | {"version": __version__, "start": start}
    if record.exists() and json.loads(record.read_bytes()) != claim:
        raise InputError(
            f"{checkpoints} holds a run with another seed, other data or another version of octa_rt. Repeat that "
            "run's options to resume it, or choose another folder."
        )
    checkpoints.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps(claim), encoding="utf-8")


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """They slow training. The mode must not outlast it: SciPy's KD-tree then crashes on many points at 0."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_denormals_flushed()
def train(
    run: Run, folder: Path, checkpoints: Path, device: str, report: Callable[[str, int, int, float], object]
) -> ModelSet:
    """Train or resume, and write the model set. `report` gets a stage, its steps done and due, and the loss."""
    torch.manual_seed(run.seed)
    networks = Networks.load(run.start.folder / WEIGHTS) if run.start else Networks()
    if run.narrow:
        networks = networks.narrowed()
    _claim(checkpoints, run)
    networks.to(device)
    simulate = Simulator(run.seed, [graph for _, graph in run.real_graphs]).example
    labelled = [volume.example for volume in run.labelled]
    rate = _NARROWING_RATE if run.narrow else _FINE_TUNING_RATE if run.start else _RATE

    optimise(
        torch.nn.ModuleList([networks.enhvess, networks.segvess]),
        partial(objectives.segment, networks, Crops(simulate, labelled, objectives.narrow_spaces)),
        Schedule(run.steps, rate, run.seed),
        checkpoints / "segvess.pt",
        lambda done, loss: report("EnhVess and SegVess", done, run.steps, loss),
    )
    crops = Crops(
        partial(simulate, plasma_gaps=0.5),
        [volume.example for volume in run.labelled if volume.is_complete],  # Strokes show no centrelines.
        lambda example: objectives.segmented(networks, example.scan),
        steps_per_example=20,
    )
    optimise(
        networks.convess,
        partial(objectives.connect, networks, crops),
        Schedule(run.gap_steps, rate, run.seed),
        # Named by the first stage's length, since a longer first stage makes it stale.
        checkpoints / f"convess_after_{run.steps}.pt",
        lambda done, loss: report("ConVess", done, run.gap_steps, loss),
    )
    scans = crops_at(crops.places(_FULL_POOL_STEP, np.random.default_rng(run.seed), _INT8_SAMPLES))[0]
    return export_model_set(
        networks, scans, folder, run.origin() | {"steps": run.steps, "gap_steps": run.gap_steps}
    )

"""The optimisation loop, with checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from export_tools.training.layers import Layer

Objective = Callable[[int, Generator, bool], Tensor]
"""The loss for a step, given its random numbers and whether the learning rate has fallen by half."""

_WARM_UP_STEPS = 50
"""The rate rises over these, while the optimiser's averages are still unsettled."""
_CHECKPOINT_STEPS = 250


@dataclass(frozen=True)
class Schedule:
    """The rate holds steady and then falls to zero, so a run can be lengthened until it starts to fall."""

    steps: int
    rate: float
    seed: int
    falling_share: float = 0.7

    def rate_at(self, step: int) -> float:
        return self.rate * min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / self.steps) / self.falling_share)


def _optimisers(model: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon (Jordan et al. 2024) for matrices, and Adam for the rest."""
    matrices = [p for p in model.parameters() if p.ndim == 2]
    adam = torch.optim.Adam([p for p in model.parameters() if p.ndim != 2])
    if not matrices:
        return [adam]
    return [torch.optim.Muon(matrices, weight_decay=0.03, momentum=0.9, adjust_lr_fn="match_rms_adamw"), adam]


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def optimise(
    model: nn.Module,
    objective: Objective,
    schedule: Schedule,
    checkpoint: Path,
    report: Callable[[int, float], object],
) -> None:
    """Train `model`, from `checkpoint` if that exists. `report` gets the steps done and their recent loss."""
    device, optimisers, done = next(model.parameters()).device, _optimisers(model), 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        done = state["step"]
        for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
    layers, losses = [m for m in model.modules() if isinstance(m, Layer)], []
    for step in range(done, schedule.steps):
        polishing = step >= (1 - schedule.falling_share / 2) * schedule.steps
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_bfloat16(device)):
            loss = objective(step, np.random.default_rng([schedule.seed, 2, step]), polishing)
        model.zero_grad()
        loss.backward()
        for layer in layers:
            layer.symmetrise(gradients=True)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
            optimiser.step()
        for layer in layers:
            layer.symmetrise()
        losses.append(loss.item())
        if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == schedule.steps:
            states = [optimiser.state_dict() for optimiser in optimisers]
            # Renamed into place, so that an interruption cannot leave half a checkpoint.
            partial = checkpoint.with_suffix(".partial")
            torch.save({"step": step + 1, "model": model.state_dict(), "optimisers": states}, partial)
            partial.replace(checkpoint)
            report(step + 1, float(np.mean(losses)))
            losses.clear()

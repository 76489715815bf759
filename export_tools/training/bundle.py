"""Trained networks as a model set."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from export_tools.model_set import Export, Form, write_model_set
from export_tools.training.examples import SPACING_RANGE_UM
from export_tools.training.networks import Network, Networks
from export_tools.training.onnx_export import ALIGNMENT, to_onnx
from octa_rt.inference.model_set import ModelSet

WEIGHTS = "weights.npz"


def _export(network: Network, tile: tuple[int, int, int], memory: float, **masking: Any) -> Export:
    model, halo = to_onnx(network)
    return Export({"cpu": Form(model, tile, memory)}, network.inputs, halo, (ALIGNMENT,) * 3, **masking)


def export_model_set(networks: Networks, folder: Path, origin: Mapping[str, Any]) -> ModelSet:
    """Write the ONNX files and their manifest, and the weights that fine-tuning starts from."""
    folder.mkdir(parents=True, exist_ok=True)
    networks.save(folder / WEIGHTS)
    exports = {
        "enhvess": _export(networks.enhvess, (352, 128, 128), 40),
        "segvess": _export(networks.segvess, (64, 128, 128), 48, threshold=0.5),
        "convess": _export(
            networks.convess,
            (128, 128, 128),
            40,
            threshold=0.5,
            mask_steps=[{"step": "remove_small", "voxels": 50}],
        ),
    }
    return write_model_set(
        folder,
        exports,
        name=folder.resolve().name,
        origin=origin,
        finest_um=[SPACING_RANGE_UM[0]] * 3,
        coarsest_um=[SPACING_RANGE_UM[1]] * 3,
        preprocessing={"method": "tissue_contrast"},
    )

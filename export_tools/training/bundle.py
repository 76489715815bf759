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
_BYTES_PER_VOXEL = 48
_CLEANUP = (
    {"step": "remove_small", "voxels": 50},
    {"step": "remove_noise", "above": 0.75, "voxels": 70, "fraction": 0.01},
)


def _export(network: Network, tile: tuple[int, int, int], **masking: Any) -> Export:
    model, halo = to_onnx(network)
    # A CPU is quickest on tiles that nearly fit its cache, and a GPU on those with the least halo.
    forms = {
        "cpu": Form(model, tile, _BYTES_PER_VOXEL),
        "cuda": Form(model, (512,) * 3, 2 * _BYTES_PER_VOXEL),
    }
    return Export(forms, network.inputs, halo, (ALIGNMENT,) * 3, **masking)


def export_model_set(networks: Networks, folder: Path, origin: Mapping[str, Any]) -> ModelSet:
    """Write the ONNX files and their manifest, and the weights that fine-tuning starts from."""
    folder.mkdir(parents=True, exist_ok=True)
    networks.save(folder / WEIGHTS)
    exports = {
        "enhvess": _export(networks.enhvess, (176, 104, 128)),
        "segvess": _export(networks.segvess, (48, 64, 128), threshold=0.5),
        "convess": _export(networks.convess, (88, 88, 128), threshold=0.4, mask_steps=_CLEANUP),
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

"""Write a model set: the ONNX files and their manifest."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import msgspec
import onnx

from octa_rt.inference.model_set import (
    FORMAT_VERSION,
    MANIFEST,
    PAPER_STAGES,
    ModelSet,
    Patches,
    StageSpec,
    Window,
    load_model_set,
)
from octa_rt.inference.sessions import ort


@dataclass(frozen=True)
class Form:
    """One ONNX form of a network. See `octa_rt.inference.model_set.ModelFile`."""

    model: onnx.ModelProto
    tile: Sequence[int]
    bytes_per_voxel: float
    windows: Sequence[Window] = ()
    patches: Patches | None = None


@dataclass(frozen=True)
class Export:
    """One network. See docs/model-sets.md."""

    forms: Mapping[str, Form]
    """`cpu`, and where they are faster `cuda` and `cpu-fast` (int8). `cuda-fast` (float16) is added."""
    inputs: Sequence[str]
    halo: Sequence[int]
    alignment: Sequence[int]
    threshold: float | None = None
    mask_steps: Sequence[Mapping[str, Any]] = ()
    whole_slices: bool = False
    mirror: bool = True
    halo_cost: float = 1.0
    at_free_ends: bool = False


def write_model_set(
    folder: Path,
    networks: Mapping[str, Export],
    *,
    name: str,
    origin: Mapping[str, Any],
    finest_um: Sequence[float],
    coarsest_um: Sequence[float],
    preprocessing: Mapping[str, Any],
    stages: Sequence[StageSpec] = PAPER_STAGES,
) -> ModelSet:
    """The manifest is written last, so that an interrupted export never passes for a model set."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "origin": origin,
        "spacing_um": {"min": list(finest_um), "max": list(coarsest_um)},
        "preprocessing": preprocessing,
        "stages": msgspec.to_builtins(stages),
        "networks": {key: _write_network(folder, key, network) for key, network in networks.items()},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
    return load_model_set(folder)


def _float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model, computing in float16 between a float32 input and output."""
    converter = import_module(f"{ort.__name__}.transformers.float16")
    half = converter.convert_float_to_float16(model, keep_io_types=True, op_block_list=[])
    # The converter appends its casts, but a standard file lists each node after those that feed it.
    import_module(f"{ort.__name__}.transformers.onnx_model").OnnxModel.graph_topological_sort(half.graph)
    onnx.checker.check_model(half)
    return cast(onnx.ModelProto, half)


def _write_network(folder: Path, name: str, network: Export) -> dict[str, Any]:
    files, on_gpu = {}, network.forms.get("cuda", network.forms["cpu"])
    for device, form in {"cuda-fast": replace(on_gpu, model=_float16(on_gpu.model)), **network.forms}.items():
        file, content = (
            f"{name}.onnx" if device == "cpu" else f"{name}.{device}.onnx",
            form.model.SerializeToString(),
        )
        (folder / file).write_bytes(content)
        files[device] = {
            "file": file,
            "sha256": hashlib.sha256(content).hexdigest(),
            "tile": list(form.tile),
            "bytes_per_voxel": form.bytes_per_voxel,
            **({"windows": msgspec.to_builtins(form.windows)} if form.windows else {}),
            **({"patches": msgspec.to_builtins(form.patches)} if form.patches else {}),
        }
    return {"files": files} | {key: value for key, value in vars(network).items() if key != "forms"}

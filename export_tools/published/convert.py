"""The published networks and their authors' recipe as a model set."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from export_tools.int8 import to_int8
from export_tools.model_set import Export, Form, write_model_set
from export_tools.published import files
from export_tools.published.matlab import read_network
from export_tools.rewrite.fast import fast_model
from export_tools.rewrite.layers import Layer, alignment, margins
from export_tools.rewrite.plain import plain_model
from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.filters.normalise import median_log
from octa_rt.inference.model_set import MANIFEST, load_model_set
from octa_rt.inference.sessions import open_session
from octa_rt.simulate import simulate_scan

_CLOSE = {"step": "close"}
_RECIPE: dict[str, dict[str, Any]] = {
    "enhvess": {"inputs": ["scan"]},
    "segvess": {
        "inputs": ["enhanced"],
        "threshold": 0.5,
        "mask_steps": [_CLOSE, {"step": "smooth", "sigma": 1.0, "above": 0.3}],
    },
    "convess": {
        "inputs": ["scan", "enhanced", "mask"],
        "threshold": 0.3,
        "mask_steps": [{"step": "keep_input"}, _CLOSE, {"step": "remove_small", "voxels": 50}],
    },
}
# A few slices of the widest layer should fit in the processor's cache.
_CPU_TILES = {"enhvess": (128, 176, 176), "segvess": (176, 80, 80), "convess": (128, 176, 176)}
_TOLERANCE = 1e-4
"""How far a rewritten network's output may be from the plain one's: float32's rounding, and no more."""
_INT8_TILE = (64, 80, 80)
"""The int8 form has no loop over depth, so that its tiles must be small to stay near the processor's cache."""
_LEAST_INT8_DICE = 0.98
"""Below this agreement with the exact mask, an int8 form is left out."""
_FAINTEST_CHANNEL = 0.01
"""A channel that stays under this share of the strongest in the samples is not amplified further."""


def convert(source: Path, folder: Path, *, overwrite: bool = False) -> dict[str, float]:
    """Convert the MAT files in `source`. Returns how far each network's fast forms are from its plain one."""
    if missing := [name for name in files.FILES.values() if not (source / name).is_file()]:
        raise InputError(f"{source} lacks {', '.join(missing)}. A retrained network keeps its file's name.")
    hashes = {name: hashlib.sha256((source / name).read_bytes()).hexdigest() for name in files.FILES.values()}
    if (
        not overwrite
        and (folder / MANIFEST).exists()
        and load_model_set(folder).origin.get("sha256") != hashes
    ):
        raise InputError(f"{folder} holds a model set made from other files. Add --overwrite to replace it.")

    exports, errors, samples = {}, {}, {"scan": _sample_scans()}
    for name, recipe in _RECIPE.items():
        path = source / files.FILES[name]
        network = read_network(path)
        if network[0].channels != len(recipe["inputs"]):
            raise InputError(
                f"{path} takes {network[0].channels} channels, but {name} gets {recipe['inputs']}."
            )
        widest = max(layer.channels for layer in network if layer.level == 0)
        forms = {
            "cpu": Form(fast_model(network, looped=True), _CPU_TILES[name], 48 + widest),
            "cuda": Form(fast_model(network, looped=False), (512, 512, 512), 64 + 12 * widest),
        }
        errors[name] = deviation(network, [form.model for form in forms.values()])
        if not errors[name] <= _TOLERANCE:
            raise InputError(f"The fast form of {path} differs from the plain one by {errors[name]:.1e}.")
        if name == "enhvess":
            samples["enhanced"] = _run(plain_model(network), samples["scan"])
        elif name == "segvess" and (quick := _int8_form(network, samples["enhanced"])):
            # The other two are too narrow to gain much from int8.
            forms["cpu-fast"] = Form(quick, _INT8_TILE, 64 + 6 * widest)
        # At least 8, so that the pairs of slices in Winograd's method, and so the rounding, are always the same.
        step = max(alignment(network), 8)
        halo = [margins(network)[network[0]]] * 3
        # These networks take a vessel's mirror image for more vessel, which would brighten the faces by a fifth.
        exports[name] = Export(forms, halo=halo, alignment=[step] * 3, mirror=False, **recipe)

    write_model_set(
        folder,
        exports,
        name="published" if hashes == files.SHA256 else "published (retrained)",
        origin={
            "paper": "Stefan and Lee, Biomedical Optics Express 11, 7325 (2020)",
            "source": f"github.com/{files.REPOSITORY} at {files.COMMIT}"
            if hashes == files.SHA256
            else "own files",
            "sha256": hashes,
        },
        finest_um=(1.5, 1.5, 1.5),
        coarsest_um=(3.0, 1.5, 1.5),
        preprocessing={"method": "median_log", "mean": 0.22, "std": 0.08},
    )
    return errors


def _sample_scans() -> Array:
    """Preprocessed simulated scans, from faint to stark, on which int8's ranges are set."""
    spacing, scans = (1.5, 1.5, 1.5), []
    for seed, std in enumerate((0.06, 0.08, 0.08, 0.1, 0.13, 0.18)):
        scan = simulate_scan((48, 48, 48), spacing, seed).scan
        scans.append(median_log(scan, "linear", Job(1), mean=0.22, std=std)[0])
    return np.stack(scans)[:, None]


def _int8_form(network: list[Layer], volumes: Array) -> onnx.ModelProto | None:
    """None unless its mask is close to the plain form's, on a mirror image of the volumes that set its ranges."""
    halo = margins(network)[network[0]]
    rim = -(-halo // alignment(network)) * alignment(network)
    if 3 * rim > volumes.shape[-1]:  # Too little of the samples would be left to judge by.
        return None
    model = to_int8(
        fast_model(_balanced(network, volumes), looped=False), _trimmed(volumes, rim - halo), diffuse=True
    )
    exact = _run(plain_model(network), volumes[..., ::-1], after=rim) > 0.5
    quick = _run(model, volumes[..., ::-1], before=rim - halo) > 0.5
    return model if 2 * (exact & quick).sum() >= _LEAST_INT8_DICE * (exact.sum() + quick.sum()) else None


def _balanced(network: list[Layer], volumes: Array) -> list[Layer]:
    """The same function, with the channels of each wide ReLU peaking at 1, since in int8 they share one step."""
    copies: dict[Layer, list[Layer]] = {}
    for i, layer in enumerate(network):
        copies[layer] = [replace(layer, inputs=tuple(copies[x][-1] for x in layer.inputs))]
        if layer.kind == "relu" and layer.channels > 2:
            (source,) = layer.inputs
            if source.kind in ("conv", "up") and sum(source in other.inputs for other in network) == 1:
                tops = _run(plain_model(network[: i + 1]), volumes).max(axis=(0, 2, 3, 4))
                tops = np.maximum(tops, _FAINTEST_CHANNEL * tops.max() or 1)
                weight = source.weight / tops.reshape(-1, *[1] * (4 if source.kind == "conv" else 3))
                copies[source] = [replace(copies[source][0], weight=weight, bias=source.bias / tops)]
                relu = replace(layer, inputs=(copies[source][0],))
                copies[layer] = [relu, Layer("affine", (relu,), layer.channels, tops, 0 * tops)]
    return [copy for made in copies.values() for copy in made]


def _trimmed(volumes: Array, cut: int) -> Array:
    return np.ascontiguousarray(volumes[:, :, cut : -cut or None, cut : -cut or None, cut : -cut or None])


def _run(model: onnx.ModelProto, volumes: Array, before: int = 0, after: int = 0) -> Array:
    """The model's output, with so many voxels cut from each face before and after it."""
    session = open_session(model.SerializeToString(), "cpu")
    return _trimmed(session.run(None, {"input": _trimmed(volumes, before)})[0], after)


def deviation(network: list[Layer], fast_forms: list[onnx.ModelProto]) -> float:
    """The largest difference from the plain form, on a noisy volume with bright tubes."""
    step, halo = alignment(network), margins(network)[network[0]]
    rim = -(-halo // step) * step
    shape = [-(-length // step) * step + 2 * rim for length in (24, 16, 32)]
    z, y, x = np.indices(shape)
    tubes = np.exp(-((np.sin(z / 5) ** 2 + np.sin((y + x / 3) / 6) ** 2) * 5))
    noise = np.random.default_rng(0).random((1, network[0].channels, *shape))
    volume = (0.6 * tubes + 0.4 * noise * x / shape[2]).astype(np.float32)
    expected = _run(plain_model(network), volume, after=rim)
    return float(
        np.max([np.abs(_run(model, volume, before=rim - halo) - expected).max() for model in fast_forms])
    )

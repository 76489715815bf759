"""Read a network that MATLAB's Deep Learning Toolbox saved."""

import itertools
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import matio
import numpy as np

from export_tools.rewrite.layers import Layer
from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError

Fields = dict[str, Any]

_SUPPORTED = (
    "Supported are 3D convolutions of odd size that keep the volume's size, 4×4×4 transposed convolutions of "
    "stride 2, 2×2×2 max pooling, batch normalisation, plain and clipped ReLU, dropout, concatenation of "
    "channels and a softmax of two classes. The file does not store a layer's class, so the name of a pooling "
    "layer must contain 'max', and that of a ReLU 'relu'."
)


def read_network(path: Path) -> list[Layer]:
    """The layers of the one SeriesNetwork or DAGNetwork in a MAT file."""
    try:
        variables = matio.load_from_mat(str(path))
    except Exception as error:  # The parser raises whatever a damaged file leads it to.
        raise InputError(f"{path} cannot be read as a MAT file: {error}") from error
    found = [v for v in variables.values() if getattr(v, "classname", "") in ("SeriesNetwork", "DAGNetwork")]
    if len(found) != 1:
        raise InputError(f"{path} should hold one SeriesNetwork or DAGNetwork, but holds {len(found)}.")
    network = _fields(found[0])
    layers = [_fields(layer) for layer in network["Layers"].ravel()]
    if "Connections" in network:
        table = network["Connections"]
        links = [(_text(a), _text(b)) for a, b in zip(table["Source"], table["Destination"], strict=True)]
    else:
        links = list(itertools.pairwise(_text(layer["Name"]) for layer in layers))
    try:
        return build_network(layers, links)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def build_network(layers: list[Fields], links: list[tuple[str, str]]) -> list[Layer]:
    """Layers in running order, from MATLAB's fields and (source, destination) names such as `concat/in2`."""
    fields = {_text(layer["Name"]): layer for layer in layers}
    sources: dict[str, list[str]] = {name: [] for name in fields}
    for source, destination in sorted(links, key=lambda link: (len(link[1]), link[1])):
        sources[destination.partition("/")[0]].append(source.partition("/")[0])
    built: dict[str, Layer] = {}
    network: list[Layer] = []
    for name in TopologicalSorter(sources).static_order():
        inputs = tuple(built[source] for source in sources[name])
        new = _convert(name, fields[name], inputs)
        if new is None:
            raise InputError(f"the layer {name!r} is not supported. {_SUPPORTED}")
        network += new
        built[name] = new[-1] if new else inputs[0]
    if sum(layer.kind == "input" for layer in network) != 1 or (network[-1].channels, network[-1].level) != (
        1,
        0,
    ):
        raise InputError("the network must have one input, and one output channel of the input's size.")
    return network


def _convert(name: str, f: Fields, inputs: tuple[Layer, ...]) -> list[Layer] | None:
    """None for a layer that is not supported. Every layer loads as the same class, so its fields tell its kind."""

    def all_equal(field: str, value: float) -> bool:
        return bool(np.all(f[field] == value))

    channels = sum(source.channels for source in inputs)
    own = f.keys() - {"Version", "Name"}
    if "InputSize" in f and f["InputSize"].size == 4:
        return _input(f)
    if "NumInputs" in f and "Dim" in f and all_equal("Dim", 4):
        return [Layer("concat", inputs, channels)]
    if len(inputs) != 1:
        return None
    if "FilterSize" in f and f["FilterSize"].size == 3:
        size = int(f["FilterSize"].flat[0])
        filters = int(f["NumFilters"].item())
        cubic = all_equal("FilterSize", size)
        if "CroppingSize" in f:
            cropped = _text(f["CroppingMode"]) == "same" or all_equal("CroppingSize", 1)
            if cubic and size == 4 and all_equal("Stride", 2) and cropped and inputs[0].level > 0:
                weight = _values(f["Weights"]).reshape(4, 4, 4, filters, channels).transpose(4, 3, 0, 1, 2)
                return [Layer("up", inputs, filters, weight, _values(f["Bias"]))]
            return None
        padded = _text(f["PaddingMode"]) == "same" or all_equal("PaddingSize", size // 2)
        if cubic and size % 2 and all_equal("Stride", 1) and all_equal("DilationFactor", 1) and padded:
            weight = (
                _values(f["Weights"]).reshape(size, size, size, channels, filters).transpose(4, 3, 0, 1, 2)
            )
            return [Layer("conv", inputs, filters, weight, _values(f["Bias"]))]
    elif "PoolSize" in f:
        # Average pooling has the same fields, so only the name tells them apart.
        halves = f["PoolSize"].size == 3 and all_equal("PoolSize", 2) and all_equal("Stride", 2)
        if halves and all_equal("PaddingSize", 0) and "max" in name.lower():
            return [Layer("pool", inputs, channels)]
    elif "TrainedMean" in f:
        scale = _values(f["Scale"]) / np.sqrt(_values(f["TrainedVariance"]) + f["Epsilon"].item())
        return [
            Layer("affine", inputs, channels, scale, _values(f["Offset"]) - scale * _values(f["TrainedMean"]))
        ]
    elif "Ceiling" in f:
        return [Layer("clip", inputs, channels, ceiling=float(f["Ceiling"].item()))]
    elif "VectorFormat" in f and channels == 2:
        return [Layer("softmax", inputs, 1)]
    elif not own and "relu" in name.lower():  # tanh and sigmoid layers have no fields either.
        return [Layer("relu", inputs, channels)]
    elif own & {"Probability", "ResponseNames", "Classes"}:  # Dropout and the loss act only in training.
        return []
    return None


def _input(f: Fields) -> list[Layer] | None:
    layer = Layer("input", (), int(f["InputSize"].flat[3]))
    if np.size(f.get("Normalization", ())) == 0:
        return [layer]
    normalisation = _fields(f["Normalization"])
    if _text(normalisation["Type"]) != "zerocenter" or "AverageImage" not in normalisation:
        return None
    mean = _values(normalisation["AverageImage"])
    if mean.size not in (1, layer.channels):
        return None
    ones = np.ones(layer.channels)
    return [layer, Layer("affine", (layer,), layer.channels, ones, -mean * ones)]


def _fields(value: Any) -> Fields:
    """The fields of a MATLAB struct, or of an object that saved itself as one."""
    if hasattr(value, "properties"):
        value = value.properties.get("any", value.properties)
    return value if isinstance(value, dict) else {name: value[name].item() for name in value.dtype.names}


def _values(value: Any) -> Array:
    array = _fields(value)["Value"] if value.dtype.names else value
    return np.asarray(array, np.float64).ravel()


def _text(value: Any) -> str:
    return str(np.ravel(value)[0])

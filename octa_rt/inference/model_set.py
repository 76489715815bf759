"""A model set: a folder of ONNX files and the manifest.json that says how to run them."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import platformdirs

from octa_rt.core.errors import InputError

FORMAT_VERSION = 1
LAYOUT = "NCZYX"
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class ModelFile:
    """One form of a network."""

    file: str
    sha256: str
    tile: tuple[int, ...]
    """The largest tile, without its halo, that is worth running at once."""
    bytes_per_voxel: float
    """Working memory for each voxel of a tile, and at `Network.halo_cost` of its halo."""


@dataclass(frozen=True)
class Network:
    inputs: tuple[str, ...]
    """The name of each channel."""
    halo: tuple[int, ...]
    alignment: tuple[int, ...]
    files: Mapping[str, ModelFile]
    """By device: cpu, and perhaps cuda, cpu-fast and cuda-fast."""
    threshold: float | None
    mask_steps: tuple[Mapping[str, Any], ...]
    whole_slices: bool = False
    """A 2D network whose tiles are never cut along y or x, so that it needs no halo."""
    mirror: bool = True
    """Whether the volume is mirrored beyond its faces. Otherwise the faces repeat."""
    halo_cost: float = 1.0
    """The memory and time that a voxel of halo takes, against one of the tile."""

    def file_for(self, device: str, fast: bool) -> ModelFile:
        return next(
            self.files[key] for key in (f"{device}-fast", device, "cpu")[not fast :] if key in self.files
        )


@dataclass(frozen=True)
class ModelSet:
    folder: Path
    name: str
    origin: Mapping[str, Any]
    finest_um: tuple[float, ...]
    coarsest_um: tuple[float, ...]
    preprocessing: Mapping[str, Any]
    networks: Mapping[str, Network]

    def read(self, model: ModelFile) -> bytes:
        path = self.folder / model.file
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"The model {path} cannot be read ({error.strerror}). Restore the model set."
            ) from None
        if hashlib.sha256(content).hexdigest() != model.sha256:
            raise InputError(
                f"The model {path} is damaged: its SHA-256 is not the manifest's. Restore the model set."
            )
        return content


def installed_folder(name: str) -> Path:
    """Where `octa-rt-export` puts a set, so that it is found by name."""
    home = os.environ.get("OCTA_RT_HOME") or platformdirs.user_data_dir("octa_rt", appauthor=False)
    return Path(home) / "models" / name


def load_model_set(models: str | os.PathLike[str]) -> ModelSet:
    """The set that ships or is installed under this name, or the one in this folder."""
    folder = _find(models)
    try:
        return _parse(folder, json.loads((folder / MANIFEST).read_bytes()))
    except KeyError as error:
        raise InputError(f"{folder / MANIFEST} lacks the entry {error}. Restore the model set.") from None
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / MANIFEST} cannot be used: {error}") from None


def _find(models: str | os.PathLike[str]) -> Path:
    places = [Path(models)]
    if isinstance(models, str) and models.isidentifier():
        places = [Path(str(resources.files("exported_models"))) / models, installed_folder(models), *places]
    for folder in places:
        if (folder / MANIFEST).is_file():
            return folder
    if models == "published":
        raise InputError(
            "The published networks are not installed on this computer. Install the `export` extra and run "
            "`octa-rt-export published` once (offline: add `--from DIR` with the authors' three MAT files)."
        )
    raise InputError(f"{models} is not a model set: give bundled, published, or a folder with a {MANIFEST}.")


def _parse(folder: Path, manifest: Mapping[str, Any]) -> ModelSet:
    if manifest["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"it has format {manifest['format_version']!r} and this octa_rt reads {FORMAT_VERSION}. Upgrade octa_rt."
        )
    finest, coarsest = (_triple(manifest["spacing_um"], end, float, 1e-3) for end in ("min", "max"))
    if any(a > b for a, b in zip(finest, coarsest, strict=True)):
        raise ValueError("the least spacing exceeds the greatest.")
    networks = {name: _network(entry) for name, entry in manifest["networks"].items()}
    preprocessing = dict(manifest["preprocessing"])
    return ModelSet(
        folder, str(manifest["name"]), manifest["origin"], finest, coarsest, preprocessing, networks
    )


def _network(entry: Mapping[str, Any]) -> Network:
    if (entry["input_layout"], entry["output_layout"]) != (LAYOUT, LAYOUT):
        raise ValueError(f"the input and output layouts must be {LAYOUT}.")
    files = {device: _file(entry["files"][device]) for device in ("cpu", *entry["files"])}
    threshold = entry.get("threshold")
    return Network(
        tuple(entry["inputs"]),
        _triple(entry, "halo", int, 0),
        _triple(entry, "alignment", int, 1),
        files,
        None if threshold is None else float(threshold),
        tuple(dict(step) for step in entry.get("mask_steps", ())),
        bool(entry.get("whole_slices")),
        bool(entry.get("mirror", True)),
        min(max(0.01, float(entry.get("halo_cost", 1))), 1.0),
    )


def _file(entry: Mapping[str, Any]) -> ModelFile:
    if Path(entry["file"]).name != entry["file"]:
        raise ValueError(f"{entry['file']!r} must be a file in the manifest's own folder.")
    memory = max(float(entry["bytes_per_voxel"]), 8.0)
    return ModelFile(entry["file"], entry["sha256"].lower(), _triple(entry, "tile", int, 1), memory)


def _triple(
    entry: Mapping[str, Any], key: str, kind: type[int] | type[float], least: float
) -> tuple[Any, ...]:
    values = entry[key]
    if len(values) != 3 or not all(isinstance(v, int | kind) and least <= v <= 4096 for v in values):
        raise ValueError(f"{key} must be three numbers from {least} to 4096, not {values!r}.")
    return tuple(kind(value) for value in values)

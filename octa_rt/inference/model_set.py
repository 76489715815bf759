"""A model set: a folder of ONNX files and the manifest.json that says how to run them."""

import hashlib
import json
import os
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs
from msgspec import Meta, Struct

from octa_rt.core.errors import InputError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"

# The upper bounds are far above any real value, and keep a slip of the hand from filling the memory.
_Positive = Annotated[float, Meta(gt=0, lt=1e6)]
_Length = Annotated[float, Meta(ge=1e-3, le=4096)]
_Margin = Annotated[int, Meta(ge=0, le=4096)]
_Size = Annotated[int, Meta(ge=1, le=4096)]
_Voxels = Annotated[int, Meta(gt=0, lt=1_000_000)]


class _Preprocessing(Struct, frozen=True, tag_field="method", forbid_unknown_fields=True):
    """How a scan becomes the networks' input."""


class TissueContrast(_Preprocessing, frozen=True, tag="tissue_contrast"):
    """See `filters.contrast`."""


class MedianLog(_Preprocessing, frozen=True, tag="median_log"):
    mean: _Positive
    std: _Positive


class RetinaBrightness(_Preprocessing, frozen=True, tag="retina"):
    """`segment.retina.brightness.stretched`, which the networks of release 0.2 expect."""


class RetinaGamma(_Preprocessing, frozen=True, tag="retina_gamma"):
    """`segment.retina.brightness.normalised`."""


class _MaskStep(Struct, frozen=True, tag_field="step", forbid_unknown_fields=True):
    """A clean-up of a network's mask. Lengths count the networks' voxels."""


class KeepInput(_MaskStep, frozen=True, tag="keep_input"):
    """Add the mask of the stages before."""


class Close(_MaskStep, frozen=True, tag="close"):
    """Close with a 3×3×3 cube."""


class Smooth(_MaskStep, frozen=True, tag="smooth"):
    sigma: _Positive
    above: _Positive


class RemoveSmall(_MaskStep, frozen=True, tag="remove_small"):
    voxels: _Voxels


class RemoveNoise(_MaskStep, frozen=True, tag="remove_noise"):
    above: _Positive
    voxels: _Voxels
    fraction: _Positive


MaskStep = KeepInput | Close | Smooth | RemoveSmall | RemoveNoise


class Window(Struct, frozen=True):
    """What one input of a rolling form is given around a slab. Lengths count voxels."""

    halo: Annotated[tuple[_Margin, ...], Meta(min_length=3, max_length=3)]
    overlap: _Margin
    """A slab that follows another gets only so many of the slices that the other had."""
    pool: _Size = 1
    """It takes the means of cubes with this edge."""


class Patches(Struct, frozen=True):
    """What a form that runs only near vessels is given. Lengths count voxels."""

    cell: tuple[_Size, _Size, _Size]
    """A patch is a run of these along x."""
    halo: tuple[_Margin, _Margin, _Margin]
    floor: float
    """The mask is empty wherever the network's last input is no higher than this."""


class ModelFile(Struct, frozen=True):
    """One form of a network."""

    file: str
    sha256: str
    tile: tuple[_Size, _Size, _Size]
    """The largest tile, without its halo, that is worth running at once."""
    bytes_per_voxel: _Positive
    """Working memory for each voxel of a tile, and at `NetworkSpec.halo_cost` of its halo."""
    windows: tuple[Window, ...] = ()
    """A form that has these rolls: it goes down a column in slabs as thick as `tile`, and keeps what they share."""
    patches: Patches | None = None
    """A form that has these takes many small patches side by side along x, and gives nothing of its halo."""

    def __post_init__(self) -> None:
        if Path(self.file).name != self.file:
            raise ValueError(f"{self.file!r} must be a file in the manifest's own folder")


class NetworkSpec(Struct, frozen=True):
    """What the manifest says of one network."""

    inputs: Annotated[tuple[str, ...], Meta(min_length=1)]
    """The name of each channel."""
    halo: tuple[_Margin, _Margin, _Margin]
    alignment: tuple[_Size, _Size, _Size]
    files: dict[str, ModelFile]
    """By device: cpu, and perhaps cpu-exact, cpu-fast, cuda and cuda-fast."""
    threshold: float | None = None
    mask_steps: tuple[MaskStep, ...] = ()
    whole_slices: bool = False
    """A 2D network whose tiles are never cut along y or x, so that it needs no halo."""
    mirror: bool = True
    """Whether the volume is mirrored beyond its faces. Otherwise the faces repeat."""
    halo_cost: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """The memory and time that a voxel of halo takes, against one of the tile."""
    at_free_ends: bool = False
    """Whether it runs only around the free ends of the mask, and may only join them to other vessels."""
    input_layout: Literal["NCZYX"] = "NCZYX"
    output_layout: Literal["NCZYX"] = "NCZYX"

    def file_for(self, device: str, fast: bool) -> ModelFile:
        keys = f"{device}-fast", f"{device}-exact", device, "cpu"
        return next(self.files[key] for key in keys[not fast :] if key in self.files)


class StageSpec(Struct, frozen=True):
    """A network, and the name by which later stages know its output."""

    network: str
    output: str


class SpacingRange(Struct, frozen=True):
    min: tuple[_Length, _Length, _Length]
    max: tuple[_Length, _Length, _Length]


PAPER_STAGES = (StageSpec("enhvess", "enhanced"), StageSpec("segvess", "mask"), StageSpec("convess", "mask"))
"""Stefan and Lee's three. They are what format 1, which has no list of stages, means."""


class ModelSet(Struct, frozen=True):
    """The entries of a manifest, and its folder."""

    folder: Path
    name: str
    origin: dict[str, Any]
    spacing_um: SpacingRange
    preprocessing: TissueContrast | MedianLog | RetinaBrightness | RetinaGamma
    networks: dict[str, NetworkSpec]
    stages: tuple[StageSpec, ...] = PAPER_STAGES

    def __post_init__(self) -> None:
        if any(a > b for a, b in zip(self.spacing_um.min, self.spacing_um.max, strict=True)):
            raise ValueError("the least spacing exceeds the greatest")
        if not all("cpu" in network.files for network in self.networks.values()):
            raise ValueError("each network needs a file for the cpu")

    def read(self, model: ModelFile) -> bytes:
        path = self.folder / model.file
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"The model {path} cannot be read ({error.strerror}). Restore the model set."
            ) from None
        if hashlib.sha256(content).hexdigest() != model.sha256.lower():
            raise InputError(
                f"The model {path} is damaged: its SHA-256 is not the manifest's. Restore the model set."
            )
        return content


def home_folder() -> Path:
    """Where octa_rt keeps what belongs to this user and computer."""
    return Path(os.environ.get("OCTA_RT_HOME") or platformdirs.user_data_dir("octa_rt", appauthor=False))


def installed_folder(name: str) -> Path:
    """Where `octa-rt-export` puts a set, so that it is found by name."""
    return home_folder() / "models" / name


def load_model_set(models: str | os.PathLike[str]) -> ModelSet:
    """The set that ships or is installed under this name, or the one in this folder."""
    folder = _find(models)
    try:
        entries = msgspec.convert(json.loads((folder / MANIFEST).read_bytes()), dict[str, Any])
        if (version := entries.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"it has format {version!r} and this octa_rt reads up to {FORMAT_VERSION}. Upgrade octa_rt"
            )
        return msgspec.convert(entries | {"folder": folder}, ModelSet, strict=False)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{folder / MANIFEST} cannot be used: {error}.") from None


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

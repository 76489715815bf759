"""Labelled en-face images, from the folders in which their data sets come."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from octa_rt.core.arrays import Array
from octa_rt.core.errors import InputError
from octa_rt.segment.retina.brightness import stretched

OCTA500_IMAGES = "ProjectionMaps/OCTA(ILM_OPL)"
_OCTA500_LABELS = {"large": ("GT_LargeVessel",), "all": ("GT_LargeVessel", "GT_Capillary")}


@dataclass(frozen=True)
class Labelled:
    image: Array
    """(y, x), between 0 and 1."""
    label: Array
    """(y, x), the share of each pixel that is vessel."""


def read_pairs(images: Path, labels: Sequence[Path]) -> list[Labelled]:
    """Each picture in `images`, with the union of its namesakes in `labels`, which may have finer pixels."""
    pairs = []
    for path in sorted([*images.glob("*.png"), *images.glob("*.bmp")]):
        image = _grey(path)
        shares = [_grey(folder / path.name).resize(image.size, Image.Resampling.BOX) for folder in labels]
        label = np.max([np.asarray(share) for share in shares], axis=0).astype(np.float32)
        pairs.append(Labelled(stretched(np.asarray(image)), label / max(label.max(), 1)))
    if not pairs:
        raise InputError(f"There are no PNG or BMP images in {images}.")
    return pairs


def rossa(folder: Path, part: str) -> list[Labelled]:
    return read_pairs(folder / part / "image", [folder / part / "label"])


def synthetic_retina(folder: Path) -> list[Labelled]:
    return read_pairs(folder / "images", [folder / "labels"])


def octa500(folder: Path, vessels: str) -> list[Labelled]:
    """The eyes in `folder`, which is OCTA_3M, OCTA_6M or the folder that holds them."""
    subsets = [path for path in (folder, *sorted(folder.glob("*"))) if (path / OCTA500_IMAGES).is_dir()]
    if not subsets:
        raise InputError(f"{folder} is not OCTA-500: neither it nor a folder in it has {OCTA500_IMAGES}.")
    return [
        pair
        for subset in subsets
        for pair in read_pairs(subset / OCTA500_IMAGES, [subset / name for name in _OCTA500_LABELS[vessels]])
    ]


def _grey(path: Path) -> Image.Image:
    try:
        with Image.open(path) as picture:
            return picture.convert("L")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from None

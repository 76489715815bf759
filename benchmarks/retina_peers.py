"""The classical methods of the paper's Table 2, and its scores. Images are (y, x), between 0 and 1."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage, signal
from skimage import filters
from skimage.morphology import disk, skeletonize

from benchmarks.accuracy_metrics import dice
from octa_rt.core.arrays import Array

_SCALES = {"all": (0.75, 1, 1.5), "large": (1, 1.5, 2, 3)}
"""In pixels, for each kind of vessel."""


def _otsu(response: Array) -> Array:
    return np.asarray(response > filters.threshold_otsu(response))


def _gabor(image: Array, scales: tuple[float, ...]) -> Array:
    """The strongest response of even Gabor kernels in eight directions, after Soares et al. 2006."""
    responses, padded = [], np.pad(image, 32, "reflect")
    for sigma in scales:
        for angle in np.arange(8) * np.pi / 8:
            kernel = filters.gabor_kernel(0.22 / sigma, angle, sigma_x=sigma, sigma_y=2 * sigma).real
            responses.append(signal.fftconvolve(padded, kernel - kernel.mean(), "same")[32:-32, 32:-32])
    return np.asarray(np.max(responses, axis=0))


def _local(image: Array, _: tuple[float, ...]) -> Array:
    """Brighter than the surroundings, except where those are dark, as in the FAZ."""
    around = ndimage.gaussian_filter(image, 2.5)
    return np.asarray((ndimage.gaussian_filter(image, 0.5) > around) & (around > 0.13))


_PEERS: dict[str, Callable[[Array, tuple[float, ...]], Array]] = {
    "Otsu": lambda image, _: _otsu(image),
    "Frangi, then Otsu": lambda image, scales: _otsu(filters.frangi(image, scales, black_ridges=False)),
    "Gabor, then Otsu": lambda image, scales: _otsu(_gabor(image, scales)),
    "Sato's ridge filter (stands in for SCIRD-TS), then Otsu": lambda image, scales: _otsu(
        filters.sato(image, scales, black_ridges=False)
    ),
    "Local threshold": _local,
}


def peer_masks(image: Array, vessels: str) -> dict[str, Array]:
    return {name: method(image, _SCALES[vessels]) for name, method in _PEERS.items()}


def cal(mask: Array, truth: Array) -> float:
    """Connectivity × area × length (Gegúndez-Arias et al. 2012), with a disc of radius 2 as the tolerance.

    Components are 8-connected. The length term is the share of both skeletons that lies near the other mask.
    """
    if not (mask.any() and truth.any()):
        return float(mask.any() == truth.any())
    near_mask, near_truth = (ndimage.binary_dilation(m, disk(2)) for m in (mask, truth))
    lines, true_lines = skeletonize(mask), skeletonize(truth)
    pieces, true_pieces = (ndimage.label(m, np.ones((3, 3)))[1] for m in (mask, truth))
    connectivity = 1 - min(1, abs(pieces - true_pieces) / truth.sum())
    area = ((near_mask & truth) | (mask & near_truth)).sum() / (mask | truth).sum()
    length = ((lines & near_truth) | (near_mask & true_lines)).sum() / (lines | true_lines).sum()
    return float(connectivity * area * length)


def scores(mask: Array, truth: Array) -> dict[str, float]:
    overlap = dice(mask, truth)
    return {
        "Dice": overlap,
        "IoU": overlap / (2 - overlap),
        "Accuracy": float(np.mean(mask == truth)),
        "CAL": cal(mask, truth),
    }

"""The classical filters and thresholds of Stefan and Lee's comparison, with their sizes in voxels."""

from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage
from skimage import filters

from benchmarks.accuracy_metrics import auc, dice
from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.filters.components import remove_small

_RADII = (0.5, 1.0, 1.5, 2.0, 2.5)


def hessian(scan: Array, sigmas: tuple[float, ...] = _RADII) -> Array:
    """Frangi et al. (MICCAI 1998), by scikit-image."""
    return np.asarray(filters.frangi(scan, sigmas=sigmas, black_ridges=False))


def _rods() -> list[Array]:
    """Rods 2 voxels wide and 11 long, in the 13 directions of a voxel's neighbours."""
    offsets = np.moveaxis(np.mgrid[-5:6, -5:6, -5:6], 0, -1)
    rods = []
    for direction in np.argwhere(np.ones((3, 3, 3)))[:13] - 1:
        along = offsets @ direction / np.linalg.norm(direction)
        rods.append(((offsets**2).sum(-1) - along**2 <= 1.001) & (np.abs(along) <= 5.5))
    return rods


def rod(scan: Array) -> Array:
    """The greatest mean along a rod (Tsai et al., J. Neurosci. 2009)."""
    return np.asarray(np.max([ndimage.correlate(scan, shape / shape.sum()) for shape in _rods()], axis=0))


def top_hat(scan: Array) -> Array:
    """The top-hat by rods: the greatest opening less the least, which keeps what only some rods fit into."""
    return np.asarray(np.ptp([ndimage.grey_opening(scan, footprint=shape) for shape in _rods()], axis=0))


def oriented_flux(scan: Array) -> Array:
    """Optimally oriented flux (Law and Chung, ECCV 2008): the two strongest inward fluxes through a sphere."""
    padded = np.pad(scan, 8, mode="symmetric")
    spectrum, axes = fft.rfftn(padded), [*map(fft.fftfreq, padded.shape[:2]), fft.rfftfreq(padded.shape[2])]
    k = np.meshgrid(*(2 * np.pi * axis for axis in axes), indexing="ij", sparse=True)
    norm = np.sqrt(sum(component**2 for component in k)) + 1e-9
    best = np.zeros_like(scan)
    for radius in _RADII:
        ball = (np.sin(norm * radius) - norm * radius * np.cos(norm * radius)) / norm**3 / radius**2
        smoothed = spectrum * ball * np.exp(-(norm**2) / 2)
        flux = np.zeros((*scan.shape, 3, 3), np.float32)
        for i, j in zip(*np.tril_indices(3), strict=True):
            flux[..., i, j] = fft.irfftn(smoothed * k[i] * k[j], padded.shape)[8:-8, 8:-8, 8:-8]
        inward = np.linalg.eigvalsh(flux)[..., 1:].clip(0)
        best = np.maximum(best, np.sqrt(inward.prod(-1)))
    return best


FILTERS: dict[str, Callable[[Array], Array]] = {
    "Hessian": hessian,
    "Rod": rod,
    "Top-hat": top_hat,
    "Oriented flux": oriented_flux,
}


def best_threshold(score: Array, truth: Array) -> Array:
    """The tidied mask at the threshold that the truth shows to be best, which no user could know."""
    levels = np.quantile(score, np.linspace(0.5, 0.995, 60))
    mask = remove_small(score > max(levels, key=lambda level: dice(score > level, truth)), 10, Job(1))
    return np.asarray(ndimage.gaussian_filter(mask.astype(np.float32), 0.7) > 0.5)


def adaptive_score(scan: Array, truth: Array) -> Array:
    """The scan less its local mean, over the neighbourhood that gives the best AUC."""
    scores = (scan - ndimage.uniform_filter(scan, size) for size in (9, 17, 33, 65))
    return np.asarray(max(scores, key=lambda score: auc(score, truth)))


def otsu(image: Array) -> Array:
    return np.asarray(image > filters.threshold_otsu(image))

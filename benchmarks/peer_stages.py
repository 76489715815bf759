"""Everything but the networks, with SciPy, scikit-image and skan. No library recentres, so that stage is absent."""

import warnings
from contextlib import suppress

import numpy as np
import skan
from scipy import ndimage, optimize
from skimage.morphology import skeletonize

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.measure.gaussian import sample_sections
from octa_rt.measure.network import centrelines_of
from octa_rt.measure.tissue import Tissue
from octa_rt.results.result import Result

_FITS_TIMED = 2000


def time_stages(scan: Array, result: Result) -> dict[str, float]:
    """Seconds by stage, on the scan and on the mask, enhanced volume and cross-sections of our `result`."""
    job, cube, mask = Job(), np.ones((3, 3, 3), bool), result.mask
    with job.stage("median"):
        filtered = ndimage.median_filter(scan, 3)
    with job.stage("logarithm and rescaling"):
        filtered = np.log(filtered)
        filtered = (filtered - filtered.min()) / np.ptp(filtered)
    del filtered
    with job.stage("closings"):
        for _ in range(2):
            ndimage.binary_closing(mask, cube)
    with job.stage("Gaussian and threshold"):
        np.greater(ndimage.gaussian_filter(mask, 1, output=np.float32, truncate=2), 0.3)
    with job.stage("small components"):
        labels = ndimage.label(mask, cube)[0]
        (np.bincount(labels.ravel()) >= 50).take(labels)
    del labels
    with job.stage("thinning"):
        skeleton = skeletonize(mask)
    skan.summarize(skan.Skeleton(np.pad(np.ones((1, 1, 5), bool), 1)), separator="_")  # Compiles its kernels.
    with job.stage("graph"):
        skan.summarize(skan.Skeleton(skeleton, spacing=result.summary["spacing_um"]), separator="_")
    sections = fitted_sections(result)
    timed = sections[:: max(len(sections) // _FITS_TIMED, 1)]
    with job.stage("fits"), warnings.catch_warnings(action="ignore"):
        for section in timed:
            _fit(section)
    job.timings_s["fits"] *= len(sections) / len(timed)
    return job.timings_s


def fitted_sections(result: Result) -> Array:
    """The very cross-sections that our run fitted."""
    assert result.enhanced is not None
    spacing = result.summary["spacing_um"]
    lines = centrelines_of(result.graph, Tissue(result.region, spacing))
    at = lines.values["measured"]
    places = lines.points[at], lines.tangents[at], lines.values["radius_um"][at]
    return sample_sections(result.enhanced, np.array(spacing), *places)[0]


def _gaussian(grid: Array, height: float, floor: float, i: float, j: float, si: float, sj: float) -> Array:
    return np.asarray(height * np.exp(-0.5 * (((grid[0] - i) / si) ** 2 + ((grid[1] - j) / sj) ** 2)) + floor)


def _fit(section: Array) -> None:
    centre = (len(section) - 1) / 2
    guess = (np.ptp(section), section.min(), centre, centre, centre / 2, centre / 2)
    with suppress(RuntimeError, ValueError):  # It gives up on some, as we do.
        optimize.curve_fit(
            _gaussian, np.indices(section.shape).reshape(2, -1), section.ravel(), guess, maxfev=200
        )

"""Find the inner retina in an OCT volume or in the angiogram itself.

Both show the same bands from the top down: the dark vitreous, the bright inner retina with a dip at the inner
nuclear layer, the dark outer nuclear layer (ONL), and the bright outer band of photoreceptors, pigment
epithelium and choriocapillaris. The search runs on cells of several A-lines, in which the speckle averages out.
"""

import numpy as np

from octa_rt.core.arrays import Array, Spacing
from octa_rt.core.errors import InputError
from octa_rt.core.job import Job
from octa_rt.filters.components import remove_small
from octa_rt.filters.resample import resample
from octa_rt.filters.scale import looks_logarithmic
from octa_rt.segment.retina.layers import MOST_LEFT_OUT, Layers, band_mean
from octa_rt.segment.retina.surfaces import best_surface

_CELL_UM, _STEP_UM = 90.0, 6.0
"""A cell's width, over which a layer hardly bends, and its depth, a fraction of the thinnest layer."""
_VITREOUS_STEPS = 10
"""They are put on top of the scan, so that a surface which is cut off still has its edge."""
_THINNEST_UM, _THICKEST_UM = 180.0, 1000.0
"""From the ILM to the outer band: in the foveal pit, and in severe oedema."""
_INL_AND_OPL_UM = 60.0
"""Their usual thickness together, which places the IPL where its edge does not show."""
_BANDS_UM = 300.0
"""The bright bands together are thicker than this."""
_BAND_REACH_UM = 20.0
"""The outer band's brightness is sampled this far to either side of its middle, and the ONL's half as far."""
_LONGEST_LAG_UM = 25.0
"""The flow ends at most this far under the OCT's OPL. Beyond lies the ONL, with only tails in it."""
_PATCH_UM2 = 60_000.0
"""A smaller patch is a dark spot among A-lines that show the layers, or a chance find among those that do not."""
_LEAST_CONTRAST = 0.2
"""An A-line with less than this share of the usual contrast shows no retina."""
_LEAST_THICKNESS = 0.8
"""With less than this share of the usual thickness above the outer band, the inner retina has left the scan."""
_MOSTLY_INSIDE = 0.9
"""If fewer A-lines than this share lie within the depth range, a refusal names that as its cause."""
_BLINK_ENERGY = 0.1
"""A B-scan with less than this share of the usual energy is a blink, and says nothing of the eye's position."""
_JUMP_GAIN, _JUMP_CORRELATION = 1.005, 0.6
"""A jump must match a B-scan to the last by this factor better than none, and this well: speckle does neither."""
_MID_GREY, _DARKEST_BAND = 0.45, 0.03
"""The level to which the dimmer bands are raised, and the lowest from which they are, so that noise stays dark."""
_SHADOW_FLOOR = 0.3
"""A cell's peak counts as at least this share of the usual one, so that a shadow's noise does not become a band."""
_STIFF_PER_UM, _SUPPLE_PER_UM = 0.006, 0.0035
"""The cost in levels of a step between neighbouring cells: for the featureless ONL, and for surfaces with an edge."""
_RIVAL_WEIGHT = 0.7
"""How much the brightness around an edge counts beside the edge itself: enough to choose between two alike."""
_BLINK_WINDOW_UM = 110.0
"""Half the stretch of a B-scan over which contrast is judged: wider than a large vessel's shadow."""
_BAND_OVER_NOISE, _BAND_OVER_USUAL = 0.4, 0.02
"""In a retina both bright bands exceed the ONL by these shares of the noise and of the usual contrast."""
_UPRIGHT = 0.8
"""The outer band has at least this share of the inner retina's contrast, unless the scan is upside down."""


def find_layers(flow: Array, oct: Array | None, spacing_um: Spacing, job: Job) -> Layers:
    """The layers of a (z, y, x) angiogram, from its OCT if there is one. Refuses if too few A-lines show them."""
    volume, is_oct = (flow, False) if oct is None else (oct, True)
    cells, jumps = _cells(volume, spacing_um, job)
    if is_oct and (usual := np.median(cells)) > 0 and not looks_logarithmic(volume):
        cells = np.log1p(cells.clip(0) / usual)  # Linear intensities, in which the OPL hardly shows.
    step_um = spacing_um[0] * len(volume) / cells.shape[2]
    surfaces = _search(_Profiles(_levels(cells, step_um), step_um), job)
    surfaces = (_on_lines(surfaces, volume.shape[1:]) - _VITREOUS_STEPS) * step_um / spacing_um[0] + jumps[
        :, None
    ]
    ilm, ipl, opl, onl, outer = surfaces
    if is_oct:
        lag = _flow_lag(flow, opl, spacing_um[0])
        ipl, opl = ipl + lag, opl + lag

    reach = _BAND_REACH_UM / spacing_um[0]
    bands = ((ilm, opl), (onl - reach / 2, onl + reach / 2), (outer - reach, outer + reach))
    inner, dark, bright = (band_mean(volume, *band) for band in bands)
    # Where the inner retina has left the scan altogether, the top of the outer band passes for the ILM.
    room = max(_LEAST_THICKNESS * np.median(outer - ilm), _THINNEST_UM / spacing_um[0])
    inside = (ilm > 0.5 * step_um / spacing_um[0]) & (outer > room) & (onl < len(volume))
    found = inside & _shows_retina(inner, dark, bright, spacing_um)
    least = round(_PATCH_UM2 / (spacing_um[1] * spacing_um[2]))
    found = (
        ~remove_small(~remove_small(found[None], least, job), least, job)[0]
        & inside
        & (found | (bright != 0))
    )
    layers = Layers.where(found, np.stack([ilm, ipl, opl]), "OCT" if is_oct else "angiogram")
    if layers.left_out > MOST_LEFT_OUT:
        cause = (
            "it leaves the scan's depth range" if inside.mean() < _MOSTLY_INSIDE else "its bands do not show"
        )
        raise InputError(
            f"The retina was not found in {layers.left_out:.0%} of the A-lines of the {layers.source}, and at most "
            f"{MOST_LEFT_OUT:.0%} may be left out: {cause}. Check --axes and --spacing, and that depth runs from "
            f"the vitreous to the choroid. Or give {'' if is_oct else 'the OCT volume with --oct, or '}the layers "
            "with --layers."
        )
    return layers


def _cells(volume: Array, spacing_um: Spacing, job: Job) -> tuple[Array, Array]:
    """The (y, x, z) means of the cells, once each B-scan's axial jump is undone, and those jumps in voxels."""
    sizes = zip(volume.shape, spacing_um, (_STEP_UM, _CELL_UM, _CELL_UM), strict=True)
    nz, ny, nx = (int(np.clip(round(n * step / cell), min(n, 4), n)) for n, step, cell in sizes)
    rows = resample(volume, (nz, volume.shape[1], nx), job, average=True)
    jumps = _jumps(rows)
    for y in np.flatnonzero(jumps):
        rows[:, y] = rows[(np.arange(nz) + jumps[y]).clip(0, nz - 1), y]
    cells = resample(rows, (nz, ny, nx), job, average=True)
    return np.ascontiguousarray(cells.transpose(1, 2, 0)), jumps * len(volume) / nz


def _jumps(rows: Array) -> Array:
    """How far each B-scan of a (z, y, x) volume lies under the others, as when the eye has moved."""
    from scipy import fft

    strips = rows[..., :: max(rows.shape[2] // 16, 1)]
    strips = strips - strips.mean(0)
    energy = np.square(strips).sum((0, 2))
    lit = np.flatnonzero(energy > _BLINK_ENERGY * np.median(energy))
    length, steps = fft.next_fast_len(len(rows) * 3 // 2), np.zeros(len(energy), int)
    spectra = fft.rfft(strips[:, lit], length, axis=0)
    matches = fft.irfft((spectra[:, 1:] * spectra[:, :-1].conj()).sum(2), length, axis=0)
    clear = matches.max(0) > np.maximum(
        _JUMP_GAIN * matches[0], _JUMP_CORRELATION * np.sqrt(energy[lit[1:]] * energy[lit[:-1]])
    )
    steps[lit[1:]] = clear * ((matches.argmax(0) + length // 2) % length - length // 2)
    jumps = np.cumsum(steps)
    return np.asarray(jumps - int(np.median(jumps)))


def _levels(cells: Array, step_um: float) -> Array:
    """0 for noise, 1 for a cell's brightest band and about a half for the inner retina, with vitreous on top."""
    from scipy import ndimage

    sample = cells[::2, ::2]
    filled = ndimage.minimum_filter1d(sample != 0, 7)  # Zeros may be padding.
    if not filled.any():
        return np.zeros((*cells.shape[:2], cells.shape[2] + _VITREOUS_STEPS), np.float32)
    # A dark part of each cell, but not the darkest, which may be half padding.
    order = np.where(filled, ndimage.uniform_filter1d(sample, 5), np.inf).argsort(2)
    darkest = np.take_along_axis(order, filled.sum(2, keepdims=True) // 12, 2)
    around = np.take_along_axis(sample, (darkest + np.arange(-3, 4)).clip(0, cells.shape[2] - 1), 2)[
        filled.any(2)
    ]
    noise = np.median(np.abs(np.diff(around, 2)).mean(1)) / 2
    signal = np.maximum(cells - np.float32(np.median(around) + noise), 0)
    peaks = signal.max(2, keepdims=True)
    peaks = np.maximum(peaks, max(_SHADOW_FLOOR * np.quantile(peaks, 0.75), 1e-30))
    # Whatever scale the values have, a power brings the dimmer bands to mid-grey. The offset spares the noise.
    dimmer = np.median(
        np.sort((signal / peaks)[::2, ::2])[..., -min(round(_BANDS_UM / step_um), cells.shape[2] // 2 + 1)]
    )
    power = np.float32(np.log(_MID_GREY) / np.log(np.clip(dimmer, _DARKEST_BAND, _MID_GREY)))
    offset = np.float32(min(2 * noise / np.median(peaks), 1))
    levels = ((signal / peaks + offset) ** power - offset**power) / ((1 + offset) ** power - offset**power)
    return np.pad(levels, ((0, 0), (0, 0), (_VITREOUS_STEPS, 0)))


class _Profiles:
    """(y, x, z) levels, and scores made from them. Distances are in µm, downwards from the top of each step."""

    def __init__(self, levels: Array, step_um: float) -> None:
        self.step_um, self.z = step_um, np.arange(levels.shape[2])
        self._sums = np.cumsum(np.pad(levels, ((0, 0), (0, 0), (1, 0))), axis=2)

    def steps(self, um: float) -> int:
        return max(round(abs(um) / self.step_um), 1) * int(np.sign(um))

    def reach(self, start_um: float, stop_um: float) -> range:
        return range(self.steps(start_um), self.steps(stop_um))

    def shifted(self, values: Array, um: float) -> Array:
        return values.take(self.z + self.steps(um), axis=2, mode="clip")

    def mean(self, start_um: float, stop_um: float) -> Array:
        total = self.shifted(self._sums, stop_um) - self.shifted(self._sums, start_um)
        return np.asarray(total / len(self.reach(start_um, stop_um)))

    def outside(self, top: Array, bottom: Array) -> Array:
        """A penalty for leaving the space between two surfaces."""
        excess = np.maximum(top[..., None] - self.z, self.z - bottom[..., None])
        return np.asarray(0.3 * excess.clip(0, 5), np.float32)


def _brightest_below(values: Array) -> Array:
    return np.maximum.accumulate(values[..., ::-1], 2)[..., ::-1]


def _search(p: _Profiles, job: Job) -> Array:
    """(5, y, x) in steps from the top of the levels: ILM, IPL, OPL, the darkest of the ONL, and the outer band.

    Each score draws the anatomy: `p.mean(a, b)` is the brightness from a to b µm under a candidate depth.
    """
    from scipy import ndimage

    stiff, supple = _STIFF_PER_UM * p.step_um, _SUPPLE_PER_UM * p.step_um
    # The outer band is the bright one with the rest of the retina above it, and nothing bright far below.
    band = p.mean(-30, 30)
    far_below = p.shifted(_brightest_below(band), 250)
    outer = best_surface(band + _RIVAL_WEIGHT * np.minimum(p.mean(-260, -60), 0.5) - 0.5 * far_below, supple)
    frame = ndimage.gaussian_filter(outer, 1.0, mode="nearest")
    job.check()

    # The ILM is a rise with nothing bright above it. Thin lines far above are the scanner's own.
    near = ndimage.maximum_filter1d(p.mean(-12, 12), 2 * p.steps(50) + 1, origin=p.steps(50), mode="constant")
    above = np.maximum(p.shifted(near, -18), p.shifted(np.maximum.accumulate(band, 2), -100))
    ilm = best_surface(
        p.mean(0, 24) - p.mean(-24, 0) - _RIVAL_WEIGHT * above, supple, frame, p.reach(-_THICKEST_UM, -110)
    )
    job.check()

    reach = p.reach(-_THICKEST_UM, -30)
    onl = best_surface(-p.mean(-24, 24) - p.outside(ilm + 0.3 * (frame - ilm), frame), stiff, frame, reach)
    # The OPL is the last fall before the ONL.
    fall, still_to_come = (
        p.mean(-18, 0) - p.mean(0, 18),
        _brightest_below(p.mean(6, 24) * (p.z <= onl[..., None])),
    )
    opl = best_surface(
        fall - _RIVAL_WEIGHT * still_to_come - p.outside(ilm + p.steps(18), onl), supple, frame, reach
    )
    job.check()

    # Towards the fovea all inner layers thin out together.
    opl = np.maximum(opl, ilm + p.steps(18))
    usual = opl - np.minimum(_INL_AND_OPL_UM / p.step_um, 0.5 * (opl - ilm))
    unusual = np.square((p.z - usual[..., None]) * p.step_um / 25, dtype=np.float32)
    ipl = best_surface(np.minimum(fall, 0.2) - 0.15 * unusual, supple, usual, p.reach(-60, 36))
    return np.stack([ilm, ipl.clip(ilm, opl), opl, onl, outer])


def _flow_lag(flow: Array, opl: Array, depth_um: float) -> int:
    """By how many voxels the flow ends under the OCT's OPL. Blood shows a little deeper than it lies."""
    reach = max(round(10 / depth_um), 1)
    offsets = np.arange(-reach, round(_LONGEST_LAG_UM / depth_um) + reach)
    depths = np.add.outer(offsets, np.rint(opl[::4, ::4]).astype(int)).clip(0, len(flow) - 1)
    profile = np.take_along_axis(flow[:, ::4, ::4], depths, 0).mean((1, 2))
    return int(np.correlate(np.sqrt(profile - profile.min()), np.repeat([1, -1], reach)).argmax())


def _on_lines(surfaces: Array, shape: tuple[int, ...]) -> Array:
    """From (n, y, x) cells to A-lines, straight on beyond the outermost cells' centres."""
    return np.stack([_interpolate_cells(surface, (shape[0], shape[1])) for surface in surfaces])


def _shows_retina(inner: Array, dark: Array, bright: Array, spacing_um: Spacing) -> Array:
    """Where the bands stand out from the ONL. Along a B-scan only, since a blink takes whole ones."""
    from scipy import ndimage

    width = 2 * round(_BLINK_WINDOW_UM / spacing_um[2]) + 1
    contrast = ndimage.median_filter(np.maximum(inner, bright) - dark, (1, width), mode="mirror")
    usual, noise = np.quantile(contrast, 0.75), np.median(np.abs(np.diff(dark, axis=1)))
    has_bands = min(np.quantile(inner - dark, 0.6), np.quantile(bright - dark, 0.6)) > max(
        _BAND_OVER_NOISE * noise, _BAND_OVER_USUAL * usual
    )
    upright = np.median(bright - dark) > _UPRIGHT * np.median(inner - dark)
    return np.asarray((has_bands and upright) & (contrast > _LEAST_CONTRAST * usual))


def _interpolate_cells(coarse: Array, shape: tuple[int, int]) -> Array:
    """Bilinear between the cells' centres, and straight on beyond them."""
    for axis, size in enumerate(shape):
        count = coarse.shape[axis]
        place = (np.arange(size) + 0.5) * count / size - 0.5
        below = place.astype(int).clip(0, max(count - 2, 0))
        lower, upper = coarse.take(below, axis), coarse.take(np.minimum(below + 1, count - 1), axis)
        coarse = lower + np.expand_dims(place - below, 1 - axis) * (upper - lower)
    return coarse

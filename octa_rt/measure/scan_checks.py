"""Warnings about the scan itself, which no edit of the graph can lift. docs/quality.md gives each rule."""

from collections.abc import Iterator

import numpy as np

from octa_rt.core.arrays import Array, count_set
from octa_rt.core.kind import Kind
from octa_rt.core.words import counted, times
from octa_rt.io.volume import Volume
from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.checks import Caveat
from octa_rt.measure.quality import STRONG_STRIPE, Quality
from octa_rt.measure.tissue import Tissue

_LOW_SIGNAL, _NO_SIGNAL = 4.0, 2.1
"""Signal to noise. Below the first, noise often moves a measure by 10%, and below the second, by up to 60%."""
_SATURATED, _TOO_SATURATED = 0.02, 0.05
"""Shares of the region. Past the first, restoring clipped voxels may leave widths 5% off, and past the second 15%."""
_STRIPED, _STRONGLY_STRIPED, _DISPLACED = 0.1, 0.035, 0.025
"""Shares of the B-scans. Fewer, as breathing leaves in most scans, change no measure by 10%."""
_COARSE_UM = (6.0, 4.0, 4.0)
"""Up to this (z, y, x) size of a voxel, lengths and diameters stay within about 6% of a fine grid's."""
_NAMED_B_SCANS = 8
_SMALL_MM3 = 0.0004
"""So little cortex holds about five capillary segments."""
_SMALL_SHARE, _AMPLE_MM3 = 0.1, 0.01
"""A smaller share of the scan suggests that the tissue was missed, unless the region is ample all the same."""
_TOP_UM, _EMPTY_TOP = 40.0, 0.02
"""Tissue this thick always holds vessels. It counts as empty with less than this share of the usual density."""
_FAINT_VESSEL = 0.5
"""The enhanced volume reaches this at a vessel's wall."""

_WIDTHS = (
    "mean_diameter_um",
    "median_diameter_um",
    "mean_fwhm_um",
    "vessel_volume_fraction",
    "vessel_area_fraction",
)
_OF_VESSELS = tuple(name for name in MEASURES if name != "tissue_volume_mm3")


def scan_caveats(
    kind: Kind, volume: Volume, quality: Quality | None, first_b_scan: int = 0
) -> Iterator[Caveat]:
    """`quality` covers the B-scans of the loaded `volume` from `first_b_scan` on."""
    if missing := volume.record["missing_voxels"]:
        text = f"Missing data: {counted(missing, 'voxel')} held no usable value, and counted as empty."
        yield Caveat("missing_data", f"{text} Check the step that made the file.")
    if kind is Kind.CORTEX and volume.spacing_um and np.greater(volume.spacing_um, _COARSE_UM).any():
        yield Caveat(
            "coarse_voxels",
            f"Coarse voxels: at {times(volume.spacing_um)} µm (z, y, x) a capillary is about one voxel wide, so some "
            "are missed and the others read too wide. Compare only scans of the same spacing, or scan "
            "again with voxels of 3 µm or less.",
        )
    if quality is None:
        return
    if (ratio := quality.signal_to_noise) < _LOW_SIGNAL:
        is_lost = kind is Kind.CORTEX and ratio < _NO_SIGNAL
        yield Caveat(
            "low_signal",
            f"Low signal: the vessels stand only {ratio:.1f} times the noise above the background, so thin ones "
            f"are missed and noise is taken for others{'; the measures are withheld' * is_lost}. Compare the mask "
            "with the scan. Scan again with more repeats or a better focus, or measure the brighter part with --roi.",
            _OF_VESSELS * is_lost,
        )
    if quality.saturated_share > _SATURATED:
        is_lost = quality.saturated_share > _TOO_SATURATED
        yield Caveat(
            "saturation",
            f"Saturation: {quality.saturated_share:.0%} of the measured voxels were clipped at the scan's highest "
            f"value, so the vessels' widths {'are withheld' if is_lost else 'may be off by 10% or more'}. Export the "
            "scan again with a wider range, or as 16-bit or floating-point values.",
            _WIDTHS * is_lost,
        )
    if motion := " and ".join(_motion(quality, first_b_scan)):
        yield Caveat(
            "motion",
            f"Motion: {motion}. That adds false vessels along x and breaks others. Register the B-scans and correct "
            "for bulk motion, or leave the bad ones out with --exclude, or scan again.",
        )


def _motion(quality: Quality, first_b_scan: int) -> Iterator[str]:
    stripes = np.flatnonzero(quality.stripes)
    strong_share = quality.striped_share * np.sum(quality.stripes > STRONG_STRIPE) / max(len(stripes), 1)
    if quality.striped_share >= _STRIPED or strong_share >= _STRONGLY_STRIPED:
        named = ", ".join(map(str, first_b_scan + stripes[:_NAMED_B_SCANS])) + ", …" * (
            len(stripes) > _NAMED_B_SCANS
        )
        yield f"the brightness jumps in {counted(len(stripes), 'B-scan')} (y = {named}, counted from 0)"
    if quality.displaced_share >= _DISPLACED:
        yield f"{quality.displaced_share:.0%} of the B-scans are displaced against the one before"


def region_caveats(
    tissue: Tissue, mask: Array, enhanced: Array, scan_voxels: int, *, has_surface: bool, needs_surface: bool
) -> Iterator[Caveat]:
    """Of a cortex scan. `needs_surface` says that the user gave a depth below the surface."""
    voxels = count_set(tissue.region)
    volume_mm3, share = voxels * tissue.voxel_mm3, voxels / scan_voxels
    if volume_mm3 < _SMALL_MM3 or (share < _SMALL_SHARE and volume_mm3 < _AMPLE_MM3):
        yield Caveat(
            "small_region",
            f"Small region: only {volume_mm3:.2g} mm³ ({share:.0%} of the scan) was measured, so the densities rest "
            "on few vessels. Look at the region in the report, and set it with --region if tissue was missed.",
        )
    vessel_voxels = np.count_nonzero(mask)
    if not vessel_voxels and enhanced.max(where=tissue.region, initial=0) > _FAINT_VESSEL:
        yield Caveat(
            "emptied_mask",
            "Emptied mask: the networks found only faint specks, which were removed as noise. If the scan shows "
            "vessels, check --scale, --spacing and --axes. If it does not, check that it is an angiogram.",
        )
    if has_surface:
        return
    top = slice(round(_TOP_UM / tissue.spacing_um[0]))
    in_top = count_set(tissue.region[top])
    if (
        0 < 3 * in_top <= voxels
        and np.count_nonzero(mask[top]) * voxels < _EMPTY_TOP * vessel_voxels * in_top
    ):
        yield Caveat(
            "no_surface",
            f"No surface: none was found, yet the top {_TOP_UM:g} µm hold no vessels. If that is air or glass, the "
            "densities are too low: cut the top off with --roi or --exclude, or set the tissue with --region.",
        )
    elif needs_surface:
        yield Caveat(
            "no_surface",
            "No surface: the scan begins inside the tissue, so --surface-depth counts from its first slice. Leave "
            "the option out, or scan again with the surface in view.",
        )


OTHER_AXIS = Caveat(
    "orientation",
    "Orientation: the vessels' tails run along y or x, although the axes were stated. Leave out --axes to be told "
    "the likely order. If yours is right, give --no-orientation-check.",
)

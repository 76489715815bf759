from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import octa_rt
from octa_rt.core.boxes import whole
from octa_rt.core.job import Job
from octa_rt.filters.preview import make_preview
from octa_rt.io.volume import Volume
from octa_rt.measure.checks import scan_caveats


def warnings_of(result):
    return [warning["message"] for warning in result.warnings]


def topics(result):
    return [warning.partition(":")[0] for warning in warnings_of(result)]


def with_scan(result, scan, scale="linear"):
    volume, preview = Volume(scan, None, {"missing_voxels": 0}), make_preview(scan, scale, Job(1))
    return replace(result, caveats=tuple(scan_caveats(volume, whole(scan.shape), preview, result.mask)))


def test_a_sound_result_has_no_warning(sound, simulation):
    assert topics(sound) == topics(with_scan(sound, np.log(simulation.scan + 1e-6), "log")) == []


def test_noise_gives_low_contrast(sound, simulation):
    noise = np.random.default_rng(0).rayleigh(2 * simulation.scan[simulation.mask].mean(), sound.mask.shape)
    assert topics(with_scan(sound, simulation.scan + noise)) == ["Low contrast"]


@pytest.mark.parametrize("factor", [0, 2])
def test_bright_or_blank_b_scans_are_named(sound, simulation, factor):
    scan = simulation.scan.copy()
    scan[:, [20, 50, 51]] *= factor
    (warning,) = warnings_of(with_scan(sound, scan))
    assert warning.startswith("Motion stripes: the brightness jumps in 3 B-scans (y = 20, 50, 51")


def test_padding_is_no_stripe(sound, simulation):
    scan = simulation.scan.copy()
    scan[:, :5] = scan[:, -20:] = 0
    assert "Motion stripes" not in topics(with_scan(sound, scan))


def test_a_swollen_mask_is_implausibly_dense(sound):
    swollen = ndimage.binary_dilation(sound.mask, iterations=4)
    assert topics(octa_rt.extract_graph(swollen, (3.0, 1.5, 1.5))) == ["Implausible density"]


def test_a_chopped_mask_is_fragmented(sound):
    chopped = sound.mask.copy()
    chopped[::8] = chopped[:, ::14] = chopped[:, :, ::14] = False
    assert topics(octa_rt.extract_graph(chopped, (3.0, 1.5, 1.5))) == ["Fragmented graph"]

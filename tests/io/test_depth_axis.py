import numpy as np
import pytest
import tifffile
from scipy import ndimage

import octa_rt
from octa_rt.io.depth_axis import depth_by_layers, depth_by_tails
from octa_rt.simulate import random_optics, simulate_scan

UPRIGHT = (None, (0, False))


@pytest.fixture(scope="module")
def cortex():
    return simulate_scan((96, 128, 128), (3.0, 1.5, 1.5), 1, air_um=30).scan


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("step", [1, -1])
def test_axis_and_direction_are_found_under_glass_and_in_a_small_scan(cortex, axis, step):
    framed = np.concatenate([cortex[:8]] * 4 + [cortex] + [cortex[:8]] * 9)
    z, _, x = np.indices(framed.shape)
    framed *= 1 + 100 * (z < 36) * ((z + x // 20) % 12 == 0)
    for scan in (framed, 10 * np.log10(framed) - 50, cortex[30:70, :64, :64]):
        assert depth_by_tails(np.moveaxis(scan[::step], 0, axis)) == (axis, step < 0)


@pytest.mark.parametrize(("axis", "step"), [(0, 1), (0, -1), (1, 1), (2, -1)])
def test_axis_and_direction_are_found_in_a_scan_that_is_mostly_empty(cortex, axis, step):
    framed = np.pad(cortex, ((200, 500), (0, 64), (0, 0)))
    framed += 0.1 * np.quantile(cortex, 0.975) * np.random.default_rng(0).rayleigh(0.8, framed.shape)
    for scan in (framed, np.log(framed)):
        assert depth_by_tails(np.moveaxis(scan[::step], 0, axis)) == (axis, step < 0)


def test_tails_alone_tell_the_depth_axis():
    rng = np.random.default_rng(0)
    scan = ndimage.maximum_filter(rng.random((80, 80, 80)) > 0.9995, 4).astype(float)
    for z in range(1, len(scan)):
        scan[z] = np.maximum(scan[z], scan[z - 1] * 0.85)
    scan = (scan + 0.1) * rng.gamma(4, size=scan.shape)
    assert [depth_by_tails(np.moveaxis(scan, 0, axis))[0] for axis in range(3)] == [0, 1, 2]


def test_right_scans_are_never_refused_for_their_axes(cortex):
    rng = np.random.default_rng(0)
    noise = rng.gamma(2, size=(64, 80, 80)).astype(np.float32)
    padded, striped = noise.copy(), noise.copy()
    padded[:, :30] = 0
    striped[:, ::9] *= 4
    z, y, x = np.indices(noise.shape)
    tubes = [noise + 10 * (np.hypot(a - 30, b - 30) < 12) for a, b in ((z, y), (z, x), (y, x))]
    simulated = [
        simulate_scan(
            (64, 80, 80), (2.0, 2.0, 2.0), seed, optics=random_optics(rng), air_um=20 * (seed % 2)
        ).scan
        for seed in range(8)
    ]
    crops = [cortex[z : z + 64, y : y + 70, x : x + 70] for z, y, x in rng.integers(0, 32, (10, 3))]
    for scan in (
        noise,
        padded,
        np.log(padded + 1e-3),
        striped,
        noise * (1 + x / 160),
        noise > 3,
        noise[:3],
        *tubes,
        *simulated,
        *crops,
    ):
        assert depth_by_tails(scan) in UPRIGHT


def test_real_scans_and_their_axes(data):
    with pytest.raises(octa_rt.InputError, match="--axes yzx if so"):
        octa_rt.analyze_retina(data / "retina_volume/octa.tif", (3.125, 15, 15))
    assert depth_by_layers(octa_rt.read_volume(data / "retina_volume/octa.tif", "yzx").data) == 0
    for name in ("tgMouse", "bbbDisruption"):  # Their illumination falls off along x.
        stack = tifffile.imread(data / f"two_photon/{name}.tif")
        assert depth_by_tails(ndimage.zoom(stack[:, ::2, ::2], (3.4, 1, 1), order=1)) in UPRIGHT
    for patch in np.load(data / "doppler/odt_testing.npy"):
        assert depth_by_tails(patch[0]) in UPRIGHT


@pytest.mark.parametrize("radius", [12, 24])
def test_a_surface_vessel_along_a_scan_axis_is_no_layer(radius):
    z, y, _ = np.indices((64, 128, 128))
    vessel = np.hypot(z - radius, y - 50) < radius
    tail = (abs(y - 50) < radius) & (z > radius)
    scan = (1 + np.where(vessel, 20, 10 * tail * np.exp(-z / 60))) * np.random.default_rng(0).gamma(
        3, size=z.shape
    )
    assert depth_by_tails(scan) in UPRIGHT
    assert depth_by_tails(scan.transpose(0, 2, 1)) in UPRIGHT

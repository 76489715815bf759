from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from octa_rt.core.job import Job
from octa_rt.filters.contrast import tissue_contrast
from octa_rt.filters.levels import canonical
from octa_rt.filters.region import find_region
from octa_rt.simulate import Optics, simulate_scan

SPACING = (2.0, 2.0, 2.0)


def scene(air_um=0.0, tilt=(0, 0), **optics):
    return simulate_scan(
        (96, 96, 112), SPACING, 3, optics=replace(Optics(), **optics), air_um=air_um, tilt=tilt
    )


def contrast(volume, scale="linear"):
    volume = canonical(volume, scale, Job(2)).values
    return tissue_contrast(volume, find_region(volume, SPACING, Job(2)).bounds, SPACING, scale, Job(2))[0]


@pytest.fixture(scope="module")
def scan():
    return scene().scan


def test_the_zeros_around_a_drawn_vessel_are_tissue():
    mask = scene().mask
    first, last = find_region(mask.astype(np.uint8), SPACING, Job(2)).bounds
    assert (last - first == 96).all()
    prepared = contrast(mask.astype(np.uint8))
    assert prepared[mask].min() > 0.9
    assert (prepared[~mask] == 0.25).all()


def test_gain_and_offset_change_nothing_and_power_and_decibels_little(scan):
    plain = contrast(scan)
    assert np.median(plain) == pytest.approx(0.28, abs=0.05)
    np.testing.assert_allclose(contrast(1000 * scan + 100), plain, atol=1e-4)
    assert np.abs(contrast(scan**1.3) - plain).max() < 0.02
    assert np.abs(contrast(20 * np.log10(scan) + 7, "log") - plain).mean() < 0.01


def test_hot_voxels_and_air_hardly_change_the_rest(scan):
    changed = np.concatenate(
        [scan[:30, ::-1] * 0 + 0.01 * np.random.default_rng(0).random((30, 96, 112)), scan]
    )
    changed = changed.astype(np.float32)
    changed[50, 10:90:8, 50] = 1e6
    assert np.quantile(np.abs(contrast(changed)[30:] - contrast(scan)), 0.999) < 0.01


def test_a_flip_flips_the_result(scan):
    np.testing.assert_allclose(contrast(scan[:, ::-1].copy())[:, ::-1], contrast(scan), atol=1e-5)


@given(
    st.sampled_from([np.uint8, np.uint16, np.float32]).flatmap(
        lambda kind: arrays(
            kind, array_shapes(min_dims=3, max_dims=3, max_side=20), elements=st.integers(0, 255)
        )
    ),
    st.sampled_from(["linear", "log"]),
)
def test_any_volume_gives_bounded_values_and_is_left_alone(volume, scale):
    volume.flags.writeable = False
    first, last = find_region(volume, SPACING, Job(1)).bounds
    assert ((first >= 0) & (first <= last) & (last <= len(volume))).all()
    prepared = contrast(volume, scale)
    assert ((prepared >= 0) & (prepared <= 3)).all()
    assert (prepared[volume == 0] <= 0.25).all()

"""The same scan gives the same numbers however it was stored, or is refused with the way to read it."""

import re

import numpy as np
import pytest
import tifffile

import octa_rt
from octa_rt.simulate import simulate_scan
from octa_rt.simulate.render import encode

SPACING = (2.0, 2.0, 2.0)
MEASURES = ("total_length_um", "mean_diameter_um", "vessel_volume_fraction")


@pytest.fixture(scope="module")
def pipeline():
    with octa_rt.Pipeline(device="cpu") as loaded:
        yield loaded


@pytest.fixture(scope="module")
def scan():
    return encode(simulate_scan((64, 72, 80), SPACING, 1).scan, "uint8")


def numbers(result):
    return [result.summary[name] for name in MEASURES]


@pytest.mark.parametrize("models", ["bundled", "published"])
def test_an_offset_and_a_box_of_padding_change_nothing(request, scan, models):
    with octa_rt.Pipeline(
        request.getfixturevalue(models) if models == "published" else models, "cpu"
    ) as loaded:
        plain = loaded.run(scan, SPACING)
        stored = np.pad(scan.astype(np.int16) - 1000, 3, constant_values=-900)
        np.testing.assert_array_equal(loaded.run(stored, SPACING).mask, np.pad(plain.mask, 3))


def test_the_value_of_ragged_padding_changes_nothing(pipeline, scan):
    z, y, x = np.indices(scan.shape)
    decibels = 20 * np.log10(scan + 0.5)
    low, *others = (
        numbers(pipeline.run(np.where((z > 63 - x / 5) | (x < y % 5), fill, decibels), SPACING))
        for fill in (-313, 0, 30, decibels.max())
    )
    assert others == [pytest.approx(low, rel=0.01)] * 3


def test_clipping_changes_little(pipeline, scan):
    clipped = pipeline.run(scan.clip(max=int(np.quantile(scan, 0.96))), SPACING)
    assert numbers(clipped) == pytest.approx(numbers(pipeline.run(scan, SPACING)), rel=0.06)


def test_an_offset_changes_nothing_in_a_real_stack(pipeline, data):
    stack = tifffile.imread(data / "two_photon/bbbDisruption.tif")[:, :160, :160]
    plain, raised = (pipeline.run(s, (5, 0.994, 0.994)) for s in (stack, stack + np.uint16(100)))
    assert numbers(raised) == numbers(plain)
    assert plain.summary["preprocessing"]["orientation"] == "no sign either way"


@pytest.mark.parametrize(
    ("order", "step", "axes", "advice"),
    [
        ((0, 1, 2), -1, None, "Give --flip z "),
        ((0, 1, 2), -1, "zyx", "Give --flip z "),
        ((1, 0, 2), -1, "yzx", "Give --flip z "),
        ((1, 0, 2), 1, None, "Give --axes yzx if so"),
        ((1, 2, 0), -1, None, "Give --axes yxz --flip z if so"),
    ],
)
def test_a_turned_scan_is_refused_with_the_options_that_read_it(pipeline, scan, order, step, axes, advice):
    with pytest.raises(octa_rt.InputError, match=re.escape(advice)):
        pipeline.run(scan[::step].transpose(order), SPACING, axes=axes)


def test_users_can_insist_on_the_stored_orientation(pipeline, scan):
    found = [
        pipeline.run(scan, SPACING),
        pipeline.run(scan[::-1], SPACING, check_orientation=False),
        pipeline.run(scan.transpose(1, 0, 2), SPACING, axes="zyx"),
    ]
    said = [result.summary["preprocessing"]["orientation"] for result in found]
    assert said == ["confirmed by the tails", "not checked", "contradicted by the tails"]

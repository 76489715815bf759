import itertools

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from octa_rt import InputError
from octa_rt.core.job import Job
from octa_rt.segment.retina.layer_search import find_layers
from octa_rt.segment.retina.layers import Layers, given_layers
from octa_rt.segment.retina.projections import remove_projections
from octa_rt.segment.retina.slices import Slices
from octa_rt.segment.retina.surfaces import _path_scores

JOB = Job(2)


def errors(layers, truth):
    return np.quantile(np.abs(layers.depths - truth)[:, layers.found], 0.9, axis=1)


@given(st.integers(0, 2**32 - 1), st.integers(1, 4))
def test_path_sums_are_those_of_trying_every_path(seed, steps):
    scores = np.random.default_rng(seed).random((steps, 3, 1), np.float32)
    best = np.full((steps, 3), -np.inf)
    for path in itertools.product(range(3), repeat=steps):
        at = np.arange(steps), path
        best[at] = np.maximum(best[at], scores[(*at, 0)].sum() - 0.3 * np.abs(np.diff(path)).sum())
    np.testing.assert_allclose(_path_scores(scores, np.float32(0.3))[..., 0], best, atol=1e-5)


@pytest.mark.parametrize("with_oct", [True, False])
@pytest.mark.parametrize(
    "change", [lambda v: v, lambda v: np.square(v / np.float32(9)), lambda v: v / np.float32(4) - 90]
)
def test_layers_are_found_whatever_the_scale(eye, eye_spacing, with_oct, change):
    flow = eye.octa if with_oct else change(eye.octa)
    layers = find_layers(flow, change(eye.oct) if with_oct else None, eye_spacing, JOB)
    assert layers.left_out < 0.01
    assert (errors(layers, eye.layers) <= (4, 6, 3)).all()


def test_layers_follow_b_scans_that_the_eye_has_moved(eye, eye_spacing):
    jumps = np.random.default_rng(0).integers(0, 16, eye.octa.shape[1])
    moved = np.stack([np.pad(eye.octa[:, y], ((n, 16 - n), (0, 0))) for y, n in enumerate(jumps)], axis=1)
    assert (errors(find_layers(moved, None, eye_spacing, JOB), eye.layers + jumps[:, None]) <= 6).all()


def test_a_blink_is_left_out_and_a_long_one_is_refused(eye, eye_spacing):
    flow = eye.octa.copy()
    flow[:, 20:36] = 0
    found = find_layers(flow, None, eye_spacing, JOB).found
    assert not found[20:36].any()
    assert found[:19].all()
    assert found[37:].all()
    flow[:, 20:60] = 0
    with pytest.raises(InputError, match=r"not found in 25%.*--oct"):
        find_layers(flow, None, eye_spacing, JOB)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda v: v[::-1],
        lambda v: v[70:],
        lambda v: v[:3],
        lambda v: np.random.default_rng(0).permuted(v, axis=0),
    ],
)
def test_what_is_no_whole_upright_retina_is_refused(eye, eye_spacing, spoil):
    with pytest.raises(InputError, match="retina was not found"):
        find_layers(np.ascontiguousarray(spoil(eye.octa)), None, eye_spacing, JOB)


def test_a_layer_file_is_used_as_it_is_and_its_holes_are_counted(eye, tmp_path):
    six = np.concatenate([eye.layers, eye.layers[2] + np.array([25, 35, 45])[:, None, None]]).astype(
        np.uint16
    )
    six[:, :8] = 0
    scipy.io.savemat(tmp_path / "10001.mat", {"Layer": six})
    layers = given_layers(tmp_path / "10001.mat", eye.octa, 3.125)
    assert layers.summary()["a_lines_left_out"] == 8 * six.shape[2]
    np.testing.assert_array_equal(layers.depths, six[:3])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d[:, 1:], "surfaces of 160×168"),
        (lambda d: d[:2], "3 to 16 surfaces"),
        (lambda d: d[::-1], "out of order"),
        (lambda d: d + 300, "beyond"),
        (lambda d: d * np.nan, "missing"),
        (lambda d: d + 35, "do not fit"),
    ],
)
def test_wrong_layers_are_refused(eye, spoil, message):
    with pytest.raises(InputError, match=message):
        given_layers(spoil(eye.layers), eye.octa, 3.125)


@given(st.integers(0, 2**32 - 1))
def test_slices_stack_back_to_the_inner_retina_alone(seed):
    rng = np.random.default_rng(seed)
    volume = rng.integers(1, 255, (20, 3, 4), np.uint8)
    layers = Layers.where(rng.random((3, 4)) < 0.8, np.sort(rng.integers(0, 21, (3, 3, 4)), axis=0), "given")
    cutter, z = Slices(layers, (40, 41), 3.0), np.arange(20)[:, None, None]
    back = cutter.stacked(cutter.cut(volume, JOB).astype(np.uint8), 20, JOB)
    np.testing.assert_array_equal(back, volume * ((z >= layers.depths[0]) & (z < layers.depths[2])))


def without_tails(*lines, reflectance=None, first_deep=8):
    flow = np.array(lines, np.float32).T[:, None].copy()
    structure = None if reflectance is None else np.array(reflectance, np.float32).T[:, None].copy()
    return remove_projections(flow, structure, first_deep, JOB)[0][:, 0].T.astype(float).round(2).tolist()


def test_a_vessel_keeps_its_shape_and_loses_its_tail():
    assert without_tails([0, 0.5, 1, 0.95, 0.7, 0.6, 0.5, 0.2, 0.1, 0.6, 0.1]) == [
        [0, 0.5, 1, 0.95, 0.5, *[0] * 6]
    ]


def test_a_deep_capillary_survives_under_a_brighter_one_but_its_tail_does_not():
    large, real, tail = ([0, top, *[0] * 7, deep, 0] for top, deep in ((1, 0.4), (0.3, 0.2), (0.3, 0.12)))
    assert [line[9] for line in without_tails(large, real, tail)] == [0, 0.2, 0]


def test_a_tail_in_bright_tissue_is_told_by_the_reflectance():
    line, reflectance = [0, 0.6, 0, 0, 0.8, 0, 0, 0, 0, 0], [100, 100, 100, 200, 200, 200, 150, 150, 150, 150]
    assert without_tails(line)[0][4] == 0.8
    assert without_tails(line, reflectance=[reflectance])[0][1:5] == [0.6, 0, 0, 0]


@given(st.integers(0, 2**32 - 1))
def test_removing_tails_adds_nothing_and_keeps_the_brightest_vessel(seed):
    flow = np.random.default_rng(seed).random((12, 3, 5), np.float32) ** 2
    kept, _ = remove_projections(flow, None, 7, JOB)
    assert ((kept >= 0) & (kept <= flow)).all()
    assert (kept.max(0) >= 0.85 * flow.max(0)).all()

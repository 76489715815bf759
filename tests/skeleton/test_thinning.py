import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number

import octa_rt
from benchmarks.shapes import framed_mask, tube
from octa_rt.core.job import Job
from octa_rt.graph.centrelines import Centrelines
from octa_rt.graph.tracing import link_voxels
from octa_rt.skeleton import thinning
from octa_rt.skeleton import topology as kernels
from octa_rt.skeleton.bits import BitGrid, BitMask, draw_voxels
from octa_rt.skeleton.recentring import recentre
from octa_rt.skeleton.thinning import face_anchors, thin
from octa_rt.skeleton.topology import classify

CUBE = np.ones((3, 3, 3), int)


@st.composite
def masks(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    noise = ndimage.gaussian_filter(rng.random(rng.integers(1, 22, 3)), draw(st.sampled_from([0, 0.7, 1.5])))
    return noise >= np.quantile(noise, draw(st.floats(0.1, 0.9)))


def packed(mask):
    return BitMask.of(mask, Job(1))


def recentred(voxels, mask, image, job):
    skeleton = BitMask.of_voxels(voxels, mask.shape)
    recentre(skeleton, packed(mask), image, job)
    return skeleton.voxels(job)


def topology(mask):
    """The numbers of components, loops and cavities."""
    mask = np.pad(mask, 1)
    parts, cavities = ndimage.label(mask, CUBE)[1], ndimage.label(~mask)[1] - 1
    return parts, parts + cavities - euler_number(mask, 3), cavities


def neighbour_counts(skeleton):
    return ndimage.convolve(skeleton.astype(int), CUBE, mode="constant")[skeleton] - 1


def test_simple_voxels_are_those_that_change_no_topology():
    rng, grid = np.random.default_rng(0), BitGrid((3, 3, 3))
    centre, found = grid.addresses(np.array([[1, 1, 1]])), set()
    for _ in range(500):
        cube = rng.random((3, 3, 3)) < rng.random()
        cube[1, 1, 1] = False
        # The cube with its centre is a solid star, so the centre is simple if the rest is one solid too.
        expected = topology(cube) == (1, 0, 0)
        assert classify(packed(cube).bits, centre, grid.plane, grid.row)[0][0] == expected
        found.add(expected)
    assert found == {False, True}


@given(masks())
def test_thinning_keeps_components_loops_and_cavities(mask):
    before = mask.copy()
    skeleton = octa_rt.skeletonize(mask)
    assert topology(skeleton) == topology(mask)
    assert not (skeleton & ~mask).any()
    assert np.array_equal(mask, before)
    assert np.array_equal(octa_rt.skeletonize(skeleton), skeleton)
    assert np.array_equal(octa_rt.skeletonize(np.pad(mask, (3, 2)))[3:-2, 3:-2, 3:-2], skeleton)


@given(masks())
def test_spacing_and_anchors_keep_the_topology(mask):
    spacing, job = (3.0, 1.0, 1.3), Job(1)
    voxels = thin(mask, spacing, job, face_anchors(packed(mask), spacing, job))
    assert topology(draw_voxels(voxels, mask.shape)) == topology(mask)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_what_threads_foresee_is_what_a_check_of_each_voxel_in_turn_finds(share, monkeypatch):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(20, 24, 90)), 0.8)
    mask, spacing = noise < np.quantile(noise, share), (1.0, 1.2, 1.0)
    with monkeypatch.context() as patch:
        patch.setattr(thinning, "foresee", lambda *given: kernels.foresee(*given).clip(kernels._DOUBTFUL))
        in_turn = thin(mask, spacing, Job(1))
    monkeypatch.setattr(thinning, "_WORDS_PER_PIECE", 100)
    assert np.array_equal(thin(mask, spacing, Job(3)), in_turn)


@given(masks(), st.sampled_from([2, 1000]))
def test_recentring_keeps_topology_and_ends_inside_the_mask(mask, levels):
    image = np.random.default_rng(levels).integers(0, levels, mask.shape).astype(np.float32)
    skeleton = octa_rt.skeletonize(mask)
    moved = draw_voxels(recentred(np.argwhere(skeleton), mask, image, Job(1)), mask.shape)
    assert topology(moved) == topology(mask)
    assert not (moved & ~mask).any()
    assert moved[skeleton][neighbour_counts(skeleton) == 1].all()


def test_recentring_is_the_same_on_any_threads_and_crosses_its_slabs():
    rng = np.random.default_rng(0)
    mask = ndimage.binary_fill_holes(ndimage.gaussian_filter(rng.normal(size=(110, 30, 30)), 2) > 0.02)
    image = ndimage.gaussian_filter(rng.random(mask.shape, np.float32), 2)
    voxels = np.argwhere(octa_rt.skeletonize(mask))
    moved = recentred(voxels, mask, image, Job(1))
    assert topology(draw_voxels(moved, mask.shape)) == topology(mask)
    assert np.array_equal(recentred(voxels, mask, image, Job(3)), moved)
    assert np.array_equal(recentred(voxels + 5, np.pad(mask, 5), np.pad(image, 5), Job(2)) - 5, moved)
    grid = BitGrid(mask.shape)
    simple, end = classify(
        BitMask.of_voxels(moved, mask.shape).bits, grid.addresses(moved), grid.plane, grid.row
    )
    was_end = classify(
        BitMask.of_voxels(voxels, mask.shape).bits, grid.addresses(voxels), grid.plane, grid.row
    )[1]
    assert set(map(tuple, moved[simple | end])) <= set(map(tuple, voxels[was_end]))


def test_recentring_finds_the_bright_ridge():
    z, y, _ = np.indices((15, 15, 50))
    mask, line = np.hypot(z - 7, y - 7) <= 6, (z == 7) & (y == 7)
    image = np.exp(-((z - 4) ** 2 + (y - 9) ** 2) / 20).astype(np.float32)
    voxels = recentred(np.argwhere(line), mask, image, Job(1))
    assert (voxels[(voxels[:, 2] > 5) & (voxels[:, 2] < 44), :2] == (4, 9)).all()


@given(masks())
def test_tracing_accounts_for_every_voxel(mask):
    voxels = np.argwhere(octa_rt.skeletonize(ndimage.binary_fill_holes(mask)))
    links = link_voxels(voxels, mask.shape)
    lines = Centrelines.traced(voxels.astype(float), links, {"voxel": np.arange(len(voxels))})
    visits, degree = (np.bincount(v, minlength=len(voxels)) for v in (lines.values["voxel"], links.ravel()))
    is_node = np.isin(np.arange(len(voxels)), lines.ends)
    assert np.array_equal(visits, np.where(is_node, degree, degree // 2))
    assert np.array_equal(degree == 0, neighbour_counts(draw_voxels(voxels, mask.shape)) == 0)
    assert lines.steps.max(initial=0) < 1.8
    assert np.array_equal(lines.values["voxel"][lines.tips], lines.ends)


@pytest.mark.parametrize("radius", [1.5, 3, 8])
def test_a_smooth_tube_thins_to_one_curve(radius):
    rng = np.random.default_rng(1)
    for _ in range(3):
        counts = neighbour_counts(octa_rt.skeletonize(framed_mask(tube("straight", radius, rng), (1, 1, 1))))
        assert np.bincount(counts).tolist() == [0, 2, len(counts) - 2]
        assert len(counts) > 30


def test_a_diagonal_ribbon_keeps_its_length():
    mask, i = np.zeros((32, 32, 2), bool), np.arange(30)
    mask[i, i, 0] = mask[i + 1, i, 1] = True
    assert octa_rt.skeletonize(mask).sum() >= 27


def test_blocks_and_edge_cases():
    assert octa_rt.skeletonize(np.ones((4, 4, 4))).sum() >= 1
    assert not octa_rt.skeletonize(np.zeros((3, 4, 5), np.uint8)).any()
    assert octa_rt.skeletonize(np.zeros((0, 4, 5), bool)).shape == (0, 4, 5)
    assert octa_rt.skeletonize([[[np.nan, 0, 255]]]).tolist() == [[[False, False, True]]]
    assert octa_rt.skeletonize(np.full((1, 1, 2), 256, np.uint16)).all()
    with pytest.raises(octa_rt.InputError, match="3D"):
        octa_rt.skeletonize(np.ones((4, 4)))


def test_a_real_mask_keeps_its_topology(data):
    from scipy.io import loadmat

    mask = loadmat(data / "masks" / "synth2.mat")["seg"] > 0
    assert topology(octa_rt.skeletonize(mask)) == topology(mask)


@pytest.mark.parametrize("spacing", [(1.0, 1.0, 1.0), (3.0, 1.0, 1.0)])
def test_a_prism_of_any_section_keeps_its_axis(spacing):
    rng = np.random.default_rng(0)
    for case in range(90):
        section = np.eye(2, dtype=bool) if case < 3 else ndimage.binary_fill_holes(rng.random((4, 4)) < 0.6)
        prism = np.moveaxis(np.repeat(section[None], 40, axis=0), 0, case % 3)
        assert np.ptp(thin(prism, spacing, Job(1))[:, case % 3]) > 25

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy import ndimage

from octa_rt.core import boxes
from octa_rt.core.job import Job
from octa_rt.inference.blocks import Block
from octa_rt.inference.model_set import load_model_set
from octa_rt.segment import free_ends
from octa_rt.simulate import VesselNetwork, draw_mask

SHAPE = (64, 64, 64)
NETWORK = msgspec.structs.replace(load_model_set("bundled").networks["convess"], inputs=("mask", "offer"))


def tubes(*ends, radius=2.0):
    points = np.array(ends, float).reshape(-1, 3)
    network = VesselNetwork(points, np.full(len(points), radius), np.arange(len(points)).reshape(-1, 2))
    return draw_mask(network, SHAPE, (1.0, 1.0, 1.0))


def offered(blocks, box):
    return replace(blocks[1], values=blocks[1].within(box) > 0, box=box)


def joined(mask, offer, box=None):
    """With a network that would add all of `offer`."""
    box = box or boxes.whole(SHAPE)
    held = boxes.grown(box, free_ends.reach(NETWORK), SHAPE)
    channels = [Block(volume[held].copy(), held, SHAPE) for volume in (mask, offer)]
    return free_ends.joined_ends(channels, box, NETWORK, offered, Job(1)).values


@pytest.mark.parametrize("radius", [1.5, 2.5, 3.2])
def test_a_gap_of_up_to_five_voxels_is_closed_in_any_direction(radius):
    rng = np.random.default_rng(0)
    for _ in range(20):
        middle, heading = rng.uniform(28, 36, 3), rng.normal(size=3)
        heading /= np.linalg.norm(heading)
        whole = tubes(middle - 80 * heading, middle + 80 * heading, radius=radius)
        along = (np.moveaxis(np.indices(SHAPE), 0, -1) - middle) @ heading
        cut = whole & (np.abs(along) > rng.uniform(1, 2.5))
        assert ndimage.label(joined(cut, whole), np.ones((3, 3, 3)))[1] == 1


def test_nothing_is_added_that_joins_no_free_end_to_another_vessel():
    neighbours = tubes((20, 20, -9), (20, 20, 80), (26, 20, -9), (26, 20, 80))
    stump = tubes((26, 27, -9), (26, 27, 30))
    rung, spur, stray = (
        tubes((20, 20, 45), (26, 20, 45)),
        tubes((26, 27, 30), (26, 27, 50)),
        tubes((50, 50, 10), (50, 50, 50)),
    )
    np.testing.assert_array_equal(joined(neighbours | stump, rung | spur | stray), neighbours | stump)
    link = tubes((26, 27, 30), (26, 20, 32))
    np.testing.assert_array_equal(joined(neighbours | stump, link | stray), neighbours | stump | link)


def test_a_box_comes_out_as_it_does_in_the_whole_volume():
    rng = np.random.default_rng(1)
    mask = tubes(*rng.uniform(0, 64, (60, 3)))
    offer = ndimage.binary_dilation(mask, iterations=2)
    whole = joined(mask, offer)
    assert whole.sum() > mask.sum()
    for box in (np.s_[33:64, 0:64, 0:64], np.s_[0:30, 30:37, 31:64]):
        np.testing.assert_array_equal(joined(mask, offer, box), whole[box])


def test_a_mask_without_ends_is_left_alone():
    for mask in (np.zeros(SHAPE, bool), np.ones(SHAPE, bool)):
        np.testing.assert_array_equal(joined(mask, ~mask), mask)


def test_the_given_mask_is_overwritten_only_where_that_is_allowed():
    mask = tubes((32, 32, 4), (32, 32, 27), (32, 32, 35), (32, 32, 60))
    offer, box = tubes((32, 32, 4), (32, 32, 60)), boxes.whole(SHAPE)
    for in_place in (False, True):
        channels = [Block.whole(mask.copy()), Block.whole(offer)]
        found = free_ends.joined_ends(channels, box, NETWORK, offered, Job(1), in_place).values
        assert (found > mask).any()
        np.testing.assert_array_equal(found, joined(mask, offer))
        np.testing.assert_array_equal(channels[0].values, found if in_place else mask)

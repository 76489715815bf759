"""The bundled rays against small steps along each ray."""

import numpy as np
import pytest
from scipy import ndimage

from octa_rt.core.job import Job
from octa_rt.graph.centrelines import unit
from octa_rt.graph.lumen import Lumen


@pytest.mark.parametrize("shape", [(7, 12, 9), (1, 15, 15), (3, 1, 40)])
def test_a_ray_through_tissue_stops_at_the_first_vessel_or_face(shape):
    rng = np.random.default_rng(0)
    lumen = Lumen(ndimage.gaussian_filter(rng.normal(size=shape), 1) > 0.2, (3.0, 1.0, 1.5), Job(1))
    points = rng.uniform(-0.8, np.array(shape) - 0.2, (101, 3)) * lumen.spacing
    rays, limits = unit(np.concatenate([np.eye(3), rng.normal(size=(4, 3))])), rng.uniform(1, 20, 101)
    reach, face = lumen.fans(points, rays[None], limits, in_vessel=False)
    steps = np.arange(0, 20.01, 0.005)
    for ray, found, faces in zip(rays, reach.T, face.T, strict=True):
        places = points[:, None] + steps[:, None] * ray
        outside = (np.abs(places - lumen.corner / 2) > (lumen.corner + lumen.spacing) / 2).any(axis=2)
        stops = outside | lumen.contains(places.reshape(-1, 3)).reshape(outside.shape)
        first = (stops | (steps > limits[:, None])).argmax(axis=1)
        assert found == pytest.approx(steps[first], abs=0.006)
        assert outside[np.arange(101), first][faces >= 0].all()
    assert (face >= 0).any()


def test_a_ray_crosses_a_notch_but_not_a_whole_voxel_of_tissue():
    mask = np.ones((3, 9, 9), bool)
    mask[:, 4, 4] = False
    points, rays = np.array([[1.0, 4, 0], [1, 0.9, 0]]), unit(np.array([[0.0, 0, 1], [0, 1, 1]]))
    reach, face = Lumen(mask, (1.0, 1.0, 1.0), Job(1)).reach(points, rays, np.full(2, np.inf))
    assert reach == pytest.approx([3.5, 7.6 * np.sqrt(2)])
    assert face.tolist() == [-1, 1]

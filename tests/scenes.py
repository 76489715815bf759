"""A small result with one of each fault that a review corrects. Places are (z, y, x) in µm."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from scipy import ndimage

import octa_rt
from octa_rt.core.job import Job
from octa_rt.filters.preview import make_preview
from octa_rt.graph.vessel_graph import positions
from octa_rt.review.server import ReviewServer
from octa_rt.simulate import VesselNetwork, draw_mask

SHAPE, SPACING = (24, 110, 120), (2.0, 1.0, 1.0)

_ANGLES = np.linspace(0, np.pi, 40)
ARC = np.column_stack([24 + 6 * np.sin(_ANGLES), 70 + 26 * np.sin(_ANGLES), 92 - 18 * np.cos(_ANGLES)])
"""A vessel that the mask lacks. Both its ends are on the right half of the broken one."""

TRUNK, SPUR, LEFT, RIGHT = (24, 16, 20), (24, 34, 60), (24, 70, 20), (24, 70, 90)


def tubes(*lines):
    mask = np.zeros(SHAPE, bool)
    for points, radius in lines:
        rows = np.arange(len(points))
        edges = np.column_stack([rows[:-1], rows[1:]])
        mask |= draw_mask(
            VesselNetwork(np.array(points, float), np.full(len(rows), radius), edges), SHAPE, SPACING
        )
    return mask


def faulty_result(**settings):
    """A trunk with a spur that the image lacks, a vessel with a gap, and the arc."""
    trunk, spur = ([(24, 16, -9), (24, 16, 130)], 5.0), ([(24, 16, 60), (24, 42, 60)], 3.0)
    left, right = ([(24, 70, -9), (24, 70, 42)], 3.0), ([(24, 70, 56), (24, 70, 130)], 3.0)
    truth = tubes(trunk, ([left[0][0], right[0][1]], 3.0), (ARC, 3.0)) + 0.2 * tubes(spur)
    image = ndimage.gaussian_filter(truth.astype(np.float32), (0.6, 1.2, 1.2))
    result = octa_rt.extract_graph(tubes(trunk, spur, left, right), SPACING, image, threads=1, **settings)
    box = tuple(slice(*side) for side in result.summary["roi"] or [(None,)] * 3)
    scan = (image + 0.1) * np.random.default_rng(0).gamma(4, size=SHAPE)
    return replace(result, enhanced=image[box], preview=make_preview(scan[box], "linear", Job(1)))


def segment_at(graph, place):
    return int(graph.points["segment_id"][np.argmin(np.linalg.norm(positions(graph.points) - place, axis=1))])


@contextmanager
def serving(review):
    with ReviewServer(review) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()

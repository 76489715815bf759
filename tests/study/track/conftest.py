import pytest

import octa_rt
from octa_rt.simulate import Place, Pose

SHAPE, SPACING = (72, 112, 112), (2.5, 2.5, 2.5)


@pytest.fixture(scope="package")
def place():
    return Place.grow(SHAPE, SPACING, 1)


@pytest.fixture(scope="package")
def pose():
    return Pose(137.0, (4.0, -3.0), (8.0, 70.0, -60.0), 10.0, seed=2)


@pytest.fixture(scope="package")
def changed(place):
    return place.with_closed(place.some_capillaries(0.1, 3))


@pytest.fixture(scope="package")
def traced():
    def trace(place, pose=None, **options):
        return octa_rt.extract_graph(place.draw(pose or Pose()).mask, place.spacing_um, threads=1, **options)

    return trace


@pytest.fixture(scope="package")
def before(place, traced):
    return traced(place)


@pytest.fixture(scope="package")
def after(changed, pose, traced):
    return traced(changed, pose)


@pytest.fixture(scope="package")
def tracking(before, after):
    return octa_rt.track([before, after], threads=2)

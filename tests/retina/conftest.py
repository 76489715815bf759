import pytest

from octa_rt import RetinaPipeline
from octa_rt.simulate.retina import simulate_eye


@pytest.fixture(scope="session")
def spacing():
    return (3.125, 12.0, 12.0)


@pytest.fixture(scope="session")
def eye(spacing):
    return simulate_eye((224, 160, 168), spacing)


@pytest.fixture(scope="session")
def pipeline():
    with RetinaPipeline(device="cpu", threads=2) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def result(pipeline, eye, spacing):
    return pipeline.run(eye.octa, spacing, oct=eye.oct, eye="od", arteries=eye.arteries, veins=eye.veins)

import pytest

from octa_rt.review.editor import Review
from tests.scenes import faulty_result, serving


@pytest.fixture(scope="session")
def faulty():
    return faulty_result()


@pytest.fixture(scope="session")
def image_result(retina_pipeline, eye, eye_result, eye_spacing):
    return retina_pipeline.run((eye.octa * eye_result.mask).max(0), eye_spacing[1:], eye="os")


@pytest.fixture
def folder(faulty, tmp_path):
    faulty.save(tmp_path / "数据 ä & 'result'")
    return tmp_path / "数据 ä & 'result'"


@pytest.fixture
def review(folder):
    return Review(folder)


@pytest.fixture
def server(review):
    with serving(review) as server:
        yield server

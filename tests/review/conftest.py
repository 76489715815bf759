import threading

import pytest

from octa_rt.review.editor import Review
from octa_rt.review.server import ReviewServer
from tests.scenes import faulty_result


@pytest.fixture(scope="session")
def faulty():
    return faulty_result()


@pytest.fixture
def folder(faulty, tmp_path):
    faulty.save(tmp_path / "数据 ä & 'result'")
    return tmp_path / "数据 ä & 'result'"


@pytest.fixture
def review(folder):
    return Review(folder)


@pytest.fixture
def server(review):
    with ReviewServer(review) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()

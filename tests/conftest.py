import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The first example of a kernel's property compiles it, so no deadline holds.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the project."""
    if "OCTA_RT_DATA" not in os.environ:
        pytest.skip("OCTA_RT_DATA does not name a folder with the public data sets")
    return Path(os.environ["OCTA_RT_DATA"])


@pytest.fixture(scope="session")
def published(data, tmp_path_factory):
    """The published networks, converted."""
    from export_tools.published.convert import convert

    folder = tmp_path_factory.mktemp("published")
    convert(data / "published", folder)
    return folder


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """A quick model set that smooths and thresholds, with the published networks' recipe around it."""
    from export_tools.model_set import Export, Form, write_model_set
    from export_tools.onnx_builder import Builder

    def network(inputs, weights, bias, activation, **more):
        b = Builder()
        mean = np.multiply.outer([weights], np.full((3, 3, 3), 1 / 27))
        x = b.op("Conv", b.input("input", ["n", len(inputs), "z", "y", "x"]), mean, np.array([bias]))
        form = Form(b.model(b.op(activation, x)), (64, 64, 64), 150)
        return Export({"cpu": form}, inputs, (1, 1, 1), (1, 1, 1), **more)

    steps = [{"step": "keep_input"}, {"step": "close"}, {"step": "remove_small", "voxels": 20}]
    networks = {
        "enhvess": network(["scan"], [2.5], -0.6, "Relu"),
        "segvess": network(["enhanced"], [20.0], -6.0, "Sigmoid", threshold=0.5),
        "convess": network(
            ["scan", "enhanced", "mask"], [0, 0, 10.0], -5.0, "Sigmoid", threshold=0.5, mask_steps=steps
        ),
    }
    return write_model_set(
        tmp_path_factory.mktemp("tiny_models"),
        networks,
        name="tiny",
        origin={},
        finest_um=(1.5, 1.5, 1.5),
        coarsest_um=(3.0, 2.0, 2.0),
        preprocessing={"method": "median_log", "mean": 0.22, "std": 0.08},
    ).folder


@pytest.fixture(scope="session")
def eye_spacing():
    return (3.125, 12.0, 12.0)


@pytest.fixture(scope="session")
def eye(eye_spacing):
    from octa_rt.simulate.retina import simulate_eye

    return simulate_eye((224, 160, 168), eye_spacing)


@pytest.fixture(scope="session")
def retina_pipeline():
    from octa_rt import RetinaPipeline

    with RetinaPipeline(device="cpu", threads=2) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def eye_result(retina_pipeline, eye, eye_spacing):
    return retina_pipeline.run(
        eye.octa, eye_spacing, oct=eye.oct, eye="od", arteries=eye.arteries, veins=eye.veins
    )

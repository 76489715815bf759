from dataclasses import replace

import pytest

import octa_rt
from octa_rt.core.job import Job
from octa_rt.filters.preview import make_preview
from octa_rt.simulate import Optics, simulate_scan


@pytest.fixture(scope="session")
def simulation():
    return simulate_scan((48, 80, 100), (3.0, 1.5, 1.5), seed=0, optics=Optics(stripes=0))


@pytest.fixture(scope="session")
def sound(simulation):
    """A result with nothing wrong."""
    result = octa_rt.extract_graph(simulation.mask, (3.0, 1.5, 1.5), threads=1)
    preview = make_preview(simulation.scan, "linear", Job(1))
    return replace(result, preview=preview, enhanced=simulation.mask.astype("f4"))

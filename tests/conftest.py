import os
from pathlib import Path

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

"""The manual's C++ client, for the tests of the worker and of the frozen program."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import octa_rt


def check_client(folder, worker, environment=None):
    """OCTA_RT_CLIENT may name a client that was built elsewhere, as by MinGW for Wine."""
    if not (client := os.environ.get("OCTA_RT_CLIENT")):
        if not shutil.which("c++") and (sys.platform == "win32" or "CI" not in os.environ):
            pytest.skip("There is no C++ compiler")
        source, client = Path(__file__).parents[1] / "docs/client/client.cpp", folder / "client"
        subprocess.run(["c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", source, "-o", client], check=True)
    output = folder / ("ä 数据" if sys.platform == "win32" else 'ä "out"')
    shown = subprocess.check_output([client, output, *worker], encoding="utf-8", env=environment)
    result = octa_rt.load_result(output)
    assert result.summary["input"]["repeats"] == 4
    assert result.mask[20, 32].all() and result.mask.mean() < 0.05
    assert "error: The file" in shown and "progress enhvess" in shown
    assert f"result: {result.summary['n_segments']} segments" in shown

import os
import subprocess
import sys

import pytest

KERNEL = """
from octa_rt.core.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(21), "compiled" if double.stats.cache_misses else "loaded")
"""

# Permissions do not bind root, so the probe for a writable folder is made to fail.
READ_ONLY = """
import pathlib
def refuse(*_, **__):
    raise PermissionError
pathlib.Path.touch = refuse
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "module.py").write_text(KERNEL)

    def run(before=""):
        environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
        environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
        command = [sys.executable, "-c", before + "import module"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return run


def test_a_read_only_install_loads_what_was_compiled_when_it_was_installed(run):
    assert [run(READ_ONLY), run(), run(READ_ONLY)] == ["42 compiled", "42 compiled", "42 loaded"]


def test_a_damaged_cache_is_replaced(run, tmp_path):
    run()
    (index,) = tmp_path.glob("__pycache__/*.nbi")
    index.write_bytes(bytes(index.stat().st_size))
    assert [run(), run()] == ["42 compiled", "42 loaded"]

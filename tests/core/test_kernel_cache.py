import os
import shutil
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

FOLDERS = """
import pathlib, platformdirs
from octa_rt.core import kernel_cache
kernel_cache.BESIDE_THE_PACKAGE = pathlib.Path("package")
platformdirs.user_cache_path = lambda *_, **__: pathlib.Path("user")
"""

# Permissions do not bind root, so writing is made to fail.
READ_ONLY = """
def refuse(*_, **__):
    raise PermissionError
pathlib.Path.write_bytes = refuse
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "module.py").write_text(KERNEL)

    def run(before="", folder=tmp_path):
        environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
        command = [sys.executable, "-B", "-c", FOLDERS + before + "import module"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()

    return run


def test_a_moved_read_only_install_loads_what_was_compiled_when_it_was_installed(run, tmp_path):
    assert [run(READ_ONLY), run()] == ["42 compiled", "42 compiled"]
    moved = shutil.copytree(tmp_path, tmp_path / "moved", copy_function=shutil.copyfile)
    assert run(READ_ONLY, moved) == "42 loaded"


def test_the_user_s_folder_serves_while_the_package_s_cannot_be_written(run, tmp_path):
    (tmp_path / "package").touch()
    assert run() == "42 compiled"
    (tmp_path / "package").unlink()
    assert run() == "42 loaded"
    (kept,) = tmp_path.glob("user/kernels/*")
    assert (tmp_path / "package" / kept.name).read_bytes() == kept.read_bytes()


def test_a_damaged_or_outdated_kernel_is_replaced(run, tmp_path):
    run()
    (file,) = tmp_path.glob("package/*")
    file.write_bytes(bytes(file.stat().st_size))
    assert [run(), run()] == ["42 compiled", "42 loaded"]
    (tmp_path / "module.py").write_text(KERNEL.replace("2 * x", "3 * x"))
    assert run() == "63 compiled"


def test_a_new_kernel_can_call_a_loaded_one_and_loading_leaves_scipy_s_algebra_alone(run, tmp_path):
    (tmp_path / "module.py").write_text("import numpy\n" + KERNEL.replace("2 * x", "numpy.full(2, x).sum()"))
    run()
    caller = "import module, numba, sys\nprint('scipy.linalg' in sys.modules, end=' ')\n"
    caller += "print(numba.njit(lambda x: module.double(x) + 1)(4), len(module.double.stats.cache_misses))\n"
    assert run(caller).split() == ["42", "loaded", "False", "9", "0"]

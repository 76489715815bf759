import subprocess
import sys

HELP = """
import atexit, sys
from octa_rt.cli.main import main
atexit.register(lambda: print(sorted({"numpy", "numba", "onnxruntime"} & sys.modules.keys())))
main()
"""


def test_the_help_waits_for_no_numerical_library():
    lines = subprocess.check_output([sys.executable, "-c", HELP, "--help"], text=True).splitlines()
    assert lines[0].startswith("usage: octa-rt") and lines[-1] == "[]"

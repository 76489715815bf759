"""Where the frozen program starts."""

import os
import sys

from llvmlite import binding

from octa_rt.cli.main import main

_X86_64_V3 = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")

if __name__ == "__main__":
    # numba would compile for this very processor, and again on each other kind. Nearly all since 2015 have this level.
    if all(map(binding.get_host_cpu_features().get, _X86_64_V3)):
        os.environ.update(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="")
    sys.exit(main())

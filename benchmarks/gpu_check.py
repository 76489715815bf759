"""Make every check that needs a real GPU, and write one record of them.

It runs `octa-rt doctor`, the tests, `octa-rt bench` and `benchmarks.speed_gpu`, each in a process of its own, and goes
on after a failure. Other arguments, such as --from DIR, go to `speed_gpu`. CUDA_VISIBLE_DEVICES picks the card.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from octa_rt.cli.benchmark.measure import describe_computer
from octa_rt.results.provenance import versions

_MOST_SECONDS = 1.0
_LEAST_LEAD = 2.0


def run_check(arguments: Sequence[object], figures: Path | None = None) -> dict[str, Any]:
    """What `python -m ARGUMENTS` printed, and the JSON that it wrote to `figures`."""
    command = [sys.executable, "-m", *map(str, arguments), *(["--json", str(figures)] if figures else [])]
    print(*command[2:], flush=True)
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, env=environment, capture_output=True, check=False)
    output = (done.stdout + done.stderr).decode(errors="replace").splitlines()
    found = {"passed": done.returncode == 0, "output": output}
    return found | ({"figures": json.loads(figures.read_bytes())} if figures and figures.exists() else {})


def targets(seconds: Mapping[str, float]) -> dict[str, dict[str, Any]]:
    """From the rows of `speed_gpu`. The lead is taken with the same networks, both in float16."""
    whole = seconds["octa_rt, bundled exact, array to measured graph"]
    lead = seconds["torch.compile, float16"] / seconds["octa_rt, published fast, data on the card"]
    return {
        f"array to graph in under {_MOST_SECONDS:g} s": {"value": whole, "passed": whole < _MOST_SECONDS},
        f"networks at {_LEAST_LEAD:g} times torch.compile": {"value": lead, "passed": lead >= _LEAST_LEAD},
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path(time.strftime("gpu-check-%Y%m%d-%H%M%S.json")))
    args, rest = parser.parse_known_args(argv)
    if (computer := describe_computer()).gpu is None:
        parser.error(f"CUDA does not work here: {computer.why_not_cuda}")
    checks: dict[str, dict[str, Any]] = {}
    record = {"computer": msgspec.to_builtins(computer), "versions": versions(), "checks": checks}

    def keep(more: Mapping[str, dict[str, Any]]) -> None:
        checks.update(more)
        args.json.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")

    with tempfile.TemporaryDirectory() as folder:
        keep({"doctor": run_check(["octa_rt", "doctor"])})
        keep({"tests": run_check(["pytest", "-q"])})
        keep({"bench": run_check(["octa_rt", "bench", "--device", "cuda"], Path(folder, "bench.json"))})
        keep({"speed": run_check(["benchmarks.speed_gpu", *rest], Path(folder, "speed.json"))})
    if "figures" in checks["speed"]:
        keep(targets(checks["speed"]["figures"]))
    for name, check in checks.items():
        print(f"{'passed' if check['passed'] else 'FAILED'}  {name}")
    print(f"Wrote {args.json}")
    return 0 if all(check["passed"] for check in checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

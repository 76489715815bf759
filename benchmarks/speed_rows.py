"""Our own jobs beside an earlier release's, and on deep, large, coarse and pushed scans."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

import octa_rt
from benchmarks.accuracy_metrics import agreement
from benchmarks.timing import time_command
from octa_rt.cli.benchmark.scaling import measure_scaling
from octa_rt.core.arrays import Array
from octa_rt.simulate import Framing, simulate_scan

SPACING = (1.5, 1.5, 1.5)
_B_SCAN_S = 3.6 / 512
"""The paper's scanner: two passes at 147,000 A-lines a second."""
_TURNS = 3
_DEEP, _TISSUE, _RIM = 1024, 200, 24
"""The depths of a deep scan, of its tissue, and of the noise on either side that is repeated to fill it."""

# It uses only what every release offers.
_ARRAY_TO_GRAPH = """
import json, statistics, sys, time, numpy, octa_rt
path, precision, spacing, repeats = json.loads(sys.argv[1])
scan, times = numpy.load(path), []
with octa_rt.Pipeline(device="cpu", precision=precision) as pipeline:
    for volume in (numpy.ascontiguousarray(scan[:, :96, :96]), *[scan] * repeats):
        start = time.perf_counter()
        pipeline.run(volume, spacing, axes="zyx")
        times.append(time.perf_counter() - start)
print(statistics.median(times[1:]))
"""

Line = tuple[str, str, str]
"""A job, our figure, and what it stands beside."""


@dataclass
class Rows:
    """Each public method measures one row. `release` is a checkout of the release to compare with."""

    scan: Array
    scratch: Path
    release: Path | None
    repeats: int

    def exact(self) -> Iterator[Line]:
        yield self._beside_release("Array to graph, `exact`", partial(self._graph_s, self._usual, "exact"))

    def fast(self) -> Iterator[Line]:
        yield self._beside_release("Array to graph, `fast`", partial(self._graph_s, self._usual, "fast"))

    def command(self) -> Iterator[Line]:
        tifffile.imwrite(path := self.scratch / "scan.tif", self.scan)
        peak = self._command(path, repeats=1)[1]
        yield self._beside_release(
            f"The whole command, in {peak:.2f} GiB", lambda checkout: self._command(path, checkout)[0]
        )

    def deep(self) -> Iterator[Line]:
        _, rows, columns = self.scan.shape
        framing = Framing(tissue_um=_TISSUE * SPACING[0])
        shape = (_TISSUE + 4 * _RIM, rows // 2, columns // 2)
        core = _whole_numbers(
            simulate_scan(shape, SPACING, air_um=2 * _RIM * SPACING[0], framing=framing).scan
        )
        core = np.pad(core, [(0, 0), (0, rows // 2), (0, columns // 2)], "symmetric")
        above = np.arange((_DEEP - len(core)) // 3) % _RIM
        below = -1 - np.arange(_DEEP - len(core) - len(above)) % _RIM
        deep = core[np.concatenate([above, np.arange(len(core)), below])]
        alone = self._graph_s(self._saved("tissue", core[2 * _RIM :][:_TISSUE]), "exact")
        ours = self._graph_s(self._saved("deep", deep), "exact")
        tifffile.imwrite(path := self.scratch / "deep.tif", deep)
        yield (
            f"{_DEEP:,}×{rows}×{columns} with tissue in {_TISSUE} depths",
            f"{ours:.1f} s; the command {{:.1f}} s in {{:.2f}} GiB".format(*self._command(path)),
            f"{ours / alone:.2f}× those depths alone ({alone:.1f} s)",
        )

    def coarse(self) -> Iterator[Line]:
        scans = {
            "The same tissue at 3×1.5×1.5 µm": self.scan[::2],
            "The same shape at 3×1.5×1.5 µm, with twice the tissue": np.concatenate(
                [self.scan[::2], self.scan[1::2, ::-1]]
            ),
        }
        usual = self._graph_s(self._usual, "exact")
        for job, scan in scans.items():
            ours = self._graph_s(self._saved("coarse", scan), "exact", spacing=(3.0, 1.5, 1.5))
            yield job, f"{ours:.1f} s", f"{ours / usual:.2f}× `exact` ({usual:.1f} s)"

    def large(self) -> Iterator[Line]:
        """Mirrored sideways and stacked in depth, to twice the width of the scan in every direction."""
        small, side = _whole_numbers(self.scan), 2 * self.scan.shape[1]
        planes = (
            np.pad(small[z % len(small)], [(0, side - n) for n in small.shape[1:]], "symmetric")
            for z in range(side)
        )
        tifffile.imwrite(
            path := self.scratch / "large.tif", planes, shape=(side,) * 3, dtype="u2", bigtiff=True
        )
        seconds, peak = self._command(path, repeats=1)
        path.unlink()
        each = seconds / side**3 * self.scan.size
        yield (
            f"{side:,}³ in `uint16`, the whole command",
            f"{seconds:.0f} s in {peak:.2f} GiB",
            f"{each:.1f} s for each usual scan in it",
        )

    def pushed(self) -> Iterator[Line]:
        b_scans = np.ascontiguousarray(self.scan.transpose(1, 0, 2))
        with octa_rt.Pipeline(device="cpu") as pipeline:
            whole = pipeline.run(self.scan, SPACING)
            with pipeline.start(b_scans.shape, SPACING) as scan:
                start = time.perf_counter()
                for number, b_scan in enumerate(b_scans, 1):
                    time.sleep(max(start + number * _B_SCAN_S - time.perf_counter(), 0))
                    scan.push(b_scan)
                result = scan.finish()
            delay = time.perf_counter() - start - len(b_scans) * _B_SCAN_S
        early = result.summary["preprocessing"]["share_done_while_scanning"]
        differences = ", ".join(f"{name} {value:.4f}" for name, value in agreement(whole, result).items())
        yield (
            f"From the last pushed B-scan to the graph, {early:.0%} begun early",
            f"{delay:.1f} s",
            f"The whole scan: {differences}",
        )

    def scaling(self) -> Iterator[Line]:
        found = measure_scaling("cortex", self.scan, {"device": "cpu"}, {"spacing_um": SPACING})
        yield "Serial share of the stages that a GPU does not run", f"{found.serial_share:.0%}", ""
        for cores, total in found.total_s.items():
            yield (
                f"Expected on {cores} cores",
                f"{total:.1f} s",
                f"{found.host_s[cores]:.1f} s without the networks",
            )

    @cached_property
    def _usual(self) -> Path:
        return self._saved("scan", self.scan)

    def _saved(self, name: str, scan: Array) -> Path:
        np.save(path := self.scratch / f"{name}.npy", scan)
        return path

    def _beside_release(self, job: str, seconds_in: Callable[[Path | None], float]) -> Line:
        """The two take turns, since a computer's speed wanders."""
        if not self.release:
            return job, f"{seconds_in(None):.1f} s", ""
        ours, theirs = np.transpose([(seconds_in(None), seconds_in(self.release)) for _ in range(_TURNS)])
        low, middle, high = np.quantile(theirs / ours, (0, 0.5, 1))
        beside = f"{middle:.2f}× ({low:.2f}–{high:.2f}) as fast as the release ({np.median(theirs):.1f} s)"
        return job, f"{np.median(ours):.1f} s", beside

    def _graph_s(
        self, path: Path, precision: str, checkout: Path | None = None, spacing: Any = SPACING
    ) -> float:
        command = [
            sys.executable,
            "-c",
            _ARRAY_TO_GRAPH,
            json.dumps([str(path), precision, spacing, self.repeats]),
        ]
        return float(subprocess.check_output(command, cwd=checkout))

    def _command(self, path: Path, checkout: Path | None = None, repeats: int = 0) -> tuple[float, float]:
        runs, output = [], self.scratch / "result"
        for _ in range(repeats or self.repeats):
            options = "--device", "cpu", "--spacing", *SPACING, "-o", output
            runs.append(time_command("analyze", path, *options, checkout=checkout))
            shutil.rmtree(output)
        return statistics.median(run[0] for run in runs), max(run[1] for run in runs)


ROWS = tuple(name for name in vars(Rows) if not name.startswith("_"))


def _whole_numbers(scan: Array) -> Array:
    return np.asarray(scan * (60000 / scan.max()), np.uint16)

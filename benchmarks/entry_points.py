"""Every command and Python entry point on a small and a large input, beside the last release or a floor.

    python -m benchmarks.entry_points [--release PATH] [--only readers exports ...] [--tiny]

A command is timed from its start to its exit. Without a release that has it, it stands beside its imports alone.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks.scan_files import FORMATS
from benchmarks.timing import as_installed, seconds, time_command
from octa_rt import read_volume
from octa_rt.cli.benchmark.measure import describe_computer
from octa_rt.core.arrays import Array
from octa_rt.io.layout import shape_text
from octa_rt.io.options import ReadOptions
from octa_rt.io.stacks import write_picture
from octa_rt.output.exports import EXPORTS
from octa_rt.simulate import simulate_scan
from octa_rt.simulate.retina import simulate_eye

_SPACING, _EYE_SPACING = (1.5, 1.5, 1.5), (3.125, 15.0, 15.0)
_IMPORTS = "import numpy, numba, onnxruntime, tifffile, jinja2, rich.progress"
# Prints the seconds of each statement, or null for one that this version lacks.
_STATEMENTS = """
import json, shutil, sys, time, octa_rt
folder, times = sys.argv[1], []
result = octa_rt.load_result(folder)
for statement in [sys.argv[2], *sys.argv[2:]]:  # The first also loads the libraries.
    start = time.perf_counter()
    try:
        exec(statement)
        times.append(time.perf_counter() - start)
    except octa_rt.InputError:
        times.append(None)
    shutil.rmtree(folder + "-copy", ignore_errors=True)
print(json.dumps(times[1:]))
"""

Row = tuple[str, float, str, float]
"""The job, its seconds, what it stands beside, and the seconds of that."""


@dataclass(frozen=True)
class Size:
    scan: tuple[int, int, int]
    eye: tuple[int, int, int]
    batch: int
    """So many small scans, and as many en-face images."""

    def __str__(self) -> str:
        return f"a scan of {shape_text(self.scan)}, an eye of {shape_text(self.eye)}, and batches of {self.batch}"


SIZES = Size((64, 128, 128), (224, 128, 128), 4), Size((192, 384, 384), (320, 400, 400), 12)
TINY = (Size((64, 96, 96), (224, 64, 64), 4),) * 2


class Jobs:
    """Each public method gives the rows of one group, for inputs of one size in the folder `home`."""

    def __init__(
        self, size: Size, small_scan: tuple[int, int, int], home: Path, release: Path | None
    ) -> None:
        self._size, self._small_scan, self._home, self._release = size, small_scan, home, release

    def start(self) -> Iterator[Row]:
        bare = _python("pass")
        yield "`import octa_rt`", _python("import octa_rt"), "Python alone", bare
        yield "`--help`", _python("from octa_rt.cli.main import main; main(['--help'])"), "Python alone", bare
        yield "`doctor`", time_command("doctor")[0], "The imports", self._imports

    def commands(self) -> Iterator[Row]:
        yield self._analysed
        np.save(mask := self._home / "mask.npy", read_volume(self._home / "scan" / "mask.tif").data > 0)
        yield self._command("`graph`", "graph", "graph", mask, "--spacing", *_SPACING)
        folders = self._home / "scan", shutil.copytree(self._home / "scan", self._home / "again")
        yield (
            "`track`, two scans",
            time_command("track", *folders, "-o", self._home / "track")[0],
            *self._floor,
        )
        times = [_open_review(self._folder("scan", each), each) for each in self._checkouts]
        yield self._beside("`review`, until it serves", times)

    def retina(self) -> Iterator[Row]:
        eye, images = simulate_eye(self._size.eye, _EYE_SPACING), self._home / "images"
        np.save(octa := self._home / "octa.npy", eye.octa)
        np.save(oct := self._home / "oct.npy", eye.oct)
        volumes = octa, "--oct", oct, "--axes", "zyx", "--spacing", *_EYE_SPACING
        yield self._command("`retina`, a volume with its OCT", "eye", "retina", *volumes)
        images.mkdir()
        inner = eye.octa[: eye.layers[2].max()].max(0)
        for number in range(self._size.batch):
            write_picture(np.roll(inner, number, 0), images / f"{number}.png")
        options = "--spacing", *_EYE_SPACING[1:]
        yield (
            one := self._command("`retina`, an en-face image", "image", "retina", images / "0.png", *options)
        )
        batch = time_command("retina", *images.iterdir(), *options, "-o", self._home / "eyes")[0]
        yield "`retina`, a batch of images", batch, "That, for each image", one[3] * self._size.batch

    def studies(self) -> Iterator[Row]:
        scans = [self._home / f"mouse{number}.npy" for number in range(self._size.batch)]
        for seed, path in enumerate(scans):
            np.save(path, simulate_scan(self._small_scan, _SPACING, seed).scan)
        options = "--axes", "zyx", "--spacing", *_SPACING
        yield self._command("`analyze`, a batch of small scans", "study", "analyze", *scans, *options)
        rows = [f"{path.stem},{'ab'[number % 2]}\n" for number, path in enumerate(scans)]
        (groups := self._home / "groups.csv").write_text("".join(["scan,group\n", *rows]))
        times = [
            time_command(
                *("compare", self._folder("study", each), "--groups", groups),
                *("-o", self._folder("comparison", each)),
                checkout=each,
            )[0]
            for each in self._checkouts
        ]
        yield self._beside("`compare` of that batch", times)

    def readers(self) -> Iterator[Row]:
        scan = np.asarray(self._scan * (60000 / self._scan.max()), np.uint16)
        for name, form in FORMATS.items():
            folder = Path(tempfile.mkdtemp(dir=self._home))
            form.write(path := folder / form.file_name, scan)
            raw: ReadOptions = {"raw_shape": scan.shape, "raw_dtype": "uint16"} if name == "raw" else {}
            read = partial(read_volume, path, "zyx" if "slices" in name else None, **raw)
            if not np.array_equal(read().data, scan):
                raise RuntimeError(f"{name} does not give back its array.")
            theirs = min(seconds(partial(form.read, path)) for _ in range(2))
            yield f"`read_volume`, {name}", min(seconds(read) for _ in range(2)), form.library, theirs
            shutil.rmtree(folder)

    def exports(self) -> Iterator[Row]:
        statements = {
            "`Result.save`": "result.save(folder + '-copy')",
            **{
                f"The same with `{kind}`": f"result.save(folder + '-copy', exports=['{kind}'])"
                for kind in EXPORTS
            },
            "`load_result`": "octa_rt.load_result(folder)",
        }
        _ = self._analysed
        ours, *others = (
            json.loads(_output(_STATEMENTS, self._folder("scan", each), *statements.values(), checkout=each))
            for each in self._checkouts
        )
        for job, own, theirs in zip(
            statements, ours, others[0] if others else [None] * len(ours), strict=True
        ):
            yield (job, own, "The release", theirs) if theirs else (job, own, "`Result.save`", ours[0])

    @cached_property
    def _scan(self) -> Array:
        """Mirrored sideways, since simulating a large one takes longer than analysing it."""
        z, y, x = self._size.scan
        part = simulate_scan((z, min(y, 192), min(x, 192)), _SPACING).scan
        return np.pad(part, ((0, 0), (0, y - part.shape[1]), (0, x - part.shape[2])), mode="symmetric")

    @cached_property
    def _analysed(self) -> Row:
        FORMATS["TIFF"].write(path := self._home / "scan.tif", self._scan)
        return self._command("`analyze`", "scan", "analyze", path, "--axes", "zyx", "--spacing", *_SPACING)

    @cached_property
    def _imports(self) -> float:
        return min(_python(_IMPORTS) for _ in range(2))

    @property
    def _floor(self) -> tuple[str, float]:
        return "The imports", self._imports

    @property
    def _checkouts(self) -> list[Path | None]:
        return [None, self._release] if self._release else [None]

    def _folder(self, name: str, checkout: Path | None) -> Path:
        return self._home / (f"{name}-release" if checkout else name)

    def _command(self, job: str, output: str, *arguments: object) -> Row:
        times = [
            time_command(*arguments, "-o", self._folder(output, each), checkout=each)[0]
            for each in self._checkouts
        ]
        return self._beside(job, times)

    def _beside(self, job: str, times: Sequence[float]) -> Row:
        return (job, times[0], "The release", times[1]) if self._release else (job, times[0], *self._floor)


GROUPS = tuple(name for name in vars(Jobs) if not name.startswith("_"))


def _output(code: str, *arguments: object, checkout: Path | None = None) -> bytes:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(command, cwd=checkout, env=as_installed())


def _python(code: str) -> float:
    return seconds(partial(_output, code))


def _open_review(folder: Path, checkout: Path | None) -> float:
    command = [sys.executable, "-m", "octa_rt", "review", str(folder), "--no-browser"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=checkout, env=as_installed()) as process:
        assert process.stdout is not None
        line, took = process.stdout.readline(), time.perf_counter() - start
        process.kill()
    if b"http" not in line:
        raise RuntimeError(f"The review of {folder} did not start.")
    return took


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--release", type=Path, help="a checkout of the last release")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="the groups to time")
    parser.add_argument("--tiny", action="store_true", help="tiny inputs, to see that everything runs")
    args = parser.parse_args()
    sizes = TINY if args.tiny else SIZES
    computer = describe_computer()
    print(f"{computer.cpu}, {computer.cores} cores. Small is {sizes[0]}. Large is {sizes[1]}.\n")
    print("| Job | Small (s) | Large (s) | Beside | Small (s) | Large (s) | Our share of its time |")
    print("|---|--:|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [
            Jobs(size, sizes[0].scan, Path(tempfile.mkdtemp(dir=scratch)), args.release) for size in sizes
        ]
        for checkout in {None, args.release}:
            time_command("doctor", checkout=checkout)  # It compiles the kernels.
        for group in args.only:
            small, large = (getattr(each, group)() for each in jobs)
            for (job, ours, beside, theirs), (_, ours_large, _, theirs_large) in zip(
                small, large, strict=True
            ):
                cells = f"{ours:.3f} | {ours_large:.3f} | {beside} | {theirs:.3f} | {theirs_large:.3f}"
                print(
                    f"| {job} | {cells} | {ours / theirs:.2f}, {ours_large / theirs_large:.2f} |", flush=True
                )


if __name__ == "__main__":
    main()

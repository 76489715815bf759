import csv
import time

import numpy as np
import pytest
import tifffile

from octa_rt.cli.main import main
from octa_rt.simulate import simulate_scan


@pytest.fixture(scope="session")
def scans():
    return [simulate_scan((32, 48, 48), (3.0, 1.5, 1.5), seed).scan for seed in range(3)]


@pytest.fixture
def files(tmp_path, scans):
    """Three scans in a folder."""
    paths = [tmp_path / "in" / f"scan {number}.tif" for number in range(3)]
    paths[0].parent.mkdir()
    for path, scan in zip(paths, scans, strict=True):
        tifffile.imwrite(path, scan)
    return paths


@pytest.fixture
def options(tmp_path, tiny_models):
    return [
        "-o",
        str(tmp_path / "out"),
        "--spacing",
        "3",
        "1.5",
        "1.5",
        "--models",
        str(tiny_models),
        "--device",
        "cpu",
    ]


@pytest.fixture
def cohort(tmp_path):
    """The rows of cohort.csv by name."""

    def read():
        with (tmp_path / "out/cohort.csv").open(encoding="utf-8-sig", newline="") as file:
            return {row["name"]: row for row in csv.DictReader(file)}

    return read


@pytest.fixture
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 300  # Long enough to compile every kernel.
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


@pytest.fixture(scope="session")
def write_mask():
    """Writes a tiny mask of two tubes, the second of which is `number` voxels longer than at its shortest."""

    def write(path, number):
        mask = np.zeros((9, 16, 48), np.uint8)
        mask[3:6, 3:6, 2:30] = mask[3:6, 10:13, 2 : 14 + number] = 255
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, mask)
        return path

    return write


@pytest.fixture
def graph(tmp_path):
    """Runs a batch of masks into the folder out."""

    def run(*words, output=tmp_path / "out"):
        return main(
            ["graph", "-o", str(output), "--threads", "1", "--spacing", "2", "2", "2", *map(str, words)]
        )

    return run

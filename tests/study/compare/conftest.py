import json

import numpy as np
import pytest

from octa_rt.study.compare.study import compare_groups


@pytest.fixture
def cohort(tmp_path):
    """Writes summaries of the scans s0, s1, ... with the given values, and returns their folder."""

    def write(**columns):
        for index, values in enumerate(zip(*columns.values(), strict=True)):
            summary = {
                "format_version": 1,
                "spacing_um": [3, 1.5, 1.5],
                "input": {"name": f"file {index}.tif"},
                "device": "cpu",
                "threads": index + 1,
                "precision": "exact",
                "models": {"name": "bundled", "origin": {}, "sha256": {"enhvess": "aa"}},
                "settings": {"prune_radii": 1.5},
                "versions": {"octa_rt": "1"},
                **dict(zip(columns, values, strict=True)),
            }
            folder = tmp_path / "cohort" / f"s{index}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "summary.json").write_text(json.dumps(summary, default=np.generic.item))
        return tmp_path / "cohort"

    return write


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "groups.csv").write_bytes(text.encode(encoding))
        return tmp_path / "groups.csv"

    return write


@pytest.fixture
def study(cohort, table):
    """Compares the scans whose columns in the table are given, with the values `y` as their mean diameter."""

    def compare(y, columns, *, summaries=None, **options):
        rows = zip((f"s{index}" for index in range(len(y))), *columns.values(), strict=True)
        text = "\n".join(";".join(map(str, row)) for row in [("scan", *columns), *rows])
        return compare_groups(cohort(mean_diameter_um=y, **summaries or {}), table(text), **options)

    return compare

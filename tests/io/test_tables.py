import csv

import numpy as np
import pytest

from octa_rt.io.tables import write_csv


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_numbers_are_written_as_python_spells_them(tmp_path, dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-20, 20, 3000)
    values = np.r_[values, 0, -0.0, 1e-4, 1e16, 3, np.inf, -np.inf, np.nan].astype(dtype)
    counts = np.where(np.isnan(values), np.nan, np.arange(len(values)))
    write_csv({"value": values, "count": counts, "flag": values > 0}, tmp_path / "a.csv")
    *rows, last = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1:]
    assert rows == [[str(v), str(row), str(int(v > 0))] for row, v in enumerate(values[:-1].tolist())]
    assert last == ["", "", "0"]

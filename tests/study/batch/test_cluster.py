import os
import shutil
import subprocess
import sys

import psutil
import pytest

import octa_rt
from octa_rt.cli.main import main

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(
    sys.platform == "win32" and "WINEPREFIX" in os.environ,
    reason="Dask waits for a clock that ticks as coarsely as that of Windows, and Wine's never does",
)


def test_a_cluster_finishes_although_a_worker_is_killed(
    tmp_path, files, options, tiny_models, cohort, wait_for
):
    copies = [shutil.copyfile(files[n % 3], files[0].with_name(f"copy {n}.tif")) for n in range(9)]
    files[0].write_bytes(b"damaged")
    alone = [octa_rt.analyze(path, (3, 1.5, 1.5), models=tiny_models, device="cpu") for path in copies[:3]]
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(local_directory=tmp_path, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        pids = client.run(os.getpid)
        command = [sys.executable, "-m", "octa_rt", "analyze", files[0], *copies, *options]
        with subprocess.Popen([*command, "--scheduler", cluster.scheduler_address]) as run:
            wait_for(lambda: any((tmp_path / "out").glob("copy*/summary.json")) or run.poll() is not None)
            busy = next(address for address, tasks in client.processing().items() if tasks)
            psutil.Process(pids[busy]).kill()
        assert run.returncode == 2
    rows = cohort()
    assert rows.pop("scan 0")["status"] == "failed"
    lengths = [float(row["total_length_um"]) for row in rows.values()]
    assert lengths == [result.summary["total_length_um"] for result in alone] * 3
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        ".octa_rt-study.json",
        "cohort.csv",
        *rows,
        "overview.html",
    ]


def test_an_address_that_is_none_gets_a_message(files, options, capsys):
    assert main(["analyze", *map(str, files), *options, "--scheduler", "nonsense://"]) == 2
    assert "--scheduler" in capsys.readouterr().err

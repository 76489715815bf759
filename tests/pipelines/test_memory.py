import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import octa_rt
from benchmarks.memory import EXPORTS, limit_and_peak
from octa_rt.cli.main import main
from octa_rt.core.job import Job
from octa_rt.filters.roughness import check_not_noise, surface_faces
from octa_rt.pipelines.base import pipeline_class
from octa_rt.simulate import simulate_scan

SPACING = (1.5, 1.5, 1.5)


def noise(shape, share):
    return np.random.default_rng(0).random(shape, np.float32) < share


def speckled():
    scan = simulate_scan((64, 96, 96), SPACING, 0).scan
    return scan + scan.max() * (gaussian_filter(noise(scan.shape, 0.5) * 1.0, 1.5) > 0.56)


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
@pytest.mark.parametrize(
    ("name", "make", "spacing"),
    [
        ("cortex", speckled, SPACING),
        ("mask", lambda: noise((32, 64, 64), 0.3), SPACING),
        ("retina", lambda: gaussian_filter(noise((200, 200), 0.5) * 1.0, 1), (12, 12)),
    ],
)
def test_the_least_limit_that_is_accepted_holds_with_every_export(tmp_path, name, make, spacing):
    np.save(tmp_path / "input.npy", make())
    # Compiling takes memory of its own, once.
    pipeline_class(name)(device="cpu").run(tmp_path / "input.npy", spacing, axes="zyx").save(
        tmp_path / "out", exports=EXPORTS
    )
    limit, peak = limit_and_peak(name, tmp_path / "input.npy", spacing, 2)
    assert limit / 2 < peak <= limit


def test_a_rough_mask_is_refused_before_it_is_traced(tmp_path, capsys):
    mask, stages = noise((48, 128, 128), 0.3), []
    with pytest.raises(octa_rt.InputError, match=r"voxels of centreline.*Raise --memory"):
        octa_rt.extract_graph(
            mask, SPACING, threads=1, memory_gib=0.2, progress=lambda s, _: stages.append(s)
        )
    assert stages[-1] == "thinning"
    np.save(tmp_path / "mask.npy", mask)
    command = ["graph", str(tmp_path / "mask.npy"), "-o", str(tmp_path / "out"), "--spacing", "1", "1", "1"]
    assert main([*command, "--threads", "1", "--memory", "0.155"]) == 2
    assert "voxel faces" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_file_of_doubles_counts_against_the_limit(tmp_path):
    np.lib.format.open_memmap(tmp_path / "mask.npy", "w+", float, (100, 250, 250))
    with pytest.raises(octa_rt.InputError, match="needs about"):
        octa_rt.extract_graph(tmp_path / "mask.npy", SPACING, threads=1, memory_gib=0.2)


@pytest.mark.parametrize("share", [0.15, 0.3, 0.7])
def test_noise_is_refused_without_a_limit_wherever_it_lies(share):
    mask, stages = np.pad(noise((80, 140, 140), share), [(0, 200), (5, 0), (0, 0)]), []
    with pytest.raises(octa_rt.InputError, match=r"as in noise.*1,000,000"):
        octa_rt.extract_graph(mask, SPACING, progress=lambda stage, _: stages.append(stage))
    assert "thinning" not in stages


def test_dense_vessels_are_no_noise(eye_result):
    check_not_noise(np.tile(eye_result.mask, (1, 2, 2)), "an eye", Job(1))
    check_not_noise(np.tile(eye_result.enface_mask, (1, 8, 8)), "a wide field", Job(1))


@given(st.tuples(*[st.integers(1, 40)] * 3), st.floats(0, 1))
def test_every_face_is_counted_once(shape, share):
    mask = noise(shape, share)
    assert surface_faces(mask, Job(2)).sum() == sum(np.diff(mask, axis=axis).sum() for axis in range(3))

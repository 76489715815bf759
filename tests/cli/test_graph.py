import json
import threading

import numpy as np
import pytest
from scipy import ndimage
from scipy.io import savemat

import octa_rt
from octa_rt.cli.main import main

SPACING = ["--spacing", "2", "1", "1"]


@pytest.fixture
def mask():
    """A bar with a gap of one voxel, and a speck."""
    mask = np.zeros((12, 20, 60), bool)
    mask[4:7, 7:13, 5:55] = mask[10, 17, 3] = True
    mask[:, :, 30] = False
    return mask


def test_the_mask_is_cleaned_only_if_asked(mask, tmp_path):
    np.save(tmp_path / "mask.npy", mask)
    for name, options, components in (("plain", [], 3), ("clean", ["--close", "--min-component", "5"], 1)):
        assert (
            main(["graph", str(tmp_path / "mask.npy"), "-o", str(tmp_path / name), *SPACING, *options]) == 0
        )
        result = octa_rt.load_result(tmp_path / name)
        assert result.summary["n_components"] == components
        assert np.array_equal(result.mask, mask) == (not options)


def test_an_image_from_the_masks_file_and_the_exports(mask, tmp_path):
    path, out = str(tmp_path / "both.mat"), tmp_path / "out"
    savemat(path, {"seg": mask, "scan": ndimage.gaussian_filter(mask.astype(float), (0.8, 1.6, 1.6))})
    files = ["--variable", "seg", "--image", path, "--image-variable", "scan", "--xlsx", "--points"]
    assert main(["graph", path, "-o", str(out), *SPACING, *files, "--order-point", "10", "10", "6"]) == 0
    assert json.loads((out / "summary.json").read_bytes())["mean_fwhm_um"] == pytest.approx(6.3, abs=1)
    assert {"results.xlsx", "points.csv"} <= {file.name for file in out.iterdir()}
    assert np.isnan(octa_rt.load_result(out).graph.segments["branch_order"]).sum() == 1


def test_a_bad_setting_exits_with_2(mask, tmp_path, capsys):
    np.save(tmp_path / "mask.npy", mask)
    assert (
        main(["graph", str(tmp_path / "mask.npy"), "-o", str(tmp_path / "o"), *SPACING, "--bridge", "-1"])
        == 2
    )
    assert "bridge_gap_um must be a number from 0 to 200" in capsys.readouterr().err
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    "setting",
    [
        {"prune_radii": float("nan")},
        {"min_branch_um": "7"},
        {"depth_bin_um": 0},
        {"order_from": "pial"},
        {"close_mask": "no"},
        {"order_points_um": (1, 2, 3)},
        {"order_points_um": []},
    ],
)
def test_bad_settings_are_named(mask, setting):
    with pytest.raises(octa_rt.InputError, match=next(iter(setting))):
        octa_rt.extract_graph(mask, (1, 1, 1), **setting)


def test_a_roi_keeps_the_scans_coordinates_and_the_result_its_own_mask(mask):
    result = octa_rt.extract_graph(mask, (2, 1, 1), roi=((2, 9), (3, None), (35, 50)))
    mask[:] = False
    assert result.mask.sum() == 3 * 6 * 15
    assert sorted(result.graph.nodes["x_um"]) == pytest.approx([35, 49], abs=0.01)
    assert result.graph.segments["depth_um"] == pytest.approx([10], abs=0.1)


def test_progress_and_cancelling(mask):
    stages, cancel = [], threading.Event()
    octa_rt.extract_graph(mask, (1, 1, 1), mask.astype(float), progress=lambda stage, _: stages.append(stage))
    assert {"thinning", "tracing", "centrelines", "fitting", "recentring", "measuring"} <= set(stages)
    with pytest.raises(octa_rt.Cancelled):
        octa_rt.extract_graph(
            mask, (1, 1, 1), progress=lambda s, _: s == "tracing" and cancel.set(), cancel=cancel
        )

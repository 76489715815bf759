"""Every density covers one region, whoever set it and wherever the result goes next."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

import octa_rt
from octa_rt.cli.main import main
from octa_rt.core.job import Job
from octa_rt.measure.catalogue import measures_of
from octa_rt.measure.tissue import voxels_by_depth
from octa_rt.simulate import Framing, simulate_scan
from octa_rt.skeleton.bits import BitMask

SPACING = (2.0, 1.5, 1.5)
SHAPE = (72, 64, 80)
LEFT = np.broadcast_to(np.arange(80) < 50, SHAPE[1:])


@pytest.fixture(scope="module")
def scan():
    return simulate_scan(SHAPE, SPACING, 1, air_um=36, tilt=(0.1, 0.05)).scan


@pytest.fixture(scope="module")
def pipeline():
    with octa_rt.Pipeline(device="cpu", threads=2) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def found(pipeline, scan):
    return pipeline.run(scan, SPACING)


def assert_one_region(result):
    summary = result.summary
    assert not (result.mask & ~result.region).any()
    assert summary["tissue_volume_mm3"] == pytest.approx(result.region.sum() * np.prod(SPACING) / 1e9)
    assert summary["length_density_mm_per_mm3"] == pytest.approx(
        summary["total_length_um"] / 1000 / summary["tissue_volume_mm3"]
    )
    assert sum(summary["by_depth"]["tissue_volume_mm3"]) == pytest.approx(summary["tissue_volume_mm3"])


@given(st.integers(0, 999))
def test_voxels_are_counted_at_their_depth_in_any_region(seed):
    rng = np.random.default_rng(seed)
    region, mask = rng.random((2, 9, 4, 5)) < rng.random((2, 1, 1, 1))
    bounds = rng.integers(-4, 13, (2, 4, 5)) + rng.integers(-9, 9)
    depth = np.maximum(np.arange(9)[:, None, None] - bounds[0], 0)
    counted = voxels_by_depth(BitMask.of(region, Job(1)), BitMask.of(mask, Job(1)), bounds[0], Job(1))
    for ours, voxels in zip(counted, (region, region & mask), strict=True):
        assert_array_equal(ours, np.bincount(depth[voxels], minlength=len(ours)))


def test_air_is_left_out_and_drawn_in_the_report(found):
    assert_one_region(found)
    assert not found.region[:8].any() and found.region[30:50].mean() > 0.9
    assert "Measured region" in found._repr_html_()


@pytest.mark.parametrize("deep", [False, True])
def test_exclude_trims_the_region_and_moves_no_other_voxel(pipeline, scan, found, deep):
    exclude = ~LEFT & (np.arange(72) > 40)[:, None, None] if deep else ~LEFT
    result = pipeline.run(scan, SPACING, exclude=exclude)
    assert_one_region(result)
    assert_array_equal(result.region, found.region & ~exclude)
    assert_array_equal(result.mask, found.mask & ~exclude)


def test_a_picture_sets_the_a_lines_and_a_volume_every_voxel(pipeline, scan, found):
    from_above = pipeline.run(scan, SPACING, region=LEFT)
    assert_array_equal(from_above.region.any(0), LEFT)
    assert not from_above.region[:8].any()
    own = np.zeros(SHAPE, np.uint8)
    own[4:60, 10:] = 255
    result = pipeline.run(scan, SPACING, region=own)
    assert_array_equal(result.region, own > 0)
    assert_one_region(result)
    assert result.summary["region"]["source"] == "user"


def test_a_vessel_that_the_region_cuts_has_no_dead_end():
    z, y, _ = np.indices(SHAPE)
    tube = np.hypot((z - 30) * 2, (y - 30) * 1.5) < 5
    summary = octa_rt.extract_graph(tube, SPACING, region=LEFT).summary
    assert (summary["n_dead_ends"], summary["n_face_ends"]) == (0, 2)
    assert summary["total_length_um"] == pytest.approx(75, abs=3)


@pytest.mark.parametrize("order", ["like the scan", "zyx"])
def test_files_are_read_like_the_scan_where_they_fit(tmp_path, scan, found, order):
    exclude = np.zeros(SHAPE, np.uint8)
    exclude[50:, :20] = 1
    tifffile.imwrite(tmp_path / "scan.tif", scan[::-1].transpose(1, 0, 2))
    tifffile.imwrite(tmp_path / "out.tif", exclude if order == "zyx" else exclude[::-1].transpose(1, 0, 2))
    Image.fromarray(LEFT * np.uint8(255)).save(tmp_path / "in.png")
    files = ["--region", tmp_path / "in.png", "--exclude", tmp_path / "out.tif", "-o", tmp_path / "result"]
    command = [
        "analyze",
        tmp_path / "scan.tif",
        "--axes",
        "yzx",
        "--flip",
        "z",
        "--spacing",
        *SPACING,
        *files,
    ]
    assert main(list(map(str, command))) == 0
    result = octa_rt.load_result(tmp_path / "result")
    assert_array_equal(result.region, found.region & LEFT & (exclude == 0))
    assert (
        result.summary["region"].items() >= {"source": "user", "file": "in.png", "exclude": "out.tif"}.items()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": LEFT.T}, "80×64, but the scan is 72×64×80"),
        ({"exclude": np.ones(SHAPE[1:])}, "leave nothing"),
        ({"region": np.random.default_rng(0).random(SHAPE)}, "not a mask"),
    ],
)
def test_a_region_that_cannot_be_meant_is_refused(pipeline, scan, options, message):
    with pytest.raises(octa_rt.InputError, match=message):
        pipeline.run(scan, SPACING, **options)


def test_an_roi_keeps_its_part_of_the_region(pipeline, scan, found):
    result = pipeline.run(scan, SPACING, roi=((10, 50), (8, None), (None, None)), exclude=~LEFT)
    assert_array_equal(result.region, (found.region & LEFT)[10:50, 8:])
    assert_one_region(result)


@pytest.mark.parametrize("roi", [None, ((10, 60), (8, None), (None, None))])
def test_tracing_a_results_mask_again_or_reviewing_it_gives_its_numbers(tmp_path, pipeline, scan, roi):
    padded = np.pad(scan, ((0, 5), (3, 0), (0, 0)))
    exclude = np.pad(~LEFT, ((3, 0), (0, 0)))
    result = pipeline.run(padded, (2.7, 1.5, 1.5), refractive_index=1.33, roi=roi, exclude=exclude)
    result.save(tmp_path)
    again = octa_rt.extract_graph(tmp_path / "mask.tif", image=tmp_path / "enhanced.tif")
    known = {name: value for name, value in measures_of(result.summary).items() if value is not None}
    for other in (again, octa_rt.Review(tmp_path).result()):
        assert {name: other.summary[name] for name in known} == pytest.approx(known, rel=1e-6)
        assert_array_equal(other.region, result.region)
        for column in ("z_um", "depth_um"):
            assert other.graph.nodes[column] == pytest.approx(result.graph.nodes[column])


def test_a_review_draws_no_vessel_in_the_air(tmp_path, found):
    found.save(tmp_path)
    with pytest.raises(octa_rt.InputError, match="outside the measured region"):
        octa_rt.Review(tmp_path).draw([(4, 20, 20), (4, 60, 60)], snap=False)


def test_a_result_of_release_0_2_opens_with_the_region_that_it_measured(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "data/format_1", tmp_path / "old")
    stored, result = json.loads((folder / "summary.json").read_bytes()), octa_rt.load_result(folder)
    assert stored.items() <= result.summary.items()
    assert result.region.sum() * 3 * 1.5 * 1.5 / 1e9 == pytest.approx(stored["tissue_volume_mm3"])


def test_a_structural_oct_shows_the_region_however_it_is_stored(pipeline, tmp_path):
    spacing, framing = (2, 2, 2), Framing(glass_lines=2, sag_um=15)
    truth = simulate_scan((110, 96, 96), spacing, 2, air_um=70, framing=framing, with_oct=True)
    np.save(tmp_path / "scan.npy", truth.scan)
    np.save(tmp_path / "oct.npy", 20 * np.log10(truth.oct) - 60)
    command = ["analyze", str(tmp_path / "scan.npy"), "--spacing", "2", "2", "2", "-o", str(tmp_path / "out")]
    assert main([*command, "--oct", str(tmp_path / "oct.npy")]) == 0
    for result in octa_rt.load_result(tmp_path / "out"), pipeline.run(truth.scan, spacing, oct=truth.oct):
        assert result.summary["region"]["oct"]
        assert result.region[truth.region].mean() > 0.9
        assert truth.region[result.region].mean() > 0.98
    with pytest.raises(octa_rt.InputError, match="OCT of the same scan"):
        pipeline.run(truth.scan, spacing, oct=truth.oct[:, 1:])

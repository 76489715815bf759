"""Work and memory follow the tissue, and B-scans can be pushed as they are acquired."""

import mmap
import sys
import tempfile
import threading

import h5py
import numpy as np
import psutil
import pytest
import tifffile

import octa_rt
from octa_rt.core import boxes, memory, paging
from octa_rt.inference import host_runner
from octa_rt.pipelines import acquisition
from octa_rt.simulate import Framing, simulate_scan

SPACING = (1.5, 1.5, 1.5)


@pytest.fixture(scope="module")
def pipeline():
    with octa_rt.Pipeline(device="cpu", threads=2) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def scan():
    """Tissue under a sloping surface, as B-scans."""
    values = simulate_scan((88, 200, 72), SPACING, 1, air_um=35, tilt=(0.1, 0.0)).scan
    return (values * (60000 / values.max())).astype(np.uint16).transpose(1, 0, 2).copy()


@pytest.fixture(scope="module")
def whole(pipeline, scan):
    return pipeline.run(scan, SPACING, axes="yzx")


@pytest.fixture
def short_rounds(monkeypatch):
    monkeypatch.setattr(acquisition, "_ROUND_B_SCANS", 40)


def pushed(pipeline, scan, at_once, spacing=SPACING, **options):
    with pipeline.start(scan.shape, spacing, **options) as running:
        for y in range(0, len(scan), at_once):
            running.push(scan[y : y + at_once] if at_once > 1 else scan[y])
        return running.finish()


def assert_same(result, expected):
    for name in ("mask", "skeleton", "region", "preview"):
        np.testing.assert_array_equal(getattr(result, name), getattr(expected, name))
    np.testing.assert_allclose(result.enhanced, expected.enhanced, atol=1e-5)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def test_the_networks_run_only_near_the_tissue_whatever_the_tiles(pipeline, monkeypatch):
    deep = simulate_scan((420, 72, 96), SPACING, 2, air_um=240, tilt=(0, 0.3), framing=Framing(tissue_um=100))
    column, computed = host_runner._TileRun.column, []
    monkeypatch.setattr(
        host_runner._TileRun, "column", lambda run, box: computed.append(box) or column(run, box)
    )
    result = pipeline.run(deep.scan, SPACING)
    assert 0 < sum(np.prod(boxes.extent(box)) for box in computed) < 0.4 * deep.scan.size
    assert dice(result.mask, deep.mask & result.region) > 0.7
    assert not result.enhanced[~result.region].any()
    assert result.mask.shape == result.enhanced.shape == result.preview.shape == deep.scan.shape
    assert_same(octa_rt.analyze(deep.scan, SPACING, device="cpu", threads=1, tile=(24, 72, 48)), result)


@pytest.mark.parametrize("form", ["tif", "h5", "memmap"])
def test_volumes_in_files_give_the_same_result(pipeline, scan, whole, tmp_path, monkeypatch, form):
    monkeypatch.setattr(memory, "_MOST_KEPT", 0)
    monkeypatch.setattr(memory, "_SMALL_VOLUME", 0)
    source = tmp_path / f"scan.{form.replace('memmap', 'tif')}"
    if form == "h5":
        with h5py.File(source, "w") as file:
            file.create_dataset("scan", data=scan, chunks=(16, 16, 16))
    else:
        tifffile.imwrite(source, scan)
    result = pipeline.run(
        tifffile.memmap(source, mode="r") if form == "memmap" else source, SPACING, axes="yzx"
    )
    assert isinstance(result.enhanced.base, mmap.mmap)
    assert_same(result, whole)


def test_a_full_disk_is_named(pipeline, scan, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_KEPT", 0)
    monkeypatch.setattr(memory, "_SMALL_VOLUME", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(octa_rt.InputError, match="set TMPDIR"):
        pipeline.run(scan, SPACING, axes="yzx")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems page out by themselves")
def test_paging_out_frees_memory_and_loses_nothing(tmp_path):
    np.zeros(4096, np.uint8).tofile(tmp_path / "private")
    private = paging.followed(np.memmap(tmp_path / "private", mode="c")[1:])
    ours = paging.zeros_on_disk((32, 1024, 1024), np.uint8)
    private[:] = ours[:] = 7
    before = psutil.Process().memory_info().shared
    paging._page_out()
    assert psutil.Process().memory_info().shared < before - ours.nbytes / 2
    assert private.min() == ours.min() == 7


def test_pushed_b_scans_give_nearly_the_whole_scans_result(pipeline, scan, whole, short_rounds):
    result = pushed(pipeline, scan, 1)
    assert result.summary["preprocessing"]["share_done_while_scanning"] > 0.5
    np.testing.assert_array_equal(result.region, whole.region)
    assert dice(result.mask, whole.mask) > 0.98
    for name in ("total_length_um", "mean_diameter_um"):
        assert result.summary[name] == pytest.approx(whole.summary[name], rel=0.02)
    with octa_rt.Pipeline(device="cpu", threads=1, tile=(16, 96, 96)) as other:
        assert_same(pushed(other, scan, 77), result)


def test_pushing_works_with_resampling_padding_and_the_options_of_run(pipeline, scan):
    stored = np.pad(scan[:, ::-2].astype(np.float32), [(6, 0), (3, 0), (0, 5)])
    stored[9, 20, 20] = np.nan
    options = {"spacing": (3.0, 2.7, 1.5), "flip": "z", "roi": ((0, None), (20, None), (4, 60))}
    result = pushed(pipeline, stored[:150], 64, **options)
    assert result.summary["preprocessing"]["share_done_while_scanning"] > 0.5
    assert (
        dice(result.mask, pipeline.run(stored[:150], options.pop("spacing"), axes="yzx", **options).mask)
        > 0.98
    )


def test_early_work_is_dropped_if_the_scan_turns_out_otherwise(pipeline, scan, monkeypatch):
    monkeypatch.setattr(acquisition, "_LAST_ROUND", 0.65)
    changed = scan.copy()
    changed[:130] //= 8
    result = pushed(pipeline, changed, 50)
    assert result.summary["preprocessing"]["share_done_while_scanning"] == 0
    assert_same(result, pipeline.run(changed, SPACING, axes="yzx"))


def test_a_given_region_replaces_the_one_that_was_assumed(pipeline, scan):
    region = np.zeros(scan.shape, bool)
    region[:, 6:] = True  # With the air, where the early rounds saw the mirror image of the tissue.
    result, expected = (
        pushed(pipeline, scan, 50, region=region),
        pipeline.run(scan, SPACING, axes="yzx", region=region),
    )
    assert dice(result.mask, expected.mask) > 0.97


def test_mistakes_in_pushing_are_named(pipeline, scan):
    for options, message in [
        ({"axes": "zyx"}, "begin with it"),
        ({"spacing_um": (3, 15, 15)}, "too coarse"),
        ({"shape": (200, 88)}, "The shape must"),
        ({"shape": "large"}, "The shape must"),
        ({"region": np.ones((5, 5), bool)}, "Give a mask of the whole scan"),
        ({"exclude": "missing.tif"}, "missing.tif"),
    ]:
        with pytest.raises(octa_rt.InputError, match=message):
            pipeline.start(**{"shape": scan.shape, "spacing_um": SPACING, **options})
    cancel = threading.Event()
    with pipeline.start(scan.shape, SPACING, cancel=cancel) as running:
        running.push(scan[0])
        for wrong, message in [(scan[0].T, "88×72"), (scan, "201 were"), (scan[1] / 2, "float64")]:
            with pytest.raises(octa_rt.InputError, match=message):
                running.push(wrong)
        with pytest.raises(octa_rt.InputError, match="Only 1 of"):
            running.finish()
        running.push(scan[1:])
        cancel.set()
        with pytest.raises(octa_rt.Cancelled):
            running.finish()
    assert not [each for each in threading.enumerate() if each.name.startswith("octa_rt-acquisition")]

"""Volumes in time, from the file to the tables of stalls."""

import csv

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import octa_rt
from benchmarks.stalls import simulate_series, true_states
from octa_rt import InputError
from octa_rt.cli.main import main
from octa_rt.core.job import Job
from octa_rt.io.series import aligned_mean
from octa_rt.measure.stalls import Stalls
from octa_rt.simulate import Place

SPACING = (2.0, 2.0, 2.0)


@pytest.fixture(scope="module")
def series():
    def render(drawing, rng):
        blurred = ndimage.gaussian_filter(drawing.mask.astype(np.float32), 0.8) + 0.1
        return (4000 * blurred * rng.gamma(4, 1 / 4, blurred.shape)).astype(np.uint16)

    place = Place.grow((56, 80, 88), SPACING, 3)
    place = Place(place.network, place.shape, SPACING, air_um=-40.0)
    return place, *simulate_series(place, render, 10, 3)


@pytest.fixture(scope="module")
def result(series):
    return octa_rt.analyze(series[1], SPACING, axes="tzyx", device="cpu", threads=2)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_stalls_are_found_in_the_volumes_that_have_them(series, result):
    states = result.stalls.states
    true, found = true_states(result, series[0], series[2]) & (states >= 0), states == 1
    assert true.sum() >= 10
    assert found[true].mean() >= 0.8
    assert true[found].mean() >= 0.8
    assert result.summary["stalled_fraction"] == pytest.approx(true[states >= 0].mean(), abs=0.015)
    assert result.graph.segments["n_stalls"][states[0] >= 0].sum() == len(result.stalls.events["segment_id"])


def test_seconds_are_never_guessed(result):
    assert result.summary["mean_stall_s"] is None
    assert result.summary["mean_stall_frames"] >= 1
    assert np.isnan(result.stalls.events["duration_s"]).all()


def test_another_order_of_axes_a_flip_and_an_roi_give_the_same_stalls(series, result):
    stored = series[1][:, ::-1].transpose(2, 3, 1, 0)
    options = {"axes": "yxzt", "flip": "z", "frame_interval_s": 4, "device": "cpu", "threads": 2}
    other = octa_rt.analyze(stored, SPACING, **options)
    assert other.summary["stalled_fraction"] == pytest.approx(result.summary["stalled_fraction"], abs=0.005)
    assert other.summary["mean_stall_s"] == pytest.approx(4 * other.summary["mean_stall_frames"])
    part = octa_rt.analyze(stored, SPACING, roi=((5, 56), (12, 80), (9, 88)), **options)
    true = true_states(part, series[0], series[2]) & (part.stalls.states >= 0)
    assert np.mean(part.stalls.states[true] == 1) >= 0.8


def test_the_folder_has_the_files_interval_and_keeps_its_stalls_through_a_review(series, result, tmp_path):
    notes = {"axes": "TZYX", "finterval": 2.5, "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(tmp_path / "series.tif", series[1], imagej=True, resolution=(0.5, 0.5), metadata=notes)
    folder = tmp_path / "out"
    assert (
        main(
            ["analyze", str(tmp_path / "series.tif"), "--axes", "tzyx", "--device", "cpu", "-o", str(folder)]
        )
        == 0
    )
    events = rows_of(folder / "stalls.csv")
    assert [float(row["duration_s"]) for row in events] == (
        2.5 * result.stalls.events["duration_frames"]
    ).tolist()
    assert [float(row["time_s"]) for row in rows_of(folder / "stalls_by_time.csv")] == (
        2.5 * np.arange(10)
    ).tolist()
    assert (octa_rt.load_result(folder).stalls.states == result.stalls.states).all()
    with octa_rt.Review(folder, threads=1) as review:
        review.delete(gone := int(events[0]["segment_id"]))
    kept = {int(row["segment_id"]) for row in rows_of(folder / "reviewed" / "stalls.csv")}
    assert kept
    assert gone not in kept


def test_a_blank_volume_is_unknown_and_no_stall(series):
    volumes = series[1].copy()
    volumes[4] = np.random.default_rng(0).gamma(4, 100, volumes.shape[1:])
    stalls = octa_rt.analyze(volumes, SPACING, axes="tzyx", device="cpu", threads=2).stalls
    assert (stalls.states[4] == -1).all()
    assert np.nanmax(stalls.by_time["stalled_fraction"]) < 0.25


def test_a_jump_during_a_volume_is_no_stall(series, result):
    volumes = series[1].copy()
    volumes[4, :, 45:] = np.roll(volumes[4, :, 45:], 6, axis=2)
    stalls = octa_rt.analyze(volumes, SPACING, axes="tzyx", device="cpu", threads=2).stalls
    assert stalls.by_time["n_stalled"][4] <= result.stalls.by_time["n_stalled"][4] + 3
    assert stalls.by_time["n_capillaries"][4] >= 0.3 * result.stalls.by_time["n_capillaries"][4]


@pytest.mark.parametrize("seed", range(3))
def test_whole_shifts_are_found_and_undone(series, seed):
    shifts = np.random.default_rng(seed).integers(-5, 6, (4, 3)) * [[0], [1], [1], [1]]
    whole = series[1][0].astype(np.float32)
    frames = np.stack([np.roll(whole, shift, (0, 1, 2))[6:-6, 6:-6, 6:-6] for shift in shifts])
    frames[2, 20, 20, 20] = np.nan
    mean, found = aligned_mean(frames, Job(1))
    assert (found.shifts == shifts).all()
    assert mean == pytest.approx(frames[0])


def test_runs_of_stalled_volumes_become_events():
    states = np.array([[1, 1, 0, 1, 0, 0], [0, 1, 1, -1, 0, 0], [-1] * 6], np.int8).T
    stalls = Stalls(states, np.array([3, 7, 8]), 0.5)
    columns = ("segment_id", "first_frame", "duration_frames", "duration_s", "is_cut")
    assert list(zip(*map(stalls.events.get, columns), strict=True)) == [
        (3, 0, 2, 1, True),
        (3, 3, 1, 0.5, False),
        (7, 1, 2, 1, True),
    ]
    assert stalls.by_time["stalled_fraction"].tolist() == [0.5, 1, 0.5, 1, 0, 0]
    assert stalls.columns["n_stalls"] == pytest.approx([2, 1, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        ((20, 30, 30), {"axes": "tzyx"}, "needs four axes"),
        ((20, 30, 30), {"frame_interval_s": 2}, "Name their axis as t"),
        ((3, 20, 30, 30), {"axes": "tzyx", "frame_interval_s": 0}, "positive number of seconds"),
        ((3, 20, 2, 30, 30), {"axes": "tyrzx"}, "either r"),
    ],
)
def test_a_series_that_is_described_wrongly_is_refused(shape, options, reason):
    with pytest.raises(InputError, match=reason):
        octa_rt.analyze(np.ones(shape, np.uint8), SPACING, device="cpu", **options)

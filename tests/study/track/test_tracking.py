"""Tracks against the simulator's truth."""

from dataclasses import replace

import numpy as np
import pytest

import octa_rt
from benchmarks.tracking import Series, true_segments
from octa_rt import InputError
from octa_rt.graph.vessel_graph import positions
from octa_rt.simulate import Optics, Place, Pose, clouded
from octa_rt.study.track.transform import Transform


def truth_of(tracking, place):
    return true_segments(Series([place], [Pose()], None, []), tracking)


def inside(points, place, margin_um=0):
    corner = (np.array(place.shape) - 1) * place.spacing_um
    return ((points > margin_um) & (points < corner - margin_um)).all(axis=1)


def errors_um(tracking, place, later_place, pose):
    first, later = (
        place.in_scan(place.network.points_um, Pose()),
        later_place.in_scan(place.network.points_um, pose),
    )
    shared = inside(first, place) & inside(later, later_place)
    return np.linalg.norm(tracking.transform(later[shared], "scan-2", "scan-1") - first[shared], axis=1)


def test_a_turned_tilted_shifted_and_deformed_scan_is_registered_within_a_voxel(tracking, place, pose):
    assert np.percentile(errors_um(tracking, place, place, pose), 95) < 2.5
    found = tracking.summaries["scan-2"]["registration"]
    assert found["rotation_deg"] == pytest.approx(-137, abs=3)


def test_another_spacing_shape_and_an_roi_change_nothing(before, place, pose, traced):
    other = replace(place, shape=(50, 150, 100), spacing_um=(3.5, 2.0, 2.8))
    tracking = octa_rt.track([before, traced(other, pose, roi=((4, 50), (30, 150), (0, 90)))], threads=1)
    assert np.median(errors_um(tracking, place, other, pose)) < 1
    assert not {"lost", "new"} & set(tracking.changes["change"])
    first, second = tracking.summaries.values()
    for name in ("tissue_volume_mm3", "total_length_um"):  # The deformation changes both a little.
        assert first[name] == pytest.approx(second[name], rel=0.05)
    assert first["tissue_volume_mm3"] < 0.7 * before.summary["tissue_volume_mm3"]


def test_closed_capillaries_are_absent_and_no_others(tracking, changed, pose):
    tracks, closed = tracking.followed, np.isin(truth_of(tracking, changed), changed.closed)
    seen = (tracks.status[0] == "present") & (tracks.status[1] != "unseen")
    absent = tracks.status[1] == "absent"
    assert (closed & seen).sum() >= 8
    assert absent[closed & seen].mean() >= 0.9
    assert closed[absent].all()
    assert set(tracking.changes["track_id"][tracking.changes["change"] == "lost"]) == set(
        np.flatnonzero(absent)
    )


def test_what_leaves_the_field_is_unseen(tracking, place):
    tracks = tracking.followed
    there = inside(tracking.transform(tracks.paths.points, "scan-1", "scan-2"), place, -2)
    outside = tracks.paths.mean(there.astype(float)) < 0.4
    assert outside.sum() > 30
    assert set(tracks.status[1, outside]) == {"unseen"}


def test_two_tracks_share_the_segment_that_a_closed_branch_leaves(tracking, after):
    tracks = tracking.followed
    ids, counts = np.unique(tracks.segment_id[1][np.isfinite(tracks.segment_id[1])], return_counts=True)
    merged = ids[counts == 2].astype(int)
    assert len(merged) >= 5
    parts = [tracks.length_um[1][tracks.segment_id[1] == each].sum() for each in merged]
    assert np.median(parts / after.graph.segments["length_um"][merged]) == pytest.approx(1, abs=0.08)


def test_a_vessel_that_opens_starts_a_track_that_was_absent(before, after, tracking):
    backwards = octa_rt.track([after, before, after], threads=1)
    new = backwards.changes["track_id"][backwards.changes["change"] == "new"]
    assert len(new) == pytest.approx(np.sum(tracking.changes["change"] == "lost"), abs=2)
    assert (backwards.followed.status[:, new].T == ["absent", "present", "absent"]).all()


def test_a_result_tracked_with_itself_has_its_own_segments(before):
    tracking, segments = octa_rt.track([before, before], threads=1), before.graph.segments
    assert set(tracking.tracks["status"]) == {"present"}
    for name in ("segment_id", "diameter_um", "length_um"):
        assert tracking.tracks[name] == pytest.approx(np.repeat(segments[name], 2), rel=1e-3)
    for name in ("n_segments", "total_length_um", "vessel_volume_fraction", "n_dead_ends"):
        assert tracking.summaries["scan-2"][name] == pytest.approx(before.summary[name])


def test_a_gap_in_the_graph_is_no_loss_while_the_image_shows_the_vessel(before, place, changed, pose, traced):
    image = place.scan(0, pose).scan
    tracking = octa_rt.track(
        [before, traced(changed, pose, image=image, axes="zyx", prune_by_fit=False)], threads=1
    )
    tracks, missed = tracking.followed, np.isin(truth_of(tracking, place), changed.closed)
    seen = missed & (tracks.status[1] != "unseen")
    assert seen.sum() >= 8
    assert np.mean(tracks.status[1, seen] == "present") >= 0.8
    assert np.isnan(tracks.segment_id[1, seen]).mean() >= 0.8


def test_a_track_is_lost_if_half_of_it_has_gone(before, place):
    graph, mask = before.graph, before.mask.copy()
    is_long = (graph.segments["length_um"] > 70) & (graph.segments["diameter_um"] < 8)
    rows = np.flatnonzero(is_long)[::3]
    for row in rows:
        points = np.rint(
            positions(graph.points)[graph.starts[row] : graph.starts[row + 1]] / place.spacing_um
        )
        for point in points[len(points) // 5 : 3 * len(points) // 4].astype(int):
            mask[tuple(slice(max(at - 2, 0), at + 3) for at in point)] = False
    later = octa_rt.extract_graph(mask, place.spacing_um, threads=1)
    assert len(rows) >= 5
    assert np.mean(octa_rt.track([before, later], threads=1).followed.status[1, rows] == "absent") >= 0.8


def test_single_dilated_vessels_are_measured(before, place, pose, traced):
    # Over 30 of them lie in both scans. The median of a mere ten is 5 points off at times.
    dilated, pose = place.some_capillaries(0.3, 4), replace(pose, shift_um=(4.0, 15.0, -10.0))
    tracking = octa_rt.track([before, traced(place.with_dilated(1.15, dilated), pose)], threads=1)
    first, later = tracking.followed.diameter_um
    is_dilated = np.isin(truth_of(tracking, place), dilated)
    assert np.nanmedian((later / first)[is_dilated]) == pytest.approx(1.15, abs=0.03)
    assert np.nanmedian((later / first)[~is_dilated]) == pytest.approx(1, abs=0.015)


def test_a_clouded_window_or_finer_voxels_change_nothing_and_hide_no_real_change():
    place = Place.grow((80, 112, 112), (2.0, 2.0, 2.0), 5)
    fine = replace(place, shape=(133, 160, 160), spacing_um=(1.2, 1.4, 1.4))
    times = [
        (place, Optics()),
        *((place.with_dilated(factor), clouded(Optics())) for factor in (1, 1.25, 0.8)),
    ]
    times.append((fine, Optics()))
    with octa_rt.Pipeline(device="cpu", threads=2) as pipeline:
        scans = (each.scan(n, Pose.random(n, 15), optics) for n, (each, optics) in enumerate(times))
        results = [pipeline.run(each.scan, each.spacing_um, axes="zyx") for each in scans]
    first, hazy, wider, narrower, finer = octa_rt.track(results, threads=1).summaries.values()
    name = "tracked_capillary_mean_diameter_um"
    assert hazy[name] / first[name] == pytest.approx(1, abs=0.04)
    assert wider[name] / first[name] == pytest.approx(1.25, abs=0.1)
    assert narrower[name] / first[name] == pytest.approx(0.8, abs=0.1)
    assert finer[name] / first[name] == pytest.approx(1, abs=0.04)
    assert hazy["tracks"]["lost"] <= 2


def test_other_places_and_mirror_images_are_refused(before, place, traced):
    mirrored = octa_rt.extract_graph(before.mask[:, ::-1], place.spacing_um, threads=1)
    for other in (traced(Place.grow(place.shape, place.spacing_um, 2)), mirrored):
        with pytest.raises(InputError, match="does not show the same place"):
            octa_rt.track([before, other], threads=1)


def test_en_face_images_of_an_eye_are_tracked_and_its_volumes_refused(
    eye, eye_spacing, retina_pipeline, eye_result
):
    image = eye.octa[: len(eye.octa) // 2].max(axis=0)
    results = [
        retina_pipeline.run(each, eye_spacing[1:]) for each in (image, np.rot90(image)[15:, :-10].copy())
    ]
    later = octa_rt.track(results, threads=1).summaries["scan-2"]
    assert later["registration"]["rotation_deg"] == pytest.approx(-90, abs=1)
    assert later["tracks"]["lost"] <= 0.02 * later["tracks"]["present"]
    with pytest.raises(InputError, match="volume of a retina"):
        octa_rt.track([eye_result, eye_result], threads=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_transform_undoes_itself(seed):
    rng = np.random.default_rng(seed)
    linear = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    transform = Transform(linear, rng.normal(0, 50, 3), rng.normal(0, 3, (4, 5, 6, 3)), np.zeros(3), 50.0)
    points = rng.uniform(-50, 300, (200, 3))
    assert transform.inverse(transform.forward(points)) == pytest.approx(points, abs=1e-3)

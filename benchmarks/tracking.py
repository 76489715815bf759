"""Tracking on simulated studies with other noise, blur and pose at each time.

Each place is scanned three times: as it is, with closed and with dilated vessels, and unchanged through a clouded
window. Every later scan is turned by any angle, tilted by 5°, deformed by 10 µm and shifted. Tracking was tuned on the
scanners interferometric and decorrelation, and must not be on the others.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import ndimage, stats

import octa_rt
from benchmarks.accuracy import Row, print_table
from benchmarks.accuracy_scans import HELD_OUT_GRAPH, Scanner
from benchmarks.development_scanners import SCANNERS
from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.measure.tracked import OF_TRACKS
from octa_rt.simulate import Place, Pose, load_cortex_graph
from octa_rt.study.track.tracking import Tracking

SHAPE, SPACING = (110, 176, 176), (2.0, 2.0, 2.0)
DILATION = 1.15
_ANIMALS, _STUDIES = 5, 2000


@dataclass(frozen=True)
class Series:
    """One place at each time, with its results."""

    places: Sequence[Place]
    poses: Sequence[Pose]
    dilated: Array
    results: Sequence[octa_rt.Result]


def through_window(scan: Array, blur_um: float, noise: float, rng: Generator) -> Array:
    """A linear scan with a further Gaussian blur, and with noise of this share of the vessels' signal."""
    blurred = ndimage.gaussian_filter(scan.astype(np.float32), blur_um / np.array(SPACING))
    return np.asarray(blurred + noise * np.quantile(blurred, 0.99) * rng.gamma(2, 0.5, SHAPE), np.float32)


def simulate_series(place: Place, render: Scanner, seed: int, pipeline: octa_rt.Pipeline) -> Series:
    rng = np.random.default_rng(seed)
    closed = place.some_capillaries(0.1, rng)
    others = np.setdiff1d(place.segment_of_edge, closed)
    dilated = others[rng.random(len(others)) < 0.1]
    places = place, place.with_closed(closed).with_dilated(DILATION, dilated), place
    poses = Pose(), Pose.random(rng, SHAPE[2] * SPACING[2] / 3), Pose.random(rng)
    windows = (0.3, 0.02), (0.9, 0.07), (1.4, 0.15)
    scans = (
        through_window(render(each.draw(pose), rng), *window, rng)
        for each, pose, window in zip(places, poses, windows, strict=True)
    )
    return Series(places, poses, dilated, [pipeline.run(scan, SPACING, axes="zyx") for scan in scans])


def _along(place: Place, pose: Pose) -> tuple[Array, Array]:
    """Points all along the true vessels, as a scan has them, and the segment of each."""
    network, parts = place.network, np.linspace(0.1, 0.9, 4)[:, None, None]
    points = network.points_um[network.edges[:, 0]] + parts * network.edge_vectors_um
    return place.in_scan(points.reshape(-1, 3), pose), np.tile(place.segment_of_edge, len(parts))


def true_segments(series: Series, tracking: Tracking) -> Array:
    """(tracks,) the true segment that each mostly lies on, or -1."""
    paths, (points, segments) = tracking.followed.paths, _along(series.places[0], series.poses[0])
    distance, nearest = kd_tree(points).query(paths.points)
    on = np.where(distance < np.maximum(paths.values["radius_um"], 4), segments[nearest], -1)
    return np.array([stats.mode(each).mode for each in np.split(on, paths.starts[1:-1])])


def scores(series: Series) -> dict[str, Array]:
    """Arrays that can be joined over many series. Each later scan is tracked with the first."""
    changed, clouded = (octa_rt.track([series.results[0], series.results[later]]) for later in (1, 2))
    corner, place = (np.array(SHAPE) - 1) * SPACING, series.places[1]
    (before, segments), (after, _) = (_along(place, pose) for pose in series.poses[:2])
    shared = ((before > 0) & (before < corner) & (after > 0) & (after < corner)).all(axis=1)
    errors = np.linalg.norm(changed.transform(after[shared], *changed.scans[::-1]) - before[shared], axis=1)

    truth, tracks = true_segments(series, changed), changed.followed
    lost = (tracks.status[0] == "present") & (tracks.status[1] == "absent")
    closed = np.setdiff1d(place.closed, segments[~shared])
    radii = [each.network.segments()["diameter_um"][truth] for each in series.places[:2]]
    ratio = tracks.diameter_um[1] / tracks.diameter_um[0]
    dilated = np.isin(truth, series.dilated) & np.isfinite(ratio) & (tracks.length_um[0] > 20)
    first, second = clouded.summaries.values()
    names = [
        *(measure.name for measure in OF_TRACKS),
        "capillary_mean_diameter_um",
        "length_density_mm_per_mm3",
    ]
    seen = (clouded.followed.status != "unseen").all(axis=0)
    return {
        "error": errors,
        "found": np.isin(closed, truth[lost]),
        "had_track": np.isin(closed, truth[tracks.status[0] == "present"]),
        "right": np.isin(truth[lost], place.closed),
        "dilation": np.column_stack([ratio, radii[1] / radii[0]])[dilated],
        "false": (clouded.followed.changes_in(1)["change"] != "")[seen],
        "false_loss": (clouded.followed.status[1] == "absent")[seen],
        "null": np.array([[[each[name] for name in names] for each in (first, second)]], float),
    }


def report(name: str, all_scores: Sequence[dict[str, Array]]) -> Row:
    joined = {key: np.concatenate([each[key] for each in all_scores]) for key in all_scores[0]}
    found, true = 100 * (joined["dilation"].T - 1)
    before, after = joined["null"].mean(axis=0)
    change = 100 * (after / np.where(before > 0, before, np.nan) - 1)
    return {
        "Scanner": name,
        "Error µm, mean (95%)": f"{joined['error'].mean():.2f} ({np.percentile(joined['error'], 95):.2f})",
        "Closed": len(joined["found"]),
        "Recall (of tracked)": f"{joined['found'].mean():.2f} ({joined['found'][joined['had_track']].mean():.2f})",
        "Precision": f"{joined['right'].mean():.2f}",
        "Dilation %, median (true), SD": f"{np.median(found):.1f} ({np.median(true):.1f}), {np.std(found - true):.0f}",
        "Clouded: lost, any change %": f"{100 * joined['false_loss'].mean():.1f}, {100 * joined['false'].mean():.1f}",
        "Capillary diameter % (own graph)": f"{change[4]:+.1f} ({change[5]:+.1f})",
        "Density % (own graph)": f"{change[0]:+.1f} ({change[6]:+.1f})",
    }


def false_findings(all_scores: Sequence[dict[str, Array]]) -> Row:
    """The share of studies, each of some of the clouded places, in which a paired t-test finds a change."""
    before, after = np.concatenate([each["null"] for each in all_scores]).transpose(1, 0, 2)
    rng = np.random.default_rng(0)
    changes = (after - before)[[rng.permutation(len(before))[:_ANIMALS] for _ in range(_STUDIES)]]
    t = changes.mean(axis=1) / (changes.std(axis=1, ddof=1) / np.sqrt(_ANIMALS) + 1e-12)
    p, tracked = 2 * stats.t.sf(np.abs(t), _ANIMALS - 1), len(OF_TRACKS)
    return {
        "Tracked measures, Holm %": 100 * np.mean(p[:, :tracked].min(axis=1) < 0.05 / tracked),
        "Own graph's two, Holm %": 100 * np.mean(p[:, tracked:].min(axis=1) < 0.05 / 2),
    }


def place_of(seed: int) -> Place:
    """A grown network, or for every third seed a part of a real one if the public data is at hand."""
    if seed % 3 or "OCTA_RT_DATA" not in os.environ:
        place = Place.grow(SHAPE, SPACING, seed)
    else:
        real = load_cortex_graph(Path(os.environ["OCTA_RT_DATA"], "cortex_graphs", HELD_OUT_GRAPH))
        aside = np.random.default_rng(seed).uniform(-60, 60, 2)
        middle = real.points_um[:, 0].min(), *(np.median(real.points_um[:, 1:], axis=0) + aside)
        place = Place(real.moved(-np.array(middle)), SHAPE, SPACING)
    return replace(place, air_um=-10.0)  # These scanners see tissue from the first slice on.


def speed(threads: int | None, shape: tuple[int, ...] = (350, 512, 512)) -> Row:
    """Seconds from an array to its folder, and from two folders to their tracking's. The second of each counts."""
    place, seconds = Place.grow(shape, (1.5, 1.5, 1.5), 0), {}
    with tempfile.TemporaryDirectory() as scratch, octa_rt.Pipeline(threads=threads) as pipeline:
        folders = [Path(scratch, name) for name in ("before", "after")]
        for seed, (folder, pose) in enumerate(zip(folders, (Pose(), Pose.random(1)), strict=True)):
            scan, start = place.scan(seed, pose).scan, time.perf_counter()
            pipeline.run(scan, place.spacing_um, axes="zyx").save(folder)
            seconds["Analysing one"] = time.perf_counter() - start
        for _ in range(2):
            start = time.perf_counter()
            octa_rt.track(folders, threads=threads).save(Path(scratch, "tracked"), overwrite=True)
            seconds["Tracking two"] = time.perf_counter() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # Clouding is added to linear values, so the logarithmic scanner has no part.
    parser.add_argument("--scanners", nargs="+", choices=sorted({*SCANNERS} - {"cedar"}), default=["alder"])
    parser.add_argument("--seed", type=int, default=9100)
    parser.add_argument("--places", type=int, default=6, help="for each scanner")
    parser.add_argument("--speed", action="store_true", help="time a full-size pair instead")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if args.speed:
        print_table([speed(args.threads)])
        return
    found: dict[str, list[dict[str, Array]]] = {}
    with octa_rt.Pipeline(threads=args.threads) as pipeline:
        for number, name in enumerate(args.scanners):
            seeds = args.seed + number * args.places + np.arange(args.places)
            found[name] = [
                scores(simulate_series(place_of(seed), SCANNERS[name], seed, pipeline)) for seed in seeds
            ]
    print_table(report(name, each) for name, each in found.items())
    print(f"\nFalse findings in studies of {_ANIMALS} clouded places\n")
    print_table({"Scanner": name} | false_findings(each) for name, each in found.items())


if __name__ == "__main__":
    main()

"""Stalls in simulated series, whose volumes jitter and each have noise of their own."""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

import octa_rt
from benchmarks.accuracy import Row, print_table
from benchmarks.accuracy_scans import Scanner
from benchmarks.development_scanners import SCANNERS
from octa_rt.core.arrays import Array
from octa_rt.core.neighbours import kd_tree
from octa_rt.graph.vessel_graph import positions
from octa_rt.simulate import Place, Pose

_STALLING, _LONGEST = 0.25, 4
"""This share of the capillaries stalls once, for up to so many volumes."""
_JITTER_UM = 3.0


def simulate_series(place: Place, render: Scanner, frames: int, seed: int) -> tuple[Array, Array]:
    """The (t, z, y, x) volumes, and (t, segments) which true segments are stalled in each."""
    rng = np.random.default_rng(seed)
    stalled = np.zeros((frames, place.segment_of_edge.max() + 1), bool)
    for segment in place.some_capillaries(_STALLING, rng):
        stalled[(first := rng.integers(frames)) : first + rng.integers(1, _LONGEST + 1), segment] = True
    shifts = [np.zeros(3), *rng.normal(0, _JITTER_UM, (frames - 1, 3))]
    drawings = (
        place.with_closed(np.flatnonzero(now)).draw(Pose(shift_um=(z, y, x)))
        for now, (z, y, x) in zip(stalled, shifts, strict=True)
    )
    return np.stack([render(drawing, rng) for drawing in drawings]), stalled


def true_states(result: octa_rt.Result, place: Place, stalled: Array) -> Array:
    """(t, segments) for the true segment that each of the result's mostly lies on."""
    middles = place.in_scan(place.network.points_um[place.network.edges].mean(axis=1), Pose())
    on = place.segment_of_edge[kd_tree(middles).query(positions(result.graph.points))[1]]
    return np.asarray(stalled[:, [stats.mode(each).mode for each in np.split(on, result.graph.starts[1:-1])]])


def rows(frames: int) -> Iterator[Row]:
    for seed, (name, render) in enumerate(SCANNERS.items()):
        place = replace(Place.grow((80, 128, 128), (2.0, 2.0, 2.0), seed), air_um=-10.0)
        volumes, stalled = simulate_series(place, render, frames, seed)
        result = octa_rt.analyze(volumes, place.spacing_um, axes="tzyx")
        assert result.stalls is not None
        judged, found = result.stalls.states >= 0, result.stalls.states == 1
        true = true_states(result, place, stalled) & judged
        capillaries = result.graph.segments["vessel_class"] == "capillary"
        yield {
            "Scanner": name,
            "Capillaries": int(capillaries.sum()),
            "Judged %": 100 * judged.any(axis=0).sum() / capillaries.sum(),
            "Recall": f"{found[true].mean():.2f}",
            "Precision": f"{true[found].mean():.2f}",
            "Stalled %, found (true)": f"{100 * found[judged].mean():.1f} ({100 * true[judged].mean():.1f})",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=12)
    args = parser.parse_args()
    print_table(rows(args.frames))


if __name__ == "__main__":
    main()

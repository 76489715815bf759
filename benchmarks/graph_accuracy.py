"""Errors of the graph's measures on known shapes and on real graphs, and their stability on real masks.

    python -m benchmarks.graph_accuracy [--data DIR] [--only tubes|graphs|stability] [--result DIR ...]

DIR holds cortex_graphs/, two_photon/, doppler/ and masks/ (default: $OCTA_RT_DATA). Without it only the tubes
are measured.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.shapes import KINDS, framed_mask, tube
from octa_rt.core.arrays import Array, Spacing
from octa_rt.pipelines.mask import extract_graph
from octa_rt.results.loading import load_result
from octa_rt.simulate import VesselNetwork, load_cortex_graph

Measures = dict[str, float]

TWO_PHOTON_SPACING = (5.0, 0.994, 0.994)

# The spacing, and the radii in µm. With 3:1 voxels the thinnest vessels are less than two slices thick.
GRIDS: dict[str, tuple[Spacing, tuple[float, ...]]] = {
    "1×1×1 µm, radii 1.5–12 µm": ((1.0, 1.0, 1.0), (1.5, 2, 3, 5, 8, 12)),
    "3×1×1 µm, radii 4.5–12 µm": ((3.0, 1.0, 1.0), (4.5, 6, 8, 12)),
    "3×1×1 µm, radii 1.5–3 µm": ((3.0, 1.0, 1.0), (1.5, 2, 3)),
}

PEER_SPUR_UM = 10.0
"""Users of skan remove free branches that are shorter than about a capillary's width or two."""


def ours(mask: Array, spacing_um: Spacing) -> Measures:
    summary = extract_graph(mask, spacing_um).summary
    names = ("total_length_um", "mean_tortuosity", "mean_diameter_um", "n_segments", "n_junctions")
    return {name: summary[name] for name in names}


def peer(mask: Array, spacing_um: Spacing, *, diameters: bool = True) -> Measures:
    """The usual recipe: `skeletonize`, skan's branches without spurs, and twice the distance transform along them."""
    import skan
    from scipy.ndimage import distance_transform_edt
    from skimage.morphology import skeletonize

    thinned = skeletonize(mask)
    if np.count_nonzero(thinned) < 2:
        return {
            "total_length_um": 0,
            "mean_tortuosity": 0,
            "mean_diameter_um": 0,
            "n_segments": 0,
            "n_junctions": 0,
        }
    skeleton = skan.Skeleton(thinned, spacing=spacing_um)
    while True:
        branches = skan.summarize(skeleton, separator="_")
        spurs = np.flatnonzero((branches["branch_type"] == 1) & (branches["branch_distance"] < PEER_SPUR_UM))
        if len(spurs) in (0, len(branches)):
            break
        skeleton = skeleton.prune_paths(spurs)
    thinned = skeleton.skeleton_image.astype(bool)
    return {
        "total_length_um": branches["branch_distance"].sum(),
        "mean_tortuosity": branches["branch_distance"].sum() / branches["euclidean_distance"].sum(),
        "mean_diameter_um": 2 * distance_transform_edt(mask, spacing_um)[thinned].mean()
        if diameters
        else np.nan,
        "n_segments": len(branches),
        "n_junctions": int(np.count_nonzero(skeleton.degrees > 2)),
    }


def tube_errors(found: Measures, vessel: VesselNetwork) -> list[float]:
    """The relative errors of length, tortuosity and diameter."""
    length = vessel.edge_lengths_um.sum()
    truth = (
        length,
        length / np.linalg.norm(vessel.points_um[-1] - vessel.points_um[0]),
        2 * vessel.radii_um[0],
    )
    names = ("total_length_um", "mean_tortuosity", "mean_diameter_um")
    return [float(found[name] / true - 1) for name, true in zip(names, truth, strict=True)]


def report_tubes(repeats: int) -> None:
    from scipy.ndimage import label

    print("| Voxels | Ends | Method | One segment | Length | Tortuosity | Diameter |")
    print("|---|---|---|---|---|---|---|")
    methods: dict[str, Callable[[Array, Spacing], Measures]] = {"octa_rt": ours, "scikit-image, skan": peer}
    for (title, (spacing, radii)), ends in product(GRIDS.items(), ("round", "flat")):
        rng = np.random.default_rng(2020)
        rows: dict[str, list[list[float]]] = {name: [] for name in methods}
        for radius in radii:
            for kind in KINDS * (repeats if radius < 8 else 1):
                vessel = tube(kind, radius, rng)
                mask = framed_mask(vessel, spacing, rng.random(3) * spacing, flat_ends=ends == "flat")
                if label(mask, np.ones((3, 3, 3)))[1] != 1:  # It fell between two slices.
                    continue
                for name, method in methods.items():
                    found = method(mask, spacing)
                    rows[name].append([found["n_segments"] == 1, *tube_errors(found, vessel)])
        for name, table in rows.items():
            single, *errors = np.abs(table).T
            cells = " | ".join(f"{error.mean():.1%}, {error.max():.1%}" for error in errors)
            print(
                f"| {title} | {ends} | {name} | {single.sum():.0f} of {len(single)} | {cells} |", flush=True
            )
    print("\nEach cell is the mean and the largest absolute error.\n")


def report_real_graphs(folder: Path, voxel_um: float) -> None:
    print("| Graph | Length | Junctions | octa_rt: length | junctions | skan: length | junctions |")
    print("|---|---|---|---|---|---|---|")
    spacing = (voxel_um, voxel_um, voxel_um)
    for path in sorted(folder.glob("*.mat")):
        network = load_cortex_graph(path)
        mask, truth = framed_mask(network, spacing), network.measures()
        cells = " | ".join(
            f"{found[name] / truth[name] - 1:+.1%}"
            for found in (ours(mask, spacing), peer(mask, spacing, diameters=False))
            for name in ("total_length_um", "n_junctions")
        )
        print(
            f"| {path.stem} | {truth['total_length_um'] / 1000:.1f} mm | {truth['n_junctions']} | {cells} |"
        )


def with_wall_noise(mask: Array, seed: int, share: float = 0.02) -> Array:
    """With that `share` of the voxels on either side of the wall changed."""
    from scipy.ndimage import binary_dilation, binary_erosion

    wall = binary_dilation(mask) ^ binary_erosion(mask, border_value=1)
    return np.asarray(mask ^ (wall & (np.random.default_rng(seed).random(mask.shape) < share)))


def instability(mask: Array, spacing_um: Spacing, seeds: int) -> dict[str, Array]:
    """For each small change of a mask, the largest relative change in length, mean diameter and junctions."""

    def measured(mask: Array, spacing_um: Spacing = spacing_um) -> Array:
        found = ours(mask, spacing_um)
        return np.array([found[name] for name in ("total_length_um", "mean_diameter_um", "n_junctions")])

    z, y, x = spacing_um
    changed = {
        "Transposed": [measured(mask.swapaxes(1, 2), (z, x, y))],
        "Mirrored": [measured(mask[:, :, ::-1])],
        "Shifted": [measured(mask[:, 1:, 1:])],
        "2% of the wall": [measured(with_wall_noise(mask, seed)) for seed in range(seeds)],
    }
    plain = measured(mask)
    return {name: np.abs(rows - plain).max(axis=0) / np.maximum(plain, 1) for name, rows in changed.items()}


def real_masks(data: Path, results: list[Path]) -> Iterator[tuple[str, Array, Spacing]]:
    """The public masks, and those of the result folders `results`."""
    import tifffile
    from scipy.io import loadmat

    for path in sorted((data / "two_photon").glob("*_label.tif")):
        yield path.stem, tifffile.imread(path) > 0, TWO_PHOTON_SPACING
    for name, variable in (("synth2", "seg"), ("testvol", "testvol")):
        yield name, loadmat(data / "masks" / f"{name}.mat")[variable] > 0, (1.0, 1.0, 1.0)
    patches = np.load(data / "doppler" / "odt_testing.npy")[:, 1] > 0
    yield (
        "Doppler patches",
        np.concatenate(np.pad(patches, ((0, 0), (0, 0), (0, 0), (0, 3))), 2),
        (1.0, 1.0, 1.0),
    )
    for folder in results:
        result = load_result(folder)
        yield folder.name, result.mask, tuple(result.summary["spacing_um"])


def report_stability(data: Path, results: list[Path], seeds: int) -> None:
    for row, (name, mask, spacing) in enumerate(real_masks(data, results)):
        changes = instability(mask, spacing, seeds)
        if not row:
            print(f"| Mask | {' | '.join(changes)} |\n|---|{'---|' * len(changes)}")
        cells = " | ".join(", ".join(f"{value:.1%}" for value in change) for change in changes.values())
        print(f"| {name} | {cells} |", flush=True)
    print("\nEach cell is the largest change in length, mean diameter and junctions.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("OCTA_RT_DATA"))
    parser.add_argument("--repeats", type=int, default=5, help="tubes of each kind and radius")
    parser.add_argument("--voxel", type=float, default=2.0, help="the voxel size for the real graphs, in µm")
    parser.add_argument("--only", choices=("tubes", "graphs", "stability"), help="one of the tables")
    parser.add_argument(
        "--result", type=Path, nargs="*", default=[], help="result folders whose masks to change too"
    )
    parser.add_argument("--seeds", type=int, default=3, help="how often to change each mask's wall")
    args = parser.parse_args()
    if args.only in (None, "tubes"):
        report_tubes(args.repeats)
    if args.data and args.only in (None, "graphs"):
        report_real_graphs(args.data / "cortex_graphs", args.voxel)
    if args.data and args.only in (None, "stability"):
        report_stability(args.data, args.result, args.seeds)


if __name__ == "__main__":
    main()

"""Whether storage changes the numbers, turned scans are refused, and warnings go to the scans that need them.

python -m benchmarks.quality [--scanners blind] [--scans 100] [storage orientation warnings]
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from benchmarks.accuracy_scans import SCANNERS
from octa_rt.core.arrays import Array
from octa_rt.io.depth_axis import depth_by_tails
from octa_rt.pipelines.cortex import Pipeline
from octa_rt.results.result import Result
from octa_rt.simulate import Simulation, VesselNetwork, draw, grow_network, random_optics, render_scan

MEASURES = ("length_density_mm_per_mm3", "mean_diameter_um", "vessel_volume_fraction")
SPACINGS = ((2.0, 2.0, 2.0), (1.5, 1.5, 1.5), (3.0, 1.5, 1.5), (3.0, 2.5, 2.5), (2.0, 2.0, 1.5))
TOLERANCE = 0.1
Change = Callable[[Array, Generator], Array]


@cache
def _network(seed: int) -> VesselNetwork:
    return grow_network((330, 240, 240), seed)


def scans(scanners: str, *, tails: bool = True) -> Iterator[Simulation]:
    """Scans of 130 to 220 µm a side, half of them wholly inside tissue. Without `tails`, a microscope's stacks."""
    renderers = list(SCANNERS[scanners].items())
    for index in range(10**6):
        rng = np.random.default_rng([index, len(scanners)])
        spacing = SPACINGS[rng.integers(len(SPACINGS))]
        shape = tuple(round(rng.uniform(130, 180 if step < 2 else 220) / step) for step in spacing)
        network = _network(index % 7).moved(np.array([-100.0 * rng.integers(2), 0, 0]))
        drawing = draw(network, shape, spacing)
        if tails and (scanners == "blind" or index % 3 == 0):
            name, render = renderers[index % len(renderers)]
            scan = render(drawing, rng)
            if name == "cedar":  # It stores 45 dB in 16 bits, and the faults are added to linear values.
                scan = 10 ** (scan * (4.5 / 65535))
        else:
            while ((optics := random_optics(rng)).tail_strength > 0) != tails:
                pass
            scan = render_scan(
                drawing, replace(optics, stripes=0.0, glass_signal=0.0, encoding="linear"), rng
            )
        inside = network.inside(shape, spacing)
        yield Simulation(scan.astype(np.float32), drawing.mask, inside, spacing, np.zeros(shape[1:]))


def _clipped(scan: Array, quantile: float) -> Array:
    return np.asarray(np.minimum(scan, np.quantile(scan, quantile, method="lower")))


def _noise(scan: Array, rng: Generator) -> Array:
    """Rayleigh noise of mean 1, with or without a grain."""
    parts = rng.standard_normal((2, *scan.shape), np.float32)
    noise = np.hypot(*ndimage.gaussian_filter(parts, np.array([0, 0.7, 0.7, 0.7]) * rng.integers(2)))
    return np.asarray(noise / noise.mean())


def _lumen(scan: Array) -> float:
    return float(np.quantile(scan, 0.975))


def _moved(scan: Array, rng: Generator) -> Array:
    """(y, 1) True in 3 to 35% of the B-scans, in runs of one to three."""
    run = rng.integers(1, 4)
    moved = np.less(rng.random(scan.shape[1]), rng.uniform(0.03, 0.35) / run)
    return np.asarray(np.convolve(moved, np.ones(run), "same")[:, None] > 0)


def _displaced(scan: Array, rng: Generator) -> Array:
    shifts = np.rint(rng.normal(0, rng.uniform(2, 8), (scan.shape[1], 2)) * _moved(scan, rng)).astype(int)
    return np.stack([np.roll(scan[:, y], shift, (0, 1)) for y, shift in enumerate(shifts)], 1)


FAULTS: dict[str, Change] = {
    "Noise": lambda scan, rng: scan + _lumen(scan) * 2 ** rng.uniform(-2, 2) * _noise(scan, rng),
    "Low signal": lambda scan, rng: rng.poisson(scan.clip(0) / _lumen(scan) * 2 ** rng.uniform(-1, 4) + 3),
    "Saturation": lambda scan, rng: _clipped(scan, rng.uniform(0.65, 0.98)),
    "Bright B-scans": lambda scan, rng: (
        scan + _moved(scan, rng) * _lumen(scan) * 2 ** rng.uniform(-2.5, 1) * _noise(scan, rng)
    ),
    "Displaced B-scans": _displaced,
}


def errors(result: Result, reference: Result) -> Array:
    """The relative changes of the `MEASURES`. NaN where one is withheld."""
    found, right = (
        np.array([each.measures[name] for name in MEASURES], float) for each in (result, reference)
    )
    return np.asarray(found / right - 1)


def sound_scans(pipeline: Pipeline, scanners: str) -> Iterator[tuple[Simulation, Result, bool]]:
    """Each scan without an added fault, its result, and whether its length density is near the true one."""
    for truth in scans(scanners):
        result = pipeline.run(truth.scan, truth.spacing_um)
        true = 1e6 * truth.measures()["total_length_um"] / (truth.scan.size * np.prod(truth.spacing_um))
        yield truth, result, abs((result.measures[MEASURES[0]] or 0) / true - 1) <= TOLERANCE


def storage(pipeline: Pipeline, scanners: str, count: int) -> Iterator[tuple[object, ...]]:
    yield "Stored", "Length density", "Diameter", "Volume fraction", "Withheld"
    changes = defaultdict(list)
    for truth in islice(scans(scanners), max(count // 16, 1)):
        whole = np.rint(truth.scan * (4000 / truth.scan.max()))
        decibels = 20 * np.log10(whole.clip(0.5))
        z, y, x = np.indices(whole.shape)
        outside = (z > len(whole) - x / 4) | (x < np.random.default_rng(0).integers(6, size=y.shape[1])[y])
        pairs = {
            "Plus 32,768": (whole + 32768, whole),
            "Minus 2,000": (whole - 2000, whole),
            "In decibels": (decibels, whole),
            "In 8 bits over 40 dB": (np.rint(6.375 * (decibels - decibels.max()) + 255).clip(0), whole),
            "Squared": (whole**2, whole),
            "In a box of mid-grey": (np.pad(whole, 5, constant_values=2000), whole),
            "Ragged padding at the maximum": (np.where(outside, 4000, whole), whole * ~outside),
            "Ragged padding at -313 dB": (np.where(outside, -313, decibels), (decibels + 10) * ~outside),
            **{f"Clipped at {q:.0%}": (_clipped(whole, q), whole) for q in (0.99, 0.97, 0.93, 0.8)},
        }
        plain = pipeline.run(whole, truth.spacing_um)
        for name, (changed, usual) in pairs.items():
            reference = plain if usual is whole else pipeline.run(usual, truth.spacing_um)
            changes[name].append(errors(pipeline.run(changed, truth.spacing_um), reference))
    for name, found in changes.items():
        worst = np.fmax.reduce(np.abs(found))
        yield name, *(f"{error:.1%}" for error in worst), f"{np.isnan(found).any(1).sum()} of {len(found)}"


def _under_glass(scan: Array, rng: Generator) -> Array:
    """With air and three tilted reflections above, and as much empty depth below as there is tissue."""
    framed = np.pad(scan, ((40, len(scan)), (0, 0), (0, 0)))
    z, _, x = np.ogrid[tuple(map(slice, framed.shape))]
    glass = sum(np.exp(-((z - depth - rng.normal(0, 0.05) * x) ** 2) / 2) for depth in (8, 20, 32))
    return np.asarray(framed + _lumen(scan) * (0.05 + 2 * glass) * _noise(framed, rng))


def _mostly_empty(scan: Array, rng: Generator) -> Array:
    """As an instrument saves it: the tissue fills a fifth of the depth, and a round window half of the field."""
    y, x = (np.linspace(-1, 1, size) for size in scan.shape[1:])
    framed = np.pad(scan * (np.hypot(y[:, None], x) < 0.8), ((len(scan), 3 * len(scan)), (0, 0), (0, 0)))
    return np.asarray(framed + _lumen(scan) * rng.uniform(0.03, 0.15) * _noise(framed, rng), np.float32)


def orientation(_: Pipeline, scanners: str, count: int) -> Iterator[tuple[object, ...]]:
    yield "Scans", "Upright, but refused", "Upside down, and refused", "Depth on another axis, and refused"
    kinds: dict[str, Change] = {
        "130 to 220 µm a side": lambda scan, _: scan,
        "With glass, air and empty depth": _under_glass,
        "In a window, and in five times their depth": _mostly_empty,
        "48×64×64 voxels": lambda scan, _: scan[:48, :64, :64],
        "40×48×48 voxels": lambda scan, _: scan[:40, :48, :48],
    }
    found = defaultdict(list)
    for index, truth in enumerate(islice(scans(scanners), count)):
        for name, change in kinds.items():
            scan, axis = change(truth.scan, np.random.default_rng(index)), 1 + index % 2
            upright, upturned, turned = map(depth_by_tails, (scan, scan[::-1], np.moveaxis(scan, 0, axis)))
            found[name].append(
                (upright not in (None, (0, False)), upturned == (0, True), turned == (axis, False))
            )
    for name, rows in found.items():
        yield name, *(f"{total} of {count}" for total in np.sum(rows, 0))
    refused = sum(
        depth_by_tails(t.scan) not in (None, (0, False)) for t in islice(scans(scanners, tails=False), count)
    )
    yield "Stacks without tails", f"{refused} of {count}", "", ""


def warnings(pipeline: Pipeline, scanners: str, count: int) -> Iterator[tuple[object, ...]]:
    """A scan with a fault is compared with the same scan without it."""
    yield "Scans", "Over 10% off or withheld, and warned", "Within 10%, and warned"
    found = defaultdict(list)
    sound = ((truth, result) for truth, result, is_right in sound_scans(pipeline, scanners) if is_right)
    for index, (truth, reference) in enumerate(islice(sound, count)):
        found["Clean"].append((False, bool(reference.warnings)))
        for number, (name, change) in enumerate(FAULTS.items()):
            if (index + number) % 2:
                scan = change(truth.scan, np.random.default_rng([index, number]))
                result = pipeline.run(scan, truth.spacing_um, check_orientation=False)
                is_off = not (np.abs(errors(result, reference)) <= TOLERANCE).all()
                found[name].append((is_off, bool(result.warnings)))
    found["All faults"] = [row for name in FAULTS for row in found[name]]
    for name, rows in found.items():
        is_off, warned = np.array(rows).T
        yield name, *(f"{warned[which].sum()} of {which.sum()}" for which in (is_off, ~is_off))


def main() -> None:
    tables = {table.__name__: table for table in (storage, orientation, warnings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--scanners", choices=("development", "blind"), default="development")
    parser.add_argument("--scans", type=int, default=100)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--precision", choices=("exact", "fast"), default="exact")
    args = parser.parse_args()
    with Pipeline(precision=args.precision, threads=args.threads) as pipeline:
        for name in args.tables:
            head, *rows = tables[name](pipeline, args.scanners, args.scans)
            for row in (head, ["---"] * len(head), *rows):
                print("|", " | ".join(map(str, row)), "|")
            print(flush=True)


if __name__ == "__main__":
    main()

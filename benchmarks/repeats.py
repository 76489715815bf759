"""The angiogram from repeated B-scans: how well it removes bulk motion, and its time beside plain NumPy.

python -m benchmarks.repeats
"""

from functools import partial

import numpy as np
from numpy.random import Generator
from scipy import ndimage

import octa_rt
from benchmarks.development_scanners import changing_fields
from benchmarks.timing import seconds
from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.io.repeats import angiogram
from octa_rt.simulate import draw, grow_network
from octa_rt.simulate.drawing import Drawing

SPACING_UM = (1.5, 1.5, 1.5)


def still_repeats(drawing: Drawing, rng: Generator, count: int) -> Array:
    """(z, y, x, r) fields of the interferometric scanner, with still tissue that is as bright as blood."""
    shape, spacing = drawing.mask.shape, np.array(drawing.spacing_um)
    scatterers = (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) * ~drawing.mask
    tissue = ndimage.gaussian_filter(scatterers, np.array([1.6, 2.1, 2.1]) / spacing)
    tissue *= np.exp(-np.arange(shape[0]) * spacing[0] / 500)[:, None, None] / tissue.real.std()
    frames = [tissue + real + 1j * imag for real, imag in changing_fields(drawing, rng, count)]
    return np.stack(frames, -1).astype(np.complex64)


def moved(repeats: Array, rng: Generator, voxels: float = 1.0) -> Array:
    """As a living sample gives them: each frame is shifted along z, and each A-line's phase is turned."""
    depth, *lines = repeats.shape
    shifts = voxels * rng.standard_normal((lines[0], 1, lines[2]))
    padded = np.pad(repeats, [(8, 8), (0, 0), (0, 0), (0, 0)], "reflect")
    ramp = np.exp(-2j * np.pi * np.fft.fftfreq(depth + 16)[:, None, None, None] * shifts)
    shifted = np.fft.ifft(np.fft.fft(padded, axis=0) * ramp, axis=0)[8:-8]
    return np.asarray(shifted * np.exp(2j * np.pi * rng.random(lines)), np.complex64)


def with_numpy(repeats: Array) -> tuple[Array, Array]:
    """The usual recipe, a B-scan at a time: shifts by cross-correlation and a phase ramp, then each A-line's phase."""
    flow, structure = (np.empty(repeats.shape[:3], np.float32) for _ in range(2))
    depth = len(repeats)
    frequencies = np.fft.fftfreq(depth).astype(np.float32)[:, None, None]
    for y in range(repeats.shape[1]):
        frames = repeats[:, y]
        spectra = np.fft.rfft(np.abs(frames), axis=0)
        match = np.fft.irfft((spectra * spectra[..., :1].conj()).sum(1), 16 * depth, axis=0)
        shifts = ((match.argmax(0) / 16 + depth / 2) % depth - depth / 2).astype(np.float32)
        aligned = np.fft.ifft(np.fft.fft(frames, axis=0) * np.exp(2j * np.pi * frequencies * shifts), axis=0)
        frames = aligned if np.iscomplexobj(frames) else aligned.real
        turns = np.sign((frames[..., :-1] * frames[..., 1:].conj()).sum(0))
        flow[:, y] = np.abs(frames[..., 1:] * turns - frames[..., :-1]).mean(-1)
        structure[:, y] = np.abs(frames).mean(-1)
    return flow, structure


def accuracy() -> None:
    shape, rng = (128, 128, 128), np.random.default_rng(1)
    network = grow_network(tuple(np.multiply(shape, SPACING_UM)), seed=1)
    drawing = draw(network, shape, SPACING_UM)
    length = octa_rt.extract_graph(drawing.mask, SPACING_UM).summary["total_length_um"]
    still = still_repeats(drawing, rng, 4)
    living = moved(still, rng)
    print("| Four repeats | Dice | Length % |\n|---|--:|--:|")
    with octa_rt.Pipeline() as pipeline:
        for name, scan in {
            "Complex, still, plain difference": np.abs(np.diff(still)).mean(-1),
            "Complex, moving": living,
            "Complex, moving, NumPy's recipe": with_numpy(living)[0],
            "Amplitude, still, plain difference": np.abs(np.diff(np.abs(still))).mean(-1),
            "Amplitude, moving": np.abs(living),
            "Amplitude, moving, NumPy's recipe": with_numpy(np.abs(living))[0],
        }.items():
            result = pipeline.run(scan, SPACING_UM, axes="zyxr"[: scan.ndim], check_orientation=False)
            dice = 2 * (result.mask & drawing.mask).sum() / (result.mask.sum() + drawing.mask.sum())
            print(
                f"| {name} | {dice:.3f} | {100 * (result.graph.segments['length_um'].sum() / length - 1):+.1f} |"
            )


def speed() -> None:
    """Of 32 B-scans, stored as a scanner does: (y, r, x, z)."""
    rng = np.random.default_rng(2)
    tissue, noise = (
        rng.standard_normal((32, count, 512, 700), np.float32).view(np.complex64) for count in (1, 4)
    )
    fields = (tissue + noise / 10).transpose(3, 0, 2, 1)
    print("\n| 350×512×512 with four repeats, seconds | Ours | On one thread | NumPy |\n|---|--:|--:|--:|")
    for name, repeats in {"Complex": fields, "Amplitude": np.abs(fields)}.items():
        calls = (
            partial(angiogram, repeats, Job()),
            partial(angiogram, repeats, Job(1)),
            partial(with_numpy, repeats),
        )
        print(f"| {name} |", *(f"{16 * seconds(call, 3):.2f} |" for call in calls))


if __name__ == "__main__":
    accuracy()
    speed()

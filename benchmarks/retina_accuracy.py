"""The retina's networks beside classical methods, and on poor images. Prints docs/retina-accuracy.md's tables."""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks import retina_faults as faults
from benchmarks.accuracy_metrics import dice
from benchmarks.retina_peers import peer_masks, scores
from export_tools.retina import datasets
from export_tools.retina.datasets import Labelled
from octa_rt import RetinaPipeline
from octa_rt.core.arrays import Array
from octa_rt.io.read import read_image

VOLUME_SPACING_UM = (3.125, 15.0, 15.0)
_FIELDS_UM = {"3M": 3000, "6M": 6000}
_COMPARED = {
    "Density": "vessel_density_2d",
    "Length density": "length_density_2d_per_mm",
    "Branch points per mm": "branch_points_per_mm",
    "FAZ area": "faz_area_mm2",
}


def labelled_sets(data: Path) -> Iterator[tuple[str, str, float, list[Labelled]]]:
    """Each set's name, its kind of vessel, its field's width in µm and its images."""
    yield "ROSSA, `val`", "large", 6000, datasets.rossa(data / "rossa", "val")
    for size, field_um in _FIELDS_UM.items():
        folder = data / "octa500" / f"large_vessels_{size}"
        yield (
            f"OCTA-500, {size[0]} mm",
            "large",
            field_um,
            datasets.read_pairs(folder / "image", [folder / "label"]),
        )
    for size, field_um in _FIELDS_UM.items():
        yield (
            f"OCTA-500, {size[0]} mm",
            "all",
            field_um,
            datasets.octa500(data / "octa500" / f"OCTA_{size}", "all"),
        )


def enface_scores(
    pipeline: RetinaPipeline, pairs: list[Labelled], vessels: str, field_um: float, peers: bool = True
) -> dict[str, dict[str, float]]:
    """Each method's scores, as means over the images."""
    found = defaultdict(list)
    for pair in pairs:
        ours = pipeline.run(pair.image, [field_um / n for n in pair.image.shape], vessels=vessels).mask[0]
        for name, mask in {**(peer_masks(pair.image, vessels) if peers else {}), "**octa_rt**": ours}.items():
            found[name].append(scores(mask, pair.label > 0.5))
    return {
        name: {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
        for name, rows in found.items()
    }


def volume_scores(pipeline: RetinaPipeline, folder: Path, with_oct: bool) -> dict[str, float]:
    oct_file = folder / "oct.tif" if with_oct else None
    large, every = (
        pipeline.run(folder / "octa.tif", VOLUME_SPACING_UM, axes="yzx", oct=oct_file, vessels=vessels)
        for vessels in ("large", "all")
    )
    assert every.enface_mask is not None
    return {
        "Projected `large` with its label": dice(
            large.mask.max(0), read_image(folder / "large_vessels.png") > 0
        ),
        "Projected `all` with the en-face mask": dice(every.mask.max(0), every.enface_mask),
        "A-lines left out": every.summary["layers"]["left_out_fraction"],
    }


def whole_eyes(data: Path) -> Iterator[tuple[str, Array, Array, float]]:
    """The name, the 8-bit image, the FAZ's label and the field's width in µm of the eyes that have every label."""
    for size, field_um in _FIELDS_UM.items():
        folder = data / "octa500" / f"OCTA_{size}"
        for path in sorted((folder / "GT_FAZ").glob("*.bmp")):
            yield (
                path.stem,
                read_image(folder / datasets.OCTA500_IMAGES / path.name),
                read_image(path) > 0,
                field_um,
            )


def faz_scores(pipeline: RetinaPipeline, data: Path) -> dict[str, dict[str, float]]:
    rows = {}
    for name, image, label, field_um in whole_eyes(data):
        found = pipeline.run(image, field_mm=field_um / 1000).summary["faz_area_mm2"]
        rows[name] = {"Labelled (mm²)": label.mean() * (field_um / 1000) ** 2, "Found (mm²)": found or np.nan}
    return rows


def fault_changes(
    pipeline: RetinaPipeline, image: Array, field_um: float, names: Iterable[str]
) -> dict[str, Array]:
    """For each fault, the relative change in each of the compared measures. NaN where one is withheld."""

    def measured(picture: Array, pixels: int) -> Array:
        summary = pipeline.run(picture, (field_um / pixels,) * 2).summary
        return np.array([summary[name] for name in _COMPARED.values()], float)

    clean, changes = measured(image, len(image)), {}
    for name in names:
        picture = faults.FAULTS[name](image)
        changes[name] = measured(picture, len(picture if name in faults.RESIZED else image)) / clean - 1
    return changes


def print_changes(eyes: list[dict[str, Array]]) -> None:
    """The least and the greatest change over the eyes."""
    print(f"\n| Change in % | {' | '.join(_COMPARED)} |\n|---|{'--:|' * len(_COMPARED)}")
    for name in eyes[0]:
        cells = []
        for values in 100 * np.array([eye[name] for eye in eyes]).T:
            known = values[np.isfinite(values)]
            span = (
                [" to ".join(f"{round(end):+d}" for end in (known.min(), known.max()))] if len(known) else []
            )
            cells.append(", ".join(span + [f"{len(values) - len(known)} empty"] * (len(known) < len(values))))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    columns = list(next(iter(rows.values())))
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in row.values())} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with rossa, octa500 and retina_volume")
    parser.add_argument("--models")
    parser.add_argument("--precision", default="exact")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    args = parser.parse_args()
    with RetinaPipeline(args.models, precision=args.precision) as pipeline:
        for name, vessels, field_um, pairs in labelled_sets(args.data):
            rows = enface_scores(pipeline, pairs, vessels, field_um, args.peers)
            print_table(f"{name}, {vessels} vessels, {len(pairs)} images", rows)
        ways = {"With the OCT": True, "Angiogram alone": False}
        folder = args.data / "retina_volume"
        print_table(
            "The real eye", {name: volume_scores(pipeline, folder, used) for name, used in ways.items()}
        )
        print_table("FAZ of OCTA-500's eye", faz_scores(pipeline, args.data))
        eyes = whole_eyes(args.data)
        print_changes(
            [fault_changes(pipeline, image, field_um, faults.FAULTS) for _, image, _, field_um in eyes]
        )


if __name__ == "__main__":
    main()

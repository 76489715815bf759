"""The retina's networks beside classical methods, as in the paper's Table 2. Prints the tables of docs/retina.md."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.accuracy_metrics import dice
from benchmarks.retina_peers import peer_masks, scores
from export_tools.retina import datasets
from export_tools.retina.datasets import Labelled
from octa_rt import RetinaPipeline
from octa_rt.io.read import read_image

VOLUME_SPACING_UM = (3.125, 15.0, 15.0)
_FIELDS_UM = {"3M": 3000, "6M": 6000}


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


def faz_scores(pipeline: RetinaPipeline, data: Path) -> dict[str, dict[str, float]]:
    rows = {}
    for size, field_um in _FIELDS_UM.items():
        folder = data / "octa500" / f"OCTA_{size}"
        for path in sorted((folder / "GT_FAZ").glob("*.bmp")):
            label, image = read_image(path) > 0, folder / datasets.OCTA500_IMAGES / path.name
            summary = pipeline.run(image, [field_um / n for n in label.shape]).summary
            area = label.mean() * (field_um / 1000) ** 2
            rows[path.stem] = {"Labelled (mm²)": area, "Found (mm²)": summary["faz_area_mm2"] or np.nan}
    return rows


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


if __name__ == "__main__":
    main()

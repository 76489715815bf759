"""Simulate a small cortical scan, analyse it, and show the measures beside the true ones."""

import argparse
import itertools
from pathlib import Path

from octa_rt.cli import options
from octa_rt.cli.progress import print_notices, progress_bars

_SHAPE, _SPACING_UM = (176, 192, 192), (1.5, 1.5, 1.5)
_OF_MASK = {"mean_diameter_um": "mean_mask_diameter_um", "vessel_volume_fraction": "mask_volume_fraction"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: a new octa_rt_demo folder")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result there")
    parser.add_argument("--seed", type=int, default=0, help="another seed grows other vessels")
    options.add_pipeline_options(parser)


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from octa_rt.cli.batch import open_pipeline
    from octa_rt.results.folder import check_target
    from octa_rt.simulate import simulate_scan
    from octa_rt.simulate.network import graph_measures
    from octa_rt.study.batch.recipe import Recipe

    numbered = (Path(f"octa_rt_demo_{n}" if n > 1 else "octa_rt_demo") for n in itertools.count(1))
    output = args.output or next(path for path in numbered if not path.exists())
    check_target(output, args.overwrite, [])
    recipe = Recipe(options.pipeline_keywords(args), {}, (), args.overwrite)
    with open_pipeline(recipe) as pipeline, progress_bars() as progress:
        progress("simulate", 0.0)
        truth = simulate_scan(_SHAPE, _SPACING_UM, abs(args.seed), air_um=20.0, tilt=(0.03, 0.05))
        progress("simulate", 1.0)
        result = pipeline.run(truth.scan, _SPACING_UM, progress=progress)
    result.save(output, overwrite=args.overwrite)

    true = truth.measures()
    found = {**result.summary, **graph_measures(result.graph.segments, result.graph.nodes["degree"])}
    print(f"{'':24}{'found':>10}{'true':>10}{'error':>9}")
    for label, key, style in (
        ("Total length (µm)", "total_length_um", ",.0f"),
        ("Segments", "n_segments", ","),
        ("Junctions", "n_junctions", ","),
        ("Mean diameter (µm)", "mean_diameter_um", ".2f"),
        ("Vessel volume fraction", "vessel_volume_fraction", ".2%"),
    ):
        rows = {label: found[key]} | (
            {"  in the mask alone": found[_OF_MASK[key]]} if key in _OF_MASK else {}
        )
        for text, value in rows.items():
            print(f"{text:24}{value:>10{style}}{true[key]:>10{style}}{value / true[key] - 1:>+9.1%}")
    overlap = 2 * np.sum(result.mask & truth.mask) / (result.mask.sum() + truth.mask.sum())
    print(f"Dice against the true mask: {overlap:.2f}")
    print(f"Report: {output / 'report.html'}")
    print_notices(result.summary, output)
    return 0

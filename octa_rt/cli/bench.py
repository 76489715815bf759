"""Time each stage on this computer, from reading a scan to writing its result.

Every working device and precision is timed, unless --device or --precision picks one. The exact run on the CPU
is always made, since each mask is checked against it.
"""

import argparse
import json
import shutil
import sys
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from octa_rt.cli import options
from octa_rt.cli.read_options import add_read_options, read_keywords
from octa_rt.core.errors import InputError

if TYPE_CHECKING:
    from octa_rt.cli.benchmark.record import Record
_SIMULATED_UM = {"cortex": (1.5, 1.5, 1.5), "mask": (1.5, 1.5, 1.5), "retina": (3.125, 12.0, 12.0)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job = parser.add_mutually_exclusive_group()
    job.add_argument("scan", nargs="?", type=Path, metavar="SCAN", help="default: a simulated one")
    job.add_argument(
        "--shape",
        type=int,
        nargs=3,
        default=(350, 512, 512),
        metavar=("Z", "Y", "X"),
        help="of the simulated scan",
    )
    job.add_argument(
        "--compare", type=Path, nargs="+", metavar="JSON", help="time nothing: compare these files"
    )
    parser.add_argument(
        "--repeats", type=int, default=3, metavar="N", help="warm runs after the first (default: 3)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="default: bench-DATE-TIME.json")
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="PNG, SVG or PDF; default: beside the JSON"
    )
    options.add_pipeline_choice(parser)
    add_read_options(parser)
    options.add_scan_options(parser)
    options.add_pipeline_options(parser)
    parser.set_defaults(precision=None)


def run(args: argparse.Namespace) -> int:
    import msgspec

    from octa_rt.cli.benchmark import show
    from octa_rt.cli.benchmark.record import read_records

    if args.after_numbers:
        if args.scan or args.compare or len(args.after_numbers) > 1:
            raise InputError("Name one scan to time, or the files to compare.")
        (args.scan,) = args.after_numbers
    record_path = args.json or Path(time.strftime("bench-%Y%m%d-%H%M%S.json"))
    chart = args.chart or record_path.parent / f"{record_path.stem}.png"
    if chart.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"The chart's name must end in .png, .svg or .pdf, not {chart.name}.")
    if chart.resolve() == record_path.resolve():
        raise InputError(
            f"The JSON and the chart cannot both be {chart}. Give --json a name that ends in .json."
        )
    inputs = [path.resolve() for path in (args.scan, *(args.compare or ())) if path]
    for path in (record_path, chart):
        if path.resolve() in inputs or path.is_dir() or not path.parent.is_dir():
            raise InputError(
                f"{path} cannot be written: it is an input or a folder, or its folder does not exist."
            )
    if args.compare:
        records = read_records(args.compare)
    else:
        records = {"This computer": _measure(args, chart.parent)}
        record_path.write_text(
            json.dumps(msgspec.to_builtins(records["This computer"]), indent=2) + "\n", encoding="utf-8"
        )
    show.print_table(records)
    show.write_chart(records, chart)
    print(f"Wrote {chart}" if args.compare else f"Wrote {record_path} and {chart}")
    return 0


def _measure(args: argparse.Namespace, folder: Path) -> "Record":
    import tifffile

    from octa_rt.cli.benchmark.measure import measure
    from octa_rt.core.memory import MemoryPlan, cortex_footprint
    from octa_rt.inference.cuda import choose_device
    from octa_rt.io.spacing import checked_spacing
    from octa_rt.study.batch.recipe import Recipe

    z, y, x = args.shape
    if args.repeats < 1 or min(z, y, x) < 8:
        raise InputError("--repeats must be 1 or more, and each side of --shape 8 or more.")
    best = choose_device(args.device)[0]
    devices = ("cpu", best) if args.device == "auto" else (best,)
    precisions = (args.precision,) if args.precision else ("exact", "fast")
    pairs = dict.fromkeys(
        [("cpu", "exact"), *((device, precision) for device in devices for precision in precisions)]
    )
    if args.pipeline == "mask":  # It runs no network.
        pairs = {("cpu", "exact"): None}
    configurations = [options.pipeline_keywords(args) | {"device": d, "precision": p} for d, p in pairs]
    keywords = read_keywords(args) | options.settings_keywords(args)
    Recipe(run=keywords, name=args.pipeline)  # Refuses the options of another pipeline.

    def announce(what: str) -> None:
        print(f"Timing {what}", file=sys.stderr, flush=True)

    # Beside the chart, since the temporary folder may be in memory, where writing would seem too quick.
    scratch = folder / f".octa-rt-bench-{uuid.uuid4().hex[:8]}"
    scratch.mkdir()  # `tempfile` hangs on Windows where a folder is not writable.
    try:
        scan = args.scan or scratch / "simulated.tif"
        if not args.scan:
            MemoryPlan().check_memory(cortex_footprint(args.shape, args.shape))
            keywords = {"spacing_um": _SIMULATED_UM[args.pipeline], "axes": "zyx"} | keywords
            spacing = checked_spacing(keywords["spacing_um"], "The spacing")
            tifffile.imwrite(scan, _simulated(args.pipeline, (z, y, x), spacing))
        record = measure(args.pipeline, scan, scratch, configurations, keywords, args.repeats, announce)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    record.scan.name = args.scan.name if args.scan else "simulated scan"
    return record


def _simulated(pipeline: str, shape: tuple[int, int, int], spacing_um: tuple[float, float, float]) -> Any:
    from octa_rt.simulate import simulate_scan
    from octa_rt.simulate.retina import simulate_eye

    if pipeline == "retina":
        return simulate_eye(shape, spacing_um).octa
    truth = simulate_scan(shape, spacing_um, 0)
    return truth.mask.astype("uint8") if pipeline == "mask" else truth.scan

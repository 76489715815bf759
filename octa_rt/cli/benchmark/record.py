"""The JSON file that `octa-rt bench` writes and compares."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from octa_rt.core.errors import InputError


class Computer(Struct):
    cpu: str
    cores: int
    memory_gib: float
    gpu: str | None
    why_not_cuda: str | None
    system: str


class Scan(Struct):
    shape: list[int]
    spacing_um: list[float]
    vessel_volume_fraction: float | None
    name: str


class Timing(Struct):
    """One device at one precision. The dictionaries of seconds go by stage, and end with `total`."""

    device: str
    precision: str
    threads: int
    model_files: dict[str, str]
    load_s: float
    repeats: int
    first_run_s: dict[str, float]
    median_s: dict[str, float]
    spread_s: dict[str, float]
    voxels_per_s: float
    volumes_per_hour: float
    peak_host_gib: float
    peak_gpu_gib: float | None
    dice_with_exact: float

    def __post_init__(self) -> None:
        if not {"total"} < self.median_s.keys() == self.spread_s.keys() == self.first_run_s.keys():
            raise ValueError("each list of seconds must hold the same stages, and the total")


class Scaling(Struct):
    """The exact job from reading to the graph. The seconds are those expected on each number of cores."""

    serial_share: float
    """Of the stages that a GPU does not run."""
    host_s: dict[int, float]
    """Those stages."""
    total_s: dict[int, float]
    """With the networks on the CPU."""


class Record(Struct):
    format_version: Literal[1]
    computer: Computer
    versions: dict[str, Any]
    scan: Scan
    models: str
    configurations: Annotated[list[Timing], Meta(min_length=1)]
    pipeline: str = "cortex"
    scaling: Scaling | None = None

    @property
    def job(self) -> str:
        shape, spacing = ("×".join(f"{n:g}" for n in x) for x in (self.scan.shape, self.scan.spacing_um))
        return f"{self.scan.name}, {shape} voxels of {spacing} µm, {self.models} networks"


def read_records(paths: Sequence[Path]) -> dict[str, Record]:
    """By file name. They must have timed the same job."""
    records, stems_differ = {}, len({path.stem for path in paths}) == len(paths)
    for path in paths:
        try:
            record = msgspec.convert(json.loads(path.read_bytes()), Record, str_keys=True)
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{path} cannot be read as the JSON of `octa-rt bench`: {error}") from None
        records[path.stem if stems_differ else str(path)] = record
    if len({record.job for record in records.values()}) > 1:
        jobs = "; ".join(f"{name}: {record.job}" for name, record in records.items())
        raise InputError(f"These files timed different jobs: {jobs}")
    return records

"""The volumes as OME-Zarr 0.4, which is the version that most viewers read."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr

from octa_rt.core.arrays import Array
from octa_rt.core.job import Job
from octa_rt.results.provenance import Provenance
from octa_rt.results.result import Result

_CHUNK = (32, 256, 256)
_OVERVIEW = 256
"""Each level has every second voxel of the one before, until no side is longer than this."""
_MOST_THREADS = 2
"""Each holds three copies of a chunk, and the memory plan has room for no more."""
_LABELS = ("mask", "skeleton", "region")


def write_zarr(result: Result, path: Path) -> None:
    """The enhanced volume, or else the scan or the mask, with the masks as its labels."""
    root = zarr.create_group(zarr.storage.LocalStore(path), zarr_format=2)
    name = next(name for name in ("enhanced", "preview", "mask") if getattr(result, name) is not None)
    _write_image(root, name, getattr(result, name), result.provenance)
    labels = root.create_group("labels", attributes={"labels": _LABELS})
    for name in _LABELS:
        group = labels.create_group(name, attributes={"image-label": {"version": "0.4"}})
        _write_image(group, name, getattr(result, name), result.provenance)


def _write_image(group: Any, name: str, volume: Array, made: Provenance) -> None:
    level, datasets = volume.view(np.uint8) if volume.dtype == bool else volume, list[Any]()
    steps = np.array(made.spacing_um)
    while True:
        array = group.create_array(
            str(len(datasets)),
            shape=level.shape,
            dtype=level.dtype,
            chunks=tuple(map(min, _CHUNK, level.shape)),
            compressors={"id": "zstd", "level": 1},
            chunk_key_encoding={"name": "v2", "separator": "/"},
            config={"write_empty_chunks": True},  # So that a lost chunk can be told from a blank one.
        )
        _write_chunks(level, array, Job(made.threads))
        changes = {"scale": steps.tolist(), "translation": list(made.origin_um)}
        datasets.append(
            {
                "path": array.basename,
                "coordinateTransformations": [{"type": k, k: v} for k, v in changes.items()],
            }
        )
        if max(level.shape) <= _OVERVIEW:
            break
        level, steps = level[::2, ::2, ::2], 2 * steps
    axes = [{"name": letter, "type": "space", "unit": "micrometer"} for letter in "zyx"]
    group.attrs["multiscales"] = [{"version": "0.4", "name": name, "axes": axes, "datasets": datasets}]


def _write_chunks(volume: Array, array: Any, job: Job) -> None:
    """One for each thread at a time. Zarr itself would copy many at once."""

    def write(chunk: tuple[int, ...]) -> None:
        box = tuple(slice(at * n, (at + 1) * n) for at, n in zip(chunk, array.chunks, strict=True))
        array[box] = volume[box]

    job.map(write, np.ndindex(*array.cdata_shape), threads=_MOST_THREADS)

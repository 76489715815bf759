"""summary.json: strict JSON, with null for what could not be measured."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from octa_rt.core.errors import InputError
from octa_rt.core.kind import Kind
from octa_rt.results.folder import SUMMARY, read_whole
from octa_rt.version import __version__

FORMAT_VERSION = 1


def plain(value: Any) -> Any:
    """`value` as it would come back from JSON."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def write_summary(summary: Mapping[str, Any], folder: Path) -> None:
    # Plain ASCII, so that it opens with any default encoding.
    (folder / SUMMARY).write_text(json.dumps(plain(summary), indent=2, allow_nan=False) + "\n", "ascii")


def read_summary(folder: Path) -> dict[str, Any]:
    """With the entries that release 0.2 did not write."""
    return read_whole(folder, lambda: _read_summary(folder))


def _read_summary(folder: Path) -> dict[str, Any]:
    path = folder / SUMMARY
    if not path.is_file():
        raise InputError(f"{folder} is not a result folder: it has no {SUMMARY}.")
    try:
        summary = dict(json.loads(path.read_bytes()))
        newer = summary["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or not ours ({error}). Analyse the scan again.") from error
    if newer:
        raise InputError(
            f"{folder} has format version {summary['format_version']}, and octa_rt {__version__} reads up to "
            f"{FORMAT_VERSION}. Upgrade octa_rt."
        )
    if "spacing_um" in summary:  # A comparison's folder has a summary too.
        kind = Kind.CORTEX if "models" in summary else Kind.MASK
        summary = {"kind": kind.value, "warnings": [], "withheld": {}, "quality": {}} | summary
    return summary

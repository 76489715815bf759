"""Whether results may be compared, and in which measures."""

import json
import math
from collections.abc import Sequence
from typing import Any

from octa_rt.core.errors import InputError
from octa_rt.measure.catalogue import measures_of
from octa_rt.study.compare.scans import Scan
from octa_rt.study.mixing import Facts, differences, voxel_sizes

# Totals grow in step with the region, so this bounds the bias. A tissue's surface alone moves its volume a little.
_SAME_REGION_RATIO = 1.05

# Fewer measures than this can be equal by chance.
_TELLING_MEASURES = 5


def check_distinct(scans: Sequence[Scan]) -> None:
    """Refuse one scan under two names. Its automatic measures give it away, also in another file format."""
    seen: dict[str, Scan] = {}
    for scan in scans:
        source = scan.summary["input"]
        values = {name: value for name, value in measures_of(scan.summary).items() if value is not None}
        key = json.dumps(
            [values, source.get("shape"), len(values) < _TELLING_MEASURES and source.get("name")]
        )
        if (first := seen.setdefault(key, scan)) is not scan:
            raise InputError(
                f"{first.member.scan} and {scan.member.scan} are the same scan under two names: all their measures "
                f"are identical. It would count twice, so remove line {scan.member.line} of the groups table."
            )


def check_not_empty(scans: Sequence[Scan]) -> None:
    for scan in scans:
        if scan.summary.get("n_segments") == 0:
            raise InputError(
                f"The result {scan.member.scan} is empty: no vessel was found in it. Look at its report, and analyse "
                f"it again or remove line {scan.member.line} of the groups table."
            )


def mixed(scans: Sequence[Scan]) -> list[str]:
    """A sentence for each thing that should have been the same for all scans, and was not."""
    sizes = voxel_sizes(scan.summary for scan in scans)
    settings = dict.fromkeys(name for scan in scans for name in scan.summary["settings"])
    return differences(
        [
            (scan.member.scan, _recipe(scan.summary, list(settings)) | {"the voxel size": size})
            for scan, size in zip(scans, sizes, strict=True)
        ]
    )


def _recipe(summary: Facts, settings: Sequence[str]) -> dict[str, Any]:
    models, chosen = summary.get("models") or {}, dict(summary["settings"])
    if chosen.get("order_points_um"):  # The same vessels lie elsewhere in each scan.
        chosen["order_points_um"] = "given"
    version = summary["versions"]["octa_rt"]
    reviewed_with = summary.get("review", {}).get("version", version)
    return {
        "the kind of analysis": summary["kind"],
        "the slab": summary.get("slab") or "inner",
        "the version of octa_rt": version
        if reviewed_with == version
        else f"{version}, reviewed with {reviewed_with}",
        "the models": models.get("name"),
        "the models' origin": models.get("origin"),
        # A model set has a file for each device, so hashes tell sets apart only within one.
        f"the model files on {summary['device'].partition(':')[0]}": models.get("sha256"),
        "the precision": summary.get("precision"),
        "the projection removal": (summary.get("projection_removal") or {}).get("method"),
        "the layers' source": (summary.get("layers") or {}).get("source"),
        "the use of an image": "image" in summary,
        **{f"the setting {name}": chosen.get(name) for name in settings},
    }


def unequal_regions(scans: Sequence[Scan]) -> str:
    """A sentence if the measured regions differ in size."""
    for unit, size_of in (("mm²", _field_mm2), ("mm³", _volume_mm3)):
        sizes = sorted((size, scan.member.scan) for scan in scans if (size := size_of(scan.summary)))
        if sizes and sizes[-1][0] > _SAME_REGION_RATIO * sizes[0][0]:
            least, most = (f"{size:.3g} {unit} in {name}" for size, name in (sizes[0], sizes[-1]))
            return f"The measured regions differ in size, from {least} to {most}."
    return ""


def _field_mm2(summary: Facts) -> float | None:
    if "analysed_area_mm2" in summary or "shape" not in summary:
        return summary.get("analysed_area_mm2")
    measured = 1 - (summary.get("layers") or {}).get("left_out_fraction", 0)
    return float(measured * math.prod(summary["shape"][1:]) * math.prod(summary["spacing_um"][1:]) / 1e6)


def _volume_mm3(summary: Facts) -> float | None:
    """A retina is measured through its whole thickness, which is the eye's own and no choice of region."""
    return None if summary["kind"] == "retina" else summary.get("tissue_volume_mm3")

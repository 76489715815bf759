"""A paragraph for a paper, which names only the steps that this result went through."""

from collections.abc import Iterator, Mapping
from typing import Any

from octa_rt.core.words import counted, listed, times, voxel_size
from octa_rt.output.report.content import Extras

# Each is listed if the paragraph cites it.
_REFERENCES = {
    "Stefan and Lee, 2020": "S. Stefan and J. Lee. Deep learning toolbox for automated enhancement, segmentation, "
    "and graphing of cortical optical coherence tomography microangiograms. Biomedical Optics Express 11, 7325 (2020).",
    "Lee, Kashyap and Chu, 1994": "T.-C. Lee, R. L. Kashyap and C.-N. Chu. Building skeleton models via 3-D medial "
    "surface/axis thinning algorithms. CVGIP: Graphical Models and Image Processing 56, 462 (1994).",
    "Risser, Plouraboué and Descombes, 2008": "L. Risser, F. Plouraboué and X. Descombes. Gap filling of 3-D "
    "microvascular networks by tensor voting. IEEE Transactions on Medical Imaging 27, 674 (2008).",
}
_EDITS = {"delete": "deletion", "join": "join", "draw": "drawn vessel", "penetrating": "marking"}


def methods(summary: Mapping[str, Any], extras: Extras) -> tuple[str, list[str]]:
    """The paragraph and its references."""
    mask = [extras.methods] if extras.methods else _mask(summary)
    text = " ".join((*_input(summary), *mask, *_graph(summary), *_corrections(summary)))
    cited = [entry for key, entry in _REFERENCES.items() if key in text]
    return text, list(dict.fromkeys((*extras.references, *cited)))


def _input(summary: Mapping[str, Any]) -> Iterator[str]:
    what = "Angiograms" if "models" in summary else "Vessel masks"
    axes = " (depth first)" if summary["shape"][0] > 1 else ""
    yield f"{what} with {voxel_size(summary)}{axes} were analysed with octa_rt {summary['versions']['octa_rt']}."
    if index := summary.get("refractive_index"):
        yield f"The depth spacing, stated in air, had been divided by a refractive index of {index:g}."
    if summary.get("roi"):
        yield f"The analysis was limited to a region of {times(summary['shape'])} voxels."


def _mask(summary: Mapping[str, Any]) -> Iterator[str]:
    settings, prepared = summary["settings"], summary.get("preprocessing", {})
    if settings.get("close_mask") and "models" not in summary:
        yield "The masks were closed with a cube of 3 × 3 × 3 voxels."
    if (voxels := settings.get("min_component_voxels")) and "models" not in summary:
        yield f"Components of fewer than {voxels} voxels were removed."
    if not (models := summary.get("models")):
        return
    is_median = prepared.get("method") == "median_log"
    steps = [
        prepared.get("resampled_to_um") and f"resampled to {times(prepared['resampled_to_um'])} µm",
        is_median and "median-filtered (3 × 3 × 3 voxels)",
        prepared.get("scale") == "linear" and "log-transformed",
        "rescaled" if is_median else "normalised to the tissue's background at each depth",
        prepared.get("brightness_matched") and "matched in brightness to the networks' training data",
    ]
    yield f"Each volume was {listed(step for step in steps if step)}."
    origin = {
        "published": "the published EnhVess, SegVess and ConVess (Stefan and Lee, 2020)",
        "bundled": "octa_rt's own, which were trained on simulated angiograms and follow the three steps of an "
        "earlier toolbox (Stefan and Lee, 2020)",
    }.get(models["name"], f"those of the model set “{models['name']}”")
    arithmetic = (
        "32-bit floating point" if summary.get("precision") == "exact" else "reduced precision where faster"
    )
    yield (
        "Three 3D convolutional networks then suppressed noise and projection artefacts, segmented the vessels and "
        f"closed gaps. They were {origin}. ONNX Runtime ran them in {arithmetic}."
    )


def _graph(summary: Mapping[str, Any]) -> Iterator[str]:
    settings, has_image = summary["settings"], "recentring" in summary["timings_s"]
    recentred = ", recentred on the brightest path (Stefan and Lee, 2020)" if has_image else ""
    yield (
        f"The mask was thinned to centrelines without changing its topology (after Lee, Kashyap and Chu, 1994)"
        f"{recentred} and traced into a graph of smoothed segments."
    )
    pruned = [
        settings.get("prune_radii") and f"spurs and loops within {settings['prune_radii']:g} local radii",
        settings.get("min_branch_um") and f"free branches shorter than {settings['min_branch_um']:g} µm",
        has_image and settings.get("prune_by_fit") and "dim segments whose cross-sections were not Gaussian",
    ]
    if any(pruned):
        yield f"Pruning removed {listed(kind for kind in pruned if kind)}."
    if gap := settings.get("bridge_gap_um"):
        yield f"Gaps of up to {gap:g} µm were bridged by tensor voting (Risser, Plouraboué and Descombes, 2008)."
    if summary["shape"][0] > 1:
        fwhm = (
            " The full width at half maximum is that of 2D Gaussian fits with R² above 0.8."
            if has_image
            else ""
        )
        yield f"Diameter is that of the circle with the area of the mask's perpendicular section.{fwhm}"
    source = (
        "chosen points" if settings.get("order_points_um") else f"the {settings.get('order_from')} vessels"
    )
    yield f"Tortuosity is a segment's length over the distance between its ends, and order counts from {source}."


def _corrections(summary: Mapping[str, Any]) -> Iterator[str]:
    edits = summary.get("review", {}).get("edits", {})
    if made := [counted(edits[kind], noun) for kind, noun in _EDITS.items() if edits.get(kind)]:
        yield f"The graph was corrected by hand ({listed(made)}) and measured again."

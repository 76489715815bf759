"""A paragraph for a paper, which names only the steps that this result went through."""

from collections.abc import Iterator

from octa_rt.core.kind import Kind
from octa_rt.core.words import counted, listed, times, voxel_size
from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.classes import CAPILLARY_UM
from octa_rt.measure.definition import GRAPHS
from octa_rt.results.provenance import Provenance

# Each is listed if the paragraph cites it.
_REFERENCES = {
    "Opt Express 32:471": "Visualization and quantization of 3D retinal vessels in OCTA images. "
    "Optics Express 32, 471.",
    "Zhang et al., 2016": "M. Zhang, T. S. Hwang, J. P. Campbell et al. Projection-resolved optical coherence "
    "tomographic angiography. Biomedical Optics Express 7, 816 (2016).",
    "Phansalkar et al., 2011": "N. Phansalkar, S. More, A. Sabale and M. Joshi. Adaptive local thresholding for "
    "detection of nuclei in diversity stained cytology images. International Conference on Communications and Signal "
    "Processing, 218 (2011).",
    "Stefan and Lee, 2020": "S. Stefan and J. Lee. Deep learning toolbox for automated enhancement, segmentation, "
    "and graphing of cortical optical coherence tomography microangiograms. Biomedical Optics Express 11, 7325 (2020).",
    "Lee, Kashyap and Chu, 1994": "T.-C. Lee, R. L. Kashyap and C.-N. Chu. Building skeleton models via 3-D medial "
    "surface/axis thinning algorithms. CVGIP: Graphical Models and Image Processing 56, 462 (1994).",
    "Risser, Plouraboué and Descombes, 2008": "L. Risser, F. Plouraboué and X. Descombes. Gap filling of 3-D "
    "microvascular networks by tensor voting. IEEE Transactions on Medical Imaging 27, 674 (2008).",
}
_REGIONS = {
    "found": [
        "Vessels were measured in the tissue in which a capillary would be seen, which was found from the background "
        "signal, without regard to the vessels. All densities refer to that region."
    ],
    "eye": [
        "Margins, captions, lines, blinks and shadows were left out, and retina without flow was kept in."
    ],
    "user": ["Vessels were measured in a region drawn by the user, to which all densities refer."],
    "result": [
        "Vessels were measured in the region of the analysis that made the mask, to which all densities refer."
    ],
}
_NETWORKS = {
    "enhvess": "suppressed noise and projection artefacts",
    "segvess": "segmented the vessels",
    "convess": "closed gaps",
}
_CORRECTED = {"enface_mask": "the en-face mask", "faz": "the foveal avascular zone"}
_EDITS = {
    "delete": "deletion",
    "join": "join",
    "draw": "drawn vessel",
    "penetrating": "marking",
    "arteriole": "arteriole marking",
    "venule": "venule marking",
}
_REDRAWN = {
    "mask": "The vessel mask was corrected by hand, and then traced and measured again.",
    "trim": "The measured region was trimmed by hand.",
    "faz": "The outline of the foveal avascular zone was corrected by hand.",
}


def methods(kind: Kind, made: Provenance) -> tuple[str, list[str]]:
    """The paragraph and its references."""
    mask = _of_eye if kind.is_eye else _of_cortex if kind is Kind.CORTEX else _of_given_mask
    text = " ".join(
        (
            *_input(kind, made),
            *mask(made),
            *(_graph(made) if kind in GRAPHS else ()),
            *_classes(kind, made),
            *_corrections(made),
        )
    )
    return text, [entry for key, entry in _REFERENCES.items() if key in text]


def _input(kind: Kind, made: Provenance) -> Iterator[str]:
    what = "Vessel masks" if kind is Kind.MASK else "Angiograms"
    grid = voxel_size(made.shape, made.spacing_um) + " (depth first)" * (made.shape[0] > 1)
    yield f"{what} with {grid} were analysed with octa_rt {made.versions['octa_rt']}."
    if frames := made.input.get("frames"):
        yield (
            f"Each was the mean of {frames} volumes in time, aligned by whole voxels. A capillary counted as "
            "stalled in a volume if its contrast fell below 25% to 50% of its usual one, depending on its noise."
        )
    if index := made.refractive_index:
        yield f"The depth spacing, stated in air, had been divided by a refractive index of {index:g}."
    if made.roi:
        yield f"The analysis was limited to a box of {times(made.shape)} voxels."
    if region := made.region:
        yield from _REGIONS.get(region["source"], ())
        if region["exclude"]:
            yield "Further parts, marked by the user, were left out."


def _of_given_mask(made: Provenance) -> Iterator[str]:
    if made.settings["close_mask"]:
        yield "The masks were closed with a cube of 3 × 3 × 3 voxels."
    if voxels := made.settings["min_component_voxels"]:
        yield f"Components of fewer than {voxels} voxels were removed."


def _of_eye(made: Provenance) -> Iterator[str]:
    if grid := made.measuring_grid:
        yield f"The images were resampled to pixels of {grid['spacing_um'][2]:.3g} µm, on which they were measured."
    if made.slab == "choriocapillaris":
        definition = MEASURES["flow_deficit_fraction"].definition
        yield f"The flow deficit fraction (after Phansalkar et al., 2011) was defined as follows. {definition}"
    else:
        yield from _of_retinal_vessels(made)
    if (scale := made.lateral_scale) and (length := scale["axial_length_mm"]):
        yield f"The lateral scale was multiplied by {scale['factor']:.3f} for an axial length of {length:g} mm."
    if made.corrections:
        yield f"The user corrected {listed(_CORRECTED[name] for name in made.corrections)}."


def _of_retinal_vessels(made: Provenance) -> Iterator[str]:
    vessels = {"all": "All vessels", "large": "The large vessels"}[made.settings["vessels"]]
    in_slices = ""
    if made.layers and made.projection_removal:
        found = "given" if made.layers["source"] == "given" else f"found in the {made.layers['source']}"
        yield f"The inner retina, from the ILM to the OPL, was cut along layers that were {found}."
        kept = made.projection_removal["method"]
        yield f"Projection artefacts were removed by keeping the {kept} (after Zhang et al., 2016)."
        factor = (made.brightness or {}).get("factor")
        how = (
            f"multiplying its brightness by {factor:g}"
            if factor
            else "correcting its brightness from the scan"
        )
        in_slices = f", and in each depth slice after {how} (Opt Express 32:471)"
    yield f"{vessels} were segmented with a 2D U-Net in the en-face image{in_slices}."
    yield f"ONNX Runtime ran it in {_arithmetic(made)}."
    if "faz" not in (made.corrections or {}):
        yield "The foveal avascular zone is the widest empty area near the centre of the mask of all vessels."


def _arithmetic(made: Provenance) -> str:
    return "32-bit floating point" if made.precision == "exact" else "reduced precision where faster"


def _of_cortex(made: Provenance) -> Iterator[str]:
    prepared, models = made.preprocessing or {}, made.models or {}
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
    ran = [name for name in made.timings_s if name in models["sha256"]]
    jobs = listed(_NETWORKS.get(name, f"carried out the step “{name}”") for name in ran or models["sha256"])
    yield f"Convolutional networks then {jobs}. They were {origin}. ONNX Runtime ran them in {_arithmetic(made)}."


def _graph(made: Provenance) -> Iterator[str]:
    settings, has_image = made.settings, "recentring" in made.timings_s
    yield (
        "The mask was thinned without changing its topology (after Lee, Kashyap and Chu, 1994) and traced into a graph "
        "of smoothed centrelines, which follow the centroids of its cross-sections."
    )
    pruned = [
        settings.get("prune_radii") and f"spurs and loops within {settings['prune_radii']:g} local radii",
        settings.get("min_branch_um") and f"free branches shorter than {settings['min_branch_um']:g} µm",
        has_image
        and settings.get("prune_by_fit")
        and "dim segments whose cross-sections were not Gaussian (Stefan and Lee, 2020)",
    ]
    if any(pruned):
        yield f"Pruning removed {listed(kind for kind in pruned if kind)}."
    if gap := settings.get("bridge_gap_um"):
        yield f"Gaps of up to {gap:g} µm were bridged by tensor voting (Risser, Plouraboué and Descombes, 2008)."
    yield "Tortuosity is a segment's length over the distance between its ends."
    if made.shape[0] > 1:
        yield _diameters(made)
        if has_image:
            yield "The full width at half maximum is that of 2D Gaussian fits with R² above 0.8."
        source = (
            "chosen points"
            if settings.get("order_points_um")
            else f"the {settings.get('order_from')} vessels"
        )
        yield f"The branching order counts from {source}."


def _diameters(made: Provenance) -> str:
    in_mask, fit = "that of the circle with the area of the mask's perpendicular section", made.diameters
    if not fit:
        return f"Diameter is {in_mask}."
    if not (weight := fit["correction_weight"]):
        return f"Diameter is {in_mask}, since a model of blurred, round vessels did not fit the scan."
    blur = f"blur, whose lateral full width at half maximum was estimated as {fit['blur_fwhm_um']:.1f} µm"
    if given := made.settings.get("resolution_um"):
        blur = f"blur of {times(given)} µm (full width at half maximum, depth first)"
    partly = f" The model fitted poorly, so {weight:.0%} of the correction was applied." * (weight < 1)
    return (
        f"Diameter was first taken as {in_mask}, and then corrected by fitting the scan's lateral cross-profile, "
        f"averaged along each vessel, with a disc convolved with the scanner's {blur}. Volumes and surfaces follow "
        f"from the corrected diameters.{partly}"
    )


def _classes(kind: Kind, made: Provenance) -> Iterator[str]:
    if not kind.is_eye and made.shape[0] > 1:
        depth = made.settings.get("surface_depth_um")
        top = "in the top layer" if depth is None else f"down to {depth:g} µm"
        yield (
            "Runs of wide, steep segments were classed as penetrating vessels, other segments under "
            f"{CAPILLARY_UM:g} µm in diameter as capillaries, and wider ones {top} as surface vessels."
        )


def _corrections(made: Provenance) -> Iterator[str]:
    edits = made.review["edits"] if made.review else {}
    yield from (sentence for kind, sentence in _REDRAWN.items() if edits.get(kind))
    if listing := [counted(edits[kind], noun) for kind, noun in _EDITS.items() if edits.get(kind)]:
        yield f"The graph was corrected by hand ({listed(listing)}) and measured again."

"""A paragraph for a paper, which names only the steps that this result went through."""

from collections.abc import Iterator

from octa_rt.core.kind import Kind
from octa_rt.core.words import counted, listed, times, voxel_size
from octa_rt.measure.catalogue import MEASURES
from octa_rt.measure.classes import CAPILLARY_UM
from octa_rt.measure.definition import GRAPHS
from octa_rt.measure.gaussian import MIN_R2
from octa_rt.measure.stalls import STALLED_SHARES
from octa_rt.output.report.retina import SLABS
from octa_rt.results.provenance import Provenance
from octa_rt.results.result import Result

# Each is listed if the paragraph cites it.
_REFERENCES = {
    "Bennett, Rudnicka and Edgar, 1994": "A. G. Bennett, A. R. Rudnicka and D. F. Edgar. Improvements on Littmann's "
    "method of determining the size of retinal features by fundus photography. Graefe's Archive for Clinical and "
    "Experimental Ophthalmology 232, 361 (1994).",
    "Opt Express 32:471": "Visualization and quantization of 3D retinal vessels in OCTA images. "
    "Optics Express 32, 471 (2024).",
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
_NETWORKS = {
    "enhvess": "suppressed noise and projection artefacts",
    "segvess": "segmented the vessels",
    "convess": "closed gaps",
}
_CORRECTED = {"enface_mask": "the en-face mask", "faz": "the foveal avascular zone"}
_EDITS = {"delete": "deletion", "join": "join", "draw": "drawn vessel"}
_MARKED = {"arteriole": "arterioles", "venule": "venules", "penetrating": "penetrating vessels"}
_REDRAWN = {
    "mask": "The vessel mask was corrected by hand, and then traced and measured again.",
    "trim": "The measured region was trimmed by hand.",
    "faz": "The outline of the foveal avascular zone was corrected by hand.",
}


def methods(result: Result) -> tuple[str, list[str]]:
    """The paragraph and its references."""
    kind, made = result.kind, result.provenance
    mask = (
        _of_eye(result) if kind.is_eye else _of_cortex(made) if kind is Kind.CORTEX else _of_given_mask(made)
    )
    text = " ".join(
        (
            *_input(kind, made),
            *_region(kind, made),
            *mask,
            *(_graph(made) if kind in GRAPHS else ()),
            *_classes(kind, made),
            *(_stalls() if result.stalls else ()),
            *_corrections(made),
        )
    )
    return text, [entry for key, entry in _REFERENCES.items() if key in text]


def _input(kind: Kind, made: Provenance) -> Iterator[str]:
    is_flat = made.shape[0] == 1
    what = "Vessel masks" if kind is Kind.MASK else "En-face angiograms" if is_flat else "Angiograms"
    what += f" of the {SLABS[made.slab]}" if made.slab else ""
    grid = voxel_size(made.shape, made.spacing_um) + " (depth first)" * (not is_flat)
    yield f"{what} with {grid} were analysed with octa_rt {made.versions['octa_rt']}."
    if repeats := made.input.get("repeats"):
        signal = "complex signal" if made.input["complex"] else "amplitude"
        yield f"Each was computed from the change in the {signal} between {repeats} aligned repeats of every B-scan."
    if frames := made.input.get("frames"):
        yield f"Each was the mean of {frames} volumes in time, aligned by whole voxels."
    if index := made.refractive_index:
        yield f"The depth spacing, stated in air, had been divided by a refractive index of {index:g}."
    if (scale := made.lateral_scale) and (length := scale["axial_length_mm"]):
        yield (
            f"The lateral spacing had been multiplied by {scale['factor']:.3f} for an axial length of {length:g} mm "
            "(Bennett, Rudnicka and Edgar, 1994)."
        )
    if made.roi:
        yield f"The analysis was limited to {times(made.shape[is_flat:])} {'pixels' if is_flat else 'voxels'}."


def _region(kind: Kind, made: Provenance) -> Iterator[str]:
    region = made.region or {}
    match region.get("source"):
        case "found":
            signal = "the background signal" + " and the structural OCT" * bool(region.get("oct"))
            yield (
                "Vessels were measured in the tissue in which a capillary would be seen, which was found from "
                f"{signal}, without regard to the vessels. All densities refer to that region."
            )
        case "eye" if kind in GRAPHS and made.settings["vessels"] == "all":
            yield "Any margins, captions, lines, blinks and shadows were left out, and retina without flow was kept in."
        case "eye":
            yield "Any margins, captions, lines and blinks were left out."
        case "user":
            yield "Vessels were measured in a region drawn by the user, to which all densities refer."
        case "result":
            yield "Vessels were measured in the region found when the mask was made, to which all densities refer."
    if region.get("exclude"):
        yield "Parts that the user marked were left out."


def _of_given_mask(made: Provenance) -> Iterator[str]:
    if made.settings["close_mask"]:
        yield f"The masks were closed with a {'square of 3 × 3' if made.shape[0] == 1 else 'cube of 3 × 3 × 3'}."
    if voxels := made.settings["min_component_voxels"]:
        yield f"Components of fewer than {voxels} voxels were removed."


def _of_eye(result: Result) -> Iterator[str]:
    made, eye = result.provenance, result.eye
    if grid := made.measuring_grid:
        yield f"The images were resampled to pixels of {grid['spacing_um'][2]:.3g} µm, on which they were measured."
    if result.kind is Kind.CHORIOCAPILLARIS:
        definition = MEASURES["flow_deficit_fraction"].definition.removeprefix("The ")
        yield f"The flow deficit fraction (after Phansalkar et al., 2011) is the {definition}"
    else:
        yield from _of_retinal_vessels(made)
    if eye:
        yield f"The ETDRS grid was centred on {'the foveal avascular zone' if eye.faz else 'the scan'}."
    if eye and eye.crossings:
        yield "Where the given arteries and veins cross, the upper one was told from the depths of their flow."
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
    yield f"Vessel density is the mask's share of the measured area{' or volume' * bool(made.layers)}."
    if "faz" not in (made.corrections or {}):
        yield "The foveal avascular zone is the widest empty area near the centre of the mask of all vessels."


def _arithmetic(made: Provenance) -> str:
    """A processor without instructions for 8-bit integers runs the exact files even at the precision "fast"."""
    if made.precision == "fast" and made.device != "cpu":
        return "reduced floating-point precision"
    has_int8 = any("cpu-fast" in name for name in (made.models or {}).get("files", {}).values())
    return "8-bit integers where those were faster" if has_int8 else "32-bit floating point"


def _of_cortex(made: Provenance) -> Iterator[str]:
    prepared, models = made.preprocessing or {}, made.models or {}
    is_median = prepared.get("method") == "median_log"
    steps = [
        prepared.get("resampled_to_um")
        and f"resampled to {times(round(step, 2) for step in prepared['resampled_to_um'])} µm",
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
    settings, has_image = made.settings, "recentring" in made.timings_s  # That stage runs on any image.
    yield (
        "The mask was thinned without changing its topology (after Lee, Kashyap and Chu, 1994) and traced into a graph "
        "of smoothed centrelines, which follow the centroids of its cross-sections."
    )
    pruned = [
        settings.get("prune_radii") and f"spurs and loops within {settings['prune_radii']:g} local radii",
        settings.get("min_branch_um") and f"free branches shorter than {settings['min_branch_um']:g} µm",
        has_image
        and settings.get("prune_by_fit")
        and "dim segments whose cross-sections in the image were not Gaussian (Stefan and Lee, 2020)",
    ]
    if any(pruned):
        yield f"Pruning removed {listed(kind for kind in pruned if kind)}."
    if gap := settings.get("bridge_gap_um"):
        yield f"Gaps of up to {gap:g} µm were bridged by tensor voting (Risser, Plouraboué and Descombes, 2008)."
    yield "Tortuosity is a segment's length over the distance between its ends."
    yield _diameters(made)
    yield "Mean diameters are weighted by length."
    if made.shape[0] > 1:
        if has_image:
            yield f"The full width at half maximum is that of 2D Gaussian fits with R² above {MIN_R2:g}."
        source = (
            "chosen points"
            if settings.get("order_points_um")
            else f"the {settings.get('order_from')} vessels"
        )
        yield f"The branching order counts from {source}."


def _diameters(made: Provenance) -> str:
    in_mask, fit = "that of the circle with the area of the mask's perpendicular section", made.diameters
    if made.shape[0] == 1:
        return "Diameter is the width of the mask across the centreline."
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


def _stalls() -> Iterator[str]:
    least, most = STALLED_SHARES
    yield (
        f"A capillary counted as stalled in a volume if its contrast fell below {least:.0%} to {most:.0%} of its "
        "usual one, depending on its noise."
    )


def _corrections(made: Provenance) -> Iterator[str]:
    review = made.review or {}
    edits = review.get("edits", {})
    if listing := [counted(edits[kind], noun) for kind, noun in _EDITS.items() if edits.get(kind)]:
        yield f"The graph was corrected by hand ({listed(listing)}) and measured again."
    if marked := [vessels for name, vessels in _MARKED.items() if edits.get(name)]:
        yield f"{listed(marked).capitalize()} were marked by hand."
    yield from (sentence for kind, sentence in _REDRAWN.items() if edits.get(kind))
    if (version := review.get("version")) not in (None, made.versions["octa_rt"]):
        yield f"The corrected result was measured with octa_rt {version}."

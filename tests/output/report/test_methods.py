import re
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

import octa_rt
from octa_rt.output.report.methods import methods
from octa_rt.review.retrace import retraced

SPACING = (3, 1.5, 1.5)

STAGES = {
    "preprocess": "Each volume was",
    "enhvess": "suppressed noise",
    "segvess": "segmented the vessels",
    "cleaning": "Components of fewer",
    "thinning": "thinned",
    "centrelines": "centroids",
    "recentring": "Gaussian",
    "bridging": "tensor voting",
    "diameters": "fitted the scan|fitting the scan|fit the scan",
    "stalls": "stalled",
    "layers": "cut along layers",
    "projections": "Projection artefacts were removed",
    "brightness": "its brightness",
    "crossings": "arteries and veins",
}
"""What the paragraph says if, and only if, that stage ran."""
UNNAMED = re.compile(
    r"\w+_cleanup|convess|region|resample|tracing|fitting|pruning|network|stacking|densities|measuring|read|quality|preview"
)
"""Parts of those, and stages that are no method. A new stage must join one of the two."""


def said(result, **changes):
    return methods(replace(result, provenance=structs.replace(result.provenance, **changes)))[0]


@pytest.fixture(scope="module")
def series(simulation, tiny_models):
    frames = np.stack([simulation.scan[:24, :40, :40]] * 4)
    return octa_rt.analyze(frames, SPACING, axes="tzyx", models=tiny_models, bridge_gap_um=12)


def test_the_paragraph_names_a_stage_only_if_it_ran(sound, series, eye_result):
    cleaned = octa_rt.extract_graph(sound.mask, SPACING, sound.enhanced, min_component_voxels=5)
    results = sound, cleaned, series, eye_result
    for result in results:
        text, references = methods(result)
        named = {stage for stage, words in STAGES.items() if re.search(words, text)}
        assert named == {stage for stage in result.provenance.timings_s if not UNNAMED.fullmatch(stage)}
        cited = set(re.findall(r"\((?:after )?([A-Z][^()]+, \d{4}|Opt Express[^()]+)\)", text))
        assert len(references) == len(cited) > 0
    assert all(any(stage in result.provenance.timings_s for result in results) for stage in STAGES)
    assert all(
        words in methods(series)[0] for words in ("“tiny”", "log-transformed", "up to 12 µm", "above 0.8")
    )


def test_stalls_are_not_claimed_once_a_corrected_mask_has_lost_them(series, tmp_path):
    series.save(tmp_path)
    text = methods(retraced(tmp_path, series.mask))[0]
    assert "mean of 4 volumes" in text and "stalled" not in text


def test_the_input_and_the_arithmetic_are_those_of_the_run(series):
    made = series.provenance
    assert "complex signal between 3 aligned repeats" in said(series, input={"repeats": 3, "complex": True})
    assert "32-bit" in said(
        series, precision="fast"
    )  # The set has no faster files, or the processor no use for them.
    assert "8-bit" in said(series, precision="fast", models=made.models | {"files": {"a": "a.cpu-fast.onnx"}})
    assert "reduced" in said(series, precision="fast", device="cuda")
    text = said(series, review={"edits": {"venule": 2, "accepted": 1}, "version": "9.0"})
    assert text.endswith("Venules were marked by hand. The corrected result was measured with octa_rt 9.0.")


def test_shadows_are_looked_for_only_among_capillaries(eye_result):
    assert "shadows" in said(eye_result)
    assert "shadows" not in said(eye_result, settings=eye_result.provenance.settings | {"vessels": "large"})

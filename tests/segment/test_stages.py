import json
import shutil

import numpy as np
import pytest

import octa_rt
from octa_rt.core.job import Job
from octa_rt.inference.blocks import Block
from octa_rt.inference.engine import Engine
from octa_rt.inference.model_set import load_model_set
from octa_rt.segment.cortex import map_back, stages_of
from octa_rt.simulate import simulate_scan

SPACING = (1.5, 1.5, 1.5)


@pytest.fixture(scope="module")
def scan():
    return simulate_scan((40, 48, 56), SPACING, 2).scan


def edited(models, folder, edit):
    shutil.copytree(load_model_set(models).folder, folder)
    manifest = json.loads((folder / "manifest.json").read_bytes())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.parametrize("models", ["bundled", "tiny"])
def test_a_set_of_format_1_runs_the_papers_three_stages(models, tiny_models, scan, tmp_path):
    def as_format_1(manifest):
        del manifest["stages"]
        manifest["format_version"] = 1
        for network in manifest["networks"].values():
            network |= {"input_layout": "NCZYX", "output_layout": "NCZYX"}

    models = tiny_models if models == "tiny" else models
    new, old = (
        octa_rt.analyze(scan, SPACING, models=x, device="cpu")
        for x in (models, edited(models, tmp_path / "old", as_format_1))
    )
    assert old.mask.any()
    np.testing.assert_array_equal(old.mask, new.mask)
    np.testing.assert_array_equal(old.enhanced, new.enhanced)
    assert {"enhvess", "segvess", "segvess_cleanup", "convess", "convess_cleanup"} < {
        *old.summary["timings_s"]
    }


def test_the_stages_are_those_of_the_manifest(tiny_models, scan, tmp_path):
    def two_stages(manifest):
        networks = manifest["networks"]
        manifest["networks"] = {"blur": networks["enhvess"], "cut": networks["segvess"]}
        manifest["stages"] = [{"network": "blur", "output": "enhanced"}, {"network": "cut", "output": "mask"}]

    with octa_rt.Pipeline(edited(tiny_models, tmp_path / "two", two_stages), "cpu") as pipeline:
        result = pipeline.run(scan, SPACING)
        assert result.mask.any()
        np.testing.assert_array_equal(result.mask, pipeline.run_network("cut", result.enhanced) > 0.5)
    assert {"blur", "cut"} < result.summary["timings_s"].keys()
    assert "convess" not in result.summary["timings_s"]


@pytest.mark.parametrize("number", range(3))
def test_a_stage_gives_each_slab_from_no_more_than_its_reach(tiny_models, number):
    models, job, shape = load_model_set(tiny_models), Job(1), (90, 12, 14)
    stage, runner = stages_of(models)[number], Engine(models, "cpu", "exact").runner(shape, 2**27, job)
    scan, enhanced, mask = np.random.default_rng(0).random((3, *shape), np.float32)
    volumes = {"scan": scan, "enhanced": enhanced**3, "mask": mask > 0.7}
    whole = {name: Block.whole(volumes[name]) for name in stage.inputs}
    expected = stage.compute(whole, Block.whole(scan).box, runner, job).values
    assert expected.min() < expected.max()
    for z in range(0, 90, 15):
        slab = np.s_[z : z + 15, 0:12, 0:14]
        reach = stage.reach(slab, shape)
        blocks = {name: Block(volumes[name][reach].copy(), reach, shape) for name in stage.inputs}
        found = stage.compute(blocks, slab, runner, job).values
        np.testing.assert_allclose(found.astype(float), expected[slab], atol=1e-6)


@pytest.mark.parametrize("spacing", [(1.0, 1.0, 1.0), (3.0, 1.5, 1.5), (4.5, 2.0, 2.0), (3.0, 3.0, 3.0)])
def test_a_mask_keeps_its_volume_on_the_way_back_to_the_scans_grid(monkeypatch, spacing):
    shares = []

    def mapped(enhanced, mask, *arguments):
        blocks = map_back(enhanced, mask, *arguments)
        shares.extend([mask.values.mean(), blocks[1].values.mean()])
        return blocks

    monkeypatch.setattr("octa_rt.segment.cortex.map_back", mapped)
    scan = simulate_scan(tuple(round(140 / step) for step in spacing), spacing, 5).scan
    octa_rt.analyze(scan, spacing, axes="zyx", device="cpu", region=np.ones(scan.shape, bool))
    assert shares[1] == pytest.approx(shares[0], rel=0.02)

"""The manual's examples run, its links lead somewhere, and its reference is that of the code."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import tifffile
from PIL import Image

import octa_rt
from docs import write_reference
from octa_rt.cli.main import command_parser, main
from octa_rt.simulate import simulate_scan

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("exported_models/*/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    """The language and text of each example."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(text):
    lines = (line for line in text.replace("\\\n", " ").splitlines() if line.startswith("octa-rt "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory, eye):
    """What the examples take for granted."""
    folder, truth = tmp_path_factory.mktemp("reader"), simulate_scan((32, 64, 64), (3.0, 1.5, 1.5), 0)
    for name, data in {"scan": truth.scan, "mask": truth.mask, "octa": eye.octa, "oct": eye.oct}.items():
        tifffile.imwrite(folder / f"{name}.tif", data)
    Image.fromarray(eye.octa[: len(eye.octa) // 2].max(0)).resize((400, 400)).save(folder / "enface.png")
    octa_rt.analyze(truth.scan, (3, 1.5, 1.5)).save(folder / "result")
    for seed in range(4):
        mask = simulate_scan((24, 48, 48), (3.0, 1.5, 1.5), seed).mask
        octa_rt.extract_graph(mask, (3, 1.5, 1.5)).save(folder / f"results/m{seed}")
    (folder / "groups.csv").write_text("scan,group\nm0,a\nm1,a\nm2,b\nm3,b\n")
    return folder


def test_the_tutorial_leads_from_scans_to_its_finding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in blocks(TUTORIAL):
        if language == "python":
            exec(text, names)
        assert all(main(command) == 0 for command in commands(text))
    (test,) = names["comparison"].statistics
    assert test["p"] < 0.05 and 1.08 < test["mean_b"] / test["mean_a"] < 1.2
    assert names["result"].warnings == [] and (tmp_path / "figure.png").is_file()
    over_time = json.loads((tmp_path / "over_time/summary.json").read_text("utf-8"))
    loss = over_time["statistics"][-1]
    assert (loss["effect"], loss["time_b"]) == ("group:time", "14") and 0.1 < loss["difference"] < 0.45
    assert over_time["effects"][-1]["p_corrected"] < 0.05
    assert any("quality differs between times" in note for note in over_time["notes"])
    assert (tmp_path / "over_time/figures/tracked_absent_fraction.svg").is_file()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and "python" in dict(blocks(page))], ids=name_of
)
def test_the_python_examples_run(page, readers_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_folder, tmp_path / "reader"))
    examples = [text for language, text in blocks(page) if language == "python"]
    names = {path.stem: tifffile.imread(path) for path in Path().glob("*.tif")}
    names |= {"volume": names["scan"], "octa_rt": octa_rt, "show": print}
    given = len(names)
    if 'save("result")' in "".join(examples):
        shutil.rmtree("result")
    for text in examples:
        exec(text, names)
    assert len(names) > given + 1


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_commands_are_understood(page):
    for command in (command for _, text in blocks(page) for command in commands(text)):
        assert command_parser().parse_args(command).command == command[0]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_reference_is_that_of_the_code():
    for name, text in write_reference.pages().items():
        assert (write_reference.FOLDER / name).read_text("utf-8") == text, (
            "Run python -m docs.write_reference"
        )

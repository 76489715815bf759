import re
from pathlib import Path

import pytest
import tifffile

from octa_rt.simulate import simulate_scan

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("exported_models/*/*.md")]


def test_the_readmes_example_runs(tmp_path, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("scan.tif", simulate_scan((32, 64, 64), (3.0, 1.5, 1.5), 0).scan)
    exec(example, {})
    assert "MultiGraph" in capsys.readouterr().out
    assert (tmp_path / "result/report.html").is_file()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

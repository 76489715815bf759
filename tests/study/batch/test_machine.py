"""Whatever is done to a study in whatever order, nothing of the user's is lost and cohort.csv is true."""

import csv
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import octa_rt
from octa_rt.cli.main import main
from octa_rt.results import folder as folders
from octa_rt.review.editor import Review

NAMES = ("m1/a.tif", "m1/b.tif", "m2/a.tif", "m3/a.tif")
SCAN = st.integers(0, len(NAMES) - 1)
SCANS = st.lists(SCAN, min_size=2, max_size=3, unique=True)


class Study(RuleBasedStateMachine):
    """The model: each scan's folder, the scans that have a corrected segment, and the texts that the user wrote."""

    def __init__(self, root, write_mask):
        super().__init__()
        self.out, self.serial = root / "out", itertools.count()
        self.sources = [write_mask(root / name, 3 * number) for number, name in enumerate(NAMES)]
        self.lengths = [
            octa_rt.extract_graph(path, (2, 2, 2)).summary["total_length_um"] for path in self.sources
        ]
        self.homes, self.reviewed, self.in_place, self.texts = {}, set(), {}, set()

    def batch(self, scans, overwrite=False):
        words = [
            *(self.sources[scan] for scan in scans),
            "-o",
            self.out,
            "--threads",
            1,
            "--spacing",
            2,
            2,
            2,
        ]
        assert main(["graph", *map(str, words), *["--overwrite"] * overwrite]) == 0

    def rows(self):
        with (self.out / "cohort.csv").open(encoding="utf-8-sig", newline="") as file:
            return [(NAMES.index(row["input_path"][3:]), row) for row in csv.DictReader(file)]

    def check(self, scans, overwrite):
        """After `scans` have been run to the end."""
        rows = self.rows()
        assert sorted(scan for scan, _ in rows) == sorted({*self.homes, *scans})
        for scan, row in rows:
            assert self.homes.setdefault(scan, self.out / row["name"]) == self.out / row["name"]
        for scan in scans:
            assert folders.is_whole(self.homes[scan]) and not list(self.homes[scan].glob(".*"))
            assert octa_rt.load_result(self.homes[scan]).summary["total_length_um"] == self.lengths[scan]
            row = dict(rows)[scan]
            assert (row["reviewed"], row["n_segments"]) == (
                ("yes", "1") if scan in self.reviewed else ("no", "2")
            )
            if overwrite:
                home = self.homes[scan]
                self.in_place = {
                    path: text for path, text in self.in_place.items() if home not in path.parents
                }

    def home(self, scan):
        return list(self.homes.items())[scan % len(self.homes)]

    @initialize()
    def begin(self):
        self.analyse([0, 1], False)

    @rule(scans=SCANS, overwrite=st.booleans())
    def analyse(self, scans, overwrite):
        self.batch(scans, overwrite)
        self.check(scans, overwrite)

    @rule()
    def rerun(self):
        self.analyse(list(self.homes), False)

    @rule(scan=SCAN, name=st.sampled_from(["segments.csv", "report.html", "notes.txt"]))
    def edit(self, scan, name):
        path, text = self.home(scan)[1] / name, f"edit {next(self.serial)}".encode()
        self.texts = self.texts - {self.in_place.get(path), path.exists() and path.read_bytes()} | {text}
        self.in_place[path] = text
        path.write_bytes(text)

    @rule(scan=SCAN, name=st.sampled_from(["nodes.csv", "skeleton.tif", "summary.json"]))
    def delete(self, scan, name):
        (self.home(scan)[1] / name).unlink(missing_ok=True)

    @rule(scan=SCAN)
    def review(self, scan):
        scan, home = self.home(scan)
        if folders.is_whole(home):
            with Review(home, threads=1) as review:
                review.undo() if scan in self.reviewed else review.delete(0)
            self.reviewed ^= {scan}
            assert dict(self.rows())[scan]["n_segments"] == ("1" if scan in self.reviewed else "2")

    @rule(scans=SCANS, step=st.integers(0, 45))
    def kill(self, scans, step):
        """The disk is put back to what it held at one rename of an overwriting batch, which is then run again."""
        steps, move, frozen = itertools.count(), folders.move, self.out.with_name("frozen")

        def watched(*arguments, **keywords):
            if next(steps) == step:
                shutil.copytree(self.out, frozen, ignore=shutil.ignore_patterns("*.lock"))
            move(*arguments, **keywords)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(folders, "move", watched)
            self.batch(scans, overwrite=True)
        if frozen.exists():
            shutil.rmtree(self.out)
            frozen.rename(self.out)
        self.batch(scans)
        self.check(scans, overwrite=True)

    @rule(first=SCANS, second=SCANS, overwrite=st.booleans())
    def second_writer(self, first, second, overwrite):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(self.batch, (first, second), (overwrite, overwrite)))
        self.check({*first, *second}, overwrite)

    @invariant()
    def nothing_is_lost(self):
        assert all(path.read_bytes() == text for path, text in self.in_place.items())
        small = (path for path in self.out.rglob("[!.]*") if path.is_file() and path.stat().st_size < 20)
        assert self.texts <= {path.read_bytes() for path in small}


def test_a_study_under_any_treatment(tmp_path_factory, write_mask, monkeypatch):
    # The report takes most of the time of so small a save.
    monkeypatch.setattr("octa_rt.output.saving.write_report", lambda _, path: path.write_text("report"))
    monkeypatch.setattr("octa_rt.cli.batch.progress_bars", nullcontext)
    run_state_machine_as_test(
        lambda: Study(tmp_path_factory.mktemp("study"), write_mask),
        settings=settings(
            phases=[Phase.generate],
            max_examples=8,
            stateful_step_count=12,
            suppress_health_check=list(HealthCheck),
        ),
    )

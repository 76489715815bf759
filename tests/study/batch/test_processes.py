import multiprocessing

import pytest

import octa_rt
from octa_rt.study.batch import local, processes
from octa_rt.study.batch.naming import plan
from octa_rt.study.batch.recipe import Recipe

SPACING = (2.0, 2.0, 2.0)


@pytest.fixture
def tasks(tmp_path, write_mask, monkeypatch):
    monkeypatch.setattr(local, "available_bytes", lambda: 3 * 2**30)
    return plan([write_mask(tmp_path / f"in/{number}.tif", number) for number in range(14)], tmp_path / "out")


@pytest.fixture
def children():
    """The processes that have been started since the test began."""
    earlier = set(multiprocessing.active_children())
    return lambda: set(multiprocessing.active_children()) - earlier


def run(tasks, when_reported=lambda count: None, **keywords):
    recipe, outcomes = Recipe({"threads": 2, **keywords}, {"spacing_um": SPACING}, name="mask"), []

    def report(outcome):
        outcomes.append(outcome)
        when_reported(len(outcomes))

    with recipe.open() as pipeline:
        local.run_locally(pipeline, tasks, recipe, report)
    assert [outcome.task for outcome in outcomes] == tasks
    return [outcome.status for outcome in outcomes]


def test_small_scans_run_side_by_side_and_give_what_they_give_alone(tasks, children):
    tasks[5].source.write_bytes(b"no picture")
    counts = []
    assert run(tasks, lambda _: counts.append(len(children()))) == ["done"] * 5 + ["failed"] + ["done"] * 8
    assert set(counts) == {2} and not children()
    with Recipe({"threads": 1}, name="mask").open() as pipeline:
        for task in tasks[1::6]:
            saved = octa_rt.load_result(task.folder)
            assert saved.provenance.threads == 1
            assert (
                saved.summary["total_length_um"]
                == pipeline.run(task.source, SPACING).summary["total_length_um"]
            )
    assert run(tasks, lambda _: counts.append(len(children()))).count("skipped") == 13
    assert counts[14:] == [0] * 14


def test_a_process_that_dies_loses_no_scan(tasks, children):
    # A result that was saved, but not yet announced, counts as finished before.
    assert set(run(tasks, lambda count: count == 2 and children().pop().kill())) <= {"done", "skipped"}
    assert all(octa_rt.load_result(task.folder).mask.any() for task in tasks) and not children()


def test_ctrl_c_ends_the_processes_and_leaves_only_whole_results(tasks, children):
    reported = []

    def interrupt(count):
        reported.append(count)
        if count == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tasks, interrupt)
    assert not children() and not list(tasks[0].folder.parent.glob("*.partial"))
    saved = [task.folder.exists() for task in tasks]
    assert len(reported) == sum(saved) < len(tasks)
    assert run(tasks, threads=1) == ["skipped" if each else "done" for each in saved]


@pytest.mark.parametrize("cause", ["a limit", "little memory", "no processes"])
def test_scans_take_turns_where_processes_do_not_fit(tasks, children, monkeypatch, cause):
    def refuse(*_):
        raise OSError

    if cause == "little memory":
        monkeypatch.setattr(local, "available_bytes", lambda: 2 * 2**30)
    if cause == "no processes":
        monkeypatch.setattr(processes, "ProcessPoolExecutor", refuse)
    counts, limit = [], 4 if cause == "a limit" else None
    assert run(tasks[:12], lambda _: counts.append(len(children())), memory_gib=limit) == ["done"] * 12
    assert not any(counts)

"""A result folder is whole or absent, whatever happens to the save."""

import errno
import json
import os
import random
import shutil
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from octa_rt import InputError
from octa_rt.results.contents import CONTENTS, checksum, kept_notice
from octa_rt.results.folder import ALWAYS_WRITTEN, check_target, is_whole, our_files, read_whole, writing

NAMES = ("summary.json", "mask.tif", "segments.csv")


def save(folder, text, overwrite=True, names=NAMES, inputs=(), only_missing=False):
    with writing(folder, overwrite, inputs, only_missing) as new:
        for name in names:
            (new / name).parent.mkdir(exist_ok=True)
            (new / name).write_text(text)


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != CONTENTS)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.fixture
def folder(tmp_path):
    """An old result with a figure, and the user's notes among it."""
    folder = tmp_path / "out [1]"
    save(folder, "old", names=(*NAMES, "figures/depth.png"))
    (folder / "notes.txt").write_text("mine")
    (folder / "figures/mine.png").write_text("mine")
    return folder


MINE = {"notes.txt": "mine", "figures/mine.png": "mine"}
OLD = dict.fromkeys((*NAMES, "figures/depth.png"), "old") | MINE
NEW = dict.fromkeys(NAMES, "new") | MINE


def test_overwriting_needs_consent_and_replaces_our_files_only(folder):
    with pytest.raises(InputError, match="--overwrite"):
        save(folder, "new", overwrite=False)
    assert texts(folder) == OLD
    save(folder, "new")
    assert texts(folder) == NEW
    assert list(folder.parent.iterdir()) == [folder]


def test_a_folder_of_other_files_takes_a_result_but_loses_none_of_them(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")
    here = Path()
    (here / "mask.tif").write_text("mine")
    with pytest.raises(InputError, match="not part of an octa_rt result"):
        save(here, "new")
    (here / "mask.tif").rename("scan.tif")
    save(here, "new", overwrite=False)
    assert texts(here) == dict.fromkeys(NAMES, "new") | {"scan.tif": "mine"}


def test_an_export_does_not_replace_the_user_s_file_of_that_name(folder):
    with pytest.raises(InputError, match=r"notes\.txt"):
        save(folder, "new", names=(*NAMES, "notes.txt"))
    assert texts(folder) == OLD


def test_inputs_are_never_written(folder):
    for source in (folder / "mask.tif", folder):
        with pytest.raises(InputError, match="would change the input"):
            save(folder, "new", inputs=[source])
    assert texts(folder) == OLD


def test_a_file_is_no_folder(folder):
    for target in (folder / "notes.txt", folder / "notes.txt" / "below"):
        with pytest.raises(InputError, match="is a file"):
            check_target(target, overwrite=True)


def test_the_list_of_contents_cannot_reach_outside(folder):
    outside = folder.parent / "outside.txt"
    outside.write_text("mine")
    names = [*our_files(folder), "../outside.txt", str(outside), ".."]
    (folder / CONTENTS).write_text(json.dumps({"octa_rt_files": names}))
    save(folder, "new")
    assert outside.read_text() == "mine"


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failure_while_writing_leaves_things_as_they_were(folder, error):
    for target in (folder, folder.parent / "fresh"):
        with pytest.raises(type(error)), writing(target, overwrite=True) as new:
            (new / "summary.json").write_text("new")
            raise error
    assert texts(folder) == OLD
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("step", range(9))
def test_a_locked_file_at_any_step_of_the_exchange_restores_the_old_result(folder, monkeypatch, step):
    calls, replace = iter(range(99)), os.replace

    def locked(source, target):
        if next(calls) == step:
            raise PermissionError(errno.EACCES, "The file is open in another program")
        replace(source, target)

    monkeypatch.setattr(os, "replace", locked)
    monkeypatch.setattr("octa_rt.results.folder._PAUSES_S", ())  # On Windows, a second try would succeed.
    with pytest.raises(PermissionError):
        save(folder, "new")
    assert texts(folder) == OLD and is_whole(folder)
    assert list(folder.parent.iterdir()) == [folder]


KILLED_SAVE = f"""
import os, sys
from pathlib import Path
from octa_rt.results.folder import writing

steps = iter(range(int(sys.argv[2])))
with writing(Path(sys.argv[1]), True) as new:
    events = "os.rename", "shutil.rmtree"
    sys.addaudithook(lambda event, _: event in events and next(steps, None) is None and os._exit(9))
    for name in {NAMES}:
        (new / name).write_text("new")
"""


@pytest.mark.parametrize("step", range(11))
def test_a_kill_at_any_step_leaves_one_whole_result(folder, step):
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, folder, str(step)]).returncode == 9
    if (folder / "summary.json").exists():
        assert {name: text for name, text in texts(folder).items() if name[0] != "."} in (OLD, NEW)
    assert is_whole(folder)
    assert texts(folder) == (NEW if step == 10 else OLD)
    assert list(folder.parent.iterdir()) == [folder]


def test_a_kill_before_a_new_folder_appears_leaves_no_folder(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, tmp_path / "out", "0"]).returncode == 9
    assert not (tmp_path / "out").exists()
    save(tmp_path / "out", "new", overwrite=False)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_saves_from_several_threads_do_not_mix(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda n: save(tmp_path / "out", str(n), names=set(ALWAYS_WRITTEN) - {CONTENTS}), range(40)
            )
        )
    assert len(set(texts(tmp_path / "out").values())) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_save_outlasts_a_virus_scanner_that_holds_the_new_files(tmp_path, monkeypatch):
    replace, refusals = Path.replace, [PermissionError(errno.EACCES, "Access is denied")] * 2

    def held(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr("octa_rt.results.folder._PAUSES_S", (0, 0))
    save(tmp_path / "out", "new")
    assert texts(tmp_path / "out") == dict.fromkeys(NAMES, "new") and not refusals


def test_a_folder_whose_parent_is_not_writable_takes_a_result(tmp_path, monkeypatch):
    save(tmp_path / "out", "old")
    mkdir = Path.mkdir

    def guarded(path, *arguments, **keywords):
        if path.parent == tmp_path and not path.exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        mkdir(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "mkdir", guarded)
    save(tmp_path / "out", "new")
    assert texts(tmp_path / "out") == dict.fromkeys(NAMES, "new")


def test_a_drive_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(os.path, "lexists", lambda path: False)
    with pytest.raises(InputError, match="drive or share"):
        check_target("Z:/results", False)


def test_changed_files_survive_every_overwrite(folder):
    for name in ("mask.tif", "figures/depth.png"):
        stat = (folder / name).stat()
        (folder / name).write_text("own")  # The same size and time as before.
        os.utime(folder / name, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    save(folder, "new")
    assert texts(folder) == NEW | {"earlier-files-1/mask.tif": "own", "figures/depth.png": "own"}
    assert "earlier-files-1: mask.tif" in kept_notice(folder) and "figures/depth.png" in kept_notice(folder)
    save(folder, "new")
    assert texts(folder)["figures/depth.png"] == "own" and "mask.tif" not in kept_notice(folder)
    save(folder, "new", names=(*NAMES, "figures/depth.png"))
    assert (texts(folder)["figures/depth.png"], texts(folder)["earlier-files-2/figures/depth.png"]) == (
        "new",
        "own",
    )


def test_checksums_are_those_that_release_0_2_recorded_of_its_inputs(tmp_path):
    content = random.Random(0).randbytes(2**20 + 5)
    (tmp_path / "scan").write_bytes(content)
    assert checksum([tmp_path / "scan"] * 2) == zlib.crc32(content * 2)


def test_a_copied_folder_is_not_taken_for_a_changed_one(folder):
    copy = shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copyfile)
    save(copy, "new")
    assert texts(copy) == NEW and not kept_notice(copy)


def test_lost_files_come_back_beside_the_changed_ones(folder):
    (folder / "mask.tif").write_text("own")
    (folder / "segments.csv").unlink()
    save(folder, "again", names=(*NAMES, "figures/depth.png"), only_missing=True)
    assert texts(folder) == OLD | {"mask.tif": "own", "segments.csv": "again"}
    save(folder, "new")
    assert texts(folder) == NEW | {"earlier-files-1/mask.tif": "own"}


def test_a_folder_without_checksums_loses_nothing_that_may_have_been_changed(folder):
    (folder / CONTENTS).write_text(json.dumps({"octa_rt_files": our_files(folder)}))
    (folder / "segments.csv").write_text("new")
    save(folder, "new")
    kept = ("summary.json", "mask.tif", "figures/depth.png")
    assert texts(folder) == NEW | {f"earlier-files-1/{name}": "old" for name in kept}


def test_a_killed_save_never_replaces_a_result_that_was_put_there_since(folder):
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, folder, "4"]).returncode == 9
    save(folder.with_name("other"), "other")
    shutil.copytree(folder.with_name("other"), folder, dirs_exist_ok=True)
    assert is_whole(folder)
    assert {texts(folder)[name] for name in NAMES} == {"other"}


def test_a_folder_that_cannot_be_locked_is_read_and_left_as_it_is(folder, monkeypatch):
    assert subprocess.run([sys.executable, "-c", KILLED_SAVE, folder, "1"]).returncode == 9
    before = texts(folder)

    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("filelock.FileLock", read_only)
    assert is_whole(folder) and texts(folder) == before


def test_a_share_without_locks_takes_results(tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("filelock.FileLock", unsupported)
    for text in ("old", "new"):
        save(tmp_path / "out", text)
    assert texts(tmp_path) == {f"out/{name}": "new" for name in NAMES}


WRITER = f"""
import sys
from pathlib import Path
from octa_rt.results.folder import writing

for turn in range(40):
    with writing(Path(sys.argv[1]), True) as new:
        for name in {NAMES}:
            (new / name).write_text(sys.argv[2] + str(turn))
"""


def test_writers_in_several_processes_and_a_reader_see_no_mix(tmp_path):
    save(folder := tmp_path / "out", "first")
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, folder, name]) for name in "abc"]
    seen = set()
    while any(writer.poll() is None for writer in writers):
        seen.add(read_whole(folder, lambda: tuple((folder / name).read_text() for name in NAMES)))
        time.sleep(0.001)
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(seen) > 3 and all(len(set(each)) == 1 for each in seen)
    assert set(texts(tmp_path)) == {f"out/{name}" for name in NAMES}


def test_a_writer_may_make_a_folder_of_files(tmp_path):
    def store(path):
        path.mkdir()
        (path / "chunk").write_text("voxels")

    with writing(tmp_path / "out", False, files={"store": store}) as new:
        (new / "summary.json").write_text("{}")
    written = json.loads((tmp_path / "out" / CONTENTS).read_text())["written"]
    assert written["store/chunk"] == [6, zlib.crc32(b"voxels")] and len(written) == 2

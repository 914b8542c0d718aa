import errno
import hashlib
import itertools
import json
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glmfmri.errors import OutputError
from glmfmri.results.folder import OutputFolder

OLD = {"both.txt": "old", "sub/stale.txt": "old"}
NEW = {"both.txt": "new", "sub/fresh.txt": "new"}
MOVES = 7  # from OLD to NEW: the journal, then two files and a manifest out, and as many in

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def write(path, files, job="fit"):
    with OutputFolder(path, job).transaction() as out:
        for name, text in files.items():
            out.write_text(name, text)


def visible(path):
    files = {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}
    return {name: file.read_text() for name, file in files.items() if "glmfmri" not in name}


def start(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def failing_replace(step, fail):
    """`Path.replace`, calling `fail` just before its use number `step`."""
    uses, replace = itertools.count(), Path.replace
    return lambda source, target: fail() if next(uses) == step else replace(source, target)


def disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_files_appear_only_on_success_with_their_manifest(tmp_path):
    folder = OutputFolder(tmp_path / "a" / "b")
    folder.check(["x.json"])
    assert not list(tmp_path.iterdir())
    with folder.transaction() as out:
        out.write_json("x.json", {"dof": np.int64(3), "z": np.array([np.nan, 1]), "in": Path("p")})
        out.write_table("sub/t.tsv", pd.DataFrame({"a": [0.1, np.nan]}))
        out.provenance["tr"] = 2.0
        assert not visible(folder.path) and folder.finished() is None
    assert json.loads(visible(folder.path)["x.json"]) == {"dof": 3, "z": [None, 1], "in": "p"}
    assert visible(folder.path)["sub/t.tsv"] == "a\n0.1\nn/a\n"
    manifest = folder.finished()
    assert manifest.provenance == {"tr": 2.0}
    assert list(manifest.files) == ["sub/t.tsv", "x.json"]
    (folder.path / "x.json").unlink()
    assert folder.finished() is None


def test_a_rerun_removes_only_its_own_stale_files(tmp_path):
    write(tmp_path, OLD | {"edited.txt": "old"})
    write(tmp_path, {"other.txt": "other"}, job="other")
    users = {"edited.txt": "own", "notes.txt": "own"}
    for name, text in users.items():
        (tmp_path / name).write_text(text)
    write(tmp_path, NEW)
    assert visible(tmp_path) == NEW | users | {"other.txt": "other"}


@pytest.mark.parametrize("name", ["both.txt", "sub/fresh.txt", "glmfmri-fit.json"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    write(tmp_path, OLD)
    with pytest.raises(OutputError, match=name), OutputFolder(tmp_path).transaction() as out:
        for ours in NEW:
            out.write_text(ours, "new")
        (tmp_path / name).write_text("own")
    with pytest.raises(OutputError, match=name):
        OutputFolder(tmp_path).check(NEW)
    assert (tmp_path / name).read_text() == "own"
    assert "new" not in visible(tmp_path).values()


def test_a_file_of_another_job_is_not_taken_over(tmp_path):
    write(tmp_path, OLD, job="other")
    with pytest.raises(OutputError, match=r"both\.txt"):
        write(tmp_path, NEW)


@pytest.mark.parametrize("name", ["../x", "link/x", "", ".glmfmri/lock", "glmfmri-b.json", "a\\b"])
def test_names_stay_inside(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "link").symlink_to(tmp_path)
    with pytest.raises(OutputError, match="leads out"):
        write(tmp_path / "out", {name: "x"})
    assert not (tmp_path / "x").exists()


def test_a_tampered_manifest_deletes_nothing_outside(tmp_path):
    folder, precious = OutputFolder(tmp_path / "out"), tmp_path / "precious"
    write(folder.path, OLD)
    precious.write_text("own")
    (folder.path / "link").symlink_to(tmp_path)
    manifest = json.loads(folder.manifest_path.read_text())
    for name in ("../precious", "link/precious", str(precious)):
        manifest["files"][name] = {"bytes": 3, "sha256": hashlib.sha256(b"own").hexdigest()}
    folder.manifest_path.write_text(json.dumps(manifest))
    assert folder.finished() is None
    write(folder.path, NEW)
    assert precious.read_text() == "own"


def test_names_that_differ_only_in_case_are_refused(tmp_path):
    with pytest.raises(OutputError, match="Two results"):
        write(tmp_path, {"a.txt": "1", "A.txt": "2"})


def test_a_file_in_place_of_the_folder_fails_early(tmp_path):
    (tmp_path / "out").write_text("own")
    with pytest.raises(OutputError, match="Not a directory"):
        OutputFolder(tmp_path / "out" / "deeper").check()


def test_a_full_disk_leaves_the_earlier_result(tmp_path, monkeypatch):
    write(tmp_path, OLD)
    monkeypatch.setattr(Path, "write_bytes", disk_full)
    with pytest.raises(OutputError, match=r"both\.txt: No space left.*Free some space"):
        write(tmp_path, NEW)
    assert visible(tmp_path) == OLD and OutputFolder(tmp_path).finished()
    assert not list(tmp_path.glob(".glmfmri/*.work"))


def test_a_failed_write_that_nobody_saw_stops_the_commit(tmp_path, monkeypatch):
    with pytest.raises(OutputError, match="Not every"), OutputFolder(tmp_path).transaction() as out:
        monkeypatch.setattr(Path, "write_bytes", disk_full)
        with ThreadPoolExecutor() as pool:
            pool.submit(out.write_text, "a", "text")
        monkeypatch.undo()


def test_the_callers_error_passes_through(tmp_path):
    with pytest.raises(FileNotFoundError), OutputFolder(tmp_path).transaction() as out:
        out.write_text("a", "text")
        raise FileNotFoundError
    assert not visible(tmp_path)


@pytest.mark.parametrize("step", range(MOVES))
def test_an_error_at_any_move_restores_the_earlier_result(tmp_path, monkeypatch, step):
    write(tmp_path, OLD)
    manifest = OutputFolder(tmp_path).finished().files
    monkeypatch.setattr(Path, "replace", failing_replace(step, disk_full))
    with pytest.raises(OutputError):
        write(tmp_path, NEW)
    assert visible(tmp_path) == OLD
    assert OutputFolder(tmp_path).finished().files == manifest


def write_until_killed(path, files, step):
    Path.replace = failing_replace(step, lambda: os.kill(os.getpid(), signal.SIGKILL))
    write(path, files)


@pytest.mark.parametrize("step", range(MOVES))
def test_kills_at_any_move_leave_nothing_misleading(tmp_path, step):
    write(tmp_path, OLD)
    for files, moment in [(NEW, step), ({"third.txt": "third"}, 1)]:
        process = start(write_until_killed, tmp_path, files, moment)
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert len(set(visible(tmp_path).values())) <= 1
        assert visible(tmp_path) == OLD or not (tmp_path / "glmfmri-fit.json").exists()
    write(tmp_path, {"both.txt": "last"})
    assert visible(tmp_path) == {"both.txt": "last"}
    assert OutputFolder(tmp_path).finished()


def write_from_threads(path, job):
    with OutputFolder(path, job).transaction() as out, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: out.write_text(f"maps/{job}-{k}", job), range(20)))


def test_jobs_in_separate_processes_share_a_folder(tmp_path):
    jobs = [f"sub-{k}" for k in range(4)]
    for process in [start(write_from_threads, tmp_path / "out", job) for job in jobs]:
        process.join()
    assert visible(tmp_path / "out") == {f"maps/{j}-{k}": j for j in jobs for k in range(20)}
    assert all(OutputFolder(tmp_path / "out", job).finished() for job in jobs)


def test_the_same_job_cannot_run_twice_at_once(tmp_path):
    with OutputFolder(tmp_path).transaction() as out:
        out.write_text("a", "first")
        with pytest.raises(OutputError, match="Another process"):
            write(tmp_path, NEW)
    assert visible(tmp_path) == {"a": "first"}


def test_folders_that_stale_files_leave_empty_are_removed(tmp_path):
    folder = OutputFolder(tmp_path)
    with folder.transaction() as out:
        for subject in ("kept", "gone", "annotated"):
            out.write_text(f"{subject}/func/map.txt", "")
    (tmp_path / "annotated/notes.txt").touch()
    (tmp_path / "users").mkdir()
    with folder.transaction() as out:
        out.write_text("kept/func/map.txt", "")
    left = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_dir()}
    assert left == {".glmfmri", "kept", "kept/func", "annotated", "users"}

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from glmfmri.errors import OptionError
from glmfmri.parallel import no_progress
from glmfmri.results.aside import Generation
from glmfmri.results.folder import OutputFolder
from glmfmri.study import executors
from glmfmri.study.job import Job
from glmfmri.study.participant_level import ParticipantLevel
from glmfmri.study.toml.model import TomlModel

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(os.name != "posix", reason="uses signals and file locks"),
]


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("GLMFMRI_THREADS", "2")


def assert_same_maps(study, out):
    expected, found = study.maps(), study.maps(out=out)
    assert len(expected) > 40 and list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


def start(study, out, *flags):
    command = [
        sys.executable,
        "-m",
        "glmfmri",
        "run",
        study.root,
        out,
        "participant",
        "--no-report",
    ]
    return subprocess.Popen(
        [*command, *flags],
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        # Tests that were started in the background would pass on their deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@contextmanager
def stalled(out, subject):
    """Hold a subject at the moment when its files are staged and none is in place."""
    import fcntl

    state = out / f"sub-{subject}" / "func" / ".glmfmri"
    state.mkdir(parents=True)
    with (state / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lambda: until(lambda: list(state.glob("*.work/manifest")))


def worker_of(subject, processes):
    """Which of these processes has the subject's lock open."""
    return next(
        each for each in processes if any(f"sub-{subject}/" in f.path for f in each.open_files())
    )


def test_parallel_gives_the_same_maps_and_a_dead_worker_costs_one_subject(finished, tmp_path):
    with stalled(tmp_path, "02") as reached:
        process = start(finished, tmp_path, "--jobs", "2")
        reached()
        worker_of("02", psutil.Process(process.pid).children()).kill()
    assert "Error: sub-02: Its process was killed" in process.communicate()[1]
    assert process.returncode == 1
    steps = [outcome.steps for outcome in finished.run(out=tmp_path).outcomes]
    assert steps == [(), ("fit",), (), ()]
    assert_same_maps(finished, tmp_path)


@pytest.mark.parametrize(("jobs", "stop"), [("1", "SIGKILL"), ("2", "SIGKILL"), ("2", "SIGINT")])
def test_a_stopped_run_leaves_nothing_half_done_and_resumes(finished, tmp_path, jobs, stop):
    with stalled(tmp_path, "03") as reached:
        process = start(finished, tmp_path, "--jobs", jobs)
        reached()
        if stop == "SIGINT":
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.kill()
        errors = process.communicate(timeout=60)[1]  # the pipe stays open while any worker lives
    if stop == "SIGINT":
        assert process.returncode == 130 and "Traceback" not in errors
    assert not finished.maps("sub-03*.gz", tmp_path)
    statuses = [outcome.status for outcome in finished.run(out=tmp_path).outcomes]
    assert "unchanged" in statuses[:2] and statuses[2] == "done" and "failed" not in statuses
    assert_same_maps(finished, tmp_path)


def test_separate_processes_share_one_folder(finished, tmp_path):
    halves = (["01", "02"], ["sub-03", "sub-04"])
    processes = [start(finished, tmp_path, "--participant-label", *half) for half in halves]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], errors
    assert OutputFolder(tmp_path, "dataset").finished()
    assert_same_maps(finished, tmp_path)


def test_dask_gives_the_same_maps_though_a_worker_is_killed(finished, tmp_path):
    distributed = pytest.importorskip("distributed")
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # The scheduler serves HTTP even with no dashboard; port 0 leaves the usual one free.
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **quiet
    ) as cluster:
        results = []
        address = cluster.scheduler_address
        with stalled(tmp_path, "02") as reached:
            thread = threading.Thread(
                target=lambda: results.append(finished.run(out=tmp_path, scheduler=address)),
                daemon=True,
            )
            thread.start()
            reached()
            victim = worker_of(
                "02", [psutil.Process(each.pid) for each in cluster.workers.values()]
            )
            victim.kill()
        thread.join(120)
    assert [outcome.status for outcome in results[0].outcomes] == ["done"] * 4
    assert_same_maps(finished, tmp_path)


def test_a_malformed_scheduler_address_is_refused(finished, tmp_path):
    pytest.importorskip("distributed")
    with pytest.raises(OptionError, match="tcp://HOST:PORT"):
        finished.run(out=tmp_path, scheduler="tpc://127.0.0.1")


@pytest.mark.parametrize(("memory", "at_once"), [(1e12, 2), (5e8, 1)])
def test_workers_share_the_cores_and_wait_for_memory(finished, monkeypatch, memory, at_once):
    from concurrent.futures import Future

    threads, running = [], []

    class Worker:
        def __init__(self, count, env, **_):
            threads.append((env["GLMFMRI_THREADS"], env["OPENBLAS_NUM_THREADS"]))

        def submit(self, job):
            future = Future()
            future.set_result(job)
            return future

        def shutdown(self):
            pass

    wait = executors.wait
    monkeypatch.setattr(
        executors, "wait", lambda busy, **k: running.append(len(busy)) or wait(busy)
    )
    monkeypatch.setattr("loky.ProcessPoolExecutor", Worker)
    monkeypatch.setattr(executors, "memory_limit", lambda: memory)
    monkeypatch.setenv("GLMFMRI_THREADS", "7")
    ledgers = ParticipantLevel(finished.root, finished.out, TomlModel()).ledgers(Generation())
    jobs = [Job(ledger) for ledger in ledgers]
    assert len(list(executors.Executor(2, None, no_progress).run(jobs))) == 4
    assert max(running) == at_once and threads == [("3", "3")] * 2


def test_checks_in_other_processes_find_what_this_one_does(finished, monkeypatch, capsys):
    assert finished.command("--dry-run") == 0
    alone = capsys.readouterr()
    monkeypatch.setattr(executors, "_UNITS_PER_CHECKER", 1)
    assert finished.command("--dry-run") == 0 and capsys.readouterr() == alone

"""Seeded histories of a study, in which no result may be lost and no outdated one accepted.

The oracle is a fresh run: whatever either level accepts must equal what the same model and inputs
give in an empty folder. The usual test makes every kind of change, and reruns the study after a
few. GLMFMRI_TEST_HISTORIES=20 runs that many random histories too, of some minutes each.
"""

import hashlib
import itertools
import multiprocessing
import os
import random
import shutil
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from glmfmri.engine.layout import group_manifests, subject_manifests
from glmfmri.engine.registry import REGISTRY
from glmfmri.errors import GlmfmriError
from glmfmri.io.stamps import digest
from glmfmri.results.aside import ResultFolder
from glmfmri.results.saved import read_manifest
from glmfmri.study.restore import list_generations, restore
from tests.study.project import INPUTS, MODEL, numbers_of

HISTORIES = int(os.environ.get("GLMFMRI_TEST_HISTORIES", 0))
SUBJECTS = ("01", "02", "03", "04")
OTHER_TABLES = [
    ("contrasts", {"faces": "house - face"}),
    ("model", {}),
    ("trials", {"method": "lss"}),
    ("groups", {"older": MODEL["groups"]["aged"]}),
    ("rsa", None),
    ("between_subjects", None),
    ("input", {"exclude": ["sub-01"]}),
    ("exclude", {}),
]
"""What the model file's tables alternate with. None leaves a table out."""

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(os.name != "posix", reason="uses signals and links"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def jobs_in(out, subject="*"):
    return {path.relative_to(out): read_manifest(path) for path in subject_manifests(out, subject)}


def group_numbers(out):
    """Excluded runs have figures only if they were once fitted, so only the verdicts count."""
    numbers = {
        (saved.folder.name, name): content
        for saved in map(read_manifest, group_manifests(out))
        for name, content in numbers_of(saved).items()
    }
    verdicts = pd.read_table(out / "group/quality.tsv").filter(regex="_id|session|run|excluded")
    return numbers | {("group", "quality.tsv"): verdicts.to_csv()}


class Oracle:
    """Fresh runs. They are kept by a checksum of their inputs, which owes nothing to glmfmri."""

    def __init__(self, project, scratch):
        self.project, self.scratch = project, scratch
        first = shutil.copytree(project.out, scratch / "first")  # the fixture's run was a fresh one
        self.subjects = {self._key(label): first for label in SUBJECTS}
        self.groups = {(self._key(), frozenset(self.jobs())): group_numbers(first)}

    def _key(self, label=None):
        """A subject's inputs are all but other subjects' files and those of the group level."""
        tables = {k: v for k, v in self.project.tables.items() if not label or k != "groups"}
        state, home = (
            hashlib.sha256(repr([label, sorted(tables.items())]).encode()),
            self.project.home,
        )
        foreign = ("participants", *(f"sub-{other}" for other in SUBJECTS if other != label))
        for path in sorted([*home.glob("bids/**/*.*"), *home.glob("inputs/**/*.*")]):
            if not (label and path.name.startswith(foreign)):
                state.update(path.name.encode() + path.read_bytes())
        return state.hexdigest()

    def folder_of(self, label):
        if (key := self._key(label)) not in self.subjects:
            self.subjects[key] = self.scratch / key
            assert not self.project.run(out=self.subjects[key], participants=label).failed
        return self.subjects[key]

    def jobs(self):
        folders = {label: self.folder_of(label) for label in SUBJECTS}
        return {k: v for label, out in folders.items() for k, v in jobs_in(out, label).items()}

    def group(self, finished):
        """The group level on fresh results of those jobs that the history has `finished`."""
        jobs = self.jobs()
        if (key := (self._key(), frozenset(jobs.keys() & finished))) not in self.groups:
            out = self.scratch / f"group-{len(self.groups)}"
            for label in SUBJECTS:
                fresh = self.folder_of(label)
                for path in [
                    *fresh.glob(f"sub-{label}/*/*/[!.]*"),
                    *fresh.glob(f"logs/sub-{label}*"),
                ]:
                    if (name := path.relative_to(fresh)) in finished or name not in jobs:
                        (out / name).parent.mkdir(parents=True, exist_ok=True)
                        os.link(path, out / name)
            self.project.run("group", out=out)
            self.groups[key] = group_numbers(out)
        return self.groups[key]


class History:
    def __init__(self, project, rng):
        self.project, self.rng = project, rng
        self.oracle = Oracle(project, project.home.with_name("fresh"))
        self.seen = {}
        """The images of each result that has been current, by the content of its manifest."""
        self.accepted = set()
        """The steps whose results have been compared with fresh ones."""

    # What a user runs. Each compares what was accepted with the oracle.

    def participant(self, subjects=None):
        outcomes = self.project.run(participants=subjects, allow_drop=True).outcomes
        assert all(outcome.status != "failed" for outcome in outcomes)
        units = tuple(outcome.name for outcome in outcomes)
        ours, fresh = (
            {path: saved for path, saved in jobs.items() if saved.job.startswith(units)}
            for jobs in (jobs_in(self.project.out), self.oracle.jobs())
        )
        assert ours.keys() == fresh.keys()
        for path, saved in ours.items():
            numbers, wanted = numbers_of(saved), numbers_of(fresh[path])
            # Without reports, no series is read for the tables at a new contrast's peak.
            spared = [name for name in wanted.keys() - numbers.keys() if "_desc-peak_" in name]
            assert numbers | {name: wanted[name] for name in spared} == wanted, path
            self.accepted.add(saved.step)

    def group(self):
        try:
            result = self.project.run("group")
        except GlmfmriError:
            return False
        jobs = jobs_in(self.project.out)
        finished = {
            path for path, job in jobs.items() if ResultFolder(job.folder, job.job).finished()
        }
        ours, fresh = group_numbers(self.project.out), self.oracle.group(finished)
        assert ours.keys() == fresh.keys()
        assert not [name for name in ours if ours[name] != fresh[name]]
        self.accepted |= {saved.step for saved in result.jobs}
        return True

    def restore(self):
        with suppress(GlmfmriError):
            restore(self.project.out, self.rng.choice([1, 1, 2]))

    def interrupt(self):
        """A run is killed, or finds the disk full, at one of its moves of a file."""
        is_killed, last = self.rng.random() < 0.7, self.rng.randrange(100)
        action = self.rng.choice([partial(self.project.run, participants="02"), self.restore])
        moves, replace = itertools.count(), Path.replace

        def failing(old, new):
            if next(moves) != last:
                return replace(old, new)
            if is_killed:
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(28, "No space left on device")

        def interrupted():
            Path.replace = failing
            with suppress(GlmfmriError):
                action()

        process = multiprocessing.get_context("fork").Process(target=interrupted)
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)

    # What a user changes. Each returns the way to undo it.

    def edit_input(self, kind):
        before = self.project.file(kind).read_bytes()
        self.project.change(kind)
        return lambda: self.project.file(kind).write_bytes(before)

    def edit_model(self, table, options):
        before = self.project.tables.get(table)
        self.project.set(table, options)
        return lambda: self.project.set(table, before)

    def add_motion(self):
        paths = list(self.project.home.glob("bids/**/sub-04*confounds*.tsv"))
        before = {path.relative_to(self.project.home): path.read_bytes() for path in paths}
        self.project.set_motion("04", 1.0)
        return lambda: [(self.project.home / path).write_bytes(before[path]) for path in before]

    def rename_session(self):
        self.project.rename("ses-b", "ses-c")
        return lambda: self.project.rename("ses-c", "ses-b")

    # What changes nothing.

    def move_project(self):
        home = self.project.home
        self.project.home = home.rename(home.with_name(f"{home.name}-moved"))

    def save_tables_again(self):
        for path in self.project.out.glob(f"sub-{self.rng.choice(SUBJECTS)}/**/sub-*.tsv"):
            content = path.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n")
            path.unlink(), path.write_bytes(content)

    def run_with_an_input_away(self):
        path = self.project.file(self.rng.choice(["series", "events", "confounds", "names"]))
        away = path.rename(self.project.home / "away")
        with suppress(GlmfmriError):
            assert self.project.run(participants="02").failed
        away.rename(path)

    def rerun_after(self, mishaps):
        for mishap in mishaps:
            mishap()
            self.check_that_nothing_is_lost()
        self.participant([self.rng.choice(SUBJECTS)])
        self.group()
        self.participant()
        assert self.group()
        self.check_that_nothing_is_lost()

    @property
    def mishaps(self):
        return [
            *(self.move_project, self.save_tables_again, self.run_with_an_input_away),
            *(self.project.save_as_datalad_does, self.interrupt, self.restore),
        ]

    def check_that_nothing_is_lost(self):
        out, kept = self.project.out, {}
        for result in itertools.chain(*list_generations(out)):
            kept[digest(result.store / "old0")] = result.files()
        for manifest in (*subject_manifests(out, "*"), *group_manifests(out)):
            saved = read_manifest(manifest)
            kept[digest(manifest)] = {name: saved.folder / name for name in saved.files}
            images = {name: file.sha256 for name, file in saved.files.items() if ".gz" in name}
            self.seen[digest(manifest)] = images
        for key, images in self.seen.items():
            assert {name: digest(kept[key][name]) for name in images} == images


def test_whatever_is_accepted_equals_a_fresh_run_and_nothing_is_lost(project):
    history = History(project, random.Random(0))
    history.move_project()
    history.check_that_nothing_is_lost()
    changes = [partial(history.edit_input, kind) for kind in INPUTS]
    for change in [*changes, *(partial(history.edit_model, *table) for table in OTHER_TABLES[:3])]:
        undo = change()
        history.group()
        undo()
    history.edit_input("events")
    history.edit_model(*OTHER_TABLES[3])
    history.rerun_after(history.mishaps)
    assert history.accepted >= {name for name, entry in REGISTRY.items() if entry.level}


if HISTORIES:

    @pytest.mark.parametrize("seed", range(HISTORIES))
    def test_random_histories(project, seed):
        history = History(project, rng := random.Random(seed))
        changes = [partial(history.edit_input, kind) for kind in INPUTS]
        changes += [partial(history.edit_model, *table) for table in OTHER_TABLES]
        changes += [history.add_motion, history.rename_session]
        for change in rng.sample(changes, 10):
            undo = change()
            history.group()
            if rng.random() < 0.6:
                history.rerun_after(rng.sample(history.mishaps, 3))
            if rng.random() < 0.5:
                undo()
                history.restore()
                history.group()
        history.rerun_after([])

"""Seeded histories of a study, in which no result may be lost and no outdated one accepted.

The oracle is a fresh run: whatever either level accepts must equal what the same model and inputs
give in an empty folder. A variant must equal its model run as a study of its own. The usual test
makes every kind of change, and reruns the study after a few.
GLMFMRI_TEST_HISTORIES=20 runs that many random histories too, of some minutes each.
"""

import hashlib
import itertools
import multiprocessing
import os
import random
import signal
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from glmfmri.engine.layout import MAIN, VARIANTS, group_manifests, subject_manifests
from glmfmri.engine.registry import REGISTRY
from glmfmri.errors import GlmfmriError
from glmfmri.io.stamps import digest
from glmfmri.results.aside import ResultFolder
from glmfmri.results.saved import read_manifest
from glmfmri.study.restore import list_generations, restore
from tests.study.full_project import FULL_MODEL, FullProject
from tests.study.project import Project, numbers_of

HISTORIES = int(os.environ.get("GLMFMRI_TEST_HISTORIES", 0))
SUBJECTS = ("01", "02", "03", "04")
OTHER_TABLES = [
    ("contrasts", {"faces": "house - face"}),
    ("model", FULL_MODEL["model"] | {"noise": "ar1"}),
    ("trials", {"method": "lss"}),
    ("comparison", {"models": dict(reversed(FULL_MODEL["comparison"]["models"].items()))}),
    ("items", {"item": "trial_type", "first": "run=2"}),
    ("variants", {"redrawn": {"model": {"smooth": 4}}}),
    ("groups", {"older" if k == "aged" else k: v for k, v in FULL_MODEL["groups"].items()}),
    ("summaries", {"liking": "rating > 0"}),
    ("reliability", FULL_MODEL["reliability"] | {"kind": "agreement"}),
    ("variants", FULL_MODEL["variants"] | {"loose": {"group": {"alpha": 0.3}}}),
    ("variants", None),
    ("rsa", None),
    ("between_subjects", None),
    ("input", {"exclude": ["sub-01"]}),
    ("exclude", {}),
]
"""What the model file's tables alternate with. None leaves a table out."""
OF_SUBJECTS, RENAMED_GROUP = OTHER_TABLES[:6], OTHER_TABLES[6]
GROUP_INPUTS = ("ages", "covariates")

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(os.name != "posix", reason="uses signals and links"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def jobs_in(out, subject="*"):
    return {path.relative_to(out): read_manifest(path) for path in subject_manifests(out, subject)}


def finished_in(out):
    jobs = jobs_in(out).items()
    return {path for path, job in jobs if ResultFolder(job.folder, job.job).finished()}


def differences(ours, fresh):
    """The names of the files that differ, or that only one side has."""
    return sorted(name for name in ours | fresh if ours.get(name) != fresh.get(name))


def group_numbers(out):
    """Excluded runs have figures only if they were once fitted, so only the verdicts count."""
    numbers = {
        (saved.folder.name, name): content
        for saved in map(read_manifest, group_manifests(out))
        for name, content in numbers_of(saved).items()
    }
    verdicts = pd.read_table(out / "group/quality.tsv").filter(regex="_id|session|run|excluded")
    return numbers | {("group", "quality.tsv"): verdicts.to_csv()}


def models_of(project):
    """The tables of the main model and of each variant, as those of a study without variants."""
    main = {table: options for table, options in project.tables.items() if table != "variants"}
    models = {MAIN: main}
    for name, changes in project.tables.get("variants", {}).items():
        models[name] = main | {table: main.get(table, {}) | own for table, own in changes.items()}
        if "group" in changes:
            models[name]["groups"] = {k: v | changes["group"] for k, v in main["groups"].items()}
    return models


def folder_of(out, model):
    return out if model == MAIN else out / VARIANTS / model


class Oracle:
    """Fresh runs. They are kept by a checksum of their inputs, which owes nothing to glmfmri."""

    def __init__(self, project, scratch):
        self.project, self.scratch = project, scratch
        self.subjects, self.groups = {}, {}

    def _key(self, tables, label=None):
        """A subject's inputs are all but other subjects' files and those of the group level."""
        of_group = ("group", "groups", "reliability") if label else ()
        tables = {table: options for table, options in tables.items() if table not in of_group}
        state = hashlib.sha256(repr([label, sorted(tables.items())]).encode())
        others = (f"sub-{other}" for other in SUBJECTS if other != label)
        foreign, home = ("participants", "scores", *others), self.project.home
        for path in sorted([*home.glob("bids/**/*.*"), *home.glob("inputs/**/*.*")]):
            if not (label and path.name.startswith(foreign)):
                state.update(path.name.encode() + path.read_bytes())
        return state.hexdigest()

    def _alone(self, model):
        """The project with this model for its only one, so that no job can be taken over."""
        alone = Project(self.project.home, models_of(self.project)[model], "alone.toml")
        alone.set("variants", None)
        return alone

    def _fresh_folder(self, model, label):
        if (key := self._key(models_of(self.project)[model], label)) not in self.subjects:
            self.subjects[key] = self.scratch / key
            assert not self._alone(model).run(out=self.subjects[key], participants=label).failed
        return self.subjects[key]

    def jobs(self, model):
        folders = {label: self._fresh_folder(model, label) for label in SUBJECTS}
        return {k: v for label, out in folders.items() for k, v in jobs_in(out, label).items()}

    def group(self, finished):
        """By model, the group level on fresh results of the jobs that the history `finished`."""
        used = {model: frozenset(self.jobs(model).keys() & finished[model]) for model in finished}
        if (key := (self._key(self.project.tables), *used.items())) not in self.groups:
            out, numbers = self.scratch / f"group-{len(self.groups)}", {}
            for model, manifests in used.items():
                self._link_subjects(model, manifests, folder_of(out, model))
                self._alone(model).run("group", out=folder_of(out, model))
                numbers[model] = group_numbers(folder_of(out, model))
            if len(used) > 1:  # only the whole model sets the variants side by side
                self.project.run("group", out=out)
                numbers[MAIN] = group_numbers(out) | numbers[MAIN]
            self.groups[key] = numbers
        return self.groups[key]

    def _link_subjects(self, model, manifests, out):
        left_out = self.jobs(model).keys() - manifests
        for label in SUBJECTS:
            fresh = self._fresh_folder(model, label)
            for path in [*fresh.glob(f"sub-{label}/*/*/[!.]*"), *fresh.glob(f"logs/sub-{label}*")]:
                if (name := path.relative_to(fresh)) not in left_out:
                    (out / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(path, out / name)


class History:
    def __init__(self, project, rng):
        """It starts where a finished study gains the further steps and inputs, and a variant."""
        self.project, self.rng = FullProject.grown_from(project), rng
        self.oracle = Oracle(self.project, project.home.with_name("fresh"))
        self.seen = {}
        """The images of each result that has been current, by the content of its manifest."""
        self.accepted = defaultdict(set)
        """By model, the steps whose results have been compared with fresh ones."""
        self.check_that_nothing_is_lost()
        self.participant()
        assert self.group()

    @property
    def folders(self):
        return {model: folder_of(self.project.out, model) for model in models_of(self.project)}

    # What a user runs. Each compares what was accepted with the oracle.

    def participant(self, subjects=None):
        result = self.project.run(participants=subjects, allow_drop=True)
        assert not result.failed
        units = tuple(outcome.name for outcome in result.outcomes)
        for model, folder in self.folders.items():
            ours, fresh = (
                {path: saved for path, saved in jobs.items() if saved.job.startswith(units)}
                for jobs in (jobs_in(folder), self.oracle.jobs(model))
            )
            assert ours.keys() == fresh.keys(), model
            for path, saved in ours.items():
                numbers, wanted = numbers_of(saved), numbers_of(fresh[path])
                # Without reports, no series is read for the tables at a new contrast's peak.
                spared = [name for name in wanted.keys() - numbers.keys() if "_desc-peak_" in name]
                numbers |= {name: wanted[name] for name in spared}
                assert not differences(numbers, wanted), (model, path)
                self.accepted[model].add(saved.step)

    def group(self):
        try:
            self.project.run("group")
        except GlmfmriError:
            return False
        fresh = self.oracle.group({model: finished_in(out) for model, out in self.folders.items()})
        for model, folder in self.folders.items():
            assert not differences(group_numbers(folder), fresh[model]), model
            self.accepted[model] |= {read_manifest(path).step for path in group_manifests(folder)}
        for folder in self.project.out.glob(f"{VARIANTS}/*/"):
            assert folder.name in fresh or not (jobs_in(folder) or group_manifests(folder))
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
        for out in self.folders.values():
            for path in out.glob(f"sub-{self.rng.choice(SUBJECTS)}/**/sub-*.tsv"):
                content = path.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r\n")
                path.unlink(), path.write_bytes(content)

    def run_with_an_input_away(self):
        kinds = ["series", "events", "confounds", "names", "event table"]
        path = self.project.file(self.rng.choice(kinds))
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
        folders = [out, *out.glob(f"{VARIANTS}/*/")]
        of_folders = ([*subject_manifests(path, "*"), *group_manifests(path)] for path in folders)
        for manifest in itertools.chain(*of_folders):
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
    for kind in FullProject.patterns:
        undo = history.edit_input(kind)
        assert history.group() == (kind in GROUP_INPUTS), kind
        undo()
    for table in OF_SUBJECTS:
        undo = history.edit_model(*table)
        assert not history.group(), table
        undo()
    history.edit_input("events")
    history.edit_input("event table")
    history.edit_model(*RENAMED_GROUP)
    history.rerun_after(history.mishaps)
    steps = {name for name, entry in REGISTRY.items() if entry.level}
    assert history.accepted == {MAIN: steps, "redrawn": steps - {"variants"}}


if HISTORIES:

    @pytest.mark.parametrize("seed", range(HISTORIES))
    def test_random_histories(project, seed):
        history = History(project, rng := random.Random(seed))
        changes = [partial(history.edit_input, kind) for kind in FullProject.patterns]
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

"""Simulated datasets for six of the model files beside this script, with known effects.

python pipelines/planted_studies.py NAME BIDS_DIR  # --help lists the names
glmfmri run BIDS_DIR OUT participant --model pipelines/NAME.toml
glmfmri run BIDS_DIR OUT group --model pipelines/NAME.toml

This script stands in for the scanner. The whole analysis is in the model file.
"""

import argparse
import json
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.datasets import event_responses, simulate_study

SPACE, TR, VOLUMES = "space-MNI152NLin2009cAsym", 2.0, 130
RADIUS_MM = 16
CENTRES = {
    "vmPFC": (0, 46, -8),
    "striatum": (12, 10, -6),
    "amygdala": (-24, -4, -18),
    "fusiform": (42, -54, -18),
    "parietal": (-30, -60, 46),
    "frontal": (48, 18, 10),
    "cingulate": (0, 24, 34),
}


def trials(rng: np.random.Generator, count: int, duration: float) -> pd.DataFrame:
    """Events that fill a run, with jittered gaps."""
    slots = np.linspace(10, TR * VOLUMES - 24, count)
    onsets = slots + rng.uniform(0, slots[1] - slots[0] - duration, count)
    return pd.DataFrame({"onset": onsets.round(2), "duration": duration})


def gambles(rng: np.random.Generator, subject: int, group: str):
    """Gains excite the vmPFC and striatum. Losses inhibit the vmPFC, and in one group excite the
    amygdala. Like the others, it returns the events and each region's response to each."""
    events = trials(rng, 36, 3.0).assign(trial_type="gamble")
    events["gain"] = rng.integers(5, 21, 36) * (2 if group == "equalIndifference" else 1)
    events["loss"] = rng.integers(5, 21, 36)
    return events, {
        "vmPFC": 0.1 * (events["gain"] - events["loss"]),
        "striatum": 0.1 * events["gain"],
        "amygdala": 0.15 * events["loss"] * (group == "equalRange"),
    }


def factorial(rng: np.random.Generator, subject: int, group: str):
    """The fusiform prefers sad faces, the parietal region follows the load, and the frontal one
    does so only for sad faces."""
    events, cells = trials(rng, 36, 2.0), rng.permutation(36) % 6
    is_sad, load = cells < 3, cells % 3
    events["face"] = np.where(is_sad, "sad", "glad")
    events["load"] = np.array(["low", "mid", "high"])[load]
    return events, {
        "fusiform": 1.5 + 1.5 * is_sad,
        "parietal": 1.0 * load,
        "frontal": 1.5 * load * is_sad,
    }


def stop_signal(rng: np.random.Generator, subject: int, group: str):
    """The frontal region responds to stopping, and the cingulate to errors, which the first two
    subjects never make. As many tasks do, the log has a response time of 0 for no response."""
    events, order = trials(rng, 48, 1.0), rng.permutation(48)
    is_stop, fails = order < 16, (order < 7) & (subject > 2)
    events["trial_type"] = np.where(is_stop, "stop", "go")
    events["response_time"] = rng.uniform(0.3, 0.8, 48).round(3) * (~is_stop | fails)
    return events, {"frontal": 3.0 * is_stop, "cingulate": 4.0 * fails}


def two_tasks(rng: np.random.Generator, task: str):
    """The fusiform codes the category alike in both tasks, and the parietal region differently.
    The frontal region has a pattern for each picture, which returns if that is remembered.

    A region's responses have a column for each of its patterns.
    """
    events, pictures = trials(rng, 24, 1.0), rng.permutation(24)
    is_face, is_remembered = pictures % 2 == 0, pictures < 12
    events = events.assign(trial_type=np.where(is_face, "face", "scene"), picture=pictures)
    if task == "recall":
        events["memory"] = np.where(is_remembered, "remembered", "forgotten")
    category = 4.0 * (is_face - 0.5)
    return events, {
        "fusiform": category[:, None],
        "parietal": np.outer(category, [task == "study", task == "recall"]),
        "frontal": 6.0 * np.eye(24)[pictures] * (is_remembered | (task == "study"))[:, None],
    }


def learning(rng: np.random.Generator, subject: int, group: str):
    """The striatum follows a Rescorla-Wagner learner's prediction error, and the vmPFC the reward
    itself. The last subject misses every third trial."""
    events = trials(rng, 40, 1.0).assign(trial_type="feedback", trial=np.arange(1, 41))
    events["reward"] = (rng.random(40) < np.resize(np.repeat([0.85, 0.15], 7), 40)).astype(int)
    events["responded"] = ((subject < 12) | (events["trial"] % 3 > 0)).astype(int)
    values = accumulate(events["reward"][:-1], lambda v, r: v + 0.5 * (r - v), initial=0.5)
    events["error"] = (events["reward"] - np.array([*values])).round(3)
    return events, {"striatum": 2 + 6 * events["error"], "vmPFC": 6.0 * events["reward"]}


STUDIES = {
    "learning": (learning, 12, 2),
    "gambles": (gambles, 24, 1),
    "factorial": (factorial, 12, 1),
    "stop_signal": (stop_signal, 12, 2),
    "two_tasks": (two_tasks, 6, 2),
}
TASKS = {"two_tasks": ("study", "recall")}
"""Where each run is a task of its own."""
RESTLESS = {("stop_signal", 11, 2), ("stop_signal", 12, 1), ("stop_signal", 12, 2)}


def spread(courses: np.ndarray, inside: np.ndarray, subject: str) -> np.ndarray:
    """(volumes, voxels): one course in all of a region, or several in a subject's patterns."""
    if courses.ndim == 1:
        return np.outer(courses, inside)
    patterns = np.random.default_rng(list(subject.encode())).normal(
        size=(courses.shape[1], len(inside))
    )
    return courses @ patterns * inside


def write_run(folder: Path, entities: str, run, brain, planted, strength, restless=False) -> None:
    """Add the `planted` events and responses to a simulated run, and write it as fMRIPrep would."""
    events, responses = planted
    times = run.start_time + TR * np.arange(VOLUMES)
    shapes = event_responses(events["onset"].to_numpy(), events["duration"].to_numpy(), times)
    near = {
        k: np.linalg.norm(brain.coordinates - mm, axis=1) < RADIUS_MM for k, mm in CENTRES.items()
    }
    subject = entities.partition("_")[0]
    percent = sum(
        spread(shapes @ sizes, near[k], subject) * strength[k] for k, sizes in responses.items()
    )
    confounds = run.confounds.copy()
    if restless:
        confounds["framewise_displacement"] += 0.5
    levels = [part for part in entities.split("_") if part.startswith(("sub-", "ses-"))]
    raw = folder.joinpath(*levels, "func", entities)
    derived = folder / "derivatives/fmriprep" / raw.relative_to(folder)
    for stem in (raw, derived):
        stem.parent.mkdir(parents=True, exist_ok=True)
    events.to_csv(f"{raw}_events.tsv", sep="\t", index=False)
    confounds.to_csv(
        f"{derived}_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a"
    )
    series = brain.series_image(run.data + brain.baseline * percent / 100, TR)
    series.to_filename(f"{derived}_{SPACE}_desc-preproc_bold.nii")
    brain.mask_image().to_filename(f"{derived}_{SPACE}_desc-brain_mask.nii.gz")
    timing = {"RepetitionTime": TR, "StartTime": run.start_time}
    Path(f"{derived}_{SPACE}_desc-preproc_bold.json").write_text(json.dumps(timing))


def write_longitudinal(folder: Path, voxel_size: float) -> Path:
    """Patients' parietal response falls by 0.15% a month, and the frontal one rises by 0.4% with
    each point of symptoms. Families differ in the fusiform. The first 12 of the 16 subjects are
    pairs of siblings, and every fifth subject misses the last visit."""
    null = simulate_study(
        subjects=16, runs=3, volumes=VOLUMES, tr=TR, voxel_size=voxel_size, effect=0
    )
    rng, people = np.random.default_rng(0), []
    of_family = rng.normal(0, 1, 16)
    for number in range(1, 17):
        label, family = f"sub-{number:02}", (number - 1) // 2 if number <= 12 else number - 7
        is_patient, visits = family % 2 == 1, 2 if number % 5 == 0 else 3
        people.append((label, "patient" if is_patient else "control", f"family{family + 1}"))
        sessions = pd.DataFrame({"session_id": [f"ses-{k + 1}" for k in range(visits)]})
        sessions["months"] = (12 * np.arange(visits) + rng.uniform(0, 3, visits)).round(1)
        sessions["symptoms"] = rng.normal(4 + 2 * is_patient, 2, visits).round(1)
        own, change = rng.normal(0, 0.2, 3), rng.normal(-0.15 * is_patient, 0.01)
        for index, visit in enumerate(sessions.itertuples(), 1):
            events = trials(rng, 24, 3.0).assign(trial_type="face")
            sizes = own + [of_family[family], change * visit.months, 0.4 * visit.symptoms] + 2
            strength = dict(zip(["fusiform", "parietal", "frontal"], sizes, strict=True))
            planted = events, dict.fromkeys(strength, np.ones(len(events)))
            entities = f"{label}_{visit.session_id}_task-faces"
            write_run(folder, entities, null.run(number, index), null.anatomy, planted, strength)
        sessions.to_csv(folder / label / f"{label}_sessions.tsv", sep="\t", index=False)
    table = pd.DataFrame(people, columns=["participant_id", "group", "family"])
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return folder


def write_study(name: str, folder: Path, voxel_size: float = 8) -> Path:
    """The simulator gives the brain, noise and motion, and the task's effects are added here."""
    if name == "longitudinal":
        return write_longitudinal(folder, voxel_size)
    make_run, subjects, runs = STUDIES[name]
    null = simulate_study(
        subjects=subjects, runs=runs, volumes=VOLUMES, tr=TR, voxel_size=voxel_size, effect=0
    )
    rng = np.random.default_rng(0)
    labels = [f"sub-{number:02}" for number in range(1, subjects + 1)]
    groups = np.resize(["equalIndifference", "equalRange"], subjects)
    for number, (label, group) in enumerate(zip(labels, groups, strict=True), 1):
        strength = dict(zip(CENTRES, rng.normal(1, 0.15, len(CENTRES)), strict=True))
        for index in range(1, runs + 1):
            task = TASKS[name][index - 1] if name in TASKS else name.replace("_", "")
            planted = make_run(rng, task) if name in TASKS else make_run(rng, number, group)
            run = null.run(number, index)
            entities = f"{label}_task-{task}_run-{index}"
            if name == "learning":  # the errors come from a model, and are no part of the raw data
                (fits := folder / "derivatives/learning").mkdir(parents=True, exist_ok=True)
                fitted = planted[0][["trial"]].assign(error=planted[0].pop("error"))
                fitted.to_csv(fits / f"{entities}_fit.tsv", sep="\t", index=False)
            restless = (name, number, index) in RESTLESS
            write_run(folder, entities, run, null.anatomy, planted, strength, restless)
    table = pd.DataFrame({"participant_id": labels, "group": groups})
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=[*STUDIES, "longitudinal"])
    parser.add_argument("folder", type=Path, help="where to write the dataset")
    write_study(**vars(parser.parse_args()))

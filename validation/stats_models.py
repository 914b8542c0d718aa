"""Run every BIDS Stats Models file in a folder on a small simulated dataset with its variables.

python -m validation.stats_models FOLDER
"""

import json
import sys
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.design.strategies import MOTION
from glmfmri.study import read_model_file

VOLUMES, SHAPE, TR, START = 80, (4, 3, 3), 2.0, 0.9
TRIALS = 12
_AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
_CONFOUNDS = (
    *(*MOTION, "framewise_displacement", "csf", "white_matter", "nuissance1", "nuissance2"),
    *(f"a_comp_cor_0{k}" for k in range(6)),
)


def write_dataset(
    root: Path,
    task: str = "t",
    subjects: int = 4,
    runs: int = 2,
    conditions: Sequence[str] = ("face", "house"),
    sessions: Iterable[str] = ("",),
) -> Path:
    """In fMRIPrep's layout. The first condition has a response of 2% in the slab x = 0."""
    rng, derived = np.random.default_rng(0), root / "derivatives" / "fmriprep"
    derived.mkdir(parents=True)
    timing = {"RepetitionTime": TR, "StartTime": START}
    (derived / f"task-{task}_bold.json").write_text(json.dumps(timing))
    people = _participants(subjects, rng)
    _save(people, root / "participants.tsv")
    for subject in people["participant_id"]:
        for session in sessions:
            levels = [subject, *[f"ses-{session}"] * bool(session)]
            start = "_".join(levels)
            stems = [f"func/{start}_task-{task}_run-{k + 1}" for k in range(runs)]
            scans = {"filename": [f"{s}_bold.nii.gz" for s in stems], "runnum": range(1, runs + 1)}
            _save(pd.DataFrame(scans), root.joinpath(*levels, f"{start}_scans.tsv"))
            for stem in stems:
                _write_run(root, derived, "/".join([*levels, stem]), conditions, rng)
    return root


def _participants(count: int, rng: np.random.Generator) -> pd.DataFrame:
    k = np.arange(count)
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{n + 1:02}" for n in k],
            "sex": np.array(["F", "M"])[k % 2],
            "age": rng.integers(20, 60, count),
            "group": np.array(["equalRange", "equalIndifference"])[k // 2 % 2],
            "fake_patient_grp": 1 + k // 2 % 4,
            "fake_task_pres": 1 + k // 2 % 2,
        }
    )


def _write_run(
    root: Path, derived: Path, stem: str, conditions: Sequence[str], rng: np.random.Generator
) -> None:
    kinds, cell = rng.permutation(np.resize(conditions, TRIALS)), rng.permutation(TRIALS) % 4
    events = pd.DataFrame(
        {"onset": 6 + 11.7 * np.arange(TRIALS), "duration": 4, "trial_type": kinds}
    )
    for name in ("gain", "loss", "RT", "distance from indifference"):
        events[name] = rng.uniform(1, 9, TRIALS).round(2)
    events["face_type"] = np.array(["famous", "unfamiliar"])[cell % 2]
    events["repetition_type"] = 1 + cell // 2
    events["congruent"], events["incongruent"] = cell % 2, 1 - cell % 2
    for name in ("famous_2_lag_order", "nonfamous_2_lag_order"):
        events[f"{name}_1"], events[f"{name}_2"] = rng.normal(size=(2, TRIALS))
    _save(events, root / f"{stem}_events.tsv")
    confounds = pd.DataFrame(rng.normal(size=(VOLUMES, len(_CONFOUNDS))), columns=_CONFOUNDS)
    confounds.loc[0, "framewise_displacement"] = np.nan
    confounds["non_steady_state_outlier00"] = np.eye(VOLUMES)[0]
    _save(confounds, derived / f"{stem}_desc-confounds_timeseries.tsv")
    with warnings.catch_warnings(action="ignore"):
        design = gf.design_matrix(events, START + TR * np.arange(VOLUMES)).frame
    data = rng.normal(1000, 5, (*SHAPE, VOLUMES))
    data[0] += 20 * design[conditions[0]].to_numpy()
    images = {"preproc_bold": data.astype(np.float32), "brain_mask": np.ones(SHAPE, np.uint8)}
    for name, values in images.items():
        nib.save(nib.Nifti1Image(values, _AFFINE), derived / f"{stem}_space-MNI_desc-{name}.nii.gz")


def _save(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, sep="\t", index=False, na_rep="n/a")


def outcome_of(path: Path, folder: Path) -> str:
    """Raises where a file is neither run in full nor refused before any fitting."""
    text, out = path.read_text(), folder / "out"
    try:
        settings = read_model_file(path)
        conditions = ("word", "pseudoword") if "pseudoword" in text else ("listening", "other")
        subjects = 10 if "fake_patient" in text else 6
        runs = 3 if "runnum" in text else 1 if "fake_" in text or "pseudoword" in text else 2
        root = write_dataset(folder / "bids", settings.input.task[0], subjects, runs, conditions)
        result = gf.run_study(root, out, settings, report=False)
    except gf.GlmfmriError as error:
        if out.exists():
            raise
        return "Refused: " + " ".join(str(error).removeprefix(f"{path}: ").splitlines())
    if faults := [
        each.error or each.missing for each in result.outcomes if each.error or each.missing
    ]:
        raise RuntimeError(f"{path}: {faults[0]}")
    if not (settings.graph and settings.graph.across_subjects):
        return "Runs; it has no group level"
    models = gf.run_study(root, out, settings, level="group", report=False).models.values()
    peaks = [found.peak_z for model in models for found in model.contrasts.values()]
    if None in peaks:
        raise RuntimeError(f"{path}: a group contrast was tested in no voxel")
    return f"Runs, to {len(peaks)} group tests"


def main(folder: str) -> None:
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    for path in sorted(Path(folder).rglob("*.json")):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| {path.name} | {outcome_of(path, Path(scratch))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

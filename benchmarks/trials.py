"""Time LSS beside a nilearn fit per trial, and print a Markdown table.

    python benchmarks/trials.py [--repeats N] [--peer-trials N]

Both start from the same image in memory and end with an image of estimates. nilearn's fits all
cost the same, so it makes a few, after one to warm up, and its time is scaled to all trials.
"""

import argparse
import statistics
import time
import warnings

import nibabel as nib
import numpy as np
import pandas as pd
from harness import conditions, table
from nilearn.glm.first_level import FirstLevelModel

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from glmfmri.datasets.response import event_responses

TRIALS, VOLUMES, TR, TARGET = 60, 200, 2.0, 100
GRID, BRAIN = (50, 60, 45), np.s_[5:45, 5:55, 10:35]  # 50,000 voxels


def make_run() -> tuple[gf.Run, nib.Nifti1Image]:
    rng = np.random.default_rng(0)
    mask, affine = np.zeros(GRID, bool), np.diag([3.0, 3, 3, 1])
    mask[BRAIN] = True
    onsets = 6 + 6 * np.arange(TRIALS) + rng.uniform(0, 2, TRIALS)
    responses = event_responses(onsets, np.ones(TRIALS), TR * np.arange(VOLUMES))
    series = responses @ rng.normal(1, 0.5, (TRIALS, mask.sum()))
    series += 100 + simulate_noise("ar1+white", VOLUMES, mask.sum(), TR, rng)
    volumes = np.zeros((*GRID, VOLUMES), np.float32, order="F")  # as a file is loaded
    volumes[mask] = series.T
    events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": "trial"})
    run = gf.Run(nib.Nifti1Image(volumes, affine), events, tr=TR)
    return run, nib.Nifti1Image(mask.astype(np.uint8), affine)


def nilearn_trial(run: gf.Run, mask: nib.Nifti1Image, trial: int) -> nib.Nifti1Image:
    """By OLS, which is the same model as ours and quicker than nilearn's default."""
    events = run.events.assign(trial_type=np.where(np.arange(TRIALS) == trial, "this", "rest"))
    model = FirstLevelModel(
        t_r=TR, hrf_model="spm", high_pass=1 / 128, mask_img=mask, noise_model="ols", reports=False
    )
    return model.fit(run.bold, events).compute_contrast("this", output_type="effect_size")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-trials", type=int, default=6)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    run, mask = make_run()
    chosen = np.linspace(0, TRIALS - 1, options.peer_trials).astype(int)
    jobs = {
        "nilearn": lambda: [nilearn_trial(run, mask, trial) for trial in chosen],
        "lss": lambda: gf.fit_trials(run, mask, "lss").image(),
        "ridge": lambda: gf.fit_trials(run, mask, "ridge").image(),
    }
    nilearn_trial(run, mask, 0)
    jobs["lss"]()
    times, results = {name: [] for name in jobs}, {}
    for _ in range(options.repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            results[name] = job()
            scale = TRIALS / len(chosen) if name == "nilearn" else 1
            times[name].append((time.perf_counter() - start) * scale)

    theirs = np.stack([image.get_fdata()[BRAIN] for image in results["nilearn"]], axis=-1)
    ours = results["lss"].get_fdata()[BRAIN][..., chosen]
    agreement = np.corrcoef(ours.ravel(), theirs.ravel())[0, 1]
    seconds = {name: statistics.median(values) for name, values in times.items()}
    text = {name: f"{seconds[name]:.2f} s ({min(t):.2f}–{max(t):.2f})" for name, t in times.items()}
    job = f"LSS, {TRIALS} trials, {ours[..., 0].size:,} voxels, {VOLUMES} volumes"
    ratio = f"{seconds['nilearn'] / seconds['lss']:.0f}×"
    rows = [
        [job, text["nilearn"], text["lss"], ratio, f"{TARGET}×"],
        ["The same trials by ridge, the default", "", text["ridge"], "", ""],
    ]
    print(table(["Job", "nilearn", "glmfmri", "Speed-up", "Target"], rows))
    print(
        f"\nnilearn fitted {len(chosen)} trials, and its time is scaled to {TRIALS}. The two "
        f"sets of LSS estimates correlate at {agreement:.4f}. Imports and files are not timed. "
        f"{conditions(options.repeats)}"
    )
    if not agreement > 0.999:
        raise SystemExit("The estimates differ, so the times do not compare like with like.")


if __name__ == "__main__":
    main()

"""False positives and recovery of PPI and beta series: `python -m validation.connectivity`.

Each null design has a random seed. The added response is twice as large in one condition as in the
other, and has twice the noise's SD. The parcels' designs are shared by all subjects, who have
GROUP_VOLUMES each. The plain PPI adds only the seed and its products with the task's columns to
the usual model. Subjects with planted coupling have 3 runs of 150 volumes.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.response import event_responses
from validation.noise import rest_datasets
from validation.noise_trials import random_events
from validation.page import markdown_table, write_section

DESIGNS, GROUPS, SERIES, GROUP_VOLUMES, PLANTED_SUBJECTS = 40, 20, 200, 600, 12
FURTHER_DESIGNS = 400
DELAY, COUPLING = 1.5, 0.5
COLUMNS = ["PPI", "PPI with response", "Beta series", "Beta series with response", "Plain PPI"]


def made_up_events(design: str, seconds: float, rng: np.random.Generator) -> pd.DataFrame:
    """A random design with enough blocks for a beta series."""
    while (events := random_events(design, seconds, rng))["trial_type"].value_counts().min() < 6:
        pass
    return events


def by_ppi(runs: list[gf.Run], seed: np.ndarray, first: str, second: str) -> gf.Contrast:
    return gf.fit_glm(runs, ppi=seed).contrast(f"{first}:ppi - {second}:ppi")


def by_series(runs: list[gf.Run], seed: np.ndarray, first: str, second: str) -> gf.Contrast:
    patterns = gf.fit_trials(runs, hrf="spm", denoise="none")
    return gf.beta_series(patterns, seed).contrast(f"{first} - {second}")


def by_plain_ppi(run: gf.Run, seed: np.ndarray) -> gf.Contrast:
    """The seed and its products with the task's columns, added to the usual model."""
    series = run.bold[:, seed].mean(axis=1)
    task = gf.design_matrix(run.events, run.tr * np.arange(len(series))).frame[["a", "b"]]
    added = (task - task.mean()).mul(series - series.mean(), axis=0).add_prefix("by_")
    confounds = added.assign(series=series).reset_index(drop=True)
    data = np.where(seed, 0, run.bold)
    return gf.fit_glm(gf.Run(data, run.events, confounds, tr=run.tr)).contrast("by_a - by_b")


def null_contrasts(
    data: np.ndarray, tr: float, events: pd.DataFrame, seed: np.ndarray
) -> list[gf.Contrast]:
    """One for each of `COLUMNS`."""
    data = (data - data.mean(axis=0)) / data.std(axis=0)
    onsets, durations = events[["onset", "duration"]].to_numpy().T
    late = event_responses(onsets + DELAY, durations, tr * np.arange(len(data)))
    evoked = late @ np.where(events["trial_type"] == "a", 1, 0.5)
    runs = [gf.Run(y, events, tr=tr) for y in (data, data + 2 * evoked[:, None] / evoked.std())]
    found = [method([run], seed, "a", "b") for method in (by_ppi, by_series) for run in runs]
    return [*found, by_plain_ppi(runs[1], seed)]


def rejected(contrast: gf.Contrast) -> float:
    return float(np.mean(np.abs(contrast.z[np.isfinite(contrast.z)]) > 1.96))


def seed_and_targets(
    count: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Columns that start with `size` neighbours, and the mask of those among them."""
    own = rng.integers(count - size) + np.arange(size)
    chosen = np.concatenate([own, rng.permutation(np.delete(np.arange(count), own))[:SERIES]])
    return chosen, np.arange(len(chosen)) < size


def subject_rates(subjects: list[np.ndarray], tr: float, design: str) -> np.ndarray:
    rng, rates = np.random.default_rng(0), []
    for draw in range(DESIGNS):
        data = subjects[draw % len(subjects)].astype(float)
        data = data[:, data.std(axis=0) > 0]
        chosen, seed = seed_and_targets(data.shape[1], 10 if data.shape[1] > 1000 else 1, rng)
        events = made_up_events(design, len(data) * tr, rng)
        rates.append([*map(rejected, null_contrasts(data[:, chosen], tr, events, seed))])
    return np.array(rates)


def further_rate(subjects: list[np.ndarray], tr: float, draw: int) -> float:
    """PPI alone, in blocks. Regions share so much noise that a few designs say little."""
    rng, data = np.random.default_rng([2, draw]), subjects[draw % len(subjects)].astype(float)
    chosen, seed = seed_and_targets(data.shape[1], 1, rng)
    data = ((data - data.mean(axis=0)) / data.std(axis=0))[:, chosen]
    run = gf.Run(data, made_up_events("block", len(data) * tr, rng), tr=tr)
    return rejected(by_ppi([run], seed, "a", "b"))


def group_rates(subjects: list[np.ndarray], design: str) -> tuple[np.ndarray, np.ndarray]:
    """For single subjects and for groups. A group shares its design, so any bias adds up."""
    rng, alone, together = np.random.default_rng(1), [], []
    for draw in range(GROUPS):
        chosen, seed = seed_and_targets(subjects[0].shape[1], 1, rng)
        events = made_up_events(design, GROUP_VOLUMES * 0.72, rng)
        part = slice(-GROUP_VOLUMES, None) if draw % 2 else slice(GROUP_VOLUMES)
        found = [null_contrasts(data[part, chosen], 0.72, events, seed) for data in subjects]
        alone.append(np.mean([[*map(rejected, each)] for each in found], axis=0))
        means = (gf.fit_group(list(each)).contrast("mean") for each in zip(*found, strict=True))
        together.append([*map(rejected, means)])
    return np.array(alone), np.array(together)


def recovery(design: str) -> list[str]:
    study = simulate_study(
        columns=240, design=design, coupling=COUPLING, artefacts=False, trial_sd=0
    )
    regions, cells = study.truth.regions, [design]
    sign = regions["face"].astype(float) - regions["house"]
    for method in (by_ppi, by_series):
        found = [
            method(
                [gf.Run(r.data, r.events, tr=r.tr) for r in runs],
                regions["shared"],
                "face",
                "house",
            )
            for runs in map(study.runs, range(1, PLANTED_SUBJECTS + 1))
        ]
        effects = np.array([(each.effect * sign)[sign != 0].mean() for each in found])
        z = (gf.fit_group(found).contrast("mean").z * sign)[sign != 0]
        cells.append(f"{effects.mean():.2f}±{effects.std(ddof=1) / len(found) ** 0.5:.2f}")
        cells.append(f"{100 * np.mean(z > 1.96):.0f}")
    return cells


def section(
    rates: dict[tuple[str, str], np.ndarray], missed: list[str], further: np.ndarray
) -> str:
    rows = []
    for names, each in rates.items():
        cells = [f"{x.mean():.1f}±{x.std(ddof=1) / len(x) ** 0.5:.1f}" for x in 100 * each.T]
        rows.append([", ".join(names), ", ".join(cells[:2]), ", ".join(cells[2:4]), cells[4]])
    header = ["Design", "PPI's slope", "Found, %", "Beta series' Fisher z", "Found, %"]
    return f"""
## Connectivity

`python -m validation.connectivity` gives the percentage of differences between conditions rejected
at 5% in real rest, over {DESIGNS} made-up designs ({GROUPS} for parcels, in 10 subjects). Second
figures, and the plain PPI with no allowance for misfit, add a common response {DELAY:g} s late.

{markdown_table(["Data", *COLUMNS[::2]], rows)}

Outside 3–7%: {"; ".join(missed) or "none"}.
In {len(further)} further block designs, HCP's PPI rejects
{100 * further.mean():.1f}±{100 * further.std(ddof=1) / len(further) ** 0.5:.1f}%.
With a slope of {COUPLING:g} planted in {PLANTED_SUBJECTS} subjects, the estimates and the coupled
voxels found at 5% are:

{markdown_table(header, map(recovery, ("block", "event")))}
"""


def main() -> int:
    if not (folder := os.environ.get("GLMFMRI_TEST_DATA")):
        sys.exit("Set GLMFMRI_TEST_DATA to the folder that holds the resting data.")
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    parcels = [np.load(p)["bold"] for p in sorted(Path(folder).glob("rest-hcp-parcels/*.npz"))]
    rates = {}
    for design in ("block", "event"):
        for name, (subjects, tr) in rest_datasets(Path(folder)).items():
            rates[name.partition(":")[0], design] = subject_rates(subjects, tr, design)
        alone, together = group_rates([data.astype(float) for data in parcels], design)
        rates["HCP parcels", design], rates["HCP parcels, group", design] = alone, together
        for names, each in rates.items():
            print(*names, np.round(100 * each.mean(axis=0), 1), flush=True)
    missed = [
        f"{name}, {design}, {COLUMNS[column]}"
        for (name, design), each in rates.items()
        for column, rate in enumerate(each.mean(axis=0)[:-1])
        if not 0.03 <= rate <= 0.07
    ]
    hcp = next(iter(rest_datasets(Path(folder)).values()))
    further = np.array([further_rate(*hcp, draw) for draw in range(FURTHER_DESIGNS)])
    write_section("connectivity", section(dict(sorted(rates.items())), missed, further))
    return int(bool(missed) or not 0.03 <= further.mean() <= 0.07)


if __name__ == "__main__":
    sys.exit(main())

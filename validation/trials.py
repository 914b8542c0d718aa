"""How well each method recovers and decodes single trials.

Trials last 1 s, and their two classes come in random order. Intervals between onsets vary by a
third either way. Amplitudes have a mean of 1% and an SD of TRIAL_SD, plus a class pattern that is
stronger in more noise. r is over the trials of all runs, and is averaged over voxels. Further
voxels respond alike to both classes. Their noise is independent, so they are split into many maps.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from glmfmri.datasets.response import event_responses
from validation.null_maps import RATES_EACH, NullMaps, group_p
from validation.page import Default, Section, markdown_table
from validation.rates import FALSE_ALARM, HEADINGS

SUBJECTS, RUNS, VOLUMES, VOXELS, TR = 2, 5, 160, 150, 2.0
NULL_MAPS, NULL_VOXELS = 30, 30
TRIAL_SD = 0.5
KINDS, INTERVALS = ("white", "ar1+white"), (3, 5, 10)
PATTERN_SD_BY_NOISE_SD = {0.05: 0.08, 0.2: 0.15, 0.6: 0.3}  # keeps accuracy off floor and ceiling
METHODS = ("lsa", "lss", "ridge")
MOST_LOSS, CLEAR_GAIN = 0.01, 0.05
CELLS = RATES_EACH * len(METHODS)


def simulate(
    kind: str, interval: float, noise: float, seed: int
) -> tuple[list[gf.Run], np.ndarray]:
    """One subject's runs, and their true amplitudes (trials, voxels)."""
    rng = np.random.default_rng([seed, KINDS.index(kind), interval, round(100 * noise)])
    patterns = rng.normal(0, PATTERN_SD_BY_NOISE_SD[noise], (2, VOXELS))
    patterns = np.pad(patterns, ((0, 0), (0, NULL_MAPS * NULL_VOXELS)))
    times, runs, truth = TR * np.arange(VOLUMES), [], []
    for _ in range(RUNS):
        onsets = 4 + np.cumsum(interval * rng.uniform(2 / 3, 4 / 3, VOLUMES))
        onsets = onsets[onsets < times[-1] - 16]
        labels = rng.permutation(np.arange(len(onsets)) % 2)
        truth.append(rng.normal(1 + patterns[labels], TRIAL_SD))
        bold = 100 + event_responses(onsets, np.ones(len(onsets)), times) @ truth[-1]
        bold += noise * simulate_noise(kind, VOLUMES, bold.shape[1], TR, rng)
        events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": labels})
        runs.append(gf.Run(bold, events, tr=TR))
    return runs, np.vstack(truth)


def correlation(estimates: np.ndarray, truth: np.ndarray) -> float:
    a, b = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (estimates, truth))
    return float(np.mean(a * b))


def scores(runs: list[gf.Run], truth: np.ndarray) -> dict:
    """Each method's r and accuracy, and its difference between classes in the null voxels."""
    results = {}
    for method in METHODS:
        patterns = gf.fit_trials(runs, method=method, scale="none")
        informed, null = np.hsplit(patterns.data, [VOXELS])
        results[f"r {method}"] = correlation(informed, truth[:, :VOXELS])
        results[f"accuracy {method}"] = gf.decode(informed, table=patterns.table).accuracy
        is_first = (patterns.table["trial_type"] == "0").to_numpy()
        results[f"null {method}"] = null[is_first].mean(axis=0) - null[~is_first].mean(axis=0)
    return results


def null_maps(results: dict[tuple, pd.DataFrame], method: str) -> NullMaps:
    """The tests of a group for each level of noise."""
    maps = []
    for noise in PATTERN_SD_BY_NOISE_SD:
        group = pd.concat(subjects for case, subjects in results.items() if case[-1] == noise)
        maps += np.split(group_p(group[f"null {method}"]), NULL_MAPS)
    return NullMaps(maps)


def leads(results: dict[tuple, pd.DataFrame], measure: str) -> tuple[np.ndarray, float, int]:
    """Ridge less each other method, (settings, 2), with their pooled standard error and its dof."""
    columns = [f"{measure} {method}" for method in METHODS]
    values = np.array([subjects[columns] for subjects in results.values()])
    differences, count = values[..., -1:] - values[..., :-1], values.shape[1]
    error = np.sqrt(differences.var(axis=1, ddof=1).mean() / count)
    return differences.mean(axis=1), float(error), len(values) * (count - 1)


def table(results: dict[tuple, pd.DataFrame]) -> str:
    def cell(case: tuple, measure: str) -> str:
        return ", ".join(f"{results[case][f'{measure} {name}'].mean():.3f}" for name in METHODS)

    columns = list(itertools.product(("r", "accuracy"), KINDS))
    rows = [
        [*setting, *(cell((kind, *setting), measure) for measure, kind in columns)]
        for setting in itertools.product(INTERVALS, PATTERN_SD_BY_NOISE_SD)
    ]
    return markdown_table(["Interval (s)", "Noise SD (%)", *map(", ".join, columns)], rows)


def misses(results: dict[tuple, pd.DataFrame]) -> list[str]:
    in_r = leads(results, "r")[0].min(axis=1)
    in_accuracy, error, dof = leads(results, "accuracy")
    most_loss = stats.t.isf(FALSE_ALARM / in_accuracy.size, dof) * error
    checks = {
        f"ridge loses at most {MOST_LOSS} in r": in_r.min() > -MOST_LOSS,
        f"ridge gains {CLEAR_GAIN} in r somewhere": in_r.max() > CLEAR_GAIN,
        "ridge loses no accuracy beyond chance": in_accuracy.min() > -most_loss,
    }
    checks |= {f"{name}'s error rates": null_maps(results, name).holds(CELLS) for name in METHODS}
    return [name for name, is_met in checks.items() if not is_met]


def section(results: dict[tuple, pd.DataFrame]) -> str:
    errors = [leads(results, measure)[1] for measure in ("r", "accuracy")]
    nulls = [[f"`{method}`", *null_maps(results, method).cells(CELLS)] for method in METHODS]
    return f"""
## Single-trial estimates

Each setting has {SUBJECTS} simulated subjects, with {RUNS} runs of {VOLUMES} volumes and two
classes of trials. Each cell has a figure for `lsa`, for `lss` and for the default, `ridge`. The
columns are the estimates' correlation r with the true amplitudes, and the accuracy of `decode`, in
two kinds of noise. A difference between methods has a standard error of {errors[0]:.3f} in r and
{errors[1]:.3f} in accuracy.

{table(results)}

Other voxels respond alike to both classes, so the classes' difference is a true null there. The
subjects of each noise level are tested as a group, in {NULL_MAPS} maps of {NULL_VOXELS} such
voxels. The table has [the three rates](#how-to-read-this-page), with their limits in brackets.

{markdown_table(["Method", *HEADINGS], nulls)}
"""


def validate() -> Section:
    results = {
        case: pd.DataFrame([scores(*simulate(*case, seed)) for seed in range(SUBJECTS)])
        for case in itertools.product(KINDS, INTERVALS, PATTERN_SD_BY_NOISE_SD)
    }
    rates = null_maps(results, "ridge").figures
    default = Default("A group's single-trial estimates", "Simulated runs", rates)
    return Section(section(results), [default], misses(results))
